"""Logistic regression by Newton's method, run to convergence."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array, csr_array

from faceparity.arrays import Bools, Floats, Ints

Assessment = tuple[float, Floats, Floats]
"""A loss, its gradient and its Hessian."""
MAX_STEPS = 100
TOLERANCE = 1e-8
"""On the share of the loss that a step would save. That step is still taken, which squares it."""
NEGLIGIBLE_RIDGE = 1e-11
SAMPLES_AT_ONCE = 8192  # so that a pass stays in the processor's cache


def sigmoid(logits: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


def _softplus_sums(design: Floats, weights: Floats, counts: Floats | None) -> Assessment:
    """The sum of log(1 + exp(logit)) over the samples, with its gradient and its Hessian."""
    total, gradient, hessian = 0.0, np.zeros(len(weights)), np.zeros((len(weights),) * 2)
    for start in range(0, design.shape[1], SAMPLES_AT_ONCE):
        part = slice(start, start + SAMPLES_AT_ONCE)
        block = design[:, part]
        logits = weights @ block
        tail = np.exp(-np.abs(logits))
        larger = 1 / (1 + tail)
        softplus = np.maximum(logits, 0) - np.log(larger)
        counted = block if counts is None else block * counts[part]
        total += counted[-1] @ softplus
        gradient += counted @ (np.maximum(tail, logits > 0) * larger)
        hessian += (counted * (tail * larger * larger)) @ block.T
    return total, gradient, hessian


def fit_logistic(
    features: Floats,
    targets: Floats,
    ridge: float | Floats = NEGLIGIBLE_RIDGE,
    start: Floats | None = None,
    counts: Floats | None = None,
) -> Floats:
    """The slopes and then the intercept, for features of shape (count, samples).

    Minimises the summed cross-entropy plus ridge / 2 times the squared slopes. Targets may be
    fractions, and each sample may stand for `counts` alike.
    """
    count, samples = features.shape
    # Centring keeps the steps well conditioned when the scores span a narrow range.
    mean = features.mean(axis=1)
    design = np.empty((count + 1, samples))
    np.subtract(features, mean[:, None], out=design[:-1])
    design[-1] = 1
    penalty = np.append(np.broadcast_to(ridge, count), 0)
    observed = design @ (targets if counts is None else targets * counts)

    def assess(weights: Floats) -> Assessment:
        total, gradient, hessian = _softplus_sums(design, weights, counts)
        pull = penalty * weights
        loss = total + weights @ (pull / 2 - observed)
        return loss, gradient - observed + pull, hessian + np.diag(penalty)

    weights = np.zeros(count + 1)
    if start is not None:
        weights = np.append(start[:-1], start[:-1] @ mean + start[-1])
    first = assess(weights)
    if start is not None and first[0] > np.log(2) * (samples if counts is None else counts.sum()):
        weights = np.zeros(count + 1)
        first = assess(weights)
    weights = _newton(assess, weights, first)
    return np.append(weights[:-1], weights[-1] - weights[:-1] @ mean)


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
    weights = _newton(assess, weights, assess(weights))
    slopes = weights[:count]
    return np.append(slopes, weights[count] - slopes @ mean), weights[count + 1 :]


def _newton(assess: Callable[[Floats], Assessment], weights: Floats, first: Assessment) -> Floats:
    loss, gradient, hessian = first
    for _ in range(MAX_STEPS):
        step = np.linalg.lstsq(hessian, gradient, rcond=1e-15)[0]
        gain = gradient @ step
        if gain < TOLERANCE * (1 + loss):
            weights -= step
            break
        for length in (0.5**halvings for halvings in range(40)):
            trial = assess(weights - length * step)
            if trial[0] < loss - 1e-4 * length * gain:
                weights, (loss, gradient, hessian) = weights - length * step, trial
                break
        else:
            break  # no step helps: rounding has the last word
    return weights
