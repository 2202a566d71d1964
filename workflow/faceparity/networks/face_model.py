"""The network that training produces and embedding uses."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from faceparity.networks.backbones import BACKBONES


@dataclass(frozen=True)
class Architecture:
    backbone: str
    dimensions: int


class FaceModel(nn.Module):
    """Takes RGB faces with pixels from 0 to 255, channels first, as ArcFace's ONNX file does."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.encoder = BACKBONES[architecture.backbone](architecture.dimensions)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.encoder(pixels.to(torch.float32, copy=True).mul_(1 / 127.5).sub_(1))
