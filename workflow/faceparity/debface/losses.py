"""The objectives of training."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from faceparity.debface.networks import IDENTITY, FaceModel, distribution_classifier

# DebFace's losses (Gong, Liu and Jain, 2020).
#
# With only the identity block this is BaseFace, and with only one attribute's a plain classifier.

Terms = dict[str, Tensor]


@dataclass(frozen=True)
class LossSettings:
    scale: float = 64
    margin: float = 0.35
    margin_kind: Literal["cosine", "angular"] = "cosine"
    adversarial_weight: float = 1
    factorisation_weight: float = 1
    mean_matching: float = 0


def excess_over_uniform(logits: Tensor) -> Tensor:
    """The cross-entropy against a uniform target, less its floor of ln K."""
    return (logits.logsumexp(dim=1) - logits.mean(dim=1)).mean() - math.log(logits.shape[1])


def known_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean over rows whose label is known; 0 if there is none."""
    total = functional.cross_entropy(logits, labels, ignore_index=-1, reduction="sum")
    return total / (labels >= 0).sum().clamp(min=1)


def _fixed(module: nn.Module, inputs: Tensor) -> Tensor:
    """The module's output, with gradients for its inputs but none for itself."""
    return functional_call(module, {n: p.detach() for n, p in module.named_parameters()}, (inputs,))


class DebFaceObjective(nn.Module):
    def __init__(self, model: FaceModel, people: int, settings: LossSettings) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        blocks, size = model.architecture.blocks, model.architecture.dimensions
        if IDENTITY in blocks:
            self.centres = nn.Parameter(nn.init.xavier_uniform_(torch.empty(people, size)))
        if len(blocks) > 1:
            self.distribution = distribution_classifier(len(blocks) * size)

    def forward(self, inputs: Tensor, labels: Terms, share_done: float) -> Terms:
        features = self.model.encode(inputs)
        with torch.autocast(features.device.type, enabled=False):
            terms = self._terms(self.model.split(features.float()), labels)
        weights = {
            "adversarial": self.settings.adversarial_weight,
            "factorisation": self.settings.factorisation_weight,
            "mean_matching": self.settings.mean_matching * min(1, 2 * share_done),
        }
        total = torch.stack([weights.get(name, 1) * term for name, term in terms.items()]).sum()
        return {"loss": total} | terms

    def _terms(self, blocks: Terms, labels: Terms) -> Terms:
        terms, heads = {}, self.model.heads()
        if heads:
            each = [known_cross_entropy(head(blocks[n]), labels[n]) for n, head in heads.items()]
            terms["demographic"] = torch.stack(each).sum()
        if IDENTITY not in blocks:
            return terms
        centres, unit = functional.normalize(self.centres), functional.normalize(blocks[IDENTITY])
        terms[IDENTITY] = self._margin_loss(unit @ centres.T, labels[IDENTITY])
        if not heads:
            return terms

        foreign = [(h, blocks[other]) for n, h in heads.items() for other in blocks if other != n]
        confusion = [excess_over_uniform(_fixed(head, block)) for head, block in foreign]
        stacked = functional.normalize(torch.cat([blocks[name] for name in heads]))
        confusion.append(
            len(heads) * excess_over_uniform(self.settings.scale * stacked @ centres.detach().T)
        )
        terms["adversarial"] = torch.stack(confusion).sum()

        count, device = len(unit), unit.device
        # Shuffling on the CPU gives every device the same rows.
        shuffled = [b[torch.randperm(count).to(device, non_blocking=True)] for b in blocks.values()]
        rows = torch.cat([torch.cat(list(blocks.values()), dim=1), torch.cat(shuffled, dim=1)])
        is_real = (torch.arange(2 * count, device=device) < count).long()
        terms["distribution"] = functional.cross_entropy(self.distribution(rows), is_real)
        terms["factorisation"] = excess_over_uniform(_fixed(self.distribution, rows))
        if self.settings.mean_matching:
            terms["mean_matching"] = self._mean_gaps(unit, labels)
        return terms

    def _margin_loss(self, cosines: Tensor, person: Tensor) -> Tensor:
        own, margin = cosines.gather(1, person[:, None]), self.settings.margin
        if self.settings.margin_kind == "cosine":
            harder = own - margin
        else:
            angle = own.clamp(-1 + 1e-6, 1 - 1e-6).acos() + margin
            # Past pi the cosine rises again, which would reward the worst mistakes.
            harder = torch.where(angle < math.pi, angle.cos(), own - margin * math.sin(margin))
        logits = self.settings.scale * cosines.scatter(1, person[:, None], harder)
        return functional.cross_entropy(logits, person)

    def _mean_gaps(self, unit: Tensor, labels: Terms) -> Tensor:
        """This project's extension: how far each group's mean identity vector is from the
        batch's."""
        gaps = []
        for name, classes in self.model.architecture.classes.items():
            members = (
                labels[name] == torch.arange(len(classes), device=unit.device)[:, None]
            ).float()
            sums = members @ (unit - unit.mean(dim=0))
            gaps.append(
                (sums.square().sum(dim=1) / members.sum(dim=1).clamp(min=1)).sum() / len(unit)
            )
        return torch.stack(gaps).sum()


# Losses for what is trained on a finished encoder's features.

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
