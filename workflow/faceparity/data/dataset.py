"""What a format's reader is given, and what it returns."""

import filecmp
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Self

import pandas as pd

from faceparity.arrays import Floats
from faceparity.errors import FaceparityError
from faceparity.files import ARCHIVES, TABLES, list_files

# What an archive holds itself comes before what lies in the archives inside it.


def outermost(names: Sequence[str]) -> list[str]:
    """The paths that lie inside the fewest inner archives, whose folders keep their names."""
    depths = []
    for name in names:
        lower = name.lower()
        depths.append(sum(lower.count(ending + "/") for ending in ARCHIVES))
    least = min(depths, default=0)
    return [name for name, depth in zip(names, depths, strict=True) if depth == least]


# What a format's reader is given, and what it returns.

INTERSECTION = "+"


@dataclass(frozen=True)
class Source:
    root: Path
    images: Path | None = None
    pairs: Path | None = None
    people: Path | None = None
    attributes: Sequence[str] | None = None
    """The plain attributes that a reader must give; None for all that it has."""
    reported: Sequence[str] | None = None
    """The attributes as they were asked for, intersections included."""
    scores: Sequence[str] = ()
    clusters: str | None = None
    draw_pairs: bool = False
    rename: Mapping[str, str] = field(default_factory=dict)
    seed: int = 0
    folder: Path | None = None
    """Where the workflow drew or unpacked the images, if it did."""
    impostors: Path | None = None
    """Where it is given, `pairs` holds the genuine pairs."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The user's header for each of our column names."""
    missing: Sequence[str] = ()
    bins: Mapping[str, Sequence[float]] = field(default_factory=dict)
    quality: Sequence[str] = ()
    embeddings: Sequence[str] | None = None
    """The files of embeddings, whose headers `columns` may name too; None if they are not known."""

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], folder: Sequence[Path] = ()) -> Self:
        places = ("root", "images", "pairs", "impostors", "people")
        fields: dict[str, Any] = {
            key: Path(v) if key in places else v for key, v in settings.items()
        }
        if (reported := fields.get("attributes")) is not None:
            parts = (part for name in reported for part in name.split(INTERSECTION))
            fields |= {"reported": reported, "attributes": list(dict.fromkeys(parts))}
        return cls(**fields, folder=folder[0] if folder else None)

    @property
    def image_root(self) -> Path:
        return self.folder or self.root

    @property
    def has_own_root(self) -> bool:
        """The default root is the working folder, which also holds other data sets' tables."""
        return self.root != Path()

    @property
    def places(self) -> list[Path]:
        """The folders that may hold tables, the one that wins first."""
        tops = (self.root, self.folder) if self.has_own_root else (self.folder, self.root)
        return [top for top in tops if top and top.is_dir()]

    def find(self, *patterns: str) -> list[Path]:
        """The files that match a lower-case pattern, at any depth. One under the root hides those
        of its name in the generated folder."""
        found: list[Path] = []
        for top in self.places:
            hidden = {path.name.lower() for path in found}
            by_name = defaultdict(list)
            for name in list_files(top, TABLES):
                path = PurePosixPath(name.lower())
                if path.name not in hidden and any(map(path.match, patterns)):
                    by_name[path.name].append(name)
            for names in by_name.values():
                found += [top / name for name in outermost(names)]
            if found and not self.has_own_root:
                break
        return sorted(found)

    def one_file(self, pattern: str) -> Path:
        found = self.find(pattern)
        if not found:
            raise FaceparityError(
                f"{self.root} holds no {pattern}. Put it there, or correct `root`."
            )
        if len(found) > 1:
            raise FaceparityError(f"Both {found[0]} and {found[1]} exist. Keep one under the root.")
        return found[0]

    def pair_file(self, usual_name: str, *patterns: str) -> Path:
        found = [self.pairs] if self.pairs else self.find(usual_name, *patterns)
        if not found:
            raise FaceparityError(
                f"{self.root} holds no {usual_name}. Put it there, or name the file as `pairs`."
            )
        return only_pair_file(found)


def only_pair_file(found: Sequence[Path], remedy: str = "Name one as `pairs`.") -> Path:
    """Copies of one file are no rivals."""
    first, *others = found
    for other in others:
        if not filecmp.cmp(first, other, shallow=False):
            raise FaceparityError(f"Both {first} and {other} could be the pair file. {remedy}")
    return first


def no_pairs() -> pd.DataFrame:
    return pd.DataFrame(columns=["first", "second", "label"], dtype=int).astype({"label": bool})


@dataclass(frozen=True)
class Dataset:
    """`images` has `image`, `identity` and a `group:` column per attribute.

    `pairs` has `first` and `second` (rows of `images`) and `label`, in the order of the pair file.
    It may have `fold`, and its own `group1:` and `group2:` columns.
    """

    images: pd.DataFrame
    pairs: pd.DataFrame = field(default_factory=no_pairs)
    sources: Sequence[Path] = ()
    """The files that it was read from."""
    image_folder: str = ""
    """The end of the folder's path to prefer, where several folders hold these images."""
    places: pd.DataFrame | None = None
    """By `image`, what the format knows of where a face is: the `file`, `offset` and `length` in a
    pack; the `name` of an image and a `region` in it; or its `faces`, as the detector gives
    them."""
    scores: Mapping[str, Floats] = field(default_factory=dict)
    has_images: bool = True
    """Otherwise the rows of `images` only stand in for people."""
    warnings: Sequence[str] = ()
    """What the reader left out or doubts."""
    renamed: Collection[str] = ()
    """The source's `columns` that one of its tables had."""
