"""Unpack archives, and the archives inside them. Nothing is written outside the given folder."""

import gzip
import logging
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from faceparity.datasets.md5_files import check_md5
from faceparity.errors import FaceparityError
from faceparity.store.atomic import atomic_folder
from faceparity.store.files import ARCHIVES, list_files

MAX_UNPACKED_BYTES = 500 * 2**30
MAX_MEMBERS = 20_000_000
MAX_DEPTH = 3
"""How many archives may lie around a file."""
DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    UnicodeError,
)
log = logging.getLogger(__name__)


class _Unreadable(FaceparityError):
    """An archive cannot be unpacked."""


@dataclass
class _Total:
    members: int = 0
    size: int = 0

    def add(self, name: str, members: int, size: int) -> None:
        self.members += members
        self.size += size
        if self.members > MAX_MEMBERS or self.size > MAX_UNPACKED_BYTES:
            raise FaceparityError(
                f"With {name}, the data set is over the limit of {MAX_MEMBERS:,} files or "
                f"{MAX_UNPACKED_BYTES >> 30} GiB. If you trust it, unpack it yourself."
            )


def unpack_all(files: Mapping[str, Path], folder: Path) -> None:
    """Unpack the archives into `folder`, and copy the other files to its top.

    The keys are the files' names, whatever the paths are called. An archive inside an archive
    becomes a folder of its own name, so that it overwrites nothing.
    """
    folder.mkdir(parents=True, exist_ok=True)
    total = _Total()
    archives = {name: path for name, path in files.items() if name.lower().endswith(ARCHIVES)}
    for name, path in archives.items():
        neighbours = _files_beside(path)
        for other, other_path in files.items():
            if Path(other).parent == Path(name).parent:
                neighbours[Path(other).name] = other_path
        check_md5(path, Path(name).name, neighbours)
        _unpack(path, name, folder, total)
    _unpack_inner(folder, total, depth=2)
    for name, path in files.items():
        if name not in archives:
            copy = folder / Path(name).name
            copy.unlink(missing_ok=True)  # it may be a link to another file
            shutil.copyfile(path, copy)


def is_whole(archive: Path, name: str) -> bool:
    """Whether the file is an archive of the kind that `name` says, and runs to its end."""
    try:
        if name.lower().endswith(".zip"):
            with zipfile.ZipFile(archive) as zipped:
                # A zip that is cut just after a zip inside it opens as the inner one.
                return any(member.header_offset == 0 for member in zipped.infolist())
        with tarfile.open(archive) as tar:
            tar.getmembers()
            # tarfile takes a cut between two members for the end, which is really a zero block.
            tar.fileobj.seek(tar.offset)
            return tar.fileobj.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
    except DAMAGE:
        return False


def _files_beside(path: Path) -> dict[str, Path]:
    return {file.name: file for file in sorted(path.parent.iterdir()) if file.is_file()}


def _unpack_inner(folder: Path, total: _Total, depth: int) -> None:
    archives = [folder / name for name in list_files(folder, ARCHIVES)]
    # Through a link, one archive can be listed twice.
    archives = sorted({archive.resolve() for archive in archives})
    if depth > MAX_DEPTH:
        for archive in archives:
            log.warning("%s is left packed: it lies inside %d archives", archive.name, MAX_DEPTH)
        return
    for archive in archives:
        check_md5(archive, archive.name, _files_beside(archive))
    for archive in archives:
        try:
            with atomic_folder(archive) as scratch:
                _unpack(archive, archive.name, scratch, total)
        except _Unreadable as error:
            # It may not be needed. If it is, the reader says what is missing.
            log.warning("Going on without an inner archive: %s", error)
        else:
            _unpack_inner(archive, total, depth + 1)


def _unpack(archive: Path, name: str, folder: Path, total: _Total) -> None:
    try:
        if name.lower().endswith(".zip"):
            with zipfile.ZipFile(archive) as zipped:
                members = zipped.infolist()
                total.add(name, len(members), sum(member.file_size for member in members))
                zipped.extractall(folder)
            return
        with tarfile.open(archive) as tar:
            for member in tar:
                total.add(name, 1, member.size)
                tar.extract(member, folder, filter="data")
    except DAMAGE as error:
        raise _Unreadable(f"{name} cannot be unpacked: {error}. Fetch it again.") from error
    except RuntimeError as error:  # a password, or a compression that Python lacks
        raise _Unreadable(f"{name} cannot be unpacked: {error}. Unpack it yourself.") from error
