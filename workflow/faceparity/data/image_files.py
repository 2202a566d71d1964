"""The files of a data set's images."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from faceparity.data.dataset import Input, Source, outermost
from faceparity.data.table_files import IMAGES, open_table
from faceparity.data.user_tables import UserTable
from faceparity.errors import FaceparityError
from faceparity.files import IMAGE_ENDINGS, list_files, walk
from faceparity.storage import read_table

# Find the file of each image that a data set names.

WINDOWS_DRIVE = re.compile("[A-Za-z]:/")


def _comparable(name: str) -> str:
    stem, dot, ending = unicodedata.normalize("NFC", name).rpartition(".")
    return stem + dot + ending.lower()


def _stem(name: str) -> str:
    """A comparable name without its image ending."""
    return name.rpartition(".")[0] + "." if name.endswith(IMAGE_ENDINGS) else name


def _below(names: Sequence[str], root: Path) -> list[str]:
    """Full paths as relative ones. Those from a Windows drive lose the folder that they share."""
    inside = root.absolute().as_posix() + "/"
    relative = [name.removeprefix(inside) for name in names]
    if not all(map(WINDOWS_DRIVE.match, relative)):
        return relative
    shared = posixpath.commonpath([posixpath.dirname(name) for name in relative])
    return [name.removeprefix(shared + "/") for name in relative]


def locate(names: Sequence[str], root: Path, preferred: str = "") -> list[str]:
    """Each image's path, or "" where there is no such file.

    The images may all lie in one folder anywhere below the root, as archives unpack that way.
    A name that no file has finds the one that differs only in its image ending.
    """
    listed = list_files(root, IMAGE_ENDINGS)
    below = _below(names, root)
    folders = _likely_folders(below, listed, preferred)
    if not folders:
        raise FaceparityError(
            f"None of the images, such as {names[0]!r}, is under {root}. Correct the data set's "
            "`root`; image names are paths below it."
        )
    if len(folders) > 1:
        raise FaceparityError(
            f"Both {root / folders[0]} and {root / folders[1]} hold the images. Keep one under "
            "the root, or make it the root."
        )
    wanted = [unicodedata.normalize("NFC", folders[0] + name) for name in below]
    return [str(root / path) if path else "" for path in _match(wanted, listed, root)]


def _count_by_folder(names: Iterable[str], files: Iterable[str]) -> Counter[str]:
    """How many of the names lie below each folder."""
    by_file_name = defaultdict(list)
    for name in set(names):
        by_file_name[name.rpartition("/")[2]].append(name)
    counts: Counter[str] = Counter()
    for path in set(files):
        for name in by_file_name.get(path.rpartition("/")[2], ()):
            if f"/{path}".endswith(f"/{name}"):
                counts[path.removesuffix(name)] += 1
    return counts


def _rivals(folders: Sequence[str], counts: Counter[str]) -> list[str]:
    """Any folder with half as many as the fullest is one: a guess could pick the wrong crops."""
    most = max((counts[folder] for folder in folders), default=0)
    return [folder for folder in folders if 2 * counts[folder] > most]


def _likely_folders(names: Sequence[str], listed: Sequence[str], preferred: str) -> list[str]:
    wanted = [_comparable(name) for name in names]
    files = [_comparable(name) for name in listed]
    counts = _count_by_folder(map(_stem, wanted), map(_stem, files))
    folders = _rivals(sorted(counts), counts)
    folders = [f for f in folders if preferred in PurePosixPath(f).parts] or folders
    if len(folders) > 1:  # the originals come before a converted copy
        folders = _rivals(folders, _count_by_folder(wanted, files)) or folders
    return [""] if "" in folders else outermost(folders)


def _match(names: Sequence[str], listed: Sequence[str], root: Path) -> list[str]:
    exact = {unicodedata.normalize("NFC", path): path for path in listed}
    missing = {name for name in names if name not in exact}
    if not missing:
        return [exact[name] for name in names]
    by_stem = defaultdict(list)
    for path in listed:
        by_stem[_stem(_comparable(path))].append(path)
    named = {_comparable(name) for name in names}
    for name in sorted(missing):
        comparable = _comparable(name)
        similar = by_stem.get(_stem(comparable), [])
        fitting = [path for path in similar if _comparable(path) == comparable]
        # Where 1.jpg and 1.png are both named they are two images, and neither replaces the other.
        fitting = fitting or [path for path in similar if _comparable(path) not in named]
        if len(fitting) > 1:
            raise FaceparityError(
                f"There is no {root / name}, and both {root / fitting[0]} and "
                f"{root / fitting[1]} could be that image. Remove one."
            )
        exact[name] = fitting[0] if fitting else ""
    return [exact[name] for name in names]


# The image table of a folder of photographs, with what a user's table says of them.

CLUTTER = ("thumbs.db", "desktop.ini", "ehthumbs.db", "icon\r")
THUMBNAILS = "@eaDir/"
NO_ROW = -1


def image_table(
    folder: Path, table: Input | None, columns: Mapping[str, str], missing: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """`image` as a path below the folder, `identity` and the table's other columns; and warnings.

    A photograph that the table lacks is kept, with empty columns, if its subfolder tells who it is.
    """
    names, warnings = _photographs(folder, table)
    images = pd.DataFrame({"image": pd.array(names, "str")})
    given = None
    if table:
        given = open_table(table, IMAGES, Source(folder, columns=columns, missing=missing))
        warnings += given.warnings
    for ours, theirs in columns.items():
        if given is None or ours not in given.renamed:
            raise FaceparityError(f"--columns {ours}={theirs}: no table of images has {theirs!r}.")
    if given and given.has("image"):
        rows = _rows_by_image(given, names, folder, warnings)
        if given.has("identity"):
            people = given.text("identity").array.take(rows, allow_fill=True)
            images["identity"] = _extended(pd.Series(people), names)
        else:
            images["identity"] = _subfolders(names)
    else:
        images["identity"] = _subfolders(names, given)
        rows = _rows_by_person(given, images.identity, folder, warnings) if given else np.empty(0)
    for name in given.frame if given else ():
        if given and name.casefold() not in ("image", "identity"):
            values = given.text(name, required=False)
            images[name] = values.mask(given.is_missing(values)).array.take(rows, allow_fill=True)

    nobody = images.identity.isna()
    if nobody.all():
        raise FaceparityError(
            f"The photographs in {folder}, such as {names[0]!r}, have no identity. Put each "
            "person's in a subfolder, or give a table with `image` and `identity` as --images."
        )
    if nobody.any() and not (given and given.has("image", "identity")):
        raise FaceparityError(
            f"{nobody.sum():,} photographs in {folder} are in no person's subfolder: "
            f"{_some(images.image[nobody])}. Move them, or give a table with `image` and "
            "`identity` as --images."
        )
    if nobody.any():
        warnings.append(
            f"{nobody.sum():,} photographs are left out, as nothing tells who they show: "
            f"{_some(images.image[nobody])}."
        )
    return images[~nobody].reset_index(drop=True), warnings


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
            names.append(unicodedata.normalize("NFC", name))
        elif not (table and table.name == entry.name):
            others.append(name)
    if not names:
        raise FaceparityError(f"{folder} holds no photographs, such as .jpg or .png files.")
    skipped = f"{len(others):,} files in {folder} are not photographs: {_some(others)}."
    return sorted(names), [skipped] if others else []


def _subfolders(names: Sequence[str], people: UserTable | None = None) -> pd.Series:
    """Each photograph's folder at the people's depth: the one with the most names from the table,
    or else the first at which the photographs part."""
    parents = pd.Series([name.rpartition("/")[0] or None for name in names], dtype="str")
    if parents.isna().all():
        return parents
    folders = parents.str.split("/", expand=True)
    depth = next((d for d in folders if folders[d].nunique() > 1), folders.columns[-1])
    if people:
        listed = set(map(_loosely, people.text("identity")))
        found = [len(listed & set(map(_loosely, folders[d].dropna()))) for d in folders]
        depth = int(np.argmax(found)) if any(found) else depth
    elif depth + 1 in folders and folders[depth + 1].notna().all():
        # Sessions below people repeat their names; people below groups do not.
        inner = folders[[depth, depth + 1]].drop_duplicates()
        if inner[depth + 1].is_unique and len(inner) > 2 * inner[depth].nunique():
            raise FaceparityError(
                f"In {names[0]!r}, the person could be {folders.at[0, depth]!r} or "
                f"{folders.at[0, depth + 1]!r}. List the people under `identity` in a table, and "
                "give it as --images."
            )
    return folders[depth]


def _extended(identity: pd.Series, names: Sequence[str]) -> pd.Series:
    """A photograph without a row shows the person of its folder, if folders do stand for people."""
    folder = pd.Series([name.rpartition("/")[0] or None for name in names], dtype="str")
    people = identity.groupby(folder)
    if (people.nunique() > 1).any() or (people.count() > 0).sum() < 2:
        return identity
    return identity.fillna(people.transform("first"))


def _loosely(name: str) -> str:
    """A spreadsheet turns 007 into 7, and people type names in any case, or with spaces for _."""
    return re.sub(r"[_\s]", " ", re.sub(r"^0+(?=[0-9]+$)", "", name.strip())).casefold()


def _bare(name: str) -> str:
    stem = name.rpartition(".")[0] if name.lower().endswith(IMAGE_ENDINGS) else name
    return "/".join(map(_loosely, stem.split("/")))


def _endings(path: str) -> list[str]:
    """The path, and then ever less of its start."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _rows_by_person(
    table: UserTable, identity: pd.Series, folder: Path, warnings: list[str]
) -> np.ndarray:
    listed = table.text("identity")
    table.refuse_repeats("identity", listed)
    people = identity.dropna().unique().tolist()
    row_of = _matched(table, "identity", [[name] for name in listed], people, [str, _loosely])
    _compare_sides(table, listed, people, row_of, "people", folder, warnings)
    return identity.map(row_of).fillna(NO_ROW).to_numpy(int)


