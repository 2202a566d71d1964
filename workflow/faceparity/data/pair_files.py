"""A pair file under our names for its columns: one without a header, two files, or bob's."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from faceparity.data import table_files, user_tables
from faceparity.data.dataset import Input, Source
from faceparity.data.names import matched, renamed, retyped_numbers
from faceparity.data.text_tables import GENUINE, IMPOSTOR, NUMBER, without_lines
from faceparity.data.user_tables import PAIRS, UserTable, label_words, open_table
from faceparity.errors import FaceparityError
from faceparity.files import IMAGE_ENDINGS

BOB_SIDES = ("bio_ref_", "probe_")
BOB_NAMES = ("path", "key", "template_id", "reference_id", "id")
"""Any of these may name a bob file's images, the likeliest first."""
SIDE_OF_A_PAIR = re.compile(".*[12]|(bio_ref|probe)_.*", re.I)
FRACTION = r"\S?\d*[.,]\d*[1-9]\d*([eE][-+]?\d+)?"
COLUMN_FILES = {
    4: ("id1", "id2", "probe_key", "score"),
    5: ("id1", "bio_ref_key", "id2", "probe_key", "score"),
}
SAMPLE_ROWS = 10_000
ATTACK = re.compile(r"(probe_|bio_ref_)?(attack[_ ]type|is_attack|is_spoof)", re.I)
NO_ATTACK = {*user_tables.NOT_A_NUMBER, "none", "-", "0", "0.0", "false", "no", "real", "live"}
NO_ATTACK |= {"licit", "genuine", "impostor", "bonafide", "bona fide", "bona-fide", "bona_fide"}


def open_pairs(path: Input, source: Source) -> tuple[UserTable, int]:
    """One table of the pairs, with their impostors; and the number of attacks left out of it."""
    given = [open_table(file, PAIRS, source) for file in filter(None, (path, source.impostors))]
    if source.impostors is None:
        pairs = _without_attacks(_named(given[0]))
    else:
        genuine, impostors = given
        if (
            isinstance(path, Path)
            and isinstance(impostors.path, Path)
            and path.samefile(impostors.path)
        ):
            raise FaceparityError(f"{path} is given as both the genuine and the impostor pairs.")
        genuine = _named(genuine, impostors if impostors.has_header else None, only_genuine=True)
        pairs = _joined(_without_attacks(genuine), _without_attacks(_named(impostors, genuine)))
    return _with_bobs_images(_from_bob(pairs)), sum(map(len, given)) - len(pairs)


def is_bookkeeping(column: str) -> bool:
    """Whether a pair file's column has a known use, or no name to ask for it by."""
    known = (*PAIRS.required, *PAIRS.others, "block")
    known += tuple(side + name for side in BOB_SIDES for name in BOB_NAMES)
    return column.lower() in known or column.isdigit() or bool(ATTACK.fullmatch(column))


