"""Training the networks of AGENDA, PASS and FTC."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparity.arrays import Bools, Floats, Ints
from faceparity.runtime import Progress

# Learn a projection of embeddings that keeps identity and hides the group: AGENDA and PASS.

WIDTH = 256
BATCH = 400
TRAINING_SHARE = 0.8
DEBIASING_WEIGHT = 10
EPISODES_PER_DISCRIMINATOR = 10
DISCRIMINATOR_RATE = 1e-3


@dataclass(frozen=True)
class Recipe:
    episodes: int
    identity_epochs: int
    discriminator_epochs: int
    episode_epochs: int
    discriminators: int
    hidden: tuple[int, ...]
    identity_rate: float
    debiasing_rate: float
    accuracy_limit: float


def _discriminator(hidden: tuple[int, ...], groups: int) -> nn.Module:
    """As published, it ends in a sigmoid and a softmax, and its loss applies a second softmax."""
    layers = [m for a, b in pairwise((WIDTH, *hidden)) for m in (nn.Linear(a, b), nn.SELU())]
    return nn.Sequential(*layers, nn.Linear(hidden[-1], groups), nn.Sigmoid(), nn.Softmax(dim=1))


def _descend(
    loss: Callable[[Tensor], Tensor],
    parameters: Iterable[nn.Parameter],
    rows: Tensor,
    epochs: int,
    rate: float,
    is_good_enough: Callable[[], bool] = lambda: False,
) -> None:
    trained = list(parameters)
    optimiser = torch.optim.Adam(trained, rate, fused=True)
    for _ in range(epochs):
        if is_good_enough():
            return
        # Shuffling on the CPU gives every device the same batches.
        for batch in rows[torch.randperm(len(rows)).to(rows.device)].split(BATCH):
            optimiser.zero_grad()
            loss(batch).backward(inputs=trained)
            optimiser.step()


class _Game:
    def __init__(
        self, vectors: Floats, identity: Ints, group: Ints, recipe: Recipe, device: torch.device
    ) -> None:
        self.recipe, self.device = recipe, device
        self.vectors = torch.as_tensor(vectors, dtype=torch.float32, device=device)
        self.identity, self.group = (
            torch.as_tensor(v, device=device).long() for v in (identity, group)
        )
        shuffled = torch.randperm(len(vectors)).to(device)
        self.training, held_out = shuffled.tensor_split([int(TRAINING_SHARE * len(vectors))])
        self.labelled, self.held_out = (r[self.group[r] >= 0] for r in (self.training, held_out))
        self.projection = nn.Sequential(nn.Linear(vectors.shape[1], WIDTH), nn.PReLU()).to(device)
        self.head = nn.Linear(WIDTH, int(identity.max()) + 1).to(device)
        self.discriminators: list[nn.Module] = []

    def train_projection(self, epochs: int, rate: float) -> None:
        def loss(batch: Tensor) -> Tensor:
            features = self.projection(self.vectors[batch])
            total = functional.cross_entropy(self.head(features), self.identity[batch])
            if self.discriminators:
                confusion = [-judge(features).log().mean() for judge in self.discriminators]
                total = total + DEBIASING_WEIGHT * torch.stack(confusion).max()
            return total

        parameters = [*self.projection.parameters(), *self.head.parameters()]
        _descend(loss, parameters, self.training, epochs, rate)

    def train_discriminator(self, judge: nn.Module, epochs: int, limit: float = 1) -> None:
        with torch.no_grad():
            features = self.projection(self.vectors)

        def loss(batch: Tensor) -> Tensor:
            return functional.cross_entropy(judge(features[batch]), self.group[batch])

        @torch.no_grad()
        def exceeds_limit() -> bool:
            right = judge(features[self.held_out]).argmax(dim=1) == self.group[self.held_out]
            return bool(right.float().mean() > limit)

        _descend(loss, judge.parameters(), self.labelled, epochs, DISCRIMINATOR_RATE, exceeds_limit)

    def play(self) -> None:
        recipe, groups = self.recipe, int(self.group.max()) + 1
        self.train_projection(recipe.identity_epochs, recipe.identity_rate)
        progress = Progress(recipe.episodes, "episodes")
        for episode in range(recipe.episodes):
            if episode % EPISODES_PER_DISCRIMINATOR == 0:
                self.discriminators = [
                    _discriminator(recipe.hidden, groups).to(self.device)
                    for _ in range(recipe.discriminators)
                ]
                for judge in self.discriminators:
                    self.train_discriminator(judge, recipe.discriminator_epochs)
            self.train_projection(recipe.episode_epochs, recipe.debiasing_rate)
            judge = self.discriminators[episode % recipe.discriminators]
            self.train_discriminator(judge, recipe.episode_epochs, recipe.accuracy_limit)
            progress.advance()


def learn_projection(
    vectors: Floats, identity: Ints, group: Ints, recipe: Recipe, seed: int, device: torch.device
) -> tuple[Floats, Floats, float]:
    """The weights, bias and PReLU slope. An image whose group is negative trains identity only."""
    torch.manual_seed(seed)
    game = _Game(vectors, identity, group, recipe, device)
    game.play()
    weights, bias, slope = (p.detach().cpu().numpy() for p in game.projection.parameters())
    return weights, bias, float(slope[0])


# Train FTC's network, which compares two embeddings under a fairness penalty.

COMPARATOR_BATCH = 200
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
        for batch in torch.randperm(len(labels)).to(device).split(COMPARATOR_BATCH):
            logits = network((embeddings[first[batch]] - embeddings[second[batch]]).abs())
            penalty = fairness_penalty(logits, targets[batch], groups[batch])
            loss = (1 - FAIRNESS_WEIGHT) * functional.cross_entropy(logits, targets[batch])
            optimiser.zero_grad()
            (loss + FAIRNESS_WEIGHT * penalty).backward()
            optimiser.step()
            progress.advance(len(batch))
    return [parameter.detach().cpu().numpy() for parameter in network.parameters()]
