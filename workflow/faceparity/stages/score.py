import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faceparity.auditing.scoring import score_pairs
from faceparity.calibration.selection import Selection
from faceparity.data.embeddings import origin_of, read_embeddings
from faceparity.stages import Output
from faceparity.storage import read_notes, read_table, write_table


@dataclass(frozen=True)
class Settings:
    selection: dict[str, Any]
    column: str | None
    distance: bool


def score(
    *,
    images: Path,
    pairs: Path,
    embeddings: list[Path],
    settings: Settings,
    out_scores: Output,
    out_losses: Output,
) -> None:
    described = read_table(images)
    embedded = read_embeddings(embeddings, described.image) if embeddings else None
    selection = Selection(**settings.selection)
    read = read_notes(pairs)
    scored = score_pairs(
        described,
        read_table(pairs),
        embedded,
        selection,
        settings.column,
        settings.distance,
        has_images=read["has_images"],
    )
    if scored.notes["alarm"]:
        logging.warning("Warning: %s", scored.notes["alarm"])
    for warning in scored.notes["warnings"]:
        logging.warning(warning)
    warnings = read["warnings"] + scored.notes["warnings"]
    notes = read | scored.notes | origin_of(embeddings) | {"warnings": warnings}
    write_table(out_losses, scored.losses)
    write_table(out_scores, scored.pairs, run=notes, cosines=scored.cosines)
