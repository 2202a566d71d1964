"""What every format's tables go through: attributes, folds and checks."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Ints
from faceparity.config.registry import FORMATS
from faceparity.data.attributes import with_attributes
from faceparity.data.dataset import Dataset, Source
from faceparity.data.embeddings import names_in
from faceparity.data.pair_files import quality_on_pairs
from faceparity.data.splits import make_folds, pairs_from_identities
from faceparity.data.table_files import EMBEDDINGS
from faceparity.errors import FaceparityError
from faceparity.files import sha256
from faceparity.metrics.pairs import NO_FOLD, SCORE, units_of
from faceparity.runtime import load_plugin


def read_complete(format_name: str, source: Source) -> tuple[Dataset, dict[str, Any]]:
    """The finished tables, and what the report says of them."""
    read = load_plugin(FORMATS[format_name].reader)(source)
    dataset, warnings = complete(read, source)
    files = [*dataset.sources, *filter(None, [source.impostors])]
    hashes: dict[str, str] = {}
    for path in files:  # two files of one name are told apart by their folders
        is_taken = path.name in hashes and source.impostors
        hashes[f"{path.parent.name}/{path.name}" if is_taken else path.name] = sha256(path)
    return dataset, {
        "warnings": warnings,
        "pairs": len(dataset.pairs),
        "drawn": read.pairs.empty,
        "has_images": dataset.has_images,
        "sha256": hashes,
    }


def complete(dataset: Dataset, source: Source) -> tuple[Dataset, list[str]]:
    """The finished tables, and warnings about them."""
    if "template" in dataset.images:
        return dataset, list(dataset.warnings)
    if source.draw_pairs and dataset.pairs.empty:
        images = with_attributes(dataset, source).images
        dataset = replace(dataset, pairs=pairs_from_identities(images, source.seed))
    dataset = with_attributes(dataset, source)
    _refuse_unused_columns(dataset, source)
    if "label" not in dataset.pairs:
        raise FaceparityError(
            f"{source.pairs} has no column `label`, nor `id1` and `id2` to tell it by. Add one, "
            "with 1 for a genuine pair and 0 for an impostor; name yours with --columns "
            "ours=theirs, as in label=HEADER (`columns` in a config); or give the impostors in a "
            "file of their own with --impostors."
        )
    pairs = quality_on_pairs(dataset, source.quality).astype(
        {c: np.int32 for c in ("first", "second", "fold", "block") if c in dataset.pairs}
    )
    if pairs.empty:
        return replace(dataset, pairs=pairs.assign(fold=pairs["first"])), [*dataset.warnings]

    first, second, unit = units_of(pairs, dataset.images)
    warnings = list(dataset.warnings)
    if unit == "people":
        warnings += _contradictions(pairs.label, first, second, source)
    if "fold" in pairs:
        warnings += _overlap(pairs.fold.to_numpy(), first, second, unit)
        folds = "the folds"
    else:
        pairs["fold"] = make_folds(first, second, pairs.label.to_numpy(), source.seed)
        folds = "the folds made here"
        if unit != "people":
            warnings.append("The data names no people, so the folds made here may share some.")
    if lost := (pairs.fold == NO_FOLD).sum():
        warnings.append(
            f"{lost:,} of {len(pairs):,} pairs span two of {folds}, and are left out of "
            "cross-validation."
        )
    pairs = pairs.assign(**{SCORE + name: scores for name, scores in dataset.scores.items()})
    held_once = {name: pairs[SCORE + name].to_numpy() for name in dataset.scores}
    return replace(dataset, pairs=pairs, scores=held_once), warnings


def _refuse_unused_columns(dataset: Dataset, source: Source) -> None:
    for ours, theirs in source.columns.items():
        if ours in dataset.renamed:
            continue
        if ours.casefold() in EMBEDDINGS.required + EMBEDDINGS.others:
            if source.embeddings is None:
                continue
            headers = (names_in(Path(file).expanduser(), source) for file in source.embeddings)
            if any(theirs.strip().casefold() in header for header in headers):
                continue
        raise FaceparityError(
            f"--columns {ours}={theirs} (`columns` in a config): no table that could have {ours} "
            f"has the header {theirs!r}. Write our name first, and then yours."
        )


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
    if not (has_fold := fold != NO_FOLD).all():
        fold, first, second = fold[has_fold], first[has_fold], second[has_fold]
    some_fold = np.zeros(max(first.max(), second.max()) + 1, fold.dtype)
    some_fold[first], some_fold[second] = fold, fold
    shared = len(
        pd.unique(np.r_[first[some_fold[first] != fold], second[some_fold[second] != fold]])
    )
    if not shared:
        return []
    return [f"{shared:,} {unit} are in more than one fold, which can flatter a calibration method."]