def _named(
    table: UserTable, like: UserTable | None = None, *, only_genuine: bool = False
) -> UserTable:
    """A file without a header has the columns of the one it is `like`, or is known by its shape."""
    if table.has_header or table.renamed:
        return table
    sample = table.frame.iloc[:: 1 + len(table) // SAMPLE_ROWS].astype("str")
    columns = [sample[name].str.strip() for name in sample]
    if like is not None and like.frame.shape[1] == len(columns):
        names = list(like.frame)
    else:
        names = _usual_names(table.path, columns, only_genuine=only_genuine)
    warnings = list(table.warnings)
    if unused := [name for name in names if name.isdigit()]:
        warnings.append(
            f"{table.path} has no header, and column {', '.join(unused)} is not used. Name "
            "columns by their places, as in --columns id1=1,id2=2,score=3."
        )
    if len(columns) == 1 and columns[0].str.contains(",", regex=False).any():
        warnings.append(f"{table.path}: its commas are read as decimal marks, not as separators.")
    return replace(table, frame=table.frame.set_axis(names, axis=1), warnings=warnings)


def _usual_names(path: Input, columns: list[pd.Series], *, only_genuine: bool) -> list[str]:
    """A column that cannot be told keeps its place as its name."""
    width = len(columns)
    if width == 1:
        return ["score"]
    names = [str(place + 1) for place in range(width)]
    words = [label_words(column) for column in columns]
    labels = {p: w.isin(GENUINE) for p, w in enumerate(words) if w.isin(GENUINE + IMPOSTOR).all()}
    rivals = [place for place, genuine in labels.items() if genuine.nunique() > 1]
    if any(not labels[place].equals(labels[rivals[0]]) for place in rivals):
        _refuse_layouts(path, f"the label could be column {rivals[0] + 1} or {rivals[-1] + 1}")
    genuine: pd.Series | bool = only_genuine
    if labels:
        label = (rivals or list(labels))[-1]
        names[label], genuine = "label", labels[label]
    scores = _possible_scores(columns, labels)
    if len(scores) > 1 and not only_genuine:  # pyeer's files end on the score, whatever is before
        _refuse_layouts(path, f"the score could be column {scores[0] + 1} or {scores[-1] + 1}")
    if scores:
        names[scores[-1]] = "score"

    fits_bob = width in COLUMN_FILES and names[-1] == "score"
    sides = [place for place in range(width) if names[place].isdigit() and place not in scores]
    are_files = columns[0].str.lower().str.endswith(IMAGE_ENDINGS).any()
    if fits_bob and not are_files:
        same = columns[0] == columns[COLUMN_FILES[width].index("id2")]
        if same.all() if only_genuine else not labels:
            return list(COLUMN_FILES[width])
        if same.any() and not only_genuine:
            sides = [0, COLUMN_FILES[width].index("id2")]
    if len(sides) != 2:
        return names
    same = columns[sides[0]] == columns[sides[1]]
    are_people = same.any() and (same == genuine).all()
    if labels and scores and same.any() and not (are_people or are_files):
        _refuse_layouts(
            path, f"columns {sides[0] + 1} and {sides[1] + 1} could be images or people"
        )
    stem = "id" if are_people else "image"
    names[sides[0]], names[sides[1]] = stem + "1", stem + "2"
    return names


def _possible_scores(columns: list[pd.Series], labels: Collection[int]) -> list[int]:
    """Whole numbers before the last column, or as one of two beside a label, are ids."""
    numeric = [p for p, column in enumerate(columns) if column.str.fullmatch(NUMBER).mean() >= 0.5]
    numeric = [place for place in numeric if place not in labels]
    last = None if len(columns) == 3 and labels else len(columns) - 1
    scores = [p for p in numeric if p == last or columns[p].str.fullmatch(FRACTION).any()]
    return scores or [place for place in numeric if columns[place].str.contains("[.,]").any()]


def _refuse_layouts(path: Input, doubt: str) -> NoReturn:
    raise FaceparityError(
        f"{path} has no header, and {doubt}. Give each pair a row, and name the columns by their "
        "places, as in --columns image1=1,image2=2,label=3,score=4 or --columns "
        "id1=1,id2=2,score=4 (`columns` in a config)."
    )


def _joined(genuine: UserTable, impostors: UserTable) -> UserTable:
    """The genuine pairs and then the impostors, with the columns that both have."""
    table_files.limit_rows(impostors.path, len(genuine) + len(impostors))
    warnings = [*genuine.warnings, *impostors.warnings]
    for kind, table, other in (("genuine", genuine, impostors), ("impostor", impostors, genuine)):
        if table.has("label"):
            wrong = table.labels() != (table is genuine)
            table.refuse("label", wrong, f"is in the file of {kind} pairs. Move the row.")
        unshared = [name for name in table.frame if not other.has(name) and name.lower() != "label"]
        if "score" in map(str.lower, unshared):
            other.column("score")  # raises
        if unshared:
            warnings.append(f"Only {table.path} has {', '.join(unshared)}, so that is not used.")
    columns = {}
    for name in genuine.frame:
        if impostors.has(name) and name.lower() != "label":
            parts = [genuine.column(name), impostors.column(name)]
            if SIDE_OF_A_PAIR.fullmatch(name) and not any(p.dtype.kind == "f" for p in parts):
                respelt = retyped_numbers(*(pd.Index(part.unique(), "str") for part in parts))
                warnings += matched(respelt, f"{genuine.path} and {impostors.path}, {name}")
                parts = (
                    [renamed(part.astype("str"), respelt) for part in parts] if respelt else parts
                )
            columns[name] = _stacked(parts)
    is_genuine = np.arange(len(genuine) + len(impostors)) < len(genuine)
    columns["label"] = pd.Categorical.from_codes(is_genuine.astype(np.int8), ["0", "1"])
    lines = genuine.frame.index.append(impostors.frame.index)
    return replace(
        genuine,
        frame=pd.DataFrame(columns, copy=False).set_axis(lines),
        warnings=warnings,
        renamed={*genuine.renamed, *impostors.renamed},
        continued=(len(genuine), impostors.path),
    )


def _stacked(parts: list[pd.Series]) -> pd.Series:
    if parts[0].dtype.name != parts[1].dtype.name:
        parts = [part.astype("str") for part in parts]
    elif isinstance(parts[0].dtype, pd.CategoricalDtype):
        return pd.Series(union_categoricals(parts))
    return pd.concat(parts, ignore_index=True)


def _without_attacks(pairs: UserTable) -> UserTable:
    """A presentation attack has the id of the person it imitates, but is no genuine pair."""
    for name in filter(ATTACK.fullmatch, pairs.frame):
        kinds = pairs.coded(name, lambda words: words.str.lower(), required=False)
        harmless = [*NO_ATTACK, *map(str.lower, pairs.missing)]
        attacks = (kinds.notna() & ~kinds.isin(harmless)).to_numpy()
        if attacks.all():
            raise FaceparityError(
                f"{pairs.path}: by its column {name!r}, every row is a presentation attack. Give "
                "ordinary genuine and impostor pairs, with that column empty."
            )
        if attacks.any():
            warning = (
                f"{pairs.path}: {attacks.sum():,} rows are presentation attacks by their "
                f"{name}, such as {kinds[attacks].iloc[0]!r}, and are left out."
            )
            frame = without_lines(pairs.frame, pairs.frame.index[attacks])
            pairs = replace(pairs, frame=frame, warnings=[*pairs.warnings, warning])
    return pairs


def _from_bob(pairs: UserTable) -> UserTable:
    """`bio_ref_A` and `probe_A` become `A1` and `A2`."""
    if pairs.has("image1") or not pairs.has(*user_tables.BOB_PEOPLE):
        return pairs
    names = {}
    for column in map(str.lower, pairs.frame):
        stem = column.removeprefix("probe_")
        is_attribute = stem not in (*BOB_NAMES, "attack_type")
        if is_attribute and pairs.has(*(prefix + stem for prefix in BOB_SIDES)):
            for side, prefix in enumerate(BOB_SIDES, 1):
                names[prefix + stem] = f"{stem.replace('subject_id', 'id')}{side}"
    return _with_headers(pairs, names)


def _with_bobs_images(pairs: UserTable) -> UserTable:
    """With `image1` and `image2`, if some two of bob's columns name the images."""
    if pairs.has_a_side("image") or not pairs.has("id1", "id2"):
        return pairs
    offered = [stem for stem in BOB_NAMES if pairs.has(*(side + stem for side in BOB_SIDES))]
    for stem in offered:
        headers = {side + stem: f"image{number}" for number, side in enumerate(BOB_SIDES, 1)}
        if _names_images(named := _with_headers(pairs, headers)):
            return named
    if offered:
        pairs.warnings.append(
            f"{pairs.path}: its {offered[0]} does not tell the images apart, so a repeated pair or "
            "an image against itself cannot be seen."
        )
    return pairs


def _names_images(pairs: UserTable) -> bool:
    """Not so if references and probes are each numbered from 1, or are called as their person."""
    sides = [
        pd.DataFrame({"image": pairs.coded(f"image{n}", required=False), "id": person})
        for n, person in enumerate(pairs.sides(pairs.people, "id"), 1)
    ]
    owners = pd.concat(side.drop_duplicates().astype("str") for side in sides).drop_duplicates()
    if owners.image.isna().any() or not owners.image.is_unique or owners.id.is_unique:
        return False
    # Many rows that share their two names, and yet differ, are of different images.
    repeats = pairs.frame.duplicated(["image1", "image2"]).sum()
    return not repeats or repeats - pairs.frame.duplicated().sum() <= len(pairs) / 10


def _with_headers(pairs: UserTable, headers: dict[str, str]) -> UserTable:
    return replace(pairs, frame=pairs.frame.rename(columns=lambda n: headers.get(n.lower(), n)))
