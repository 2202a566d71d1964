"""The objectives of training: DebFace (Gong, Liu and Jain, 2020), DemoID, and a decoder."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from faceparity.arrays import Ints, slices
from faceparity.config.schema import Training
from faceparity.debface.networks import IDENTITY, FaceModel, ResidualUnit
from faceparity.faces.images import TEMPLATE_SIZE

TRIPLET_MARGIN = 1.0
FACE = (3, TEMPLATE_SIZE, TEMPLATE_SIZE)
RIDGE_IMAGES, AT_ONCE = 20_000, 500
Tensors = dict[str, Tensor]
LoadFaces = Callable[[Ints], Tensor]


class DebFaceObjective(nn.Module):
    """DebFace's five losses, and their weighted sum as `loss`.

    With only the identity block this is BaseFace, and with only one attribute's a plain classifier.
    """

    def __init__(self, model: FaceModel, people: int, settings: Training) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        blocks, size = model.architecture.blocks, model.architecture.dimensions
        if IDENTITY in blocks:
            self.centres = nn.Parameter(nn.init.xavier_uniform_(torch.empty(people, size)))
        if len(blocks) > 1:
            self.distribution = _distribution_classifier(len(blocks) * size)

    def forward(self, inputs: Tensor, labels: Tensors, share_done: float) -> Tensors:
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

    def _terms(self, blocks: Tensors, labels: Tensors) -> Tensors:
        terms = {}
        heads = self.model.heads()
        if heads:
            each = [_known_cross_entropy(head(blocks[n]), labels[n]) for n, head in heads.items()]
            terms["demographic"] = torch.stack(each).sum()
        if IDENTITY not in blocks:
            return terms
        centres, unit = functional.normalize(self.centres), functional.normalize(blocks[IDENTITY])
        terms[IDENTITY] = self._margin_loss(unit @ centres.T, labels[IDENTITY])
        if not heads:
            return terms

        # Each classifier should be at chance on every block but its own.
        foreign = [(h, blocks[other]) for n, h in heads.items() for other in blocks if other != n]
        confusion = [_excess_over_uniform(_fixed(head, block)) for head, block in foreign]
        stacked = functional.normalize(torch.cat([blocks[name] for name in heads]))
        identity_logits = self.settings.scale * stacked @ centres.detach().T
        confusion.append(len(heads) * _excess_over_uniform(identity_logits))
        terms["adversarial"] = torch.stack(confusion).sum()

        count, device = len(unit), unit.device
        # Shuffling on the CPU gives every device the same rows.
        shuffled = [b[torch.randperm(count).to(device, non_blocking=True)] for b in blocks.values()]
        rows = torch.cat([torch.cat(list(blocks.values()), dim=1), torch.cat(shuffled, dim=1)])
        is_real = (torch.arange(2 * count, device=device) < count).long()
        terms["distribution"] = functional.cross_entropy(self.distribution(rows), is_real)
        terms["factorisation"] = _excess_over_uniform(_fixed(self.distribution, rows))
        if self.settings.mean_matching:
            terms["mean_matching"] = self._mean_gaps(unit, labels)
        return terms

    def _margin_loss(self, cosines: Tensor, person: Tensor) -> Tensor:
        target, margin = cosines.gather(1, person[:, None]), self.settings.margin
        if self.settings.margin_kind == "cosine":
            harder = target - margin
        else:
            angle = target.clamp(-1 + 1e-6, 1 - 1e-6).acos() + margin
            # Past pi the cosine rises again, which would reward the worst mistakes.
            harder = torch.where(angle < math.pi, angle.cos(), target - margin * math.sin(margin))
        logits = self.settings.scale * cosines.scatter(1, person[:, None], harder)
        return functional.cross_entropy(logits, person)

    def _mean_gaps(self, unit: Tensor, labels: Tensors) -> Tensor:
        """How far the groups' mean identity vectors are from the batch's: an extension."""
        gaps = []
        for name, classes in self.model.architecture.classes.items():
            codes = torch.arange(len(classes), device=unit.device)
            members = (labels[name] == codes[:, None]).float()
            squares = (members @ (unit - unit.mean(dim=0))).square().sum(dim=1)
            gaps.append((squares / members.sum(dim=1).clamp(min=1)).sum() / len(unit))
        return torch.stack(gaps).sum()


def _distribution_classifier(width: int) -> nn.Module:
    """A network that tells real concatenations of the blocks from shuffled ones."""
    network = nn.Sequential(ResidualUnit(width), nn.Linear(width, 2), nn.BatchNorm1d(2))
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d):
            layer.track_running_stats = False  # it only ever runs in training, twice a step
    return network


def _excess_over_uniform(logits: Tensor) -> Tensor:
    """The cross-entropy against a uniform target, less its floor of ln K."""
    return (logits.logsumexp(dim=1) - logits.mean(dim=1)).mean() - math.log(logits.shape[1])


def _known_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean cross-entropy over rows whose label is known; 0 if there is none."""
    total = functional.cross_entropy(logits, labels, ignore_index=-1, reduction="sum")
    return total / (labels >= 0).sum().clamp(min=1)


