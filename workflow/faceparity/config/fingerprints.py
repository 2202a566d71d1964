"""The files that a config names, and short digests that change when they do."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from faceparity.errors import FaceparityError
from faceparity.store.atomic import sha256
from faceparity.store.files import LINKS, PACKS, stamp


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def content_of(path: Path) -> str:
    """A pack of images is too large to read on every run, and goes by its size and time."""
    if not path.is_file():
        return path.name
    return stamp(path) if path.name.lower().endswith(PACKS) else sha256(path)


def one_spelling(path: Path) -> Path:
    """The same text however the config spells the folder, since Snakemake compares it."""
    whole, here = path.parent.resolve() / path.name, Path.cwd().resolve()
    return whole.relative_to(here) if whole.is_relative_to(here) else whole


def without_braces(path: Path, cache: Path) -> Path:
    """Snakemake takes braces for wildcards, so such a file gets a link that the stage follows."""
    if "{" not in str(path):
        return path
    link = (cache / LINKS / digest(str(path))).absolute()
    link.parent.mkdir(parents=True, exist_ok=True)
    if not link.is_symlink():
        link.symlink_to(os.path.relpath(path.parent.resolve() / path.name, link.parent.resolve()))
    return one_spelling(link)


def find_file(name: str, place: str, root: Path = Path()) -> Path:
    """A file that the config names, under a data set's root or the working folder."""
    given = Path(name).expanduser()
    candidates = list(dict.fromkeys([root / given, given]))
    found = [path for path in candidates if path.exists()]
    if not found:
        tried = " or ".join(map(str, candidates))
        raise FaceparityError(f"In the config, {place}: there is no {tried}. Correct the path.")
    if not found[0].samefile(found[-1]):
        raise FaceparityError(
            f"In the config, {place}: both {found[0]} and {found[1]} exist. Give an absolute path."
        )
    return found[0]
