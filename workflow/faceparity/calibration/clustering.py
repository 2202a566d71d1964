"""Clusters of embeddings: k-means and a Gaussian mixture, for each fold or for a calibrator."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
import scipy  # its parts load on first use

from faceparity.arrays import Bools, Floats, Ints, slices, unit_length
from faceparity.config.studies import PAPER_CLUSTERS, Clustering
from faceparity.data.splits import images_in, splits
from faceparity.errors import FaceparityError
from faceparity.metrics.predictions import Occupancy
from faceparity.runtime import Progress, in_order

IMAGES_PER_CLUSTER = 20
"""The least on average, where the number of clusters is `auto`."""
COLLAPSED_SHARE, COLLAPSED_RATIO = 0.25, 3

MAX_KMEANS_STEPS, KMEANS_TOLERANCE = 300, 1e-4
MAX_EM_STEPS, EM_TOLERANCE = 100, 1e-3
NEGLIGIBLE_SHARE = 1e-12
NEGLIGIBLE_GAP = 40
"""Between log densities: a share far under the negligible one, even after rounding."""
EMPTY_MASS = 10 * np.finfo(np.float64).eps
POINTS_AT_ONCE = 256  # so that they stay in the processor's cache

Mixture = Sequence["Component"]


def cluster_folds(
    scored: pd.DataFrame, embeddings: Floats, clustering: Clustering, threads: int = 1
) -> dict[int, Ints]:
    """Each image's cluster, by test fold. Only a fold's calibration images shape its clusters."""
    points = unit_length(embeddings) if clustering.normalise_embeddings else embeddings
    folds = dict(calibration_images(scored, len(points), clustering.clusters))
    progress = Progress(len(folds), "folds clustered")

    def cluster_fold(seen: Bools) -> Ints:
        labels = np.empty(len(points), np.int32)
        centres, mixture, labels[seen] = fit_clusters(points[seen], clustering)
        labels[~seen] = assign(points[~seen], centres, mixture)
        progress.advance()
        return labels

    return dict(zip(folds, in_order(cluster_fold, folds.values(), threads), strict=True))


def calibration_images(
    scored: pd.DataFrame, images: int, clusters: int | Literal["auto"]
) -> Iterator[tuple[int, Bools]]:
    """Each test fold with its calibration images, which must suffice for so many clusters."""
    for split in splits(scored):
        seen = images_in(scored, images, split.calibration)
        if clusters != "auto" and clusters > seen.sum():
            there = f"the {seen.sum()} calibration images of fold {split.fold}"
            raise FaceparityError(f"{clusters} clusters are more than {there}. Ask for fewer.")
        yield split.fold, seen


def occupancy(scored: pd.DataFrame, clusters: Mapping[int, Ints]) -> list[Occupancy]:
    """How each fold's held-out images spread over the clusters.

    A full-covariance mixture can collapse on them: one cluster then has over a quarter of them,
    and over three times the share of the fullest cluster among the calibration images.
    """
    folds = []
    for fold, calibration, test in splits(scored):
        labels = clusters[fold]
        seen = images_in(scored, len(labels), calibration)
        held_out = np.bincount(labels[images_in(scored, len(labels), test) & ~seen])
        if held_out.any():
            share = float(held_out.max() / held_out.sum())
            usual = float(np.bincount(labels[seen]).max() / seen.sum())
            collapsed = share > max(COLLAPSED_SHARE, COLLAPSED_RATIO * usual)
            folds.append(Occupancy(fold, int(np.count_nonzero(held_out)), share, collapsed))
    return folds


def collapse_warnings(folds: Sequence[Occupancy]) -> list[str]:
    collapsed = [fold for fold in folds if fold.collapsed]
    if not collapsed:
        return []
    worst = max(collapsed, key=lambda fold: fold.largest_share)
    return [
        f"The clustering collapsed in {len(collapsed)} of {len(folds)} folds. In fold "
        f"{worst.fold}, {worst.largest_share:.0%} of the held-out images fell into one cluster. "
        "Try fewer clusters or a larger `gmm_regularisation`."
    ]


def fit_clusters(points: Floats, clustering: Clustering) -> tuple[Floats, Mixture, Ints]:
    """The k-means centres, any mixture that starts from them, and each point's cluster."""
    centres = fit_centres(points, clustering.clusters, clustering.seed)
    labels = nearest_centre(points, centres)
    if clustering.algorithm == "kmeans":
        return centres, [], labels
    return centres, *fit_mixture(points, labels, len(centres), clustering.gmm_regularisation)


def assign(points: Floats, centres: Floats, mixture: Mixture = ()) -> Ints:
    """Each point's likeliest component, or without a mixture its nearest centre."""
    if mixture:
        return _log_densities(points, mixture).argmax(axis=0)
    return nearest_centre(points, centres)


