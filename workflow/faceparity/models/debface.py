"""A network trained by this workflow, as an embedder."""

from dataclasses import asdict
from pathlib import Path

import torch

from faceparity.arrays import Floats, Pixels
from faceparity.errors import FaceparityError
from faceparity.faces.align import Choice, Crop, LandmarkWarp
from faceparity.models.device import Inference, Precision, choose_device
from faceparity.models.weights import load_model


class DebFace:
    def __init__(
        self,
        *,
        weights: Path,
        device: str,
        face: Choice = "centre",
        output: str | None = None,
        precision: Precision = "float32",
    ) -> None:
        self._weights, self._inference = weights, Inference(choose_device(device), precision)
        self._model = load_model(weights).to(self._inference.device)
        self._model.choose_output(output)
        self.crop: Crop = LandmarkWarp(face)
        self.device = str(self._inference)
        self.notes = {"architecture": asdict(self._model.architecture)}

    def embed(self, crops: Pixels) -> Floats:
        if self._model.architecture.inputs:
            raise FaceparityError(
                f"{self._weights} was trained on a frozen embedder. Name that model as its `base`."
            )
        return self._inference.run(self._model, torch.from_numpy(crops).permute(0, 3, 1, 2), 64)

    def project(self, embeddings: Floats) -> Floats:
        """For the `frozen` backbone."""
        expected = self._model.architecture.inputs
        if embeddings.shape[1] != expected:
            takes = f"embeddings of size {expected}" if expected else "images"
            raise FaceparityError(
                f"{self._weights} takes {takes}, but its `base` gives size {embeddings.shape[1]}. "
                "Name the model that it was trained on, if any."
            )
        return self._inference.run(self._model, torch.tensor(embeddings), 4096)
