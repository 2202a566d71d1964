"""The arrays that a caller gives a `Calibrator`, checked."""

from collections.abc import Sequence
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
    groups: list[pd.Series] | None

    @classmethod
    def of(
        cls,
        X: ArrayLike,
        *,
        distance: bool,
        embeddings: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        identities: ArrayLike | None = None,
        groups: ArrayLike | None = None,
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
            vectors = np.asarray(embeddings, np.float32)
            _require(vectors.ndim == 2, "`embeddings` must have one row per image.")
            are_rows = (
                rows.shape[1:] == (2,)
                and rows.dtype.kind in "iu"
                and 0 <= rows.min() <= rows.max() < len(vectors)
            )
            _require(
                are_rows, "With `embeddings`, X must have shape (pairs, 2) and hold rows of them."
            )
            _require(
                np.isfinite(vectors).all() and np.take(vectors.any(axis=1), rows).all(),
                "An embedding is NaN or all zeros.",
            )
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
        sides = None
        if groups is not None:
            named = np.asarray(groups, object)
            _require(
                named.shape in (first.shape, rows.shape),
                "Give one group per pair, or one for each side.",
            )
            sides = [_names(side) for side in (named.T if named.ndim == 2 else (named, named))]
        people = None if identities is None else _names(identities)
        return cls(first, second, score, scores is None, vectors, people, sides)

    def coded(self, people: Sequence[str], groups: Sequence[str]) -> Pairs:
        """With names as their places in these lists, and -1 for any other."""
        vectors, pair_group, image_group = self.embeddings, None, None
        identity = (
            None
            if self.identities is None
            else pd.Index(people, dtype="str").get_indexer(self.identities)
        )
        if self.groups:
            first, second = (
                pd.Index(groups, dtype="str").get_indexer(side) for side in self.groups
            )
            pair_group = shared_group(first, second)
            image_group = np.full(1 if vectors is None else len(vectors), UNKNOWN)
            image_group[self.first], image_group[self.second] = first, second
        images = Images(None if vectors is None else lambda: vectors, identity, image_group)
        return Pairs(images, self.first, self.second, self.score, pair_group)
