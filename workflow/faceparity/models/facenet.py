"""FaceNet: facenet-pytorch's InceptionResnetV1, on box crops."""

from pathlib import Path
from typing import Literal

import torch
from facenet_pytorch import InceptionResnetV1

from faceparity.arrays import Floats, Pixels
from faceparity.errors import FaceparityError
from faceparity.faces.align import BoxCrop, Choice, Crop
from faceparity.models.device import choose_device, describe, in_batches

PIXEL_SCALES = {"standardised": (127.5, 128.0), "unit": (0.0, 255.0)}
BATCH = {"cpu": 8, "cuda": 64}


def load_facenet(weights: Path) -> torch.nn.Module:
    network = InceptionResnetV1()
    try:
        state = torch.load(weights, map_location="cpu", weights_only=True)
        network.load_state_dict({k: v for k, v in state.items() if not k.startswith("logits.")})
    except Exception as error:  # a file of another kind can fail in many ways
        raise FaceparityError(
            f"{weights} is not a state dict of facenet-pytorch's InceptionResnetV1 "
            f"({type(error).__name__}). Use one of its weight files."
        ) from error
    return network.eval()


class FaceNet:
    def __init__(
        self,
        *,
        weights: Path,
        device: str,
        threads: int,
        face: Choice,
        margin: int,
        pixels: Literal["standardised", "unit"],
    ) -> None:
        torch.set_num_threads(threads)
        self._device = choose_device(device)
        self._network = load_facenet(weights).to(self._device)
        self._mean, self._std = PIXEL_SCALES[pixels]
        self.crop: Crop = BoxCrop(face, margin)
        self.device = describe(self._device)

    def embed(self, crops: Pixels) -> Floats:
        return in_batches(
            lambda pixels: self._network((pixels - self._mean) / self._std),
            torch.from_numpy(crops).permute(0, 3, 1, 2),
            self._device,
            BATCH[self._device.type],
        )
