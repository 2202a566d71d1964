"""What a caller gives a `Calibrator`: is it well formed, and from the fitted model or people?"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from faceparity.arrays import Bools, Floats, Ints, exact_cosines, unit_length
from faceparity.calibration.method import Images, Pairs
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import UNKNOWN, shared_group

Groups = ArrayLike | Mapping[str, ArrayLike]
BAD_EMBEDDING = "An embedding is NaN or all zeros."

# Other people, or only a few, must pass. So each test asks for a difference far beyond theirs.
MOST_IMAGES = 10_000
FEWEST_IMAGES = 20
SMALLEST_VARIANCE = 1e-4
"""As a share of the mean variance. Under it lies the rounding of stored embeddings."""
LEAST_RISE = float(np.log(2))
IMAGES_OF_ONE_PERSON = 25
FOREIGN_SHARE = 1 / 3

QUANTILES = np.linspace(0, 1, 201)
OUTSIDE_SHARE = 0.03
SQUEEZED, PAIRS_FOR_SPREAD = 0.1, 20
UNEXPLAINED, PAIRS_FOR_SHAPE = 0.7, 500
RESCALINGS = ((2, -1), (0.5, 0.5), (-1, 1), (-1, 0), (2, 0), (0.5, 0))
"""The slopes and shifts that undo common changes of scale which may stay inside the range."""


def as_pairs(
    X: ArrayLike, embeddings: ArrayLike | None, scores: ArrayLike | None, *, distance: bool
) -> Pairs:
    """The pairs that these arguments of a `Calibrator` describe, with no people and no groups."""
    rows = np.asarray(X)
    if not rows.size:
        raise FaceparityError("There are no pairs.")
    if embeddings is None:
        if rows.ndim != 1 or scores is not None:
            raise FaceparityError("Without `embeddings`, X must be one score per pair.")
        images, scores = Images(), rows
        first, second = np.arange(2 * len(rows)).reshape(-1, 2).T
    else:
        vectors = checked_embeddings(embeddings)
        are_rows = rows.shape[1:] == (2,) and rows.dtype.kind in "iu"
        if not (are_rows and 0 <= rows.min() <= rows.max() < len(vectors)):
            raise FaceparityError("With `embeddings`, X must hold rows of them, two per pair.")
        if not np.take(vectors.any(axis=1), rows).all():
            raise FaceparityError(BAD_EMBEDDING)
        images = Images(lambda: vectors)
        first, second = rows.astype(np.int64).T
    if scores is None:
        return Pairs(images, first, second, exact_cosines(images.embeddings, first, second))
    score = np.asarray(scores, np.float64) * (-1 if distance else 1)
    if score.shape != first.shape or not np.isfinite(score).all():
        raise FaceparityError("Give one finite score per pair.")
    return Pairs(images, first, second, score)


def checked_embeddings(embeddings: ArrayLike) -> Floats:
    vectors = np.asarray(embeddings, np.float32)
    if vectors.ndim != 2 or not vectors.size:
        raise FaceparityError("`embeddings` must have one row per image.")
    if not np.isfinite(vectors).all():
        raise FaceparityError(BAD_EMBEDDING)
    return vectors


def with_people(pairs: Pairs, identities: ArrayLike | None, people: Sequence[str]) -> Pairs:
    """The pairs with each image's place among these people, or -1."""
    if identities is None:
        return pairs
    if pairs.images.load_embeddings is None:
        if np.shape(identities) != (len(pairs.score), 2):
            return pairs
    elif np.shape(identities) != (len(pairs.images.embeddings),):
        raise FaceparityError("Give one identity per embedding.")
    return replace(pairs, images=replace(pairs.images, identity=_codes(identities, people)))


def with_groups(pairs: Pairs, groups: Groups | None, main: Sequence[str]) -> Pairs:
    """The pairs with their groups. Those of the main attribute are places in `main`."""
    images = len(pairs.images.embeddings) if pairs.images.load_embeddings else 2 * len(pairs.score)
    of_pairs, of_images = None, {}
    for attribute, names in by_attribute(groups).items():
        if np.shape(names) not in (pairs.first.shape, (len(pairs.first), 2)):
            hint = "With one group per embedding, that is `groups[X]`."
            raise FaceparityError(f"Give one group per pair, or one for each side. {hint}")
        known = main if of_pairs is None else sorted(distinct_names(names))
        sides = _codes(names, known).reshape(len(pairs.first), -1)
        first, second = sides[:, 0], sides[:, -1]
        if of_pairs is None:
            of_pairs = shared_group(first, second)
        codes = of_images[attribute or "group"] = np.full(images, UNKNOWN)
        # A pair that is in no group must not undo what another pair says of an image.
        for rows, side in ((pairs.first, first), (pairs.second, second)):
            codes[rows[side >= 0]] = side[side >= 0]
    return replace(pairs, images=replace(pairs.images, attributes=of_images), group=of_pairs)


