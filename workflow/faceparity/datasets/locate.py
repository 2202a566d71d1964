"""Find the file of each image that a data set names."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from faceparity.errors import FaceparityError
from faceparity.store.files import PICTURES, list_files


def _comparable(name: str) -> str:
    stem, dot, ending = unicodedata.normalize("NFC", name).rpartition(".")
    return stem + dot + ending.lower()


def locate(names: Sequence[str], root: Path, preferred: str = "") -> list[str]:
    """Each image's path, or "" where there is no such file.

    The images may all lie in one folder anywhere below the root, as archives unpack that way.
    """
    files = {_comparable(name): name for name in list_files(root, PICTURES)}
    inside = root.absolute().as_posix() + "/"
    wanted = [_comparable(name.removeprefix(inside)) for name in names]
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
    paths = (files.get(folders[0] + name) for name in wanted)
    return [str(root / path) if path else "" for path in paths]
