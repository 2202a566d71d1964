import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from faceparity.files import atomic_folder
from faceparity.report.debface import tables as debface_tables
from faceparity.report.debface.findings import EMPTY, Findings, Trained
from faceparity.report.faircal import tables as faircal_tables
from faceparity.report.faircal.tables import as_shown
from faceparity.report.summary import Summary
from faceparity.report.tables import Table, as_frame, as_latex, as_markdown, write_formats
from faceparity.stages import CheckedOutput
from faceparity.storage import read_notes, read_settings, read_table, write_csv


@dataclass(frozen=True)
class StudyFiles:
    """A calibration study has the first two, and a DebFace study the others."""

    summary: Path | None
    timings: list[str]
    """For each step in Table 1, JSON of its data set, model, name and benchmark files."""
    test: Path | None
    cohorts: Path | None
    false_accepts: Path | None
    estimation: Path | None
    probes: Path | None
    benchmarks: list[Path]
    datasets: list[Path]
    histories: list[Path]


@dataclass(frozen=True)
class Settings:
    debface: dict[str, Any] | None
    """What the study is made of."""


def tabulate(*, files: StudyFiles, settings: Settings, out: CheckedOutput) -> None:
    with atomic_folder(out) as folder:
        (folder / "tables").mkdir()
        if settings.debface:
            found = read_findings(files, settings.debface)
            for name, data in debface_tables.data_files(found).items():
                write_csv(folder / f"{name}.csv", data)
            for name, table in debface_tables.build(found).items():
                write_formats(replace(table, name=name), folder / "tables" / name)
        else:
            assert files.summary
            results = Summary.load(files.summary).results
            for name, table in faircal_tables.build(results, _seconds(files.timings)).items():
                write_csv(folder / f"tables/{name}.csv", as_frame(table))
                for ending, render in (("md", as_markdown), ("tex", as_latex)):
                    text = "\n".join(map(render, as_shown(table, results)))
                    (folder / f"tables/{name}.{ending}").write_text(text, encoding="utf-8")


def paper_tables(summary: Summary, timings: list[str]) -> dict[str, Table]:
    """FairCal's, as its page shows them. One that has only published values has no name."""
    tables = faircal_tables.build(summary.results, _seconds(timings)).values()
    shown = [part for table in tables for part in as_shown(table, summary.results)]
    return {table.name or table.title: table for table in shown}


def _seconds(timings: list[str]) -> faircal_tables.Seconds:
    seconds = {}
    for dataset, model, step, benchmarks in map(json.loads, timings):
        if all(Path(path).exists() for path in benchmarks):
            times = [pd.read_csv(path, sep="\t").s.mean() for path in benchmarks]
            seconds[dataset, model, step] = float(sum(times))
    return seconds


def read_findings(files: StudyFiles, about: dict[str, Any]) -> Findings:
    tables = {}
    for name, columns in EMPTY.items():
        given = getattr(files, name)
        parts = [read_table(path) for path in ([given] if isinstance(given, Path) else given or [])]
        tables[name] = pd.concat(parts or [pd.DataFrame(columns=columns)], ignore_index=True)
    trainings = {
        name: Trained(read_table(path), read_notes(path), read_settings(path)["mean_matching"] > 0)
        for name, path in zip(about["trainings"], files.histories, strict=True)
    }
    return Findings(
        about["name"],
        about["attributes"],
        about["synthetic"],
        about["lacking"],
        tables,
        test=read_notes(files.test) if files.test else {},
        cohorts=read_notes(files.cohorts) if files.cohorts else {},
        datasets=dict(zip(about["datasets"], map(read_table, files.datasets), strict=True)),
        trainings=trainings,
        labellers={a: trainings[name].notes["classes"] for a, name in about["labellers"].items()},
    )