def _rows_by_image(
    table: UserTable, names: list[str], folder: Path, warnings: list[str]
) -> np.ndarray:
    listed = table.image_names("image").astype("str")
    # A name may start with folders that are not below ours, but a path keeps its last folder.
    spellings = [_endings(name)[: max(1, name.count("/"))] for name in listed]
    for row, name in enumerate(listed):
        if name.rpartition("/")[0].rpartition("/")[2] == folder.resolve().name:
            spellings[row] = _endings(name)
    if table.has("identity"):
        for row, person in enumerate(table.text("identity")):
            spellings[row].insert(0, f"{person}/{listed[row]}")
    row_of = _matched(table, "image", spellings, names, [str, str.casefold, _bare])
    _compare_sides(table, listed, names, row_of, "photographs", folder, warnings)
    return np.array([row_of.get(name, NO_ROW) for name in names])


def _matched(
    table: UserTable,
    column: str,
    spellings: list[list[str]],
    on_disk: list[str],
    comparisons: list[Callable[[str], str]],
) -> dict[str, int]:
    """The row of each name on disk that has one. A looser comparison gets only what is left."""
    row_of: dict[str, int] = {}
    for comparable in comparisons:
        by_ending = defaultdict(list)
        for name in on_disk:
            if name not in row_of:
                for ending in _endings(comparable(name)):
                    by_ending[ending].append(name)
        for row in sorted(set(range(len(spellings))) - set(row_of.values())):
            wanted = next((s for s in map(comparable, spellings[row]) if s in by_ending), None)
            if wanted is None:
                continue
            found = [name for name in by_ending[wanted] if comparable(name) == wanted]
            found = found or by_ending[wanted]
            typed = f"{column} {spellings[row][-1]!r}"
            if len(found) > 1:
                table.fail(row, f"{typed} could be {found[0]!r} or {found[1]!r}. Write it in full.")
            if found[0] in row_of:
                table.fail(row, f"{found[0]!r} is listed twice. Keep one row for it.")
            row_of[found[0]] = row
    return row_of


