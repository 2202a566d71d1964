"""What a calibration method must do, and the loop that cross-validates one."""

from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from pathlib import Path
from threading import Event
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints, members_of
from faceparity.calibration.maps import MapFitter, range_of
from faceparity.data.splits import Split, has_one_fold, splits
from faceparity.errors import FaceparityError
from faceparity.metrics import predictions
from faceparity.metrics.pairs import GROUP, ScoredPairs
from faceparity.metrics.predictions import Prediction, Predictions, Variant
from faceparity.runtime import Progress
from faceparity.storage import read_notes, read_table, write_table


class NotApplicable(Exception):
    """The data lacks something that the method needs. The message says what."""


@dataclass(frozen=True)
class Images:
    """What is known of each image. `None` means that the data does not have it."""

    load_embeddings: Callable[[], Floats] | None = None
    identity: Ints | None = None
    """Only the calibration people's images share a code."""
    cluster: Ints | None = None
    clusters: int = 0
    """How many clusters there are, if more than `cluster` shows."""
    attributes: Mapping[str, Ints] = field(default_factory=dict)
    """The groups under every attribute, the main one first."""

    @property
    def embeddings(self) -> Floats:
        if self.load_embeddings is None:
            raise NotApplicable("it needs embeddings")
        return self.load_embeddings()


@dataclass(frozen=True)
class Pairs:
    """Pairs without their labels. `first` and `second` are rows of `images`."""

    images: Images
    first: Ints
    second: Ints
    score: Floats
    group: Ints | None = None
    """A group's index, or -1 if it is unknown, or -2 if the two sides differ."""

    def take(self, rows: Bools | Ints) -> Self:
        """The pairs at `rows`, which is a mask or a list of positions."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        group = None if self.group is None else self.group[rows]
        return type(self)(self.images, self.first[rows], self.second[rows], self.score[rows], group)

    def distinct_images(self) -> Ints:
        """The rows of `images` that any pair uses."""
        is_used = np.zeros(max(self.first.max(initial=0), self.second.max(initial=0)) + 1, bool)
        is_used[self.first] = is_used[self.second] = True
        return np.flatnonzero(is_used)

    def compact(self, rows: Ints | None = None) -> Self:
        """The same pairs, with only these `rows` of the images or, by default, those in use."""
        known, kept = self.images, self.distinct_images() if rows is None else rows
        columns = {"identity": known.identity, "cluster": known.cluster}
        fewer: dict[str, Any] = {name: c[kept] for name, c in columns.items() if c is not None}
        fewer["attributes"] = {name: codes[kept] for name, codes in known.attributes.items()}
        images = replace(known, load_embeddings=cache(lambda: known.embeddings[kept]), **fewer)
        place = np.zeros(len(known.embeddings), self.first.dtype)
        place[kept] = np.arange(len(kept))
        return replace(self, images=images, first=place[self.first], second=place[self.second])

    def people(self) -> tuple[Ints, Ints]:
        """The two people of each pair, or its images where the people are not known."""
        identity = self.images.identity
        if identity is None:
            return self.first, self.second
        return identity[self.first], identity[self.second]

    def groups(self) -> Ints:
        """Each pair's group. Raises `NotApplicable` without an attribute."""
        if self.group is None:
            raise NotApplicable("it needs an attribute")
        return self.group

    def clusters(self) -> tuple[Ints, Ints]:
        """The clusters of the first images, and of the second."""
        if self.images.cluster is None:
            raise NotApplicable("it needs embeddings or given clusters")
        return self.images.cluster.take(self.first), self.images.cluster.take(self.second)

    def by_cluster(self) -> list[Ints]:
        """For each cluster, the pairs with an image in it: once, even if both are."""
        first, second = self.clusters()
        assert self.images.cluster is not None
        across = np.flatnonzero(first != second)
        rows = np.concatenate([np.arange(len(first)), across], dtype=np.int32)
        count = max(self.images.clusters, int(self.images.cluster.max()) + 1)
        members = members_of(np.r_[first, second[across]], count)
        return [rows.take(positions).astype(np.intp) for positions in members]


