"""The equal error rate, at which a group's FMR and FNMR meet."""

import numpy as np
import pandas as pd

from faceparity.arrays import Floats
from faceparity.metrics.audit import Auditor
from faceparity.metrics.roc import Roc

COLUMNS = {"attribute": "str", "group": "str"} | dict.fromkeys(
    ["threshold", "eer", "eer_low", "eer_high"], float
)


def equal_error_rates(auditor: Auditor, scores: Floats) -> pd.DataFrame:
    """Each group at its own threshold, for those that have both kinds of pair.

    At any threshold the true EER lies between the true FMR and FNMR, so its interval is the one
    that spans both of theirs.
    """
    records = []
    for attribute, group, rows in auditor.each_group():
        roc = Roc.of(scores.compress(rows), auditor.labels.compress(rows))
        if not (roc.genuine and roc.impostors):
            continue
        threshold, eer = _crossing(roc)
        ends = [
            end
            for name in ("fmr", "fnmr")
            for end in auditor.pairs_behind(name, rows, scores).rate(threshold).interval()
        ]
        records.append((attribute, group, threshold, eer, min(ends), max(ends)))
    return pd.DataFrame(records, columns=list(COLUMNS)).astype(COLUMNS)


def _crossing(roc: Roc) -> tuple[float, float]:
    """The nearest threshold, and the rate on the straight line between the two around it."""
    excess = roc.fpr + roc.tpr - 1  # the FMR less the FNMR, which rises from -1 to 1
    after = int(np.searchsorted(excess, 0))
    around = slice(after - 1, after + 1)
    nearest = after if excess[after] <= -excess[after - 1] else after - 1
    return float(roc.thresholds[nearest]), float(np.interp(0, excess[around], roc.fpr[around]))
