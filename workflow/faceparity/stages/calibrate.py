from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from faceparity.auditing.fitting import fit_method, given_clusters
from faceparity.calibration.maps import MapFitter
from faceparity.calibration.method import Comparisons, Options
from faceparity.data.embeddings import read_embeddings
from faceparity.stages import Output
from faceparity.storage import read_notes, read_table, write_table


@dataclass(frozen=True)
class Settings:
    method: str
    calibrator: str
    options: dict[str, Any]
    given_clusters: bool


def calibrate(
    *,
    images: Path,
    embeddings: list[Path],
    scores: Path,
    clusters: Path | None,
    settings: Settings,
    device: str = "auto",
    out_predictions: Output,
    out_thresholds: Output,
) -> None:
    scored, described = read_table(scores), read_table(images)
    by_fold, warnings = {}, []
    if clusters:
        by_fold = {int(fold): labels.to_numpy() for fold, labels in read_table(clusters).items()}
        warnings = read_notes(clusters).get("warnings", [])
    elif settings.given_clusters:
        by_fold = given_clusters(scored, described)
    load = cache(lambda: read_embeddings(embeddings, described.image)[1]) if embeddings else None
    data = Comparisons(scored, described, load, by_fold, read_notes(scores)["cosines"])
    options = Options(MapFitter(settings.calibrator), device=device, **settings.options)
    held_out, notes = fit_method(settings.method, data, options)
    notes["warnings"] = warnings + notes["warnings"]
    write_table(
        out_predictions, held_out.prediction_parts(scored.loc[scored.tested, ["row", "fold"]])
    )
    write_table(out_thresholds, held_out.threshold_table(), **notes)
