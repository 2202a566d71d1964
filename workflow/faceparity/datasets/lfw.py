"""Labeled Faces in the Wild: a list of pairs, and one folder of images per person."""

from pathlib import Path

import pandas as pd

from faceparity.datasets.dataset import Dataset, Source, only_pair_file
from faceparity.datasets.pair_lines import NUMBER, parse_pairs, split_lines
from faceparity.datasets.sides import from_sides
from faceparity.errors import FaceparityError


def read(source: Source) -> Dataset:
    path = source.pairs or _find_list(source)
    lines = split_lines(path)
    first = lines[0][1] if lines else []
    if len(first) in (1, 2) and all(map(NUMBER.fullmatch, first)):
        pairs = parse_pairs(path, lines[1:])
        folds = int(first[0]) if len(first) == 2 else 1
        per_class = int(first[-1])
        has_folds = len(first) == 2  # the development lists have none
        if len(pairs) != 2 * folds * per_class:
            raise FaceparityError(
                f"{path} announces {2 * folds * per_class:,} pairs but holds {len(pairs):,}. "
                "Restore the file, or correct its first line."
            )
    else:
        pairs = parse_pairs(path, lines)
        per_class = _pairs_per_class(path, pairs)
        has_folds = len(pairs) > 2 * per_class
    table = pairs[["label"]]
    if has_folds:
        table = table.assign(fold=pairs.index // (2 * per_class) + 1)
    return from_sides([path], table, (pairs.image1, pairs.image2), (pairs.id1, pairs.id2), {})


def _pairs_per_class(path: Path, pairs: pd.DataFrame) -> int:
    """Without the line of counts, only a regular order shows that no line is lost or moved."""
    runs = pairs.groupby(["block", "label"], sort=False).size()
    if runs.nunique() != 1 or len(runs) != 2 * pairs.block.nunique():
        raise FaceparityError(
            f"{path} has no line of counts, so each fold must be a run of genuine pairs and then "
            f"as many impostors. Its runs have {', '.join(map(str, runs.iloc[:20]))} lines. "
            "Restore the file, or start it with the number of folds and of pairs per class, such "
            "as `10 300`."
        )
    return int(runs.iloc[0])


def _came_with_images(path: Path) -> bool:
    """The funneled archive has a pairs.txt of its own, beside pairs_01.txt to pairs_10.txt."""
    return path.name == "pairs.txt" and (
        path.parent.name == "lfw_funneled" or path.with_name("pairs_01.txt").exists()
    )


def _find_list(source: Source) -> Path:
    """The user's list, or else the downloaded one, the archive's own, or a development list."""
    for top in source.places:
        for name in ("pairs.txt", "pairs.csv"):
            found = [path for path in Source(top).find(name) if not _came_with_images(path)]
            if found:
                return only_pair_file(found)
    if found := source.find("pairs.txt") or source.find("pairsdev*.txt", "pairsdev*.csv"):
        return only_pair_file(found)
    raise FaceparityError(
        f"{source.root} holds no pairs.txt. Put it there, or name the file as `pairs`."
    )