def _fixed(module: nn.Module, inputs: Tensor) -> Tensor:
    """The module's output, with gradients for its inputs but none for itself."""
    return functional_call(module, {n: p.detach() for n, p in module.named_parameters()}, (inputs,))


class DemoIdObjective(nn.Module):
    """The triplet loss of the aggregator alone. Its inputs are the encoder's features."""

    def __init__(self, model: FaceModel) -> None:
        super().__init__()
        self.model = model.requires_grad_(False)
        model.aggregator.requires_grad_(True)

    def forward(self, features: Tensor, labels: Tensors, share_done: float) -> Tensors:
        fused = self.model.fuse(features)
        with torch.autocast(fused.device.type, enabled=False):
            return {"loss": hard_triplet_loss(fused, labels[IDENTITY])}


def hard_triplet_loss(unit: Tensor, person: Tensor) -> Tensor:
    """The mean of max(0, |a - p|² - |a - n|² + margin) over triplets where it is not 0."""
    distances = 2 - 2 * unit @ unit.T
    same = person[:, None] == person
    anchor, positive = same.clone().fill_diagonal_(False).nonzero().T
    excess = distances[anchor, positive, None] - distances[anchor] + TRIPLET_MARGIN
    losses = excess.relu() * ~same[anchor]
    return losses.sum() / (losses > 0).sum().clamp(min=1)


class Decoder(nn.Module):
    """From a block to a face in [-1, 1]: a ridge regression, and a network that learns the rest.

    It starts as the best linear decoder, so that even a short run gives sharp faces. As an
    objective, it gives its L1 error on the faces whose `features` are in `labels["row"]`.
    """

    features: Tensor

    def __init__(self, features: Tensor, faces: LoadFaces, rows: Ints, width: int) -> None:
        super().__init__()
        self.register_buffer("features", features, persistent=False)
        self.linear = _ridge(features, faces, rows[:: -(-len(rows) // RIDGE_IMAGES)])
        layers = [nn.Linear(features.shape[1], width * 7 * 7), nn.Unflatten(1, (width, 7, 7))]
        for before, after in pairwise((width, width // 2, width // 4, width // 8, 3)):
            doubling = nn.ConvTranspose2d(before, after, 4, 2, 1)
            layers += [nn.BatchNorm2d(before), nn.ReLU(), doubling]
        for parameter in layers[-1].parameters():
            nn.init.zeros_(parameter)
        self.rest = nn.Sequential(*layers, nn.Tanh())

    def draw(self, features: Tensor) -> Tensor:
        return self.linear(features).unflatten(1, FACE) + self.rest(features)

    def forward(self, faces: Tensor, labels: Tensors, share_done: float) -> Tensors:
        drawn = self.draw(self.features[labels["row"]])
        return {"loss": (drawn - (faces / 127.5 - 1)).abs().mean()}


def _ridge(features: Tensor, faces: LoadFaces, rows: Ints) -> nn.Linear:
    mean = features[rows].mean(dim=0)
    centred = features[rows] - mean
    layer = nn.Linear(len(mean), math.prod(FACE)).requires_grad_(False)
    products, total = torch.zeros_like(layer.weight.T), torch.zeros_like(layer.bias)
    for part in slices(len(rows), AT_ONCE):
        pixels = faces(rows[part]).flatten(1) / 127.5 - 1
        products += centred[part].T @ pixels
        total += pixels.sum(dim=0)
    # The penalty weighs as much as one image for each dimension.
    penalty = centred.square().sum(dim=1).mean().clamp(min=1e-12) * torch.eye(len(mean))
    slopes = torch.linalg.solve(centred.T @ centred + penalty, products)
    layer.weight.copy_(slopes.T)
    layer.bias.copy_(total / len(rows) - mean @ slopes)
    return layer
