"""The network that training produces and embedding uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparity.errors import FaceparityError, suggest
from faceparity.networks.backbones import BACKBONES
from faceparity.networks.heads import aggregator

IDENTITY = "identity"


@dataclass(frozen=True)
class Architecture:
    backbone: str
    dimensions: int
    """The size of each block."""
    blocks: Sequence[str] = (IDENTITY,)
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The classes of each attribute's block."""
    inputs: int = 0
    """For the `frozen` backbone, the size of the embeddings that it takes."""
    aggregated: bool = False

    @property
    def fused_blocks(self) -> list[str]:
        """Age says nothing of who someone is, so DemoID leaves it out."""
        return [block for block in self.blocks if block != "age"]

    @property
    def outputs(self) -> list[str]:
        """What the model can give, the usual one first."""
        offered = {
            "demoid": self.aggregated,
            IDENTITY: IDENTITY in self.blocks,
            "logits": bool(self.classes),
        }
        return [name for name, is_offered in offered.items() if is_offered] + ["features"]


class FaceModel(nn.Module):
    """Takes RGB faces with pixels from 0 to 255, channels first, as ArcFace's ONNX file does. With
    the `frozen` backbone, it takes another model's embeddings."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        size = architecture.dimensions
        width = size * len(architecture.blocks)
        if architecture.inputs:
            self.encoder: nn.Module = nn.Sequential(
                nn.Linear(architecture.inputs, width), nn.BatchNorm1d(width)
            )
        else:
            self.encoder = BACKBONES[architecture.backbone](width)
        # A list, since an attribute's name could clash with a method of ModuleDict.
        self.classifiers = nn.ModuleList(
            nn.Linear(size, len(c)) for c in architecture.classes.values()
        )
        if architecture.aggregated:
            self.aggregator = aggregator(size * len(architecture.fused_blocks), size)
        self.output = architecture.outputs[0]

    def choose_output(self, output: str | None) -> None:
        if output and output not in self.architecture.outputs:
            raise FaceparityError(
                f"This model has no output {output!r}. {suggest(output, self.architecture.outputs)}"
            )
        self.output = output or self.output

    def encode(self, inputs: Tensor) -> Tensor:
        """All the blocks, side by side."""
        if self.architecture.inputs:
            return self.encoder(functional.normalize(inputs))
        return self.encoder(inputs.to(torch.float32, copy=True).mul_(1 / 127.5).sub_(1))

    def split(self, features: Tensor) -> dict[str, Tensor]:
        size = self.architecture.dimensions
        return {
            b: features[:, n * size : (n + 1) * size]
            for n, b in enumerate(self.architecture.blocks)
        }

    def heads(self) -> dict[str, nn.Module]:
        return dict(zip(self.architecture.classes, self.classifiers, strict=True))

    def fuse(self, features: Tensor) -> Tensor:
        blocks = self.split(features)
        fused = self.aggregator(
            torch.cat([blocks[b] for b in self.architecture.fused_blocks], dim=1)
        )
        return functional.normalize(fused.float())

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.encode(inputs)
        if self.output == "demoid":
            return self.fuse(features)
        blocks = self.split(features)
        if self.output == "logits":
            return torch.cat([head(blocks[name]) for name, head in self.heads().items()], dim=1)
        return blocks[IDENTITY] if self.output == IDENTITY else features
