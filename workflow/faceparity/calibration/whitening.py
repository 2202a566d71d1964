"""Shrink the directions in which one person's images differ most, such as pose and light."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from faceparity.arrays import Floats, Ints
from faceparity.metrics.similarity import unit_length

DAMPING = 2
"""Added to each direction's relative variance, so that weak directions are not blown up."""


def sums_by_person(vectors: Floats, person: Ints) -> Floats:
    """For people numbered from 0, each of whom has an image."""
    order = np.argsort(person, kind="stable")
    return np.add.reduceat(vectors[order], np.searchsorted(person[order], range(person.max() + 1)))


@dataclass(frozen=True)
class Whitening:
    mean: Floats
    matrix: Floats

    @classmethod
    def fit(cls, vectors: Floats, identity: Ints) -> Self:
        unit = unit_length(vectors)
        _, person, images = np.unique(identity, return_inverse=True, return_counts=True)
        centres = sums_by_person(unit, person) / images[:, None].astype(unit.dtype)
        within = unit - centres[person]
        variances, axes = np.linalg.eigh((within.T @ within).astype(np.float64))
        if variances.sum() > 0:
            variances /= variances @ variances / variances.sum()
        return cls(unit.mean(axis=0), (axes / np.sqrt(variances + DAMPING)).astype(unit.dtype))

    def centred(self, vectors: Floats) -> Floats:
        return unit_length(vectors) - self.mean

    def __call__(self, vectors: Floats) -> Floats:
        return unit_length(self.centred(vectors) @ self.matrix)
