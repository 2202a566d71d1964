"""What a calibration method is given, and what it must do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from faceparity.arrays import Bools, Floats, Ints
from faceparity.calibration.maps import MapFitter, members_of
from faceparity.metrics.predictions import TARGETS, Prediction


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
