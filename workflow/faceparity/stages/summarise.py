from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faceparity.files import atomic_folder
from faceparity.report.summary import (
    Evaluated,
    Measured,
    Summary,
    add_predictions,
    open_predictions,
)
from faceparity.stages import CheckedOutput
from faceparity.storage import read_batches, read_notes, read_table


@dataclass(frozen=True)
class Settings:
    about: dict[str, Any]
    fits: list[dict[str, Any]]
    compared: list[str]
    """The data sets of the comparisons."""


def summarise(
    *,
    scores: list[Path],
    losses: list[Path],
    measures: list[Path],
    answers: list[Path],
    comparisons: list[Path],
    metrics: list[Path],
    thresholds: list[Path],
    predictions: list[Path],
    settings: Settings,
    out: CheckedOutput,
) -> None:
    """The first four lists follow the study's runs, and the last three its fits."""
    runs = []
    for scored, lost, measured, answered in zip(scores, losses, measures, answers, strict=True):
        files = [*measured.glob("*.parquet"), *answered.glob("*.parquet")]
        tables = {path.stem: read_table(path) for path in files}
        notes = read_notes(scored)["run"] | read_notes(files[0]) | read_notes(files[-1])
        runs.append(Measured(notes, tables | {"losses": read_table(lost)}))
    methods = [
        Evaluated(fit | read_notes(points), read_table(values), read_table(points))
        for fit, values, points in zip(settings.fits, metrics, thresholds, strict=True)
    ]
    compared = dict(zip(settings.compared, map(read_table, comparisons), strict=True))
    summary = Summary.of(settings.about, runs, methods, compared)
    with atomic_folder(out) as folder, open_predictions(folder / "predictions.parquet") as file:
        summary.save(folder)
        summary.write_files(folder)
        for fit, path in zip(settings.fits, predictions, strict=True):
            if fit["main"]:
                add_predictions(file, fit, read_batches(path))
