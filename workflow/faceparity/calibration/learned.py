"""The methods that train a network: AGENDA, PASS and FTC. Only their fitting imports torch."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, takewhile
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Self

import numpy as np

from faceparity.arrays import Bools, Floats, Ints, cosines, slices, unit_length
from faceparity.calibration.maps import COSINE, CalibrationMap, sigmoid
from faceparity.calibration.method import Method, NotApplicable, Options, Pairs
from faceparity.config.registry import AgendaSettings
from faceparity.metrics.predictions import Prediction
from faceparity.runtime import Progress

if TYPE_CHECKING:
    from torch import Generator, Tensor, device, nn
    from torch.optim import Optimizer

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
PAIRS_AT_ONCE = 2048

Loss = Callable[["Tensor"], "Tensor"]
Parameters = list["nn.Parameter"]


@dataclass(frozen=True)
class Recipe:
    """What AGENDA's and PASS's papers fix. The lengths of the training are the user's settings."""

    discriminators: int
    hidden: tuple[int, ...]
    identity_rate: float
    debiasing_rate: float
    accuracy_limit: float
    """A discriminator that is right this often trains no further in that episode."""


def _inputs(embeddings: Floats, normalises: bool) -> Floats:
    return unit_length(embeddings) if normalises else embeddings


@dataclass(frozen=True)
class Projection:
    """One linear layer with a PReLU, after which embeddings are compared by their cosine."""

    weights: Floats
    bias: Floats
    slope: float
    normalises: bool

    def scores(self, pairs: Pairs) -> Floats:
        features = _inputs(pairs.images.embeddings, self.normalises) @ self.weights.T + self.bias
        features = np.where(features > 0, features, self.slope * features)
        return cosines(features.astype(np.float32), pairs.first, pairs.second)


@dataclass(frozen=True)
class Agenda(Method):
    """AGENDA (Dhar et al., 2020): a projection that keeps identity and hides the group."""

    projection: Projection
    map: CalibrationMap

    recipe = Recipe(1, (128,), identity_rate=1e-3, debiasing_rate=1e-3, accuracy_limit=0.90)

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        images, rows = pairs.images, pairs.distinct_images()
        normalises = options.protocol["normalise_embeddings"]
        vectors = _inputs(images.embeddings[rows], normalises)
        groups = next(iter(images.attributes.values()), None)
        if groups is None or len(set(groups[rows].tolist()) - {-1}) < 2:
            raise NotApplicable("it needs an attribute with two or more groups")
        if options.protocol["agenda_bfw_identity"] == "image":
            identity = np.arange(len(rows))
        elif images.identity is not None:
            identity = np.unique(images.identity[rows], return_inverse=True)[1]
        else:
            raise NotApplicable("it needs identities")
        layer = learn_projection(vectors, identity, groups[rows], cls.recipe, options)
        projection = Projection(*layer, normalises)
        return cls(projection, options.maps.within(COSINE).fit(projection.scores(pairs), labels))

    def predict(self, pairs: Pairs) -> Prediction:
        scores = self.projection.scores(pairs)
        return Prediction(scores, self.map(scores))


class Pass(Agenda):
    """PASS (Dhar et al., 2021): AGENDA with an ensemble of deeper discriminators."""

    recipe = Recipe(2, (128, 64), identity_rate=1e-2, debiasing_rate=1e-4, accuracy_limit=0.95)


@dataclass(frozen=True)
class Comparator:
    """A network that scores the absolute difference of two embeddings."""

    parameters: Sequence[Floats]
    """Each layer's weights and then its bias."""
    normalises: bool
    dropout: float
    """The original code leaves dropout on when it scores."""

    def scores(self, pairs: Pairs) -> Floats:
        vectors = _inputs(pairs.images.embeddings, self.normalises)
        *hidden, (last, offset) = zip(self.parameters[::2], self.parameters[1::2], strict=True)
        random = np.random.default_rng(0)
        scores = np.empty(len(pairs.first), np.float32)
        for part in slices(len(scores), PAIRS_AT_ONCE):
            x = np.abs(vectors[pairs.first[part]] - vectors[pairs.second[part]])
            for weights, bias in hidden:
                x = np.maximum(x @ weights.T + bias, 0)
                if self.dropout:
                    x *= (random.random(x.shape, np.float32) >= self.dropout) / (1 - self.dropout)
            scores[part] = sigmoid(x @ (last[1] - last[0]) + offset[1] - offset[0])
        return scores


