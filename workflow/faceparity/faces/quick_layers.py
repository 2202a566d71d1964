"""Layers that give torch's own results to the last bit, in a fraction of its time on a CPU.

Where the channels come last, torch vectorises over the channels of one pixel, and MTCNN has too
few of them. These work on whole rows of pixels.
"""

import torch
from torch import Tensor


def row_prelu(x: Tensor, slopes: Tensor) -> Tensor:
    count, channels, height, width = x.shape
    rows = x.movedim(1, -1).reshape(count * height, width * channels)
    activated = torch.prelu(rows, slopes.repeat(width))
    return activated.view(count, height, width, channels).movedim(-1, 1)


def row_max_pool(x: Tensor, size: int) -> Tensor:
    """With a stride of 2, and a last window that may overhang."""
    rows = _max_along(x.movedim(1, -1), 1, size)
    return _max_along(rows, 2, size).movedim(-1, 1)


def _max_along(x: Tensor, axis: int, size: int) -> Tensor:
    x = x.movedim(axis, 0)
    end = len(x) - size + 2
    largest = x[:end:2].clone()
    for offset in range(1, size):
        shifted = x[offset : offset + end : 2]
        covered = largest[: len(shifted)]
        torch.maximum(covered, shifted, out=covered)
    return largest.movedim(0, axis)
