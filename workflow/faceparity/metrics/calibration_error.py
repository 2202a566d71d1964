"""How far probabilities are from the frequencies that they claim."""

import numpy as np

from faceparity.arrays import Bools, Floats

MEASURES = ("ks", "ece", "brier")


def calibration_errors(
    probabilities: Floats, labels: Bools, *, bins: int, average_ties: bool
) -> dict[str, float]:
    """KS, ECE and the Brier score.

    With pairs in order of probability and C_m the sum of (p - y) over the first m, KS is
    max |C_m| / n. ECE sums |C| over bins of equal count. With `average_ties`, tied pairs share
    their mean label, so that the order of the rows cannot matter.
    """
    count = len(labels)
    if not count or np.isnan(probabilities).any():
        return dict.fromkeys(MEASURES, float("nan"))
    order = np.argsort(probabilities, kind=None if average_ties else "stable")
    ordered, outcomes = probabilities[order], labels[order].astype(np.float64)
    if average_ties:
        tie = np.cumsum(np.r_[0, ordered[1:] != ordered[:-1]])
        outcomes = (np.bincount(tie, outcomes) / np.bincount(tie))[tie]
    cumulative = np.r_[0, np.cumsum(ordered - outcomes)] / count
    edges = np.r_[0, np.arange(1, bins + 1) * (count - 1) // bins + 1]
    return {
        "ks": float(np.abs(cumulative).max()),
        "ece": float(np.abs(np.diff(cumulative[edges])).sum()),
        "brier": float(np.mean((probabilities - labels) ** 2)),
    }
