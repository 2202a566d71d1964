"""Writes that leave either the whole result or nothing."""

import glob
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from faceparity.errors import FaceparityError

PARTIAL = ".partial-"


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partial(path: Path) -> None:
    """Clear what a killed process left of its writes to a path."""
    for leftover in path.parent.glob(f"{PARTIAL}*-{glob.escape(path.name)}"):
        remove(leftover)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    try:
        yield scratch
        if scratch.is_dir():
            remove(path)
        scratch.replace(path)
    finally:
        remove(scratch)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Like `atomic`, for a folder, which is made empty."""
    with atomic(path) as scratch:
        scratch.mkdir()
        yield scratch


def copy(source: Path, target: Path) -> None:
    with atomic(target) as scratch:
        shutil.copyfile(source, scratch)


def link(source: Path | str, target: Path | str) -> None:
    """Give a cached file a second name: a hard link where the disk allows one, or else a copy."""
    with atomic(Path(target)) as scratch:
        try:
            scratch.hardlink_to(source)
        except OSError:
            shutil.copy2(source, scratch)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checked_sha256(path: Path, expected: str | None) -> str:
    found = sha256(path)
    if expected and found != expected:
        raise FaceparityError(f"{path} has the sha256 {found}, not {expected}. Replace the file.")
    return found
