"""How metrics are headed."""

from collections.abc import Iterable

ACCURACY = ("auroc", "tpr@0.001", "tpr@0.01")
STATISTICS = {"mean": "Mean", "aad": "AAD", "mad": "MAD", "std": "STD"}
HEADLINES = (*ACCURACY, "ks_mean", "fpr@0.01_aad", "fpr@0.001_aad")
_NAMES = {"auroc": "AUROC", "accuracy": "Accuracy", "ks": "KS", "ece": "ECE", "brier": "Brier"}


def percent(rate: float | str) -> str:
    return f"{100 * float(rate):g}%"


def metric_title(metric: str) -> str:
    if metric.startswith("achieved_"):
        rate, _, target = metric.removeprefix("achieved_").partition("@")
        return f"{rate.upper()} achieved for {percent(target)}"
    measure, _, statistic = metric.partition("_")
    rate, _, target = measure.partition("@")
    title = _NAMES.get(measure) or f"{rate.upper()} at {percent(target)}" + " FPR" * (rate == "tpr")
    return f"{title}, {STATISTICS[statistic].replace('Mean', 'mean')}" if statistic else title


def deviations_of(measure: str, statistics: Iterable[str] = STATISTICS) -> list[str]:
    return [f"{measure}_{statistic}" for statistic in statistics]
