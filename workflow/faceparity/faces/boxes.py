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
    kept: list[int] = []
    for rows in np.split(order, np.flatnonzero(np.diff(batch[order])) + 1):
        low, high = boxes[rows, :2], boxes[rows, 2:] + nested
        areas = (high - low).prod(axis=1)
        alive = np.ones(len(rows), bool)
        # In slices, since a crowded image has too many candidates to compare all at once.
        for start in range(0, len(rows), 256):
            part = slice(start, start + 256)
            sides = [
                np.minimum(high[part, None, k], high[:, k])
                - np.maximum(low[part, None, k], low[:, k])
                for k in (0, 1)
            ]
            shared = sides[0].clip(0) * sides[1].clip(0)
            own = areas[part, None]
            apart = shared <= limit * (np.minimum(own, areas) if nested else own + areas - shared)
            for place, clear in enumerate(apart, start):
                if alive[place]:
                    kept.append(rows[place])
                    alive &= clear
    return np.array(kept, np.intp)


def corrected(boxes: Floats, shifts: Floats, edge: int) -> Floats:
    return boxes + shifts * np.tile(boxes[:, 2:] - boxes[:, :2] + edge, 2)


def squared(boxes: Floats) -> Floats:
    sides = boxes[:, 2:] - boxes[:, :2]
    longer = sides.max(axis=1, keepdims=True)
    corner = boxes[:, :2] + sides * 0.5 - longer * 0.5
    return np.hstack([corner, corner + longer])
