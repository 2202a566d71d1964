"""Logistic regression by Newton's method, run to convergence."""

import numpy as np

from faceparity.arrays import Floats

MAX_STEPS = 100
TOLERANCE = 1e-11
NEGLIGIBLE_RIDGE = 1e-11


def sigmoid(logits: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


def fit_logistic(
    features: Floats,
    targets: Floats,
    ridge: float | Floats = NEGLIGIBLE_RIDGE,
    start: Floats | None = None,
) -> Floats:
    """The slopes and then the intercept, for features of shape (count, samples).

    Minimises the summed cross-entropy plus ridge / 2 times the squared slopes. Targets may be
    fractions.
    """
    count, samples = features.shape
    # Centring keeps the steps well conditioned when the scores span a narrow range.
    mean = features.mean(axis=1)
    design = np.ones((count + 1, samples))
    np.subtract(features, mean[:, None], out=design[:-1])
    penalty = np.r_[np.broadcast_to(ridge, count), 0]
    observed = design @ targets

    def assess(weights: Floats) -> tuple[float, Floats]:
        logits = weights @ design
        tail = np.exp(-np.abs(logits))
        total = 1 + tail
        loss = np.maximum(logits, 0).sum() + np.log(total).sum() - weights @ observed
        return loss + penalty @ weights**2 / 2, np.where(logits > 0, 1, tail) / total

    weights = np.zeros(count + 1) if start is None else np.r_[start[:-1], start @ np.r_[mean, 1]]
    loss, fitted = assess(weights)
    if loss > samples * np.log(2):
        weights = np.zeros(count + 1)
        loss, fitted = assess(weights)
    for _ in range(MAX_STEPS):
        gradient = design @ fitted - observed + penalty * weights
        hessian = (design * (fitted * (1 - fitted))) @ design.T + np.diag(penalty)
        step = np.linalg.lstsq(hessian, gradient, rcond=1e-15)[0]
        gain = gradient @ step
        if gain < TOLERANCE * (1 + loss):
            weights -= step
            break
        for length in 0.5 ** np.arange(40):
            trial, trial_fitted = assess(weights - length * step)
            if trial < loss - 1e-4 * length * gain:
                weights, loss, fitted = weights - length * step, trial, trial_fitted
                break
        else:
            break  # no step helps: rounding has the last word
    return np.r_[weights[:-1], weights[-1] - weights[:-1] @ mean]
