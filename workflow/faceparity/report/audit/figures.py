"""An audit's chart of each group's two rates, and its pictures of curves and of mistaken groups."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from faceparity.auditing.audit import ModelAudit
from faceparity.config.registry import method_entry
from faceparity.metrics.rates import RATES, Rate
from faceparity.report import style
from faceparity.report.audit import questions
from faceparity.report.audit.words import PAIRS, WRONGLY, at_point, how_often, one_in, share
from faceparity.report.page import paragraph, picture
from faceparity.report.tables import TEMPLATES, distinct

MOST_TICKS = 4
FEW_GROUPS = 8
"""With more, the chart has those that matter most first, so that the first screen has them."""
CONCERN = ("small", "", "pass", "undecided", "fail")
MOST_ATTRIBUTES = 4
"""A picture takes about as long as measuring an attribute does, so only some get one."""
MOST_CURVES = 16
MOST_IN_HEAT_MAP = 12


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


class Bar(NamedTuple):
    rate: Rate
    standing: str
    """One of `CONCERN`."""
    gap_limit: float


class Panel:
    """The chart's column for one rate."""

    def __init__(self, model: ModelAudit, name: str) -> None:
        self.title = f"{WRONGLY[name].capitalize()} ({name.upper()})"
        self.pairs = PAIRS[name]
        self.limit = model.release.limits.get(f"max_{name}")
        self.cells: dict[tuple[str, str], Bar] = {}
        ends = [self.limit or 0]
        for attribute in ("", *model.account.attributes):
            rates = model.rates[name, attribute]
            standings = model.release.standings.get((name, attribute), {})
            gap_limit = model.release.gap_limit(rates)
            for group, rate in rates.groups.items():
                standing = standings.get(group, "") if group in rates.large else "small"
                self.cells[attribute, group] = Bar(rate, standing, gap_limit)
                ends += [rate.value, rate.interval()[1], gap_limit]
        self.scale = Scale.holding(ends)


def chart(model: ModelAudit) -> Markup:
    """Each group's two rates, with their intervals and the limits.

    It is HTML, not a picture, so that its text can be read at any width and by a screen reader.
    """
    panels = [Panel(model, name) for name in RATES]

    def concern(row: tuple[str, str]) -> tuple[int, float]:
        fmr = panels[0].cells[row].rate
        rank = max(CONCERN.index(panel.cells[row].standing) for panel in panels)
        return rank, fmr.value if fmr.errors else 0

    rows = []
    for attribute in ("", *model.account.attributes):
        groups = [(attribute, group) for group in model.rates["fmr", attribute].groups]
        rows += sorted(groups, key=concern, reverse=True) if len(groups) > FEW_GROUPS else groups
    html = TEMPLATES.get_template("chart.html").render(
        panels=panels,
        rows=rows,
        cells=[cell for panel in panels for cell in panel.cells.values()],
        census=lambda attribute: model.rates["fmr", attribute].census,
        has_people=model.account.unit == "people",
        point=at_point(model, model.point),
        how_often=how_often,
        one_in=one_in,
        share=share,
    )
    return Markup(html)


def drawn_attributes(model: ModelAudit) -> list[str]:
    """The main attribute and those with the surest gaps, in the user's order."""
    attributes = model.account.attributes
    gaps = sorted((gap for each in model.gaps.values() for gap in each), key=lambda g: -g.at_least)
    ranked = distinct([*attributes[:1], *(gap.rates.attribute for gap in gaps), *attributes])
    return sorted(ranked[:MOST_ATTRIBUTES], key=attributes.index)


def _not_drawn(model: ModelAudit) -> Iterator[Markup]:
    if len(model.account.attributes) > MOST_ATTRIBUTES:
        yield paragraph(
            f"Only the first attribute and those with the surest gaps are drawn: "
            f"{', '.join(drawn_attributes(model))}. The tables have all."
        )


