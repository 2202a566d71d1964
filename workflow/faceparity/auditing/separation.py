"""Notice a model that cannot tell people apart, as one that is fed the wrong pixels cannot."""

import numpy as np

from faceparity.arrays import Bools, Floats, unit_length
from faceparity.metrics.roc import Roc

LOWEST_AUROC = 0.75
HIGHEST_MEAN_COSINE = 0.97
"""Sound models can share a large common direction: dlib's has a mean cosine of about 0.85."""


def mean_cosine(vectors: Floats) -> float:
    """Over all pairs of the images that have an embedding."""
    centre = unit_length(vectors).sum(axis=0, dtype=np.float64) / vectors.any(axis=1).sum()
    return float(centre @ centre)


def alarm(auroc: float, vectors: Floats | None) -> str:
    """What is wrong and what to check, or "" for a model that works."""
    signs = []
    if auroc < LOWEST_AUROC:
        signs.append(
            f"genuine and impostor scores barely separate (the AUROC is {auroc:.2f}, and chance "
            "is 0.50)"
        )
    if vectors is not None and (cosine := mean_cosine(vectors)) > HIGHEST_MEAN_COSINE:
        signs.append(f"all the embeddings point one way (their mean cosine is {cosine:.3f})")
    if not signs:
        return ""
    return (
        f"{' and '.join(signs)}. The model may have been given pixels on the wrong scale or in "
        "the wrong order. Check its `mean`, `std` and `channels` before you use these results."
    )


def separation_alarm(scores: Floats, labels: Bools, vectors: Floats | None) -> str:
    return alarm(Roc.of(scores, labels).auroc(), vectors)
