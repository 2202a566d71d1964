"""The methods of FairCal's tables that train no network, and `auto`, which chooses a method."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from threading import Lock
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from faceparity.arrays import Bools, Floats, Ints, members_of, unit_length
from faceparity.calibration.clustering import Component, assign, fit_centres
from faceparity.calibration.maps import CalibrationMap, apply_each
from faceparity.calibration.method import Method, NotApplicable, Options, Pairs, ScoresAsItFits
from faceparity.config.registry import METHODS
from faceparity.data.splits import inner_splits
from faceparity.metrics.bootstrap import Bootstrap
from faceparity.metrics.fairness import mean_absolute_deviation
from faceparity.metrics.pairs import MIXED, has_both_classes, shared_group
from faceparity.metrics.predictions import Prediction
from faceparity.metrics.roc import Roc
from faceparity.runtime import load_plugin

# How `auto` chooses
BASELINE = "baseline"
CANDIDATES = (BASELINE, "erase", "faircal", "cohortcal")
MOST_PAIRS = 500_000
"""The trial draws this many, if there are more. The chosen method is fitted on all."""
KNOTS, IMPOSTORS_PAST_LAST_KNOT = 40, 5

STANDARD_ERRORS = 2
LEAST_FNMR_GAIN, LEAST_AAD_GAIN = 0.005, 0.001
"""What must be left of a gain once chance is taken off, for it to be worth a new method."""
FALSE_MATCHES = 20
"""The FNMR is read at a laxer FMR than the target if that is needed to see this many."""
AAD_FMR = 0.01
IMPOSTORS_IN_GROUP = 200
"""A smaller group's FMR would add only noise to the AAD."""
NOTING = Lock()


def with_clusters(pairs: Pairs, centres: Floats | None, mixture: Sequence[Component] = ()) -> Pairs:
    """The pairs with each image in one of these clusters, if there are any."""
    if centres is None:
        return pairs
    cluster = assign(unit_length(pairs.images.embeddings), centres, mixture)
    return replace(pairs, images=replace(pairs.images, cluster=cluster, clusters=len(centres)))


def _by_group(pairs: Pairs) -> Iterable[Ints]:
    return members_of(pairs.groups(), max(int(pairs.groups().max()), -1) + 1)


@dataclass(frozen=True)
class Baseline(Method):
    """The raw score, with one calibration map for everybody."""

    map: CalibrationMap
    ranks_by_probability: bool

    works_unfitted = True

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        by_probability = options.protocol["baseline_score"] == "probability"
        return cls(options.maps.fit(pairs.score, labels), by_probability)

    def predict(self, pairs: Pairs) -> Prediction:
        probability = self.map(pairs.score)
        return Prediction(probability if self.ranks_by_probability else pairs.score, probability)


@dataclass(frozen=True)
class FairCal(Method):
    """FairCal (Salvador et al., 2022): one calibration map per cluster.

    A pair gets the mean of its two, weighted by size. Don et al. (2023) run it on a mixture.
    """

    overall: CalibrationMap
    maps: Sequence[CalibrationMap]
    sizes: Ints

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        clusters = pairs.by_cluster()
        overall, maps = options.maps.fit_each(pairs.score, labels, clusters)
        return cls(overall, maps, np.array([len(rows) for rows in clusters]))

    def predict(self, pairs: Pairs) -> Prediction:
        first, second = pairs.clusters()
        first_size, second_size = self.sizes.take(first), self.sizes.take(second)
        by_first, by_second = apply_each(self.maps, pairs.score, first, second)
        size = first_size + second_size
        probability = (first_size * by_first + second_size * by_second) / np.maximum(size, 1)
        unseen = np.flatnonzero(size == 0)
        probability[unseen] = self.overall(pairs.score[unseen])
        return Prediction(probability, probability)


