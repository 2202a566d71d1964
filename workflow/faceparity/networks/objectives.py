"""Losses for what is trained on a finished encoder's features."""

import torch
from torch import Tensor, nn

from faceparity.networks.face_model import IDENTITY, FaceModel

TRIPLET_MARGIN = 1.0


def hard_triplet_loss(unit: Tensor, person: Tensor) -> Tensor:
    """The mean of max(0, |a - p|² - |a - n|² + margin) over triplets where it is not 0."""
    distances = 2 - 2 * unit @ unit.T
    same = person[:, None] == person
    anchor, positive = (
        (same & ~torch.eye(len(person), dtype=torch.bool, device=unit.device)).nonzero().T
    )
    losses = (
        distances[anchor, positive, None] - distances[anchor] + TRIPLET_MARGIN
    ).relu() * ~same[anchor]
    return losses.sum() / (losses > 0).sum().clamp(min=1)


class DemoIdObjective(nn.Module):
    """Trains only the aggregator. Its inputs are the encoder's features."""

    def __init__(self, model: FaceModel) -> None:
        super().__init__()
        self.model = model.requires_grad_(False)
        model.aggregator.requires_grad_(True)

    def forward(
        self, features: Tensor, labels: dict[str, Tensor], share_done: float
    ) -> dict[str, Tensor]:
        fused = self.model.fuse(features)
        with torch.autocast(fused.device.type, enabled=False):
            return {"loss": hard_triplet_loss(fused, labels[IDENTITY])}


class ReconstructionObjective(nn.Module):
    """The L1 error of a decoder that is given the features of the face in `labels["row"]`."""

    features: Tensor

    def __init__(self, decoder: nn.Module, features: Tensor) -> None:
        super().__init__()
        self.decoder = decoder
        self.register_buffer("features", features, persistent=False)

    def forward(
        self, faces: Tensor, labels: dict[str, Tensor], share_done: float
    ) -> dict[str, Tensor]:
        drawn = self.decoder(self.features[labels["row"]])
        return {"loss": (drawn - (faces / 127.5 - 1)).abs().mean()}
