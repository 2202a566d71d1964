"""Keep faces and embeddings from users who could not read what they were made from."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from faceparity.files import ARCHIVES, IMAGE_ENDINGS, PACKS, walk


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
