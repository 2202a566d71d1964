"""Fresh classifiers that measure how much of an attribute is left in a model's features.

A model's own classifiers can be at chance on features that still hold the attribute in full.
"""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from faceparity.arrays import Bools, Floats, Ints
from faceparity.data.splits import folds_of_people, person_codes
from faceparity.debface.pools import Pool, Transformer

TESTED_SHARE = 0.2
PROBES = ("mlp", "linear")
HIDDEN_UNITS = 256
MIN_IMAGES = 20


class ProbeScore(NamedTuple):
    """How well one probe guesses an attribute, beside guesses that use no features."""

    probe: str
    accuracy: float
    balanced: float
    majority: float
    chance: float
    images: int
    balanced_se: float


def probe_models(
    pool: Pool, erasure: Transformer | None, attributes: Sequence[str], folds: int, seed: int
) -> pd.DataFrame:
    """The probes' scores for each attribute, on each model's identity features."""
    person = pool.images.person
    tests = folds_of_people(person, TESTED_SHARE, folds, seed)
    rows = []
    for role, features in pool.features(erasure):
        for attribute in attributes:
            labels = pool.images[attribute].where(features.any(axis=1))
            scores = probe(features, labels, person, tests, seed)
            rows += [(role, attribute, *score) for score in scores]
    return pd.DataFrame(rows, columns=["model", "attribute", *ProbeScore._fields])


def probe(
    features: Floats, labels: pd.Series, person: pd.Series, tests: Sequence[Bools], seed: int
) -> Iterator[ProbeScore]:
    """The accuracy in percent of a two-layer and of a linear probe on people they never saw.

    Each of `tests` is predicted by probes that are fitted on all the other images.
    """
    codes = labels.factorize(sort=True)[0]
    guesses = {name: np.full(len(codes), -1) for name in (*PROBES, "majority")}
    for test in tests:
        fitted, tested = ~test & (codes >= 0), test & (codes >= 0)
        if fitted.sum() < MIN_IMAGES or not tested.any() or labels[fitted].nunique() < 2:
            continue
        guesses["majority"][tested] = np.bincount(codes[fitted]).argmax()
        scaler = StandardScaler().fit(features[fitted])
        for name in PROBES:
            classifier = _fit_probe(name, scaler.transform(features[fitted]), codes[fitted], seed)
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
        yield ProbeScore(
            name,
            accuracy=100 * right.mean(),
            balanced=100 * classes.mean().mean(),
            majority=100 * np.mean(guesses["majority"][tested] == truth),
            chance=100 / classes.ngroups,
            images=len(truth),
            balanced_se=100 * float(np.linalg.norm(pulls.groupby(people).sum())),
        )


def _fit_probe(name: str, features: Floats, codes: Ints, seed: int) -> Any:
    classifier = LogisticRegression(max_iter=1000)
    if name == "mlp":
        counts = np.bincount(codes)
        # Early stopping splits by class, which needs a few images of each.
        can_stop = bool(counts[counts > 0].min() >= 2 and len(codes) >= 10 * len(counts))
        classifier = MLPClassifier(
            (HIDDEN_UNITS,), early_stopping=can_stop, n_iter_no_change=20, random_state=seed
        )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        # Unweighted, a probe gives up on a small class, however well the features tell it apart.
        return classifier.fit(features, codes, compute_sample_weight("balanced", codes))
