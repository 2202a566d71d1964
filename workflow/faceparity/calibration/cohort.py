"""The methods that measure an image against a cohort of people: AS-norm and CohortCal."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy  # its parts load on first use

from faceparity import arrays
from faceparity.arrays import Bools, Floats, Ints, slices, unit_length
from faceparity.calibration import maps
from faceparity.calibration.maps import COSINE, Bounds, CalibrationMap
from faceparity.calibration.method import Method, NotApplicable, Options, Pairs, ScoresAsItFits
from faceparity.metrics.predictions import Prediction

MIN_PEOPLE = 50
STRANGER_SHARE = 0.001
MISTAKEN_SHARE = 0.05
"""The strangers' images that a calibrator takes for a member's. Its threshold allows for them. At
`STRANGER_SHARE`, most new images of members went unrecognised, and scored lower."""
IMAGES_AT_ONCE = 1024
AS_NORM_TOP = 100

# CohortCal
DEPTHS = (5, 30, 200, 100)
"""How many of the highest cohort scores go into each of three means, and into a deviation."""
MOST_PEOPLE = 2500
DIRECTIONS = 128
RIDGE, DIRECTION_RIDGE = 1e-4, 10.0
DECOY_SHARE, DECOY_TAIL = 0.003, 0.02
DAMPING = 2
"""Added to each direction's relative variance, so that whitening does not blow up weak ones."""
SHORTEST = 1e-6
"""A floor for the distance from the mean, whose logarithm is taken."""


def _identities(pairs: Pairs) -> Ints:
    if pairs.images.identity is None:
        raise NotApplicable("it needs identities")
    return pairs.images.identity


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
    def fit(cls, pairs: Pairs) -> Self:
        unit = unit_length(pairs.images.embeddings)
        _, person, images = np.unique(_identities(pairs), return_inverse=True, return_counts=True)
        centres = _sums_by_person(unit, person) / images[:, None].astype(unit.dtype)
        within = unit - centres[person]
        variances, axes = np.linalg.eigh((within.T @ within).astype(np.float64))
        if variances.sum() > 0:
            variances /= variances @ variances / variances.sum()
        return cls(unit.mean(axis=0), (axes / np.sqrt(variances + DAMPING)).astype(unit.dtype))

    def __call__(self, vectors: Floats) -> tuple[Floats, Floats]:
        """The whitened embeddings at unit length, and the log of their distance from the mean."""
        centred = unit_length(vectors) - self.mean
        remoteness = np.log(np.linalg.norm(centred, axis=1).clip(SHORTEST))
        return unit_length(centred @ self.matrix), remoteness


