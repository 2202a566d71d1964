"""The files of images: those that a data set names, and those in a folder of photographs."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from faceparity.arrays import Ints
from faceparity.data.dataset import Input, Source, outermost
from faceparity.data.names import matched, some, spelling
from faceparity.data.user_tables import IMAGES, UserTable, open_table
from faceparity.errors import FaceparityError
from faceparity.files import IMAGE_ENDINGS, list_files, walk
from faceparity.storage import read_table

WINDOWS_DRIVE = re.compile("[A-Za-z]:/")
CLUTTER = ("thumbs.db", "desktop.ini", "ehthumbs.db", "icon\r")
THUMBNAILS = "@eaDir/"

Comparisons = list[Callable[[str], str]]


def below(table: pd.DataFrame, root: Path) -> pd.DataFrame:
    """A table of files to store, by their paths below the root, so that a data set can be moved."""
    return table.assign(file=_whole(table.file, Path()).str.removeprefix(f"{root.absolute()}/"))


def read_locations(path: Path, root: Path) -> pd.DataFrame:
    """The table with a whole path in `file`, or "" where the image is missing."""
    table = read_table(path)
    return table.assign(file=_whole(table.file.astype("str"), root))


def aligned_faces(
    tables: Sequence[Sequence[Path]], crops: Sequence[Path], roots: Sequence[Path]
) -> Iterator[pd.DataFrame]:
    """For each data set, where its aligned faces are: in packs of crops, or under its root."""
    packs = {pack.with_suffix(".parquet"): str(pack) for pack in crops}
    for shards, root in zip(tables, roots, strict=True):
        parts = [read_locations(shard, root) for shard in shards]
        for shard, part in zip(shards, parts, strict=True):
            if shard in packs:
                part["file"] = part.file.where(part.file == "", packs[shard])
        yield pd.concat(parts)


def _whole(files: pd.Series, root: Path) -> pd.Series:
    return files.where((files == "") | files.str.startswith("/"), f"{root.absolute()}/" + files)


def locate(names: Sequence[str], root: Path, preferred: str = "") -> list[str]:
    """Each image's path, or "" where there is no such file.

    The images may all lie in one folder anywhere below the root, as archives unpack that way.
    A name that no file has finds the one that differs only in its image ending.
    """
    files = list_files(root, IMAGE_ENDINGS)
    relative = _relative(names, root)
    folders = _likely_folders(relative, files, preferred)
    if not folders:
        problem = f"None of the images, such as {names[0]!r}, is under {root}"
        raise FaceparityError(f"{problem}. Correct `root`; image names are paths below it.")
    if len(folders) > 1:
        both = f"Both {root / folders[0]} and {root / folders[1]} hold the images"
        raise FaceparityError(f"{both}. Keep one under the root, or make it the root.")
    wanted = [[_composed(folders[0] + name)] for name in relative]
    paths = [""] * len(names)
    for row, fitting in _matches(wanted, files, [_lower_ending, _stem], whole=True):
        fitting = [file for file in fitting if [_composed(file)] == wanted[row]][-1:] or fitting
        if len(fitting) > 1:
            both = f"both {root / fitting[0]} and {root / fitting[1]} could be that image"
            raise FaceparityError(f"There is no {root / wanted[row][0]}, and {both}. Remove one.")
        paths[row] = str(root / fitting[0])
    return paths


def _relative(names: Sequence[str], root: Path) -> list[str]:
    """Full paths as relative ones. Those from a Windows drive lose the folder that they share."""
    inside = root.absolute().as_posix() + "/"
    relative = [name.removeprefix(inside) for name in names]
    if not all(map(WINDOWS_DRIVE.match, relative)):
        return relative
    shared = posixpath.commonpath([posixpath.dirname(name) for name in relative])
    return [name.removeprefix(shared + "/") for name in relative]


def _likely_folders(names: Sequence[str], files: Sequence[str], preferred: str) -> list[str]:
    folders = _fullest(map(_stem, names), map(_stem, files))
    folders = [f for f in folders if preferred in PurePosixPath(f).parts] or folders
    if len(folders) > 1:  # the originals come before a converted copy
        folders = _fullest(map(_lower_ending, names), map(_lower_ending, files), folders) or folders
    return [""] if "" in folders else outermost(folders)


def _fullest(names: Iterable[str], files: Iterable[str], among: Sequence[str] = ()) -> list[str]:
    """The folder with the most names below it, and any with half as many: a guess between those
    could pick the wrong crops."""
    wanted = set(names)
    counts = Counter(f.removesuffix(tail) for f in set(files) for tail in {*_tails(f)} & wanted)
    most = max((counts[folder] for folder in among or counts), default=0)
    return [folder for folder in among or sorted(counts) if 2 * counts[folder] > most]


def _matches(
    spellings: list[list[str]], on_disk: list[str], comparisons: Comparisons, *, whole: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Each row of spellings that fits names on disk, with those names.

    A looser comparison gets only the rows and the names that are left. Unless it must be `whole`,
    a spelling may be just the tail of a name.
    """
    rows: Sequence[int] = range(len(spellings))
    for comparable in comparisons:
        if not rows:
            return
        by_tail = defaultdict(list)
        for name in on_disk:
            for tail in [comparable(name)] if whole else _tails(comparable(name)):
                by_tail[tail].append(name)
        unmatched, taken = [], set()
        for row in rows:
            wanted = next((s for s in map(comparable, spellings[row]) if s in by_tail), None)
            if wanted is None:
                unmatched.append(row)
                continue
            fitting = by_tail[wanted]
            if len(fitting) > 1:
                fitting = [name for name in fitting if comparable(name) == wanted] or fitting
            taken.update(fitting)
            yield row, fitting
        rows = unmatched
        on_disk = [name for name in on_disk if name not in taken]


