"""Each group's two error rates, with their intervals and the limits.

It is HTML, not a picture, so that its text can be read at any width and by a screen reader.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from markupsafe import Markup

from faceparity.report.audit.decision import RATE_LIMITS, Decision
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import PAIRS, WRONGLY, at_point, how_often, one_in, share
from faceparity.report.tables import TEMPLATES

ASSETS = ["../templates/chart.html"]
MOST_TICKS = 4
FEW_GROUPS = 8
CONCERN = ("small", "", "pass", "undecided", "fail")


@dataclass(frozen=True)
class Scale:
    """Logarithmic, between two powers of ten."""

    first: int
    last: int

    @classmethod
    def holding(cls, rates: Iterable[float]) -> Self:
        powers = [math.log10(min(rate, 1)) for rate in rates if rate > 0] or [0]
        return cls(math.floor(min(powers) - 0.15), min(math.ceil(max(powers) + 0.01), 0))

    def place(self, rate: float) -> float:
        """In percent of the width. What lies beyond an end, as zero does, is drawn at that end."""
        power = min(max(math.log10(rate), self.first), self.last) if rate > 0 else self.first
        return round(100 * (power - self.first) / (self.last - self.first), 1)

    def ticks(self) -> list[tuple[float, str]]:
        step = math.ceil((self.last - self.first) / (MOST_TICKS - 1))
        rates = [10.0**power for power in range(self.last, self.first - 1, -step)]
        return [(self.place(rate), one_in(rate)) for rate in reversed(rates)]


def _gap_limit(audit: Audit, name: str, attribute: str) -> float:
    """The rate at which a group breaks a limit on gaps, if the other rates stay; 0 if none."""
    limits, rates, found = audit.about["limits"], audit.comparable(name, attribute), []
    if attribute and "max_excess" in limits:
        found.append(audit.whole(name).value * (1 + limits["max_excess"]))
    if len(rates) > 1 and name == "fmr" and "max_ratio" in limits:
        found.append(min(rate.value for rate in rates.values()) * limits["max_ratio"])
    return min(filter(None, found), default=0)


def _panel(decision: Decision, name: str) -> dict[str, Any]:
    audit = decision.audit
    limit = audit.about["limits"].get(RATE_LIMITS[name])
    cells, held = {}, [limit or 0]
    for attribute in ("", *audit.run["attributes"]):
        comparable = audit.comparable(name, attribute)
        standings = decision.standings(name, attribute)
        gap_limit = _gap_limit(audit, name, attribute)
        for group, rate in audit.rates(name, attribute, audit.point).items():
            held += [rate.value, rate.interval()[1], gap_limit]
            cells[attribute, group] = {
                "rate": rate,
                "standing": standings.get(group, "") if group in comparable else "small",
                "gap_limit": gap_limit,
            }
    return {
        "title": f"{WRONGLY[name].capitalize()} ({name.upper()})",
        "pairs": PAIRS[name],
        "limit": limit,
        "scale": Scale.holding(held),
        "cells": cells,
    }


def _rows(audit: Audit, panels: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """Of many groups, those that matter most come first, so that the first screen has them."""

    def concern(row: tuple[str, str]) -> tuple[int, float]:
        cells = [panel["cells"][row] for panel in panels]
        rank = max(CONCERN.index(cell["standing"]) for cell in cells)
        return rank, cells[0]["rate"].errors and cells[0]["rate"].value

    for attribute in ("", *audit.run["attributes"]):
        rows = [row for row in panels[0]["cells"] if row[0] == attribute]
        yield from sorted(rows, key=concern, reverse=True) if len(rows) > FEW_GROUPS else rows


def chart(decision: Decision) -> Markup:
    audit, panels = decision.audit, [_panel(decision, name) for name in WRONGLY]
    html = TEMPLATES.get_template("chart.html").render(
        panels=panels,
        rows=list(_rows(audit, panels)),
        cells=[cell for panel in panels for cell in panel["cells"].values()],
        census=audit.census,
        has_people=audit.run["unit"] == "people",
        point=at_point(audit, audit.point),
        how_often=how_often,
        one_in=one_in,
        share=share,
    )
    return Markup(html)