@dataclass(frozen=True)
class Cohort:
    """One mean embedding per calibration person, to measure how crowded a face's region is.

    Its methods take `points`: for each of the pairs' images, the embedding as `place` gives it.
    """

    people: Ints
    centres: Floats
    match_level: float
    """A cosine with a member that only `STRANGER_SHARE` of other people's images reach."""
    whitening: Whitening | None = None
    """What an embedding goes through before it is compared with the centres."""
    by_face: bool = False
    """Whether it needs no names to know its members. The level is then for `MISTAKEN_SHARE`."""

    @classmethod
    def of(cls, pairs: Pairs, points: Floats, options: Options, most_people: int = 0) -> Self:
        """Of the people in all of the pairs' `images`. Only a `Calibrator` gives settings."""
        by_face = options.settings.get("by_face", False)
        fewest = options.settings.get("fewest_people", MIN_PEOPLE)
        identity = _identities(pairs)
        people = np.unique(identity)
        if len(people) < fewest:
            need = f"it needs {fewest} people to calibrate on"
            raise NotApplicable(f"{need}, and there are {len(people)}")
        if most_people and len(people) > most_people:
            random = np.random.default_rng(options.seed)
            people = np.sort(random.choice(people, most_people, replace=False))
            inside = np.isin(identity, people)
            identity, points = identity[inside], points[inside]
        member = np.searchsorted(people, identity)
        cohort = cls(people, unit_length(_sums_by_person(points, member)), 1, None, by_face)
        nearest = [scores.max(axis=1) for _, scores in cohort._scores(points, member)]
        share = MISTAKEN_SHARE if by_face else STRANGER_SHARE
        level = np.quantile(np.concatenate(nearest, dtype=np.float64), 1 - share)
        return replace(cohort, match_level=float(level))

    def place(self, vectors: Floats) -> Floats:
        """The embeddings in the space of the centres."""
        return self.whitening(vectors)[0] if self.whitening else unit_length(vectors)

    def depths(self) -> list[int]:
        """`DEPTHS`, but since version 2 no more than a third of the cohort. A mean over nearly all
        of it would show whether one person or two were left out, which is a pair's label."""
        most = len(self.people) // 3 if self.whitening else len(self.people) - 2
        return [min(depth, most) for depth in DEPTHS]

    def warn_of_unnamed_members(self, pairs: Pairs) -> None:
        """If more images than by chance match a member other than the one whom they name."""
        points = self.place(pairs.images.embeddings)
        batches = self._scores(points, self._members(pairs))
        matches = sum((scores.max(axis=1) > self.match_level).sum() for _, scores in batches)
        expected = STRANGER_SHARE * len(points)
        if matches > expected + 3 * expected**0.5:
            warnings.warn(
                f"{matches:,} of {len(points):,} images match a person whom the calibrator was "
                "fitted on, which lowers their scores. Give their identities, spelt as in "
                "fitting, or fit it again with this version, which needs none.",
                stacklevel=4,
            )

    def statistics(self, pairs: Pairs, points: Floats, depths: Sequence[int]) -> list[Floats]:
        """For each side, the means of so many highest scores; for the last depth, their deviation.

        Both people of a pair are left out. Otherwise a calibration impostor would find the other
        person in the cohort, which no new pair can, and the threshold would come out too low.
        """
        member = self._members(pairs)
        # In CohortCal a member's own entry lies far outside what was fitted on, and could make any
        # pair match. So there, one who comes without a name is always known by the face.
        if self.by_face or self.whitening:
            unnamed = np.flatnonzero(member < 0)
            for part, scores in self._scores(points[unnamed], member[unnamed]):
                is_match = scores.max(axis=1) >= self.match_level
                member[unnamed[part]] = np.where(is_match, scores.argmax(axis=1), -1)
        counts = np.minimum(depths, len(self.people) - 2)
        batch, image = np.divmod(np.r_[pairs.first, pairs.second], IMAGES_AT_ONCE)
        partner = member[np.r_[pairs.second, pairs.first]]
        statistics = np.empty((len(counts), len(image)))
        batches = arrays.members_of(batch, int(batch.max()) + 1)
        for sides, (_, scores) in zip(batches, self._scores(points, member), strict=False):
            rows, others = image[sides], partner[sides]
            with_partner = np.where(others < 0, -np.inf, scores[rows, others])
            statistics[:, sides] = _top_statistics(scores, rows, with_partner, counts)
        return np.split(statistics, 2, axis=1)

    def _members(self, pairs: Pairs) -> Ints:
        """The member whom each image's identity names, or -1."""
        identity = pairs.images.identity
        if identity is None:
            return np.full(len(pairs.images.embeddings), -1)
        member = np.searchsorted(self.people, identity).clip(max=len(self.people) - 1)
        return np.where(self.people[member] == identity, member, -1)

    def _scores(self, points: Floats, member: Ints) -> Iterator[tuple[slice, Floats]]:
        """In batches, each image's scores with the members. That with its own ranks last."""
        for part in slices(len(points), IMAGES_AT_ONCE):
            scores = points[part] @ self.centres.T
            inside = np.flatnonzero(member[part] >= 0)
            scores[inside, member[part][inside]] = -np.inf
            yield part, scores


def _top_statistics(scores: Floats, rows: Ints, skipped: Floats, counts: Ints) -> list[Floats]:
    """The means of each row's highest few scores but the `skipped`; for the last, their deviation.

    Of the highest n + 1, the skipped one goes if it is among them, and otherwise the lowest.
    """
    listed = counts.max() + 1
    top = np.sort(np.partition(scores, -listed)[:, -listed:])[:, ::-1].astype(np.float64)

    def mean(n: int, power: int = 1) -> Floats:
        totals = (top[:, : n + 1] ** power).sum(axis=1)
        return (totals[rows] - np.maximum(skipped, top[rows, n]) ** power) / n

    *means, centre = map(mean, counts)
    return [*means, np.sqrt((mean(counts[-1], 2) - centre**2).clip(1e-12))]


@dataclass(frozen=True)
class AsNorm(ScoresAsItFits):
    """Adaptive symmetric cohort normalisation, as Linghu et al. (2024) apply it to faces.

    The mean over both images of (s - m) / sd, from each one's 100 highest cohort scores.
    """

    cohort: Cohort
    map: CalibrationMap

    @classmethod
    def fit_and_score(cls, pairs: Pairs, labels: Bools, options: Options) -> tuple[Self, Floats]:
        pairs = pairs.compact()
        cohort = Cohort.of(pairs, unit_length(pairs.images.embeddings), options)
        scores = _normalised(cohort, pairs)
        return cls(cohort, options.maps.within(maps.range_of(scores)).fit(scores, labels)), scores

    def predict(self, pairs: Pairs) -> Prediction:
        scores = _normalised(self.cohort, pairs.compact())
        return Prediction(scores, self.map(scores))


