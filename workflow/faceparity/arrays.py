"""Array types, ways to go through an array in parts, and the cosines of embeddings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Pixels = NDArray[np.uint8]

FEW_CODES = 16
"""Up to here, a pass for each code is quicker than sorting."""
PAIRS_AT_ONCE = 64
ROWS_AT_ONCE = 256


def slices(length: int, size: int) -> Iterator[slice]:
    """Consecutive slices of `size` that cover `length`. The last may be shorter."""
    return (slice(start, start + size) for start in range(0, length, size))


def members_of(codes: Ints, count: int) -> Iterator[Ints]:
    """For each code from 0 to count - 1, the positions that hold it."""
    if count <= FEW_CODES:
        return (np.flatnonzero(codes == code) for code in range(count))
    small = codes.astype(np.int16 if count < 2**15 - 1 else np.int32)  # 16 bits sort in linear time
    order = np.argsort(small, kind="stable")
    edges = np.searchsorted(small, np.arange(count + 1, dtype=small.dtype), sorter=order)
    return (order[edges[code] : edges[code + 1]] for code in range(count))


def _lengths(vectors: Floats) -> Floats:
    """1 for a row of zeros, which stands for a lost image."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return np.where(lengths > 0, lengths, 1)


def unit_length(vectors: Floats) -> Floats:
    return vectors / _lengths(vectors).astype(vectors.dtype)[:, None]


def cosines(vectors: Floats, first: Ints, second: Ints) -> Floats:
    """The cosine of each pair of rows, in the precision of the vectors."""
    return dot_products(unit_length(vectors), first, second)


def exact_cosines(vectors: Floats, first: Ints, second: Ints) -> Floats:
    """The cosine of each pair of rows in double precision, without a copy of the vectors in it."""
    lengths = _lengths(vectors)
    return dot_products(vectors, first, second, np.float64) / (lengths[first] * lengths[second])


def similarities(vectors: Floats, first: Ints, second: Ints, *, distance: bool) -> Floats:
    """The `exact_cosines` of pairs of rows, or else minus their Euclidean distances."""
    if not distance:
        return exact_cosines(vectors, first, second)
    squares = np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
    products = dot_products(vectors, first, second, np.float64)
    return -np.sqrt((squares[first] + squares[second] - 2 * products).clip(0))


def dot_products(
    vectors: Floats, first: Ints, second: Ints, dtype: DTypeLike | None = None
) -> Floats:
    scores = np.empty(len(first), dtype or vectors.dtype)
    # Pairs between the same two stretches of rows go together, so their rows stay in the cache.
    stretch = max(ROWS_AT_ONCE, -(-len(vectors) // 256))
    tile = (first // stretch * 256 + second // stretch).astype(np.uint16)
    order = np.argsort(tile, kind="stable")
    for part in slices(len(first), PAIRS_AT_ONCE):
        rows = order[part]
        one, other = vectors.take(first[rows], 0), vectors.take(second[rows], 0)
        scores[rows] = np.vecdot(one, other, dtype=dtype)
    return scores
