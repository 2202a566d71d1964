"""Which files under a data set's root count."""

import os
from collections.abc import Iterator
from pathlib import Path

PICTURES: tuple[str, ...] = (
    ".jpg",
    ".jpeg",
    ".png",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
    ".gif",
)
# HEIC cannot be decoded, but is listed so that such a picture is counted as lost.
PICTURES += (".jfif", ".jpe", ".avif", ".heic", ".heif")
ARCHIVES = (".tar", ".tgz", ".tar.gz", ".zip")
PACKS = (".rec", ".bin")
TABLES = (".csv", ".txt", ".idx", *PACKS)
RESULTS_MARKER = ".faceparity"
MISTAKE_FILE = ".mistake"
"""Where a failed job leaves its message, for the workflow to end on."""


def walk(root: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each file with its relative POSIX path, less hidden files and this workflow's results."""
    pending = [("", str(root))]
    entered = set()
    while pending:
        prefix, folder = pending.pop()
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        if prefix and any(entry.name == RESULTS_MARKER for entry in entries):
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if entry.is_file():
                yield prefix + entry.name, entry
            elif entry.is_dir():
                if entry.is_symlink():
                    target = os.path.realpath(entry.path)
                    if target in entered:  # a link back up the tree
                        continue
                    entered.add(target)
                pending.append((f"{prefix}{entry.name}/", entry.path))


def list_files(root: Path, endings: tuple[str, ...]) -> list[str]:
    return sorted(name for name, _ in walk(root) if name.lower().endswith(endings))
