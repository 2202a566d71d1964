"""Array types, and the cosines of embeddings."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

# Short names for the array types that the library passes around.

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Pixels = NDArray[np.uint8]


# Cosine scores of pairs of embeddings.

PAIRS_AT_ONCE = 64
ROWS_AT_ONCE = 256


def _lengths(vectors: Floats) -> Floats:
    """1 for a row of zeros, which stands for a lost image."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return np.where(lengths > 0, lengths, 1)


def unit_length(vectors: Floats) -> Floats:
    return vectors / _lengths(vectors).astype(vectors.dtype)[:, None]


def cosines(vectors: Floats, first: Ints, second: Ints) -> Floats:
    """In the precision of the vectors."""
    return dot_products(unit_length(vectors), first, second)


def exact_cosines(vectors: Floats, first: Ints, second: Ints) -> Floats:
    """In double precision, without a copy of the vectors in it."""
    lengths = _lengths(vectors)
    return dot_products(vectors, first, second, np.float64) / (lengths[first] * lengths[second])


def dot_products(
    vectors: Floats, first: Ints, second: Ints, dtype: DTypeLike | None = None
) -> Floats:
    scores = np.empty(len(first), dtype or vectors.dtype)
    # Pairs between the same two stretches of rows go together, so their rows stay in the cache.
    stretch = max(ROWS_AT_ONCE, -(-len(vectors) // 256))
    order = np.argsort(
        (first // stretch * 256 + second // stretch).astype(np.uint16), kind="stable"
    )
    for start in range(0, len(first), PAIRS_AT_ONCE):
        part = order[start : start + PAIRS_AT_ONCE]
        scores[part] = np.vecdot(
            vectors.take(first[part], 0), vectors.take(second[part], 0), dtype=dtype
        )
    return scores
