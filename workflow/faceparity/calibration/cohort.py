"""The methods that measure an image against a cohort of people: AS-norm and CohortCal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy  # its parts load on first use

from faceparity import arrays
from faceparity.arrays import Bools, Floats, Ints, slices, unit_length
from faceparity.calibration import maps
from faceparity.calibration.maps import COSINE, Bounds, CalibrationMap
from faceparity.calibration.method import Method, NotApplicable, Options, Pairs
from faceparity.metrics.predictions import Prediction

MIN_PEOPLE = 50
STRANGER_SHARE = 0.001
MISTAKEN_SHARE = 0.05
"""The strangers' images that a calibrator takes for a member's. Its threshold allows for them. At
`STRANGER_SHARE`, most new images of members went unrecognised, and scored lower."""
IMAGES_AT_ONCE = 1024
AS_NORM_TOP = 100

# CohortCal
TOPS, SPREAD = (5, 30, 200), 100
MOST_PEOPLE = 2500
DIRECTIONS = 128
RIDGE, DIRECTION_RIDGE = 1e-4, 10.0
DECOY_SHARE, DECOY_TAIL = 0.003, 0.02
DAMPING = 2
"""Added to each direction's relative variance, so that whitening does not blow up weak ones."""
SHORTEST = 1e-6
"""A floor for the distance from the mean, whose logarithm is taken."""


def _calibration_people(pairs: Pairs) -> tuple[Ints, Floats]:
    """The person and the embedding of each image in the pairs."""
    rows, vectors = pairs.distinct_images(), pairs.images.embeddings
    if pairs.images.identity is None:
        raise NotApplicable("it needs identities")
    return pairs.images.identity[rows], vectors[rows]


def _sums_by_person(vectors: Floats, person: Ints) -> Floats:
    """For people numbered from 0, each of whom has an image."""
    order = np.argsort(person, kind="stable")
    return np.add.reduceat(vectors[order], np.searchsorted(person[order], range(person.max() + 1)))


@dataclass(frozen=True)
class Whitening:
    """Shrinks the directions in which one person's images differ most, such as pose and light."""

    mean: Floats
    matrix: Floats

    @classmethod
    def fit(cls, identity: Ints, vectors: Floats) -> Self:
        unit = unit_length(vectors)
        _, person, images = np.unique(identity, return_inverse=True, return_counts=True)
        centres = _sums_by_person(unit, person) / images[:, None].astype(unit.dtype)
        within = unit - centres[person]
        variances, axes = np.linalg.eigh((within.T @ within).astype(np.float64))
        if variances.sum() > 0:
            variances /= variances @ variances / variances.sum()
        return cls(unit.mean(axis=0), (axes / np.sqrt(variances + DAMPING)).astype(unit.dtype))

    def centred(self, vectors: Floats) -> Floats:
        return unit_length(vectors) - self.mean

    def __call__(self, vectors: Floats) -> Floats:
        return unit_length(self.centred(vectors) @ self.matrix)


