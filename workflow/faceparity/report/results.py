"""A calibration study's results, as its tables and page read them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from faceparity.arrays import Ints
from faceparity.metrics.folds import MEASURES, summarise
from faceparity.metrics.predictions import POOLED
from faceparity.metrics.roc import NAN

KEYS = ["dataset", "model", "method"]
SETTINGS = ["protocol", "clusters", "seed", "library"]
"""In which the results of one method on one run can differ."""
Run = dict[str, Any]
"""One model on one data set: its names, and the notes on its results."""


class Value(NamedTuple):
    mean: float = NAN
    sd: float = NAN
    folds: int = 0
    groups: int | None = None


@dataclass(frozen=True)
class Results:
    about: dict[str, Any]
    all_folds: pd.DataFrame
    """Every metric of every fold, for every protocol, seed and number of clusters."""
    losses: pd.DataFrame

    @property
    def runs(self) -> list[Run]:
        return self.about["runs"]

    @property
    def available_runs(self) -> list[Run]:
        return [run for run in self.runs if run["available"]]

    @property
    def protocol(self) -> str:
        return next(iter(self.about["protocols"]))

    @property
    def is_synthetic(self) -> bool:
        return any(run["synthetic"] for run in self.available_runs)

    def main_results(self, run: Run) -> list[dict[str, Any]]:
        """The notes on each method's fits, under the first protocol, seed and K."""
        wanted = {"main": True, "dataset": run["dataset"], "model": run["model"]}
        return [result for result in self.about["results"] if wanted.items() <= result.items()]

    def varying(self, *free: str) -> pd.DataFrame:
        """The folds of the main results, and of those that differ only in the `free` settings."""
        main = {
            "protocol": self.protocol,
            "seed": self.about["seed"],
            "clusters": self.about["clusters"],
            "library": "",
        }
        folds = self.all_folds
        for setting in main.keys() - set(free):
            folds = folds[folds[setting] == main[setting]]
        return folds

    def summary(self, *free: str) -> pd.DataFrame:
        keys = [*KEYS, *free]
        parts = [
            summarise(folds, keys, self.about["protocols"][protocol]["fold_ddof"])
            for protocol, folds in self.varying(*free).groupby("protocol", sort=False)
        ]
        return pd.concat(parts or [summarise(self.all_folds, keys, 1)], ignore_index=True)

    def attribute_for(self, run: Run, metric: str, protocol: str | None = None) -> str:
        """The attribute that the paper's tables report a metric over; "" for a global metric."""
        attributes = run.get("attributes")
        if not attributes or not metric.endswith(("_mean", "_aad", "_mad", "_std")):
            return ""
        groups = self.about["protocols"][protocol or self.protocol]["calibration_groups"]
        pooled = groups == "overlapping" and len(attributes) > 1 and metric.startswith(MEASURES)
        return POOLED if pooled else attributes[0]

    @cached_property
    def _values(self) -> dict[tuple[str, ...], Value]:
        return {
            (*row[:4], row.attribute, row.metric): Value(
                row.mean, row.sd, row.folds, None if pd.isna(row.groups) else row.groups
            )
            for row in self.summary("protocol").fillna({"attribute": ""}).itertuples(index=False)
        }

    def value(
        self,
        run: Run,
        method: str,
        metric: str,
        attribute: str | None = None,
        protocol: str | None = None,
    ) -> Value:
        if attribute is None:
            attribute = self.attribute_for(run, metric, protocol)
        key = (run["dataset"], run["model"], method, protocol or self.protocol, attribute, metric)
        return self._values.get(key, Value())

    def by_fold(self, run: Run, method: str, metric: str) -> pd.Series:
        key = run["dataset"], run["model"], method, self.attribute_for(run, metric), metric
        return self._main_folds.value.take(self._main_rows.get(key, []))

    @cached_property
    def _main_folds(self) -> pd.DataFrame:
        return self.varying().fillna({"attribute": ""}).set_index("fold")

    @cached_property
    def _main_rows(self) -> dict[tuple[str, ...], Ints]:
        return self._main_folds.groupby([*KEYS, "attribute", "metric"]).indices

    def between_seeds(self) -> pd.DataFrame:
        """For methods run with several seeds: the mean, the mean deviation between folds, and the
        deviation between the seeds' means."""
        grouped = self.summary("seed").groupby(
            [*KEYS, "attribute", "metric"], dropna=False, sort=False
        )
        spread = grouped.agg(
            mean=("mean", "mean"),
            sd_folds=("sd", "mean"),
            sd_seeds=("mean", "std"),
            seeds=("seed", "size"),
        )
        return spread[spread.seeds > 1].reset_index()


def run_title(run: Run) -> str:
    return f"{run['dataset']}, {run['model_title']}" + (" (synthetic)" if run["synthetic"] else "")


def row_keys(run: Run) -> dict[str, str]:
    note = "no data" if not run["available"] else "synthetic" if run["synthetic"] else ""
    return {"dataset": run["dataset"], "model": run["model"], "note": note}


def coverage_note(run: Run, attribute: str, metric: str, value: Value) -> str:
    """Says so when a value rests on fewer folds or groups than the run has."""
    if "folds" not in run or not (attribute or value.folds):
        return ""
    counts = run["groups"]
    groups = sum(counts.values()) if attribute == POOLED else counts.get(attribute, 0)
    if value.folds == run["folds"] and (value.groups or 0) == groups:
        return ""
    used = f"{value.folds} of {run['folds']} folds"
    if attribute and value.folds:
        used += f" and, in the thinnest, {value.groups} of {groups} groups"
    over = f" by {attribute}" if attribute else ""
    return f"{run_title(run)}: {metric.partition('_')[0]}{over} uses {used}, for lack of pairs."
