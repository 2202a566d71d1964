"""Calibration maps, which turn a score into the probability that the pair is genuine."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from faceparity.arrays import Bools, Floats, Ints, members_of, slices
from faceparity.metrics.pairs import has_both_classes

CalibrationMap = Callable[[Floats], Floats]
Bounds = tuple[float, float]
"""The lowest and the highest score that there can be."""
Objective = tuple[float, Floats, Floats]
"""A loss, its gradient and its Hessian."""

COSINE: Bounds = (-1.0, 1.0)
HISTOGRAM_BINS = 25

SAMPLES_PER_BIN, MAX_BINS = 20, 4096
MANY_SAMPLES, NARROW_BINS, LARGEST_STEP = 2**20, 50_000, 0.01
"""Beyond the papers' sizes, a fit to narrow bins stands if its logit rises this little in each."""
FULLEST_BIN = 0.01
"""A bin with a larger share of the scores could hide a steep rise from that fit."""

MAX_STEPS = 100
TOLERANCE = 1e-8
"""On the share of the loss that a step would save. That step is still taken, which squares it."""
NEGLIGIBLE_RIDGE = 1e-11
SAMPLES_AT_ONCE = 8192  # so that a pass stays in the processor's cache
SAMPLES_COPIED = 2**20  # bounds the memory


@dataclass(frozen=True)
class MapFitter:
    """Fits maps of one kind, also where the likelihood has no maximum."""

    calibrator: str = "beta"
    bounds: Bounds = COSINE
    counts: Counter[str] = field(default_factory=Counter)
    """How many maps were `fitted`, were `separable`, or gave way to the `global` one."""

    def within(self, bounds: Bounds) -> Self:
        """The same fitter, with the same counts, for scores on another scale."""
        return replace(self, bounds=bounds)

    def fit(
        self, scores: Floats, labels: Bools, start: CalibrationMap | None = None
    ) -> CalibrationMap:
        """A map for scores of both classes. A similar map as `start` saves time."""
        targets: Floats | Bools = labels
        if _are_separable(scores, labels):
            # The likelihood has no maximum, so aim at Platt's smoothed targets.
            self.counts["separable"] += 1
            genuine, impostors = np.count_nonzero(labels), np.count_nonzero(~labels)
            targets = np.where(labels, 1 - 1 / (genuine + 2), 1 / (impostors + 2))
        else:
            self.counts["fitted"] += 1
        if self.calibrator == "isotonic":
            return fit_isotonic(scores, targets.astype(float))
        if self.calibrator == "histogram":
            return fit_histogram(scores, targets.astype(float))
        if self.calibrator == "betacal":
            return fit_betacal(scores, targets.astype(float), self.bounds)
        return fit_beta(scores, targets, self.bounds, start if isinstance(start, BetaMap) else None)

    def fit_each(
        self, scores: Floats, labels: Bools, subsets: Iterable[Ints]
    ) -> tuple[CalibrationMap, list[CalibrationMap]]:
        """The overall map, and one for each subset. One that lacks a class gets the overall map."""
        overall, maps = self.fit(scores, labels), []
        for rows in subsets:
            if has_both_classes(labels[rows]):
                maps.append(self.fit(scores[rows], labels[rows], overall))
            else:
                self.counts["global"] += 1
                maps.append(overall)
        return overall, maps


def _are_separable(scores: Floats, labels: Bools) -> bool:
    some = slice(None, None, 100)  # an overlap among these settles it
    if has_both_classes(labels[some]) and not _are_separable(scores[some], labels[some]):
        return False
    genuine, impostor = scores.compress(labels), scores.compress(~labels)
    return bool(impostor.max() <= genuine.min() or genuine.max() <= impostor.min())


def are_cosines(scores: Floats) -> bool:
    """Whether the scores lie within -1 and 1, or just past them as rounding can take a cosine."""
    return bool(np.abs(scores).max() <= 1 + 1e-3)


def range_of(scores: Floats) -> Bounds:
    """Bounds for scores on any other scale, with room so that the extremes are no outliers."""
    low, high = float(scores.min()), float(scores.max())
    room = 0.01 * (high - low) or 1
    return low - room, high + room


def apply_each(maps: Sequence[CalibrationMap], scores: Floats, *choices: Ints) -> Floats:
    """For each array of choices, every score through the map that it chooses."""
    betas = [fitted for fitted in maps if isinstance(fitted, BetaMap)]
    if len(betas) == len(maps) and len({tuple(beta.bounds) for beta in betas}) == 1:
        return _apply_betas(betas, scores, choices)
    probabilities = np.empty((len(choices), len(scores)))
    for mapped, choice in zip(probabilities, choices, strict=True):
        for fitted, rows in zip(maps, members_of(choice, len(maps)), strict=True):
            mapped[rows] = fitted(scores[rows])
    return probabilities