def _tails(path: str) -> list[str]:
    """The path, and then ever less of its start."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _lower_ending(name: str) -> str:
    stem, dot, ending = _composed(name).rpartition(".")
    return stem + dot + ending.lower()


def _stem(name: str) -> str:
    name = _lower_ending(name)
    return name.rpartition(".")[0] + "." if name.endswith(IMAGE_ENDINGS) else name


def _loose_stem(name: str) -> str:
    stem = name.rpartition(".")[0] if name.lower().endswith(IMAGE_ENDINGS) else name
    return "/".join(map(spelling, stem.split("/")))


def image_table(
    folder: Path, table: Input | None, columns: Mapping[str, str], missing: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """A folder's photographs, and warnings: `image` as a path below it, `identity`, and the other
    columns of a user's table of people or photographs.

    A photograph that the table lacks is kept, with empty columns, if its subfolder tells who it is.
    """
    names, warnings = _photographs(folder, table)
    images = pd.DataFrame({"image": pd.array(names, "str")})
    listed = open_table(table, IMAGES, Source(columns=columns, missing=missing)) if table else None
    for ours, theirs in columns.items():
        if listed is None or ours not in listed.renamed:
            raise FaceparityError(f"--columns {ours}={theirs}: no table of images has {theirs!r}.")
    if listed is None:
        images["identity"] = _subfolders(names)
    else:
        if listed.has("image"):
            rows = _rows_of_photographs(listed, images.image, folder)
            images["identity"] = _people_by_image(listed, rows, names)
        else:
            images["identity"] = _subfolders(names, listed)
            rows = listed.rows_of_people(images.identity, folder)
        warnings += listed.warnings
        for name in listed.frame:
            if name.casefold() not in IMAGES.required:
                values = listed.without_missing(listed.text(name, required=False))
                images[name] = values.array.take(rows, allow_fill=True)

    nobody = images.image[images.identity.isna()]
    remedy = "Put each person's in a subfolder, or list `image` and `identity` in --images."
    if len(nobody) == len(images):
        raise FaceparityError(f"The photographs in {folder} have no identity. {remedy}")
    if len(nobody) and not (listed and listed.has("image", "identity")):
        problem = f"{len(nobody):,} photographs in {folder} are in no person's subfolder"
        raise FaceparityError(f"{problem}: {some(nobody)}. {remedy}")
    if len(nobody):
        problem = f"{len(nobody):,} photographs are left out, as nothing tells who they show"
        warnings.append(f"{problem}: {some(nobody)}.")
    return images.drop(nobody.index).reset_index(drop=True), warnings


def _photographs(folder: Path, table: Input | None) -> tuple[list[str], list[str]]:
    if not folder.is_dir():
        raise FaceparityError(f"There is no folder {folder}.")
    names, others = [], []
    for name, entry in walk(folder):
        if THUMBNAILS in name or entry.name.lower() in CLUTTER:
            continue
        if name.lower().endswith(IMAGE_ENDINGS):
            if re.search("[\ud800-\udfff\\\\]", name):
                raise FaceparityError(f"Rename {name!a} in {folder}: a table cannot hold its name.")
            names.append(_composed(name))
        elif not (table and table.name == entry.name):
            others.append(name)
    if not names:
        raise FaceparityError(f"{folder} holds no photographs, such as .jpg or .png files.")
    skipped = f"{len(others):,} files in {folder} are not photographs: {some(others)}."
    return sorted(names), [skipped] if others else []


def _subfolders(names: Sequence[str], people: UserTable | None = None) -> pd.Series:
    """Each photograph's folder at the people's depth: the one with the most names from the table,
    or else the first at which the photographs part."""
    parents = _parents(names)
    if parents.isna().all():
        return parents
    folders = parents.str.split("/", expand=True)
    depth = next((d for d in folders if folders[d].nunique() > 1), folders.columns[-1])
    if people:
        listed = set(map(spelling, people.people("identity").unique()))
        counts = [len(listed & set(map(spelling, folders[d].dropna()))) for d in folders]
        depth = int(np.argmax(counts)) if any(counts) else depth
    elif depth + 1 in folders and folders[depth + 1].notna().all():
        # Sessions below people repeat their names; people below groups do not.
        inner = folders[[depth, depth + 1]].drop_duplicates()
        if inner[depth + 1].is_unique and len(inner) > 2 * inner[depth].nunique():
            either = f"{folders.at[0, depth]!r} or {folders.at[0, depth + 1]!r}"
            remedy = "List the people under `identity` in a table, and give it as --images."
            raise FaceparityError(f"In {names[0]!r}, the person could be {either}. {remedy}")
    return folders[depth]


def _parents(names: Sequence[str]) -> pd.Series:
    return pd.Series([name.rpartition("/")[0] or None for name in names], dtype="str")


def _people_by_image(table: UserTable, rows: Ints, names: Sequence[str]) -> pd.Series:
    """A photograph without a row shows the person of its folder, if folders do stand for people."""
    if not table.has("identity"):
        return _subfolders(names)
    identity = pd.Series(table.people("identity").astype("str").array.take(rows, allow_fill=True))
    people = identity.groupby(_parents(names))
    if (people.nunique() > 1).any() or (people.count() > 0).sum() < 2:
        return identity
    return identity.fillna(people.transform("first"))


def _spellings_of_images(table: UserTable, folder: Path) -> list[list[str]]:
    """For each row, the names that its photograph may have, the likeliest first."""
    top, spellings = folder.resolve().name, []
    for name in table.image_names("image"):
        # A name may start with folders that are not below ours, but a path keeps its last folder.
        is_at_top = name.rpartition("/")[0].rpartition("/")[2] == top
        spellings.append(_tails(name) if is_at_top else _tails(name)[: max(1, name.count("/"))])
    if table.has("identity"):
        for names, person in zip(spellings, table.people("identity").astype("str"), strict=True):
            names.insert(0, f"{person}/{names[0]}")
    return spellings


def _rows_of_photographs(table: UserTable, names: pd.Series, folder: Path) -> Ints:
    """The table's row for each photograph, or -1."""
    spellings = _spellings_of_images(table, folder)
    row_of, respelt = {}, {}
    comparisons: Comparisons = [str, str.casefold, _loose_stem]
    for row, (name, *rivals) in _matches(spellings, names.tolist(), comparisons):
        typed = spellings[row][-1]
        if rivals:
            table.fail(row, f"image {typed!r} could be {name!r} or {rivals[0]!r}. Add its folder.")
        if name in row_of:
            table.fail(row, f"{name!r} is listed twice. Keep one row for it.")
        row_of[name] = row
        if not name.endswith(typed):
            respelt[typed] = name
    rows = np.array([row_of.get(name, -1) for name in names])
    table.warnings.extend(matched(respelt, table.path))
    table.account_for("photographs", table.image_names("image"), names, rows, folder)
    return rows
