"""Cosine scores of pairs of embeddings."""

import numpy as np

from faceparity.arrays import Floats, Ints

PAIRS_AT_ONCE = 256  # so that both sides stay in the processor's cache


def unit_length(vectors: Floats) -> Floats:
    """Rows scaled to length 1. Rows of zeros, which stand for lost images, stay as they are."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return vectors / np.where(lengths > 0, lengths, 1).astype(vectors.dtype)[:, None]


def cosines(vectors: Floats, first: Ints, second: Ints) -> Floats:
    """In the precision of the vectors."""
    return dot_products(unit_length(vectors), first, second)


def dot_products(vectors: Floats, first: Ints, second: Ints) -> Floats:
    scores = np.empty(len(first), vectors.dtype)
    for start in range(0, len(first), PAIRS_AT_ONCE):
        part = slice(start, start + PAIRS_AT_ONCE)
        scores[part] = np.vecdot(vectors[first[part]], vectors[second[part]])
    return scores
