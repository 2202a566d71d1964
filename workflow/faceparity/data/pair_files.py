"""A pair file under our names for its columns: one without a header, two files, or bob's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from faceparity.data import table_files, user_tables
from faceparity.data.dataset import Input, Source
from faceparity.data.names import Respelt, matched, renamed, retyped_numbers
from faceparity.data.text_tables import GENUINE, IMPOSTOR, NUMBER, without_lines
from faceparity.data.user_tables import PAIRS, UserTable, label_words, open_table
from faceparity.errors import FaceparityError
from faceparity.files import IMAGE_ENDINGS

BOB_SIDES = ("bio_ref_", "probe_")
BOB_NAMES = ("path", "key", "template_id", "reference_id", "id")
"""Any of these may name a bob file's images, the likeliest first."""
SIDE_OF_A_PAIR = re.compile(".*[12]|(bio_ref|probe)_.*", re.I)
FRACTION = r"\S?\d*[.,]\d*[1-9]\d*([eE][-+]?\d+)?"
COLUMN_FILES: dict[int, Sequence[str]] = {4: ("id1", "id2", "probe_key", "score")}
COLUMN_FILES |= {5: ("id1", "bio_ref_key", "id2", "probe_key", "score")}
SAMPLE_ROWS = 10_000
BY_PLACES = "Name columns by their places: --columns id1=1,id2=2,score=3 (`columns` in a config)."
ATTACK = re.compile(r"(probe_|bio_ref_)?(attack[_ ]type|is_attack|is_spoof)", re.I)
NO_ATTACK = {*user_tables.NOT_A_NUMBER, "none", "-", "0", "0.0", "false", "no", "real", "live"}
NO_ATTACK |= {"licit", "genuine", "impostor", "bonafide", "bona fide", "bona-fide", "bona_fide"}


def open_pairs(path: Input, source: Source) -> tuple[UserTable, int]:
    """One table of the pairs, with their impostors; and the number of attacks left out of it."""
    pairs, other = open_table(path, PAIRS, source), source.impostors
    if isinstance(path, Path) and isinstance(other, Path) and path.samefile(other):
        raise FaceparityError(f"{path} is given as both the genuine and the impostor pairs.")
    impostors = open_table(other, PAIRS, source) if other else None
    _name_columns(pairs, impostors if impostors and impostors.has_header else None, bool(other))
    attacks = _drop_attacks(pairs)
    if impostors:
        _name_columns(impostors, pairs, only_genuine=False)
        attacks += _drop_attacks(impostors)
        _append(pairs, impostors)
    _rename_bobs_columns(pairs)
    return pairs, attacks


def is_bookkeeping(column: str) -> bool:
    """Whether a pair file's column has a known use, or no name to ask for it by."""
    known = (*PAIRS.required, *PAIRS.others, "block")
    known += tuple(side + name for side in BOB_SIDES for name in BOB_NAMES)
    return column.lower() in known or column.isdigit() or bool(ATTACK.fullmatch(column))


