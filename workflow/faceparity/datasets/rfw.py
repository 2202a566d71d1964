"""Racial Faces in the Wild: per group, a pair file of ten blocks and a folder of images."""

from collections import defaultdict
from pathlib import Path

import pandas as pd

from faceparity.datasets.dataset import Dataset, Source, only_pair_file
from faceparity.datasets.pair_lines import parse_pairs, split_lines
from faceparity.datasets.sides import from_sides
from faceparity.errors import FaceparityError

BLOCKS = 10
ENDING = "_pairs.txt"
RACES = ("African", "Asian", "Caucasian", "Indian")


def read(source: Source) -> Dataset:
    files = _find_lists(source)
    if not files:
        raise FaceparityError(f"{source.root} holds no txts/<Race>/<Race>{ENDING}. Put RFW there.")
    pairs = pd.concat([_read_group(g, files[g]) for g in sorted(files)], ignore_index=True)
    return from_sides(
        list(files.values()),
        pairs[["label", "block"]].assign(fold=pairs.block // 2 + 1),
        # File names repeat between groups with different content.
        (pairs.group + "/" + pairs.image1, pairs.group + "/" + pairs.image2),
        (pairs.id1, pairs.id2),
        {"ethnicity": (pairs.group, pairs.group)},
    )


def _find_lists(source: Source) -> dict[str, Path]:
    """Each group's list. One that was saved as CSV serves where the original is gone."""
    originals, spreadsheets = defaultdict(list), defaultdict(list)
    for path in source.find("*" + ENDING, "*_pairs.csv"):
        group = path.name[: -len(ENDING)]
        if path.name.lower().endswith(ENDING):
            originals[group].append(path)
        elif group in (*RACES, path.parent.name):  # not a table such as all_pairs.csv
            spreadsheets[group].append(path)
    lists = spreadsheets | originals
    return {group: only_pair_file(paths, "Remove one.") for group, paths in lists.items()}


def _read_group(group: str, path: Path) -> pd.DataFrame:
    pairs = parse_pairs(path, split_lines(path))
    sizes = pairs.groupby("block").size()
    if len(sizes) != BLOCKS or sizes.nunique() != 1:
        raise FaceparityError(
            f"{path} should hold {BLOCKS} equal blocks of genuine and then impostor pairs, but its "
            f"blocks have {', '.join(map(str, sizes[:12]))} lines. Restore the original file."
        )
    return pairs.assign(group=group)
