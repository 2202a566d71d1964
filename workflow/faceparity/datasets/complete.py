"""What every format's tables go through: attributes, folds and checks."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Ints
from faceparity.datasets.attributes import with_attributes
from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.drawn_pairs import pairs_from_identities
from faceparity.datasets.folds import make_folds
from faceparity.errors import FaceparityError
from faceparity.plugins import load_plugin
from faceparity.store.atomic import sha256
from faceparity.store.columns import NO_FOLD, SCORE, units_of


def read_complete(reader: str, source: Source) -> tuple[Dataset, dict[str, Any]]:
    """The finished tables, and what the report says of them."""
    read = load_plugin(reader)(source)
    dataset, warnings = complete(read, source)
    return dataset, {
        "warnings": warnings,
        "pairs": len(dataset.pairs),
        "drawn": read.pairs.empty,
        "has_images": dataset.has_images,
        "sha256": {path.name: sha256(path) for path in dataset.sources},
    }


def complete(dataset: Dataset, source: Source) -> tuple[Dataset, list[str]]:
    """The finished tables, and warnings about them."""
    if "template" in dataset.images:
        return dataset, []
    if source.draw_pairs and dataset.pairs.empty:
        images = with_attributes(dataset, source).images
        dataset = replace(dataset, pairs=pairs_from_identities(images, source.seed))
    dataset = with_attributes(dataset, source)
    if "label" not in dataset.pairs:
        raise FaceparityError(
            f"{source.pairs} has no column `label`, nor `id1` and `id2` to tell it by. Add one, "
            "with 1 for a genuine pair and 0 for an impostor."
        )
    pairs = dataset.pairs.astype(
        {c: np.int32 for c in ("first", "second", "fold", "block") if c in dataset.pairs}
    )
    if pairs.empty:
        return replace(dataset, pairs=pairs.assign(fold=pairs["first"])), []

    first, second, unit = units_of(pairs, dataset.images)
    warnings = _contradictions(pairs.label, first, second, source) if unit == "people" else []
    if "fold" in pairs:
        warnings += _overlap(pairs.fold.to_numpy(), first, second, unit)
    else:
        pairs["fold"] = make_folds(first, second, pairs.label.to_numpy(), source.seed)
        if lost := (pairs.fold == NO_FOLD).sum():
            warnings.append(
                f"{lost:,} of {len(pairs):,} pairs span two of the folds made here, and are left "
                "out of cross-validation."
            )
        if unit != "people":
            warnings.append("The data names no people, so the folds made here may share some.")
    return replace(
        dataset, pairs=pairs.assign(**{SCORE + n: s for n, s in dataset.scores.items()})
    ), warnings


def _contradictions(label: pd.Series, first: Ints, second: Ints, source: Source) -> list[str]:
    wrong = np.flatnonzero(label != (first == second))
    if not len(wrong):
        return []
    message = (
        f"{len(wrong):,} of {len(label):,} labels contradict the identities, first in data row "
        f"{wrong[0] + 1} of the pairs."
    )
    if len(wrong) > len(label) / 2:
        raise FaceparityError(f"{source.pairs or source.root}: {message} A genuine pair has 1.")
    return [message + " The labels are used as given."]


def _overlap(fold: Ints, first: Ints, second: Ints, unit: str) -> list[str]:
    some_fold = np.zeros(max(first.max(), second.max()) + 1, fold.dtype)
    some_fold[first], some_fold[second] = fold, fold
    shared = len(
        pd.unique(np.r_[first[some_fold[first] != fold], second[some_fold[second] != fold]])
    )
    if not shared:
        return []
    return [f"{shared:,} {unit} are in more than one fold, which can flatter a calibration method."]
