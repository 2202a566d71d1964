"""The two readers: of a data set in any format, and of a user's embeddings."""

import re
import shlex
import zipfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from faceparity.arrays import Floats, Ints
from faceparity.config.registry import FORMATS
from faceparity.data import table_files, user_tables
from faceparity.data.dataset import (
    INTERSECTION,
    Dataset,
    Embeddings,
    InMemory,
    Input,
    Source,
    embeddings_input,
    sha256_of,
)
from faceparity.data.splits import make_folds, pairs_from_identities
from faceparity.data.tables import bins_advice, with_people
from faceparity.data.user_tables import EMBEDDINGS, IMAGES, UserTable, open_table, spelling
from faceparity.errors import FaceparityError, suggest
from faceparity.metrics.pairs import GROUP, NO_FOLD, QUALITY, SIDES, attributes_of, units_of
from faceparity.runtime import load_plugin

MAX_GROUPS = 1000
MANY_NUMBERS = 12
"""More groups than this, all numbers, are a measurement and not a set of codes."""
TOTAL = re.compile("((grand )?totals?|sum|mean|average):?", re.I)
USUAL_KEYS = {
    "image": ("image", "images", "paths", "filenames", "files"),
    "embedding": ("embedding", "embeddings", "features"),
}
DIMENSION = re.compile(r"(?P<prefix>.*?)(?P<number>[0-9]{1,9})\]?")

Arrays = dict[str, NDArray[Any]]
NamedVectors = tuple[UserTable, Floats]
"""A table with `image`, and its vectors. One that is all NaN is a failure to acquire."""


def read_dataset(
    format_name: str, source: Source, *, labels: bool = True, folds: bool = True
) -> Dataset:
    """A data set's finished tables.

    Without `folds` none are made or checked, and without `labels` the pairs need none either.
    """
    dataset: Dataset = load_plugin(FORMATS[format_name].reader)(source)
    if FORMATS[format_name].has_templates:
        return replace(dataset, sha256=_hashes(dataset))
    if source.people:
        people = open_table(source.people, IMAGES, source)
        dataset = user_tables.read_from(with_people(dataset, people, source), people)
    dataset = replace(dataset, drawn=dataset.pairs.empty, sha256=_hashes(dataset))
    if source.draw_pairs and dataset.drawn:
        images = _with_attributes(dataset, source).images
        dataset = replace(dataset, pairs=pairs_from_identities(images, source.seed))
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
    elif labels:
        first, second, unit = units_of(pairs, dataset.images)
        if unit == "people":
            warnings += _contradictions(pairs.label, first, second, source)
        if folds:
            is_made = "fold" not in pairs
            if is_made:
                pairs["fold"] = make_folds(first, second, pairs.label.to_numpy(), source.seed)
            warnings += _fold_warnings(pairs.fold.to_numpy(), first, second, unit, is_made=is_made)
    return replace(dataset, pairs=pairs, warnings=warnings)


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
        _check_groups(name, [pairs[prefix + name].cat.categories for prefix in SIDES], source)
    warnings = list(dataset.warnings)
    for name, names in groups.items():
        warnings += _doubts(name, names.difference(list(source.rename)))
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


def _check_groups(attribute: str, sides: list[pd.Index], source: Source) -> None:
    for groups in sides:
        if len(groups) > MAX_GROUPS:
            raise FaceparityError(
                f"The attribute {attribute} has over {MAX_GROUPS:,} groups. Merge some, or choose "
                "another." + bins_advice(attribute, groups)
            )
    spelt: dict[str, str] = {}
    for name in (*sides[0], *sides[1]):
        other = spelt.setdefault(spelling(name), name)
        if other != name:
            raise FaceparityError(
                f"{source.pairs or source.root}: {attribute} is spelt as both {other!r} and "
                f"{name!r}. Use one spelling."
            )


def _doubts(attribute: str, groups: pd.Index) -> list[str]:
    doubts = [
        f"{attribute} has a group {name!r}, which is kept as a group. If it means unknown, add "
        f"--missing {shlex.quote(name)} (`missing` in a config)."
        for name in groups
        if user_tables.means_unknown(name)
    ]
    if len(groups) > MANY_NUMBERS and (advice := bins_advice(attribute, groups)):
        doubts.append(f"{attribute} has {len(groups):,} groups, one for each value.{advice}")
    return doubts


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
        names = table_files.column_names(embeddings_input(file), EMBEDDINGS.known_names(source))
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
        table, vectors = _read_vectors(path, source or Source())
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


