"""The two readers: of a data set in any format, and of a user's embeddings."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Ints
from faceparity.config.registry import FORMATS
from faceparity.data import user_tables
from faceparity.data.dataset import (
    INTERSECTION,
    SIDE,
    Dataset,
    Embeddings,
    Source,
    embeddings_input,
    sha256_of,
)
from faceparity.data.embedding_files import read_vectors
from faceparity.data.names import clashes
from faceparity.data.people import refuse_two_spellings, with_labels, with_people, with_reviews
from faceparity.data.splits import make_folds, with_drawn_pairs
from faceparity.data.user_tables import (
    EMBEDDINGS,
    IMAGES,
    MAX_GROUPS,
    UserTable,
    bins_advice,
    open_table,
)
from faceparity.errors import FaceparityError, suggest
from faceparity.metrics.pairs import GROUP, NO_FOLD, QUALITY, SIDES, attributes_of, units_of
from faceparity.runtime import load_plugin

NAMED_BY_USERS = ("table", "scores", "folders")
"""The formats in which two spellings may be one person. A benchmark's names are as published."""
MANY_NUMBERS = 12
"""More groups than this, all numbers, are a measurement and not a set of codes."""
TOTAL = re.compile("((grand )?totals?|sum|mean|average):?", re.I)


def read_dataset(
    format_name: str, source: Source, *, labels: bool = True, folds: bool = True
) -> Dataset:
    """A data set's finished tables.

    Without `folds` none are made or checked, and without `labels` the pairs need none either.
    """
    dataset: Dataset = load_plugin(FORMATS[format_name].reader)(source)
    if source.between and SIDE not in dataset.images:
        raise FaceparityError(
            "--between (`between` in a config) names a column of a table of images. Give one."
        )
    if FORMATS[format_name].has_templates:
        if source.reviewed:
            raise FaceparityError(f"The format {format_name} takes no `reviewed`. Remove it.")
        return replace(dataset, sha256=_hashes(dataset))
    dataset = with_reviews(dataset, source)
    if labels and format_name in NAMED_BY_USERS:
        names = dataset.images.identity.dropna().unique().tolist()
        refuse_two_spellings(names, dataset, _place(dataset, source))
    if source.people:
        dataset = with_people(dataset, open_table(source.people, IMAGES, source), source)
    dataset = with_labels(dataset, source, checked=labels)
    dataset = replace(dataset, drawn=dataset.pairs.empty, sha256=_hashes(dataset))
    only_genuine = labels and "label" in dataset.pairs and dataset.pairs.label.all()
    if source.draw_pairs if dataset.drawn else only_genuine and not source.scores:
        images = _with_attributes(dataset, source).images
        dataset = with_drawn_pairs(dataset, images, source.seed)
    dataset = _with_attributes(dataset, source)
    _refuse_unused_columns(dataset, source)
    if labels and "label" not in dataset.pairs:
        raise FaceparityError(
            f"{source.pairs} has no column `label`, nor `id1` and `id2` to tell it by. Add one, "
            "with 1 for a genuine pair and 0 for an impostor; name yours with --columns "
            "ours=theirs, as in label=HEADER (`columns` in a config); or give the impostors in a "
            "file of their own with --impostors."
        )
    pairs = _pairs_with_quality(dataset, source)
    pairs = pairs.astype({c: np.int32 for c in ("first", "second", "fold", "block") if c in pairs})
    warnings = list(dataset.warnings)
    if pairs.empty:
        pairs["fold"] = np.int32(0)
    elif labels and folds:
        first, second, unit = units_of(pairs, dataset.images)
        is_made = "fold" not in pairs
        if is_made:
            pairs["fold"] = make_folds(first, second, pairs.label.to_numpy(), source.seed)
        warnings += _fold_warnings(pairs.fold.to_numpy(), first, second, unit, is_made=is_made)
    return replace(dataset, pairs=pairs, warnings=warnings)


def _place(dataset: Dataset, source: Source) -> str:
    return " and ".join(map(str, dict.fromkeys(dataset.files) or [source.root]))


def _hashes(dataset: Dataset) -> dict[str, str]:
    """Two files of one name are told apart by their folders."""
    hashes: dict[str, str] = {}
    for file in dict.fromkeys(dataset.files):
        folder = f"{file.parent.name}/" if file.name in hashes and isinstance(file, Path) else ""
        hashes[folder + file.name] = sha256_of(file)
    return hashes


