import logging
from dataclasses import dataclass, field
from pathlib import Path

from faceparity.data.dataset import Source
from faceparity.data.embeddings import embeddings_table, read_precomputed
from faceparity.files import sha256
from faceparity.stages import Output
from faceparity.storage import write_table


@dataclass(frozen=True)
class Settings:
    images: str | None = None
    """The image table, whose order an array without names follows."""
    columns: dict[str, str] = field(default_factory=dict)


def import_embeddings(*, embeddings: Path, settings: Settings, out: Output) -> None:
    images = Path(settings.images) if settings.images else None
    about, vectors = read_precomputed(embeddings, Source(Path(), images, columns=settings.columns))
    for warning in about.attrs.pop("warnings", ()):
        logging.warning(warning)
    write_table(out, embeddings_table(about, vectors), sha256=sha256(embeddings))
