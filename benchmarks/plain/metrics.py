"""The papers' metrics on scikit-learn, as shares. Pairs have `label`, `score` and `probability`."""

import numpy as np
import pandas as pd
from sklearn.metrics import brier_score_loss, roc_auc_score, roc_curve

Curve = tuple[np.ndarray, np.ndarray, np.ndarray]


def curve(pairs: pd.DataFrame) -> Curve:
    fpr, tpr, thresholds = roc_curve(pairs.label, pairs.score, drop_intermediate=False)
    return fpr, tpr, np.minimum(thresholds, 1)


def accuracy(pairs: pd.DataFrame) -> dict[str, float]:
    fpr, tpr, _ = curve(pairs)
    found = {f"tpr@{alpha}": np.interp(alpha, fpr, tpr) for alpha in (0.001, 0.01)}
    return found | {"auroc": roc_auc_score(pairs.label, pairs.score)}


def calibration(pairs: pd.DataFrame, bins: int) -> dict[str, float]:
    pairs = pairs.sort_values("probability", kind="stable")
    gaps, count = (pairs.probability - pairs.label).to_numpy(), len(pairs)
    cuts = [i * (count - 1) // bins + 1 for i in range(1, bins)]
    return {
        "ks": np.abs(gaps.cumsum()).max() / count,
        "ece": sum(abs(part.sum()) for part in np.split(gaps, cuts)) / count,
        "brier": brier_score_loss(pairs.label, pairs.probability),
    }


def group_rates(everyone: Curve, group: pd.DataFrame) -> dict[str, float]:
    """Interpolated, at thresholds from the test fold itself."""
    fpr, tpr, thresholds = everyone
    own_fpr, own_tpr, own = (values[::-1] for values in curve(group))
    rates: dict[str, float] = {}
    for alpha in (0.001, 0.01):
        rates[f"fpr@{alpha}"] = np.interp(np.interp(alpha, fpr, thresholds), own, own_fpr)
        rates[f"fnr@{alpha}"] = 1 - np.interp(np.interp(1 - alpha, tpr, thresholds), own, own_tpr)
    return rates


def spread(groups: list[dict[str, float]], ddof: int = 1) -> dict[str, float]:
    found: dict[str, float] = {}
    for name in groups[0]:
        values = np.array([group[name] for group in groups])
        gaps = abs(values - values.mean())
        found |= {f"{name}_mean": values.mean(), f"{name}_std": values.std(ddof=ddof)}
        found |= {f"{name}_aad": gaps.mean(), f"{name}_mad": gaps.max()}
    return found
