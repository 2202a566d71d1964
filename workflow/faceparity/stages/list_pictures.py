from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faceparity.config.registry import FORMATS
from faceparity.data.dataset import Source
from faceparity.data.image_files import below, locate
from faceparity.jobs.datasets import note_used_images
from faceparity.runtime import load_plugin
from faceparity.stages import Output
from faceparity.storage import write_table


@dataclass(frozen=True)
class Settings:
    format: str
    has_generated_tables: bool
    listing: dict[str, Any] | None
    """Given where the root may hold images that the tables do not name."""


def list_pictures(
    *,
    root: Path,
    folder: Path | None,
    images: Path | None,
    pairs: Path | None,
    impostors: Path | None,
    columns: list[str],
    settings: Settings,
    out: Output,
) -> None:
    """`columns` holds `ours=theirs` for each column that has another header."""
    headers = dict(column.split("=", 1) for column in columns)
    tables_in = folder if settings.has_generated_tables else None
    source = Source(
        root, images, pairs, attributes=[], folder=tables_in, impostors=impostors, columns=headers
    )
    dataset = load_plugin(FORMATS[settings.format].reader)(source)
    places = dataset.images[["image"]] if dataset.places is None else dataset.places
    if "file" not in places:
        names = places.get("name", places.image).tolist()
        files = locate(names, folder or root, dataset.image_folder)
        places = places.drop(columns="name", errors="ignore").assign(file=files, offset=0, length=0)
        if settings.listing:
            note_used_images(out.parent, root, names, settings.listing)
    write_table(out, below(places, folder or root))
