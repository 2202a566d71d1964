from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faceparity.auditing.quality import detected_qualities
from faceparity.auditing.questions import answers
from faceparity.data.embeddings import read_embeddings
from faceparity.files import atomic_folder
from faceparity.stages import Output
from faceparity.storage import read_notes, read_table, write_table


@dataclass(frozen=True)
class Settings:
    asked: dict[str, Any]
    chosen_face: dict[str, Any] | None


def answer_questions(
    *,
    images: Path,
    scores: Path,
    measures: Path,
    embeddings: list[Path],
    faces: list[Path],
    settings: Settings,
    out: Output,
) -> None:
    described, scored = read_table(images), read_table(scores)
    vectors = read_embeddings(embeddings, described.image)[1] if embeddings else None
    detected = {}
    if settings.chosen_face:
        detected = detected_qualities(faces, described, scored, **settings.chosen_face)
    tables, notes = answers(
        scored,
        described,
        read_table(measures / "groups.parquet"),
        vectors,
        detected,
        distance=read_notes(scores)["run"]["distance"],
        **settings.asked,
    )
    with atomic_folder(out) as folder:
        for name, table in tables.items():
            write_table(folder / f"{name}.parquet", table, **notes)