def _read_vectors(path: Input, source: Source) -> NamedVectors:
    if isinstance(path, InMemory) and isinstance(path.content, np.ndarray):
        return _from_arrays(path, {"array": path.content}, source)
    with table_files.opened(path) as content:
        if not isinstance(content, Path):
            return _from_arrow(path, content, source)
        if isinstance(path, Path) and content.suffix.lower() in table_files.NUMPY_ENDINGS:
            return _from_arrays(path, _load_arrays(path, content), source)
        table = _table_with_names(path, content, source)
    return _from_text_lists(table) if table.has("embedding") else _from_columns(table)


def _table_with_names(path: Input, content: pa.Table | Path, source: Source) -> UserTable:
    """The names may be the index that pandas saved, or the first column under no header."""
    table = user_tables.table_of(path, content, EMBEDDINGS, source)
    if table.has("image"):
        return table
    if not table.has_header and table.frame.iloc[:, 0].str.fullmatch(r"[-+\d.eE]+").mean() < 0.5:
        return replace(table, frame=table.frame.rename(columns={"1": "image"}))
    if table.unnamed is not None and not table.unnamed.astype("str").str.isdigit().all():
        return replace(table, frame=table.frame.assign(image=table.unnamed))
    return table


def _from_arrow(path: Input, content: pa.Table, source: Source) -> NamedVectors:
    headers = {name.strip().casefold(): name for name in content.column_names}
    header = headers.get(source.header_of("embedding"), headers.get("embedding"))
    if header is None:
        return _from_columns(_table_with_names(path, content, source))
    element = getattr(content[header].type, "value_type", pa.null())
    if not (pa.types.is_floating(element) or pa.types.is_integer(element)):
        raise FaceparityError(f"{path} needs a column `embedding` that holds lists of numbers.")
    table = _table_with_names(path, content.drop_columns(header), source)
    return _from_lists(table, content[header])


def _from_text_lists(table: UserTable) -> NamedVectors:
    cells = table.text("embedding", required=False).fillna("").str.strip("[]() ")
    # In "0,5 0,25" the commas are decimal marks, and splitting at them would invent numbers.
    unclear = cells.str.contains(r"\d,\d") & cells.str.contains(r"\d[ ;]")
    table.refuse("embedding", unclear, "seems to hold decimal commas. Use decimal points.")
    vectors = []
    for row, cell in enumerate(cells):
        try:
            vectors.append(np.array(cell.replace(",", " ").split(), np.float32))
        except ValueError as error:
            table.fail(row, f"the embedding is not a whole list of numbers ({error}).")
    return _from_lists(table, pa.array(vectors, pa.large_list(pa.float32())))


def _from_lists(table: UserTable, lists: pa.Array | pa.ChunkedArray) -> NamedVectors:
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    present = sizes > 0
    size = int(np.bincount(sizes[present], minlength=1).argmax()) or 1
    problem = f"has an embedding of another size than the usual {size}. Use one model per table."
    table.refuse("image", present & (sizes != size), problem)
    vectors = np.full((len(table), size), np.nan, np.float32)
    vectors[present] = pc.list_flatten(lists).to_numpy(zero_copy_only=False).reshape(-1, size)
    return table, vectors


def _from_columns(table: UserTable) -> NamedVectors:
    table.column("image")  # raises if it is not there
    dimensions = _dimensions(table)
    vectors = np.empty((len(table), len(dimensions)), np.float32)
    for place, name in enumerate(dimensions):
        vectors[:, place] = numbers = table.numbers(name)
        if not table.has_header and (numbers == np.round(numbers)).all():
            raise FaceparityError(
                f"{table.path} has no header, and its column {name} of whole numbers may be a "
                "label or a count, not a dimension. Add a header, such as image,e0,e1."
            )
    return table, vectors


def _dimensions(table: UserTable) -> list[str]:
    """The longest series of numbered columns, such as `e0` to `e511`, in the numbers' order."""
    series: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for name in table.frame:
        if match := DIMENSION.fullmatch(name):
            series[match["prefix"].casefold()].append((int(match["number"]), name))
    ranked = sorted((sorted(columns) for columns in series.values()), key=len, reverse=True)
    longest, rival = (*ranked, [], [])[:2]
    if len(longest) < 2:
        table.column("embedding")  # raises
    if 2 * len(rival) > len(longest):
        raise FaceparityError(
            f"{table.path}: the dimensions could be the columns from {longest[0][1]!r} on, or "
            f"those from {rival[0][1]!r} on. Remove the ones that are not."
        )
    start = min(longest[0][0], 2)  # the names may take up column 1
    for expected, (number, name) in enumerate(longest, start):
        if number != expected:
            raise FaceparityError(
                f"{table.path}: the dimensions' numbers skip or repeat at the column {name!r}. "
                "Give each dimension one column."
            )
    return [name for _, name in longest]


