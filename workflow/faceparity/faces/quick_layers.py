"""Layers that give torch's own results to the last bit, in a fraction of its time on a CPU.

Where the channels come last, torch vectorises over the channels of one pixel, and MTCNN has too
few of them. These work on whole rows of pixels.
"""

import torch
from torch import Tensor


class RowPReLU(torch.nn.Module):
    def __init__(self, layer: torch.nn.PReLU) -> None:
        super().__init__()
        self.slopes = layer.weight

    def forward(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        rows = x.movedim(1, -1).reshape(count * height, width * channels)
        activated = torch.prelu(rows, self.slopes.repeat(width))
        return activated.view(count, height, width, channels).movedim(-1, 1)


class RowMaxPool(torch.nn.Module):
    """With a stride of 2, and a last window that may overhang."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        rows = self._along(x.movedim(1, -1), 1)
        return self._along(rows, 2).movedim(-1, 1)

    def _along(self, x: Tensor, axis: int) -> Tensor:
        x = x.movedim(axis, 0)
        end = len(x) - self.size + 2
        largest = x[:end:2].clone()
        for offset in range(1, self.size):
            shifted = x[offset : offset + end : 2]
            covered = largest[: len(shifted)]
            torch.maximum(covered, shifted, out=covered)
        return largest.movedim(0, axis)