@dataclass(frozen=True)
class Ftc(Method):
    """Fair template comparison (Terhörst et al., 2020): a network replaces the cosine."""

    comparator: Comparator
    map: CalibrationMap

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        normalises = options.protocol["normalise_embeddings"]
        parameters = learn_comparator(pairs, labels, options)
        dropout = DROPOUT if options.protocol["ftc_scores_with_dropout"] else 0.0
        comparator = Comparator(parameters, normalises, dropout)
        return cls(comparator, options.maps.within(COSINE).fit(comparator.scores(pairs), labels))

    def predict(self, pairs: Pairs) -> Prediction:
        scores = self.comparator.scores(pairs)
        return Prediction(scores, self.map(scores))


class _Training:
    """One fit's device and random numbers. torch's own generator would be shared between folds."""

    def __init__(self, options: Options) -> None:
        import torch

        from faceparity.faces.devices import choose_device

        if current_thread() is not main_thread():
            torch.set_num_threads(1)  # the caller's limit holds for its own thread alone
        self.options = options
        self.device: device = choose_device(options.device)
        self.random: Generator = torch.Generator().manual_seed(options.seed)
        """On the CPU, which gives every device the same first weights and the same batches."""

    def linear(self, inputs: int, outputs: int) -> "nn.Linear":
        """A layer with torch's usual first weights."""
        from torch import nn

        layer = nn.Linear(inputs, outputs)
        for parameter in layer.parameters():
            nn.init.uniform_(parameter, -(inputs**-0.5), inputs**-0.5, self.random)
        return layer.to(self.device)

    def shuffled(self, count: int) -> "Tensor":
        import torch

        return torch.randperm(count, generator=self.random).to(self.device)

    def descend(
        self, loss: Loss, trained: Parameters, rows: "Tensor", epochs: Iterable[int], rate: float
    ) -> None:
        import torch

        optimiser = torch.optim.Adam(trained, rate, fused=True)
        for _ in epochs:
            for batch in rows[self.shuffled(len(rows))].split(BATCH):
                self.step(optimiser, loss(batch), trained)

    def step(self, optimiser: "Optimizer", loss: "Tensor", trained: Parameters) -> None:
        if self.options.cancelled.is_set():
            raise CancelledError
        loss.backward(inputs=trained)
        optimiser.step()
        optimiser.zero_grad()


