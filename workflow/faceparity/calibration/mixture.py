"""A full-covariance Gaussian mixture, fitted by EM.

It takes the same steps as scikit-learn's, but saves work in two exact ways. A component with fewer
points than dimensions is a low-rank update of the ridge, so the Woodbury identity applies. And in
high dimensions most components stop changing at once, so their densities are not computed again.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import blas, cholesky, solve_triangular
from scipy.special import logsumexp

from faceparity.arrays import Floats, Ints

MAX_STEPS = 100
TOLERANCE = 1e-3
NEGLIGIBLE_SHARE = 1e-16
UNCHANGED = 1e-13
EMPTY_MASS = 10 * np.finfo(np.float64).eps
POINTS_AT_ONCE = 4096


@dataclass(frozen=True)
class Component:
    mean: Floats
    factor: Floats
    """Low rank: W, where the precision is (I - W'W) / ridge. Full: the inverse Cholesky factor."""
    ridge: float
    log_scale: float
    """The log of its weight times its density's constant."""

    @classmethod
    def fit(cls, points: Floats, shares: Floats, ridge: float) -> Self:
        rows = np.flatnonzero(shares > NEGLIGIBLE_SHARE)
        dimensions, mass = points.shape[1], shares.sum() + EMPTY_MASS
        mean = shares[rows] @ points[rows] / mass
        spread = (points[rows] - mean) * np.sqrt(shares[rows] / mass)[:, None]
        # The full form multiplies by a triangle, so it is the cheaper from half the dimensions up.
        low_rank = 2 * len(rows) < dimensions
        gram = spread @ spread.T if low_rank else spread.T @ spread
        lower = cholesky(gram + ridge * np.eye(len(gram)), lower=True)
        factor = solve_triangular(lower, spread if low_rank else np.eye(dimensions), lower=True)
        log_determinant = 2 * np.log(lower.diagonal()).sum() + (dimensions - len(gram)) * np.log(
            ridge
        )
        constant = -(log_determinant + dimensions * np.log(2 * np.pi)) / 2
        return cls(mean, factor, ridge, constant + np.log(mass / len(points)))

    def log_density(self, points: Floats) -> Floats:
        distances = np.empty(len(points))
        for start in range(0, len(points), POINTS_AT_ONCE):
            part = slice(start, start + POINTS_AT_ONCE)
            offsets = points[part] - self.mean
            if len(self.factor) < len(self.mean):
                inside = offsets @ self.factor.T
                distances[part] = (
                    np.vecdot(offsets, offsets) - np.vecdot(inside, inside)
                ) / self.ridge
            else:
                white = blas.dtrmm(1.0, self.factor, offsets.T, lower=True, overwrite_b=True).T
                distances[part] = np.vecdot(white, white)
        return self.log_scale - distances / 2


def fit_mixture(
    points: Floats, start: Ints, count: int, ridge: float
) -> tuple[list[Component], Ints]:
    """The components, from the hard assignment `start`, and each point's likeliest one."""
    points = points.astype(np.float64, copy=False)
    shares: Floats = (start == np.arange(count)[:, None]).astype(np.float64)
    components = [Component.fit(points, row, ridge) for row in shares]
    densities = np.stack([component.log_density(points) for component in components])
    likelihood = -np.inf
    for _ in range(MAX_STEPS):
        totals = logsumexp(densities, axis=0)
        updated = np.exp(densities - totals)
        for index in np.flatnonzero(np.abs(updated - shares).max(axis=1) > UNCHANGED):
            shares[index] = updated[index]
            components[index] = Component.fit(points, shares[index], ridge)
            densities[index] = components[index].log_density(points)
        gain, likelihood = totals.mean() - likelihood, totals.mean()
        if abs(gain) < TOLERANCE:
            break
    return components, densities.argmax(axis=0)


def likeliest_component(points: Floats, components: list[Component]) -> Ints:
    points = points.astype(np.float64, copy=False)
    return np.stack([component.log_density(points) for component in components]).argmax(axis=0)
