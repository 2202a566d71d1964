"""Which files under a data set's root count."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

IMAGE_ENDINGS: tuple[str, ...] = (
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
# HEIC cannot be decoded, but is listed so that such an image is counted as lost.
IMAGE_ENDINGS += (".jfif", ".jpe", ".avif", ".heic", ".heif")
ARCHIVES = (".tar", ".tgz", ".tar.gz", ".zip")
PACKS = (".rec", ".bin")
TABLES = (".csv", ".txt", ".idx", *PACKS)
UNPACKED_FROM = ".unpacked-from"
"""In an unpacked folder: the sha256 of each file that it came from."""
RESULTS_MARKER = ".faceparity"
LINKS = ".links"
"""In the cache: other names for users' files, where Snakemake would misread their own."""
ERROR_FILE = ".error"
"""Where a failed job leaves its message, for the workflow to end on."""


Stamps = dict[str, str]
"""The size and time of each file, by its name below a root."""


@dataclass(frozen=True)
class Listing:
    images: Stamps
    tables: Stamps
    archives: Stamps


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


def stamp(file: Path | os.DirEntry[str]) -> str:
    status = file.stat()
    return f"{status.st_size}:{status.st_mtime_ns}"


def list_folder(root: Path) -> Listing:
    listing = Listing({}, {}, {})
    for name, entry in walk(root) if root.is_dir() else ():
        if name.lower().endswith(IMAGE_ENDINGS):
            listing.images[name] = stamp(entry)
        elif name.lower().endswith(TABLES):
            listing.tables[name] = stamp(entry)
        elif name.lower().endswith(ARCHIVES):
            listing.archives[name] = stamp(entry)
    return listing


def stamps_digest(stamps: Stamps) -> str:
    lines = "".join(f"{name}:{value}\n" for name, value in stamps.items())
    return hashlib.sha256(os.fsencode(lines)).hexdigest()
