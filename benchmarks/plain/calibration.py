"""Baseline, Oracle, FSN and FairCal on BFW's datatable, under the reproduction's protocol.

    python -m benchmarks.plain.calibration PAIRS EMBEDDINGS OUT [CLUSTERS]

With CLUSTERS, a table of each image's cluster in fold 1, it runs FSN and FairCal on those.
"""

import sys
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from betacal import BetaCalibration
from sklearn.cluster import KMeans
from sklearn.metrics import roc_curve

from benchmarks.plain import metrics

CLUSTERS, BINS, TARGET = 100, 25, 0.001
ATTRIBUTES = {"intersection": "att", "ethnicity": "e", "gender": "g"}


def fit_map(
    pairs: pd.DataFrame, low: float = -1, high: float = 1
) -> Callable[[pd.Series], np.ndarray]:
    def unit(scores: pd.Series) -> np.ndarray:
        return ((scores - low) / (high - low)).to_numpy()

    fitted = BetaCalibration(parameters="abm").fit(unit(pairs.score), pairs.label.to_numpy())
    return lambda scores: fitted.predict(unit(scores))


def ranked_by(pairs: pd.DataFrame, probability: np.ndarray) -> pd.DataFrame:
    return pairs.assign(score=probability, probability=probability)


def in_groups(pairs: pd.DataFrame, column: str) -> pd.DataFrame:
    return pairs[pairs[column + "1"] == pairs[column + "2"]].groupby(column + "1")


def baseline(pairs: pd.DataFrame, seen: pd.Series) -> pd.DataFrame:
    return ranked_by(pairs, fit_map(pairs[seen])(pairs.score))


def oracle(pairs: pd.DataFrame, seen: pd.Series, column: str) -> pd.DataFrame:
    probability = np.zeros(len(pairs))
    for _, group in in_groups(pairs, column):
        probability[group.index] = fit_map(group[seen[group.index]])(group.score)
    return ranked_by(pairs, probability)


def kmeans(pairs: pd.DataFrame, seen: pd.Series, vectors: np.ndarray) -> np.ndarray:
    images = np.unique(pairs.loc[seen, ["first", "second"]])
    return KMeans(CLUSTERS, random_state=0).fit(vectors[images]).predict(vectors)


def by_cluster(pairs: pd.DataFrame, cluster: np.ndarray) -> Iterator[pd.DataFrame]:
    first, second = cluster[pairs["first"]], cluster[pairs["second"]]
    slim = pairs[["score", "label"]]
    return (slim[(first == k) | (second == k)] for k in range(CLUSTERS))


def faircal(pairs: pd.DataFrame, seen: pd.Series, cluster: np.ndarray) -> pd.DataFrame:
    weighted, weights = np.zeros((2, len(pairs)))
    for members in by_cluster(pairs, cluster):
        fitting = members[seen[members.index]]
        weighted[members.index] += len(fitting) * fit_map(fitting)(members.score)
        weights[members.index] += len(fitting)
    return ranked_by(pairs, weighted / weights)


def fsn(pairs: pd.DataFrame, seen: pd.Series, cluster: np.ndarray) -> pd.DataFrame:
    def threshold(some: pd.DataFrame) -> float:
        fpr, _, thresholds = roc_curve(some.label, some.score)
        gap = np.abs(fpr - TARGET)
        return min(thresholds[gap == gap.min()][-1], some.score.max() + 1)

    shifts = np.array([*map(threshold, by_cluster(pairs[seen], cluster))]) - threshold(pairs[seen])
    shift = (shifts[cluster[pairs["first"]]] + shifts[cluster[pairs["second"]]]) / 2
    pairs = pairs.assign(score=pairs.score - shift)
    calibrate = fit_map(pairs[seen], -1 - shifts.max(), 1 - shifts.min())
    return pairs.assign(probability=calibrate(pairs.score))


def overall(pairs: pd.DataFrame, seen: pd.Series) -> dict[str, float]:
    fitted, test = pairs[seen], pairs[~seen]
    fpr, tpr, thresholds = roc_curve(fitted.label, fitted.score)
    best = thresholds[np.argmax(tpr * fitted.label.sum() - fpr * (1 - fitted.label).sum())]
    return metrics.accuracy(test) | {"accuracy": ((test.score >= best) == test.label).mean()}


def by_group(test: pd.DataFrame, column: str) -> dict[str, float]:
    everyone = metrics.curve(test)
    return metrics.spread(
        [
            metrics.calibration(group, BINS) | metrics.group_rates(everyone, group)
            for _, group in in_groups(test, column)
        ]
    )


def read(pair_file: str, embedding_file: str) -> tuple[pd.DataFrame, pd.Index, np.ndarray]:
    pairs, table = pd.read_csv(pair_file), pd.read_parquet(embedding_file)
    names, vectors = pd.Index(table.image), np.stack(table.embedding)
    first, second = names.get_indexer(pairs.p1), names.get_indexer(pairs.p2)
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    parts = np.array_split(np.arange(len(pairs)), 100)
    score = np.concatenate([(unit[first[p]] * unit[second[p]]).sum(axis=1) for p in parts])
    pairs = pairs.drop(columns=["p1", "p2", "id1", "id2"])
    return pairs.assign(first=first, second=second, score=score.astype(float)), names, vectors


def main(pair_file: str, embedding_file: str, out: str, cluster_file: str = "") -> None:
    pairs, names, vectors = read(pair_file, embedding_file)
    given = pd.read_parquet(cluster_file).cluster[names].to_numpy() if cluster_file else None
    rows = []
    for fold in [1] if cluster_file else sorted(pairs.fold.unique()):
        seen = pairs.fold != fold
        results = {}
        for method in (fsn, faircal):
            cluster = kmeans(pairs, seen, vectors) if given is None else given
            results[method.__name__] = dict.fromkeys(ATTRIBUTES, method(pairs, seen, cluster))
        if not cluster_file:
            results["baseline"] = dict.fromkeys(ATTRIBUTES, baseline(pairs, seen))
            results["oracle"] = {a: oracle(pairs, seen, c) for a, c in ATTRIBUTES.items()}
        for name, scored in results.items():
            found = {a: by_group(scored[a][~seen], c) for a, c in ATTRIBUTES.items()}
            for attribute, values in (found | {"": overall(scored["intersection"], seen)}).items():
                rows += [(name, attribute, m, fold, 100 * v) for m, v in values.items()]
    pd.DataFrame(rows, columns=["method", "attribute", "metric", "fold", "value"]).to_parquet(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
