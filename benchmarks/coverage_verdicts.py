"""How often the verdicts on FairCal's claims are wrong, on made-up results by fold."""

from itertools import product

import numpy as np
import pandas as pd

from benchmarks.coverage_people import Random
from faceparity.auditing.folds import ACCURACY, CLAIMS, MARGINS

FOLDS = 5
MARGIN = 5
"""The mixture's margins, in standard deviations of a fold's difference."""
METHODS = ("baseline", "faircal", "faircal-gmm", "fsn", "agenda")
METRICS = list(dict.fromkeys(metric for claim in CLAIMS for metric in claim.metrics))


def _verdicts(folds: pd.DataFrame) -> dict[str, str]:
    def by_fold(method: str, metric: str) -> pd.Series:
        return folds[f"{method} {metric}"]

    return {claim.name: claim.verdict(claim.gains(by_fold)) for claim in CLAIMS}


def verdict_shares(
    merits: dict[str, float], correlation: float, runs: int, random: Random
) -> pd.DataFrame:
    """The share of each verdict, by claim.

    A method's merit is how much better than the baseline it is in every metric, in standard
    deviations of a fold's difference. `correlation` is that between the folds' differences, which
    comes from their shared calibration data. Metrics are independent, which is the hardest case.
    """
    names = list(product(METHODS, METRICS))
    columns = [f"{method} {metric}" for method, metric in names]
    means = [merits.get(method, 0) * (1 if metric in ACCURACY else -1) for method, metric in names]
    points = [MARGINS.get(metric, 1) / MARGIN for _, metric in names]
    found = []
    for _ in range(runs):
        own = random.normal(0, np.sqrt((1 - correlation) / 2), (FOLDS, len(names)))
        shared = random.normal(0, np.sqrt(correlation / 2), len(names))
        # Some folds are harder for every method.
        hardness = np.tile(random.normal(0, 2, (FOLDS, len(METRICS))), len(METHODS))
        folds = pd.DataFrame((own + shared + hardness + means) * points, columns=columns)
        found.append(_verdicts(folds))
    shares = pd.DataFrame(found).apply(lambda claim: claim.value_counts(normalize=True)).T
    verdicts = ["supported", "partly supported", "contradicted", "mixed"]
    return shares.reindex(columns=verdicts).fillna(0)
