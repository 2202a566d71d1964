"""The two readers: of a data set in any format, and of a user's embeddings."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from faceparity.config.registry import FORMATS
from faceparity.data import people, user_tables
from faceparity.data.dataset import INTERSECTION, SIDE, Dataset, Embeddings, Source, sha256_of
from faceparity.data.embedding_files import embeddings_input, read_vectors
from faceparity.data.names import clashes
from faceparity.data.splits import make_folds, with_drawn_pairs
from faceparity.data.user_tables import EMBEDDINGS, IMAGES, MAX_GROUPS, bins_advice, open_table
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
        raise FaceparityError("--between (`between` in a config) needs a table of images.")
    if FORMATS[format_name].has_templates:
        if source.reviewed:
            raise FaceparityError(f"The format {format_name} takes no `reviewed`. Remove it.")
        return replace(dataset, sha256=_hashes(dataset))
    dataset = people.with_reviews(dataset, source)
    if labels and format_name in NAMED_BY_USERS:
        names = dataset.images.identity.dropna().unique().tolist()
        people.refuse_two_spellings(names, dataset, _place(dataset, source))
    if source.people:
        dataset = people.with_people(dataset, open_table(source.people, IMAGES, source), source)
    dataset = people.with_labels(dataset, source, checked=labels)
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
    if pairs.empty:
        return replace(dataset, pairs=pairs.assign(fold=np.int32(0)))
    dataset = replace(dataset, pairs=pairs)
    return _with_folds(dataset, source.seed) if labels and folds else dataset


def _with_folds(dataset: Dataset, seed: int) -> Dataset:
    """Folds are made, or else checked."""
    pairs, warnings = dataset.pairs, list(dataset.warnings)
    first, second, unit = units_of(pairs, dataset.images)
    if "fold" in pairs:
        count = max(first.max(), second.max()) + 1
        if shared := people.agreed(count, (first, second), [pairs.fold.to_numpy()] * 2)[1].sum():
            harm = "which can flatter a calibration method"
            warnings.append(f"{shared:,} {unit} are in more than one fold, {harm}.")
    else:
        pairs = pairs.assign(fold=make_folds(first, second, pairs.label.to_numpy(), seed))
        if unit != "people":
            warnings.append("The data names no people, so the folds made here may share some.")
    if lost := (pairs.fold == NO_FOLD).sum():
        folds = "the folds" if "fold" in dataset.pairs else "the folds made here"
        spanning = f"{lost:,} of {len(pairs):,} pairs span two of {folds}"
        warnings.append(f"{spanning}, and are left out of cross-validation.")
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
    for name in source.bins:
        if name.lower() not in map(str.lower, plain):
            hint = suggest(name, plain)
            raise FaceparityError(f"There are bins for {name!r}, which is no attribute. {hint}")
    warnings = [warning for name in plain for warning in _check_groups(dataset, name, source)]
    images = dataset.images.drop(columns=[GROUP + name for name in present])
    pairs = dataset.pairs.drop(columns=[name for name in dataset.pairs if name.startswith(SIDES)])
    for name in present if source.attributes is None else source.attributes:
        parts = [name] if name in present else name.split(INTERSECTION)
        for table, prefix in ((images, GROUP), (pairs, SIDES[0]), (pairs, SIDES[1])):
            columns = [_given_groups(dataset, prefix, part) for part in parts]
            table[prefix + name] = column = _intersection(columns, source)
            if len(column.cat.categories) > MAX_GROUPS:
                remedy = "Merge some, or choose another." + bins_advice(name, column.cat.categories)
                raise FaceparityError(f"{name} has over {MAX_GROUPS:,} groups. {remedy}")
    return replace(dataset, images=images, pairs=pairs, warnings=[*dataset.warnings, *warnings])


def _given_groups(dataset: Dataset, prefix: str, attribute: str) -> pd.Series:
    """Of the images, or of one side of the pairs: their own, or else those of their images."""
    if prefix + attribute in dataset.pairs:
        return dataset.pairs[prefix + attribute].astype("category")
    groups = dataset.images[GROUP + attribute].astype("category")
    side = "first" if prefix == SIDES[0] else "second"
    return groups if prefix == GROUP else pd.Series(groups.array[dataset.pairs[side]])


def _check_groups(dataset: Dataset, attribute: str, source: Source) -> list[str]:
    """Refuse an attribute that is absent, misspelt or not in its bands. Returns its warnings."""
    place = _place(dataset, source)
    if attribute not in (present := attributes_of(dataset.images)):
        hint = suggest(attribute, present)
        raise FaceparityError(f"{place} has no attribute {attribute!r}. {hint}")
    columns = [_given_groups(dataset, prefix, attribute) for prefix in (GROUP, *SIDES)]
    groups = pd.Index(sorted({name for c in columns for name in c.cat.categories}), dtype="str")
    for name, edges in source.bins.items():
        if name.lower() == attribute.lower() and set(groups) - set(user_tables.band_names(edges)):
            problem = f"There are bins for {name!r}, which this format gives as groups, not numbers"
            remedy = "Merge them with `rename`, or give the numbers in a table of `people`."
            raise FaceparityError(f"{problem}. {remedy}")
    for one, other, *_ in clashes(source.rename.get(group, group) for group in groups):
        spellings = f"{one!r} and {other!r}. Use one spelling."
        raise FaceparityError(f"{place}: {attribute} is spelt as both {spellings}")
    groups = groups.difference(list(source.rename))
    warnings = []
    for name in filter(user_tables.means_unknown, groups):
        remedy = f"If it means unknown, add --missing {shlex.quote(name)} (`missing` in a config)."
        warnings.append(f"{attribute} has a group {name!r}, which is kept as a group. {remedy}")
    if len(groups) > MANY_NUMBERS and (advice := bins_advice(attribute, groups)):
        warnings.append(f"{attribute} has {len(groups):,} groups, one for each value.{advice}")
    return warnings


def _intersection(columns: list[pd.Series], source: Source) -> pd.Series:
    """One column of groups, renamed; for several, their intersections, unknown where any is."""
    codes = np.zeros(len(columns[0]), np.int64)
    cells: list[tuple[str, ...]] = [()]
    for column in columns:
        groups = column.cat
        names = [source.rename.get(name, name) for name in groups.categories]
        combined = np.where((codes < 0) | (groups.codes < 0), -1, codes * len(names) + groups.codes)
        used = np.unique(pd.unique(combined[combined >= 0]))
        cells = [(*cells[code // len(names)], names[code % len(names)]) for code in used]
        codes = np.where(combined < 0, -1, np.searchsorted(used, combined))
    joined = pd.array([INTERSECTION.join(cell) for cell in cells], "str")
    merged, categories = pd.factorize(joined, sort=True)
    return pd.Series(pd.Categorical.from_codes(np.r_[merged, -1][codes], categories))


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


def read_embeddings(embeddings: Any, source: Source | None = None) -> Embeddings:
    """A user's embeddings, from a path, a data frame or an array. An empty one is a failure to
    acquire. The source gives `columns`, and the `images` whose order a bare matrix follows."""
    path = embeddings_input(embeddings)
    with np.errstate(over="ignore"):
        table, vectors = read_vectors(path, source or Source())
    # A row of sums under the table has a number in every column, as an image has.
    while len(table) > 1 and TOTAL.fullmatch(name := str(table.column("image").iloc[-1]).strip()):
        table.warn(f"left out as a total: {table.unit} {table.frame.index[-1]}, {name!r}.")
        table.frame = table.frame.iloc[:-1]
    vectors = vectors[: len(table)]
    names = table.image_names("image").astype("str")
    table.refuse_repeats("image", names)
    vectors[np.isnan(vectors).all(axis=1)] = 0  # pipelines write either where they find no face
    present = vectors.any(axis=1)
    if not present.any():
        raise FaceparityError(f"{path}: every embedding is empty.")
    remedy = "Correct it, or make the embedding empty or all NaN to count a failure to acquire."
    table.refuse("image", ~np.isfinite(vectors).all(axis=1), f"has a NaN or infinity. {remedy}")
    problems = np.where(present, "", "empty embedding")
    images = pd.DataFrame({"image": names, "problem": problems, "width": 0, "height": 0})
    return Embeddings(images, vectors, sha256_of(path), warnings=table.warnings)
