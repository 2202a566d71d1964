"""How held-out images spread over the clusters. A full-covariance mixture can collapse on them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Ints
from faceparity.calibration.splits import images_in, splits

COLLAPSED_SHARE = 0.25
COLLAPSED_RATIO = 3


def occupancy(scored: pd.DataFrame, clusters: Mapping[int, Ints]) -> list[dict[str, Any]]:
    """Per fold: a collapse is one cluster with over a quarter of the held-out images, and over
    three times the share of the fullest cluster among the calibration images."""
    folds = []
    for fold, calibration, test in splits(scored) if clusters else ():
        labels = clusters[fold]
        seen = images_in(scored, calibration, len(labels))
        unseen = np.bincount(labels[images_in(scored, test, len(labels)) & ~seen])
        if unseen.any():
            share = float(unseen.max() / unseen.sum())
            usual = float(np.bincount(labels[seen]).max() / seen.sum())
            folds.append(
                {
                    "fold": fold,
                    "occupied": int(np.count_nonzero(unseen)),
                    "largest_share": share,
                    "collapsed": share > max(COLLAPSED_SHARE, COLLAPSED_RATIO * usual),
                }
            )
    return folds


def collapse_warnings(folds: list[dict[str, Any]]) -> list[str]:
    collapsed = [fold for fold in folds if fold["collapsed"]]
    if not collapsed:
        return []
    worst = max(collapsed, key=lambda fold: fold["largest_share"])
    return [
        f"The clustering collapsed in {len(collapsed)} of {len(folds)} folds. In fold "
        f"{worst['fold']} the held-out images fell into {worst['occupied']} clusters, "
        f"{worst['largest_share']:.0%} of them in one. Try fewer clusters or a larger "
        "`gmm_regularisation`."
    ]
