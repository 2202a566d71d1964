"""The arrays that a caller gives a `Calibrator`, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from faceparity.arrays import Floats, Ints
from faceparity.calibration.method import Images, Pairs
from faceparity.errors import FaceparityError
from faceparity.metrics.similarity import exact_cosines
from faceparity.store.columns import UNKNOWN, shared_group

Groups = ArrayLike | Mapping[str, ArrayLike]
BAD_EMBEDDING = "An embedding is NaN or all zeros."


def _require(holds: object, message: str) -> None:
    if not holds:
        raise FaceparityError(message)


def _names(values: ArrayLike) -> pd.Series:
    names = pd.Series(np.asarray(values, object)).astype("str")
    return names.where(names != "")


@dataclass(frozen=True)
class GivenPairs:
    first: Ints
    second: Ints
    score: Floats
    from_embeddings: bool
    embeddings: Floats | None
    identities: pd.Series | None
    attributes: dict[str, list[pd.Series]]
    """The groups of each side, by attribute, the main one first. Its name may be empty."""

    @classmethod
    def of(
        cls,
        X: ArrayLike,
        *,
        distance: bool,
        embeddings: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        identities: ArrayLike | None = None,
        groups: Groups | None = None,
    ) -> Self:
        rows, vectors = np.asarray(X), None
        _require(rows.size, "There are no pairs.")
        if embeddings is None:
            _require(
                rows.ndim == 1 and scores is None,
                "Without `embeddings`, X must be one score per pair.",
            )
            scores, rows, identities = rows, np.zeros((len(rows), 2), np.int32), None
        else:
            vectors = checked_embeddings(embeddings)
            are_rows = (
                rows.shape[1:] == (2,)
                and rows.dtype.kind in "iu"
                and 0 <= rows.min() <= rows.max() < len(vectors)
            )
            _require(
                are_rows, "With `embeddings`, X must have shape (pairs, 2) and hold rows of them."
            )
            _require(np.take(vectors.any(axis=1), rows).all(), BAD_EMBEDDING)
            _require(
                identities is None or np.shape(identities) == (len(vectors),),
                "Give one identity per embedding.",
            )
        first, second = rows.astype(np.int64).T
        if scores is None:
            assert vectors is not None
            _require(
                not distance, "`distance` is for given scores, but these are cosines of embeddings."
            )
            score = exact_cosines(vectors, first, second)
        else:
            score = np.asarray(scores, np.float64) * (-1 if distance else 1)
            _require(
                score.shape == first.shape and np.isfinite(score).all(),
                "Give one finite score per pair.",
            )
        attributes = {}
        for name, values in by_attribute(groups).items():
            named = np.asarray(values, object)
            _require(
                named.shape in (first.shape, rows.shape),
                "Give one group per pair, or one for each side. With one group per embedding, "
                "that is `groups[X]`.",
            )
            attributes[name] = [_names(s) for s in (named.T if named.ndim == 2 else (named, named))]
        people = None if identities is None else _names(identities)
        return cls(first, second, score, scores is None, vectors, people, attributes)

    @property
    def used_embeddings(self) -> Floats:
        """Those that some pair names."""
        assert self.embeddings is not None
        return self.embeddings[np.unique([self.first, self.second])]

    def group_names(self, attribute: str | None = None) -> list[str]:
        """Of this attribute, or else the main one."""
        if not self.attributes:
            return []
        sides = self.attributes[attribute or next(iter(self.attributes))]
        return sorted(pd.concat(sides).dropna().unique())

    def coded(self, people: Sequence[str], groups: Sequence[str]) -> Pairs:
        """With people, and the main attribute's groups, as their places in these lists, and -1
        for any other."""
        vectors, pair_group, image_groups = self.embeddings, None, {}
        identity = None if self.identities is None else _places(self.identities, people)
        for attribute, sides in self.attributes.items():
            names = groups if pair_group is None else self.group_names(attribute)
            first, second = (_places(side, names) for side in sides)
            if pair_group is None:
                pair_group = shared_group(first, second)
            codes = np.full(1 if vectors is None else len(vectors), UNKNOWN)
            # A pair that is in no group must not undo what another pair says of an image.
            for rows, side in ((self.first, first), (self.second, second)):
                codes[rows[side >= 0]] = side[side >= 0]
            image_groups[attribute or "group"] = codes
        main = next(iter(image_groups.values()), None)
        load = None if vectors is None else lambda: vectors
        images = Images(load, identity, main, attributes=image_groups)
        return Pairs(images, self.first, self.second, self.score, pair_group)


def by_attribute(groups: Groups | None) -> Mapping[str, ArrayLike]:
    if isinstance(groups, Mapping):
        return groups
    return {} if groups is None else {"": groups}


def checked_embeddings(embeddings: ArrayLike) -> Floats:
    vectors = np.asarray(embeddings, np.float32)
    _require(vectors.ndim == 2 and vectors.size, "`embeddings` must have one row per image.")
    _require(np.isfinite(vectors).all(), BAD_EMBEDDING)
    return vectors


def _places(values: pd.Series, names: Sequence[str]) -> Ints:
    return pd.Index(names, dtype="str").get_indexer(values)