def _with_attributes(dataset: Dataset, source: Source) -> Dataset:
    """With just the attributes to report on: renamed, intersected, and on both tables."""
    present = attributes_of(dataset.images)
    plain = present if source.plain_attributes is None else source.plain_attributes
    groups = {name: _groups_of(dataset, name, source) for name in plain}
    _refuse_unused_bins(groups, source)
    images, pairs = (
        table.drop(columns=[name for name in table if name.startswith((GROUP, *SIDES))])
        for table in (dataset.images, dataset.pairs)
    )
    for name in present if source.attributes is None else source.attributes:
        parts = [name] if name in present else name.split(INTERSECTION)
        images[GROUP + name] = _intersection([dataset.images[GROUP + p] for p in parts], source)
        for prefix, side in zip(SIDES, ("first", "second"), strict=True):
            columns = [_side_groups(dataset, part, prefix, side) for part in parts]
            pairs[prefix + name] = _intersection(columns, source)
        for column in (images[GROUP + name], *(pairs[prefix + name] for prefix in SIDES)):
            if len(column.cat.categories) > MAX_GROUPS:
                raise FaceparityError(
                    f"The attribute {name} has over {MAX_GROUPS:,} groups. Merge some, or choose "
                    "another." + bins_advice(name, column.cat.categories)
                )
    warnings = list(dataset.warnings)
    for name, names in groups.items():
        for one, other, *_ in clashes(source.rename.get(group, group) for group in names):
            raise FaceparityError(
                f"{_place(dataset, source)}: {name} is spelt as both {one!r} and {other!r}. Use "
                "one spelling."
            )
        warnings += _group_warnings(name, names.difference(list(source.rename)))
    return replace(dataset, images=images, pairs=pairs, warnings=warnings)


def _groups_of(dataset: Dataset, attribute: str, source: Source) -> pd.Index:
    present = attributes_of(dataset.images)
    if attribute not in present:
        raise FaceparityError(
            f"{source.pairs or source.root} has no attribute {attribute!r}. "
            + suggest(attribute, present)
        )
    columns = [dataset.images[GROUP + attribute]]
    columns += [dataset.pairs[s + attribute] for s in SIDES if s + attribute in dataset.pairs]
    names = {name for column in columns for name in column.astype("category").cat.categories}
    return pd.Index(sorted(names), dtype="str")


def _side_groups(dataset: Dataset, attribute: str, prefix: str, side: str) -> pd.Series:
    """The pairs' own groups on one side, or else those of their images."""
    if prefix + attribute in dataset.pairs:
        return dataset.pairs[prefix + attribute]
    groups = dataset.images[GROUP + attribute].astype("category")
    return pd.Series(groups.array[dataset.pairs[side]])


