"""The method that a model needs, or none, chosen on the calibration pairs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from faceparity.arrays import Bools, Floats, unit_length
from faceparity.calibration.clustering import Clustering, fit_clusters, nearest_centre
from faceparity.calibration.cohort import WhitenedCohortCal
from faceparity.calibration.erasure import Erase
from faceparity.calibration.method import Method, NotApplicable, Options, Pairs
from faceparity.calibration.methods import Baseline, FairCal
from faceparity.config.registry import METHODS
from faceparity.data.splits import inner_splits
from faceparity.metrics.bootstrap import Bootstrap
from faceparity.metrics.pairs import has_both_classes, shared_group
from faceparity.metrics.predictions import Prediction

# The rule by which `auto` takes a method or keeps the baseline, and the words for its choice.

BASELINE = "baseline"
STANDARD_ERRORS = 2
LEAST_FNMR_GAIN, LEAST_AAD_GAIN = 0.005, 0.001
"""What must be left of a gain once chance is taken off, for it to be worth a new method."""
FALSE_MATCHES = 20
"""The FNMR is read at a laxer FMR than the target if that is needed to see this many."""
AAD_FMR = 0.01
IMPOSTORS_IN_GROUP = 200
"""A smaller group's FMR would add only noise to the AAD."""


@dataclass(frozen=True)
class Choice:
    method: str
    reason: str


class Change(NamedTuple):
    """Of an error measure, from the baseline to a method."""

    before: float
    after: float
    chance: float

    @classmethod
    def of(cls, before: Floats, after: Floats) -> "Change":
        """From the two measures in each replicate of a bootstrap."""
        differences = (after - before)[1:]
        differences = differences[np.isfinite(differences)]
        spread = differences.std() if len(differences) > 1 else np.inf
        return cls(float(before[0]), float(after[0]), STANDARD_ERRORS * float(spread))

    def is_better(self, least: float) -> bool:
        return self.before - self.after > self.chance + least

    def is_worse(self) -> bool:
        return self.after - self.before > self.chance

    def __str__(self) -> str:
        return f"from {100 * self.before:.2f}% to {100 * self.after:.2f}%"


def choose(
    scores: Mapping[str, Floats], pairs: Pairs, labels: Bools, target_fmr: float, seed: int
) -> Choice:
    """From each method's held-out scores: the most accurate of those that are clearly better than
    the baseline in FNMR or in some attribute's AAD, and clearly worse in none of them."""
    fmr = min(max(target_fmr, FALSE_MATCHES / int((~labels).sum())), 0.1)
    fnmrs, aads = _replicates(scores, pairs, labels, fmr, seed)
    passed, vetoes = [], []
    for method in (name for name in scores if name != BASELINE):
        fnmr = Change.of(fnmrs[BASELINE], fnmrs[method])
        gaps = {name: Change.of(aad, aads[method][name]) for name, aad in aads[BASELINE].items()}
        gains = [
            f"the AAD of the FMR by {name} {gap}"
            for name, gap in gaps.items()
            if gap.is_better(LEAST_AAD_GAIN)
        ]
        if fnmr.is_better(LEAST_FNMR_GAIN):
            gains.insert(0, f"the FNMR at an FMR of {100 * fmr:.2g}% {fnmr}")
        harms = [f"less even by {name}" for name, gap in gaps.items() if gap.is_worse()]
        harms += ["less accurate"] if fnmr.is_worse() else []
        if gains and harms:
            vetoes.append(f"{METHODS[method].title} was clearly {' and '.join(harms)}")
        elif gains:
            reason = f"on held-out calibration people it lowered {' and '.join(gains)}"
            reason += (
                ", and made no attribute clearly worse" if gaps else ", with no groups to check"
            )
            passed.append((fnmr.after, Choice(method, reason)))
    if passed:
        return min(passed, key=lambda entry: entry[0])[1]
    if vetoes:
        return Choice(BASELINE, f"every clear gain had a price ({'; '.join(vetoes)})")
    return Choice(BASELINE, "no other method was clearly better on held-out calibration people")


def _replicates(
    scores: Mapping[str, Floats], pairs: Pairs, labels: Bools, fmr: float, seed: int
) -> tuple[dict[str, Floats], dict[str, dict[str, Floats]]]:
    """Each method's FNMR, and its AAD by attribute, over one bootstrap of the people."""
    bootstrap = Bootstrap(*pairs.people(), labels, seed)
    everybody, groupings = {"": bootstrap.grouping(np.zeros(len(labels), np.int16), 1)}, {}
    for name, codes in pairs.images.attributes.items():
        group = shared_group(codes[pairs.first], codes[pairs.second])
        large = np.flatnonzero(np.bincount(group[~labels & (group >= 0)]) >= IMPOSTORS_IN_GROUP)
        if len(large) > 1:
            place = np.where(np.isin(group, large), np.searchsorted(large, group), -1)
            groupings[name] = bootstrap.grouping(place, len(large))
    fnmrs, aads = {}, {}
    for method, own in scores.items():
        fnmrs[method] = bootstrap.rates(own, fmr, everybody)[""].fnmr[:, -1]
        rates = bootstrap.rates(own, max(fmr, AAD_FMR), groupings) if groupings else {}
        aads[method] = {name: _aad(found.fmr[:, :-1]) for name, found in rates.items()}
    return fnmrs, aads


def _aad(rates: Floats) -> Floats:
    return np.abs(rates - rates.mean(axis=1, keepdims=True)).mean(axis=1)


