"""Logistic regression by Newton's method, run to convergence."""

from collections.abc import Callable, Iterator

import numpy as np

from faceparity.arrays import Bools, Floats

Assessment = tuple[float, Floats, Floats]
"""A loss, its gradient and its Hessian."""
MAX_STEPS = 100
TOLERANCE = 1e-8
"""On the share of the loss that a step would save. That step is still taken, which squares it."""
NEGLIGIBLE_RIDGE = 1e-11
SAMPLES_AT_ONCE = 8192  # so that a pass stays in the processor's cache
SAMPLES_COPIED = 2**20  # bounds the memory


def sigmoid(logits: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


def _designs(features: Floats, mean: Floats, samples: int) -> Iterator[tuple[slice, Floats]]:
    """The features less their mean, over a row of ones, for so many samples at a time.

    Centring keeps the steps well conditioned when the scores span a narrow range.
    """
    for start in range(0, features.shape[1], samples):
        part = slice(start, start + samples)
        design = np.ones((len(features) + 1, features[:, part].shape[1]))
        np.subtract(features[:, part], mean[:, None], out=design[:-1])
        yield part, design


def _softplus_sums(
    features: Floats, mean: Floats, weights: Floats, counts: Floats | None
) -> Assessment:
    """The sum of log(1 + exp(logit)) over the samples, with its gradient and its Hessian."""
    total, gradient, hessian = 0.0, np.zeros(len(weights)), np.zeros((len(weights),) * 2)
    for part, block in _designs(features, mean, SAMPLES_AT_ONCE):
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
    targets: Floats | Bools,
    ridge: float | Floats = NEGLIGIBLE_RIDGE,
    start: Floats | None = None,
    counts: Floats | None = None,
) -> Floats:
    """The slopes and then the intercept, for features of shape (count, samples).

    Minimises the summed cross-entropy plus ridge / 2 times the squared slopes. Targets may be
    fractions, and each sample may stand for `counts` alike.
    """
    count, samples = features.shape
    mean = features.mean(axis=1)
    penalty = np.append(np.broadcast_to(ridge, count), 0)
    hits = targets if counts is None else targets * counts
    observed = np.zeros(count + 1)
    for part, design in _designs(features, mean, SAMPLES_COPIED):
        observed += design @ hits[part].astype(np.float64)

    def assess(weights: Floats) -> Assessment:
        total, gradient, hessian = _softplus_sums(features, mean, weights, counts)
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
    weights = newton(assess, weights, first)
    return np.append(weights[:-1], weights[-1] - weights[:-1] @ mean)


def newton(assess: Callable[[Floats], Assessment], weights: Floats, first: Assessment) -> Floats:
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
