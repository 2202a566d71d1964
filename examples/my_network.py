"""A torch model of one's own. It is given aligned faces, and returns one vector for each.

models:
  mine: {kind: "my_network:Network", weights: mine.pt, arguments: {width: 8}, mean: 127.5, std: 128}
"""

from torch import Tensor, nn


class Network(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, width, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(4))

    def forward(self, faces: Tensor) -> Tensor:
        return self.layers(faces).flatten(1)
