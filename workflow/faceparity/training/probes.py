"""Fresh classifiers that measure how much of an attribute is left in a model's features.

A model's own classifiers can be at chance on features that still hold the attribute in full.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from faceparity.arrays import Bools, Floats

TEST_SHARE = 0.2
HIDDEN_UNITS = 256
MIN_IMAGES = 20
COLUMNS = ["probe", "accuracy", "balanced", "majority", "chance", "images"]


def probe(features: Floats, labels: pd.Series, test: Bools, seed: int) -> Iterator[dict[str, Any]]:
    """The accuracy in percent of a two-layer and of a linear probe on people they never saw."""
    codes = labels.factorize(sort=True)[0]
    fitting, test = ~test & (codes >= 0), test & (codes >= 0)
    if fitting.sum() < MIN_IMAGES or not test.any() or len(np.unique(codes[fitting])) < 2:
        return
    scaler = StandardScaler().fit(features[fitting])
    counts, truth = np.bincount(codes[fitting]), codes[test]
    # Early stopping splits by class, which needs a few images of each.
    can_stop = bool(counts[counts > 0].min() >= 2 and fitting.sum() >= 10 * len(counts))
    probes = {
        "mlp": MLPClassifier(
            (HIDDEN_UNITS,), early_stopping=can_stop, n_iter_no_change=20, random_state=seed
        ),
        "linear": LogisticRegression(max_iter=1000),
    }
    for name, classifier in probes.items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            classifier.fit(scaler.transform(features[fitting]), codes[fitting])
        right = pd.Series(classifier.predict(scaler.transform(features[test])) == truth)
        yield {
            "probe": name,
            "accuracy": 100 * right.mean(),
            "balanced": 100 * right.groupby(truth).mean().mean(),
            "majority": 100 * np.mean(truth == counts.argmax()),
            "chance": 100 / len(np.unique(truth)),
            "images": len(truth),
        }
