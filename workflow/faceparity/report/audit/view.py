"""One model's audit, as its text, tables and figures read it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal

import pandas as pd

from faceparity.metrics.audit import RAW, recorded_rate
from faceparity.metrics.intervals import Rate
from faceparity.metrics.release import Check, check
from faceparity.report.metric_names import percent
from faceparity.report.results import Results, Run

TABLES = ("groups", "fairness", "gains", "curves")
LIMITS: tuple[Literal["max_fmr", "max_ratio"], ...] = ("max_fmr", "max_ratio")


@dataclass(frozen=True)
class Audit:
    run: Run
    about: dict[str, Any]
    groups: pd.DataFrame
    fairness: pd.DataFrame
    gains: pd.DataFrame
    curves: pd.DataFrame

    @property
    def point(self) -> str:
        """The operating point that decisions are made at."""
        return "fmr@0.001" if self.about["threshold"] is None else "threshold"

    @property
    def points(self) -> list[str]:
        return list(dict.fromkeys([self.point, *self.groups.operating_point]))

    def point_title(self, point: str) -> str:
        if point == "threshold":
            return f"the threshold {self.about['threshold']:g}"
        return f"an overall FMR of {percent(point.partition('@')[2])}"

    def rows(self, attribute: str, point: str) -> pd.DataFrame:
        groups = self.groups
        return groups[
            (groups.method == RAW)
            & (groups.attribute == attribute)
            & (groups.operating_point == point)
        ]

    def rates(self, name: str, attribute: str, point: str) -> dict[str, Rate]:
        return {
            row["group"]: recorded_rate(name, row)
            for row in self.rows(attribute, point).to_dict("records")
        }

    def checks(self) -> Iterator[tuple[str, str, Check]]:
        """Each limit that the study sets, on each attribute's raw FMRs."""
        for kind in LIMITS:
            if (limit := self.about[kind]) is not None:
                overall = [""] if kind == "max_fmr" or not self.run["attributes"] else []
                for attribute in overall + self.run["attributes"]:
                    yield (
                        kind,
                        attribute,
                        check(self.rates("fmr", attribute, self.point), limit, kind),
                    )


def audits_of(results: Results, tables: dict[str, pd.DataFrame]) -> list[Audit]:
    def own(table: pd.DataFrame, run: Run) -> pd.DataFrame:
        return table[(table.dataset == run["dataset"]) & (table.model == run["model"])]

    return [
        Audit(run, results.about, *(own(tables[name], run) for name in TABLES))
        for run in results.available_runs
    ]


def checks_table(audits: list[Audit]) -> pd.DataFrame:
    rows = [
        (
            audit.run["dataset"],
            audit.run["model"],
            attribute,
            audit.point,
            kind,
            *asdict(found).values(),
        )
        for audit in audits
        for kind, attribute, found in audit.checks()
    ]
    return pd.DataFrame(
        rows,
        columns=[
            "dataset",
            "model",
            "attribute",
            "operating_point",
            "check",
            *Check.__annotations__,
        ],
    )


def with_failures(groups: pd.DataFrame, losses: pd.DataFrame) -> pd.DataFrame:
    """Each group's images and comparisons, and those of them that failed."""
    keys = ["dataset", "model", "attribute", "group"]
    failed = losses.failure.astype(int)
    counts = losses.assign(
        group=losses.group.where(losses.attribute != "", "all"),
        failures_to_acquire=losses.images * failed,
        failed_comparisons=losses.pairs * failed,
    )
    totals = counts.groupby(keys)[["images", "failures_to_acquire", "failed_comparisons"]].sum()
    totals.insert(2, "fta", totals.failures_to_acquire / totals.images.where(totals.images > 0))
    return groups.join(totals, on=keys)
