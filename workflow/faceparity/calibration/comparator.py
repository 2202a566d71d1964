"""Train FTC's network, which compares two embeddings under a fairness penalty."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparity.arrays import Bools, Floats, Ints
from faceparity.progress import Progress

BATCH = 200
FAIRNESS_WEIGHT = 0.5


def fairness_penalty(logits: Tensor, labels: Tensor, groups: Tensor) -> Tensor:
    """Over ordered pairs of groups, the summed squared distance between their logits of equal
    label, divided by the two groups' sizes. A pair in no group takes no part."""
    weights = (groups >= 0) / (groups[:, None] == groups).sum(dim=1)
    distances = (logits[:, None] - logits).square().sum(dim=2)
    return weights @ (distances * (labels[:, None] == labels)) @ weights


def learn_comparator(
    vectors: Floats,
    pairs: tuple[Ints, Ints, Ints],
    labels: Bools,
    epochs: int,
    dropout: float,
    seed: int,
    device: torch.device,
) -> list[Floats]:
    """Each layer's weights and then its bias. `pairs` holds the two images' rows, and the group."""
    torch.manual_seed(seed)
    size = vectors.shape[1]
    hidden = pairwise((size, 2 * size, 4 * size, 4 * size))
    layers = [m for a, b in hidden for m in (nn.Linear(a, b), nn.ReLU(), nn.Dropout(dropout))]
    network = nn.Sequential(*layers, nn.Linear(4 * size, 2)).to(device)
    optimiser = torch.optim.Adam(network.parameters(), 1e-3, weight_decay=1e-3, fused=True)
    embeddings = torch.tensor(vectors, dtype=torch.float32, device=device)
    first, second, groups, targets = (
        torch.tensor(v, device=device).long() for v in (*pairs, labels)
    )
    progress = Progress(epochs * len(labels), "pairs")
    for _ in range(epochs):
        for batch in torch.randperm(len(labels)).to(device).split(BATCH):
            logits = network((embeddings[first[batch]] - embeddings[second[batch]]).abs())
            penalty = fairness_penalty(logits, targets[batch], groups[batch])
            loss = (1 - FAIRNESS_WEIGHT) * functional.cross_entropy(logits, targets[batch])
            optimiser.zero_grad()
            (loss + FAIRNESS_WEIGHT * penalty).backward()
            optimiser.step()
            progress.advance(len(batch))
    return [parameter.detach().cpu().numpy() for parameter in network.parameters()]