@dataclass(frozen=True)
class Options:
    """What `Method.fit` is given beside the pairs."""

    maps: MapFitter = field(default_factory=MapFitter)
    protocol: Mapping[str, Any] = field(default_factory=dict)
    """The protocol's settings that the method's registry entry names."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The method's own settings."""
    target_fpr: float = predictions.TARGETS[0]
    seed: int = 0
    device: str = "auto"
    fold: int = 0
    """The test fold. Fits for several may run side by side, and share the `notes`."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Where a method records facts for the report, such as the device it ran on."""
    cancelled: Event = field(default_factory=Event)
    """Set when the result is no longer wanted. Ctrl-C does not reach a fit on another thread."""


class Method:
    """Fitted on calibration pairs; predicts for any pairs."""

    varies_by: ClassVar[tuple[Literal["attribute", "target_fpr"], ...]] = ()
    """The method is fitted again for each attribute, each target, or both."""

    works_unfitted: ClassVar[bool] = False
    """Whether its score is the raw one, which can be measured with nothing to fit on."""

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        """A fitted method. Raise `NotApplicable` if the data lacks what it needs.

        Args:
            pairs: The calibration pairs.
            labels: For each pair, whether it is genuine.
            options: The method's settings, and the protocol's.
        """
        raise NotImplementedError

    def predict(self, pairs: Pairs) -> Prediction:
        """A score and a probability for each of `pairs`."""
        raise NotImplementedError

    @classmethod
    def fit_and_score(cls, pairs: Pairs, labels: Bools, options: Options) -> tuple[Self, Floats]:
        """The fitted method, and its scores for the pairs that it was fitted on."""
        fitted = cls.fit(pairs, labels, options)
        return fitted, fitted.predict(pairs).score


class ScoresAsItFits(Method):
    """A method that defines `fit_and_score`, as scoring the pairs again would be costly."""

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        return cls.fit_and_score(pairs, labels, options)[0]


def without_labels(scored: ScoredPairs, vectors: Floats | None = None) -> Pairs:
    """The scored pairs as a method sees them, with the groups of the main attribute."""
    attributes = {
        name: pd.Index(scored.groups[name][1]).get_indexer(scored.images[GROUP + name])
        for name in scored.attributes
    }
    identity = scored.images.identity
    people = identity.factorize()[0] if identity.notna().all() else None
    images = Images(None if vectors is None else lambda: vectors, people, attributes=attributes)
    first, second = (scored.pairs[side].to_numpy() for side in ("first", "second"))
    group = scored.groups[scored.attributes[0]][0] if attributes else None
    return Pairs(images, first, second, scored.scores, group)


class _Fold(NamedTuple):
    """What one fit leaves: its test pairs' predictions, its thresholds and its counts of maps."""

    score: Floats
    probability: Floats
    thresholds: dict[str, float]
    maps: dict[str, int]


