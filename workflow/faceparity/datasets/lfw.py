"""Labeled Faces in the Wild: pairs.txt, and one folder of images per person."""

from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.pair_lines import NUMBER, parse_pairs, split_lines
from faceparity.datasets.sides import from_sides
from faceparity.errors import FaceparityError


def read(source: Source) -> Dataset:
    path = source.pair_file("pairs.txt")
    lines = split_lines(path)
    header = lines[0][1] if lines else []
    if len(header) != 2 or not all(map(NUMBER.fullmatch, header)):
        raise FaceparityError(
            f"{path} must start with the number of folds and of pairs per class, such as `10 300`."
        )
    folds, per_class = map(int, header)
    pairs = parse_pairs(path, lines[1:])
    if len(pairs) != 2 * folds * per_class:
        raise FaceparityError(
            f"{path} announces {2 * folds * per_class:,} pairs but holds {len(pairs):,}. "
            "Restore the file, or correct its first line."
        )
    return from_sides(
        [path],
        pairs[["label"]].assign(fold=pairs.index // (2 * per_class) + 1),
        (pairs.image1, pairs.image2),
        (pairs.id1, pairs.id2),
        {},
    )
