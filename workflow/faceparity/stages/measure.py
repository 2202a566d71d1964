from dataclasses import dataclass
from pathlib import Path

from faceparity.auditing.measuring import measure_model
from faceparity.metrics.predictions import HeldOut
from faceparity.stages import Output
from faceparity.store.atomic import atomic_folder
from faceparity.store.tables import read_notes, read_table, write_table


@dataclass(frozen=True)
class Settings:
    methods: list[str]
    compare_with: list[str]
    threshold: float | None
    seed: int


def measure(
    *,
    images: Path,
    scores: Path,
    predictions: list[Path],
    thresholds: list[Path],
    settings: Settings,
    out: Output,
) -> None:
    fitted = dict(zip(settings.methods, map(HeldOut.read, predictions, thresholds), strict=True))
    tables, notes = measure_model(
        read_table(scores),
        read_table(images),
        fitted,
        compare_with=settings.compare_with,
        threshold=settings.threshold,
        distance=read_notes(scores)["run"]["distance"],
        seed=settings.seed,
    )
    with atomic_folder(out) as folder:
        for name, table in tables.items():
            write_table(folder / f"{name}.parquet", table, **notes)
