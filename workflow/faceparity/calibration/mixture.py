"""A full-covariance Gaussian mixture, fitted by EM.

It takes the same steps as scikit-learn's, but saves work in three exact ways. A component with few
points is a low-rank update of the ridge, so the Woodbury identity applies. Most points are shown to
be far from a component by their first coordinates alone. And in high dimensions most components
stop changing at once, so their densities are not computed again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy  # loads its slow submodules on first use, which k-means never makes

from faceparity.arrays import Bools, Floats, Ints

MAX_STEPS = 100
TOLERANCE = 1e-3
NEGLIGIBLE_SHARE = 1e-12
NEGLIGIBLE_GAP = 40
"""Between log densities: a share far under the negligible one, even after rounding."""
EMPTY_MASS = 10 * np.finfo(np.float64).eps
POINTS_AT_ONCE = 1024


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
        members = points[rows].astype(np.float64)
        mean = shares[rows] @ members / mass
        spread = (members - mean) * np.sqrt(shares[rows] / mass)[:, None]
        # The low-rank form subtracts nearly equal numbers, so it needs double precision. The full
        # one is a triangle and does not, which makes it the cheaper from a quarter of the rank up.
        low_rank = 4 * len(rows) < dimensions
        gram = spread @ spread.T if low_rank else spread.T @ spread
        lower = scipy.linalg.cholesky(gram + ridge * np.eye(len(gram)), lower=True)
        if low_rank:
            factor = scipy.linalg.solve_triangular(lower, spread, lower=True)
        else:
            factor = np.asfortranarray(scipy.linalg.lapack.dtrtri(lower, lower=True)[0], np.float32)
        log_determinant = 2 * np.log(lower.diagonal()).sum() + (dimensions - len(gram)) * np.log(
            ridge
        )
        constant = -(log_determinant + dimensions * np.log(2 * np.pi)) / 2
        return cls(mean, factor, ridge, constant + np.log(mass / len(points)))

    def distances(self, single: Floats, double: Floats, lengths: Floats) -> Floats:
        """Squared Mahalanobis distances, from the points in both precisions and their squared
        lengths."""
        if len(self.factor) == len(self.mean):
            offsets = single - self.mean.astype(np.float32)
            white = scipy.linalg.blas.strmm(
                1.0, self.factor, offsets.T, lower=True, overwrite_b=True
            ).T
            return np.vecdot(white, white)
        inside = double @ self.factor.T - self.factor @ self.mean
        apart = lengths - 2 * (double @ self.mean) + self.mean @ self.mean
        return (apart - np.vecdot(inside, inside)) / self.ridge


def log_densities(points: Floats, components: Sequence[Component]) -> Floats:
    densities = np.empty((len(components), len(points)))
    for start in range(0, len(points), POINTS_AT_ONCE):
        part = slice(start, start + POINTS_AT_ONCE)
        double = points[part].astype(np.float64)
        forms = double.astype(np.float32), double, np.vecdot(double, double)
        for row, component in zip(densities, components, strict=True):
            row[part] = component.log_scale - component.distances(*forms).astype(np.float64) / 2
    return densities


class _Densities:
    """Log densities by component and point. Where one is negligible, it may be an upper bound."""

    def __init__(self, points: Floats, count: int, ridge: float) -> None:
        self.points, self.ridge = points, ridge
        self.leading = points[:, : -(-points.shape[1] // 4)].copy()
        self.components: dict[int, Component] = {}
        self.values = np.empty((count, len(points)))
        self.exact = np.zeros(self.values.shape, bool)

    def refit(self, shares: Floats, changed: Ints) -> None:
        marginals = []
        for index in changed.tolist():
            whole = self.components[index] = Component.fit(self.points, shares[index], self.ridge)
            # No Mahalanobis distance is shorter than its part in the leading coordinates.
            marginal = Component.fit(self.leading, shares[index], self.ridge)
            marginals.append(replace(marginal, log_scale=whole.log_scale))
        self.values[changed], self.exact[changed] = log_densities(self.leading, marginals), False
        self._make_exact(shares == shares.max(axis=0))
        floor = self.values.max(axis=0, where=self.exact, initial=-np.inf) - NEGLIGIBLE_GAP
        self._make_exact(self.values > floor)

    def _make_exact(self, wanted: Bools) -> None:
        for index, lacking in enumerate(wanted & ~self.exact):
            (found,) = log_densities(self.points[lacking], [self.components[index]])
            self.values[index, lacking], self.exact[index, lacking] = found, True


def fit_mixture(
    points: Floats, start: Ints, count: int, ridge: float
) -> tuple[list[Component], Ints]:
    """The components, from the hard assignment `start`, and each point's likeliest one."""
    shares: Floats = (start == np.arange(count)[:, None]).astype(np.float64)
    densities, likelihood = _Densities(points, count, ridge), -np.inf
    densities.refit(shares, np.arange(count))
    for _ in range(MAX_STEPS):
        totals = scipy.special.logsumexp(densities.values, axis=0)
        updated = np.exp(densities.values - totals)
        changed = np.flatnonzero(np.abs(updated - shares).max(axis=1) > NEGLIGIBLE_SHARE)
        shares[changed] = updated[changed]
        densities.refit(shares, changed)
        gain, likelihood = totals.mean() - likelihood, totals.mean()
        if abs(gain) < TOLERANCE:
            break
    return list(densities.components.values()), densities.values.argmax(axis=0)


def likeliest_component(points: Floats, components: Sequence[Component]) -> Ints:
    return log_densities(points, components).argmax(axis=0)
