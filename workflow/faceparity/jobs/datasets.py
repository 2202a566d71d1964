"""The config's data sets: where their files are, and what their readers are told.

The keys here are digests that change when the files do. A training's version is made of them, so
a change in how they are computed needs a step in `upgrade`.
"""

import json
import os
import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from faceparity.config.registry import FORMATS, Format
from faceparity.config.schema import Config, DatasetEntry, Download, Study
from faceparity.errors import CONTROLS, FaceparityError
from faceparity.files import PACKS, Listing, Stamps, list_folder, sha256, stamp, stamps_digest
from faceparity.jobs.records import digest, write_json

Origin = Literal["drawn", "root", "archives", "downloads"]
IMAGES_PER_SHARD = 2_500
"""Fewer are not worth the seconds that a job takes to start."""
FIXED_SHARDS = ".shards"
"""In a data set's cache: the number of shards to keep to, unless the config sets one."""
USED_IMAGES = ".used-images"
"""In a data set's cache: which images its tables name, so that a stray one reruns nothing."""
LINKS = ".links"
"""In the cache: other names for users' files, where Snakemake would misread their own."""
NAMED_TABLES = {"images", "pairs", "impostors", "people", "reviewed"}
IMAGE_COLUMNS = ("image", "image1", "image2", "p1", "p2")
EMBEDDING_COLUMNS = ("image", "embedding")


class NoData(FaceparityError):
    """A data set is not on disk. A paper's study builds what it can without it."""


