"""Clusters of look-alikes, for data that has no attributes.

Any cluster has more false matches than everyone has, since it gathers similar faces. So one is a
finding only if it is worse than the worst cluster of crowds that have no groups: Gaussian ones,
with the people's mean and covariance, less the spread between two heaps of them.
"""

import numpy as np
import pandas as pd

from faceparity.arrays import Floats, Ints, unit_length
from faceparity.calibration.clustering import fit_centres, nearest_centre
from faceparity.metrics.pairs import FEWEST_PEOPLE

LOOKALIKES = "lookalikes"
COLUMNS = {"identity": "str", "cluster": "str", "finding": bool, "image": "str"}
COLUMNS |= {"cluster_fmr": float}
CLUSTERS, PEOPLE_PER_CLUSTER = 8, 20
STARTS = 5
"""Of k-means. With FaceNet on LFW, a single one often misses the worst cluster."""
MOST_PEOPLE = 3000
"""Those that the clusters are fitted and tested on. Everyone is then put in the nearest."""
FMR, FEWEST_ERRORS = 0.001, 200
CROWDS = 19
"""A cluster that beats them all does so by chance in at most one audit of twenty."""
MARGIN = 1.2
"""No real model's faces are quite Gaussian, so a cluster must be this much worse still."""
TWO_HEAPS = 0.75
"""The best cut explains this share of an even spread's variance, and 0.64 of a Gaussian's."""


def find_lookalikes(images: pd.DataFrame, vectors: Floats, seed: int) -> pd.DataFrame:
    """Each person's cluster, whether that is a finding, and one of their images. Cluster 1 has the
    most false matches. With too few people there is none."""
    person, names = images.identity.factorize()
    count = min(CLUSTERS, len(names) // PEOPLE_PER_CLUSTER)
    if count < 2:
        return pd.DataFrame(columns=list(COLUMNS)).astype(COLUMNS)
    random, units = np.random.default_rng(seed), unit_length(vectors).astype(np.float32, copy=False)
    # One image of each, so that people are as independent as a crowd's, and weigh the same.
    points = units[pd.Series(person).sample(frac=1, random_state=random).drop_duplicates().index]
    points = random.permutation(points)[:MOST_PEOPLE]
    centres, fmrs, measured = _clusters(points, count, seed)

    mean = points.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(points.T))
    variances[-1] *= _share_within_groups(points @ axes[:, -1])
    spread = (axes * np.sqrt(variances.clip(0))).T.astype(np.float32)
    by_chance = 0.0
    for _ in range(CROWDS):
        crowd = unit_length(mean + random.standard_normal(points.shape, np.float32) @ spread)
        by_chance = max(by_chance, MARGIN * _clusters(crowd, count, seed)[1].max())
        if by_chance >= fmrs.max():
            break

    means = np.zeros((len(names), units.shape[1]), np.float32)
    np.add.at(means, person, units)
    cluster = nearest_centre(unit_length(means), centres)
    ranks = np.argsort(np.argsort(-fmrs, kind="stable"))[cluster] + 1
    members = {
        "identity": names,
        "cluster_fmr": measured[cluster],
        "image": images.image.groupby(person).first(),
        "cluster": [f"cluster {rank}" for rank in ranks],
        "finding": fmrs[cluster] > by_chance,
    }
    table = pd.DataFrame(members).astype(COLUMNS)
    return table.sort_values(["cluster", "identity"], ignore_index=True)


def _share_within_groups(values: Floats) -> float:
    """Of the variance along the widest axis. If the people fall into two heaps there, a crowd that
    spread as far would have tighter ends than either, and so would hide the strongest bias."""
    sums, below = np.cumsum(np.sort(values - values.mean()))[:-1], np.arange(1, len(values))
    between = (sums**2 / (below * below[::-1])).max() / values.var()
    return 1 - between if between > TWO_HEAPS + 0.5 / len(values) ** 0.5 else 1


def _clusters(points: Floats, count: int, seed: int) -> tuple[Floats, Floats, Floats]:
    """The centres, and each cluster's FMR less a standard error, so that no small one stands out;
    and its plain FMR."""
    fits = (fit_centres(points, count, seed + start) for start in range(STARTS))
    centres = min(fits, key=lambda fit: np.square(points - fit[nearest_centre(points, fit)]).sum())
    cluster: Ints = nearest_centre(points, centres)
    scores = points @ points.T
    np.fill_diagonal(scores, -np.inf)
    accepted = 2 * min(max(round(FMR * scores.size / 2), FEWEST_ERRORS), scores.size // 40)
    first, second = np.nonzero(scores > np.partition(scores.ravel(), -accepted - 1)[-accepted - 1])
    errors = np.bincount(cluster[first][cluster[first] == cluster[second]], minlength=count) / 2
    people = np.bincount(cluster, minlength=count)
    couples = np.maximum(people * (people - 1) / 2, 1)
    at_least = (errors - np.sqrt(errors)) / couples * (people >= FEWEST_PEOPLE)
    return centres, at_least, errors / couples
