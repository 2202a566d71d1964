"""What becomes of each row, image and person of a data set under one model."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd
import scipy

from faceparity.arrays import Bools, Floats, Ints, exact_cosines, unit_length
from faceparity.config.studies import Scoring
from faceparity.data.dataset import DROPPED, SIDE, Dataset, Embeddings
from faceparity.data.splits import images_in
from faceparity.metrics.pairs import SCORE, ScoredPairs, components, couple_keys

UNUSUAL_SIZE = "not of the usual size"
EXCLUDED = "identity excluded by the protocol"
REVIEWED = "dropped by the review"
FAILED = "failed comparison"
PLACEHOLDER = "embedding shared by several people"
NO_FAILURES = ("", EXCLUDED, UNUSUAL_SIZE, REVIEWED)
"""The reasons to lose a pair that are no fault of the model's."""
EXCLUDED_RFW_FOLDERS = ("African/m.0gc2xf9/", "African/m.05xpnv/", "Asian/m.0z08d8y/")
ROUNDING = 4.5e-3
"""Between two unit vectors that are one embedding: a cosine of 0.99999."""
PROJECTIONS = NEIGHBOURS = 8
FAR_GAP, FAR_STEPS, MOST_MARKERS, FEW_VALUES = 0.3, 3, 3, 10


class State(IntEnum):
    """A person has the first state that any of their images has."""

    COUNTED = 0
    NO_GROUP = 1
    """Counted overall, but in no group of some attribute."""
    FAILED = 2
    COPY = 3
    REPEAT = 4
    ATTACK = 5
    EXCLUDED = 6
    """By the protocol or a review; or an image that is in no pair."""


