"""A decoder that starts as the best linear one, so that even a short run gives sharp faces."""

import numpy as np
import torch
from torch import Tensor, nn

from faceparity.arrays import Ints
from faceparity.faces.align import TEMPLATE_SIZE
from faceparity.networks.heads import decoder
from faceparity.training.samples import Inputs

FACE = (3, TEMPLATE_SIZE, TEMPLATE_SIZE)
MAX_IMAGES, AT_ONCE = 20_000, 500


class Decoder(nn.Module):
    """A ridge regression from the features to the pixels, and a network that learns the rest."""

    def __init__(self, features: Tensor, faces: Inputs, rows: Ints, width: int) -> None:
        super().__init__()
        self.linear = _ridge(features, faces, rows[:: -(-len(rows) // MAX_IMAGES)])
        self.rest = decoder(features.shape[1], width)
        last = [m for m in self.rest.modules() if isinstance(m, nn.ConvTranspose2d)][-1]
        for parameter in last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features).unflatten(1, FACE) + self.rest(features)


def _ridge(features: Tensor, faces: Inputs, rows: Ints) -> nn.Linear:
    mean = features[rows].mean(dim=0)
    layer = nn.Linear(len(mean), int(np.prod(FACE))).requires_grad_(False)
    products, total = torch.zeros_like(layer.weight.T), torch.zeros_like(layer.bias)
    for part in np.split(rows, range(AT_ONCE, len(rows), AT_ONCE)):
        pixels = faces.load(part).flatten(1) / 127.5 - 1
        products += (features[part] - mean).T @ pixels
        total += pixels.sum(dim=0)
    centred = features[rows] - mean
    # The penalty weighs as much as one image for each dimension.
    penalty = centred.square().sum(dim=1).mean().clamp(min=1e-12) * torch.eye(len(mean))
    slopes = torch.linalg.solve(centred.T @ centred + penalty, products)
    layer.weight.copy_(slopes.T)
    layer.bias.copy_(total / len(rows) - mean @ slopes)
    return layer
