"""MTCNN's three networks, with the weights in facenet-pytorch's wheel.

Importing that package would double the time that a job takes to start. Each network takes pixels
of shape (count, height, width, 3), scaled to [-1, 1].
"""

from importlib.metadata import distribution
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from faceparity.faces.quick_layers import row_max_pool, row_prelu
from faceparity.store.state_dicts import read_state_dict


class _Network:
    def __init__(self, device: torch.device) -> None:
        name = type(self).__name__.lower()
        file = distribution("facenet-pytorch").locate_file(f"facenet_pytorch/data/{name}.pt")
        self.weights: dict[str, Tensor] = {}
        # How the weights lie in memory decides how sums are rounded. A change in the last bit
        # moves a few crops, and with them every trained number.
        for key, weights in read_state_dict(Path(str(file))).items():
            if weights.shape[2:] == (1, 1):
                weights = weights.flatten(1).contiguous()  # a dense layer over each pixel
            layout = torch.channels_last if weights.ndim == 4 else torch.preserve_format
            self.weights[key] = weights.to(device, memory_format=layout)

    def conv(self, number: int, x: Tensor) -> Tensor:
        return torch.conv2d(x, *self._layer(f"conv{number}"))

    def dense(self, layer: str, x: Tensor) -> Tensor:
        return functional.linear(x, *self._layer(layer))

    def prelu(self, number: int, x: Tensor) -> Tensor:
        return torch.prelu(x, self.weights[f"prelu{number}.weight"])

    def _layer(self, layer: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"]


def _pool(x: Tensor, size: int) -> Tensor:
    return functional.max_pool2d(x, size, stride=2, ceil_mode=True)


def _flat(x: Tensor) -> Tensor:
    """Column by column, as the dense layers were trained."""
    return x.permute(0, 3, 2, 1).flatten(1)


class PNet(_Network):
    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """Each cell's two logits and its box's correction. Few cells need a probability."""
        x = row_prelu(self.conv(1, pixels.movedim(-1, 1)), self.weights["prelu1.weight"])
        x = self.prelu(2, self.conv(2, row_max_pool(x, 2)))
        cells = self.prelu(3, self.conv(3, x)).movedim(1, -1)
        return [self.dense("conv4_1", cells), self.dense("conv4_2", cells)]


class RNet(_Network):
    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """The two classes' probabilities, and the box's correction."""
        x = row_max_pool(self.prelu(1, self.conv(1, pixels.movedim(-1, 1))), 3)
        x = _pool(self.prelu(2, self.conv(2, x)), 3)
        x = self.prelu(3, self.conv(3, x))
        x = self.prelu(4, self.dense("dense4", _flat(x)))
        return [self.dense("dense5_1", x).softmax(1), self.dense("dense5_2", x)]


class ONet(_Network):
    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """The two classes' probabilities, the box's correction, and the landmarks."""
        x = row_max_pool(self.prelu(1, self.conv(1, pixels.movedim(-1, 1))), 3)
        x = _pool(self.prelu(2, self.conv(2, x)), 3)
        x = _pool(self.prelu(3, self.conv(3, x)), 2)
        x = self.prelu(4, self.conv(4, x))
        x = self.prelu(5, self.dense("dense5", _flat(x)))
        classes = self.dense("dense6_1", x).softmax(1)
        return [classes, self.dense("dense6_2", x), self.dense("dense6_3", x)]
