"""Racial Faces in the Wild: per group, a pair file of ten blocks and a folder of images."""

from pathlib import Path

import pandas as pd

from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.pair_lines import parse_pairs, split_lines
from faceparity.datasets.sides import from_sides
from faceparity.errors import FaceparityError

BLOCKS = 10
ENDING = "_pairs.txt"


def read(source: Source) -> Dataset:
    files: dict[str, Path] = {}
    for path in source.find("*" + ENDING):
        group = path.name[: -len(ENDING)]
        if files.setdefault(group, path) != path:
            raise FaceparityError(f"Both {files[group]} and {path} exist. Remove one.")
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


def _read_group(group: str, path: Path) -> pd.DataFrame:
    pairs = parse_pairs(path, split_lines(path))
    sizes = pairs.groupby("block").size()
    if len(sizes) != BLOCKS or sizes.nunique() != 1:
        raise FaceparityError(
            f"{path} should hold {BLOCKS} equal blocks of genuine and then impostor pairs, but its "
            f"blocks have {', '.join(map(str, sizes[:12]))} lines. Restore the original file."
        )
    return pairs.assign(group=group)
