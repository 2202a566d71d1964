"""Jobs that turn a data set's files into tables."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from faceparity.config.planning.graph import File, Graph, Step, digest
from faceparity.config.planning.listing import Listing, find_file, list_folder, stamp
from faceparity.config.registry import FORMATS
from faceparity.config.schema import Config, Dataset, Study
from faceparity.errors import FaceparityError, suggest
from faceparity.store.files import PACKS, TABLES

Entry = TypeVar("Entry")


class NoData(FaceparityError):
    """A data set is not on disk. A paper's study builds what it can without it."""


def lookup(section: str, entries: dict[str, Entry], name: str) -> Entry:
    if name not in entries:
        raise FaceparityError(f"The config's {section} have no {name!r}. {suggest(name, entries)}")
    return entries[name]


@dataclass
class DataPlanner:
    config: Config
    graph: Graph
    _listings: dict[str, Listing] = field(default_factory=dict)
    _tables: dict[str, Step] = field(default_factory=dict)

    def entry(self, name: str) -> Dataset:
        return lookup("datasets", self.config.datasets, name)

    def listing(self, name: str) -> Listing:
        root = self.entry(name).root
        if root not in self._listings:
            self._listings[root] = list_folder(Path(root).expanduser())
        return self._listings[root]

    def is_on_disk(self, name: str) -> bool:
        """Or can be made without the network."""
        dataset = self.entry(name)
        return (
            bool(dataset.drawn or dataset.pairs or dataset.images)
            or not self.listing(name).is_empty
        )

    def is_available(self, name: str) -> bool:
        return bool(self.entry(name).downloads) or self.is_on_disk(name)

    def is_aligned(self, name: str) -> bool:
        return self.entry(name).aligned or FORMATS[self.entry(name).format].packed

    def _root_has_pictures(self, name: str) -> bool:
        dataset, listing = self.entry(name), self.listing(name)
        if FORMATS[dataset.format].packed:
            return bool(dataset.pairs) or any(
                file.lower().endswith(PACKS) for file in listing.tables
            )
        return listing.picture_count > 0

    def absence(self, name: str) -> str:
        dataset = self.entry(name)
        source = FORMATS[dataset.format].source
        return f"There is no {name} in {dataset.root}" + (f": {source}." if source else ".")

    def has_pictures(self, name: str) -> bool:
        return self._generated_folder(name) is not None or self._root_has_pictures(name)

    def download(self, addresses: list[str], sha256: str, by_hand: Path) -> File:
        settings = {"addresses": addresses, "sha256": sha256, "by_hand": str(by_hand)}
        return self.graph.add("download", sha256[:12], settings)["file"]

    def tables(self, name: str) -> Step:
        """The image and pair tables."""
        if name not in self._tables:
            settings = self._source(name, ["images", "pairs", "people"])
            settings["source"] |= {
                "attributes": self.entry(name).attributes,
                "seed": self.config.seed,
            }
            settings["source"] |= self._for_studies(name)
            if rename := self.entry(name).rename:
                settings["source"]["rename"] = rename
            if FORMATS[self.entry(name).format].from_names and not self.entry(name).drawn:
                settings["pictures"] = self.listing(name).pictures
            folder = self._generated_folder(name) if self._tables_may_be_packed(name) else None
            self._tables[name] = self.graph.add("read_dataset", name, settings, folder=folder)
        return self._tables[name]

    def pictures(self, name: str) -> File:
        """Where each image is. It leaves out of its key whatever only describes the images, so
        that new attributes cause no new detection."""
        dataset = self.entry(name)
        if not self.has_pictures(name):
            raise FaceparityError(
                f"Data set {name}: {dataset.root} holds no images. Unpack them there, correct "
                f"datasets.{name}.root, or use a model of kind `precomputed`."
            )
        names_images = dataset.format == "table" and dataset.images
        settings = self._source(name, ["images"] if names_images else ["images", "pairs"])
        folder = self._generated_folder(name)
        if folder is None:
            settings["pictures"] = self.listing(name).pictures
        return self.graph.add("list_pictures", name, settings, folder=folder)["table"]

    def _for_studies(self, name: str) -> dict[str, Any]:
        """What the calibration studies on this data set need of its reader."""
        dataset, config = self.entry(name), self.config
        runs = [
            s.runs[name] for s in config.studies.values() if isinstance(s, Study) and name in s.runs
        ]
        models = [
            config.models[model] for names in runs for model in names if model in config.models
        ]
        may_lack_pairs = not FORMATS[dataset.format].has_pairs or (
            dataset.format == "table" and not dataset.pairs
        )
        wanted = {
            "scores": sorted({model.column for model in models if model.kind == "scores"}),
            "clusters": dataset.clusters,
            "draw_pairs": bool(runs) and may_lack_pairs,
        }
        if wanted["scores"] and dataset.format != "scores":
            raise FaceparityError(
                f"A model of kind `scores` runs on {name}, so its format must be `scores`."
            )
        if dataset.clusters and not (dataset.format in ("table", "scores") and dataset.images):
            raise FaceparityError(
                f"Given clusters are a column of a table of images, but {name} has no such table."
            )
        return {key: value for key, value in wanted.items() if value}

    def _tables_may_be_packed(self, name: str) -> bool:
        """Not if they are named, nor if the root has those that would be downloaded."""
        if self._names_its_tables(name):
            return False
        tables = [file for file in self.entry(name).downloads if file.endswith(TABLES)]
        return not tables or not set(tables) <= set(self.listing(name).tables)

    def _names_its_tables(self, name: str) -> bool:
        """Otherwise the reader looks for them under the root."""
        dataset = self.entry(name)
        return bool(dataset.pairs or (dataset.format == "table" and dataset.images))

    def _source(self, name: str, fields: list[str]) -> dict[str, Any]:
        dataset = self.entry(name)
        root = Path(dataset.root).expanduser()
        named = {
            key: find_file(value, f"datasets.{name}.{key}", root)
            for key in ("images", "pairs", "people")
            if (value := getattr(dataset, key))
        }
        files = {key: path for key, path in named.items() if key in fields}
        stamps = {key: stamp(path) for key, path in files.items() if path.is_file()}
        if not dataset.drawn and not self._names_its_tables(name):
            tables = self.listing(name).tables
            stamps["found"] = digest(
                [t for t in tables.items() if root / t[0] not in named.values()]
            )
        source = {"root": str(root)} | {key: str(path) for key, path in files.items()}
        return {"plugin": FORMATS[dataset.format].reader, "source": source, "stamps": stamps}

    def _generated_folder(self, name: str) -> File | None:
        """The folder in the cache that holds the images, where the root does not."""
        dataset = self.entry(name)
        root = Path(dataset.root).expanduser()
        if dataset.drawn:
            # The name enters the seed so that no two drawn sets share a person.
            settings = {"format": dataset.format, "seed": [self.config.seed, *name.encode()]}
            return self.graph.add("draw", name, settings | dataset.drawn.model_dump())["folder"]
        listing = self.listing(name)
        if self._root_has_pictures(name):
            return None
        if listing.archives:
            archives = {str(root / archive): when for archive, when in listing.archives.items()}
            return self.graph.add("unpack", name, {"archives": archives})["folder"]
        if dataset.downloads:
            files = [self.download(d.url, d.sha256, root / n) for n, d in dataset.downloads.items()]
            settings = {"names": list(dataset.downloads)}
            return self.graph.add("unpack", name, settings, downloads=files)["folder"]
        return None
