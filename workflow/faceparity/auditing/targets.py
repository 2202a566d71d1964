"""Notice a threshold that misses the rate that it was set for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc

from faceparity.arrays import Floats
from faceparity.metrics.pairs import units_of
from faceparity.metrics.predictions import TARGETS, HeldOut
from faceparity.metrics.rates import TAIL, SharedPeople
from faceparity.metrics.roc import Roc


def nearest_if_unreachable(roc: Roc, target: float) -> dict[str, float] | None:
    """The next threshold that exists, if the one for a target FMR rejects everybody, or if tied
    scores make the FMR jump from under half the target to far over it."""
    false_matches, rejected = roc.errors_at(roc.threshold_for_fpr(target))
    point = int(np.searchsorted(roc.false_accepts, false_matches, side="right"))
    following = int(roc.false_accepts[point])
    is_low = bdtr(false_matches, roc.impostors, target) < TAIL
    is_high = bdtrc(following - 1, roc.impostors, target) < TAIL
    jumps = following > false_matches + 1 and (is_low or is_high)
    if rejected < roc.genuine and not (jumps and false_matches < target * roc.impostors / 2):
        return None
    return {
        "threshold": float(roc.thresholds[point]),
        "fmr": following / roc.impostors,
        "fnmr": 1 - int(roc.true_accepts[point]) / roc.genuine,
    }


def missed_targets(
    scored: pd.DataFrame, images: pd.DataFrame, fitted: Mapping[str, HeldOut]
) -> list[dict[str, Any]]:
    """The methods whose thresholds, set on each fold's calibration pairs, give the held-out pairs
    a rate whose interval does not hold the target."""
    tested = scored.loc[scored.tested, ["first", "second", "label", "fold", "counted"]]
    first, second, _ = units_of(tested, images)
    missed = []
    for name, point in (("fmr", "fpr"), ("fnmr", "fnr")):
        rows = (tested.counted & (tested.label == (name == "fnmr"))).to_numpy()
        shared = SharedPeople(first[rows], second[rows])
        fold, folds = pd.factorize(tested.fold.to_numpy()[rows])
        for method, held_out in fitted.items():
            for target in TARGETS:
                variant = held_out.variant(None, target if name == "fmr" else None)
                cuts = [held_out.thresholds[variant, f][f"{point}@{target}"] for f in folds]
                if not cuts or np.isnan(cuts).any():  # with one fold, nothing is calibrated
                    continue
                margin: Floats = held_out.predictions[variant].score[rows] - np.array(cuts)[fold]
                if name == "fmr":
                    rate = shared.rate(margin >= 0, margin)
                else:
                    rate = shared.rate(margin < 0, -margin)
                low, high = rate.interval()
                # A threshold that is set on N pairs is itself only good to about 1 / N.
                if abs(target - np.clip(target, low, high)) > 1 / rate.pairs:
                    found = {"value": rate.value, "low": low, "high": high}
                    missed.append({"method": method, "rate": name, "target": target} | found)
    return missed
