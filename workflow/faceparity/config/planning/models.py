"""Jobs that detect faces, train models and embed images."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from faceparity.config.planning.data import DataPlanner, NoData, lookup
from faceparity.config.planning.graph import File, Step
from faceparity.config.planning.listing import find_file, stamp
from faceparity.config.protocols import PRESETS, Protocol
from faceparity.config.registry import EMBEDDERS, FORMATS, TORCH_EMBEDDER, is_plugin
from faceparity.config.schema import Model
from faceparity.errors import FaceparityError

WEIGHTS_BY_HAND = Path("weights")
STRICT = PRESETS["strict"]


@dataclass
class ModelPlanner:
    data: DataPlanner
    _embeddings: dict[tuple[Any, ...], list[File]] = field(default_factory=dict)
    _trainings: dict[str, Step] = field(default_factory=dict)
    _underway: list[str] = field(default_factory=list)

    def entry(self, name: str) -> Model:
        """Every training is also a model of the same name."""
        config = self.data.config
        if name not in config.models and name in config.trainings:
            return Model(kind="debface", training=name)
        return lookup("models", config.models, name)

    def faces(self, dataset: str) -> list[File]:
        entry = self.data.entry(dataset)
        count, pictures = entry.shards or self.data.config.shards, self.data.pictures(dataset)
        given = self.data.is_aligned(dataset) or FORMATS[entry.format].has_landmarks
        stage = "take_faces" if given else "detect"
        return [
            self.data.graph.add(
                stage, f"{dataset}-{n}", {"shard": n, "of": count}, pictures=pictures
            )["table"]
            for n in range(count)
        ]

    def packs(self, dataset: str) -> tuple[list[File], list[File]]:
        """Tables of where the aligned faces are, and the files that were made to hold them."""
        if self.data.is_aligned(dataset):
            return [self.data.pictures(dataset)], []
        steps = [
            self.data.graph.add("pack", f.step.label, {}, faces=f) for f in self.faces(dataset)
        ]
        return [step["table"] for step in steps], [step["crops"] for step in steps]

    def embeddings(
        self, dataset: str, name: str, protocol: Protocol = STRICT, output: str | None = None
    ) -> list[File]:
        key = dataset, name, protocol, output
        if key not in self._embeddings:
            with self._planning(f"{name} on {dataset}"):
                self._embeddings[key] = self._embed(dataset, name, protocol, output)
        return self._embeddings[key]

    def labels(self, dataset: str, attributes: Sequence[str], labellers: Mapping[str, str]) -> File:
        """A labeller runs only for an attribute that the data set is not known to have."""
        entry = self.data.entry(dataset)
        given = FORMATS[entry.format].labels if entry.attributes is None else entry.attributes
        logits = {
            f"logits:{attribute}": self.embeddings(dataset, labellers[attribute], output="logits")
            for attribute in attributes
            if attribute in labellers and attribute not in given
        }
        images = self.data.tables(dataset)["images"]
        return self.data.graph.add(
            "label", dataset, {"attributes": attributes}, images=images, **logits
        )["table"]

    def training(self, name: str) -> Step:
        if name not in self._trainings:
            with self._planning(name):
                self._trainings[name] = self._train(name)
        return self._trainings[name]

    def exported(self, name: str) -> File:
        return self.data.graph.add("export_onnx", name, {}, weights=self.training(name)["weights"])[
            "weights"
        ]

    @contextmanager
    def _planning(self, name: str) -> Iterator[None]:
        if name in self._underway:
            raise FaceparityError(
                f"In the config, {name} depends on itself. Correct `base` or `labellers`."
            )
        self._underway.append(name)
        try:
            yield
        finally:
            self._underway.pop()

    def _train(self, name: str) -> Step:
        config = self.data.config
        training = lookup("trainings", config.trainings, name)
        datasets = [dataset for dataset in training.dataset if self.data.is_on_disk(dataset)]
        if not datasets:
            raise NoData(
                f"{name} cannot be trained. " + " ".join(map(self.data.absence, training.dataset))
            )
        if training.test_dataset and self.data.is_on_disk(training.test_dataset):
            datasets.append(training.test_dataset)
        inputs: dict[str, Any] = {}
        for dataset in datasets:
            inputs[f"labels:{dataset}"] = self.labels(
                dataset, training.attributes, training.labellers
            )
            if training.base:
                output = "features" if training.objective == "demoid" else None
                inputs[f"inputs:{dataset}"] = self.embeddings(dataset, training.base, output=output)
            else:
                inputs[f"inputs:{dataset}"], inputs[f"crops:{dataset}"] = self.packs(dataset)
        if training.objective == "demoid":
            inputs["base"] = self.training(str(training.base))["weights"]
        settings = training.model_dump(exclude={"dataset", "base", "labellers", "preset"}) | {
            "datasets": datasets,
            "takes_embeddings": training.takes_embeddings,
            "seed": config.seed,
        }
        return self.data.graph.add("train", name, settings, **inputs)

    def _frozen_base(self, model: Model) -> str | None:
        training = self.data.config.trainings.get(model.training or "")
        if training and training.objective == "demoid":
            return self._frozen_base(self.entry(str(training.base)))
        return training.base if training else model.base

    def _embed(self, dataset: str, name: str, protocol: Protocol, output: str | None) -> list[File]:
        model, graph = self.entry(name), self.data.graph
        if output in ("logits", "features") and model.kind != "debface":
            raise FaceparityError(f"The model {name} must be of kind `debface` to give {output}.")
        if model.kind in ("precomputed", "scores"):
            return [self._imported(dataset, name)] if model.embeddings else []
        weights, source = self._weights(name)
        label, output = f"{dataset}-{name}" + f"-{output}" * bool(output), output or model.output
        if base := self._frozen_base(model):
            if model.precision != "float32":
                raise FaceparityError(f"In the config, models.{name}: set `precision` on {base}.")
            # Always cropped as in training, whatever the study's protocol.
            return [
                graph.add(
                    "project",
                    f"{label}-{n}",
                    {"output": output} | source,
                    embeddings=shard,
                    weights=weights,
                )["table"]
                for n, shard in enumerate(self.embeddings(dataset, base))
            ]
        settings = {
            "plugin": EMBEDDERS.get(model.kind, TORCH_EMBEDDER),
            "options": _options(model, protocol, output)
            | model.model_dump(include={"precision"}, exclude_defaults=True),
        } | source
        settings |= {"network": model.kind} if is_plugin(model.kind) else {}
        return [
            graph.add("embed", f"{label}-{n}", settings, faces=faces, weights=weights)["table"]
            for n, faces in enumerate(self.faces(dataset))
        ]

    def _imported(self, dataset: str, name: str) -> File:
        tables, place = self.entry(name).embeddings, f"models.{name}.embeddings"
        table = tables.get(dataset) if isinstance(tables, dict) else tables
        if table is None:
            raise FaceparityError(f"In the config, {place}: add a table for {dataset}.")
        path = find_file(table, place)
        settings = {"file": str(path), "stamp": stamp(path)}
        return self.data.graph.add("import_embeddings", name, settings)["table"]

    def _weights(self, name: str) -> tuple[File | None, dict[str, Any]]:
        """The job that makes the weights, or else the settings that name the user's file."""
        model = self.entry(name)
        if model.training:
            is_onnx = model.kind == "onnx"
            return self.exported(model.training) if is_onnx else self.training(model.training)[
                "weights"
            ], {}
        assert model.weights
        if model.addresses:
            assert model.sha256
            by_hand = WEIGHTS_BY_HAND / Path(urlsplit(model.addresses[0]).path).name
            return self.data.download(model.addresses, model.sha256, by_hand), {}
        path = find_file(model.weights[0], f"models.{name}.weights")
        return None, {"weights": str(path), "stamp": stamp(path), "sha256": model.sha256}


def _options(model: Model, protocol: Protocol, output: str | None) -> dict[str, Any]:
    """The keyword arguments of the model's embedder."""
    if model.kind == "facenet":
        return {
            "face": protocol.facenet_face,
            "margin": protocol.facenet_margin,
            "pixels": protocol.facenet_pixels,
        }
    options: dict[str, Any] = {"face": protocol.aligned_face}
    if model.kind == "onnx":
        channels = "rgb" if model.training else protocol.arcface_channels
        return options | {
            "channels": model.channels or channels,
            "mean": model.mean,
            "std": model.std,
        }
    if is_plugin(model.kind):
        own = model.model_dump(include={"arguments", "size", "mean", "std"})
        return options | own | {"network": model.kind, "channels": model.channels or "rgb"}
    return options | {"output": output}
