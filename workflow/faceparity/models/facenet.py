"""FaceNet, from facenet-pytorch's weight files, on box crops."""

from pathlib import Path
from typing import Literal

import torch

from faceparity.arrays import Floats, Pixels
from faceparity.errors import FaceparityError
from faceparity.faces.align import BoxCrop, Choice, Crop
from faceparity.models.device import Inference, Precision, choose_device
from faceparity.networks.inception import InceptionResnet

PIXEL_SCALES = {"standardised": (127.5, 128.0), "unit": (0.0, 255.0)}
BATCH = {"cpu": 16, "cuda": 64}


def load_facenet(weights: Path, device: torch.device) -> InceptionResnet:
    try:
        return InceptionResnet(torch.load(weights, map_location="cpu", weights_only=True), device)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a file of another kind can fail in many ways
        raise FaceparityError(
            f"{weights} is not a state dict of facenet-pytorch's InceptionResnetV1 "
            f"({type(error).__name__}). Use one of its weight files."
        ) from error


class FaceNet:
    def __init__(
        self,
        *,
        weights: Path,
        device: str,
        face: Choice,
        margin: int,
        pixels: Literal["standardised", "unit"],
        precision: Precision = "float32",
    ) -> None:
        self._inference = Inference(choose_device(device), precision)
        self._network = load_facenet(weights, self._inference.device)
        self._mean, self._std = PIXEL_SCALES[pixels]
        self.crop: Crop = BoxCrop(face, margin)
        self.device = str(self._inference)

    def embed(self, crops: Pixels) -> Floats:
        return self._inference.run(
            lambda pixels: self._network((pixels - self._mean) / self._std),
            torch.from_numpy(crops).permute(0, 3, 1, 2),
            BATCH[self._inference.device.type],
        )
