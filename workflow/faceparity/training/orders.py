"""The order in which training visits its samples."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from faceparity.arrays import Ints

IMAGES_PER_PERSON = 4


class Order(Protocol):
    def epoch(self, size: int, random: np.random.Generator) -> Ints:
        """One epoch's batches, as rows. Every epoch has the same number of them."""


@dataclass(frozen=True)
class Shuffled:
    rows: Ints

    def epoch(self, size: int, random: np.random.Generator) -> Ints:
        size = min(size, len(self.rows))
        return random.permutation(self.rows)[: len(self.rows) // size * size].reshape(-1, size)


class _ByLabel:
    def __init__(self, rows: Ints, labels: Ints) -> None:
        self.rows = rows[np.argsort(labels[rows], kind="stable")]
        _, self.starts, self.counts = np.unique(
            labels[self.rows], return_index=True, return_counts=True
        )


class Balanced(_ByLabel):
    """The same number from each class in every batch."""

    def epoch(self, size: int, random: np.random.Generator) -> Ints:
        classes = np.tile(np.arange(size) % len(self.counts), (max(1, len(self.rows) // size), 1))
        return self.rows[self.starts[classes] + random.integers(self.counts[classes])]


class ByPerson(_ByLabel):
    """Several images each of distinct people, so that every batch holds triplets."""

    def epoch(self, size: int, random: np.random.Generator) -> Ints:
        count = min(max(2, size // IMAGES_PER_PERSON), len(self.counts))
        batches = max(1, len(self.rows) // size)
        people = np.stack(
            [random.choice(len(self.counts), count, replace=False) for _ in range(batches)]
        )
        counts = self.counts[people][..., None]
        shots = (random.integers(counts) + np.arange(IMAGES_PER_PERSON)) % counts
        return self.rows[self.starts[people][..., None] + shots].reshape(batches, -1)