@dataclass(frozen=True)
class Cohort:
    """One mean embedding per calibration person, to measure how crowded a face's region is."""

    people: Ints
    centres: Floats
    match_level: float
    """A cosine with a member that only `STRANGER_SHARE` of other people's images reach."""
    whitening: Whitening | None = None
    """What an embedding goes through before it is compared with the centres."""
    by_face: bool = False
    """Whether it needs no names to know its members. The level is then for `MISTAKEN_SHARE`."""

    @classmethod
    def of(
        cls,
        pairs: Pairs,
        whitening: Whitening | None = None,
        most_people: int = 0,
        seed: int = 0,
        *,
        by_face: bool = False,
        fewest_people: int = MIN_PEOPLE,
    ) -> Self:
        identity, vectors = _calibration_people(pairs)
        people = np.unique(identity)
        if len(people) < fewest_people:
            raise NotApplicable(
                f"it needs {fewest_people} people to calibrate on, and there are {len(people)}"
            )
        if most_people and len(people) > most_people:
            people = np.sort(np.random.default_rng(seed).choice(people, most_people, replace=False))
            inside = np.isin(identity, people)
            identity, vectors = identity[inside], vectors[inside]
        member = np.searchsorted(people, identity)
        sums = _sums_by_person((whitening or unit_length)(vectors), member)
        cohort = cls(people, unit_length(sums), 1, whitening, by_face)
        nearest = cohort._nearest(vectors, member, 1)[0]
        level = np.quantile(nearest, 1 - (MISTAKEN_SHARE if by_face else STRANGER_SHARE))
        return replace(cohort, match_level=float(level))

    def count_unnamed_members(self, pairs: Pairs) -> int:
        """How many of the pairs' images match a member other than the one whom they name."""
        rows = pairs.distinct_images()
        nearest = self._nearest(pairs.images.embeddings[rows], self._members(pairs)[rows], 1)[0]
        return int((nearest > self.match_level).sum())

    def statistics(
        self, pairs: Pairs, tops: Sequence[int], spread: int, *, recognise: bool = False
    ) -> tuple[Floats, Floats]:
        """For each side, the means of its `tops` highest scores, and the deviation of `spread`.

        Both people of a pair are left out. Otherwise a calibration impostor would find the other
        person in the cohort, which no new pair can, and the threshold would come out too low.
        With `recognise`, a member who comes without a name is known by the face.
        """
        rows, vectors = pairs.distinct_images(), pairs.images.embeddings
        member = self._members(pairs)
        if recognise or self.by_face:
            unnamed = rows[member[rows] < 0]
            for some in slices(len(unnamed), IMAGES_AT_ONCE):
                scores = self._scores(vectors[unnamed[some]])
                is_match = scores.max(axis=1) >= self.match_level
                member[unnamed[some]] = np.where(is_match, scores.argmax(axis=1), -1)
        most = len(self.people) - 2
        listed = min(max(*tops, spread), most) + 1
        position = np.zeros(len(member), np.int64)
        position[rows] = np.arange(len(rows))
        batch, image = np.divmod(position[np.r_[pairs.first, pairs.second]], IMAGES_AT_ONCE)
        partner = member[np.r_[pairs.second, pairs.first]]
        statistics = np.empty((len(tops) + 1, len(image)))
        for number, sides in enumerate(arrays.members_of(batch, int(batch.max()) + 1)):
            part = rows[number * IMAGES_AT_ONCE :][:IMAGES_AT_ONCE]
            scores, neighbours = self._nearest(vectors[part], member[part], listed)
            # The last column stands for someone outside the cohort, who ranks too low to count.
            ranks = np.full((len(part), len(self.people) + 1), listed - 1, np.int16)
            np.put_along_axis(ranks, neighbours, np.arange(listed), axis=1)
            skipped = image[sides], ranks[image[sides], partner[sides]]
            *means, centre = _top_means(scores, skipped, np.minimum([*tops, spread], most))
            (square,) = _top_means(scores**2, skipped, np.minimum([spread], most))
            statistics[:, sides] = [*means, np.sqrt((square - centre**2).clip(1e-12))]
        return statistics[:, : len(pairs.first)], statistics[:, len(pairs.first) :]

    def _scores(self, vectors: Floats) -> Floats:
        return (self.whitening or unit_length)(vectors) @ self.centres.T

    def _members(self, pairs: Pairs) -> Ints:
        """The member whom each image's identity names, or -1."""
        identity = pairs.images.identity
        if identity is None:
            return np.full(len(pairs.images.embeddings), -1)
        member = np.searchsorted(self.people, identity).clip(max=len(self.people) - 1)
        return np.where(self.people[member] == identity, member, -1)

    def _nearest(self, vectors: Floats, member: Ints, count: int) -> tuple[Floats, Ints]:
        """Each image's highest scores with other members than its own, and who they are."""
        scores = np.empty((len(vectors), count))
        neighbours = np.empty((len(vectors), count), np.int32)
        for part in slices(len(vectors), IMAGES_AT_ONCE):
            distances = -self._scores(vectors[part])
            inside = np.flatnonzero(member[part] >= 0)
            distances[inside, member[part][inside]] = np.inf
            top = np.argpartition(distances, count - 1, axis=1)[:, :count]
            order = np.take_along_axis(distances, top, 1).argsort(axis=1)
            neighbours[part] = np.take_along_axis(top, order, 1)
            scores[part] = -np.take_along_axis(distances, neighbours[part], 1)
        return scores, neighbours


def _top_means(values: Floats, skipped: tuple[Ints, Ints], counts: Ints) -> list[Floats]:
    """For each (row, rank) in `skipped`, the means of that row's first few values but that one."""
    row, rank = skipped
    totals, left_out = values.cumsum(axis=1), values[skipped]
    return [(totals[row, n - 1 + (rank < n)] - (rank < n) * left_out) / n for n in counts]


