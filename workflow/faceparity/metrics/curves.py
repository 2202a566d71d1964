"""The points of an audit's DET curves, score distributions and reliability diagrams."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from faceparity.arrays import Floats, Ints
from faceparity.metrics.pairs import attributes_of, pair_groups
from faceparity.metrics.predictions import HeldOut
from faceparity.metrics.roc import Roc

DET_POINTS = 120
SCORE_BINS = 50
RELIABILITY_BINS = 10
MIN_IN_BIN = 10
COLUMNS = ["attribute", "group", "curve", "method", "x", "y"]


def _groups(pairs: pd.DataFrame) -> Iterator[tuple[str, str, Ints]]:
    if not attributes_of(pairs):
        yield "", "all", np.arange(len(pairs))
    for attribute in attributes_of(pairs):
        codes, names = pair_groups(pairs, attribute)
        for code, name in enumerate(names):
            yield attribute, name, np.flatnonzero(codes == code)


def curves(scored: pd.DataFrame, methods: Mapping[str, HeldOut]) -> pd.DataFrame:
    scores, labels = scored.score.to_numpy(), scored.label.to_numpy()
    edges = np.histogram_bin_edges(scores, SCORE_BINS)
    found: list[tuple[str, str, str, str, Floats, Floats]] = []
    for attribute, group, rows in _groups(scored):
        own, genuine = scores[rows], labels[rows]
        roc = Roc.of(own, genuine)
        if roc.impostors and roc.genuine:
            counts = np.unique(np.geomspace(1, roc.impostors, DET_POINTS).astype(int))
            points = np.unique(np.searchsorted(roc.false_accepts, counts, "right") - 1)
            found.append((attribute, group, "det", "", roc.fpr[points], 1 - roc.tpr[points]))
        for curve, kind in (("impostor", ~genuine), ("genuine", genuine)):
            if kind.any():
                density = np.histogram(own.compress(kind), edges, density=True)[0]
                found.append((attribute, group, curve, "", (edges[1:] + edges[:-1]) / 2, density))
    tested = scored[scored.tested]
    for attribute, group, rows in _groups(tested):
        genuine = tested.label.to_numpy()[rows]
        for method, held_out in methods.items():
            probability = held_out.predictions[held_out.variant(attribute)].probability[rows]
            if np.isfinite(probability).all():
                bins = (probability * RELIABILITY_BINS).astype(int).clip(max=RELIABILITY_BINS - 1)
                sizes, said, seen = (np.bincount(bins, w) for w in (None, probability, genuine))
                full = sizes >= MIN_IN_BIN
                found.append(
                    (
                        attribute,
                        group,
                        "reliability",
                        method,
                        said[full] / sizes[full],
                        seen[full] / sizes[full],
                    )
                )
    parts = [pd.DataFrame(dict(zip(COLUMNS, row, strict=True))) for row in found]
    return pd.concat(parts, ignore_index=True)