@dataclass(frozen=True)
class IsotonicMap:
    scores: Floats
    probabilities: Floats

    def __call__(self, scores: Floats) -> Floats:
        return np.interp(scores, self.scores, self.probabilities)


def fit_isotonic(scores: Floats, targets: Floats) -> IsotonicMap:
    from sklearn.isotonic import IsotonicRegression  # slow to import

    fitted = IsotonicRegression(y_min=0, y_max=1).fit(scores.astype(np.float64), targets)
    return IsotonicMap(fitted.X_thresholds_, fitted.y_thresholds_)


@dataclass(frozen=True)
class HistogramMap:
    edges: Floats
    probabilities: Floats

    def __call__(self, scores: Floats) -> Floats:
        return self.probabilities[np.searchsorted(self.edges, scores, "right")]


def fit_histogram(scores: Floats, targets: Floats) -> HistogramMap:
    """Bins of equal count. Each starts at a score that occurs, so that none is empty."""
    ordered = np.sort(scores)
    edges = np.unique(ordered[np.arange(HISTOGRAM_BINS) * len(scores) // HISTOGRAM_BINS])[1:]
    bins = np.searchsorted(edges, scores, "right")
    return HistogramMap(edges, np.bincount(bins, targets) / np.bincount(bins))


@dataclass(frozen=True)
class BetaMap:
    """Beta calibration (Kull, Silva Filho and Flach, 2017).

    p = sigmoid(a ln u - b ln(1 - u) + c), where u is the score's place between the bounds.
    """

    a: float
    b: float
    c: float
    bounds: Bounds

    def __call__(self, scores: Floats) -> Floats:
        return _apply_betas([self], scores, [None])[0]


def _apply_betas(maps: Sequence[BetaMap], scores: Floats, choices: Sequence[Ints | None]) -> Floats:
    """Maps with the same bounds share their features. A choice of None is the first map."""
    coefficients = np.array([(beta.a, beta.b, beta.c) for beta in maps]).T.copy()
    probabilities = np.empty((len(choices), len(scores)))
    for part in slices(len(scores), SAMPLES_AT_ONCE):
        rising, falling = beta_features(scores[part], maps[0].bounds)
        for mapped, choice in zip(probabilities, choices, strict=True):
            a, b, c = coefficients.take(0 if choice is None else choice[part], axis=1)
            mapped[part] = sigmoid(a * rising + b * falling + c)
    return probabilities


def _to_unit_interval(scores: Floats, bounds: Bounds) -> Floats:
    epsilon = float(np.finfo(scores.dtype).eps)
    low, high = bounds
    unit = np.subtract(scores, low, dtype=np.float64)
    unit /= high - low
    return unit.clip(epsilon, 1 - epsilon, out=unit)


def beta_features(scores: Floats, bounds: Bounds) -> Floats:
    """The rows ln u and -ln(1 - u)."""
    features = np.empty((2, len(scores)))
    for part in slices(len(scores), SAMPLES_AT_ONCE):
        unit = _to_unit_interval(scores[part], bounds)
        features[0, part], features[1, part] = np.log(unit), -np.log(1 - unit)
    return features


def fit_betacal(scores: Floats, targets: Floats, bounds: Bounds) -> BetaMap:
    """The betacal library's fit, which stops short of the optimum on recent scikit-learn."""
    unit = _to_unit_interval(scores, bounds)
    weights = None
    if not np.isin(targets, (0, 1)).all():
        # It takes only labels, so a smoothed target becomes two weighted rows.
        unit, weights = np.tile(unit, 2), np.r_[targets, 1 - targets]
        targets = np.repeat([1.0, 0.0], len(scores))
    with warnings.catch_warnings():  # it silences every warning in the process
        from betacal import BetaCalibration

        fitted = BetaCalibration(parameters="abm").fit(unit, targets, weights).calibrator_
    a, b, _ = fitted.map_
    return BetaMap(float(a), float(b), float(fitted.lr_.intercept_[0]), bounds)


def fit_beta(
    scores: Floats, targets: Floats | Bools, bounds: Bounds, start: BetaMap | None = None
) -> BetaMap:
    """The map of maximum likelihood. A negative slope is set to zero, and the rest refitted."""
    is_large = len(scores) > MANY_SAMPLES
    sums = _bin_sums(scores, targets, NARROW_BINS if is_large else MAX_BINS)
    counts, totals, hits = sums[:, sums[0] > 0]
    # With fewer bins of both classes, their fit could run off to infinity.
    has_bins = np.count_nonzero((hits > 0) & (hits < counts)) >= 3

    def fit_bins(used: slice, guess: Floats | None) -> Floats:
        of_bins = beta_features(totals / counts, bounds)
        return fit_logistic(of_bins[used], hits / counts, start=guess, counts=counts)

    def fit_scores(used: slice, guess: Floats | None) -> Floats:
        # The bins' fit lands so near the optimum that a pass or two over all the scores finish it.
        guess = fit_bins(used, guess) if has_bins else guess
        return fit_logistic(features[used], targets, start=guess)

    def without_negative_slopes(fit: Callable[[slice, Floats | None], Floats]) -> BetaMap:
        a, b, c = fit(slice(2), np.array([start.a, start.b, start.c]) if start else None)
        if a < 0:
            a, (b, c) = 0, fit(slice(1, 2), None)
        elif b < 0:
            b, (a, c) = 0, fit(slice(1), None)
        return BetaMap(float(a), float(b), float(c), bounds)

    if has_bins and is_large and counts.max() < FULLEST_BIN * len(scores):
        fitted = without_negative_slopes(fit_bins)
        edges = np.linspace(float(scores.min()), float(scores.max()), NARROW_BINS + 1)
        logits = np.array([fitted.a, fitted.b]) @ beta_features(edges, bounds)
        if np.abs(np.diff(logits)).max() < LARGEST_STEP:
            return fitted
    features = beta_features(scores, bounds)
    return without_negative_slopes(fit_scores)


def _bin_sums(scores: Floats, targets: Floats | Bools, most: int) -> Floats:
    """For bins of equal width, the rows of their counts, summed scores and summed targets."""
    low, span = scores.min(), np.ptp(scores) or 1
    last = min(len(scores) // SAMPLES_PER_BIN, most)
    sums = np.zeros((3, last + 1))
    for part in slices(len(scores), SAMPLES_COPIED):
        bins = ((scores[part] - low) / span * last).astype(np.intp)
        sums += [np.bincount(bins, of, last + 1) for of in (None, scores[part], targets[part])]
    return sums


def sigmoid(logits: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


def fit_logistic(
    features: Floats,
    targets: Floats | Bools,
    ridge: float = NEGLIGIBLE_RIDGE,
    start: Floats | None = None,
    counts: Floats | None = None,
) -> Floats:
    """Logistic regression's slopes and then intercept, for features of shape (count, samples).

    Minimises the summed cross-entropy plus ridge / 2 times the squared slopes. Targets may be
    fractions, and each sample may stand for `counts` alike.
    """
    count, samples = features.shape
    mean = features.mean(axis=1)
    penalty = np.append(np.full(count, ridge), 0)
    hits = targets if counts is None else targets * counts
    observed = np.zeros(count + 1)
    for part, design in _designs(features, mean, SAMPLES_COPIED):
        observed += design @ hits[part].astype(np.float64)

    def objective(weights: Floats) -> Objective:
        total, gradient, hessian = 0.0, np.zeros(count + 1), np.zeros((count + 1, count + 1))
        for part, design in _designs(features, mean, SAMPLES_AT_ONCE):
            logits = weights @ design
            tail = np.exp(-np.abs(logits))
            larger = 1 / (1 + tail)
            softplus = np.maximum(logits, 0) - np.log(larger)  # log(1 + exp(logit))
            counted = design if counts is None else design * counts[part]
            total += counted[-1] @ softplus
            gradient += counted @ (np.maximum(tail, logits > 0) * larger)
            hessian += (counted * (tail * larger * larger)) @ design.T
        pull = penalty * weights
        loss = total + weights @ (pull / 2 - observed)
        return loss, gradient - observed + pull, hessian + np.diag(penalty)

    weights, initial = np.zeros(count + 1), None
    if start is not None:
        guess = np.append(start[:-1], start[:-1] @ mean + start[-1])
        trial = objective(guess)
        if trial[0] <= np.log(2) * (samples if counts is None else counts.sum()):  # that of zeros
            weights, initial = guess, trial
    weights = newton(objective, weights, initial or objective(weights))
    return np.append(weights[:-1], weights[-1] - weights[:-1] @ mean)


def newton(objective: Callable[[Floats], Objective], weights: Floats, initial: Objective) -> Floats:
    """Newton's method with a line search, from `weights`, whose objective is `initial`."""
    loss, gradient, hessian = initial
    for _ in range(MAX_STEPS):
        step = np.linalg.lstsq(hessian, gradient, rcond=1e-15)[0]
        gain = gradient @ step
        if gain < TOLERANCE * (1 + loss):
            return weights - step
        for halvings in range(40):
            length = 0.5**halvings
            trial = objective(weights - length * step)
            if trial[0] < loss - 1e-4 * length * gain:
                break
        else:
            return weights  # no step helps: rounding has the last word
        weights = weights - length * step
        loss, gradient, hessian = trial
    return weights


def _designs(features: Floats, mean: Floats, samples: int) -> Iterator[tuple[slice, Floats]]:
    """The features less their mean, over a row of ones, for so many samples at a time.

    Centring keeps the steps well conditioned when the scores span a narrow range.
    """
    for part in slices(features.shape[1], samples):
        design = np.ones((len(features) + 1, features[:, part].shape[1]))
        np.subtract(features[:, part], mean[:, None], out=design[:-1])
        yield part, design
