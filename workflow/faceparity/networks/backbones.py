"""Trunks that map a 112 x 112 face, scaled to [-1, 1], to a vector."""

from collections.abc import Callable
from itertools import pairwise

from torch import nn


def small(outputs: int) -> nn.Module:
    """Three strided convolutions: enough for drawn faces, on one core."""
    layers: list[nn.Module] = [nn.Conv2d(3, 16, 4, 4, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    for inputs, width in pairwise((16, 32, 48)):
        layers += [nn.Conv2d(inputs, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(48 * 7 * 7, outputs), nn.BatchNorm1d(outputs)
    )


BACKBONES: dict[str, Callable[[int], nn.Module]] = {"small": small}