def explain(choices: Sequence[Choice]) -> str:
    """One sentence for the choices of all the folds, with the reason of the commonest."""
    counts = Counter(choice.method for choice in choices).most_common()
    fold = next(n for n, choice in enumerate(choices) if choice.method == counts[0][0])
    deeds = [
        "kept the baseline" if method == BASELINE else f"chose {METHODS[method].title}"
        for method, _ in counts
    ]
    reason = choices[fold].reason
    if len(choices) == 1:
        return f"Auto {deeds[0]}, as {reason}."
    if len({choice.reason for choice in choices}) == 1:
        return f"Auto {deeds[0]} in all {len(choices)} folds, as {reason}."
    if len(counts) == 1:
        return f"Auto {deeds[0]} in all {len(choices)} folds; in the first, {reason}."
    others = " and ".join(
        f"{deed} in {n}" for deed, (_, n) in zip(deeds[1:], counts[1:], strict=True)
    )
    return (
        f"Auto {deeds[0]} in {counts[0][1]} of {len(choices)} folds (in the first of them, "
        f"{reason}), and {others}."
    )


# The method that a model needs, or none, chosen on the calibration people alone.

CANDIDATES: dict[str, type[Method]] = {
    BASELINE: Baseline,
    "erase": Erase,
    "faircal": FairCal,
    "cohortcal": WhitenedCohortCal,
}
MOST_PAIRS = 500_000
"""The trial draws this many, if there are more. The chosen method is fitted on all."""
KNOTS, IMPOSTORS_PAST_LAST_KNOT = 40, 5


@dataclass(frozen=True)
class Auto(Method):
    """Gives the chosen method's ranking on the scale of the raw scores, so that folds which chose
    differently can be measured at one threshold."""

    name: str
    method: Method
    centres: Floats | None
    """FairCal's clusters."""
    knots: Floats | None
    """Scores of the method, and under them the raw scores that have the same FMR."""

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        options = replace(options, protocol={"baseline_score": "raw"})
        choice = cls._trial(pairs, labels, options)
        trials = options.notes.setdefault("trials", [])
        trials.append(asdict(choice))
        options.notes["chosen"] = [trial["method"] for trial in trials]
        options.notes["choice"] = explain([Choice(**trial) for trial in trials])
        return cls._fit_one(choice.method, pairs, labels, options)

    @classmethod
    def _trial(cls, pairs: Pairs, labels: Bools, options: Options) -> Choice:
        """Fit every candidate on each half of the people, and judge it on the other half."""
        if pairs.images.load_embeddings is None:
            return Choice(BASELINE, "the other methods need embeddings")
        if len(labels) > MOST_PAIRS:
            rows = np.random.default_rng(options.seed).choice(len(labels), MOST_PAIRS, False)
            pairs, labels = pairs.take(np.sort(rows)), labels[np.sort(rows)]
        too_few = Choice(BASELINE, "the calibration people are too few to try the others on")
        if not has_both_classes(labels):
            return too_few
        halves = inner_splits(*pairs.people(), labels, 2, options.seed)
        if not all(has_both_classes(labels[test]) for _, test in halves):
            return too_few
        # These maps are thrown away, so the report must not count them.
        options = replace(options, maps=replace(options.maps, counts=Counter()))
        tested, scores = halves[0][1] | halves[1][1], {}
        for name in CANDIDATES:
            found = np.empty(len(labels))
            with suppress(NotApplicable):
                for seen, test in halves:
                    fitted = cls._fit_one(name, pairs.take(seen), labels[seen], options)
                    found[test] = fitted.predict(pairs.take(test)).score
                scores[name] = found[tested]
        return choose(scores, pairs.take(tested), labels[tested], options.target_fpr, options.seed)

    @classmethod
    def _fit_one(cls, name: str, pairs: Pairs, labels: Bools, options: Options) -> Self:
        centres = None
        if name == "faircal":
            points = unit_length(pairs.images.embeddings[pairs.distinct_images()])
            centres = fit_clusters(points, Clustering("kmeans", "auto", options.seed, True))[0]
        pairs = _clustered(pairs, centres)
        method = CANDIDATES[name].fit(pairs, labels, options)
        if name == BASELINE:
            return cls(name, method, None, None)
        impostors = pairs.take(~labels)
        return cls(name, method, centres, _knots(method.predict(impostors).score, impostors.score))

    def predict(self, pairs: Pairs) -> Prediction:
        score, probability = self.method.predict(_clustered(pairs, self.centres))
        if self.knots is not None:
            own, raw = self.knots
            beyond = score - score.clip(own[0], own[-1])
            score = np.interp(score, own, raw) + beyond * (np.ptp(raw) / np.ptp(own))
        return Prediction(score, probability)


def _clustered(pairs: Pairs, centres: Floats | None) -> Pairs:
    if centres is None:
        return pairs
    cluster = nearest_centre(unit_length(pairs.images.embeddings), centres)
    return replace(pairs, images=replace(pairs.images, cluster=cluster, clusters=len(centres)))


def _knots(own: Floats, raw: Floats) -> Floats | None:
    """Equal quantiles of two scorings of the impostors, rising strictly in both."""
    levels = 1 - np.geomspace(1, min(IMPOSTORS_PAST_LAST_KNOT / len(own), 0.5), KNOTS)
    knots = np.array([np.quantile(own, levels), np.quantile(raw, levels)], np.float64)
    for row in range(2):
        knots = knots[:, np.unique(knots[row], return_index=True)[1]]
    return knots if knots.shape[1] > 1 else None
