"""Does a run bear out FairCal's claims? Each is tested by paired differences over the folds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from faceparity.report.results import Results, Run
from faceparity.report.tables import ACCURACY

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
    "A gain is the mean difference over folds, positive where the method is better. The t "
    "intervals of a claim are widened so that all of them hold together at 95%, and a gain or "
    "loss is clear if its interval excludes zero. A claim is supported if FairCal clearly gains on "
    "the baseline in one of its metrics and shows a loss in none, even by a plain 95% interval; "
    "contradicted if it clearly loses and never clearly gains; and mixed if it does both. For "
    "accuracy and calibration, a loss to FSN or AGENDA counts too. The GMM is supported if every "
    "plain interval shows no loss and excludes one larger than FairCal's deviation between folds, "
    "and contradicted if it clearly loses in any metric. Folds share calibration data, so take a "
    "narrow result as a guide."
)
ROUNDING = 1e-9


@dataclass(frozen=True)
class Comparison:
    against: str
    metric: str
    gains: pd.Series
    """By fold."""
    tolerance: float
    """The other method's deviation between folds."""

    def interval(self, among: int = 1) -> tuple[float, float]:
        """The paired t interval, at the level at which `among` of them hold together in 95% of
        runs (Bonferroni)."""
        folds, gain = len(self.gains), self.gains.mean()
        reach = stdtrit(folds - 1, 1 - 0.025 / among) * self.gains.std() / np.sqrt(folds)
        return gain - reach, gain + reach


def _compare(results: Results, run: Run, claim: Claim) -> Iterator[Comparison]:
    for against in (claim.against, *claim.rivals):
        for metric in claim.metrics:
            other = results.by_fold(run, against, metric)
            gains = (results.by_fold(run, claim.method, metric) - other).dropna()
            if len(gains) >= MIN_FOLDS:
                sign = 1 if metric in ACCURACY else -1
                yield Comparison(against, metric, sign * gains, other.std())


def _verdict(claim: Claim, comparisons: list[Comparison]) -> str:
    main = [c for c in comparisons if c.against == claim.against]
    if not main:
        return "not tested"
    among = len(comparisons)
    gains = claim.needs_gain and any(c.interval(among)[0] > ROUNDING for c in main)
    if any(c.interval(among)[1] < -ROUNDING for c in comparisons):
        return "mixed" if gains else "contradicted"
    # Wider intervals hide losses, which must not make a claim easier to support.
    if any(c.interval()[1] < -ROUNDING for c in comparisons):
        return "inconclusive"
    holds = gains if claim.needs_gain else all(c.interval()[0] >= -c.tolerance for c in main)
    return "supported" if holds else "inconclusive"


def verdicts(results: Results) -> pd.DataFrame:
    rows = []
    for run in results.runs:
        for name, claim in CLAIMS.items():
            comparisons = list(_compare(results, run, claim))
            verdict = _verdict(claim, comparisons) if run["available"] else "no data"
            about = {"dataset": run["dataset"], "model": run["model"], "method": claim.method}
            about |= {"claim": name, "verdict": verdict}
            if not comparisons:
                rows.append(about)
            for c in comparisons:
                low, high = c.interval(len(comparisons))
                compared = {"against": c.against, "metric": c.metric, "gain": c.gains.mean()}
                rows.append(about | compared | {"low": low, "high": high})
    return pd.DataFrame(rows, columns=COLUMNS)
