"""Fresh classifiers that measure how much of an attribute is left in a model's features.

A model's own classifiers can be at chance on features that still hold the attribute in full.
"""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from faceparity.arrays import Bools, Floats, Ints
from faceparity.data.splits import person_codes

TEST_SHARE = 0.2
HIDDEN_UNITS = 256
MIN_IMAGES = 20
PROBES = ("mlp", "linear")
COLUMNS = ["probe", "accuracy", "balanced", "majority", "chance", "images", "balanced_se"]


def probe(
    features: Floats, labels: pd.Series, person: pd.Series, tests: Sequence[Bools], seed: int
) -> Iterator[dict[str, Any]]:
    """The accuracy in percent of a two-layer and of a linear probe on people they never saw.

    Each of `tests` is predicted by probes that are fitted on all the other images.
    """
    codes = labels.factorize(sort=True)[0]
    known = codes >= 0
    guesses = {name: np.full(len(codes), -1) for name in (*PROBES, "majority")}
    for test in tests:
        fitting, tested = ~test & known, test & known
        if fitting.sum() < MIN_IMAGES or not tested.any() or len(np.unique(codes[fitting])) < 2:
            continue
        guesses["majority"][tested] = np.bincount(codes[fitting]).argmax()
        scaler = StandardScaler().fit(features[fitting])
        for name in PROBES:
            classifier = _fit(name, scaler.transform(features[fitting]), codes[fitting], seed)
            guesses[name][tested] = classifier.predict(scaler.transform(features[tested]))
    tested = guesses["majority"] >= 0
    if not tested.any():
        return
    truth, people = codes[tested], person_codes(person)[tested]
    for name in PROBES:
        right = pd.Series(guesses[name][tested] == truth, dtype=float)
        classes = right.groupby(truth)
        # A person's images are right or wrong together, so the error is summed by person.
        pulls = (right - classes.transform("mean")) / classes.transform("size") / classes.ngroups
        yield {
            "probe": name,
            "accuracy": 100 * right.mean(),
            "balanced": 100 * classes.mean().mean(),
            "majority": 100 * np.mean(guesses["majority"][tested] == truth),
            "chance": 100 / classes.ngroups,
            "images": len(truth),
            "balanced_se": 100 * np.linalg.norm(pulls.groupby(people).sum()),
        }


def _fit(name: str, features: Floats, codes: Ints, seed: int) -> Any:
    """Every class weighs the same. Otherwise a probe gives up on a small class, which hides how
    well the features tell it apart."""
    counts = np.bincount(codes)
    # Early stopping splits by class, which needs a few images of each.
    can_stop = bool(counts[counts > 0].min() >= 2 and len(codes) >= 10 * len(counts))
    classifier = LogisticRegression(max_iter=1000)
    if name == "mlp":
        classifier = MLPClassifier(
            (HIDDEN_UNITS,), early_stopping=can_stop, n_iter_no_change=20, random_state=seed
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return classifier.fit(features, codes, compute_sample_weight("balanced", codes))
