"""Geometry of candidate boxes, each a row of left, top, right and bottom."""

import numpy as np

from faceparity.arrays import Floats, Ints


def suppress(
    boxes: Floats, confidence: Floats, batch: Ints, limit: float, *, nested: bool = False
) -> Ints:
    """The boxes that no more confident one of the same batch overlaps by more than the limit.

    Overlap is over the union or, with `nested`, over the smaller box, counting edges as pixels.
    """
    # Confidences near 1 often tie. facenet-pytorch's last step then keeps the later box.
    order = np.lexsort((np.arange(len(boxes)) * (-1 if nested else 1), -confidence, batch))
    low, high = boxes[order, :2].T, boxes[order, 2:].T + nested
    table = np.vstack([low, high, (high - low).prod(axis=0)])
    waiting, kept = order, np.zeros(len(boxes), bool)
    # Each round keeps the best waiting box of every batch, and drops those that it overlaps.
    while len(waiting):
        is_best = np.diff(batch[waiting], prepend=-1) > 0
        kept[waiting[is_best]] = True
        best = table.compress(is_best, axis=1).take(is_best.cumsum() - 1, axis=1)
        sides = np.minimum(best[2:4], table[2:4]) - np.maximum(best[:2], table[:2])
        shared = np.maximum(sides, 0).prod(axis=0)
        whole = np.minimum(best[4], table[4]) if nested else best[4] + table[4] - shared
        stays = (shared <= limit * whole) & ~is_best
        waiting, table = waiting[stays], table.compress(stays, axis=1)
    return order[kept[order]]


def corrected(boxes: Floats, shifts: Floats, edge: int) -> Floats:
    return boxes + shifts * np.tile(boxes[:, 2:] - boxes[:, :2] + edge, 2)


def squared(boxes: Floats) -> Floats:
    sides = boxes[:, 2:] - boxes[:, :2]
    longer = sides.max(axis=1, keepdims=True)
    corner = boxes[:, :2] + sides * 0.5 - longer * 0.5
    return np.hstack([corner, corner + longer])
