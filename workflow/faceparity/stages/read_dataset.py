import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faceparity.data.dataset import Source
from faceparity.data.reading import read_complete
from faceparity.files import UNPACKED_FROM
from faceparity.stages import Output
from faceparity.storage import write_table


@dataclass(frozen=True)
class Settings:
    format: str
    options: dict[str, Any]
    """The fields of `Source` that are not files."""


def read_dataset(
    *,
    root: Path,
    folder: Path | None,
    images: Path | None,
    pairs: Path | None,
    impostors: Path | None,
    people: Path | None,
    settings: Settings,
    out_images: Output,
    out_pairs: Output,
) -> None:
    named = {"images": images, "pairs": pairs, "impostors": impostors, "people": people}
    files = {"root": root} | {key: path for key, path in named.items() if path}
    source = Source.from_settings(files | settings.options, [folder] if folder else [])
    dataset, notes = read_complete(settings.format, source)
    for warning in notes["warnings"]:
        logging.warning(warning)
    if folder and (folder / UNPACKED_FROM).exists():
        notes["sha256"] |= json.loads((folder / UNPACKED_FROM).read_bytes())
    write_table(out_images, dataset.images)
    write_table(out_pairs, dataset.pairs, **notes)
