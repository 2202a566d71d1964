"""The papers' metrics written plainly on scikit-learn, sharing no code with the library."""

import numpy as np
from sklearn.metrics import brier_score_loss, roc_auc_score, roc_curve


def curve(pairs):
    fpr, tpr, thresholds = roc_curve(pairs.label, pairs.score, drop_intermediate=False)
    return fpr, tpr, np.minimum(thresholds, 1)


def accuracy(pairs):
    fpr, tpr, _ = curve(pairs)
    found = {f"tpr@{alpha}": np.interp(alpha, fpr, tpr) for alpha in (0.001, 0.01)}
    return found | {"auroc": roc_auc_score(pairs.label, pairs.score)}


def calibration(pairs, bins):
    pairs = pairs.sort_values("probability", kind="stable")
    gaps, count = (pairs.probability - pairs.label).to_numpy(), len(pairs)
    cuts = [i * (count - 1) // bins + 1 for i in range(1, bins)]
    return {
        "ks": np.abs(gaps.cumsum()).max() / count,
        "ece": sum(abs(part.sum()) for part in np.split(gaps, cuts)) / count,
        "brier": brier_score_loss(pairs.label, pairs.probability),
    }


def group_rates(everyone, group):
    """Interpolated, at thresholds from the test fold itself."""
    fpr, tpr, thresholds = curve(everyone)
    own_fpr, own_tpr, own = (values[::-1] for values in curve(group))
    rates = {}
    for alpha in (0.001, 0.01):
        rates[f"fpr@{alpha}"] = np.interp(np.interp(alpha, fpr, thresholds), own, own_fpr)
        rates[f"fnr@{alpha}"] = 1 - np.interp(np.interp(1 - alpha, tpr, thresholds), own, own_tpr)
    return rates


def spread(groups, ddof=1):
    found = {}
    for name in groups[0]:
        values = np.array([group[name] for group in groups])
        gaps = abs(values - values.mean())
        found |= {f"{name}_mean": values.mean(), f"{name}_std": values.std(ddof=ddof)}
        found |= {f"{name}_aad": gaps.mean(), f"{name}_mad": gaps.max()}
    return found