def _from_arrays(path: Input, arrays: Arrays, source: Source) -> NamedVectors:
    """A matrix with the images' names, a matrix in the image table's order, or a vector under each
    image's name."""
    numeric = {key: array for key, array in arrays.items() if array.dtype.kind in "fiu"}
    shapes = {array.squeeze().shape for array in numeric.values()}
    if len(numeric) == len(arrays) > 1 and len(shapes) == 1 and len(*shapes) == 1:
        vectors = np.stack([array.ravel() for array in arrays.values()]).astype(np.float32)
        return _names(path, np.array(list(arrays))), vectors

    # A model that is run on one image at a time leaves a batch of one in the shape.
    squeezed = {k: a[:, 0] if a.ndim == 3 and a.shape[1] == 1 else a for k, a in numeric.items()}
    matrices = {key: array for key, array in squeezed.items() if array.ndim == 2 and array.size}
    matrix = _chosen(path, matrices, matrices, "embedding", source)
    if matrix is None:
        raise FaceparityError(
            f"{path} holds no matrix of numbers with a row for each image, but {_listed(arrays)}."
        )
    table_files.limit_rows(path, len(matrix))
    lists = {key: array for key, array in arrays.items() if array.ndim == 1}
    # A list of whole numbers is more likely to be labels, unless its key says otherwise.
    texts = {key: array for key, array in lists.items() if array.dtype.kind in "US"}
    names = _chosen(path, lists, texts, "image", source)
    lister = source.images if names is None else "its list of names"
    table = _names(path, _listed_images(path, source) if names is None else names)
    if len(table) != len(matrix):
        raise FaceparityError(
            f"{path} has {len(matrix):,} rows of {matrix.shape[1]:,} numbers, but {lister} has "
            f"{len(table):,} images. It needs one row for each, in the same order."
        )
    return table, np.array(matrix, np.float32, order="C")


def _load_arrays(path: Path, file: Path) -> Arrays:
    """Nothing in the file is unpickled."""
    try:
        if file.suffix.lower() == ".npy":
            loaded = np.load(file, mmap_mode="r", allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"array": loaded}
            loaded.close()
        with zipfile.ZipFile(file) as archive:
            table_files.limit_unpacked(path, sum(member.file_size for member in archive.infolist()))
        with np.load(file, allow_pickle=False) as loaded:
            return {key: np.asarray(loaded[key]) for key in loaded}
    except (ValueError, MemoryError) as error:
        if not re.search("Object arrays|Python objects", str(error)):
            raise FaceparityError(f"{path} is damaged, or is not NumPy's own format.") from error
        raise FaceparityError(
            f"{path} holds Python objects, which could run code. Save the embeddings as one "
            "matrix of numbers, and any names as np.array(names, dtype=str)."
        ) from error


def _chosen(path: Input, allowed: Arrays, fitting: Arrays, ours: str, source: Source) -> Any:
    """The `allowed` array that its key names, or else the only `fitting` one, or None."""
    by_key = {key.casefold(): array for key, array in allowed.items()}
    for key in (source.header_of(ours), *USUAL_KEYS[ours]):
        if key in by_key:
            return by_key[key]
    if ours == "image":  # names of people repeat
        fitting = {key: a for key, a in fitting.items() if len(np.unique(a)) > len(a) / 2}
    if len(fitting) > 1:
        raise FaceparityError(
            f"{path} holds {_listed(fitting)}. Choose one with --columns {ours}=KEY (`columns` in "
            "a config)."
        )
    return next(iter(fitting.values()), None)


def _listed(arrays: Arrays) -> str:
    shapes = [f"{key!r} of shape {array.shape}" for key, array in arrays.items()]
    return " and ".join(shapes[:5]) or "nothing"


def _names(path: Input, names: NDArray[Any]) -> UserTable:
    texts = np.char.decode(names, "utf-8") if names.dtype.kind == "S" else names.astype(str)
    return UserTable(path, pd.DataFrame({"image": texts}, range(1, len(texts) + 1)))


def _listed_images(path: Input, source: Source) -> NDArray[Any]:
    if source.images is None:
        raise FaceparityError(
            f"{path} has no names of images, so its rows must follow a table of images. Give that "
            "with --images (`images` in a config)."
        )
    images = open_table(source.images, IMAGES, source)
    images.refuse_repeats("image", images.image_names("image"))
    return images.text("image").to_numpy(str)
