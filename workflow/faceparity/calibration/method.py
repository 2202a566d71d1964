"""What a calibration method must do, and the loop that cross-validates one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints, members_of
from faceparity.calibration.maps import MapFitter, range_of
from faceparity.data.splits import has_one_fold, splits
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import GROUP, attributes_of, group_names, pair_groups
from faceparity.metrics.predictions import TARGETS, HeldOut, Prediction, Variant
from faceparity.metrics.thresholds import OPERATING_POINTS, operating_thresholds
from faceparity.runtime import Progress

# What a calibration method is given, and what it must do.


class NotApplicable(Exception):
    """The data lacks something that the method needs. The message says what."""


@dataclass(frozen=True)
class Images:
    """What is known of each image. `None` means that the data does not have it."""

    load_embeddings: Callable[[], Floats] | None = None
    identity: Ints | None = None
    """Only the calibration people's images share a code."""
    group: Ints | None = None
    cluster: Ints | None = None
    clusters: int = 0
    """How many clusters there are, if more than `cluster` shows."""
    attributes: Mapping[str, Ints] = field(default_factory=dict)
    """The groups under every attribute, where `group` has those of one."""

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
    """A group's index, or `columns.UNKNOWN` or `columns.MIXED`."""

    def take(self, rows: Bools | Ints) -> Self:
        """The pairs at `rows`, which is a mask or a list of positions."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        group = None if self.group is None else self.group[rows]
        return replace(
            self,
            first=self.first[rows],
            second=self.second[rows],
            score=self.score[rows],
            group=group,
        )

    def distinct_images(self) -> Ints:
        """The rows of `images` that any pair uses."""
        is_used = np.zeros(max(self.first.max(initial=0), self.second.max(initial=0)) + 1, bool)
        is_used[self.first] = is_used[self.second] = True
        return np.flatnonzero(is_used)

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
        members = members_of(
            np.r_[first, second[across]],
            max(self.images.clusters, int(self.images.cluster.max()) + 1),
        )
        return [rows.take(positions).astype(np.intp) for positions in members]


@dataclass(frozen=True)
class Options:
    """What `Method.fit` is given beside the pairs."""

    maps: MapFitter = field(default_factory=MapFitter)
    protocol: Mapping[str, Any] = field(default_factory=dict)
    """The protocol's settings that the method's registry entry names."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The method's own settings."""
    target_fpr: float = TARGETS[0]
    seed: int = 0
    device: str = "auto"
    notes: dict[str, Any] = field(default_factory=dict)
    """Where a method records facts for the report, such as the device it ran on."""


class Method:
    """Fitted on calibration pairs; predicts for any pairs."""

    varies_by: ClassVar[tuple[Literal["attribute", "target_fpr"], ...]] = ()
    """The method is fitted again for each attribute, each target, or both."""

    works_unfitted: ClassVar[bool] = False
    """Whether its score is the raw one, which can be measured with nothing to fit on."""

    @classmethod
    def targets(cls, options: Options) -> tuple[float, ...]:
        """The target FPRs to fit for, given `options`, if the method varies by target."""
        return TARGETS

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


# The one loop that fits a method on the calibration folds and predicts the test fold.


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
