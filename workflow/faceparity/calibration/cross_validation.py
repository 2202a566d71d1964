"""The one loop that fits a method on the calibration folds and predicts the test fold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from faceparity.arrays import Floats, Ints
from faceparity.calibration.beta import range_of
from faceparity.calibration.method import Images, Method, NotApplicable, Options, Pairs
from faceparity.calibration.splits import has_one_fold, splits
from faceparity.errors import FaceparityError
from faceparity.metrics.predictions import HeldOut, Prediction, Variant
from faceparity.metrics.thresholds import OPERATING_POINTS, operating_thresholds
from faceparity.progress import Progress
from faceparity.store.columns import GROUP, attributes_of, group_names, pair_groups


@dataclass(frozen=True)
class Comparisons:
    """Scored pairs, and what is known of their images."""

    scored: pd.DataFrame
    images: pd.DataFrame
    load_embeddings: Callable[[], Floats] | None = None
    clusters: Mapping[int, Ints] = field(default_factory=dict)
    """Each image's cluster, by test fold."""
    cosines: bool = True
    """Other scores take their range from the calibration pairs."""

    def pairs(self, attribute: str | None = None) -> Pairs:
        """All the pairs, with the groups of this attribute or else of the main one."""
        attribute = attribute or next(iter(attributes_of(self.scored)), None)
        pair_group = pair_groups(self.scored, attribute)[0] if attribute else None
        groups = {
            name: pd.Index(group_names(self.scored, name)).get_indexer(self.images[GROUP + name])
            for name in attributes_of(self.scored)
        }
        identity = self.images.identity
        people = identity.factorize()[0] if identity.notna().all() else None
        first, second, score = (self.scored[c].to_numpy() for c in ("first", "second", "score"))
        images = Images(
            self.load_embeddings, people, groups.get(attribute or ""), attributes=groups
        )
        return Pairs(images, first, second, score, pair_group)


def cross_validate(method: type[Method], data: Comparisons, options: Options) -> HeldOut:
    """A method never sees a test pair while it is fitted, nor a label while it predicts."""
    if has_one_fold(data.scored):
        return _uncalibrated(method, data.scored)
    labels, tested = data.scored.label.to_numpy(), data.scored.tested.to_numpy()
    held_out, variants = HeldOut({}, {}), _variants(method, data, options)
    progress = Progress(len(variants) * data.scored.fold[tested].nunique(), "folds")
    identities: dict[int, Ints | None] = {}
    for variant in variants:
        pairs = data.pairs(variant.attribute)
        fitting = replace(options, target_fpr=variant.target_fpr or options.target_fpr)
        score, probability = np.full(len(labels), np.nan), np.full(len(labels), np.nan)
        for fold, calibration, test in splits(data.scored):
            seen, known = pairs.take(calibration), labels.compress(calibration)
            if fold not in identities:
                identities[fold] = _known_identities(seen)
            images = replace(
                pairs.images, cluster=data.clusters.get(fold), identity=identities[fold]
            )
            seen = replace(seen, images=images)
            if not data.cosines:
                fitting = replace(fitting, maps=replace(options.maps, bounds=range_of(seen.score)))
            fitted = method.fit(seen, known, fitting)
            rows = np.flatnonzero(test)
            score[rows], probability[rows] = fitted.predict(
                replace(pairs.take(rows), images=images)
            )
            held_out.thresholds[variant, fold] = operating_thresholds(
                fitted.predict(seen).score, known
            )
            del seen  # before the next fold's pairs are taken
            progress.advance()
        if not tested.all():
            score, probability = score[tested], probability[tested]
        if not (((probability >= 0) & (probability <= 1)).all() and np.isfinite(score).all()):
            raise FaceparityError(
                f"{method.__name__} gave a score that is not finite or a probability outside [0, "
                "1]."
            )
        held_out.predictions[variant] = Prediction(
            _held_once(score, probability, pairs), probability
        )
    return held_out


def _held_once(score: Floats, probability: Floats, pairs: Pairs) -> Floats:
    """Many methods rank by their probability or by the raw score, and a copy is large."""
    for other in (probability, pairs.score):
        if other.dtype == score.dtype and np.array_equal(other, score):
            return other
    return score


def _known_identities(seen: Pairs) -> Ints | None:
    """Each image of someone outside these pairs gets a code of its own, since two equal codes
    would give away a test pair's label."""
    identity = seen.images.identity
    if identity is None:
        return None
    is_known = np.isin(identity, identity[seen.distinct_images()])
    return np.where(is_known, identity, identity.max() + 1 + np.arange(len(identity)))


def _variants(method: type[Method], data: Comparisons, options: Options) -> list[Variant]:
    attributes: Sequence[str | None] = (
        attributes_of(data.scored) if "attribute" in method.varies_by else [None]
    )
    targets = method.targets(options) if "target_fpr" in method.varies_by else [None]
    if not attributes:
        raise NotApplicable("it needs an attribute")
    return [Variant(attribute, target) for attribute in attributes for target in targets]


def _uncalibrated(method: type[Method], scored: pd.DataFrame) -> HeldOut:
    """With one fold, only the raw scores can be ranked. They have no probability or threshold."""
    if not method.works_unfitted:
        raise NotApplicable("it needs two or more folds")
    scores, fold = scored.score.to_numpy(), int(scored.fold.iloc[0])
    unknown = dict.fromkeys(OPERATING_POINTS, np.nan)
    return HeldOut(
        {Variant(): Prediction(scores, np.full(len(scores), np.nan))}, {(Variant(), fold): unknown}
    )
