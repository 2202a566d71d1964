"""Losses. An objective returns its total as `loss`, and anything else worth logging."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparity.networks.face_model import FaceModel


class BaseFaceObjective(nn.Module):
    """AM-Softmax on identity."""

    def __init__(self, model: FaceModel, people: int, scale: float, margin: float) -> None:
        super().__init__()
        self.model, self.scale, self.margin = model, scale, margin
        self.centres = nn.Parameter(torch.empty(people, model.architecture.dimensions))
        nn.init.xavier_uniform_(self.centres)

    def forward(
        self, inputs: Tensor, labels: dict[str, Tensor], share_done: float
    ) -> dict[str, Tensor]:
        person = labels["identity"]
        cosines = functional.normalize(self.model(inputs)) @ functional.normalize(self.centres).T
        logits = cosines.scatter_add(
            1, person[:, None], torch.full_like(cosines[:, :1], -self.margin)
        )
        return {"loss": functional.cross_entropy(self.scale * logits, person)}