def _intersection(columns: list[pd.Series], source: Source) -> pd.Series:
    """One column of groups, renamed; for several, their intersections, unknown where any is."""
    codes = np.zeros(len(columns[0]), np.int64)
    cells: list[tuple[str, ...]] = [()]
    for column in columns:
        groups = column.astype("category").cat
        names = [source.rename.get(name, name) for name in groups.categories]
        combined = np.where((codes < 0) | (groups.codes < 0), -1, codes * len(names) + groups.codes)
        used = np.unique(pd.unique(combined[combined >= 0]))
        cells = [(*cells[code // len(names)], names[code % len(names)]) for code in used]
        codes = np.where(combined < 0, -1, np.searchsorted(used, combined))
    joined = pd.array([INTERSECTION.join(cell) for cell in cells], "str")
    merged, categories = pd.factorize(joined, sort=True)
    return pd.Series(pd.Categorical.from_codes(np.r_[merged, -1][codes], categories))


def _group_warnings(attribute: str, groups: pd.Index) -> list[str]:
    warnings = [
        f"{attribute} has a group {name!r}, which is kept as a group. If it means unknown, add "
        f"--missing {shlex.quote(name)} (`missing` in a config)."
        for name in groups
        if user_tables.means_unknown(name)
    ]
    if len(groups) > MANY_NUMBERS and (advice := bins_advice(attribute, groups)):
        warnings.append(f"{attribute} has {len(groups):,} groups, one for each value.{advice}")
    return warnings


def _refuse_unused_bins(groups: dict[str, pd.Index], source: Source) -> None:
    by_lower_name = {attribute.lower(): names for attribute, names in groups.items()}
    for name, edges in source.bins.items():
        if name.lower() not in by_lower_name:
            raise FaceparityError(
                f"There are bins for {name!r}, which is not among the attributes. "
                + suggest(name, groups)
            )
        if not by_lower_name[name.lower()].isin(user_tables.band_names(edges)).all():
            raise FaceparityError(
                f"There are bins for {name!r}, which this format gives as groups, not as numbers. "
                "Merge them with `rename`, or give the numbers in a table of `people`."
            )


def _refuse_unused_columns(dataset: Dataset, source: Source) -> None:
    for ours, theirs in source.columns.items():
        if ours not in dataset.renamed and not _may_be_in_embeddings(ours, theirs, source):
            raise FaceparityError(
                f"--columns {ours}={theirs} (`columns` in a config): no table that could have "
                f"{ours} has the header {theirs!r}. Write our name first, and then yours."
            )


def _may_be_in_embeddings(ours: str, theirs: str, source: Source) -> bool:
    if ours.casefold() not in EMBEDDINGS.required + EMBEDDINGS.others:
        return False
    for file in source.embeddings or ():
        names = user_tables.column_names(embeddings_input(file), EMBEDDINGS, source)
        if names is None or theirs.strip().casefold() in map(str.casefold, names):
            return True
    return source.embeddings is None


def _pairs_with_quality(dataset: Dataset, source: Source) -> pd.DataFrame:
    images, pairs = dataset.images, dataset.pairs
    for name in source.quality:
        if QUALITY + name in images:
            values = images[QUALITY + name].to_numpy()
            lower = np.minimum(values[pairs["first"]], values[pairs["second"]])
            pairs = pairs.assign(**{QUALITY + name: lower})
        elif QUALITY + name not in pairs:
            raise FaceparityError(
                f"The quality {name!r} is not a column of the table of images, and the pairs have "
                f"neither it nor {name}1 and {name}2. Correct --quality (`quality` in a config)."
            )
    return pairs


def _fold_warnings(fold: Ints, first: Ints, second: Ints, unit: str, *, is_made: bool) -> list[str]:
    warnings = []
    if is_made and unit != "people":
        warnings.append("The data names no people, so the folds made here may share some.")
    if not is_made and (shared := _in_several_folds(fold, first, second)):
        warnings.append(
            f"{shared:,} {unit} are in more than one fold, which can flatter a calibration method."
        )
    if lost := (fold == NO_FOLD).sum():
        folds = "the folds made here" if is_made else "the folds"
        warnings.append(
            f"{lost:,} of {len(fold):,} pairs span two of {folds}, and are left out of "
            "cross-validation."
        )
    return warnings


def _in_several_folds(fold: Ints, first: Ints, second: Ints) -> int:
    has_fold = fold != NO_FOLD
    if not has_fold.all():
        fold, first, second = fold[has_fold], first[has_fold], second[has_fold]
    some_fold = np.zeros(max(first.max(), second.max()) + 1, fold.dtype)
    some_fold[first] = fold
    some_fold[second] = fold
    strays = [side[some_fold[side] != fold] for side in (first, second)]
    return len(pd.unique(np.concatenate(strays)))


def read_embeddings(embeddings: Any, source: Source | None = None) -> Embeddings:
    """A user's embeddings, from a path, a data frame or an array. An empty one is a failure to
    acquire. The source gives `columns`, and the `images` whose order a bare matrix follows."""
    path = embeddings_input(embeddings)
    with np.errstate(over="ignore"):
        table, vectors = read_vectors(path, source or Source())
    table = _without_totals(table)
    vectors = vectors[: len(table)]
    names = table.image_names("image").astype("str")
    table.refuse_repeats("image", names)
    present = ~np.isnan(vectors).all(axis=1)
    if not present.any():
        raise FaceparityError(f"{path}: every embedding is empty.")
    vectors[~present] = 0
    remedy = "Correct it, or make the embedding empty or all NaN to count a failure to acquire."
    table.refuse("image", ~np.isfinite(vectors).all(axis=1), f"has a NaN or infinity. {remedy}")
    table.refuse("image", present & ~vectors.any(axis=1), f"has an embedding of zeros. {remedy}")
    problems = np.where(present, "", "empty embedding")
    images = pd.DataFrame({"image": names, "problem": problems, "width": 0, "height": 0})
    return Embeddings(images, vectors, sha256_of(path), warnings=table.warnings)


def _without_totals(table: UserTable) -> UserTable:
    """A row of sums under the table has a number in every column, as an image has."""
    while len(table) > 1 and TOTAL.fullmatch(name := str(table.column("image").iloc[-1]).strip()):
        place = f"{table.unit} {table.frame.index[-1]}"
        warning = f"{table.path}: left out as a total, not an image: {place}, {name!r}."
        table = replace(table, frame=table.frame.iloc[:-1], warnings=[*table.warnings, warning])
    return table