@dataclass(frozen=True, eq=False)
class Ledger:
    """Why each image and pair is lost, if it is, and so what state it is in."""

    dataset: Dataset
    scoring: Scoring
    problems: pd.Series
    """Why each image cannot be compared, or ""."""
    original: Ints
    """For each image, the first of its person's that has the same embedding."""

    @classmethod
    def of(cls, dataset: Dataset, embeddings: Embeddings | None, scoring: Scoring) -> "Ledger":
        images = dataset.images
        problems = pd.Series("", images.index)
        original: Ints = np.arange(len(images))
        if embeddings and not scoring.column:
            problems = embeddings.images.problem
            if scoring.usual_size:
                sizes = embeddings.images[["width", "height"]]
                is_unusual = (sizes.width > 0) & (sizes != list(scoring.usual_size)).any(axis=1)
                problems = problems.mask(is_unusual, UNUSUAL_SIZE)
        if DROPPED in images:
            problems = problems.mask(images[DROPPED], REVIEWED)
        if embeddings and not scoring.column:
            original = same_vectors(embeddings.vectors, used_images(dataset) & (problems == ""))
            is_shared = _owners(dataset).groupby(original).transform("nunique").to_numpy() > 1
            problems = problems.mask(is_shared, PLACEHOLDER)
            original = np.where(is_shared, np.arange(len(images)), original)
        return cls(dataset, scoring, problems, original)

    @cached_property
    def given_scores(self) -> Floats | None:
        """In their own type, and NaN where there is none or it stands for a failure."""
        if not self.scoring.column:
            return None
        scores = self.dataset.pairs[SCORE + self.scoring.column].to_numpy()
        with np.errstate(over="ignore"):
            markers = np.array(self.scoring.failed_score, scores.dtype)
        return np.where(np.isin(scores, markers), np.nan, scores) if len(markers) else scores

    @cached_property
    def reasons(self) -> pd.Series:
        """Why each pair has no score, or ""."""
        images, pairs = self.dataset.images, self.dataset.pairs
        known = list(dict.fromkeys(["", FAILED, EXCLUDED, REVIEWED, *self.problems.unique()]))
        by_image = pd.Categorical(self.problems, categories=known).codes
        first, second = by_image[pairs["first"]], by_image[pairs["second"]]
        codes = np.where((first > 0) & (second != known.index(REVIEWED)), first, second)
        if self.given_scores is not None and not self.scoring.empty_is_rejection:
            codes[(codes == 0) & np.isnan(self.given_scores)] = known.index(FAILED)
        if self.scoring.drop_rfw_identities:
            is_excluded = images.image.str.startswith(EXCLUDED_RFW_FOLDERS).to_numpy()
            codes[is_excluded[pairs["first"]]] = known.index(EXCLUDED)
        return pd.Series(pd.Categorical.from_codes(codes, known), pairs.index)

    @cached_property
    def _repeats(self) -> tuple[Ints, Ints]:
        """The rows that compare what an earlier one did, and that earliest row."""
        if not self.dataset.has_images:
            return np.empty(0, int), np.empty(0, int)
        key = couple_keys(*(self.original[self.dataset.pairs[s]] for s in ("first", "second")))
        order = np.argsort(key, kind="stable")
        key = key[order]
        repeats = np.flatnonzero(key[1:] == key[:-1]) + 1
        return order[repeats], order[np.searchsorted(key, key[repeats])]

    @cached_property
    def rows(self) -> Ints:
        """Each pair's state, but for NO_GROUP. The first row of a pair stands even if it failed,
        so that a retry hides no failure."""
        first, second = (self.dataset.pairs[side].to_numpy() for side in ("first", "second"))
        states = np.where(self.reasons == "", State.COUNTED, State.FAILED).astype(np.int8)
        later, is_copy = self._repeats[0], self.is_copy
        has_copy = is_copy[first[later]] | is_copy[second[later]]
        states[later] = np.where(has_copy, State.COPY, State.REPEAT)
        if self.dataset.has_images:
            states[self.original[first] == self.original[second]] = State.COPY
        states[self.reasons.isin(NO_FAILURES[1:])] = State.EXCLUDED
        return states

    @property
    def is_copy(self) -> Bools:
        return self.original != np.arange(len(self.original))

    @cached_property
    def images(self) -> Ints:
        """Each image's state, but for NO_GROUP. In a list, one whose pairs all failed has too."""
        states = np.where(self.problems == "", State.COUNTED, State.FAILED).astype(np.int8)
        if not self.dataset.drawn:
            pairs, count = self.dataset.pairs, len(states)
            states[~images_in(pairs, count, self.rows == State.COUNTED)] = State.FAILED
            states[~images_in(pairs, count, self.rows <= State.FAILED)] = State.EXCLUDED
        states[self.is_copy] = State.COPY
        states[~used_images(self.dataset) | self.problems.isin(NO_FAILURES[1:])] = State.EXCLUDED
        return states

    def sides(self, *states: State) -> Ints | None:
        """Where every pair is measured: the sides of the images in these states, and else 0."""
        if not self.dataset.drawn:
            return None
        # A copy takes its part in the pairs with it to its original.
        side = self.dataset.images[SIDE].to_numpy().copy()
        if State.COPY not in states:
            np.bitwise_or.at(side, self.original, side.copy())
        return side * np.isin(self.images, states)

    def losses(self) -> pd.DataFrame:
        """Images and pairs by group and reason. The reason "" counts those that were kept, and the
        attribute "" the whole data set."""
        is_used = used_images(self.dataset) & ~self.is_copy & (not self.scoring.column)
        every, rows = ScoredPairs(self.dataset.pairs, self.dataset.images), []
        for attribute, (codes, names) in every.groups.items():
            for code, group in enumerate(names if attribute else [""]):
                images = self.problems[is_used & every.in_group(attribute, code)].value_counts()
                pairs = self.reasons.array[codes == code].value_counts()
                table = pd.DataFrame({"images": images, "pairs": pairs}).fillna(0).astype(int)
                table = table[table.any(axis=1)].sort_index()
                rows += [(attribute, group, *row) for row in table.itertuples()]
        losses = pd.DataFrame(rows, columns=["attribute", "group", "reason", "images", "pairs"])
        return losses.assign(failure=~losses.reason.isin(NO_FAILURES))

    def warnings(self) -> Iterator[str]:
        pairs, names = self.dataset.pairs, self.dataset.images.image
        is_repeat = self.rows[self._repeats[0]] == State.REPEAT
        later, earliest = (rows[is_repeat] for rows in self._repeats)
        if len(later):
            text = f"{len(later):,} rows repeat a pair of images, which counts once."
            for what, values in ("scores", self.given_scores), ("labels", pairs.label.to_numpy()):
                if values is not None and (count := _differing(values[later], values[earliest])):
                    text += f" The {what} differ in {count:,} of them, and the first stands."
            yield text
        if self.dataset.has_images and (count := (pairs["first"] == pairs["second"]).sum()):
            yield f"{count:,} self-pairs, of an image against itself, are left out of the rates."
        if len(copies := np.flatnonzero(self.is_copy)):
            copy, original = names[copies[0]], names[self.original[copies[0]]]
            yield (
                f"{len(copies):,} images are copies: they have the embedding of another of the "
                f"same person, as {copy} has that of {original}. Each counts once."
            )
        if len(shared := names[self.problems == PLACEHOLDER]):
            yield (
                f"{len(shared):,} images, such as {shared.iloc[0]}, share an embedding with another"
                " person's, as when a model finds no face. They count as failures to acquire."
            )


