"""Whether one model is better than another, and for whom."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Floats
from faceparity.metrics.audit import Auditor, Scores, recorded_rate, target_points
from faceparity.metrics.bootstrap import OperatingPoint, rate_difference
from faceparity.metrics.pairs import SIDES

COLUMNS = (
    dict.fromkeys(["model", "against", "attribute", "group", "operating_point", "metric"], "str")
    | dict.fromkeys(["difference", "low", "high", "model_rate", "against_rate"], float)
    | {"pairs": int, "people": "Int64"}
)
NO_COMPARISON = pd.DataFrame(columns=list(COLUMNS)).astype(COLUMNS)


def scores_by_row(scored: pd.DataFrame, rows: int) -> Floats:
    """A model's score for each of the data set's pairs; NaN where it has none that counts."""
    scores = np.full(rows, np.nan)
    scores[scored.row[scored.counted]] = scored.score[scored.counted]
    return scores


def comparison(
    pairs: pd.DataFrame,
    images: pd.DataFrame,
    scores: Mapping[str, Floats],
    *,
    fmr: Sequence[float],
    seed: int,
) -> pd.DataFrame:
    """Each model's rates less those of each model before it, on the pairs that both scored.

    Each has its own threshold for the same overall FMR, which every replicate sets afresh.
    """
    pairs = pairs[["first", "second", "label", *(c for c in pairs if c.startswith(SIDES))]]
    rows: list[tuple[Any, ...]] = []
    for against, model in combinations(scores, 2):
        both = ~np.isnan(scores[model]) & ~np.isnan(scores[against])
        if pairs.label[both].nunique() == 2:
            auditor = Auditor(pairs.assign(counted=both), images, seed)
            for point in target_points(fmr):
                found = _differences(auditor, scores[model], scores[against], point)
                rows += [(model, against, *row) for row in found]
    table = pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)
    return table.iloc[np.argsort(table.attribute != "", kind="stable")].reset_index(drop=True)


def _differences(
    auditor: Auditor, own: Floats, other: Floats, point: OperatingPoint
) -> Iterator[tuple[Any, ...]]:
    counted = [auditor.group_rates({"": Scores(scores)}, [point]) for scores in (own, other)]
    resampled = [auditor.resampled_rates(scores, point) for scores in (own, other)]
    for record, other_record in zip(*counted, strict=True):
        attribute, group = record["attribute"], record["group"]
        code = auditor.groups[attribute][1].index(group)
        for metric in ("fnmr", "fmr"):
            rates = recorded_rate(metric, record), recorded_rate(metric, other_record)
            first, second = (getattr(each[attribute], metric)[:, code] for each in resampled)
            difference = rate_difference(first - second, *rates)
            context = rates[0].value, rates[1].value, rates[0].pairs, rates[0].people
            yield attribute, group, point.name, metric, *difference, *context
