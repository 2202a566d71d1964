"""Does a run bear out FairCal's claims? Each is tested by paired differences over the folds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from faceparity.report.metric_names import ACCURACY
from faceparity.report.results import Results, Run

RIVALS = ("fsn", "agenda")
MIN_FOLDS = 3
COLUMNS = [
    "dataset",
    "model",
    "claim",
    "verdict",
    "method",
    "against",
    "metric",
    "gain",
    "low",
    "high",
]


@dataclass(frozen=True)
class Claim:
    title: str
    method: str
    against: str
    metrics: tuple[str, ...]
    rivals: tuple[str, ...] = ()
    """Methods that must not beat it, where the claim is to be the best."""
    needs_gain: bool = True
    """Otherwise the claim is only to be at least as good."""


CLAIMS = {
    "accuracy": Claim("Accuracy", "faircal", "baseline", ACCURACY, RIVALS),
    "calibration": Claim("Fair calibration", "faircal", "baseline", ("ks_mean", "ks_aad"), RIVALS),
    "equal_fpr": Claim("Equal FPRs", "faircal", "baseline", ("fpr@0.01_aad", "fpr@0.001_aad")),
    "gmm": Claim(
        "GMM is as good",
        "faircal-gmm",
        "faircal",
        (*ACCURACY, "ks_mean", "fpr@0.01_aad"),
        needs_gain=False,
    ),
}
RULE = (
    "A gain is the mean difference over folds, positive where the method is better, with a 95% "
    "t interval. A claim is supported if FairCal clearly gains on the baseline in one of its "
    "metrics and clearly loses in none; contradicted if it clearly loses and never clearly "
    "gains; and mixed if it does both. For accuracy and calibration, a clear loss to FSN or "
    "AGENDA counts too. The GMM is supported if every interval excludes a loss larger than "
    "FairCal's deviation between folds, and contradicted if it clearly loses in any metric. "
    "Folds share calibration data and several metrics are tested, so take a narrow result as a "
    "guide."
)


def _compare(results: Results, run: Run, claim: Claim) -> Iterator[dict[str, Any]]:
    for against in (claim.against, *claim.rivals):
        for metric in claim.metrics:
            other = results.by_fold(run, against, metric)
            gains = (results.by_fold(run, claim.method, metric) - other).dropna()
            if len(gains) >= MIN_FOLDS:
                gain = gains.mean() * (1 if metric in ACCURACY else -1)
                reach = stdtrit(len(gains) - 1, 0.975) * gains.std() / np.sqrt(len(gains))
                yield {"against": against, "metric": metric, "gain": gain} | {
                    "low": gain - reach,
                    "high": gain + reach,
                    "tolerance": other.std(),
                }


def _verdict(claim: Claim, comparisons: list[dict[str, Any]]) -> str:
    main = [c for c in comparisons if c["against"] == claim.against]
    if not main:
        return "not tested"
    rounding = 1e-9
    loses = any(c["high"] < -rounding for c in comparisons)
    if not claim.needs_gain:
        if loses:
            return "contradicted"
        return "supported" if all(c["low"] >= -c["tolerance"] for c in main) else "inconclusive"
    if any(c["low"] > rounding for c in main):
        return "mixed" if loses else "supported"
    return "contradicted" if loses else "inconclusive"


def verdicts(results: Results) -> pd.DataFrame:
    rows = []
    for run in results.runs:
        for name, claim in CLAIMS.items():
            comparisons = list(_compare(results, run, claim))
            verdict = _verdict(claim, comparisons) if run["available"] else "no data"
            about = {"dataset": run["dataset"], "model": run["model"], "method": claim.method}
            rows += [about | {"claim": name, "verdict": verdict} | c for c in comparisons or [{}]]
    return pd.DataFrame(rows, columns=COLUMNS)
