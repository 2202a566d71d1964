"""MTCNN's three networks, with the weights in facenet-pytorch's wheel.

That package is not imported: it pulls in torchvision and the compiler, which take longer to load
than a small shard takes to detect.
"""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

# The size of the max-pool after each convolution; 0 for none.
POOLS = {"pnet": (2, 0, 0), "rnet": (3, 3, 0), "onet": (3, 3, 2, 0)}


class Network:
    """Gives the confidence, the box's correction and, for ONet, the landmarks."""

    def __init__(self, name: str, device: torch.device) -> None:
        package = find_spec("facenet_pytorch")
        assert package and package.origin
        path = Path(package.origin).with_name("data") / f"{name}.pt"
        self.pools = POOLS[name]
        self.weights: Mapping[str, Tensor] = {
            key: value.contiguous(memory_format=torch.channels_last) if value.ndim == 4 else value
            for key, value in torch.load(path, map_location=device, weights_only=True).items()
        }

    def _linear(self, x: Tensor, layer: str) -> Tensor:
        weight = self.weights[f"{layer}.weight"]
        return functional.linear(x, weight.flatten(1), self.weights[f"{layer}.bias"])

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """For pixels of shape (count, height, width, 3), scaled to [-1, 1]."""
        x, weights = pixels.permute(0, 3, 1, 2), self.weights
        for n, pool in enumerate(self.pools, 1):
            x = functional.conv2d(x, weights[f"conv{n}.weight"], weights[f"conv{n}.bias"])
            x = functional.prelu(x, weights[f"prelu{n}.weight"])
            if pool:
                x = functional.max_pool2d(x, pool, 2, ceil_mode=True)
        n = len(self.pools) + 1
        if f"dense{n}.weight" in weights:
            x = self._linear(x.permute(0, 3, 2, 1).flatten(1), f"dense{n}")
            x, head = functional.prelu(x, weights[f"prelu{n}.weight"]), f"dense{n + 1}"
        else:
            x, head = x.permute(0, 2, 3, 1), f"conv{n}"
        heads = [self._linear(x, f"{head}_{k}") for k in (1, 2, 3) if f"{head}_{k}.bias" in weights]
        return [heads[0].softmax(-1)[..., 1], *heads[1:]]