def _compare_sides(
    table: UserTable,
    listed: pd.Series,
    on_disk: list[str],
    row_of: dict[str, int],
    what: str,
    folder: Path,
    warnings: list[str],
) -> None:
    if not row_of:
        raise FaceparityError(
            f"{table.path} names none of the {what} in {folder}: it has {_some(listed)}, and the "
            f"folder has {_some(on_disk)}. Use the same names."
        )
    if unlisted := [name for name in on_disk if name not in row_of]:
        warnings.append(
            f"{len(unlisted):,} {what} in {folder} have no row in {table.path}, so their groups "
            f"are unknown: {_some(unlisted)}."
        )
    if len(absent := listed.drop(list(row_of.values()))):
        warnings.append(
            f"{len(absent):,} {what} in {table.path} are not in {folder}: {_some(absent)}."
        )


def _some(names: Iterable[str]) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:3]) + (" and others" if len(shown) > 3 else "")


# Tables of where images are. They store paths below the root, so a data set can be moved.


def below(table: pd.DataFrame, root: Path) -> pd.DataFrame:
    """The table to store. A file outside the root keeps its whole path."""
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
        parts = []
        for shard in shards:
            if shard in packs:
                table = read_table(shard)
                parts.append(table.assign(file=table.file.where(table.file == "", packs[shard])))
            else:
                parts.append(read_locations(shard, root))
        yield pd.concat(parts)


def _whole(files: pd.Series, root: Path) -> pd.Series:
    return files.where((files == "") | files.str.startswith("/"), f"{root.absolute()}/" + files)
