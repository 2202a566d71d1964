"""Cluster each fold's calibration images, and assign every image."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.calibration.kmeans import fit_centres, nearest_centre
from faceparity.calibration.splits import images_in, splits
from faceparity.errors import FaceparityError
from faceparity.metrics.similarity import unit_length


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


def cluster_folds(scored: pd.DataFrame, embeddings: Floats, how: Clustering) -> dict[int, Ints]:
    """Each image's cluster, by test fold."""
    points = unit_length(embeddings) if how.normalise_embeddings else embeddings
    assigned: dict[int, Ints] = {}
    for fold, seen in calibration_images(scored, len(points), how.clusters):
        count = automatic_count(int(seen.sum())) if how.clusters == "auto" else how.clusters
        labels = nearest_centre(points, fit_centres(points[seen], count, how.seed))
        if how.algorithm == "gmm":
            from faceparity.calibration import mixture  # SciPy is slow to import

            components, labels[seen] = mixture.fit_mixture(
                points[seen], labels[seen], count, how.gmm_regularisation
            )
            labels[~seen] = mixture.likeliest_component(points[~seen], components)
        assigned[fold] = labels.astype(np.int32)
    return assigned


def clusters_table(assigned: Mapping[int, Ints]) -> pd.DataFrame:
    """One row per image and one column per test fold."""
    return pd.DataFrame({str(fold): labels for fold, labels in assigned.items()})