def by_attribute(groups: Groups | None) -> Mapping[str, ArrayLike]:
    """The groups by attribute, the main one first. Its name is empty if none was given."""
    if isinstance(groups, Mapping):
        return groups
    return {} if groups is None else {"": groups}


def main_groups(groups: Groups | None) -> list[str]:
    return sorted(distinct_names(next(iter(by_attribute(groups).values()), ())))


def distinct_names(values: ArrayLike) -> list[str]:
    """In the order of their first appearance. None and "" are no names."""
    return [name for name in _as_text(values).dropna().unique() if name]


def _as_text(values: ArrayLike) -> pd.Series:
    return pd.Series(np.asarray(values, object).ravel()).astype("str")


def _codes(values: ArrayLike, names: Sequence[str]) -> Ints:
    return pd.Index(names, dtype="str").get_indexer(_as_text(values))


@dataclass(frozen=True)
class Roster:
    """Salted hashes of names. They confirm a name that is tried, but do not list any."""

    salt: str
    hashes: Ints

    @classmethod
    def of(cls, names: Iterable[str], seed: int) -> Self:
        plain = sorted({_plain(name) for name in names})
        # Not a random salt, so that the same fit gives the same file.
        salt = hashlib.blake2b(ascii((seed, plain)).encode(), digest_size=16).hexdigest()
        return cls(salt, np.sort(_hashes(plain, salt)))

    def among(self, names: Iterable[str]) -> list[str]:
        distinct = sorted({str(name) for name in names})
        is_known = np.isin(_hashes(map(_plain, distinct), self.salt), self.hashes)
        return [distinct[place] for place in np.flatnonzero(is_known)]


def vector_names(vectors: Floats) -> list[str]:
    """What stands in for the names of images that have none."""
    return [hashlib.sha256(row.astype(np.float32).tobytes()).hexdigest() for row in vectors]


def _plain(name: str) -> str:
    """A name without what retyping changes: `007`, `7` and `7.0` are one, as are `A_b` and `a B`.

    Saved calibrators depend on it.
    """
    words = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("\\", "/")
    return re.sub(r"^0*([1-9]\d*|0)(\.0*)?$", r"\1", " ".join(words.split()))


def _hashes(names: Iterable[str], salt: str) -> Ints:
    texts = (name.encode(errors="surrogatepass") for name in names)
    digests = (hashlib.blake2b(text, digest_size=8, salt=bytes.fromhex(salt)) for text in texts)
    return np.frombuffer(b"".join(digest.digest() for digest in digests), "<i8")


@dataclass(frozen=True)
class EmbeddingProfile:
    """The directions that a model's embeddings use. Another model uses other ones.

    An embedding's strangeness is the log of its squared Mahalanobis distance from the mean.
    """

    mean: Floats
    axes: Floats
    """The principal directions as columns, each divided by the deviation along it."""
    usual: float
    spread: float
    foreign: float
    """The strangeness of a random direction, which is what another model's embedding is."""

    @classmethod
    def fit(cls, some: Floats, others: Floats) -> Self | None:
        """The profile of the images of two sets of people, or None if they are too few.

        One set gives the axes and the other the spread along them, which the first would
        understate.
        """
        if min(len(some), len(others)) < FEWEST_IMAGES:
            return None
        some, others = _sample(some), _sample(others)
        mean = some.mean(axis=0)
        axes = np.linalg.eigh((some - mean).T @ (some - mean))[1]
        variances = np.square((others - mean) @ axes).mean(axis=0)
        if not variances.any():
            return None
        axes = (axes / np.sqrt(variances + SMALLEST_VARIANCE * variances.mean())).astype(np.float32)
        usual = _strangeness(others, mean, axes)
        random = unit_length(np.random.default_rng(0).normal(size=(256, len(mean))))
        foreign = np.median(_strangeness(random, mean, axes))
        return cls(mean, axes, float(np.median(usual)), float(usual.std()), float(foreign))

    @property
    def is_distinctive(self) -> bool:
        """Whether another model's embeddings would stand out."""
        return self.foreign - self.usual > max(LEAST_RISE, 3 * self.spread)

    def mismatch(self, vectors: Floats) -> str | None:
        people = max(len(vectors) / IMAGES_OF_ONE_PERSON, 1)
        by_chance = self.spread * (2 + 4 / people**0.5)
        limit = self.usual + max((self.foreign - self.usual) / 2, LEAST_RISE, by_chance)
        strange = _strangeness(_sample(vectors), self.mean, self.axes) > limit
        share = float(strange.mean())
        if share < FOREIGN_SHARE or strange.sum() < min(2, len(strange)):
            return None
        return f"{share:.0%} of the embeddings lie in directions that its model does not use"

    def coloured(self, noise: Floats) -> Floats:
        """Standard normal noise, made into embeddings with the same mean and covariance."""
        return self.mean + noise @ (self.axes / np.square(self.axes).sum(axis=0)).T


