"""Logistic regression on pairs, to which each of their two images adds an offset."""

import numpy as np
from scipy.sparse import coo_array, csr_array

from faceparity.arrays import Bools, Floats, Ints
from faceparity.calibration.logistic import Assessment, fit_logistic, newton, sigmoid


def fit_with_offsets(
    features: Floats,
    labels: Bools,
    places: Floats,
    sides: tuple[Ints, Ints],
    ridge: float,
    place_ridge: float,
) -> tuple[Floats, Floats]:
    """Logistic regression on pairs' `features`, and on the sum of their two rows of `places`.

    Returns the weights as `fit_logistic` does, and the slopes of the places. The sums are never
    formed, so time and memory grow with pairs plus images, not with their product with the places.
    """
    count, pairs = features.shape
    targets = labels.astype(np.float64)
    mean = features.mean(axis=1)
    design = np.vstack([features - mean[:, None], np.ones(pairs)])
    images_of = csr_array(
        (np.ones(2 * pairs), np.stack(sides, axis=1).ravel(), 2 * np.arange(pairs + 1)),
        shape=(pairs, len(places)),
    )
    penalty = np.r_[np.full(count, ridge), 0, np.full(places.shape[1], place_ridge)]

    def assess(weights: Floats) -> Assessment:
        logits = weights[: count + 1] @ design + images_of @ (places @ weights[count + 1 :])
        probability, pull = sigmoid(logits), penalty * weights
        loss = np.logaddexp(0, logits).sum() - targets @ logits + weights @ pull / 2
        errors, curvature = probability - targets, probability * (1 - probability)
        gradient = np.r_[design @ errors, (errors @ images_of) @ places]
        curved = design * curvature
        across = (curved @ images_of) @ places
        # Each pair adds its curvature to both of its images, and between them.
        links = coo_array((curvature, sides), shape=(len(places),) * 2)
        half = places.T @ (links @ places + (curvature @ images_of)[:, None] / 2 * places)
        hessian = np.block([[curved @ design.T, across], [across.T, half + half.T]])
        return loss, gradient + pull, hessian + np.diag(penalty)

    start = fit_logistic(features, targets, ridge)
    weights = np.r_[start[:-1], start[:-1] @ mean + start[-1], np.zeros(places.shape[1])]
    weights = newton(assess, weights, assess(weights))
    slopes = weights[:count]
    return np.append(slopes, weights[count] - slopes @ mean), weights[count + 1 :]