def fit_centres(points: Floats, count: int | Literal["auto"], seed: int) -> Floats:
    """k-means: one k-means++ start, then Lloyd's steps until the inertia falls by under 0.01%."""
    import faiss  # only fitting needs it

    if count == "auto":
        count = max(1, min(PAPER_CLUSTERS, len(points) // IMAGES_PER_CLUSTER))
    kmeans = faiss.Kmeans(
        points.shape[1],
        count,
        niter=MAX_KMEANS_STEPS,
        early_stop_threshold=KMEANS_TOLERANCE,
        init_method=faiss.ClusteringInitMethod_KMEANS_PLUS_PLUS,
        seed=seed,
        # Otherwise faiss subsamples large sets and warns of small ones.
        min_points_per_centroid=1,
        max_points_per_centroid=len(points),
    )
    kmeans.train(np.ascontiguousarray(points, np.float32))
    return np.asarray(kmeans.centroids)


def nearest_centre(points: Floats, centres: Floats) -> Ints:
    return np.argmax(points @ centres.T - (centres**2).sum(axis=1) / 2, axis=1)


def fit_mixture(points: Floats, start: Ints, count: int, ridge: float) -> tuple[Mixture, Ints]:
    """A full-covariance Gaussian mixture from the clusters `start`, and each point's component.

    It takes the same EM steps as scikit-learn's, but saves work in three exact ways. A component
    with few points is a low-rank update of the ridge, so the Woodbury identity applies. Most
    points are shown to be far from a component by their first coordinates alone. And in high
    dimensions most components stop changing at once, so their densities are not computed again.
    """
    shares: Floats = (start == np.arange(count)[:, None]).astype(np.float64)
    leading = points[:, : -(-points.shape[1] // 4)].copy()
    components: dict[int, Component] = {}
    # Log densities by component and point. Where one is negligible, it may be an upper bound.
    densities, is_exact = np.empty(shares.shape), np.zeros(shares.shape, bool)

    def make_exact(wanted: Bools) -> None:
        for index, lacking in enumerate(wanted & ~is_exact):
            rows = np.flatnonzero(lacking)
            densities[index, rows] = _log_densities(points, [components[index]], rows)[0]
            is_exact[index, rows] = True

    def refit(changed: Ints) -> None:
        marginals = []
        for index in changed.tolist():
            components[index] = Component.fit(points, shares[index], ridge)
            # No Mahalanobis distance is shorter than its part in the leading coordinates.
            marginal = Component.fit(leading, shares[index], ridge)
            marginals.append(replace(marginal, log_scale=components[index].log_scale))
        densities[changed] = _log_densities(leading, marginals)
        is_exact[changed] = False
        make_exact(shares == shares.max(axis=0))
        floor = densities.max(axis=0, where=is_exact, initial=-np.inf) - NEGLIGIBLE_GAP
        make_exact(densities > floor)

    refit(np.arange(count))
    likelihood = -np.inf
    for _ in range(MAX_EM_STEPS):
        highest = densities.max(axis=0)
        updated = np.exp(densities - highest)
        sums = updated.sum(axis=0)
        updated /= sums
        changed = np.flatnonzero(np.abs(updated - shares).max(axis=1) > NEGLIGIBLE_SHARE)
        shares[changed] = updated[changed]
        refit(changed)
        before, likelihood = likelihood, (highest + np.log(sums)).mean()
        if abs(likelihood - before) < EM_TOLERANCE:
            break
    return list(components.values()), densities.argmax(axis=0)


@dataclass(frozen=True)
class Component:
    """One Gaussian of a mixture."""

    mean: Floats
    factor: Floats
    """Low rank: W, where the precision is (I - W'W) / ridge. Full: the inverse Cholesky factor."""
    ridge: float
    log_scale: float
    """The log of its weight times its density's constant."""

    @classmethod
    def fit(cls, points: Floats, shares: Floats, ridge: float) -> Self:
        rows = np.flatnonzero(shares > NEGLIGIBLE_SHARE)
        dimensions = points.shape[1]
        mass = shares.sum() + EMPTY_MASS
        spread = points[rows].astype(np.float64)
        mean = shares[rows] @ spread / mass
        spread -= mean
        spread *= np.sqrt(shares[rows] / mass)[:, None]
        # The low-rank form subtracts nearly equal numbers, so it needs double precision. The full
        # one is a triangle and does not, which makes it the cheaper from a quarter of the rank up.
        low_rank = 4 * len(rows) < dimensions
        gram = spread @ spread.T if low_rank else spread.T @ spread
        lower = scipy.linalg.cholesky(gram + ridge * np.eye(len(gram)), lower=True)
        if low_rank:
            factor = scipy.linalg.solve_triangular(lower, spread, lower=True)
        else:
            factor = np.asfortranarray(scipy.linalg.lapack.dtrtri(lower, lower=True)[0], np.float32)
        unspanned = dimensions - len(gram)
        log_determinant = 2 * np.log(lower.diagonal()).sum() + unspanned * np.log(ridge)
        constant = -(log_determinant + dimensions * np.log(2 * np.pi)) / 2
        return cls(mean, factor, ridge, constant + np.log(mass / len(points)))

    def distances(self, points: Floats, double: Floats, squared_lengths: Floats) -> Floats:
        """The squared Mahalanobis distances. All components share the points in `double`
        precision and their `squared_lengths`, which those of low rank need."""
        if len(self.factor) == len(self.mean):
            offsets = np.subtract(points, self.mean.astype(np.float32), dtype=np.float32).T
            white = scipy.linalg.blas.strmm(1.0, self.factor, offsets, lower=True, overwrite_b=True)
            return np.vecdot(white.T, white.T)
        inside = double @ self.factor.T - self.factor @ self.mean
        apart = squared_lengths - 2 * (double @ self.mean) + self.mean @ self.mean
        return (apart - np.vecdot(inside, inside)) / self.ridge


def _log_densities(points: Floats, components: Mixture, rows: Ints | None = None) -> Floats:
    """By component, for these rows of the points or for all."""
    rows = np.arange(len(points)) if rows is None else rows
    densities = np.empty((len(components), len(rows)))
    for part in slices(len(rows), POINTS_AT_ONCE):
        some = points.take(rows[part], axis=0)
        double = some.astype(np.float64)
        squared_lengths = np.vecdot(double, double)
        for row, component in zip(densities, components, strict=True):
            row[part] = component.log_scale - component.distances(some, double, squared_lengths) / 2
    return densities
