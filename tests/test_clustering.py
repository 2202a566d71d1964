import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

from faceparity.calibration.clustering import (
    assign,
    cluster_folds,
    collapse_warnings,
    fit_centres,
    fit_mixture,
    nearest_centre,
    occupancy,
)
from faceparity.config.studies import Clustering
from faceparity.errors import FaceparityError
from helpers import comparisons, synthetic_people

IMAGES, VECTORS, PAIRS = synthetic_people()
SCORED = comparisons(IMAGES, PAIRS, VECTORS).scored


def test_kmeans_is_about_as_tight_as_scikit_learns():
    centres = fit_centres(VECTORS, 12, seed=0)
    inertia = ((VECTORS - centres[nearest_centre(VECTORS, centres)]) ** 2).sum()
    assert inertia == pytest.approx(KMeans(12, random_state=0).fit(VECTORS).inertia_, rel=0.03)


@pytest.mark.parametrize(
    ("dimensions", "count", "ridge"), [(4, 5, 1e-6), (128, 20, 1e-6), (32, 30, 0.5)]
)
def test_mixture_gives_scikit_learns_labels_from_the_same_start(dimensions, count, ridge):
    points = synthetic_people(dimensions=dimensions)[1].astype(float)
    seen, unseen = points[:450], points[450:]
    start = KMeans(count, random_state=0).fit_predict(seen)
    members = [seen[start == k] for k in range(count)]
    expected = GaussianMixture(
        count,
        reg_covar=ridge,
        weights_init=np.bincount(start) / len(seen),
        means_init=[m.mean(axis=0) for m in members],
        precisions_init=[
            np.linalg.pinv(
                np.cov(m.T, ddof=0) * (len(m) > 1) + ridge * np.eye(dimensions), hermitian=True
            )
            if len(m) > 1
            else np.eye(dimensions) / ridge
            for m in members
        ],
    ).fit(seen)
    components, labels = fit_mixture(seen, start, count, ridge)
    np.testing.assert_array_equal(labels, expected.predict(seen))
    np.testing.assert_array_equal(assign(unseen, None, components), expected.predict(unseen))


@pytest.mark.parametrize("algorithm", ["kmeans", "gmm"])
def test_a_folds_own_images_do_not_shape_its_clusters(algorithm):
    how = Clustering(algorithm, 6, 0, True)
    inside = np.isin(range(len(VECTORS)), SCORED.query("fold == 1")[["first", "second"]])
    moved = np.where(inside[:, None], VECTORS + 5, VECTORS)
    before, after = (cluster_folds(SCORED, vectors, how) for vectors in (VECTORS, moved))
    np.testing.assert_array_equal(before[1][~inside], after[1][~inside])
    assert (before[2] != after[2]).any()


def test_more_clusters_than_images_is_named():
    with pytest.raises(FaceparityError, match="481 clusters are more than the 480"):
        cluster_folds(SCORED, VECTORS, Clustering("kmeans", 481, 0, True))


def test_a_collapse_of_the_held_out_images_is_reported():
    even = np.arange(len(VECTORS)) % 10
    inside = np.isin(range(len(VECTORS)), SCORED.query("fold == 3")[["first", "second"]])
    clusters = dict.fromkeys(range(1, 6), even)
    assert collapse_warnings(occupancy(SCORED, clusters)) == []
    (warning,) = collapse_warnings(occupancy(SCORED, clusters | {3: np.where(inside, 0, even)}))
    assert "In fold 3, 100% of the held-out images fell into one cluster" in warning
