"""One model's audit, as its text, tables and figures read it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from faceparity.auditing.measures import (
    FEWEST_PEOPLE,
    PEOPLE_COLUMNS,
    RAW,
    SHIPPED,
    Record,
    recorded_rate,
)
from faceparity.metrics.pairs import EVERYBODY
from faceparity.metrics.rates import Rate
from faceparity.report.results import Results, Run
from faceparity.report.tables import percent

MEASURES = ("groups", "fairness", "gains", "curves", "suspects", "without")
ANSWERS = (
    *("comparison", "cross_groups", "one_threshold"),
    *("equal_error", "identification", "quality"),
)
TABLES = (*MEASURES, *ANSWERS)
FEWEST_ERRORS = 5
"""With fewer, it is no surprise that one person has most of a group's errors."""


class Without(NamedTuple):
    """The groups' rates, and the overall one, without one person or couple."""

    who: str
    groups: dict[str, Rate]
    whole: Rate
    dominates: list[str]
    """The groups in which they have most of the errors."""


@dataclass(frozen=True)
class Audit:
    run: Run
    about: dict[str, Any]
    groups: pd.DataFrame
    fairness: pd.DataFrame
    gains: pd.DataFrame
    curves: pd.DataFrame
    suspects: pd.DataFrame
    without: pd.DataFrame
    comparison: pd.DataFrame
    cross_groups: pd.DataFrame
    one_threshold: pd.DataFrame
    equal_error: pd.DataFrame
    identification: pd.DataFrame
    quality: pd.DataFrame

    @property
    def point(self) -> str:
        """The operating point that decisions are made at."""
        return SHIPPED if self.run["calibrator"] else self.raw_point

    @property
    def raw_point(self) -> str:
        """The operating point that the raw scores are reported at."""
        return "fmr@0.001" if self.about["threshold"] is None else "threshold"

    @staticmethod
    def method_at(point: str) -> str:
        return SHIPPED if point == SHIPPED else RAW

    @property
    def points(self) -> list[str]:
        return list(dict.fromkeys([self.point, *self.groups.operating_point]))

    def point_title(self, point: str) -> str:
        if point == SHIPPED:
            return "the calibrator's saved threshold"
        if point == "threshold":
            return f"the threshold {self.about['threshold']:g}"
        return f"an overall FMR of {percent(point.partition('@')[2])}"

    def rows(self, attribute: str, point: str) -> pd.DataFrame:
        groups = self.groups
        return groups[
            (groups.method == self.method_at(point))
            & (groups.attribute == attribute)
            & (groups.operating_point == point)
        ]

    def rates(self, name: str, attribute: str, point: str) -> dict[str, Rate]:
        rows = self._records.get((self.method_at(point), attribute, point), [])
        return {row["group"]: recorded_rate(name, row) for row in rows}

    @cached_property
    def _records(self) -> dict[tuple[str, str, str], list[Record]]:
        found: dict[tuple[str, str, str], list[Record]] = {}
        for row in self.groups.to_dict("records"):
            key = row["method"], row["attribute"], row["operating_point"]
            found.setdefault(key, []).append(row)
        return found

    def whole(self, name: str) -> Rate:
        return self.rates(name, "", self.point)[EVERYBODY]

    def census(self, attribute: str) -> dict[str, dict[str, Any]]:
        return {row["group"]: row for row in self.run["census"] if row["attribute"] == attribute}

    def comparable(self, name: str, attribute: str) -> dict[str, Rate]:
        """The rates at the deciding point that rest on enough people."""
        census, found = self.census(attribute), {}
        for group, rate in self.rates(name, attribute, self.point).items():
            people = census[group]["people"] if rate.people is None else rate.people
            if rate.pairs and people >= FEWEST_PEOPLE:
                found[group] = rate
        return found

    def alternatives(self, name: str, attribute: str) -> list[Without]:
        """The `comparable` rates without each person or couple who weighs on one of them."""
        before, whole = self.comparable(name, attribute), self.whole(name)
        rows = self.without[self.without.rate == name]
        rows = rows[rows.attribute.isin(["", attribute])]
        found = []
        for (who, refitted), changed in rows.groupby(["who", "refitted"], sort=False):
            groups, rest, dominates = dict(before), whole, []
            for row in changed.itertuples():
                rate = Rate(row.errors, row.pairs, row.effective_pairs)
                if not row.attribute:
                    rest = rate
                if row.attribute == attribute and row.group in before:
                    groups[row.group], errors = rate, before[row.group].errors
                    if not refitted and errors >= FEWEST_ERRORS and rate.errors < errors / 2:
                        dominates.append(row.group)
            found.append(Without(who, groups, rest, dominates))
        return sorted(found, key=lambda without: not without.dominates)


def audits_of(results: Results, tables: dict[str, pd.DataFrame]) -> list[Audit]:
    def own(table: pd.DataFrame, run: Run) -> pd.DataFrame:
        return table[(table.dataset == run["dataset"]) & (table.model == run["model"])]

    return [
        Audit(run, results.about, *(own(tables[name], run) for name in TABLES))
        for run in results.available_runs
    ]


def with_census(groups: pd.DataFrame, results: Results) -> pd.DataFrame:
    """Adds each group's images and people, and what failed."""
    keys, losses = ["dataset", "model", "attribute", "group"], results.losses
    counts = losses.assign(
        group=losses.group.where(losses.attribute != "", EVERYBODY),
        failures_to_acquire=losses.images * losses.failure.astype(int),
    )
    images = counts.groupby(keys)[["images", "failures_to_acquire"]].sum()
    images["fta"] = images.failures_to_acquire / images.images.where(images.images > 0)
    rows = []
    for run in results.available_runs:
        for row in run["census"]:
            people = row["people"] if run["unit"] == "people" else None
            rows.append(row | {"dataset": run["dataset"], "model": run["model"], "people": people})
    census = pd.DataFrame(rows).set_index(keys)[["failed_comparisons", "people"]]
    joined = groups.drop(columns=PEOPLE_COLUMNS).join(images, on=keys).join(census, on=keys)
    joined[PEOPLE_COLUMNS] = groups[PEOPLE_COLUMNS]
    return joined.astype(dict.fromkeys(["people", *PEOPLE_COLUMNS], "Int64"))
