"""What becomes of each row, image and person of a data set under one model, and their account."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd
import scipy

from faceparity.arrays import Bools, Floats, Ints, exact_cosines, unit_length
from faceparity.auditing.suspects import Errors, pairs_of
from faceparity.config.studies import Scoring
from faceparity.data.dataset import DROPPED, SIDE, Dataset, Embeddings
from faceparity.data.splits import images_in
from faceparity.data.user_tables import means_unknown
from faceparity.metrics import pairs as pair_tables
from faceparity.metrics.pairs import (
    GROUP,
    MIXED,
    SCORE,
    UNKNOWN,
    Couples,
    ScoredPairs,
    components,
    couple_keys,
    has_enough_people,
)
from faceparity.metrics.rates import Rate, SharedPeople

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

Failures = dict[str, float]
"""The shares that failed: of the images (""), the impostors (`fmr`) and the genuine (`fnmr`)."""
NO_GROUP = "the people with no group"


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
                for reason in sorted({*images.index, *pairs.index[pairs > 0]}):
                    counts = images.get(reason, 0), pairs.get(reason, 0)
                    rows.append((attribute, group, reason, *counts))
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


@dataclass(frozen=True)
class GroupCensus:
    """Who was to be compared in one group, and how much of that failed."""

    attribute: str
    group: str
    people: int
    """Without identities, the most that there can be."""
    failed_comparisons: int
    failed: Failures
    failed_without: dict[str, Failures]
    """The same without each person or couple who weighs on it."""


@dataclass(frozen=True)
class Account:
    """What became of a data set's pairs under one model."""

    pairs: int
    kept_pairs: int
    """These two are of the listed or drawn pairs."""
    is_every: bool
    weight: pair_tables.Weight
    unit: pair_tables.Unit
    attributes: list[str]
    groups: dict[str, int]
    """By attribute, how many groups the tested pairs have."""
    folds: int
    impostor_share: float
    states: dict[str, dict[str, int]]
    """Of the `rows`, and any `images` and `people`: the `total`, and the number in each state."""
    census: list[GroupCensus]
    """First that of all pairs, whose attribute is "" and whose group is `all`."""
    unknown: dict[str, float]
    """By attribute, the share of people whose group is empty, or a word for unknown."""
    reviews: list[list[str]]
    doubts: list[str]
    warnings: list[str]

    @cached_property
    def census_by_group(self) -> dict[tuple[str, str], GroupCensus]:
        return {(row.attribute, row.group): row for row in self.census}

    @property
    def confirmed(self) -> list[str]:
        """The people whose labels a review found right."""
        return [identity for identity, action, _ in self.reviews if action == "keep"]

    def is_large(self, attribute: str, group: str, rate: Rate | None = None) -> bool:
        """Whether a group has enough people: behind this rate if it names any, or else in all."""
        if rate is not None and rate.people is not None:
            return has_enough_people(rate.people)
        return has_enough_people(self.census_by_group[attribute, group].people)


