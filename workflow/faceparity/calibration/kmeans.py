"""k-means, by faiss."""

import faiss
import numpy as np

from faceparity.arrays import Floats, Ints

MAX_STEPS = 300
TOLERANCE = 1e-4


def fit_centres(points: Floats, count: int, seed: int) -> Floats:
    """One k-means++ start, then Lloyd's steps until the inertia falls by under 0.01%."""
    kmeans = faiss.Kmeans(
        points.shape[1],
        count,
        niter=MAX_STEPS,
        early_stop_threshold=TOLERANCE,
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
