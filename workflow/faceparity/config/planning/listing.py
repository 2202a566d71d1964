"""What is on disk, as names, sizes and times. No file is opened."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from faceparity.errors import FaceparityError
from faceparity.store.files import ARCHIVES, PICTURES, TABLES, walk


@dataclass(frozen=True)
class Listing:
    picture_count: int
    pictures: str
    """A digest of all the pictures' stamps."""
    tables: dict[str, str]
    archives: dict[str, str]

    @property
    def is_empty(self) -> bool:
        return not (self.picture_count or self.tables or self.archives)


def list_folder(root: Path) -> Listing:
    pictures, count, tables, archives = hashlib.sha256(), 0, {}, {}
    for name, entry in walk(root) if root.is_dir() else ():
        lower = name.lower()
        if lower.endswith(PICTURES):
            status = entry.stat()
            pictures.update(os.fsencode(f"{name}:{status.st_size}:{status.st_mtime_ns}\n"))
            count += 1
        elif lower.endswith(TABLES):
            tables[name] = stamp(root / name)
        elif lower.endswith(ARCHIVES) and "/" not in name:
            archives[name] = stamp(root / name)
    return Listing(count, pictures.hexdigest(), tables, archives)


def stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}"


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