def _name_columns(table: UserTable, like: UserTable | None, only_genuine: bool) -> None:
    """A file without a header has the columns of the one it is `like`, or is known by its shape."""
    if table.has_header or table.renamed:
        return
    sample = table.frame.iloc[:: 1 + len(table) // SAMPLE_ROWS].astype("str")
    columns = [sample[name].str.strip() for name in sample]
    if like and like.frame.shape[1] == len(columns):
        table.frame.columns = like.frame.columns
    else:
        table.frame.columns = _usual_names(table.path, columns, only_genuine)
    if unused := ", ".join(filter(str.isdigit, table.frame)):
        table.warn(f"it has no header, and column {unused} is not used. {BY_PLACES}")
    if len(columns) == 1 and columns[0].str.contains(",", regex=False).any():
        table.warn("its commas are read as decimal marks, not as separators.")


def _usual_names(path: Input, columns: list[pd.Series], only_genuine: bool) -> Sequence[str]:
    """A column that cannot be told keeps its place as its name."""
    width = len(columns)
    if width == 1:
        return ["score"]
    words = [label_words(column) for column in columns]
    labels = [place for place in range(width) if words[place].isin(GENUINE + IMPOSTOR).all()]
    others = [place for place in range(width) if place not in labels]
    numeric = [place for place in others if columns[place].str.fullmatch(NUMBER).mean() >= 0.5]
    # Whole numbers before the last column, or as one of two beside a label, are ids.
    last = None if width == 3 and labels else width - 1
    scores = [p for p in numeric if p == last or columns[p].str.fullmatch(FRACTION).any()]
    scores = scores or [place for place in numeric if columns[place].str.contains("[.,]").any()]
    names = [str(place + 1) for place in range(width)]
    # pyeer's files end on the score, whatever is before it.
    for name, places in (("label", labels), ("score", scores[-1:] if only_genuine else scores)):
        if len(places) > 1:
            _refuse_layouts(path, f"the {name} could be column {places[0] + 1} or {places[-1] + 1}")
        if places:
            names[places[0]] = name

    are_files = columns[0].str.lower().str.endswith(IMAGE_ENDINGS).any()
    sides = [place for place in others if place not in scores]
    if width in COLUMN_FILES and names[-1] == "score" and not are_files:
        same = columns[0] == columns[COLUMN_FILES[width].index("id2")]
        if same.all() if only_genuine else not labels:
            return COLUMN_FILES[width]
        if same.any() and not only_genuine:  # what looks like a label may be bob's model or probe
            sides = [0, COLUMN_FILES[width].index("id2")]
    if len(sides) == 2:
        one, other = sides
        same = columns[one] == columns[other]
        genuine = words[labels[0]].isin(GENUINE) if labels else only_genuine
        are_people = same.any() and (same == genuine).all()
        if labels and scores and same.any() and not (are_people or are_files):
            _refuse_layouts(path, f"columns {one + 1} and {other + 1} could be images or people")
        names[one], names[other] = ("id1", "id2") if are_people else ("image1", "image2")
    return names


def _refuse_layouts(path: Input, doubt: str) -> NoReturn:
    raise FaceparityError(f"{path} has no header, and {doubt}. Give each pair a row. {BY_PLACES}")


def _append(genuine: UserTable, impostors: UserTable) -> None:
    """Put the impostors below the genuine pairs, with the columns that both have."""
    count = len(genuine) + len(impostors)
    table_files.limit_rows(impostors.path, count)
    genuine.warnings += impostors.warnings
    for kind, table, other in (("genuine", genuine, impostors), ("impostor", impostors, genuine)):
        if table.has("label"):
            wrong = table.labels() != (table is genuine)
            table.refuse("label", wrong, f"is in the file of {kind} pairs. Move the row.")
        if table.has("score"):
            other.column("score")  # raises if it is not there
        if lone := [n for n in table.frame if not other.has(n) and n.lower() != "label"]:
            genuine.warnings.append(f"Only {table.path} has {', '.join(lone)}, which is not used.")
    shared = [name for name in genuine.frame if impostors.has(name) and name.lower() != "label"]
    columns = {name: _stacked(genuine, impostors, name) for name in shared}
    is_genuine = np.arange(count) < len(genuine)
    columns["label"] = pd.Categorical.from_codes(is_genuine.astype(np.int8), ["0", "1"])
    lines = genuine.frame.index.append(impostors.frame.index)
    genuine.continued = len(genuine), impostors.path
    genuine.renamed = {*genuine.renamed, *impostors.renamed}
    genuine.frame = pd.DataFrame(columns, copy=False).set_axis(lines)


def _stacked(genuine: UserTable, impostors: UserTable, name: str) -> pd.Series:
    """A column of both files, of which one may have had its numbers retyped."""
    parts, respelt = [genuine.column(name), impostors.column(name)], Respelt()
    if SIDE_OF_A_PAIR.fullmatch(name) and not any(part.dtype.kind == "f" for part in parts):
        respelt = retyped_numbers(*(pd.Index(part.unique(), "str") for part in parts))
        genuine.warnings += matched(respelt, f"{genuine.path} and {impostors.path}, {name}")
    if respelt or parts[0].dtype.name != parts[1].dtype.name:
        parts = [renamed(part.astype("str"), respelt) for part in parts]
    elif isinstance(parts[0].dtype, pd.CategoricalDtype):
        return pd.Series(union_categoricals(parts))
    return pd.concat(parts, ignore_index=True)


def _drop_attacks(pairs: UserTable) -> int:
    """Returns the number of presentation attacks. Each has the id of the person whom it imitates,
    but is no genuine pair."""
    count = len(pairs)
    for name in filter(ATTACK.fullmatch, pairs.frame):
        kinds = pairs.coded(name, lambda words: words.str.lower(), required=False)
        attacks = kinds[kinds.notna() & ~kinds.isin([*NO_ATTACK, *map(str.lower, pairs.missing)])]
        if len(attacks) == len(pairs):
            problem = f"by its column {name!r}, every row is a presentation attack"
            remedy = "Give ordinary genuine and impostor pairs, with that column empty."
            raise FaceparityError(f"{pairs.path}: {problem}. {remedy}")
        if len(attacks):
            found = f"{len(attacks):,} rows are presentation attacks by their {name}"
            pairs.warn(f"{found}, such as {attacks.iloc[0]!r}, and are left out.")
            pairs.frame = without_lines(pairs.frame, pairs.frame.index[attacks.index])
    return count - len(pairs)


def _rename_bobs_columns(pairs: UserTable) -> None:
    """`bio_ref_A` and `probe_A` become `A1` and `A2`, and any two that name the images `image1`
    and `image2`."""
    stems = [name.lower().removeprefix("probe_") for name in pairs.frame]
    stems = [stem for stem in stems if pairs.has(*(side + stem for side in BOB_SIDES))]
    if "subject_id" in stems and not pairs.has("image1"):
        for stem in set(stems) - {*BOB_NAMES, "attack_type"}:
            pairs.frame = _as_sides(pairs.frame, stem, stem.replace("subject_id", "id"))
    offered = [stem for stem in BOB_NAMES if stem in stems]
    if offered and pairs.has("id1", "id2") and not pairs.has_a_side("image"):
        named = (replace(pairs, frame=_as_sides(pairs.frame, stem, "image")) for stem in offered)
        if chosen := next(filter(_names_images, named), None):
            pairs.frame = chosen.frame
        else:
            unseen = "a repeated pair or an image against itself cannot be seen"
            pairs.warn(f"its {offered[0]} does not tell the images apart, so {unseen}.")


def _as_sides(frame: pd.DataFrame, theirs: str, ours: str) -> pd.DataFrame:
    headers = {side + theirs: f"{ours}{number}" for number, side in enumerate(BOB_SIDES, 1)}
    return frame.rename(columns=lambda name: headers.get(name.lower(), name))


def _names_images(pairs: UserTable) -> bool:
    """Not so if references and probes are each numbered from 1, or are called as their person."""
    names = (pairs.coded(column, required=False) for column in ("image1", "image2"))
    people = pairs.sides(pairs.people, "id")
    sides = [pd.DataFrame({"image": n, "id": p}) for n, p in zip(names, people, strict=True)]
    owners = pd.concat(side.drop_duplicates().astype("str") for side in sides).drop_duplicates()
    if owners.image.isna().any() or not owners.image.is_unique or owners.id.is_unique:
        return False
    # Many rows that share their two names, and yet differ, are of different images.
    repeats = pairs.frame.duplicated(["image1", "image2"]).sum()
    return not repeats or repeats - pairs.frame.duplicated().sum() <= len(pairs) / 10
