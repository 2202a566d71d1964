"""One table of pairs from a user's files: named without a header, joined, and without attacks."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from faceparity.datasets.dataset import Source
from faceparity.datasets.layout import NUMBER
from faceparity.datasets.opening import PAIRS, open_table
from faceparity.datasets.table_files import limit_rows
from faceparity.datasets.user_tables import GENUINE, IMPOSTOR, NOT_A_NUMBER, UserTable
from faceparity.errors import FaceparityError
from faceparity.store.files import IMAGE_ENDINGS

BOB = ("bio_ref_", "probe_")
BOB_BOOKKEEPING = ("key", "template_id", "reference_id", "path", "id", "attack_type")
COLUMN_FILES = {4: ["id1", "id2", "probe", "score"], 5: ["id1", "model", "id2", "probe", "score"]}
ATTACK = re.compile(r"(probe_|bio_ref_)?(attack[_ ]type|is_attack|is_spoof)", re.I)
NO_ATTACK = (*NOT_A_NUMBER, "none", "-", "0", "false", "no", "real", "live", "licit", "genuine")
NO_ATTACK += ("impostor", "bonafide", "bona fide", "bona-fide", "bona_fide")
SAMPLE_ROWS = 10_000


def open_pairs(path: Path, source: Source) -> UserTable:
    pairs = open_table(path, PAIRS, source)
    if source.impostors is None:
        return _from_bob(_without_attacks(_named(pairs)))
    impostors = open_table(source.impostors, PAIRS, source)
    if path.samefile(source.impostors):
        raise FaceparityError(f"{path} is given as both the genuine and the impostor pairs.")
    pairs = _named(pairs, impostors if impostors.has_header else None, only_genuine=True)
    impostors = _named(impostors, pairs)
    return _from_bob(_joined(_without_attacks(pairs), _without_attacks(impostors)))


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
        names = _usual_names(columns, only_genuine=only_genuine)
    warnings = list(table.warnings)
    if unused := [name for name in names if name.isdigit()]:
        warnings.append(
            f"{table.path} has no header, and column {', '.join(unused)} is not used. Name "
            "columns by their places, as in --columns id1=1,id2=2,score=3."
        )
    if len(columns) == 1 and columns[0].str.contains(",", regex=False).any():
        warnings.append(f"{table.path}: its commas are read as decimal marks, not as separators.")
    return replace(table, frame=table.frame.set_axis(names, axis=1), warnings=warnings)


def _usual_names(columns: list[pd.Series], *, only_genuine: bool) -> list[str]:
    """A column that cannot be told keeps its place as its name."""
    width = len(columns)
    if width == 1:
        return ["score"]
    labels = [p for p in range(width) if columns[p].str.lower().isin(GENUINE + IMPOSTOR).all()]
    numeric = [p for p in range(width) if columns[p].str.fullmatch(NUMBER).mean() >= 0.5]
    if width in COLUMN_FILES and width - 1 in numeric:
        same = columns[0] == columns[COLUMN_FILES[width].index("id2")]
        are_people = same.any() and not columns[0].str.lower().str.endswith(IMAGE_ENDINGS).any()
        if same.all() if only_genuine else are_people or not labels:
            return COLUMN_FILES[width]

    names = [str(place + 1) for place in range(width)]
    numeric = [place for place in numeric if place not in labels]
    fractional = [place for place in numeric if columns[place].str.contains("[.,]").any()]
    # Whole numbers before the last column, or as one of two beside a label, are ids.
    ends_on_score = width - 1 in numeric and not (width == 3 and labels)
    if ends_on_score or fractional:
        names[width - 1 if ends_on_score else fractional[-1]] = "score"
    if labels:
        names[labels[-1]] = "label"
    sides = [place for place in range(width) if names[place].isdigit() and place not in fractional]
    if len(sides) == 2:
        genuine = columns[labels[-1]].str.lower().isin(GENUINE) if labels else only_genuine
        same = columns[sides[0]] == columns[sides[1]]
        stem = "id" if same.any() and (same == genuine).all() else "image"
        names[sides[0]], names[sides[1]] = stem + "1", stem + "2"
    return names


def _joined(genuine: UserTable, impostors: UserTable) -> UserTable:
    """The genuine pairs and then the impostors, with the columns that both have."""
    limit_rows(impostors.path, len(genuine) + len(impostors))
    warnings = [*genuine.warnings, *impostors.warnings]
    for table, other in ((genuine, impostors), (impostors, genuine)):
        if table.has("label"):
            kind = "genuine" if table is genuine else "impostor"
            wrong = table.labels("label") != (table is genuine)
            table.refuse("label", wrong, f"is in the file of {kind} pairs. Move the row.")
        own = [name for name in table.frame if not other.has(name) and name.lower() != "label"]
        if "score" in map(str.lower, own):
            other.column("score")
        if own:
            warnings.append(f"Only {table.path} has {', '.join(own)}, so that is not used.")
    columns = {}
    for name in genuine.frame:
        if impostors.has(name) and name.lower() != "label":
            columns[name] = _stacked(genuine, impostors, name)
    is_genuine = np.arange(len(genuine) + len(impostors)) < len(genuine)
    columns["label"] = pd.Categorical.from_codes(is_genuine.astype(np.int8), ["0", "1"])
    lines = genuine.frame.index.append(impostors.frame.index)
    return replace(
        genuine,
        frame=pd.DataFrame(columns, copy=False).set_axis(lines),
        warnings=warnings,
        renamed={**genuine.renamed, **impostors.renamed},
        continued=(len(genuine), impostors.path),
    )


def _stacked(first: UserTable, second: UserTable, name: str) -> pd.Series:
    parts = [first.column(name), second.column(name)]
    if parts[0].dtype.name != parts[1].dtype.name:
        parts = [part.astype("str") for part in parts]
    elif isinstance(parts[0].dtype, pd.CategoricalDtype):
        return pd.Series(union_categoricals(parts))
    return pd.concat(parts, ignore_index=True)


def _without_attacks(pairs: UserTable) -> UserTable:
    """A presentation attack has the id of the person it imitates, but is no genuine pair."""
    for name in filter(ATTACK.fullmatch, pairs.frame):
        kinds = pairs.coded(name, required=False, tidy=lambda values: values.str.lower())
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
            pairs = pairs.without(pairs.frame.index[attacks])
            pairs = replace(pairs, warnings=[*pairs.warnings, warning])
    return pairs


def _from_bob(pairs: UserTable) -> UserTable:
    """`bio_ref_A` and `probe_A` become `A1` and `A2`."""
    if pairs.has("image1") or not pairs.has(*(prefix + "subject_id" for prefix in BOB)):
        return pairs
    names = {}
    for column in map(str.lower, pairs.frame):
        field = column.removeprefix(BOB[1])
        if pairs.has(*(prefix + field for prefix in BOB)) and field not in BOB_BOOKKEEPING:
            for side, prefix in enumerate(BOB, 1):
                names[prefix + field] = f"{field.replace('subject_id', 'id')}{side}"
    return replace(pairs, frame=pairs.frame.rename(columns=lambda n: names.get(n.lower(), n)))
