"""DebFace's measures by cohort. Every model is scored on the same pairs."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Floats, Ints
from faceparity.metrics.pairing import draw_pairs
from faceparity.metrics.roc import NAN, Roc
from faceparity.metrics.similarity import cosines

MAX_PAIRS = 1_000_000
MIN_PEOPLE, MIN_GENUINE = 2, 50
MIN_ESTIMATED = 10
FALSE_ACCEPT_RATE = 0.01
SCORE_EDGES = np.linspace(-1, 1, 81)
Models = Mapping[str, Floats]


def _cohorts(
    pool: pd.DataFrame, attributes: Sequence[str]
) -> Iterator[tuple[dict[str, str], Ints]]:
    """Everybody, each single group, and each combination of all the attributes."""
    yield {"scope": "everybody"}, np.arange(len(pool))
    for scope, keys in [*((a, [a]) for a in attributes), ("cell", list(attributes))]:
        for names, rows in pool.groupby(keys).indices.items():
            yield (
                {"scope": scope} | dict(zip(keys, np.atleast_1d(names).tolist(), strict=True)),
                rows,
            )


def cohort_aucs(
    pool: pd.DataFrame, attributes: Sequence[str], models: Models, seed: int
) -> pd.DataFrame:
    """The AUC in percent on pairs formed within each cohort; NaN where it is too small."""
    person, found = pool.person.factorize()[0], []
    for cohort, rows in _cohorts(pool, attributes):
        first, second = draw_pairs(person[rows], MAX_PAIRS, MAX_PAIRS, np.random.default_rng(seed))
        labels = person[rows][first] == person[rows][second]
        sizes = {
            "people": len(np.unique(person[rows])),
            "genuine": labels.sum(),
            "impostors": (~labels).sum(),
        }
        enough = sizes["people"] >= MIN_PEOPLE and sizes["genuine"] >= MIN_GENUINE
        for model, vectors in models.items():
            auc = (
                100 * Roc.of(cosines(vectors[rows], first, second), labels).auroc()
                if enough
                else NAN
            )
            found.append({"model": model, **cohort, **sizes, "auc": auc})
    return pd.DataFrame(
        found, columns=["model", "scope", *attributes, "people", "genuine", "impostors", "auc"]
    )


def impostor_analysis(
    pool: pd.DataFrame, attributes: Sequence[str], models: Models, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """False accepts between each two groups at one threshold per model, and the histograms of
    impostor scores by which attributes the two people share."""
    first, second = draw_pairs(
        pool.person.factorize()[0], 0, MAX_PAIRS, np.random.default_rng(seed)
    )
    coded = {attribute: pool[attribute].factorize(sort=True) for attribute in attributes}
    known = np.logical_and.reduce(
        [codes[side] >= 0 for codes, _ in coded.values() for side in (first, second)]
    )
    same = np.array([codes[first] == codes[second] for codes, _ in coded.values()])
    accepts: list[tuple[Any, ...]] = []
    histograms = []
    for model, vectors in models.items():
        scores = cosines(vectors, first, second)
        accepted = scores >= Roc.of(scores, np.zeros(len(scores), bool)).threshold_for_fpr(
            FALSE_ACCEPT_RATE
        )
        for attribute, (codes, names) in coded.items():
            low, high = np.sort([codes[first], codes[second]], axis=0)
            for a, b in zip(*np.triu_indices(len(names)), strict=True):
                cell = (low == a) & (high == b)
                count, total = accepted[cell].sum(), accepted[low >= 0].sum()
                rates = 100 * count / (total or NAN), 100 * count / (cell.sum() or NAN)
                accepts.append((model, attribute, names[a], names[b], cell.sum(), count, *rates))
        for shared in product((True, False), repeat=len(attributes)):
            rows = known & np.equal(shared, same.T).all(axis=1)
            name = ", ".join(
                a for a, is_shared in zip(attributes, shared, strict=True) if is_shared
            )
            counts = np.histogram(scores[rows].clip(-1, 1), SCORE_EDGES)[0]
            centres = (SCORE_EDGES[1:] + SCORE_EDGES[:-1]) / 2
            histograms.append(
                pd.DataFrame(
                    {"model": model, "shared": name or "none", "score": centres, "pairs": counts}
                )
            )
    columns = ["model", "attribute", "group1", "group2", "pairs", "false_accepts", "share", "far"]
    return pd.DataFrame(accepts, columns=columns), pd.concat(histograms, ignore_index=True)


def estimation_cells(
    pool: pd.DataFrame, attributes: Sequence[str], target: str, predicted: pd.Series
) -> pd.DataFrame:
    """The accuracy in percent of one attribute's estimates, in the cells of the other
    attributes."""
    known = pool[target].notna() & predicted.notna()
    marked = pool[known].assign(right=100.0 * (pool[target] == predicted), target=target)
    cells = marked.groupby(["target", *(a for a in attributes if a != target)]).right
    table = cells.agg(images="size", accuracy="mean").reset_index()
    return table.assign(accuracy=table.accuracy.where(table.images >= MIN_ESTIMATED))
