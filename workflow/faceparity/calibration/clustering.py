"""Cluster each fold's calibration images, and assign every image."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.calibration.kmeans import fit_centres, nearest_centre
from faceparity.calibration.mixture import Component, fit_mixture, likeliest_component
from faceparity.calibration.splits import images_in, splits
from faceparity.errors import FaceparityError
from faceparity.metrics.similarity import unit_length
from faceparity.parallel import in_order
from faceparity.progress import Progress


@dataclass(frozen=True)
class Clustering:
    algorithm: Literal["kmeans", "gmm"]
    clusters: int | Literal["auto"]
    seed: int
    normalise_embeddings: bool
    gmm_regularisation: float = 1e-3


def automatic_count(images: int) -> int:
    """The papers' 100, or fewer where that would leave under 20 images in a cluster."""
    return max(1, min(100, images // 20))


def calibration_images(
    scored: pd.DataFrame, images: int, clusters: int | Literal["auto"]
) -> Iterator[tuple[int, Bools]]:
    for split in splits(scored):
        seen = images_in(scored, split.calibration, images)
        if clusters != "auto" and clusters > seen.sum():
            raise FaceparityError(
                f"{clusters} clusters are more than the {seen.sum()} calibration images of fold "
                f"{split.fold}. Ask for fewer."
            )
        yield split.fold, seen


def fit_clusters(points: Floats, how: Clustering) -> tuple[Floats, list[Component], Ints]:
    """The k-means centres, the mixture that starts from them if one is wanted, and each point's
    cluster."""
    count = automatic_count(len(points)) if how.clusters == "auto" else how.clusters
    centres = fit_centres(points, count, how.seed)
    labels = nearest_centre(points, centres)
    if how.algorithm == "kmeans":
        return centres, [], labels
    return centres, *fit_mixture(points, labels, count, how.gmm_regularisation)


def assign(points: Floats, centres: Floats, mixture: Sequence[Component]) -> Ints:
    return likeliest_component(points, mixture) if mixture else nearest_centre(points, centres)


def cluster_folds(
    scored: pd.DataFrame, embeddings: Floats, how: Clustering, threads: int = 1
) -> dict[int, Ints]:
    """Each image's cluster, by test fold."""
    points = unit_length(embeddings) if how.normalise_embeddings else embeddings
    folds = dict(calibration_images(scored, len(points), how.clusters))
    progress = Progress(len(folds), "folds")

    def labels_from(seen: Bools) -> Ints:
        labels = np.empty(len(points), np.int32)
        centres, mixture, labels[seen] = fit_clusters(points[seen], how)
        labels[~seen] = assign(points[~seen], centres, mixture)
        progress.advance()
        return labels

    return dict(zip(folds, in_order(labels_from, folds.values(), threads), strict=True))


def clusters_table(assigned: Mapping[int, Ints]) -> pd.DataFrame:
    """One row per image and one column per test fold."""
    return pd.DataFrame({str(fold): labels for fold, labels in assigned.items()})
