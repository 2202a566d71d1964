"""Files on disk: atomic writes, checksums, which files of a folder count, and who may read them."""

import glob
import hashlib
import mmap
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from faceparity.errors import FaceparityError, printable

PARTIAL = ".partial-"
JPEG_ENDINGS = (".jpg", ".jpeg", ".jfif", ".jpe")
LOSSLESS_ENDINGS = (".png", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".gif")
IMAGE_ENDINGS = (*JPEG_ENDINGS, *LOSSLESS_ENDINGS, ".webp", ".avif", ".heic", ".heif")
"""HEIC cannot be decoded, but is listed so that such an image is counted as lost."""
ARCHIVES = (".tar", ".tgz", ".tar.gz", ".zip")
PACKS = (".rec", ".bin")
TABLES = (".csv", ".txt", ".idx", *PACKS)
UNPACKED_FROM = ".unpacked-from"
"""In an unpacked folder: the sha256 of each file that it came from."""
RESULTS_MARKER = ".faceparity"
REMEMBERED = ".remembered"
"""Beside an image stage's shards: their rows by each image's content."""
LOCATION_KEY = b"\x0a\x08location"
"""How protobuf writes the key that every ONNX tensor with external data has."""

Stamps = dict[str, str]
"""The size and time of each file, by its name below a root."""


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def move_aside(file: Path) -> None:
    """Keep a user's file that has the name of a result."""
    names = (file.with_stem(f"{file.stem}.kept-{number}") for number in count(1))
    aside = file.rename(next(name for name in names if not name.exists()))
    print(printable(f"{file} is not faceparity's own, so it is kept as {aside}."), file=sys.stderr)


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
    digest = sha256(path)
    if expected and digest != expected:
        raise FaceparityError(f"{path} has the sha256 {digest}, not {expected}. Replace the file.")
    return digest


@dataclass(frozen=True)
class Listing:
    images: Stamps
    tables: Stamps
    archives: Stamps


def walk(root: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each file with its relative POSIX path, less hidden files and this workflow's results."""
    pending = [("", str(root), [os.path.realpath(root)])]
    while pending:
        prefix, folder, way_in = pending.pop()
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
                target = f"{way_in[-1].rstrip('/')}/{entry.name}"
                target = os.path.realpath(target) if entry.is_symlink() else target
                if target not in way_in:  # a link may lead back up the tree
                    pending.append((f"{prefix}{entry.name}/", entry.path, [*way_in, target]))


def list_files(root: Path, endings: tuple[str, ...]) -> list[str]:
    return sorted(name for name, _ in walk(root) if name.lower().endswith(endings))


def stamp(file: Path | os.DirEntry[str]) -> str:
    status = file.stat()
    return f"{status.st_size}:{status.st_mtime_ns}"


def list_folder(root: Path) -> Listing:
    listing = Listing({}, {}, {})
    if not root.is_dir():
        return listing
    for name, entry in walk(root):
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


def files_of(model: Path) -> list[Path]:
    """The files in which an ONNX model keeps its weights, if not in itself. They may be absent."""
    if not model.is_file() or not model.stat().st_size:
        return []
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(LOCATION_KEY) < 0:
            return []
    # Imported late: this runs whenever the Snakefile is parsed, and onnx brings NumPy.
    import onnx
    from google.protobuf.message import DecodeError

    try:
        parsed = onnx.load(model, format="protobuf", load_external_data=False)
    except DecodeError:
        return []
    return sorted({model.parent / location for location in _locations(parsed)})


def _locations(message: Any) -> Iterator[str]:
    """At any depth: of initializers, sparse ones, attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == message.EXTERNAL:
            yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(child)


@contextmanager
def as_private_as(sources: Iterable[Path], results: Sequence[Path]) -> Iterator[None]:
    """Within the block, new files are readable only by those who can read all of the sources.

    A source is a file, or a folder of photographs. The `results` are the files or folders that the
    block makes. If one group can read the sources, they are given to that group.
    """
    place = next(folder for folder in results[0].resolve().parents if folder.exists())
    groups = {_only_group(*step) for source in sources for step in _steps_to(source, place)}
    groups.discard(EVERYONE)
    if not groups:
        yield
        return
    group = groups.pop() if len(groups) == 1 else NOBODY
    usual_group = place.stat().st_gid if place.stat().st_mode & stat.S_ISGID else os.getegid()
    umask = os.umask(0o077)
    os.umask(umask | (0o007 if group == usual_group else 0o077))
    try:
        yield
    finally:
        os.umask(umask)
    for result in filter(Path.exists, results):
        for path in (result, *result.rglob("*")):
            if not path.is_symlink():
                _give_to(group, path, umask)


EVERYONE, NOBODY = -1, -2
"""In place of a group's id."""


def _steps_to(source: Path, place: Path) -> Iterator[tuple[os.stat_result, int]]:
    """Each file and folder that a reader must pass, with the permission that it takes.

    The folders above `place` guard the results too, and so do not count.
    """
    source = source.resolve()
    if not source.exists():
        return
    files, folders = [source], set()
    if source.is_dir():
        endings = (*IMAGE_ENDINGS, *PACKS, *ARCHIVES)
        entries = (entry for name, entry in walk(source) if name.lower().endswith(endings))
        files = [Path(entry).resolve() if entry.is_symlink() else Path(entry) for entry in entries]
    for file in files:
        yield file.stat(), stat.S_IROTH
        folders.add(file.parent)
    folders = {above for folder in folders for above in (folder, *folder.resolve().parents)}
    for folder in folders - {place, *place.parents}:
        yield folder.stat(), stat.S_IXOTH


def _only_group(status: os.stat_result, permission: int) -> int:
    """Who has a permission, beside the owner."""
    if status.st_mode & permission:
        return EVERYONE
    return status.st_gid if status.st_mode & permission << 3 else NOBODY


def _give_to(group: int, path: Path, umask: int) -> None:
    owners = path.stat().st_mode & 0o7700
    # Only a member can give a file to a group, and some file systems have no permissions at all.
    with suppress(PermissionError):
        path.chmod(owners)
        if group != NOBODY:
            os.chown(path, -1, group)
            path.chmod(owners | (owners & 0o700) >> 3 & ~umask)