class DataSets:
    """Each folder is listed, and each table hashed, once and only if a job needs it."""

    def __init__(self, config: Config, cache_folder: Path) -> None:
        self.config, self.cache_folder = config, cache_folder
        self._list = cache(list_folder)
        self.content_of = cache(content_of)
        self.origin = cache(self._origin)
        self.image_listing = cache(self._image_listing)

    def entry(self, name: str) -> DatasetEntry:
        return self.config.dataset(name)

    def format(self, name: str) -> Format:
        return FORMATS[self.entry(name).format]

    def root(self, name: str) -> Path:
        return Path(self.entry(name).root).expanduser()

    def table_root(self, name: str) -> Path:
        """Where its reader looks for tables."""
        return self.cache_folder / name / "drawn" if self.entry(name).drawn else self.root(name)

    def listing(self, name: str) -> Listing:
        return self._list(self.root(name))

    def archives(self, name: str) -> Stamps:
        """Those at the top of the root, or else in the folders that unpacking one by hand made."""
        found = self.listing(name).archives.items()
        at_top = {file: stamp for file, stamp in found if "/" not in file}
        return at_top or {file: stamp for file, stamp in found if file.count("/") == 1}

    def downloads(self, name: str) -> dict[str, Download]:
        entry = self.entry(name)
        is_authors_own = any(file.sha256 is None for file in entry.downloads.values())
        if self.format(name).terms and is_authors_own and not entry.accept_terms:
            return {}
        return {Path(file).name: download for file, download in entry.downloads.items()}

    def is_on_disk(self, name: str) -> bool:
        """Or can be made without the network."""
        entry = self.entry(name)
        if entry.drawn or entry.pairs or entry.images:
            return True
        return bool(self.listing(name).images or self.listing(name).tables or self.archives(name))

    def is_available(self, name: str) -> bool:
        return bool(self.downloads(name)) or self.is_on_disk(name)

    def is_aligned(self, name: str) -> bool:
        entry = self.entry(name)
        is_drawn_so = entry.drawn is not None and entry.drawn.aligned
        return entry.aligned or is_drawn_so or self.format(name).packed

    def needs_detection(self, name: str) -> bool:
        return not (self.is_aligned(name) or self.format(name).has_landmarks)

    def absence(self, name: str) -> str:
        source = self.format(name).source
        place = f"There is no {name} in {self.entry(name).root}"
        return (f"{place}: {source}." if source else f"{place}.") + self._offer(name)

    def _offer(self, name: str) -> str:
        if not self.entry(name).downloads or self.downloads(name):
            return ""
        return (
            f" {self.format(name).terms} To accept those terms and have it downloaded, set "
            f"`datasets: {{{name}: {{accept_terms: true}}}}`."
        )

    def _origin(self, name: str) -> Origin | None:
        """Where the images come from; None if there are none."""
        entry, form = self.entry(name), self.format(name)
        if entry.drawn:
            return "drawn"
        listing = self.listing(name)
        if form.packed:
            in_root = bool(entry.pairs) or any(f.lower().endswith(PACKS) for f in listing.tables)
        else:
            in_root = any(re.search(form.image_names, file) for file in listing.images)
        if in_root:
            return "root"
        if self.archives(name):
            return "archives"
        return "downloads" if self.downloads(name) else "root" if listing.images else None

    def named_files(self, name: str) -> dict[str, Path]:
        given = self.entry(name).model_dump(include=NAMED_TABLES)
        return {
            key: find_file(file, f"datasets.{name}.{key}", self.root(name))
            for key, file in given.items()
            if file
        }

    def names_its_tables(self, name: str) -> bool:
        """Otherwise the reader looks for them."""
        entry = self.entry(name)
        return bool(entry.pairs or (entry.format == "table" and entry.images))

    def found_tables(self, name: str, *, only_usual: bool = False) -> dict[str, str]:
        """The content of the tables under the root that the reader would open."""
        if self.entry(name).drawn or self.names_its_tables(name):
            return {}
        for patterns in self.format(name).tables[: 1 if only_usual else None]:
            names = {file: PurePosixPath("/", file.lower()) for file in self.listing(name).tables}
            found = [file for file, path in names.items() if any(map(path.match, patterns))]
            if found:
                return {file: self.content_of(self.root(name) / file) for file in sorted(found)}
        return {}

    def has_generated_tables(self, name: str) -> bool:
        """Whether its tables can only be read once it is drawn or unpacked."""
        if self.names_its_tables(name) or self.origin(name) in ("root", None):
            return False
        return self.origin(name) != "downloads" or not self.found_tables(name, only_usual=True)

    def drawing(self, name: str) -> dict[str, Any]:
        entry = self.entry(name)
        assert entry.drawn
        # The name enters the seed so that no two drawn sets share a person.
        seed = [self.config.seed, *name.encode()]
        # A key more would be a new version of every training on a drawn set.
        unset = None if entry.drawn.aligned else {"aligned"}
        return {"format": entry.format, "seed": seed} | entry.drawn.model_dump(exclude=unset)

    def generated_from(self, name: str) -> Any:
        """What the drawn or unpacked folder is made of."""
        if self.origin(name) == "drawn":
            return self.drawing(name)
        if self.origin(name) == "archives":
            return self.archives(name)
        return {file: d.sha256 or d.url for file, d in self.downloads(name).items()}

    def image_tables(self, name: str) -> dict[str, Path]:
        """The named files that say which images there are. The others only describe them."""
        named = self.named_files(name)
        lists_images = self.entry(name).format == "table" and "images" in named
        wanted = ["images"] if lists_images else ["images", "pairs", "impostors"]
        return {key: named[key] for key in wanted if key in named}

    def _headers(self, name: str, wanted: tuple[str, ...]) -> dict[str, str]:
        columns = self.entry(name).columns.items()
        return {ours: theirs for ours, theirs in columns if ours.lower() in wanted}

    def _image_listing(self, name: str) -> dict[str, Any]:
        """The fingerprint of the images, and how many there are if that is known."""
        entry, form, origin = self.entry(name), self.format(name), self.origin(name)
        if origin is None:
            raise FaceparityError(
                f"Data set {name}: {entry.root} holds no images. Unpack them there, correct "
                f"datasets.{name}.root, or use a model of kind `precomputed`.{self._offer(name)}"
            )
        named = {key: self.content_of(file) for key, file in self.image_tables(name).items()}
        named |= self._headers(name, IMAGE_COLUMNS)
        found = self.found_tables(name)
        if entry.format == "table" and "images.csv" in found:
            found = {"images.csv": found["images.csv"]}
        # A named pack may lie outside the root, and is then found by its whole path.
        place = entry.pairs if form.packed else None
        listing: dict[str, Any] = {"tables": digest([entry.format, named, found, place])}
        if origin != "root":
            count = entry.drawn.people * entry.drawn.images if entry.drawn else None
            return listing | {"images": digest(self.generated_from(name)), "count": count}
        if form.packed:
            return listing | {"images": None, "count": None}
        images = self.listing(name).images
        listing |= {"images": stamps_digest(images), "count": len(images)}
        if form.from_names:
            return listing
        return lasting_listing(self.cache_folder / name, images, listing)

    def images_key(self, name: str) -> str:
        return digest(self.image_listing(name))

    def faces_key(self, name: str) -> str:
        return digest([self.images_key(name), self.needs_detection(name)])

    def listing_to_note(self, name: str) -> dict[str, Any] | None:
        """The listing, where the root may hold images that the tables do not name."""
        may_have_strays = self.origin(name) == "root" and not self.format(name).from_names
        return self.image_listing(name) if may_have_strays else None

    def tables_key(self, name: str) -> str:
        """The fingerprint of the image and pair tables, whatever the studies ask of them."""
        entry = self.entry(name)
        files = {key: self.content_of(file) for key, file in self.named_files(name).items()}
        others = None
        if self.has_generated_tables(name):
            others = self.generated_from(name)
        elif self.format(name).from_names:
            others = stamps_digest(self.listing(name).images)
        described = entry.model_dump(include={"format", "attributes", "rename"})
        described |= entry.model_dump(include={"columns", "missing", "bins"}, exclude_defaults=True)
        return digest([described, files, self.found_tables(name), others])

    def shards(self, name: str) -> int:
        wanted = self.entry(name).shards
        if wanted or "shards" in self.config.model_fields_set:
            return wanted or self.config.shards
        if (fixed := self.cache_folder / name / FIXED_SHARDS).exists():
            return int(fixed.read_text())
        count = self.image_listing(name)["count"]
        needed = -(-count // IMAGES_PER_SHARD) if count else self.config.shards
        return min(needed, self.config.shards)

    def reader_options(self, name: str) -> dict[str, Any]:
        """The reader's settings, with what the calibration studies on this data set need of it."""
        entry, config = self.entry(name), self.config
        studies = [s for s in config.studies.values() if isinstance(s, Study) and name in s.runs]
        models = [config.models[m] for s in studies for m in s.runs[name] if m in config.models]
        scores = sorted({model.column for model in models if model.kind == "scores"})
        is_table = entry.format in ("table", "scores")
        if scores and entry.format != "scores":
            raise FaceparityError(f"A model of kind `scores` needs {name}'s format to be `scores`.")
        if entry.clusters and not is_table:
            raise FaceparityError(f"Given clusters need a table of images, which {name} lacks.")
        if entry.impostors and not (is_table and entry.pairs):
            raise FaceparityError(
                f"{name} has `impostors`, so it needs the genuine pairs as `pairs`, and the format "
                "`scores` or `table`."
            )
        is_bare_table = entry.format == "table" and not entry.pairs
        wanted = {
            "scores": scores,
            "clusters": entry.clusters,
            "draw_pairs": bool(studies) and (is_bare_table or not self.format(name).has_pairs),
            **entry.model_dump(include={"rename", "columns", "missing", "bins", "quality"}),
            "between": entry.between,
        }
        options = {key: value for key, value in wanted.items() if value}
        if self._headers(name, EMBEDDING_COLUMNS):
            tables = [model.embeddings for model in models]
            files = [table.get(name) if isinstance(table, dict) else table for table in tables]
            options["embeddings"] = sorted({file for file in files if file})
        return {"attributes": entry.attributes, "seed": config.seed} | options

    def import_settings(self, name: str, embeddings: Path) -> dict[str, Any]:
        """What decides the reading of a user's embeddings for this data set."""
        settings: dict[str, Any] = {"fingerprints": {"embeddings": self.content_of(embeddings)}}
        if columns := self._headers(name, EMBEDDING_COLUMNS):
            settings["columns"] = columns
        images = self.named_files(name).get("images")
        if images is None and "images.csv" in self.found_tables(name):
            images = self.root(name) / "images.csv"
        # An array may have no names of its own, and then follows the image table.
        is_array = any(suffix.lower() in (".npy", ".npz") for suffix in embeddings.suffixes)
        if is_array and images and images.is_file():
            settings["images"] = str(images)
            settings["fingerprints"]["image table"] = self.content_of(images)
        return settings


def content_of(path: Path) -> str:
    """A pack of images is too large to read on every run, and goes by its size and time."""
    if not path.is_file():
        return path.name
    return stamp(path) if path.name.lower().endswith(PACKS) else sha256(path)


def name_for_snakemake(path: Path, cache_folder: Path) -> Path:
    """One spelling of a user's file, or a link to it where Snakemake would misread that.

    It takes braces for wildcards and a file among the results for a rule's output, and it prints
    control characters.
    """
    here = Path.cwd().resolve()
    path = path.parent.resolve() / path.name
    shown = str(path.relative_to(here) if path.is_relative_to(here) else path)
    if "{" in shown or CONTROLS.search(shown) or path.is_relative_to(cache_folder.parent.resolve()):
        link = cache_folder.resolve() / LINKS / digest(str(path))
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(os.path.relpath(path, link.parent))
        path = link
    return path.relative_to(here) if path.is_relative_to(here) else path


def file_behind(name: str) -> Path:
    """The file that a name for Snakemake stands for."""
    path = Path(name)
    return path.resolve() if path.parent.name == LINKS else path


def find_file(name: str, place: str, root: Path = Path()) -> Path:
    """A file that the config names, under a data set's root or the working folder."""
    given = Path(name).expanduser()
    candidates = list(dict.fromkeys([root / given, given]))
    found = [path for path in candidates if path.exists()]
    if not found:
        tried = " or ".join(map(str, candidates))
        raise FaceparityError(f"In the config, {place}: there is no {tried}. Correct the path.")
    if not found[0].samefile(found[-1]):
        raise FaceparityError(
            f"In the config, {place}: both {found[0]} and {found[1]} exist. Give an absolute path."
        )
    return found[0]


def _stem(name: str) -> str:
    """A file can only stand for an image of the same stem, in whatever folder it lies."""
    return unicodedata.normalize("NFC", PurePosixPath(name).stem).casefold()


def _digest_of_used(images: Stamps, stems: set[str]) -> str:
    return stamps_digest({name: stamp for name, stamp in images.items() if _stem(name) in stems})


def note_used_images(
    folder: Path, root: Path, names: Iterable[str], listing: dict[str, Any]
) -> None:
    stems = {stem for name in names for stem in (_stem(name), _stem(f"{name}.ending"))}
    used = _digest_of_used(list_folder(root).images, stems)
    write_json(folder / USED_IMAGES, [listing, sorted(stems), used])


def lasting_listing(folder: Path, images: Stamps, listing: dict[str, Any]) -> dict[str, Any]:
    """The listing that was noted, for as long as the tables and the images in use are the same."""
    try:
        noted, stems, used = json.loads((folder / USED_IMAGES).read_bytes())
    except (OSError, ValueError):
        return listing
    if noted == listing or noted["tables"] != listing["tables"]:
        return listing
    return noted if used == _digest_of_used(images, set(stems)) else listing