@dataclass(frozen=True)
class Oracle(Method):
    """Oracle (Salvador et al., 2022): one calibration map per true group."""

    overall: CalibrationMap
    maps: Sequence[CalibrationMap]
    rejects_mixed_pairs: bool

    varies_by = ("attribute",)

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        overall, maps = options.maps.fit_each(pairs.score, labels, _by_group(pairs))
        return cls(overall, maps, options.protocol["oracle_mixed_pairs"] == "zero")

    def predict(self, pairs: Pairs) -> Prediction:
        groups = pairs.groups()
        choice = np.where((groups < 0) | (groups >= len(self.maps)), len(self.maps), groups)
        (probability,) = apply_each([*self.maps, self.overall], pairs.score, choice)
        if self.rejects_mixed_pairs:
            probability[groups == MIXED] = 0
        return Prediction(probability, probability)


@dataclass(frozen=True)
class Fsn(Method):
    """Fair score normalisation (Terhörst et al., 2020), as the FairCal papers run it.

    It shifts each score by its clusters' thresholds, so that one threshold suits them all.
    """

    shifts: Floats
    map: CalibrationMap

    varies_by: ClassVar[tuple[Literal["attribute", "target_fpr"], ...]] = ("target_fpr",)
    subsets: ClassVar[Callable[[Pairs], Iterable[Ints]]] = Pairs.by_cluster

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        shifts = _threshold_shifts(pairs.score, labels, cls.subsets(pairs), options)
        # With true groups, a pair in none is not shifted.
        reach = np.r_[shifts, 0] if "attribute" in cls.varies_by else shifts
        low, high = options.maps.bounds
        maps = options.maps.within((low - reach.max(), high - reach.min()))
        return cls(shifts, maps.fit(cls.shifted(pairs, shifts), labels))

    def predict(self, pairs: Pairs) -> Prediction:
        scores = self.shifted(pairs, self.shifts)
        return Prediction(scores, self.map(scores))

    @staticmethod
    def shifted(pairs: Pairs, shifts: Floats) -> Floats:
        first, second = pairs.clusters()
        return pairs.score - (shifts[first] + shifts[second]) / 2


class Gst(Fsn):
    """Group-specific thresholds: FSN with the true groups in place of clusters."""

    varies_by = ("attribute", "target_fpr")
    subsets = _by_group

    @staticmethod
    def shifted(pairs: Pairs, shifts: Floats) -> Floats:
        # A code below or past the fitted groups is clipped to one of the zeros.
        return pairs.score - np.r_[0, shifts, 0].take(pairs.groups() + np.intp(1), mode="clip")


def _threshold_shifts(
    scores: Floats, labels: Bools, subsets: Iterable[Ints], options: Options
) -> Floats:
    """How far each subset's threshold for the target lies above that of all the pairs."""
    # The papers inherit scikit-learn's old stand-in for "accept nothing": the top score plus 1.
    sentinel = options.protocol["fsn_unreachable"] == "sentinel"
    overall = nearest_threshold(scores, labels, options.target_fpr)
    if overall is None:
        overall = float(scores.max()) + (1 if sentinel else 0)
    shifts = []
    for rows in subsets:
        local = None
        if has_both_classes(labels[rows]):
            local = nearest_threshold(scores[rows], labels[rows], options.target_fpr)
            if local is None and sentinel:
                options.maps.counts["sentinel"] += 1
                local = float(scores[rows].max()) + 1
        options.maps.counts["global" if local is None else "fitted"] += 1
        shifts.append(0 if local is None else local - overall)
    return np.array(shifts, np.float64)


def nearest_threshold(scores: Floats, labels: Bools, target: float) -> float | None:
    """The lowest corner of the ROC among those whose FPR is nearest the target.

    None if that is the origin, which accepts nothing.
    """
    # A corner beyond twice the target is further from it than the origin is.
    roc = Roc.up_to(2 * target, scores, labels)
    corner = np.ones(len(roc.thresholds), bool)
    corner[2:-1] = np.diff(roc.false_accepts[1:], 2) != 0
    corner[2:-1] |= np.diff(roc.true_accepts[1:], 2) != 0
    gap = np.abs(roc.fpr[corner] - target)
    chosen = np.flatnonzero(gap == gap.min())[-1]
    return float(roc.thresholds[corner][chosen]) if chosen else None


class Choice(NamedTuple):
    method: str
    reason: str


