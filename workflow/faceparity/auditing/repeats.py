"""Find the rows that add no evidence: repeats of a pair, and images against themselves."""

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats
from faceparity.metrics.pairs import couple_keys


def count_once(pairs: pd.DataFrame, scores: Floats | None) -> tuple[Bools, dict[str, int]]:
    """Which rows count, and how many were left out. The rows must name their images.

    The first row of a pair stands even if it failed, so that a retry hides no failure.
    """
    first, second = pairs["first"].to_numpy(), pairs["second"].to_numpy()
    key = couple_keys(first, second)
    order = np.argsort(key, kind="stable")
    key = key[order]
    repeats = np.flatnonzero(key[1:] == key[:-1]) + 1
    later, earliest = order[repeats], order[np.searchsorted(key, key[repeats])]
    apart = first[later] != second[later]
    later, earliest = later[apart], earliest[apart]

    counted = first != second
    left_out = {"self_pairs": int((~counted).sum()), "repeats": len(later)}
    counted[later] = False
    labels = pairs.label.to_numpy()
    left_out["other_labels"] = int((labels[later] != labels[earliest]).sum())
    if scores is not None:
        both_failed = np.isnan(scores[later]) & np.isnan(scores[earliest])
        left_out["other_scores"] = int(((scores[later] != scores[earliest]) & ~both_failed).sum())
    return counted, left_out