@dataclass(frozen=True)
class AsNorm(Method):
    """Adaptive symmetric cohort normalisation, as Linghu et al. (2024) apply it to faces.

    The mean over both images of (s - m) / sd, from each one's 100 highest cohort scores.
    """

    cohort: Cohort
    map: CalibrationMap

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        cohort = Cohort.of(pairs, **options.settings)
        scores = _normalised(cohort, pairs)
        return cls(cohort, options.maps.within(maps.range_of(scores)).fit(scores, labels))

    def predict(self, pairs: Pairs) -> Prediction:
        scores = _normalised(self.cohort, pairs)
        return Prediction(scores, self.map(scores))


def _normalised(cohort: Cohort, pairs: Pairs) -> Floats:
    cosine = arrays.cosines(pairs.images.embeddings, pairs.first, pairs.second)
    sides = cohort.statistics(pairs, [AS_NORM_TOP], AS_NORM_TOP)
    first, second = ((cosine - mean) / deviation for mean, deviation in sides)
    return (first + second) / 2


@dataclass(frozen=True)
class WhitenedCohortCal(Method):
    """CohortCal, this project's own method. It uses identities, and no group label.

    One logistic regression sees the cosine of whitened embeddings, how crowded each image's
    neighbourhood in the cohort is, how far each image lies from the mean face, and where it lies.
    """

    cohort: Cohort
    given_bounds: Bounds | None
    """The range of the scores, if they are not the embeddings' cosines and so must be kept."""
    weights: Floats
    offset: Floats
    """Its dot product with each whitened embedding is added to the pair's score."""
    map: CalibrationMap

    @classmethod
    def fit(cls, pairs: Pairs, labels: Bools, options: Options) -> Self:
        whitening = Whitening.fit(*_calibration_people(pairs))
        cohort = Cohort.of(pairs, whitening, MOST_PEOPLE, options.seed, **options.settings)
        cosine = arrays.cosines(pairs.images.embeddings, pairs.first, pairs.second)
        bounds = None if np.allclose(pairs.score, cosine, atol=1e-3) else options.maps.bounds
        whitened, score, context = _describe(cohort, bounds, pairs)
        centres = cohort.centres.astype(np.float64)
        directions = np.linalg.eigh(centres.T @ centres)[1][:, -DIRECTIONS:]

        # A strong model has almost no genuine pairs near its impostors, which leaves the fit free
        # to give some faces more false matches there. A few decoys hold it level: impostor pairs
        # that count as genuine, with high impostor scores that do not depend on their faces.
        random = np.random.default_rng(options.seed)
        impostors = np.flatnonzero(~labels)
        decoys = random.choice(impostors, int(DECOY_SHARE * len(impostors)))
        decoy_scores = np.quantile(score[impostors], 1 - DECOY_TAIL * random.random(len(decoys)))
        rows = np.r_[np.arange(len(labels)), decoys]
        features = _features(np.r_[score, decoy_scores], context[:, rows])
        targets = np.r_[labels, np.ones(len(decoys), bool)]
        sides = pairs.first[rows], pairs.second[rows]
        weights, slopes = fit_with_offsets(
            features, targets, whitened @ directions, sides, RIDGE, DIRECTION_RIDGE
        )
        offset = directions @ slopes
        scores = _logits(weights, features[:, : len(labels)], whitened @ offset, pairs)
        fitted = options.maps.within(maps.range_of(scores)).fit(scores, labels)
        return cls(cohort, bounds, weights, offset, fitted)

    def predict(self, pairs: Pairs) -> Prediction:
        whitened, score, context = _describe(self.cohort, self.given_bounds, pairs)
        scores = _logits(self.weights, _features(score, context), whitened @ self.offset, pairs)
        return Prediction(scores, self.map(scores))


def depths(cohort: Cohort) -> tuple[list[int], int]:
    """`TOPS` and `SPREAD`, but no more than a third of the cohort.

    A mean over nearly all of it would show whether one person or two were left out, which is a
    calibration pair's label.
    """
    most = len(cohort.people) // 3
    return [min(top, most) for top in TOPS], min(SPREAD, most)


def _as_cosine(scores: Floats, bounds: Bounds) -> Floats:
    return 2 * (scores - bounds[0]) / (bounds[1] - bounds[0]) - 1


