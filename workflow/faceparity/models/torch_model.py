"""A researcher's own torch network, named as `package.module:Class`, on aligned faces."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import torch

from faceparity.arrays import Floats, Pixels
from faceparity.errors import FaceparityError
from faceparity.faces.align import Choice, Crop, LandmarkWarp
from faceparity.models.device import Inference, Precision, choose_device
from faceparity.models.pixel_scale import PerChannel, per_channel
from faceparity.plugins import load_plugin
from faceparity.store.state_dicts import read_state_dict


class TorchModel:
    def __init__(
        self,
        *,
        weights: Path,
        device: str,
        face: Choice,
        network: str,
        arguments: Mapping[str, Any],
        size: int,
        channels: Literal["rgb", "bgr"],
        mean: PerChannel,
        std: PerChannel,
        precision: Precision = "float32",
    ) -> None:
        self._inference = Inference(choose_device(device), precision)
        self._channels = channels
        place = self._inference.device
        self._mean = torch.tensor(per_channel("mean", mean)).view(3, 1, 1).to(place)
        self._std = torch.tensor(per_channel("std", std)).view(3, 1, 1).to(place)
        self._network = load_plugin(network)(**arguments)
        try:
            self._network.load_state_dict(read_state_dict(weights))
        except Exception as error:  # a file of another kind can fail in many ways
            raise FaceparityError(
                f"{weights} is not a state dict of {network}: {str(error)[:500]}"
            ) from error
        self._network.to(self._inference.device).eval()
        self.crop: Crop = LandmarkWarp(face, size)
        self.device = str(self._inference)

    def embed(self, crops: Pixels) -> Floats:
        pixels = torch.from_numpy(crops).permute(0, 3, 1, 2).contiguous()
        pixels = pixels.flip(1) if self._channels == "bgr" else pixels
        return self._inference.run(
            lambda batch: self._network((batch - self._mean) / self._std).flatten(1),
            pixels,
            32,
        )