def cross_validate(
    method: type[Method],
    scored: ScoredPairs,
    options: Options,
    vectors: Floats | None = None,
    clusters: Mapping[int, Ints] | None = None,
    threads: int = 1,
    finished: Path | None = None,
) -> Predictions:
    """Fit a method on each fold's calibration pairs, and predict its test pairs.

    A method never sees a test pair while it is fitted, nor a label while it predicts.

    Args:
        clusters: Each image's cluster, by test fold.
        threads: How many fits run side by side.
        finished: A folder that keeps each finished fit, which is then not repeated. The caller
            must name it after all that decides the predictions.
    """
    if has_one_fold(scored.pairs):
        return _uncalibrated(method, scored)
    labels, tested = scored.labels, scored.pairs.tested.to_numpy()
    variants, folds = _variants(method, scored, options), list(splits(scored.pairs))
    pairs, cancelled = without_labels(scored, vectors), Event()
    if vectors is not None and not (is_kept := vectors.any(axis=1)).all():
        # A lost image is stored as zeros, which a method would take for a face. No fold has one.
        pairs = pairs.compact(np.flatnonzero(is_kept))
        clusters = clusters and {fold: cluster[is_kept] for fold, cluster in clusters.items()}

    def fit_fold(variant: Variant, split: Split) -> _Fold:
        file = finished / f"{variants.index(variant)}-{split.fold}.parquet" if finished else None
        if file and file.exists():
            table = read_table(file)
            return _Fold(table.score.to_numpy(), table.probability.to_numpy(), **read_notes(file))
        group = scored.groups[variant.attribute][0] if variant.attribute else pairs.group
        seen, test = _divided(replace(pairs, group=group), split, clusters)
        known = labels.compress(split.calibration)
        bounds = options.maps.bounds if scored.cosines else range_of(seen.score)
        maps = replace(options.maps, bounds=bounds, counts=Counter())
        target = variant.target_fpr or options.target_fpr
        own = replace(options, maps=maps, target_fpr=target, fold=split.fold, cancelled=cancelled)
        fitted, scores = method.fit_and_score(seen, known, own)
        thresholds = predictions.operating_thresholds(scores, known)
        score, probability = fitted.predict(test)
        if file:
            table = pd.DataFrame({"score": score, "probability": probability})
            write_table(file, table, thresholds=thresholds, maps=maps.counts)
        return _Fold(score, probability, thresholds, maps.counts)

    results, pool = Predictions({}, {}), ThreadPoolExecutor(threads)
    progress = Progress(len(variants) * len(folds), f"folds of {method.__name__}")
    each: Any = pool.map if threads > 1 else map
    try:
        fits = each(lambda task: fit_fold(*task), product(variants, folds))
        for variant in variants:
            score, probability = np.full(len(labels), np.nan), np.full(len(labels), np.nan)
            for split, fold in zip(folds, fits, strict=False):
                score[split.test], probability[split.test] = fold.score, fold.probability
                results.thresholds[variant, split.fold] = fold.thresholds
                options.maps.counts.update(fold.maps)
                progress.advance()
            if not tested.all():
                score, probability = score[tested], probability[tested]
            if not (((probability >= 0) & (probability <= 1)).all() and np.isfinite(score).all()):
                wrong = "a score that is not finite or a probability outside [0, 1]"
                raise FaceparityError(f"{method.__name__} gave {wrong}.")
            score = _held_once(score, probability, pairs)
            results.variants[variant] = Prediction(score, probability)
    finally:
        cancelled.set()  # after an error or Ctrl-C, the fits in progress must stop
        pool.shutdown(cancel_futures=True)
    return results


def _divided(pairs: Pairs, split: Split, clusters: Mapping[int, Ints] | None) -> list[Pairs]:
    """The calibration pairs and the test pairs. Each image of someone outside the first gets an
    identity of its own, since two equal ones would give away a test pair's label."""
    seen, identity = pairs.take(split.calibration), pairs.images.identity
    if identity is not None:
        is_known = np.isin(identity, identity[seen.distinct_images()])
        identity = np.where(is_known, identity, identity.max() + 1 + np.arange(len(identity)))
    cluster = clusters[split.fold] if clusters else None
    images = replace(pairs.images, cluster=cluster, identity=identity)
    return [replace(part, images=images) for part in (seen, pairs.take(split.test))]


def _held_once(score: Floats, probability: Floats, pairs: Pairs) -> Floats:
    """Many methods rank by their probability or by the raw score, and a copy is large."""
    for other in (probability, pairs.score):
        if other.dtype == score.dtype and np.array_equal(other, score):
            return other
    return score


def _variants(method: type[Method], scored: ScoredPairs, options: Options) -> list[Variant]:
    attributes = scored.attributes if "attribute" in method.varies_by else [None]
    # The papers' FSN is fitted for the first target alone.
    count = 1 if options.protocol.get("fsn_target") == "fixed" else None
    targets = predictions.TARGETS[:count] if "target_fpr" in method.varies_by else [None]
    if not attributes:
        raise NotApplicable("it needs an attribute")
    return [Variant(attribute, target) for attribute in attributes for target in targets]


def _uncalibrated(method: type[Method], scored: ScoredPairs) -> Predictions:
    """With one fold, only the raw scores can be ranked. They have no probability or threshold."""
    if not method.works_unfitted:
        raise NotApplicable("it needs two or more folds")
    raw = Prediction(scored.scores, np.full(len(scored.pairs), np.nan))
    fold = int(scored.pairs.fold.iloc[0])
    unknown = dict.fromkeys(predictions.OPERATING_POINTS, np.nan)
    return Predictions({Variant(): raw}, {(Variant(), fold): unknown})