def _differing(one: Floats, other: Floats) -> int:
    return int(((one != other) & ~(pd.isna(one) & pd.isna(other))).sum())


def used_images(dataset: Dataset) -> Bools:
    """Those that are to be compared."""
    if dataset.drawn:
        return dataset.images[SIDE].to_numpy() > 0
    return images_in(dataset.pairs, len(dataset.images))


def _owners(dataset: Dataset) -> pd.Series:
    """Each image's person, by the identities or else by the genuine pairs."""
    images, pairs = dataset.images, dataset.pairs
    if images.identity.notna().all():
        return images.identity
    return pd.Series(components(pairs["first"], pairs["second"], pairs.label, len(images)))


def same_vectors(vectors: Floats, among: Bools | pd.Series) -> Ints:
    """For each vector, the first of those that point its way to within rounding.

    Near vectors stay near in a few random projections, where a tree finds them quickly.
    """
    rows, first = np.flatnonzero(among), np.arange(len(vectors))
    if len(rows) < 2:
        return first
    # In a few dimensions, vectors come that near by chance.
    dimensions = vectors.shape[1]
    near = min(ROUNDING, (0.01 / len(rows) ** 2) ** (1 / max(dimensions - 1, 1)))
    directions = np.random.default_rng(0).normal(size=(dimensions, PROJECTIONS)) / PROJECTIONS**0.5
    points = (unit_length(vectors) @ directions.astype(vectors.dtype))[rows]
    tree = scipy.spatial.KDTree(points)
    _, nearest = tree.query(points, NEIGHBOURS, distance_upper_bound=2.5 * near)
    place, rank = np.nonzero(nearest < len(rows))
    one, other = rows[place], rows[nearest[place, rank]]
    one, other = one[one != other], other[one != other]
    if not len(one):
        return first
    is_same = exact_cosines(vectors, one, other) >= 1 - near**2 / 2 - 1e-15
    same = components(one, other, is_same, len(first))
    return pd.Series(first).groupby(same).transform("min").to_numpy()


def likely_markers(scores: Floats, labels: Bools) -> list[float]:
    """The values at either end that several pairs share, and that lie far from all other scores.

    Those that a whole kind of pair has, as in a file of decisions, are scores.
    """
    values, counts = np.unique(scores, return_counts=True)
    negative = values[values < 0]
    # On a scale from 0 to 100, -1 is not far. But no genuine pair would score under the scale.
    are_codes = (negative <= -1).all() and len(negative) < FEW_VALUES < len(values) - len(negative)
    markers: list[float] = negative.tolist() if are_codes and labels[scores < 0].any() else []
    for ordered, shared in ((values, counts), (values[::-1], counts[::-1])):
        for ends in range(1, min(MOST_MARKERS, len(values) - 2) + 1):
            rest = ordered[ends:]
            gap, spread = abs(rest[0] - ordered[ends - 1]), abs(rest[-1] - rest[0])
            is_far = gap > spread * max(FAR_GAP, FAR_STEPS / len(rest))
            if is_far and shared[:ends].min() > 1:
                others = labels[~np.isin(scores, ordered[:ends])]
                markers += ordered[:ends].tolist() if others.any() and not others.all() else []
    return list(dict.fromkeys(markers))
