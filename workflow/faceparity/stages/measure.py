from dataclasses import dataclass
from pathlib import Path

from faceparity.auditing.measuring import measure_model
from faceparity.auditing.shipped import apply_saved
from faceparity.data.embeddings import read_embeddings
from faceparity.files import atomic_folder
from faceparity.metrics.predictions import HeldOut
from faceparity.stages import Output
from faceparity.storage import read_notes, read_table, write_table


@dataclass(frozen=True)
class Settings:
    methods: list[str]
    compare_with: list[str]
    threshold: float | None
    fmr: list[float]
    seed: int


def measure(
    *,
    images: Path,
    scores: Path,
    predictions: list[Path],
    thresholds: list[Path],
    calibrator: Path | None,
    embeddings: list[Path],
    settings: Settings,
    out: Output,
) -> None:
    fitted = dict(zip(settings.methods, map(HeldOut.read, predictions, thresholds), strict=True))
    scored, described = read_table(scores), read_table(images)
    distance, shipped = read_notes(scores)["run"]["distance"], None
    if calibrator:
        vectors = read_embeddings(embeddings, described.image)[1] if embeddings else None
        shipped = apply_saved(calibrator, scored, described, vectors, distance=distance)
    tables, notes = measure_model(
        scored,
        described,
        fitted,
        compare_with=settings.compare_with,
        threshold=settings.threshold,
        distance=distance,
        seed=settings.seed,
        fmr=settings.fmr,
        shipped=shipped,
    )
    with atomic_folder(out) as folder:
        for name, table in tables.items():
            write_table(folder / f"{name}.parquet", table, **notes)
