"""FaceNet's Inception-ResNet-v1 (Szegedy et al., 2017) for inference, on facenet-pytorch's weights.

Batch norms are folded into the convolutions. That package is not imported, as it takes longer to
load than a small shard takes to embed.
"""

from collections.abc import Mapping
from itertools import count, takewhile

import torch
from torch import Tensor
from torch.nn import functional

EPSILON = 1e-3
LAYERS = 133
# Each run of residual blocks: its name, its length, its residuals' scale, and the reduction after.
RUNS = (
    ("repeat_1", 5, 0.17, "mixed_6a"),
    ("repeat_2", 10, 0.1, "mixed_7a"),
    ("repeat_3", 5, 0.2, ""),
)


def _folded(state: Mapping[str, Tensor], layer: str, norm: str) -> tuple[Tensor, Tensor]:
    weight = state[f"{layer}.weight"]
    scale = state[f"{norm}.weight"] * (state[f"{norm}.running_var"] + EPSILON).rsqrt()
    bias = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * scale
    return weight * scale.view(-1, *[1] * (weight.ndim - 1)), bias


class InceptionResnet:
    """Raises if the state is not this network's."""

    def __init__(self, state: Mapping[str, Tensor], device: torch.device) -> None:
        layers = {"last": _folded(state, "last_linear", "last_bn")}
        for key, value in state.items():
            if key.endswith(".bn.weight"):
                name = key.removesuffix(".bn.weight")
                layers[name] = _folded(state, f"{name}.conv", f"{name}.bn")
            elif key.endswith(".conv2d.weight"):
                name = key.removesuffix(".weight")
                layers[name] = value, state[f"{name}.bias"]
        self.layers = {
            name: (weight.to(device, memory_format=_layout(weight)), bias.to(device))
            for name, (weight, bias) in layers.items()
        }
        if len(layers) != LAYERS:
            raise ValueError(f"{len(layers)} layers")
        self(torch.zeros(0, 3, 160, 160, device=device))  # checks their names and shapes

    def _convolve(self, x: Tensor, name: str, stride: int = 1, *, padded: bool = True) -> Tensor:
        weight, bias = self.layers[name]
        padding = [side // 2 if padded and stride == 1 else 0 for side in weight.shape[2:]]
        return functional.conv2d(x, weight, bias, stride, padding).relu_()

    def _branches(self, x: Tensor, block: str, last_stride: int) -> list[Tensor]:
        """A branch is one layer, or several that are numbered."""
        outputs = []
        for branch in (f"{block}.branch{number}" for number in range(3)):
            numbered = takewhile(self.layers.__contains__, (f"{branch}.{n}" for n in count()))
            if names := [branch] if branch in self.layers else list(numbered):
                y = x
                for name in names[:-1]:
                    y = self._convolve(y, name)
                outputs.append(self._convolve(y, names[-1], last_stride))
        return outputs

    def _residual(self, x: Tensor, block: str, scale: float) -> Tensor:
        mixed = torch.cat(self._branches(x, block, 1), dim=1)
        return x.add_(functional.conv2d(mixed, *self.layers[f"{block}.conv2d"]), alpha=scale)

    def __call__(self, pixels: Tensor) -> Tensor:
        """Unit embeddings of scaled pixels, of shape (count, 3, 160, 160)."""
        x = self._convolve(self._convolve(pixels, "conv2d_1a", 2), "conv2d_2a", padded=False)
        x = functional.max_pool2d(self._convolve(x, "conv2d_2b"), 3, 2)
        x = self._convolve(self._convolve(x, "conv2d_3b"), "conv2d_4a", padded=False)
        x = self._convolve(x, "conv2d_4b", 2)
        for run, length, scale, reduction in RUNS:
            for number in range(length):
                x = self._residual(x, f"{run}.{number}", scale).relu_()
            if reduction:
                x = torch.cat([*self._branches(x, reduction, 2), functional.max_pool2d(x, 3, 2)], 1)
        pooled = self._residual(x, "block8", 1).mean(dim=(2, 3))
        return functional.normalize(functional.linear(pooled, *self.layers["last"]).float())


def _layout(weight: Tensor) -> torch.memory_format:
    return torch.channels_last if weight.ndim == 4 else torch.contiguous_format
