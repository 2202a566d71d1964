"""Trunks that map a 112 x 112 face, scaled to [-1, 1], to a vector."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

from torch import Tensor, nn

STAGES = ((64, 3), (128, 4), (256, 14), (512, 3))
"""The width and the number of units of each stage of the 50-layer network."""


def small(outputs: int) -> nn.Module:
    """Three strided convolutions: enough for drawn faces, on one core."""
    layers: list[nn.Module] = [nn.Conv2d(3, 16, 4, 4, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    for inputs, width in pairwise((16, 32, 48)):
        layers += [nn.Conv2d(inputs, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(48 * 7 * 7, outputs), nn.BatchNorm1d(outputs)
    )


class _Unit(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, *, activated: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.BatchNorm2d(inputs),
            nn.Conv2d(inputs, width, 3, 1, 1, bias=False),
            nn.BatchNorm2d(width),
            nn.PReLU(width),
            nn.Conv2d(width, width, 3, stride, 1, bias=False),
            nn.BatchNorm2d(width),
        )
        self.shortcut: nn.Module = nn.Identity()
        if inputs != width or stride > 1:
            self.shortcut = nn.Sequential(
                nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)
            )
        self.activation = nn.PReLU(width) if activated else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.body(x) + self.shortcut(x))


def fifty_layers(outputs: int, *, standard: bool) -> nn.Module:
    """ArcFace's IR-50, or DebFace's variant, which pools in the stem and activates after each
    sum."""
    layers: list[nn.Module] = [
        nn.Conv2d(3, 64, 3, 1, 1, bias=False),
        nn.BatchNorm2d(64),
        nn.PReLU(64),
    ]
    layers += [] if standard else [nn.MaxPool2d(2)]
    inputs = 64
    for stage, (width, units) in enumerate(STAGES):
        for unit in range(units):
            stride = 2 if unit == 0 and (stage or standard) else 1
            layers.append(_Unit(inputs, width, stride, activated=not standard))
            inputs = width
    layers += [nn.BatchNorm2d(inputs), nn.Dropout(0.4), nn.Flatten()]
    network = nn.Sequential(*layers, nn.Linear(inputs * 7 * 7, outputs), nn.BatchNorm1d(outputs))
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_normal_(layer.weight)
    return network


def resnet(name: str, outputs: int) -> nn.Module:
    import torchvision  # slow to import

    return torchvision.models.get_model(name, weights=None, num_classes=outputs)


BACKBONES: dict[str, Callable[[int], nn.Module]] = {
    "debface50": partial(fifty_layers, standard=False),
    "ir50": partial(fifty_layers, standard=True),
    "resnet18": partial(resnet, "resnet18"),
    "resnet34": partial(resnet, "resnet34"),
    "small": small,
}