@dataclass(frozen=True)
class Auto(ScoresAsItFits):
    """The method that a model needs, or none, chosen on the calibration people alone.

    It ranks as that method does, but on the scale of the raw scores, so that folds which chose
    differently can be measured at one threshold.
    """

    method: Method
    centres: Floats | None
    """FairCal's clusters."""
    knots: Floats | None
    """Scores of the method, and under them the raw scores that have the same FMR."""

    @classmethod
    def fit_and_score(cls, pairs: Pairs, labels: Bools, options: Options) -> tuple[Self, Floats]:
        choice = cls.trial(pairs, labels, options)
        with NOTING:
            options.notes.setdefault("trials", {})[options.fold] = choice
            trials = [trial for _, trial in sorted(options.notes["trials"].items())]
            options.notes.update(chosen=[trial.method for trial in trials], choice=explain(trials))
        return cls._fit_one(choice.method, pairs, labels, options)

    def predict(self, pairs: Pairs) -> Prediction:
        score, probability = self.method.predict(with_clusters(pairs, self.centres))
        return Prediction(_on_raw_scale(score, self.knots), probability)

    @classmethod
    def trial(cls, pairs: Pairs, labels: Bools, options: Options) -> Choice:
        """Fit every candidate on each half of the people, and judge it on the other half."""
        if pairs.images.load_embeddings is None:
            return Choice(BASELINE, "the other methods need embeddings")
        if len(labels) > MOST_PAIRS:
            random = np.random.default_rng(options.seed)
            rows = np.sort(random.choice(len(labels), MOST_PAIRS, replace=False))
            pairs, labels = pairs.take(rows), labels[rows]
        halves = []
        if has_both_classes(labels):
            halves = inner_splits(*pairs.people(), labels, 2, options.seed)
        if not (halves and all(has_both_classes(labels[test]) for _, test in halves)):
            return Choice(BASELINE, "the calibration people are too few to try the others on")
        # These maps are thrown away, so the report must not count them.
        options = replace(options, maps=replace(options.maps, counts=Counter()))
        tested = halves[0][1] | halves[1][1]
        scores = {}
        for name in CANDIDATES:
            held_out = np.empty(len(labels))
            with suppress(NotApplicable):
                for seen, test in halves:
                    fitted, _ = cls._fit_one(name, pairs.take(seen), labels[seen], options)
                    held_out[test] = fitted.predict(pairs.take(test)).score
                scores[name] = held_out[tested]
        return choose(scores, pairs.take(tested), labels[tested], options)

    @classmethod
    def _fit_one(
        cls, name: str, pairs: Pairs, labels: Bools, options: Options
    ) -> tuple[Self, Floats]:
        centres = None
        if name == "faircal":
            points = unit_length(pairs.compact().images.embeddings)
            centres = fit_centres(points, "auto", options.seed)
        pairs = with_clusters(pairs, centres)
        options = replace(options, protocol={"baseline_score": "raw"})
        method, scores = load_plugin(METHODS[name].plugin).fit_and_score(pairs, labels, options)
        knots = None if name == BASELINE else _knots(scores[~labels], pairs.score[~labels])
        return cls(method, centres, knots), _on_raw_scale(scores, knots)


def _knots(adjusted: Floats, raw: Floats) -> Floats | None:
    """Equal quantiles of two scorings of the impostors, rising strictly in both."""
    levels = 1 - np.geomspace(1, min(IMPOSTORS_PAST_LAST_KNOT / len(raw), 0.5), KNOTS)
    knots = np.array([np.quantile(adjusted, levels), np.quantile(raw, levels)], np.float64)
    for row in range(2):
        knots = knots[:, np.unique(knots[row], return_index=True)[1]]
    return knots if knots.shape[1] > 1 else None


def _on_raw_scale(scores: Floats, knots: Floats | None) -> Floats:
    if knots is None:
        return scores
    adjusted, raw = knots
    beyond = scores - scores.clip(adjusted[0], adjusted[-1])
    return np.interp(scores, adjusted, raw) + beyond * (np.ptp(raw) / np.ptp(adjusted))


class _Measure(NamedTuple):
    """An error that `auto` judges by: each method's, by replicate of a bootstrap."""

    title: str
    if_worse: str
    least_gain: float
    by_method: dict[str, Floats]


