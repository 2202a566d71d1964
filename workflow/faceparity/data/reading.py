"""What every format's tables go through: attributes, folds and checks."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from faceparity.arrays import Ints
from faceparity.config.registry import FORMATS
from faceparity.data.attributes import with_attributes
from faceparity.data.dataset import Dataset, Source, embeddings_input, sha256_of
from faceparity.data.embeddings import names_in
from faceparity.data.pair_files import quality_on_pairs
from faceparity.data.splits import make_folds, pairs_from_identities
from faceparity.data.table_files import EMBEDDINGS
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import NO_FOLD, units_of
from faceparity.runtime import load_plugin


def read_dataset(
    format_name: str, source: Source, *, labels: bool = True, folds: bool = True
) -> Dataset:
    """A data set's finished tables.

    Without `folds` none are made or checked, and without `labels` the pairs need none either.
    """
    dataset: Dataset = load_plugin(FORMATS[format_name].reader)(source)
    dataset = replace(dataset, drawn=dataset.pairs.empty, sha256=_hashes(dataset, source))
    if FORMATS[format_name].has_templates:
        return dataset
    if source.draw_pairs and dataset.drawn:
        images = with_attributes(dataset, source).images
        dataset = replace(dataset, pairs=pairs_from_identities(images, source.seed))
    dataset = with_attributes(dataset, source)
    _refuse_unused_columns(dataset, source)
    pairs = quality_on_pairs(dataset, source.quality)
    whole = [column for column in ("first", "second", "fold", "block") if column in pairs]
    dataset = replace(dataset, pairs=pairs.astype(dict.fromkeys(whole, np.int32)))
    if dataset.pairs.empty:
        return replace(dataset, pairs=dataset.pairs.assign(fold=np.int32(0)))
    if labels:
        dataset = _with_checked_labels(dataset, source)
    return _with_folds(dataset, source.seed) if labels and folds else dataset


def _hashes(dataset: Dataset, source: Source) -> dict[str, str]:
    hashes: dict[str, str] = {}
    for file in [*dataset.files, *filter(None, [source.impostors])]:
        name = file.name
        if name in hashes and source.impostors and isinstance(file, Path):
            name = f"{file.parent.name}/{name}"
        hashes[name] = sha256_of(file)
    return hashes


def _with_checked_labels(dataset: Dataset, source: Source) -> Dataset:
    if "label" not in dataset.pairs:
        raise FaceparityError(
            f"{source.pairs} has no column `label`, nor `id1` and `id2` to tell it by. Add one, "
            "with 1 for a genuine pair and 0 for an impostor; name yours with --columns "
            "ours=theirs, as in label=HEADER (`columns` in a config); or give the impostors in a "
            "file of their own with --impostors."
        )
    first, second, unit = units_of(dataset.pairs, dataset.images)
    if unit != "people":
        return dataset
    warnings = _contradictions(dataset.pairs.label, first, second, source)
    return replace(dataset, warnings=[*dataset.warnings, *warnings])


def _with_folds(dataset: Dataset, seed: int) -> Dataset:
    pairs, warnings = dataset.pairs, list(dataset.warnings)
    first, second, unit = units_of(pairs, dataset.images)
    if "fold" in pairs:
        warnings += _overlap(pairs.fold.to_numpy(), first, second, unit)
        folds = "the folds"
    else:
        pairs = pairs.assign(fold=make_folds(first, second, pairs.label.to_numpy(), seed))
        folds = "the folds made here"
        if unit != "people":
            warnings.append("The data names no people, so the folds made here may share some.")
    if lost := (pairs.fold == NO_FOLD).sum():
        warnings.append(
            f"{lost:,} of {len(pairs):,} pairs span two of {folds}, and are left out of "
            "cross-validation."
        )
    return replace(dataset, pairs=pairs, warnings=warnings)


def _refuse_unused_columns(dataset: Dataset, source: Source) -> None:
    for ours, theirs in source.columns.items():
        if ours in dataset.renamed:
            continue
        if ours.casefold() in EMBEDDINGS.required + EMBEDDINGS.others:
            if source.embeddings is None:
                continue
            headers = (names_in(embeddings_input(file), source) for file in source.embeddings)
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
