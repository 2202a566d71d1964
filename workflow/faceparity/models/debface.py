"""A network trained by this workflow, as an embedder."""

from pathlib import Path

import torch

from faceparity.arrays import Floats, Pixels
from faceparity.faces.align import Choice, Crop, LandmarkWarp
from faceparity.models.device import choose_device, describe
from faceparity.models.weights import load_model


class DebFace:
    def __init__(self, *, weights: Path, device: str, threads: int, face: Choice) -> None:
        torch.set_num_threads(threads)
        self._device = choose_device(device)
        self._model = load_model(weights).to(self._device)
        self.crop: Crop = LandmarkWarp(face)
        self.device = describe(self._device)

    @torch.inference_mode()
    def embed(self, crops: Pixels) -> Floats:
        return (
            self._model(torch.from_numpy(crops).to(self._device).permute(0, 3, 1, 2)).cpu().numpy()
        )
