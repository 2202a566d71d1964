"""The one threshold that keeps every group's FMR within a limit, and what it costs."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from faceparity.arrays import Floats
from faceparity.metrics.audit import (
    FEWEST_PEOPLE,
    RATES_COLUMNS,
    Auditor,
    GroupPairs,
    Record,
    rates_record,
)

COLUMNS = {"basis": "str", "limit": float, "threshold": float, "attribute": "str", "group": "str"}
COLUMNS |= RATES_COLUMNS
COUNTED, WITH_MARGIN = "counted", "with margin"


def one_threshold(auditor: Auditor, scores: Floats, limit: float) -> pd.DataFrame:
    """Every group's rates at two thresholds, neither of which a small group sets.

    At the `counted` one no FMR exceeds the limit. At the one `with margin` no upper end of an
    interval does, but for groups with too few pairs to show that at any threshold.
    """
    groups = [auditor.pairs_behind("fmr", rows, scores) for _, _, rows in auditor.each_group()]
    # All pairs together come first, and count however few the people are.
    judged = groups[:1] + [g for g in groups[1:] if g.shared.people >= FEWEST_PEOPLE]
    counted = max(_allowing(group, _most_errors(group, limit)) for group in judged)
    thresholds = {COUNTED: counted}
    if provable := [group for group in judged if _is_shown(group, math.inf, limit)]:
        thresholds[WITH_MARGIN] = _with_margin(provable, counted, limit)
    thresholds = {basis: _rounded(threshold, scores) for basis, threshold in thresholds.items()}

    records: list[Record] = []
    for (attribute, group, rows), impostors in zip(auditor.each_group(), groups, strict=True):
        genuine = auditor.pairs_behind("fnmr", rows, scores)
        for basis, threshold in thresholds.items():
            keys = {"basis": basis, "limit": limit, "threshold": threshold}
            rates = rates_record(impostors.rate(threshold), genuine.rate(threshold))
            records.append(keys | {"attribute": attribute, "group": group} | rates)
    table = pd.DataFrame(records, columns=list(COLUMNS)).astype(COLUMNS)
    return table.sort_values("basis", kind="stable", ignore_index=True)


def _most_errors(group: GroupPairs, limit: float) -> int:
    return min(int(limit * len(group.scores) + 1e-9), len(group.scores) - 1)


def _allowing(group: GroupPairs, errors: int) -> float:
    """The lowest threshold at which the group has at most so many false matches."""
    return float(np.nextafter(np.partition(group.scores, -errors - 1)[-errors - 1], np.inf))


def _is_shown(group: GroupPairs, threshold: float, limit: float) -> bool:
    return group.rate(threshold).interval()[1] <= limit


def _with_margin(groups: Sequence[GroupPairs], threshold: float, limit: float) -> float:
    """An upper end need not fall with every error less, so it goes on until all hold at once."""
    while over := [group for group in groups if not _is_shown(group, threshold, limit)]:
        group = over[0]
        enough, too_many = 0, int(np.count_nonzero(group.scores >= threshold))
        while too_many - enough > 1:
            middle = (enough + too_many) // 2
            if _is_shown(group, _allowing(group, middle), limit):
                enough = middle
            else:
                too_many = middle
        threshold = _allowing(group, enough)
    return threshold


def _rounded(threshold: float, scores: Floats) -> float:
    """A short number that decides every pair alike, so that it can be copied from a page."""
    above = scores[scores >= threshold]
    following = above.min() if len(above) else threshold + 1e-3 * np.ptp(scores)
    for digits in range(2, 16):
        short = math.ceil(threshold * 10**digits) / 10**digits
        if threshold <= short <= following:
            return short
    return threshold
