"""Jobs that detect faces, train models and embed images."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from faceparity.config.planning.data import DataPlanner, lookup
from faceparity.config.planning.graph import File, Step
from faceparity.config.planning.listing import find_file, stamp
from faceparity.config.protocols import Protocol
from faceparity.config.registry import EMBEDDERS
from faceparity.config.schema import Model
from faceparity.errors import FaceparityError

WEIGHTS_BY_HAND = Path("weights")


@dataclass
class ModelPlanner:
    data: DataPlanner
    _planned: dict[tuple[str, str, Protocol], list[File]] = field(default_factory=dict)

    def entry(self, name: str) -> Model:
        return lookup("models", self.data.config.models, name)

    def faces(self, dataset: str) -> list[File]:
        count = self.data.entry(dataset).shards or self.data.config.shards
        pictures = self.data.pictures(dataset)
        return [
            self.data.graph.add(
                "detect", f"{dataset}-{shard}", {"shard": shard, "of": count}, pictures=pictures
            )["table"]
            for shard in range(count)
        ]

    def embeddings(self, dataset: str, name: str, protocol: Protocol) -> list[File]:
        if (dataset, name, protocol) not in self._planned:
            self._planned[dataset, name, protocol] = self._embed(dataset, name, protocol)
        return self._planned[dataset, name, protocol]

    def _embed(self, dataset: str, name: str, protocol: Protocol) -> list[File]:
        model, graph = self.entry(name), self.data.graph
        if model.kind == "precomputed":
            return [self._imported(dataset, name)]
        weights, source = self._weights(name)
        settings = {"plugin": EMBEDDERS[model.kind], "options": _options(model, protocol)} | source
        return [
            graph.add(
                "embed",
                f"{dataset}-{name}-{shard}",
                settings,
                faces=faces,
                weights=weights,
            )["table"]
            for shard, faces in enumerate(self.faces(dataset))
        ]

    def training(self, name: str) -> Step:
        config, graph = self.data.config, self.data.graph
        training = lookup("trainings", config.trainings, name)
        dataset = training.dataset
        packs = [
            graph.add("pack", f"{dataset}-{shard}", {}, faces=faces)
            for shard, faces in enumerate(self.faces(dataset))
        ]
        return graph.add(
            "train",
            name,
            training.model_dump(exclude={"dataset"}) | {"seed": config.seed},
            images=self.data.tables(dataset)["images"],
            packs=[pack["table"] for pack in packs],
            crops=[pack["crops"] for pack in packs],
        )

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
            weights = self.training(model.training)["weights"]
            if model.kind == "onnx":
                weights = self.data.graph.add("export_onnx", name, {}, weights=weights)["weights"]
            return weights, {}
        assert model.weights
        if model.addresses:
            assert model.sha256
            by_hand = WEIGHTS_BY_HAND / Path(urlsplit(model.addresses[0]).path).name
            return self.data.download(model.addresses, model.sha256, by_hand), {}
        path = find_file(model.weights[0], f"models.{name}.weights")
        return None, {"weights": str(path), "stamp": stamp(path), "sha256": model.sha256}


def _options(model: Model, protocol: Protocol) -> dict[str, Any]:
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
        options |= {"channels": model.channels or channels, "mean": model.mean, "std": model.std}
    return options
