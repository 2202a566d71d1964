"""A calibration study's results, gathered into the files of numbers that its user gets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from faceparity.auditing.groups import NO_COMPARISON
from faceparity.report.audit import view
from faceparity.report.audit.checks import checks_table
from faceparity.report.audit.record import as_json
from faceparity.report.libraries import library_differences
from faceparity.report.results import KEYS, SETTINGS, Results, Run
from faceparity.report.verdicts import verdicts
from faceparity.storage import (
    read_notes,
    read_table,
    write_csv,
    write_table,
)


@dataclass(frozen=True)
class Evaluated:
    """One method on one run. `about` has the `KEYS`, the `SETTINGS` and the notes on its fits."""

    about: dict[str, Any]
    metrics: pd.DataFrame
    thresholds: pd.DataFrame


@dataclass(frozen=True)
class Measured:
    """One model on one data set. The tables are `losses` and those of `view.TABLES`."""

    notes: Run
    tables: Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Summary:
    results: Results
    tables: dict[str, pd.DataFrame]
    """Those of `view.TABLES`, and `thresholds`."""

    @classmethod
    def of(
        cls,
        about: dict[str, Any],
        runs: Sequence[Measured],
        methods: Sequence[Evaluated],
        comparisons: Mapping[str, pd.DataFrame],
    ) -> Self:
        """`about` describes the study, and `runs` follow its available runs. The `comparisons` of
        models are by data set."""
        available = [run for run in about["runs"] if run["available"]]
        for run, measured in zip(available, runs, strict=True):
            run |= measured.notes

        def of_runs(name: str) -> pd.DataFrame:
            parts = zip((run.tables[name] for run in runs), available, strict=True)
            return _stacked(parts, KEYS[:2])

        folds = _stacked(((m.metrics, m.about) for m in methods), [*KEYS, *SETTINGS])
        results = Results(about | {"results": [m.about for m in methods]}, folds, of_runs("losses"))
        tables = {name: of_runs(name) for name in view.TABLES if name != "comparison"}
        compared = (comparisons or {"": NO_COMPARISON}).items()
        tables["comparison"] = _stacked(((t, {"dataset": d}) for d, t in compared), ["dataset"])
        tables["groups"] = view.with_census(tables["groups"], results)
        main = ((m.thresholds, m.about) for m in methods if m.about["main"])
        return cls(results, tables | {"thresholds": _stacked(main, KEYS)})

    @classmethod
    def load(cls, folder: Path) -> Self:
        folds = folder / "all_folds.parquet"
        tables = {name: read_table(folder / f"{name}.parquet") for name in view.TABLES}
        losses = read_table(folder / "losses.parquet")
        return cls(Results(read_notes(folds), read_table(folds), losses), tables)

    def save(self, folder: Path) -> None:
        """What the tables, figures and page need."""
        write_table(folder / "all_folds.parquet", self.results.all_folds, **self.results.about)
        write_table(folder / "losses.parquet", self.results.losses)
        for name in view.TABLES:
            write_table(folder / f"{name}.parquet", self.tables[name])

    @property
    def audits(self) -> list[view.Audit]:
        return view.audits_of(self.results, self.tables)

    def write_files(self, folder: Path) -> None:
        for name, table in self.public_tables().items():
            write_csv(folder / f"{name}.csv", table)
        (folder / "audit.json").write_text(as_json(self.audits), encoding="utf-8")

    def public_tables(self) -> dict[str, pd.DataFrame]:
        results = self.results
        pooled = pd.DataFrame(
            [{k: run[k] for k in KEYS[:2]} | run["pooled"] for run in results.available_runs]
        )
        equal = self.tables["equal_error"].query("attribute == ''")
        tables = {
            "summary": results.summary(),
            "folds": results.varying()[[*KEYS, "attribute", "metric", "fold", "value", "groups"]],
            "losses": results.losses,
            **{name: self.tables[name] for name in ("groups", "fairness", "gains", "thresholds")},
            **{name: self.tables[name] for name in view.ANSWERS},
            "pooled": pooled.merge(equal[[*KEYS[:2], "eer", "eer_low", "eer_high"]]),
            "checks": checks_table(self.audits),
            "suspects": self.tables["suspects"],
            "verdicts": verdicts(results),
            "seeds": results.between_seeds(),
            "protocols": results.summary("protocol"),
            "sweep": results.summary("clusters").query("method in ['faircal', 'faircal-gmm']"),
            "libraries": library_differences(results),
        }
        notes = {run["dataset"]: "synthetic" if run["synthetic"] else "" for run in results.runs}
        return {name: table.assign(note=table.dataset.map(notes)) for name, table in tables.items()}


def _stacked(
    parts: Iterable[tuple[pd.DataFrame, Mapping[str, Any]]], keys: Sequence[str]
) -> pd.DataFrame:
    """One table, whose first columns say which part each row is from."""
    keyed = [
        table.assign(**{key: about[key] for key in keys})[[*keys, *table]] for table, about in parts
    ]
    return pd.concat(keyed, ignore_index=True)
