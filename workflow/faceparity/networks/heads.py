"""The smaller networks around DebFace's encoder."""

from itertools import pairwise

from torch import Tensor, nn


class ResidualUnit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(width, width),
            nn.BatchNorm1d(width),
            nn.PReLU(width),
            nn.Linear(width, width),
            nn.BatchNorm1d(width),
        )
        self.activation = nn.PReLU(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(x + self.body(x))


def distribution_classifier(width: int) -> nn.Module:
    """Tells real concatenations of the blocks from shuffled ones."""
    network = nn.Sequential(ResidualUnit(width), nn.Linear(width, 2), nn.BatchNorm1d(2))
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d):
            # It only ever runs in training, twice a step.
            layer.track_running_stats = False
    return network


def aggregator(width: int, outputs: int) -> nn.Module:
    """DemoID: fuses the identity block with the demographic ones."""
    return nn.Sequential(
        ResidualUnit(width), ResidualUnit(width), nn.Linear(width, outputs), nn.BatchNorm1d(outputs)
    )


def decoder(inputs: int, width: int) -> nn.Module:
    """From a block to a 112 x 112 face in [-1, 1], doubling the size four times."""
    layers: list[nn.Module] = [nn.Linear(inputs, width * 7 * 7), nn.Unflatten(1, (width, 7, 7))]
    for before, after in pairwise((width, width // 2, width // 4, width // 8, 3)):
        layers += [nn.BatchNorm2d(before), nn.ReLU(), nn.ConvTranspose2d(before, after, 4, 2, 1)]
    return nn.Sequential(*layers, nn.Tanh())
