"""The method that a model needs, or none, chosen on the calibration people alone."""

from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from faceparity.arrays import Bools, Floats
from faceparity.calibration.choice import BASELINE, Choice, choose, explain
from faceparity.calibration.clustering import Clustering, fit_clusters
from faceparity.calibration.kmeans import nearest_centre
from faceparity.calibration.maps import has_both_classes
from faceparity.calibration.method import Method, NotApplicable, Options, Pairs
from faceparity.calibration.methods.baseline import Baseline
from faceparity.calibration.methods.cohortcal import WhitenedCohortCal
from faceparity.calibration.methods.erase import Erase
from faceparity.calibration.methods.faircal import FairCal
from faceparity.calibration.splits import inner_splits
from faceparity.metrics.predictions import Prediction
from faceparity.metrics.similarity import unit_length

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
