"""Find the file of each image that a data set names."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from faceparity.errors import FaceparityError
from faceparity.store.files import PICTURES, list_files

WINDOWS_DRIVE = re.compile("[A-Za-z]:/")


def _comparable(name: str) -> str:
    stem, dot, ending = unicodedata.normalize("NFC", name).rpartition(".")
    return stem + dot + ending.lower()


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
    """
    listed = list_files(root, PICTURES)
    files = {_comparable(name): name for name in listed}
    below = _below(names, root)
    wanted = [_comparable(name) for name in below]
    by_file_name = defaultdict(list)
    for name in set(wanted):
        by_file_name[name.rpartition("/")[2]].append(name)
    found = Counter(
        path.removesuffix(name)
        for path in files
        for name in by_file_name.get(path.rpartition("/")[2], ())
        if f"/{path}".endswith(f"/{name}")
    )
    if not found:
        raise FaceparityError(
            f"None of the images, such as {names[0]!r}, is under {root}. Correct the data set's "
            "`root`; image names are paths below it."
        )
    # Any folder with half as many as the fullest is a rival: a guess could pick the wrong crops.
    folders = sorted(folder for folder, count in found.items() if 2 * count > max(found.values()))
    if len(folders) > 1:
        chosen = [f for f in folders if preferred and preferred in PurePosixPath(f).parts]
        folders = chosen or [folder for folder in folders if not folder] or folders
    if len(folders) > 1:
        raise FaceparityError(
            f"Both {root / folders[0]} and {root / folders[1]} hold the images. Keep one under "
            "the root, or make it the root."
        )
    exact = {unicodedata.normalize("NFC", name): name for name in listed}
    paths = (
        exact.get(folders[0] + name) or files.get(folders[0] + loose)
        for name, loose in zip(below, wanted, strict=True)
    )
    return [str(root / path) if path else "" for path in paths]