def _sample(vectors: Floats) -> Floats:
    if len(vectors) > MOST_IMAGES:
        vectors = np.random.default_rng(0).choice(vectors, MOST_IMAGES, replace=False)
    return unit_length(vectors.astype(np.float64))


def _strangeness(unit: Floats, mean: Floats, axes: Floats) -> Floats:
    return np.log(np.square((unit - mean) @ axes).mean(axis=1) + 1e-12)


@dataclass(frozen=True)
class ScoreProfile:
    """The `QUANTILES` of each class's scores. New pairs may mix the classes in any proportion."""

    impostor: Floats
    genuine: Floats
    pairs: int
    sign: int
    """-1 for distances. The profile holds them as they were given."""

    @classmethod
    def fit(cls, scores: Floats, labels: Bools, *, distance: bool) -> Self:
        sign = -1 if distance else 1
        impostor, genuine = (np.quantile(sign * scores[k], QUANTILES) for k in (~labels, labels))
        return cls(impostor, genuine, len(scores), sign)

    @property
    def range(self) -> tuple[float, float]:
        both = np.r_[self.impostor, self.genuine]
        return float(both.min()), float(both.max())

    def mismatch(self, scores: Floats) -> str | None:
        scores = self.sign * scores
        low, high = self.range
        if self._lie_outside(scores) or self._are_squeezed(scores):
            how = "another range"
        elif self._have_another_shape(scores):
            how = "another distribution"
        else:
            return None
        return (
            f"the scores have {how}: they run from {scores.min():.3g} to {scores.max():.3g} with "
            f"a median of {np.median(scores):.3g}, and the fitted ones ran from {low:.3g} to "
            f"{high:.3g} with medians of {np.median(self.impostor):.3g} for impostors and "
            f"{np.median(self.genuine):.3g} for genuine pairs"
        )

    def _lie_outside(self, scores: Floats) -> bool:
        low, high = self.range
        room = (high - low) * (0.1 + 5 / self.pairs**0.5)
        lowest, highest = low - room, high + room
        # Two copies of one image get the perfect score, which no fitted pair may have had.
        if self.sign < 0:
            lowest = min(lowest, 0)
        elif high > 0:
            highest = max(highest, 1.001)
        outside = int(((scores < lowest) | (scores > highest)).sum())
        return outside > max(OUTSIDE_SHARE * len(scores), min(2, len(scores) / 2))

    def _are_squeezed(self, scores: Floats) -> bool:
        narrowest = min(np.ptp(np.quantile(k, [0.05, 0.95])) for k in (self.impostor, self.genuine))
        is_repeated = len(np.unique(scores.round(6))) < PAIRS_FOR_SPREAD
        return not is_repeated and bool(np.ptp(scores) < SQUEEZED * narrowest)

    def _have_another_shape(self, scores: Floats) -> bool:
        if len(scores) < PAIRS_FOR_SHAPE:
            return False
        points = np.quantile(scores, QUANTILES)
        misfit = self._misfit(points)
        rescaled = min(self._misfit(slope * points + shift) for slope, shift in RESCALINGS)
        return misfit > UNEXPLAINED or (rescaled < 0.06 and misfit > rescaled + 0.1)

    def _misfit(self, points: Floats) -> float:
        """The Kolmogorov distance from these quantiles to the nearest mix of the two classes."""
        knowns = np.sort(points), self.impostor, self.genuine
        observed, impostor, genuine = (k.searchsorted(points, "right") / len(k) for k in knowns)
        share = np.linspace(0, 1, 101)[:, None]
        return float(np.abs(share * genuine + (1 - share) * impostor - observed).max(axis=1).min())
