"""The protocols of the verification benchmarks. Results are in percent."""

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.metrics.roc import Roc

FAILED = -2.0
"""The score of a comparison that could not be made: below every cosine, so it is rejected."""


def fold_accuracies(scores: Floats, labels: Bools, folds: Ints) -> Floats:
    """Each fold's accuracy at the threshold that is best on the other folds."""
    accuracies = []
    for fold in np.unique(folds):
        test = folds == fold
        threshold = Roc.of(scores[~test], labels[~test]).most_accurate_threshold()
        accuracies.append(np.mean((scores[test] >= threshold) == labels[test]))
    return 100 * np.array(accuracies)


def best_accuracy(scores: Floats, labels: Bools) -> float:
    """At the threshold that is best on these very pairs, which is optimistic."""
    roc = Roc.of(scores, labels)
    return 100 * roc.rates_at(roc.most_accurate_threshold())["accuracy"]


def true_accept_rate(roc: Roc, far: float) -> float:
    """NaN where there are too few impostors for even one false accept at this rate."""
    return 100 * roc.tpr_at(far) if roc.impostors * far >= 1 else float("nan")


def rank_one(unit: Floats, person: Ints) -> float:
    """Leave one out: how often an image's nearest neighbour is of the same person.

    A row of zeros is an image without a face. It counts as a miss, and is nobody's neighbour.
    """
    found = unit.any(axis=1)
    similarity = np.where(found, unit @ unit.T, FAILED)
    np.fill_diagonal(similarity, -np.inf)
    return float(100 * np.mean(found & (person[similarity.argmax(axis=1)] == person)))


def pool_templates(unit: Floats, template: Ints, medium: Ints, *, by_medium: bool) -> Floats:
    """One vector per template, to be compared by dot product; zeros if it has no face.

    By medium: the mean of each medium's mean, at unit length, so that a long video counts once.
    Otherwise DebFace's own code: the plain mean, left as it is.
    """
    from scipy.sparse import coo_array  # slow to import

    found = np.flatnonzero(unit.any(axis=1))
    uses = pd.DataFrame({"template": template[found], "medium": medium[found] * by_medium})
    weights = 1 / uses.groupby(["template", "medium"]).template.transform("size").to_numpy(
        np.float32
    )
    pooled = coo_array((weights, (template[found], found)), (template.max() + 1, len(unit))) @ unit
    return (
        pooled / np.linalg.norm(pooled, axis=1, keepdims=True).clip(1e-30) if by_medium else pooled
    )


def biasness(values: Floats | pd.Series) -> float:
    """DebFace's measure: the standard deviation over cohorts, with ddof 0. It needs two."""
    known = np.asarray(values, float)
    known = known[~np.isnan(known)]
    return float(known.std()) if len(known) > 1 else float("nan")


def effective_rank(unit: Floats) -> float:
    """(sum of e)^2 / (sum of e^2) over the covariance's eigenvalues. Near 1 for a collapsed
    model."""
    covariance = np.cov(unit, rowvar=False)
    return float(np.trace(covariance) ** 2 / (covariance**2).sum())