def choose(scores: Mapping[str, Floats], pairs: Pairs, labels: Bools, options: Options) -> Choice:
    """The method to take, from each one's held-out scores.

    It is the most accurate of those that are clearly better than the baseline in FNMR or in some
    attribute's AAD, and clearly worse in none of them.
    """
    fmr = min(max(options.target_fpr, FALSE_MATCHES / int((~labels).sum())), 0.1)
    measures = list(_measures(scores, pairs, labels, fmr, options.seed))
    price = "and made no attribute clearly worse" if measures[1:] else "with no groups to check"
    passed, vetoes = [], []
    for method in (name for name in scores if name != BASELINE):
        gains, harms = [], []
        for title, if_worse, least_gain, by_method in measures:
            before, after = by_method[BASELINE], by_method[method]
            falls = before - after
            resampled = falls[1:][np.isfinite(falls[1:])]
            chance = STANDARD_ERRORS * resampled.std() if len(resampled) > 1 else np.inf
            if falls[0] > chance + least_gain:
                gains.append(f"{title} from {before[0]:.2%} to {after[0]:.2%}")
            if falls[0] < -chance:
                harms.append(if_worse)
        if gains and harms:
            vetoes.append(f"{METHODS[method].title} was clearly {' and '.join(harms)}")
        elif gains:
            reason = f"on held-out calibration people it lowered {' and '.join(gains)}, {price}"
            passed.append(Choice(method, reason))
    if passed:
        return min(passed, key=lambda choice: measures[0].by_method[choice.method][0])
    if vetoes:
        return Choice(BASELINE, f"every clear gain had a price ({'; '.join(vetoes)})")
    return Choice(BASELINE, "no other method was clearly better on held-out calibration people")


def _measures(
    scores: Mapping[str, Floats], pairs: Pairs, labels: Bools, fmr: float, seed: int
) -> Iterator[_Measure]:
    """The FNMR, and then each attribute's AAD, over one bootstrap of the people."""
    bootstrap = Bootstrap(*pairs.people(), labels, seed)
    everybody = {"": bootstrap.grouping(np.zeros(len(labels), np.int16), 1)}
    fnmrs = {m: bootstrap.rates(scores[m], fmr, everybody)[""].fnmr[:, -1] for m in scores}
    title = f"the FNMR at an FMR of {100 * fmr:.2g}%"
    yield _Measure(title, "less accurate", LEAST_FNMR_GAIN, fnmrs)
    for attribute, codes in pairs.images.attributes.items():
        group = shared_group(codes[pairs.first], codes[pairs.second])
        large = np.flatnonzero(np.bincount(group[~labels & (group >= 0)]) >= IMPOSTORS_IN_GROUP)
        if len(large) < 2:
            continue
        place = np.where(np.isin(group, large), np.searchsorted(large, group), -1)
        groups, aads = {"": bootstrap.grouping(place, len(large))}, {}
        for method, held_out in scores.items():
            fmrs = bootstrap.rates(held_out, max(fmr, AAD_FMR), groups)[""].fmr[:, :-1]
            lacks_a_group = np.isnan(fmrs).any(axis=1)
            aads[method] = np.where(lacks_a_group, np.nan, mean_absolute_deviation(fmrs))
        title = f"the AAD of the FMR by {attribute}"
        yield _Measure(title, f"less even by {attribute}", LEAST_AAD_GAIN, aads)


def explain(choices: Sequence[Choice]) -> str:
    """One sentence for the choices of all the folds, with the reason of the commonest."""
    (method, count), *others = Counter(choice.method for choice in choices).most_common()
    reason = next(choice.reason for choice in choices if choice.method == method)
    if others:
        rest = " and ".join(f"{_deed(other)} in {times}" for other, times in others)
        folds = f"in {count} of {len(choices)} folds"
        return f"Auto {_deed(method)} {folds} (in the first of them, {reason}), and {rest}."
    folds = f" in all {count} folds" if count > 1 else ""
    why = ", as" if len(set(choices)) == 1 else "; in the first,"
    return f"Auto {_deed(method)}{folds}{why} {reason}."


def _deed(method: str) -> str:
    return "kept the baseline" if method == BASELINE else f"chose {METHODS[method].title}"