def learn_projection(
    vectors: Floats, identity: Ints, group: Ints, recipe: Recipe, options: Options
) -> tuple[Floats, Floats, float]:
    """The weights, bias and PReLU slope of a projection that is trained against discriminators.

    An image whose group is negative trains identity only.
    """
    import torch
    from torch import nn

    settings = AgendaSettings(**options.settings)
    fit = _Training(options)
    device = fit.device
    inputs = torch.as_tensor(vectors, dtype=torch.float32, device=device)
    people, groups = (torch.as_tensor(codes, device=device).long() for codes in (identity, group))
    training, rest = fit.shuffled(len(vectors)).tensor_split([int(TRAINING_SHARE * len(vectors))])
    labelled, held_out = (rows[groups[rows] >= 0] for rows in (training, rest))
    projection = nn.Sequential(fit.linear(vectors.shape[1], WIDTH), nn.PReLU()).to(device)
    head = fit.linear(WIDTH, int(identity.max()) + 1)
    trained = [*projection.parameters(), *head.parameters()]
    discriminators: list[nn.Module] = []

    def new_discriminator() -> nn.Module:
        """As published, it ends in a sigmoid and a softmax, and its loss has a second softmax."""
        hidden = pairwise((WIDTH, *recipe.hidden))
        layers = [m for a, b in hidden for m in (fit.linear(a, b), nn.SELU())]
        last = fit.linear(recipe.hidden[-1], int(group.max()) + 1)
        return nn.Sequential(*layers, last, nn.Sigmoid(), nn.Softmax(dim=1))

    def projection_loss(batch: "Tensor") -> "Tensor":
        features = projection(inputs[batch])
        loss = nn.functional.cross_entropy(head(features), people[batch])
        confusion = [-network(features).log().mean() for network in discriminators]
        return loss + DEBIASING_WEIGHT * torch.stack(confusion).max() if confusion else loss

    def train_discriminator(network: nn.Module, epochs: int, limit: float = 1) -> None:
        with torch.no_grad():
            features = projection(inputs)

        def loss(batch: "Tensor") -> "Tensor":
            return nn.functional.cross_entropy(network(features[batch]), groups[batch])

        @torch.no_grad()
        def is_within_limit(epoch: int) -> bool:
            right = network(features[held_out]).argmax(dim=1) == groups[held_out]
            return not right.float().mean() > limit

        needed = takewhile(is_within_limit, range(epochs))
        fit.descend(loss, [*network.parameters()], labelled, needed, DISCRIMINATOR_RATE)

    train_projection = partial(fit.descend, projection_loss, trained, training)
    train_projection(range(settings.identity_epochs), recipe.identity_rate)
    progress = Progress(settings.episodes, "episodes")
    for episode in range(settings.episodes):
        if episode % EPISODES_PER_DISCRIMINATOR == 0:
            discriminators = [new_discriminator() for _ in range(recipe.discriminators)]
            for discriminator in discriminators:
                train_discriminator(discriminator, settings.discriminator_epochs)
        train_projection(range(settings.episode_epochs), recipe.debiasing_rate)
        discriminator = discriminators[episode % recipe.discriminators]
        train_discriminator(discriminator, settings.episode_epochs, recipe.accuracy_limit)
        progress.advance()
    weights, bias, slope = (p.numpy(force=True) for p in projection.parameters())
    return weights, bias, float(slope[0])


def learn_comparator(pairs: Pairs, labels: Bools, options: Options) -> list[Floats]:
    """Each layer's weights and then its bias, of FTC's network."""
    import torch
    from torch import nn

    vectors = _inputs(pairs.images.embeddings, options.protocol["normalise_embeddings"])
    columns = pairs.first, pairs.second, pairs.groups(), labels
    fit = _Training(options)
    device, epochs, size = fit.device, options.settings["epochs"], vectors.shape[1]
    layers = [fit.linear(a, b) for a, b in pairwise((size, 2 * size, 4 * size, 4 * size, 2))]
    trained = [parameter for layer in layers for parameter in layer.parameters()]
    optimiser = torch.optim.Adam(trained, 1e-3, weight_decay=1e-3, fused=True)
    masks = fit.random
    if device.type != "cpu":  # the CPU would draw dropout's masks too slowly for a GPU
        masks = torch.Generator(device).manual_seed(options.seed)

    def network(x: "Tensor") -> "Tensor":
        for layer in layers[:-1]:
            x = layer(x).relu()
            x = x * torch.empty_like(x).bernoulli_(1 - DROPOUT, generator=masks).div_(1 - DROPOUT)
        return layers[-1](x)

    embeddings = torch.tensor(vectors, dtype=torch.float32, device=device)
    first, second, group, target = (torch.tensor(codes, device=device).long() for codes in columns)
    progress = Progress(epochs * len(labels), "pairs")
    for _ in range(epochs):
        for batch in fit.shuffled(len(labels)).split(COMPARATOR_BATCH):
            logits = network((embeddings[first[batch]] - embeddings[second[batch]]).abs())
            penalty = fairness_penalty(logits, target[batch], group[batch])
            loss = (1 - FAIRNESS_WEIGHT) * nn.functional.cross_entropy(logits, target[batch])
            fit.step(optimiser, loss + FAIRNESS_WEIGHT * penalty, trained)
            progress.advance(len(batch))
    return [parameter.numpy(force=True) for parameter in trained]


def fairness_penalty(logits: "Tensor", labels: "Tensor", groups: "Tensor") -> "Tensor":
    """FTC's penalty on a batch. A pair in no group takes no part.

    Over ordered pairs of groups, it sums the squared distances between their logits of equal
    label, divided by the two groups' sizes.
    """
    weights = (groups >= 0) / (groups[:, None] == groups).sum(dim=1)
    distances = (logits[:, None] - logits).square().sum(dim=2)
    return weights @ (distances * (labels[:, None] == labels)) @ weights
