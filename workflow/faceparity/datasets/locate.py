"""Find the file of each image that a data set names."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from faceparity.datasets.nesting import outermost
from faceparity.errors import FaceparityError
from faceparity.store.files import IMAGE_ENDINGS, list_files

WINDOWS_DRIVE = re.compile("[A-Za-z]:/")


def _comparable(name: str) -> str:
    stem, dot, ending = unicodedata.normalize("NFC", name).rpartition(".")
    return stem + dot + ending.lower()


def _stem(name: str) -> str:
    """A comparable name without its image ending."""
    return name.rpartition(".")[0] + "." if name.endswith(IMAGE_ENDINGS) else name


def _below(names: Sequence[str], root: Path) -> list[str]:
    """Full paths as relative ones. Those from a Windows drive lose the folder that they share."""
    inside = root.absolute().as_posix() + "/"
    relative = [name.removeprefix(inside) for name in names]
    if not all(map(WINDOWS_DRIVE.match, relative)):
        return relative
    shared = posixpath.commonpath([posixpath.dirname(name) for name in relative])
    return [name.removeprefix(shared + "/") for name in relative]


def locate(names: Sequence[str], root: Path, preferred: str = "") -> list[str]:
    """Each image's path, or "" where there is no such file.

    The images may all lie in one folder anywhere below the root, as archives unpack that way.
    A name that no file has finds the one that differs only in its image ending.
    """
    listed = list_files(root, IMAGE_ENDINGS)
    below = _below(names, root)
    folders = _likely_folders(below, listed, preferred)
    if not folders:
        raise FaceparityError(
            f"None of the images, such as {names[0]!r}, is under {root}. Correct the data set's "
            "`root`; image names are paths below it."
        )
    if len(folders) > 1:
        raise FaceparityError(
            f"Both {root / folders[0]} and {root / folders[1]} hold the images. Keep one under "
            "the root, or make it the root."
        )
    wanted = [unicodedata.normalize("NFC", folders[0] + name) for name in below]
    return [str(root / path) if path else "" for path in _match(wanted, listed, root)]


def _count_by_folder(names: Iterable[str], files: Iterable[str]) -> Counter[str]:
    """How many of the names lie below each folder."""
    by_file_name = defaultdict(list)
    for name in set(names):
        by_file_name[name.rpartition("/")[2]].append(name)
    counts: Counter[str] = Counter()
    for path in set(files):
        for name in by_file_name.get(path.rpartition("/")[2], ()):
            if f"/{path}".endswith(f"/{name}"):
                counts[path.removesuffix(name)] += 1
    return counts


def _rivals(folders: Sequence[str], counts: Counter[str]) -> list[str]:
    """Any folder with half as many as the fullest is one: a guess could pick the wrong crops."""
    most = max((counts[folder] for folder in folders), default=0)
    return [folder for folder in folders if 2 * counts[folder] > most]


def _likely_folders(names: Sequence[str], listed: Sequence[str], preferred: str) -> list[str]:
    wanted = [_comparable(name) for name in names]
    files = [_comparable(name) for name in listed]
    counts = _count_by_folder(map(_stem, wanted), map(_stem, files))
    folders = _rivals(sorted(counts), counts)
    folders = [f for f in folders if preferred in PurePosixPath(f).parts] or folders
    if len(folders) > 1:  # the originals come before a converted copy
        folders = _rivals(folders, _count_by_folder(wanted, files)) or folders
    return [""] if "" in folders else outermost(folders)


def _match(names: Sequence[str], listed: Sequence[str], root: Path) -> list[str]:
    exact = {unicodedata.normalize("NFC", path): path for path in listed}
    missing = {name for name in names if name not in exact}
    if not missing:
        return [exact[name] for name in names]
    by_stem = defaultdict(list)
    for path in listed:
        by_stem[_stem(_comparable(path))].append(path)
    named = {_comparable(name) for name in names}
    for name in sorted(missing):
        comparable = _comparable(name)
        similar = by_stem.get(_stem(comparable), [])
        fitting = [path for path in similar if _comparable(path) == comparable]
        # Where 1.jpg and 1.png are both named they are two images, and neither replaces the other.
        fitting = fitting or [path for path in similar if _comparable(path) not in named]
        if len(fitting) > 1:
            raise FaceparityError(
                f"There is no {root / name}, and both {root / fitting[0]} and "
                f"{root / fitting[1]} could be that image. Remove one."
            )
        exact[name] = fitting[0] if fitting else ""
    return [exact[name] for name in names]