def _normalised(cohort: Cohort, pairs: Pairs) -> Floats:
    points = unit_length(pairs.images.embeddings)
    cosine = arrays.dot_products(points, pairs.first, pairs.second)
    sides = cohort.statistics(pairs, points, [AS_NORM_TOP, AS_NORM_TOP])
    first, second = ((cosine - mean) / deviation for mean, deviation in sides)
    return (first + second) / 2


@dataclass(frozen=True)
class WhitenedCohortCal(ScoresAsItFits):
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
    def fit_and_score(cls, pairs: Pairs, labels: Bools, options: Options) -> tuple[Self, Floats]:
        pairs = pairs.compact()
        whitening = Whitening.fit(pairs)
        whitened, remoteness = whitening(pairs.images.embeddings)
        cohort = replace(Cohort.of(pairs, whitened, options, MOST_PEOPLE), whitening=whitening)
        cosine = arrays.cosines(pairs.images.embeddings, pairs.first, pairs.second)
        bounds = None if np.allclose(pairs.score, cosine, atol=1e-3) else options.maps.bounds
        score, context = _describe(cohort, bounds, pairs, whitened, remoteness)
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
        weights, slopes = fit_with_offsets(features, targets, whitened @ directions, sides)
        offset = directions @ slopes
        scores = _logits(weights, features[:, : len(labels)], whitened @ offset, pairs)
        fitted = options.maps.within(maps.range_of(scores)).fit(scores, labels)
        return cls(cohort, bounds, weights, offset, fitted), scores

    def predict(self, pairs: Pairs) -> Prediction:
        assert self.cohort.whitening
        pairs = pairs.compact()
        whitened, remoteness = self.cohort.whitening(pairs.images.embeddings)
        score, context = _describe(self.cohort, self.given_bounds, pairs, whitened, remoteness)
        scores = _logits(self.weights, _features(score, context), whitened @ self.offset, pairs)
        return Prediction(scores, self.map(scores))


def as_cosine(scores: Any, bounds: Bounds) -> Any:
    """An array, or a node of an exported graph, on the scale from -1 to 1."""
    return (scores - bounds[0]) * 2 / (bounds[1] - bounds[0]) - 1


def _describe(
    cohort: Cohort, bounds: Bounds | None, pairs: Pairs, whitened: Floats, remoteness: Floats
) -> tuple[Floats, Floats]:
    """Each pair's score on the scale of a cosine, and its context."""
    if bounds:
        score = as_cosine(pairs.score.astype(np.float64), bounds)
    else:
        score = arrays.dot_products(whitened, pairs.first, pairs.second).astype(np.float64)
    first, second = remoteness[pairs.first], remoteness[pairs.second]
    crowding = np.add(*cohort.statistics(pairs, whitened, cohort.depths()))
    return score, np.vstack([crowding, first + second, np.abs(first - second)])


def _features(score: Floats, context: Floats) -> Floats:
    return np.vstack([maps.beta_features(score, COSINE), context, context * score])


def _logits(weights: Floats, features: Floats, offsets: Floats, pairs: Pairs) -> Floats:
    return weights[:-1] @ features + weights[-1] + (offsets[pairs.first] + offsets[pairs.second])


def fit_with_offsets(
    features: Floats, labels: Bools, places: Floats, sides: tuple[Ints, Ints]
) -> tuple[Floats, Floats]:
    """Logistic regression on pairs' `features`, and on the sum of their two rows of `places`.

    Returns the weights as `fit_logistic` does, and the slopes of the places. The sums are never
    formed, so time and memory grow with pairs plus images, not with their product with the places.
    """
    count, pairs = features.shape
    targets = labels.astype(np.float64)
    mean = features.mean(axis=1)
    design = np.vstack([features - mean[:, None], np.ones(pairs)])
    entries = np.ones(2 * pairs), np.stack(sides, axis=1).ravel(), 2 * np.arange(pairs + 1)
    images_of = scipy.sparse.csr_array(entries, shape=(pairs, len(places)))
    penalty = np.r_[np.full(count, RIDGE), 0, np.full(places.shape[1], DIRECTION_RIDGE)]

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

    start = maps.fit_logistic(features, targets, RIDGE)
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
        points = unit_length(pairs.images.embeddings)
        crowding = np.add(*self.cohort.statistics(pairs, points, self.cohort.depths()))
        shares = scipy.special.softmax(points @ self.features.regions.T, axis=1).T
        places = shares[:, pairs.first] + shares[:, pairs.second]
        context = [crowding, crowding * as_cosine(score, bounds), places]
        features = np.vstack([maps.beta_features(score, bounds), *context])
        logits = self.weights[:-1] @ features + self.weights[-1]
        return Prediction(logits, maps.sigmoid(logits))
