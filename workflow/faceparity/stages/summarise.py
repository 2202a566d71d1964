from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faceparity.report.summary import (
    Evaluated,
    Measured,
    Summary,
    add_predictions,
    open_predictions,
)
from faceparity.stages import CheckedOutput
from faceparity.store.atomic import atomic_folder
from faceparity.store.tables import read_batches, read_notes, read_table


@dataclass(frozen=True)
class Settings:
    about: dict[str, Any]
    fits: list[dict[str, Any]]


def summarise(
    *,
    scores: list[Path],
    losses: list[Path],
    measures: list[Path],
    metrics: list[Path],
    thresholds: list[Path],
    predictions: list[Path],
    settings: Settings,
    out: CheckedOutput,
) -> None:
    """The first three lists follow the study's runs, and the others its fits."""
    runs = []
    for scored, lost, measured in zip(scores, losses, measures, strict=True):
        tables = {path.stem: read_table(path) for path in measured.glob("*.parquet")}
        notes = read_notes(scored)["run"] | read_notes(measured / "groups.parquet")
        runs.append(Measured(notes, tables | {"losses": read_table(lost)}))
    methods = [
        Evaluated(fit | read_notes(points), read_table(values), read_table(points))
        for fit, values, points in zip(settings.fits, metrics, thresholds, strict=True)
    ]
    summary = Summary.of(settings.about, runs, methods)
    with atomic_folder(out) as folder, open_predictions(folder) as file:
        summary.save(folder)
        summary.write_csv_files(folder)
        for fit, path in zip(settings.fits, predictions, strict=True):
            if fit["main"]:
                add_predictions(file, fit, read_batches(path))
