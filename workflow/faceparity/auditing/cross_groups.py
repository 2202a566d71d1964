"""Who is mistaken for whom: the false match rate between every two groups."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from faceparity.metrics.audit import Auditor, Record, rate_record
from faceparity.metrics.pairs import side_groups
from faceparity.metrics.rates import SharedPeople

COLUMNS = (
    dict.fromkeys(["attribute", "operating_point", "group1", "group2"], "str")
    | dict.fromkeys(["impostors", "false_matches"], int)
    | dict.fromkeys(["fmr", "fmr_low", "fmr_high"], float)
)
MOST_GROUPS = 100
"""The table grows with the square of the groups."""


def cross_groups(
    auditor: Auditor, scored: pd.DataFrame, thresholds: Mapping[str, float]
) -> tuple[pd.DataFrame, list[str]]:
    """A row for two groups that have impostor pairs, in whichever order; and what was left out."""
    rows: list[Record] = []
    left_out = []
    for attribute, (_, names) in auditor.groups.items():
        if len(names) > MOST_GROUPS:
            left_out.append(f"{attribute} is left out, as it has over {MOST_GROUPS} groups.")
        elif attribute:
            rows += _of_attribute(auditor, scored, attribute, thresholds)
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS), left_out


def _of_attribute(
    auditor: Auditor, scored: pd.DataFrame, attribute: str, thresholds: Mapping[str, float]
) -> Iterator[Record]:
    one, other, names = side_groups(scored, attribute)
    low, high = np.minimum(one, other).astype(np.int16), np.maximum(one, other)
    usable = np.flatnonzero(auditor.counted & ~auditor.labels & (low >= 0))
    cell = (low * len(names) + high)[usable]
    usable = usable[np.argsort(cell, kind="stable")]
    ends = np.cumsum(np.bincount(cell))
    for code, rows in enumerate(np.split(usable, ends[:-1])):
        if not len(rows):
            continue
        shared = SharedPeople(auditor.first[rows], auditor.second[rows])
        scores = scored.score.to_numpy()[rows]
        groups = {"group1": names[code // len(names)], "group2": names[code % len(names)]}
        for point, threshold in thresholds.items():
            rate = rate_record("fmr", shared.rate(scores >= threshold, scores))
            yield {"attribute": attribute, "operating_point": point} | groups | rate
