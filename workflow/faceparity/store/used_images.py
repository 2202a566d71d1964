"""Which of the images under a root its tables name, so that a stray one reruns nothing."""

import json
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from faceparity.store.atomic import atomic, remove_partial
from faceparity.store.files import Stamps, list_folder, stamps_digest

NOTE = ".used-images"


def _stem(name: str) -> str:
    """A file can only stand for an image of the same stem, in whatever folder it lies."""
    return unicodedata.normalize("NFC", PurePosixPath(name).stem).casefold()


def _digest_of_used(images: Stamps, stems: set[str]) -> str:
    return stamps_digest({name: stamp for name, stamp in images.items() if _stem(name) in stems})


def note_used_images(
    folder: Path, root: Path, names: Iterable[str], listing: dict[str, Any]
) -> None:
    stems = {stem for name in names for stem in (_stem(name), _stem(f"{name}.ending"))}
    used = _digest_of_used(list_folder(root).images, stems)
    remove_partial(folder / NOTE)
    with atomic(folder / NOTE) as scratch:
        scratch.write_text(json.dumps([listing, sorted(stems), used]), encoding="utf-8")


def lasting_listing(folder: Path, images: Stamps, listing: dict[str, Any]) -> dict[str, Any]:
    """The listing that was noted, for as long as the tables and the images in use are the same."""
    try:
        noted, stems, used = json.loads((folder / NOTE).read_bytes())
    except (OSError, ValueError):
        return listing
    if noted == listing or noted["tables"] != listing["tables"]:
        return listing
    return noted if used == _digest_of_used(images, set(stems)) else listing
