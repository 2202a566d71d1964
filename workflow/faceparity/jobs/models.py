"""The config's models and trainings: their weights, their crops and what they are made from."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from faceparity.config.registry import PRESETS, Protocol, is_plugin
from faceparity.config.schema import Model, Training
from faceparity.errors import FaceparityError
from faceparity.files import files_of, sha256
from faceparity.jobs.datasets import DataSets, NoData, digest, find_file, lookup

STRICT = PRESETS["strict"]
IMPORTED, PROJECTED = "imported", "projected"
OUTPUTS = ("logits", "features")


class Embeddings(NamedTuple):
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

    @property
    def output(self) -> str | None:
        return next((name for name in OUTPUTS if self.crop.endswith(name)), None)


class Labels(NamedTuple):
    """The wildcards of one table of labels. `attributes` is like `gender+race@labeller`."""

    dataset: str
    attributes: str

    @property
    def labellers(self) -> dict[str, str]:
        """For each attribute, its labeller or ""."""
        parts = [part.partition("@") for part in self.attributes.split("+")[1:]]
        return {unquote(attribute): model for attribute, _, model in parts}


class Models:
    def __init__(self, data: DataSets) -> None:
        self.data, self.config = data, data.config
        self.key, self.training_settings = cache(self._key), cache(self._training_settings)
        self._hashes = cache(lambda path: [sha256(file) for file in (path, *files_of(path))])
        self._underway: list[str] = []

    def entry(self, name: str) -> Model:
        """Every training is also a model of the same name."""
        if name not in self.config.models and name in self.config.trainings:
            return Model(kind="debface", training=name)
        return lookup("models", self.config.models, name)

    def training(self, name: str) -> Training:
        return lookup("trainings", self.config.trainings, name)

    def embeddings(
        self, dataset: str, name: str, protocol: Protocol = STRICT, output: str | None = None
    ) -> Embeddings:
        model = self.entry(name)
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
        return Embeddings(dataset, name, "-".join([*parts, output] if output else parts))

    def frozen_base(self, name: str) -> str | None:
        model = self.entry(name)
        training = self.config.trainings.get(model.training or "")
        if training and training.objective == "demoid":
            with self._not_circular(f"the model {name}"):
                return self.frozen_base(str(training.base))
        return training.base if training else model.base

    def base_of(self, projected: Embeddings) -> Embeddings:
        """Always cropped as in training, whatever the study's protocol."""
        return self.embeddings(projected.dataset, str(self.frozen_base(projected.model)))

    def shards(self, embeddings: Embeddings) -> int:
        if embeddings.stage == "project":
            return self.shards(self.base_of(embeddings))
        return self.data.shards(embeddings.dataset) if embeddings.stage == "embed" else 1

    def embedder(self, embeddings: Embeddings) -> dict[str, Any]:
        """The embedder that the crop and the model's entry describe, with its keyword arguments."""
        model, parts = self.entry(embeddings.model), embeddings.crop.split("-")
        options: dict[str, Any]
        if model.kind == "facenet":
            pixels = "unit" if "unit" in parts else "standardised"
            options = {"face": parts[0], "margin": int(parts[1][1:]), "pixels": pixels}
        elif model.kind == "debface":
            options = {"face": parts[1], "output": embeddings.output or model.output}
        elif model.kind == "onnx":
            options = {"face": parts[1], "channels": parts[2], "mean": model.mean, "std": model.std}
        else:
            own = model.model_dump(include={"arguments", "size", "mean", "std"})
            options = {"face": parts[1], **own, "network": model.kind, "channels": parts[2]}
        options |= model.model_dump(include={"precision"}, exclude_defaults=True)
        return {"kind": model.kind, "options": options}

    def own_file(self, name: str, dataset: str) -> Path | None:
        """The user's weights or table of embeddings, unless a job makes them."""
        model = self.entry(name)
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
        model = self.entry(name)
        file = Path(urlsplit(model.addresses[0]).path).name or "weights"
        return {"source": f"weights.{str(model.sha256)[:12]}", "file": file}

    def job_settings(self, embeddings: Embeddings) -> dict[str, Any]:
        dataset, name, _ = embeddings
        model, file = self.entry(name), self.own_file(name, dataset)
        if file and embeddings.stage == "import_embeddings":
            return self.data.import_settings(dataset, file)
        weights: Any = self._hashes(file) if file else model.sha256
        if model.training:
            weights = self.training_settings(model.training)["version"]
        settings: dict[str, Any] = {"sha256": model.sha256}
        if embeddings.stage == "project":
            settings["output"] = embeddings.output or model.output
            source = {"base model": self.key(self.base_of(embeddings))}
        else:
            settings |= self.embedder(embeddings)
            source = {"images": self._faces_key(dataset)}
        settings |= {"modules": [model.kind]} if is_plugin(model.kind) else {}
        return settings | {"fingerprints": {"weights": weights} | source}

    def _key(self, embeddings: Embeddings) -> str:
        """A digest of all the settings and files behind these embeddings."""
        with self._not_circular(f"{embeddings.model} on {embeddings.dataset}"):
            return digest(self.job_settings(embeddings))

    def _faces_key(self, dataset: str) -> str:
        return digest([self.data.images_key(dataset), self.data.needs_detection(dataset)])

    def labels(
        self, dataset: str, attributes: Sequence[str], labellers: Mapping[str, str]
    ) -> Labels:
        """A labeller runs only for an attribute that the data set is not known to have."""
        given = self.data.entry(dataset).attributes
        known = self.data.format(dataset).labels if given is None else given
        parts = ["identity"]
        for attribute in attributes:
            is_needed = attribute in labellers and attribute not in known
            parts.append(quote(attribute, "") + (f"@{labellers[attribute]}" if is_needed else ""))
        return Labels(dataset, "+".join(parts))

    def logits(self, labels: Labels) -> list[Embeddings]:
        models = filter(None, labels.labellers.values())
        return [self.embeddings(labels.dataset, model, output="logits") for model in models]

    def labels_key(self, labels: Labels) -> str:
        logits = [self.key(embeddings) for embeddings in self.logits(labels)]
        return digest([self.data.tables_key(labels.dataset), list(labels.labellers), logits])

    def training_sets(self, name: str) -> list[str]:
        """Those on disk, or else those that can be downloaded, and then the one to test on."""
        training = self.training(name)
        datasets = [dataset for dataset in training.dataset if self.data.is_on_disk(dataset)]
        datasets = datasets or list(filter(self.data.is_available, training.dataset))
        if not datasets:
            absent = " ".join(map(self.data.absence, training.dataset))
            raise NoData(f"{name} cannot be trained. {absent}")
        if training.test_dataset and self.data.is_on_disk(training.test_dataset):
            datasets.append(training.test_dataset)
        return datasets

    def training_labels(self, name: str) -> list[Labels]:
        training, datasets = self.training(name), dict.fromkeys(self.training_sets(name))
        return [self.labels(d, training.attributes, training.labellers) for d in datasets]

    def training_embeddings(self, name: str) -> list[Embeddings]:
        """Empty for a training on images."""
        training = self.training(name)
        output = "features" if training.objective == "demoid" else None
        datasets = dict.fromkeys(self.training_sets(name) if training.base else [])
        return [self.embeddings(d, str(training.base), output=output) for d in datasets]

    def _training_settings(self, name: str) -> dict[str, Any]:
        training, labels = self.training(name), self.training_labels(name)
        datasets = [table.dataset for table in labels]
        with self._not_circular(name):
            samples = [self.key(embeddings) for embeddings in self.training_embeddings(name)]
            data = [[self.labels_key(table) for table in labels], samples]
            data.append([] if samples else [self._faces_key(dataset) for dataset in datasets])
        own = training.model_dump(exclude={"dataset", "base", "labellers", "preset"})
        settings = {
            "datasets": datasets,
            "takes_embeddings": training.takes_embeddings,
            "training": own | {"seed": self.config.seed},
            "fingerprints": {"data": digest(data)},
        }
        return settings | {"version": digest(settings)}

    def trainings_behind(self, models: Sequence[str]) -> list[str]:
        """The trainings that these models need, with those of their bases and labellers."""
        found: set[str] = set()
        for name in models:
            needed = list(filter(None, [self.frozen_base(name)]))
            if training := self.entry(name).training:
                found.add(training)
                logits = [
                    e for labels in self.training_labels(training) for e in self.logits(labels)
                ]
                needed += [e.model for e in logits + self.training_embeddings(training)]
            found.update(self.trainings_behind(needed))
        return sorted(found)

    @contextmanager
    def _not_circular(self, name: str) -> Iterator[None]:
        if name in self._underway:
            raise FaceparityError(
                f"In the config, {name} depends on itself. Correct `base` or `labellers`."
            )
        self._underway.append(name)
        try:
            yield
        finally:
            self._underway.pop()
