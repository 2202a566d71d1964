"""The config's models and trainings: their weights, their crops and what they are made from."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from faceparity.config.registry import PRESETS, Protocol
from faceparity.errors import FaceparityError
from faceparity.files import files_of, sha256
from faceparity.jobs.datasets import DataSets, NoData, find_file
from faceparity.jobs.records import digest

STRICT = PRESETS["strict"]
IMPORTED, PROJECTED = "imported", "projected"
OUTPUTS = ("logits", "features")


class EmbeddingTable(NamedTuple):
    """The wildcards of one table of embeddings.

    `crop` is `centre-m14` for FaceNet's box with a margin, `landmarks-centre-rgb` for an aligned
    face, `projected` or `imported`. It ends in `-logits` or `-features` for those outputs.
    """

    dataset: str
    model: str
    crop: str

    @property
    def stage(self) -> str:
        if self.crop == IMPORTED:
            return "import_embeddings"
        return "project" if self.crop.startswith(PROJECTED) else "embed"

    def among(self, files: Sequence[Path]) -> list[Path]:
        """Its shards, of a job's inputs."""
        folder = (self.dataset, "embeddings", self.model, self.crop)
        return [file for file in files if file.parent.parts[-len(folder) :] == folder]

    @property
    def output(self) -> str | None:
        return next((name for name in OUTPUTS if self.crop.endswith(name)), None)


@dataclass(frozen=True)
class Labelling:
    """How a data set gets its labels."""

    dataset: str
    attributes: list[str]
    logits: dict[str, EmbeddingTable]
    """For each attribute that the data set may lack, those of the model that labels it."""

    def among(self, files: Sequence[Path]) -> dict[str, list[Path]]:
        """The shards of its logits by attribute, of a job's inputs."""
        return {attribute: table.among(files) for attribute, table in self.logits.items()}