def _describe(cohort: Cohort, bounds: Bounds | None, pairs: Pairs) -> tuple[Floats, Floats, Floats]:
    """The whitened embeddings, each pair's score on the scale of a cosine, and its context."""
    assert cohort.whitening
    vectors = pairs.images.embeddings
    whitened = cohort.whitening(vectors)
    if bounds:
        score = _as_cosine(pairs.score.astype(np.float64), bounds)
    else:
        score = arrays.dot_products(whitened, pairs.first, pairs.second).astype(np.float64)
    remoteness = np.log(np.linalg.norm(cohort.whitening.centred(vectors), axis=1).clip(SHORTEST))
    first, second = remoteness[pairs.first], remoteness[pairs.second]
    # A member's own entry lies far outside what was fitted on, and could make any pair match.
    crowding = np.add(*cohort.statistics(pairs, *depths(cohort), recognise=True))
    return whitened, score, np.vstack([crowding, first + second, np.abs(first - second)])


def _features(score: Floats, context: Floats) -> Floats:
    return np.vstack([maps.beta_features(score, COSINE), context, context * score])


def _logits(weights: Floats, features: Floats, offsets: Floats, pairs: Pairs) -> Floats:
    return weights[:-1] @ features + weights[-1] + (offsets[pairs.first] + offsets[pairs.second])


def fit_with_offsets(
    features: Floats,
    labels: Bools,
    places: Floats,
    sides: tuple[Ints, Ints],
    ridge: float,
    place_ridge: float,
) -> tuple[Floats, Floats]:
    """Logistic regression on pairs' `features`, and on the sum of their two rows of `places`.

    Returns the weights as `fit_logistic` does, and the slopes of the places. The sums are never
    formed, so time and memory grow with pairs plus images, not with their product with the places.
    """
    count, pairs = features.shape
    targets = labels.astype(np.float64)
    mean = features.mean(axis=1)
    design = np.vstack([features - mean[:, None], np.ones(pairs)])
    images_of = scipy.sparse.csr_array(
        (np.ones(2 * pairs), np.stack(sides, axis=1).ravel(), 2 * np.arange(pairs + 1)),
        shape=(pairs, len(places)),
    )
    penalty = np.r_[np.full(count, ridge), 0, np.full(places.shape[1], place_ridge)]

    def objective(weights: Floats) -> maps.Objective:
        logits = weights[: count + 1] @ design + images_of @ (places @ weights[count + 1 :])
        probability = maps.sigmoid(logits)
        pull = penalty * weights
        loss = np.logaddexp(0, logits).sum() - targets @ logits + weights @ pull / 2
        errors, curvature = probability - targets, probability * (1 - probability)
        gradient = np.r_[design @ errors, (errors @ images_of) @ places]
        curved = design * curvature
        across = (curved @ images_of) @ places
        # Each pair adds its curvature to both of its images, and between them.
        links = scipy.sparse.coo_array((curvature, sides), shape=(len(places),) * 2)
        half = places.T @ (links @ places + (curvature @ images_of)[:, None] / 2 * places)
        hessian = np.block([[curved @ design.T, across], [across.T, half + half.T]])
        return loss, gradient + pull, hessian + np.diag(penalty)

    start = maps.fit_logistic(features, targets, ridge)
    weights = np.r_[start[:-1], start[:-1] @ mean + start[-1], np.zeros(places.shape[1])]
    weights = maps.newton(objective, weights, objective(weights))
    slopes = weights[:count]
    return np.append(slopes, weights[count] - slopes @ mean), weights[count + 1 :]


@dataclass(frozen=True)
class Features:
    """What version 1's CohortCal measures a pair by."""

    cohort: Cohort
    bounds: Bounds
    regions: Floats
    """Their centres, scaled so that a dot product with one is a logit."""


@dataclass(frozen=True)
class CohortCal(Method):
    """CohortCal as version 1 saved it, with k-means regions and no whitening. It only predicts."""

    features: Features
    weights: Floats

    @property
    def cohort(self) -> Cohort:
        return self.features.cohort

    def predict(self, pairs: Pairs) -> Prediction:
        score, bounds = pairs.score, self.features.bounds
        crowding = np.add(*self.cohort.statistics(pairs, TOPS, SPREAD))
        nearness = unit_length(pairs.images.embeddings) @ self.features.regions.T
        shares = scipy.special.softmax(nearness, axis=1).T
        places = shares[:, pairs.first] + shares[:, pairs.second]
        context = [crowding, crowding * _as_cosine(score, bounds), places]
        features = np.vstack([maps.beta_features(score, bounds), *context])
        logits = self.weights[:-1] @ features + self.weights[-1]
        return Prediction(logits, maps.sigmoid(logits))