class Census:
    """The counts behind an `Account`. Where every pair is measured, the ledger's pairs are the
    genuine ones, and the impostors are counted from the images."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.images = ledger, ledger.dataset.images
        pairs = ledger.dataset.pairs
        asked = pairs.assign(counted=ledger.rows <= State.FAILED)
        self.asked = ScoredPairs(asked, self.images, side=ledger.sides(State.COUNTED, State.FAILED))
        self.failed = ledger.rows == State.FAILED
        self.failed_genuine = asked[self.failed & self.asked.labels]
        self.counts = pairs.stands_for.to_numpy() if ledger.dataset.drawn else None

    def account(
        self, scored: ScoredPairs, embeddings: Embeddings | None, listed_pairs: int
    ) -> Account:
        dataset, tested = self.ledger.dataset, scored.only_tested()
        census = list(self._groups())
        notes = [*dataset.warnings, *(embeddings.warnings if embeddings else ()), *scored.warnings]
        return Account(
            pairs=listed_pairs,
            kept_pairs=len(scored.pairs),
            is_every=dataset.drawn,
            weight=scored.weight,
            unit=scored.unit,
            attributes=scored.attributes,
            groups={name: len(tested.groups[name][1]) for name in scored.attributes},
            folds=int(tested.pairs.fold.nunique()),
            impostor_share=float((~tested.labels).mean()),
            states=self._states(),
            census=census,
            unknown={name: self._unknown(name, census[0].people) for name in scored.attributes},
            reviews=[list(review) for review in dataset.reviews],
            doubts=[*dataset.doubts, *scored.doubts],
            warnings=list(dict.fromkeys(notes)),
        )

    def _unknown(self, attribute: str, everybody: int) -> float:
        names = self.asked.groups[attribute][1]
        known = [code for code, name in enumerate(names) if not means_unknown(name)]
        return 1 - (self.asked.count_people(attribute, known) if known else 0) / everybody

    def _count(self, rows: Bools) -> int:
        return int(np.count_nonzero(rows) if self.counts is None else round(self.counts @ rows))

    def _impostors(self, among: Bools | bool, *states: State) -> int:
        """Those that are no rows of the ledger, between the images in these states."""
        side = self.ledger.sides(*states)
        return 0 if side is None else Couples.of(self.asked.person, side, among, among).pairs

    def _states(self) -> dict[str, dict[str, int]]:
        ledger, asked = self.ledger, self.asked
        has_groups = self.images.filter(like=GROUP).notna().all(axis=1).to_numpy()
        rows, images = ledger.rows.copy(), ledger.images.copy()
        images[(images == State.COUNTED) & ~has_groups] = State.NO_GROUP
        for codes, _ in asked.groups.values():
            in_no_group = (codes == UNKNOWN) | ((codes == MIXED) & asked.labels)
            rows[(rows == State.COUNTED) & in_no_group] = State.NO_GROUP

        by_state = np.rint(np.bincount(rows, self.counts, len(State))).astype(np.int64)
        by_state[State.ATTACK] = ledger.dataset.attacks
        # Each state has the impostors that its images add to those of the states before it.
        states = [State.COUNTED, State.NO_GROUP, State.FAILED, State.COPY, State.EXCLUDED]
        so_far = [self._impostors(has_groups, State.COUNTED)]
        so_far += [self._impostors(True, *states[: place + 1]) for place in range(1, len(states))]
        by_state[states] += np.diff([0, *so_far])

        counts = {"rows": by_state}
        if ledger.dataset.has_images:
            counts["images"] = np.bincount(images, minlength=len(State))
        if asked.unit == "people":
            people = pd.Series(images).groupby(self.asked.person).min()
            counts["people"] = np.bincount(people, minlength=len(State))
        names = [state.name.lower() for state in State]
        return {
            what: {"total": int(numbers.sum()), **dict(zip(names, numbers.tolist(), strict=True))}
            for what, numbers in counts.items()
        }

    def _groups(self) -> Iterator[GroupCensus]:
        asked = self.asked
        for attribute, (codes, names) in asked.groups.items():
            groups = dict(enumerate(names))
            if attribute and has_enough_people(asked.count_people(attribute, [UNKNOWN])):
                groups[UNKNOWN] = NO_GROUP
            for code, group in groups.items():
                rows, images = asked.counted & (codes == code), asked.in_group(attribute, code)
                count, shares = self._failures(rows, images)
                without = {}
                for who in self._weighing_on(rows, images):
                    others = images & (self.asked.person != who[0]) if len(who) == 1 else images
                    name = " and ".join(asked.names[person] for person in who)
                    without[name] = self._failures(rows & ~pairs_of(who, *asked.people), others)[1]
                people = asked.count_people(attribute, [code])
                yield GroupCensus(attribute, group, people, count, shares, without)

    def _weighing_on(self, rows: Bools, images: Bools) -> Sequence[tuple[int, ...]]:
        if self.ledger.dataset.drawn:
            lost = self.asked.person[images & (self.ledger.images == State.FAILED)]
            return [(int(np.bincount(lost).argmax()),)] if len(lost) else []
        if self.asked.unit == "pairs" or not self.failed[rows].any():
            return []
        first, second = self.asked.people
        shared = SharedPeople(first[rows], second[rows])
        return Errors(shared, self.failed[rows]).most_influential()

    def _failures(self, rows: Bools, images: Bools) -> tuple[int, Failures]:
        """How many of these comparisons failed, and the shares."""
        images = images & (self.ledger.images <= State.FAILED)
        is_lost = (self.ledger.problems != "").to_numpy()
        genuine, impostors = rows & self.asked.labels, rows & ~self.asked.labels
        unlisted = self._impostors(images, State.COUNTED, State.FAILED)
        unlisted_failures = unlisted - self._impostors(images, State.COUNTED)
        failed_impostors = self._count(impostors & self.failed) + unlisted_failures
        failed = {
            "": (int((images & is_lost).sum()), int(images.sum())),
            "fmr": (failed_impostors, self._count(impostors) + unlisted),
            "fnmr": (self._count(genuine & self.failed), self._count(genuine)),
        }
        shares = {kind: count / total for kind, (count, total) in failed.items() if total}
        return failed["fmr"][0] + failed["fnmr"][0], shares


def with_failures(scored: ScoredPairs, scores: Floats, failed: pd.DataFrame) -> ScoredPairs:
    """The genuine pairs with these scores, and the `failed` ones with a score under any."""
    compared = scored.pairs.assign(score=scores)[scored.behind("fnmr")]
    failed = failed.assign(score=-np.inf, stands_for=failed.get("stands_for", 1.0))
    pairs = pd.concat([compared, failed[failed.columns.intersection(compared.columns)]])
    return replace(scored, pairs=pairs)