class Models:
    def __init__(self, data: DataSets) -> None:
        self.data, self.config = data, data.config
        self.key = cache(self._key)
        self.recipe = cache(self._recipe)
        self._hashes = cache(lambda path: [sha256(file) for file in (path, *files_of(path))])
        self._underway: list[str] = []

    def embeddings(
        self, dataset: str, name: str, protocol: Protocol = STRICT, output: str | None = None
    ) -> EmbeddingTable:
        model = self.config.model(name)
        if output and model.kind != "debface":
            raise FaceparityError(f"The model {name} must be of kind `debface` to give {output}.")
        if model.kind in ("precomputed", "scores"):
            parts = [IMPORTED]
        elif base := self.frozen_base(name):
            if model.precision != "float32":
                raise FaceparityError(f"In the config, models.{name}: set `precision` on {base}.")
            parts = [PROJECTED]
        elif model.kind == "facenet":
            parts = [protocol.facenet_face, f"m{protocol.facenet_margin}"]
            parts += ["unit"] if protocol.facenet_pixels == "unit" else []
        else:
            parts = ["landmarks", protocol.aligned_face]
            is_foreign_onnx = model.kind == "onnx" and not model.training
            channels = model.channels or (protocol.arcface_channels if is_foreign_onnx else "rgb")
            parts += [] if model.kind == "debface" else [channels]
        return EmbeddingTable(dataset, name, "-".join([*parts, output] if output else parts))

    def frozen_base(self, name: str) -> str | None:
        model = self.config.model(name)
        training = self.config.trainings.get(model.training or "")
        if training and training.objective == "demoid":
            with self._not_circular(f"the model {name}"):
                return self.frozen_base(str(training.base))
        return training.base if training else model.base

    def base_of(self, projected: EmbeddingTable) -> EmbeddingTable:
        """Always cropped as in training, whatever the study's protocol."""
        return self.embeddings(projected.dataset, str(self.frozen_base(projected.model)))

    def shards(self, embeddings: EmbeddingTable) -> int:
        if embeddings.stage == "project":
            return self.shards(self.base_of(embeddings))
        return self.data.shards(embeddings.dataset) if embeddings.stage == "embed" else 1

    def output_of(self, embeddings: EmbeddingTable) -> str | int | None:
        return embeddings.output or self.config.model(embeddings.model).output

    def embedder_options(self, embeddings: EmbeddingTable) -> dict[str, Any]:
        """What decides an embedder's vectors, from the crop and the model's entry."""
        model, parts = self.config.model(embeddings.model), embeddings.crop.split("-")
        options: dict[str, Any]
        if model.kind == "facenet":
            pixels = "unit" if "unit" in parts else "standardised"
            options = {"face": parts[0], "margin": int(parts[1][1:]), "pixels": pixels}
        elif model.kind == "debface":
            options = {"face": parts[1], "output": self.output_of(embeddings)}
        elif model.kind == "onnx":
            options = {"face": parts[1], "channels": parts[2], "mean": model.mean, "std": model.std}
            if model.output and not model.training:
                options["output"] = model.output
        else:
            entry = {key: getattr(model, key) for key in ("mean", "std", "size", "arguments")}
            options = {"face": parts[1], **entry, "network": model.kind, "channels": parts[2]}
        return options | model.model_dump(include={"precision"}, exclude_defaults=True)

    def embedder_arguments(self, embeddings: EmbeddingTable) -> dict[str, Any]:
        """Its keyword arguments. `output: 0` changes no vector, so a training must not see it."""
        is_first = self.config.model(embeddings.model).output == 0
        return self.embedder_options(embeddings) | ({"output": 0} if is_first else {})

    def own_file(self, name: str, dataset: str) -> Path | None:
        """The user's weights or table of embeddings, unless a job makes them."""
        model = self.config.model(name)
        if model.kind in ("precomputed", "scores"):
            tables, place = model.embeddings, f"models.{name}.embeddings"
            table = tables.get(dataset) if isinstance(tables, dict) else tables
            if table is None:
                raise FaceparityError(f"In the config, {place}: add a table for {dataset}.")
            return find_file(table, place)
        if model.weights and not model.addresses:
            return find_file(model.weights[0], f"models.{name}.weights")
        return None

    def download(self, name: str) -> dict[str, str]:
        """The wildcards of the job that fetches a model's weights."""
        model = self.config.model(name)
        file = Path(urlsplit(model.addresses[0]).path).name or "weights"
        return {"source": f"weights.{str(model.sha256)[:12]}", "file": file}

    def weights_key(self, name: str) -> Any:
        """What stands for a model's weights: its training's version, or its files' hashes."""
        model = self.config.model(name)
        if model.training:
            return self.version(model.training)
        file = self.own_file(name, "")
        return self._hashes(file) if file else model.sha256

    def import_settings(self, name: str, dataset: str) -> dict[str, Any]:
        file = self.own_file(name, dataset)
        assert file
        return self.data.import_settings(dataset, file)

    def made_from(self, embeddings: EmbeddingTable) -> dict[str, Any]:
        """All the settings and files behind these embeddings, and nothing of the code."""
        dataset, name, _ = embeddings
        if embeddings.stage == "import_embeddings":
            return self.import_settings(name, dataset)
        weights = {"weights": self.weights_key(name)}
        if embeddings.stage == "project":
            base = self.key(self.base_of(embeddings))
            return weights | {"output": self.output_of(embeddings), "base": base}
        kind, options = self.config.model(name).kind, self.embedder_options(embeddings)
        return weights | {"kind": kind, "options": options, "faces": self.data.faces_key(dataset)}

    def _key(self, embeddings: EmbeddingTable) -> str:
        with self._not_circular(f"{embeddings.model} on {embeddings.dataset}"):
            return digest(self.made_from(embeddings))

    def labelling(
        self, dataset: str, attributes: Sequence[str], labellers: Mapping[str, str]
    ) -> Labelling:
        """A labeller runs only for an attribute that the data set is not known to have."""
        listed = self.data.entry(dataset).attributes
        known = self.data.format(dataset).labels if listed is None else listed
        logits = {
            attribute: self.embeddings(dataset, labellers[attribute], output="logits")
            for attribute in attributes
            if attribute in labellers and attribute not in known
        }
        return Labelling(dataset, list(attributes), logits)

    def _labels_key(self, labelling: Labelling) -> str:
        logits = [self.key(embeddings) for embeddings in labelling.logits.values()]
        return digest([self.data.tables_key(labelling.dataset), labelling.attributes, logits])

    def training_sets(self, name: str) -> list[str]:
        """Those on disk, or else those that can be downloaded, and then the one to test on."""
        training = self.config.training(name)
        datasets = [dataset for dataset in training.dataset if self.data.is_on_disk(dataset)]
        datasets = datasets or list(filter(self.data.is_available, training.dataset))
        if not datasets:
            absent = " ".join(map(self.data.absence, training.dataset))
            raise NoData(f"{name} cannot be trained. {absent}")
        if training.test_dataset and self.data.is_on_disk(training.test_dataset):
            datasets.append(training.test_dataset)
        return datasets

    def training_labels(self, name: str) -> list[Labelling]:
        training, datasets = self.config.training(name), dict.fromkeys(self.training_sets(name))
        return [self.labelling(d, training.attributes, training.labellers) for d in datasets]

    def training_logits(self, name: str) -> list[EmbeddingTable]:
        return [table for labels in self.training_labels(name) for table in labels.logits.values()]

    def training_embeddings(self, name: str) -> list[EmbeddingTable]:
        """Empty for a training on images."""
        training = self.config.training(name)
        output = "features" if training.objective == "demoid" else None
        datasets = dict.fromkeys(self.training_sets(name) if training.base else [])
        return [self.embeddings(d, str(training.base), output=output) for d in datasets]

    def version(self, name: str) -> str:
        """The name under which a training's weights are kept: a digest of its recipe."""
        return digest(self.recipe(name))

    def _recipe(self, name: str) -> dict[str, Any]:
        """A training's settings, and a digest of its data."""
        training, labels = self.config.training(name), self.training_labels(name)
        datasets = [table.dataset for table in labels]
        with self._not_circular(name):
            samples = [self.key(embeddings) for embeddings in self.training_embeddings(name)]
            data = [[self._labels_key(table) for table in labels], samples]
            data.append([] if samples else [self.data.faces_key(dataset) for dataset in datasets])
        own = training.model_dump(exclude={"dataset", "base", "labellers", "preset"})
        return {
            "datasets": datasets,
            "takes_embeddings": training.takes_embeddings,
            "training": own | {"seed": self.config.seed},
            "fingerprints": {"data": digest(data)},
        }

    def trainings_behind(self, models: Sequence[str]) -> list[str]:
        """The trainings that these models need, with those of their bases and labellers."""
        found: set[str] = set()
        for name in models:
            needed = list(filter(None, [self.frozen_base(name)]))
            if training := self.config.model(name).training:
                found.add(training)
                logits = self.training_logits(training)
                needed += [e.model for e in logits + self.training_embeddings(training)]
            found.update(self.trainings_behind(needed))
        return sorted(found)

    @contextmanager
    def _not_circular(self, name: str) -> Iterator[None]:
        if name in self._underway:
            raise FaceparityError(f"{name} depends on itself. Correct its `base` or `labellers`.")
        self._underway.append(name)
        try:
            yield
        finally:
            self._underway.pop()
