"""Training the networks of AGENDA, PASS and FTC."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparity.arrays import Bools, Floats, Ints
from faceparity.calibration.method import Options, Pairs
from faceparity.config.registry import AgendaSettings
from faceparity.faces.devices import choose_device, describe
from faceparity.runtime import Progress

# AGENDA and PASS
WIDTH = 256
BATCH = 400
TRAINING_SHARE = 0.8
DEBIASING_WEIGHT = 10
EPISODES_PER_DISCRIMINATOR = 10
DISCRIMINATOR_RATE = 1e-3

# FTC
COMPARATOR_BATCH = 200
FAIRNESS_WEIGHT = 0.5
DROPOUT = 0.3


@dataclass(frozen=True)
class Recipe:
    """What AGENDA's and PASS's papers fix. The lengths of the training are the user's settings."""

    discriminators: int
    hidden: tuple[int, ...]
    identity_rate: float
    debiasing_rate: float
    accuracy_limit: float
    """A discriminator that is right this often trains no further in that episode."""


RECIPES = {
    "agenda": Recipe(1, (128,), identity_rate=1e-3, debiasing_rate=1e-3, accuracy_limit=0.90),
    "pass": Recipe(2, (128, 64), identity_rate=1e-2, debiasing_rate=1e-4, accuracy_limit=0.95),
}


def _start(options: Options) -> torch.device:
    device = choose_device(options.device)
    options.notes["device"] = describe(device)
    torch.manual_seed(options.seed)
    return device


def learn_projection(
    vectors: Floats, identity: Ints, group: Ints, recipe: Recipe, options: Options
) -> tuple[Floats, Floats, float]:
    """The weights, bias and PReLU slope of a projection that is trained against discriminators.

    An image whose group is negative trains identity only.
    """
    settings = AgendaSettings(**options.settings)
    device = _start(options)
    game = _Game(vectors, identity, group, device)
    game.train_projection(settings.identity_epochs, recipe.identity_rate)
    progress = Progress(settings.episodes, "episodes")
    for episode in range(settings.episodes):
        if episode % EPISODES_PER_DISCRIMINATOR == 0:
            game.discriminators = [
                _discriminator(recipe.hidden, int(group.max()) + 1).to(device)
                for _ in range(recipe.discriminators)
            ]
            for discriminator in game.discriminators:
                game.train_discriminator(discriminator, settings.discriminator_epochs)
        game.train_projection(settings.episode_epochs, recipe.debiasing_rate)
        discriminator = game.discriminators[episode % recipe.discriminators]
        game.train_discriminator(discriminator, settings.episode_epochs, recipe.accuracy_limit)
        progress.advance()
    weights, bias, slope = (p.numpy(force=True) for p in game.projection.parameters())
    return weights, bias, float(slope[0])


def _discriminator(hidden: tuple[int, ...], groups: int) -> nn.Module:
    """As published, it ends in a sigmoid and a softmax, and its loss applies a second softmax."""
    layers = [m for a, b in pairwise((WIDTH, *hidden)) for m in (nn.Linear(a, b), nn.SELU())]
    return nn.Sequential(*layers, nn.Linear(hidden[-1], groups), nn.Sigmoid(), nn.Softmax(dim=1))


class _Game:
    """The projection with its identity classifier, and the discriminators that it plays against."""

    def __init__(self, vectors: Floats, identity: Ints, group: Ints, device: torch.device) -> None:
        self.vectors = torch.as_tensor(vectors, dtype=torch.float32, device=device)
        self.identity = torch.as_tensor(identity, device=device).long()
        self.group = torch.as_tensor(group, device=device).long()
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
                confusion = [-network(features).log().mean() for network in self.discriminators]
                total = total + DEBIASING_WEIGHT * torch.stack(confusion).max()
            return total

        parameters = [*self.projection.parameters(), *self.head.parameters()]
        _descend(loss, parameters, self.training, epochs, rate)

    def train_discriminator(self, network: nn.Module, epochs: int, limit: float = 1) -> None:
        with torch.no_grad():
            features = self.projection(self.vectors)

        def loss(batch: Tensor) -> Tensor:
            return functional.cross_entropy(network(features[batch]), self.group[batch])

        @torch.no_grad()
        def over_limit() -> bool:
            right = network(features[self.held_out]).argmax(dim=1) == self.group[self.held_out]
            return bool(right.float().mean() > limit)

        _descend(loss, network.parameters(), self.labelled, epochs, DISCRIMINATOR_RATE, over_limit)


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


def learn_comparator(
    vectors: Floats, pairs: Pairs, groups: Ints, labels: Bools, options: Options
) -> list[Floats]:
    """Each layer's weights and then its bias, of FTC's network."""
    device = _start(options)
    epochs, size = options.settings["epochs"], vectors.shape[1]
    hidden = pairwise((size, 2 * size, 4 * size, 4 * size))
    layers = [m for a, b in hidden for m in (nn.Linear(a, b), nn.ReLU(), nn.Dropout(DROPOUT))]
    network = nn.Sequential(*layers, nn.Linear(4 * size, 2)).to(device)
    optimiser = torch.optim.Adam(network.parameters(), 1e-3, weight_decay=1e-3, fused=True)
    embeddings = torch.tensor(vectors, dtype=torch.float32, device=device)
    first, second, group, target = (
        torch.tensor(v, device=device).long() for v in (pairs.first, pairs.second, groups, labels)
    )
    progress = Progress(epochs * len(labels), "pairs")
    for _ in range(epochs):
        for batch in torch.randperm(len(labels)).to(device).split(COMPARATOR_BATCH):
            logits = network((embeddings[first[batch]] - embeddings[second[batch]]).abs())
            penalty = fairness_penalty(logits, target[batch], group[batch])
            loss = (1 - FAIRNESS_WEIGHT) * functional.cross_entropy(logits, target[batch])
            optimiser.zero_grad()
            (loss + FAIRNESS_WEIGHT * penalty).backward()
            optimiser.step()
            progress.advance(len(batch))
    return [parameter.numpy(force=True) for parameter in network.parameters()]


def fairness_penalty(logits: Tensor, labels: Tensor, groups: Tensor) -> Tensor:
    """FTC's penalty on a batch. A pair in no group takes no part.

    Over ordered pairs of groups, it sums the squared distances between their logits of equal
    label, divided by the two groups' sizes.
    """
    weights = (groups >= 0) / (groups[:, None] == groups).sum(dim=1)
    distances = (logits[:, None] - logits).square().sum(dim=2)
    return weights @ (distances * (labels[:, None] == labels)) @ weights