def figures(model: ModelAudit) -> Iterator[Markup]:
    """The groups' DET curves, scores and reliability, by attribute."""
    yield from _not_drawn(model)
    rates, all_curves = model.groups_at(model.point), model.measures.curves
    for attribute in drawn_attributes(model) or [""]:
        rows = rates[rates.attribute == attribute]
        groups = sorted(rows.nlargest(MOST_CURVES, "impostors").group)
        if not groups:
            continue
        curves = all_curves[all_curves.attribute == attribute]
        title = model.run.title + (f", by {attribute}." if attribute else ".")
        caption = (
            "DET curves, and the distributions of impostor and genuine scores with the threshold."
        )
        if len(rows) > MOST_CURVES:
            caption += f" Only the {MOST_CURVES} largest groups are drawn."
        yield picture(style.as_png(_errors_and_scores(model, curves, groups)), title, caption)

        reliability = curves[curves.curve == "reliability"]
        if len(reliability):
            caption = (
                "Reliability on held-out pairs, in bins of ten or more. A calibrated group follows "
                "the diagonal."
            )
            yield picture(style.as_png(_reliability(reliability, groups)), title, caption)


def _lines(axes: Axes, curves: pd.DataFrame, groups: list[str], **look: Any) -> None:
    for group, line in zip(groups, style.line_styles(), strict=False):
        points = curves[curves.group == group]
        axes.plot(points.x, points.y, label=group, **line | look)


def _errors_and_scores(model: ModelAudit, curves: pd.DataFrame, groups: list[str]) -> Figure:
    figure, (det, scores) = style.panels(2, 2, 2.3)
    errors = curves[(curves.curve == "det") & (curves.x > 0) & (curves.y > 0)]
    _lines(det, errors, groups)
    det.set(xlabel="FMR", ylabel="FNMR")
    if len(errors):
        det.set(xscale="log", yscale="log")
        for axis in (det.xaxis, det.yaxis):
            axis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
            axis.set_minor_formatter("")

    is_distance = model.run.scoring.distance
    for kind in ("impostor", "genuine"):
        density = curves[curves.curve == kind]
        _lines(scores, density.assign(x=-density.x) if is_distance else density, groups)
    threshold = model.groups_at(model.raw_point).threshold.iloc[0]
    scores.axvline(threshold, color="black", linewidth=0.8)
    scores.set(xlabel="Distance" if is_distance else "Score", ylabel="Density")
    style.legend_below(figure, 4)
    return figure


def _reliability(curves: pd.DataFrame, groups: list[str]) -> Figure:
    methods = curves.groupby("method", sort=False)
    figure, panels = style.panels(len(methods), 4 if len(methods) > 3 else 3, 1.9, sharey=True)
    for axes, (method, points) in zip(panels, methods, strict=True):
        axes.plot([0, 1], [0, 1], color="0.7", linewidth=0.8)
        _lines(axes, points, groups, marker=".", markersize=3)
        axes.set(title=method_entry(method).title, xlabel="Stated probability", box_aspect=1)
    panels[0].set_ylabel("Share of genuine pairs")
    style.legend_below(figure, 4)
    return figure


def heat_maps(model: ModelAudit) -> Iterator[Markup]:
    """The FMR between each two groups, by attribute."""
    yield from _not_drawn(model)
    couples = questions.between_groups(model)
    for attribute in [attribute for attribute in drawn_attributes(model) if attribute in couples]:
        rows, census = couples[attribute], model.rates["fmr", attribute].census
        groups = sorted(sorted(census, key=lambda group: -census[group].people)[:MOST_IN_HEAT_MAP])
        grid = pd.DataFrame(math.nan, groups, groups)
        grid = grid.rename_axis(index="The other's group", columns="One person's group")
        texts = pd.DataFrame("", groups, groups)
        for row in rows[rows.group1.isin(groups) & rows.group2.isin(groups)].itertuples():
            for cell in ((row.group1, row.group2), (row.group2, row.group1)):
                grid.loc[cell] = 100 * row.fmr if row.is_large else math.nan
                texts.loc[cell] = f"{100 * row.fmr:.2g}" + ("" if row.is_large else "†")
        figure = style.heat_maps({"": grid}, "FMR (%)", texts={"": texts}, low=0)
        finding = questions.most_mistaken(attribute, rows)
        figure.set_label(f"A heat map of the FMR between groups. {finding}")
        caption = "The FMR in percent. An empty cell has no pairs, and † marks a small group."
        if len(census) > len(groups):
            caption += f" Only the {len(groups)} largest groups are drawn."
        yield style.figure_block(figure, f"By {attribute}.", caption)
