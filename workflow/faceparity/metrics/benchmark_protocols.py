"""What each of DebFace's benchmarks reports, from unit embeddings with zeros for lost images."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from faceparity.arrays import Floats
from faceparity.metrics import benchmarks
from faceparity.metrics.roc import NAN, Roc
from faceparity.metrics.similarity import dot_products
from faceparity.store.columns import attributes_of, pair_groups

FALSE_ACCEPT_RATES = (1e-5, 1e-4, 1e-3)
COLUMNS = ["metric", "group", "value", "sd"]
Measured = tuple[str, str, float, float]


def measure(
    images: pd.DataFrame, pairs: pd.DataFrame, unit: Floats, *, by_medium: bool
) -> Iterator[Measured]:
    """A comparison with a lost image is rejected, not dropped, so that no failure is hidden."""
    if pairs.empty:
        yield "rank1", "", benchmarks.rank_one(unit, images.identity.factorize()[0]), NAN
        return
    if "template" in images:
        unit = benchmarks.pool_templates(
            unit, images.template.to_numpy(), images.medium.to_numpy(), by_medium=by_medium
        )
    first, second, labels, folds = (
        pairs[c].to_numpy() for c in ("first", "second", "label", "fold")
    )
    found = np.asarray(unit.any(axis=1))
    scores = np.where(
        found[first] & found[second], dot_products(unit, first, second), benchmarks.FAILED
    )
    if "template" in images:
        curves = [Roc.of(scores[folds == fold], labels[folds == fold]) for fold in np.unique(folds)]
        for far in FALSE_ACCEPT_RATES:
            yield (
                f"tar@{far:g}",
                "",
                *_spread(np.array([benchmarks.true_accept_rate(c, far) for c in curves])),
            )
        return
    groups = {"": np.ones(len(pairs), bool)}
    if "block" in pairs:
        folds = pairs.block.to_numpy()
        codes, names = pair_groups(pairs, attributes_of(pairs)[0])
        groups = {name: codes == code for code, name in enumerate(names)}
    for group, rows in groups.items():
        yield (
            "accuracy",
            group,
            *_spread(benchmarks.fold_accuracies(scores[rows], labels[rows], folds[rows])),
        )
        yield "best_accuracy", group, benchmarks.best_accuracy(scores[rows], labels[rows]), NAN


def _spread(values: Floats) -> tuple[float, float]:
    return float(values.mean()), float(values.std(ddof=1)) if len(values) > 1 else NAN
