"""DebFace's measures: by cohort, and on the verification benchmarks."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints, cosines, dot_products
from faceparity.metrics.pairs import attributes_of, draw_pairs, pair_groups
from faceparity.metrics.rates import Rate, SharedPeople
from faceparity.metrics.roc import NAN, Roc

# DebFace's measures by cohort. Every model is scored on the same pairs.

MAX_PAIRS = 1_000_000
MIN_PEOPLE, MIN_GENUINE = 2, 50
MIN_ESTIMATED = 10
FALSE_ACCEPT_RATE = 0.01
SCORE_EDGES = np.linspace(-1, 1, 81)
REPLICATES = 500
RATES = [rate + end for rate in ("fmr", "fnmr") for end in ("", "_low", "_high")]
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


def cohort_measures(
    pool: pd.DataFrame, attributes: Sequence[str], models: Models, seed: int
) -> tuple[pd.DataFrame, Floats]:
    """The AUC and error rates in percent on pairs formed within each cohort. A small one has
    no AUC. Each model has one threshold, at which everybody's FMR is `FALSE_ACCEPT_RATE`.

    Also, row for row, replicates of the AUC in which each person has a random weight.
    """
    person, people = pool.person.factorize()
    weights = np.random.default_rng(seed).standard_normal((REPLICATES, len(people)), np.float32)
    found, replicates = [], []
    thresholds: dict[str, float] = {}
    for cohort, rows in _cohorts(pool, attributes):
        first, second = draw_pairs(person[rows], MAX_PAIRS, MAX_PAIRS, np.random.default_rng(seed))
        one, other = person[rows][first], person[rows][second]
        labels = one == other
        sizes = {
            "people": len(np.unique(person[rows])),
            "genuine": labels.sum(),
            "impostors": (~labels).sum(),
        }
        enough = sizes["people"] >= MIN_PEOPLE and sizes["genuine"] >= MIN_GENUINE
        impostors, genuine = (SharedPeople(one[kind], other[kind]) for kind in (~labels, labels))
        for model, vectors in models.items():
            scores = cosines(vectors[rows], first, second).astype(float)
            roc = Roc.of(scores, labels)
            if cohort["scope"] == "everybody":
                thresholds[model] = roc.threshold_for_fpr(FALSE_ACCEPT_RATE)
            accepted = scores >= thresholds[model]
            measures = {"auc": 100 * roc.auroc() if enough else NAN}
            measures |= _percent("fmr", impostors.rate(accepted[~labels], scores[~labels]))
            measures |= _percent("fnmr", genuine.rate(~accepted[labels], -scores[labels]))
            found.append({"model": model, **cohort, **sizes, **measures})
            pulls = _pulls_on_auc(scores, one, other, len(people)) if enough else 0 * weights[0]
            replicates.append(measures["auc"] + 100 * (weights @ pulls.astype(np.float32)))
    columns = ["model", "scope", *attributes, "people", "genuine", "impostors", "auc", *RATES]
    return pd.DataFrame(found, columns=columns), np.array(replicates)


def _percent(name: str, rate: Rate) -> dict[str, float]:
    low, high = rate.interval()
    return {name: 100 * rate.value, f"{name}_low": 100 * low, f"{name}_high": 100 * high}


def _pulls_on_auc(scores: Floats, one: Ints, other: Ints, people: int) -> Floats:
    """How far each person moves the AUC, to first order: DeLong's placements, summed by person."""
    genuine = one == other
    above = _share_below(scores[~genuine], scores[genuine])
    below = 1 - _share_below(scores[genuine], scores[~genuine])
    pulls = np.zeros(people)
    pulls += np.bincount(one[genuine], (above - above.mean()) / len(above), people)
    for side in (one, other):
        pulls += np.bincount(side[~genuine], (below - below.mean()) / len(below), people)
    return pulls


def _share_below(others: Floats, scores: Floats) -> Floats:
    """A tie counts half."""
    ordered = np.sort(others)
    places = ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")
    return places / (2 * len(ordered))


def biasness_errors(cohorts: pd.DataFrame, replicates: Floats) -> dict[str, dict[str, float]]:
    """By model and scope, the standard error of its biasness less BaseFace's."""
    measured = cohorts.dropna(subset="auc").groupby(["model", "scope"]).groups
    spread = {key: replicates[rows].std(axis=0) for key, rows in measured.items() if len(rows) > 1}
    errors: dict[str, dict[str, float]] = {}
    for (model, scope), own in spread.items():
        if ("baseface", scope) in spread:
            errors.setdefault(model, {})[scope] = float(np.std(own - spread["baseface", scope]))
    return errors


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


# The protocols of the verification benchmarks. Results are in percent.

FAILED = -2.0
"""The score of a comparison that could not be made: below every cosine, so it is rejected."""


def fold_accuracies(scores: Floats, labels: Bools, folds: Ints) -> Floats:
    """Each fold's accuracy at the threshold that is best on the other folds."""
    accuracies = []
    for fold in np.unique(folds):
        test = folds == fold
        threshold = Roc.of(scores[~test], labels[~test]).most_accurate_threshold()
        accuracies.append(np.mean((scores[test] >= threshold) == labels[test]))
    return 100 * np.array(accuracies)


def best_accuracy(scores: Floats, labels: Bools) -> float:
    """At the threshold that is best on these very pairs, which is optimistic."""
    roc = Roc.of(scores, labels)
    return 100 * roc.rates_at(roc.most_accurate_threshold())["accuracy"]


def true_accept_rate(roc: Roc, far: float) -> float:
    """NaN where there are too few impostors for even one false accept at this rate."""
    return 100 * roc.tpr_at(far) if roc.impostors * far >= 1 else float("nan")


def rank_one(unit: Floats, person: Ints) -> float:
    """Leave one out: how often an image's nearest neighbour is of the same person.

    A row of zeros is an image without a face. It counts as a miss, and is nobody's neighbour.
    """
    found = unit.any(axis=1)
    similarity = np.where(found, unit @ unit.T, FAILED)
    np.fill_diagonal(similarity, -np.inf)
    return float(100 * np.mean(found & (person[similarity.argmax(axis=1)] == person)))


def pool_templates(unit: Floats, template: Ints, medium: Ints, *, by_medium: bool) -> Floats:
    """One vector per template, to be compared by dot product; zeros if it has no face.

    By medium: the mean of each medium's mean, at unit length, so that a long video counts once.
    Otherwise DebFace's own code: the plain mean, left as it is.
    """
    from scipy.sparse import coo_array  # slow to import

    found = np.flatnonzero(unit.any(axis=1))
    uses = pd.DataFrame({"template": template[found], "medium": medium[found] * by_medium})
    weights = 1 / uses.groupby(["template", "medium"]).template.transform("size").to_numpy(
        np.float32
    )
    pooled = coo_array((weights, (template[found], found)), (template.max() + 1, len(unit))) @ unit
    return (
        pooled / np.linalg.norm(pooled, axis=1, keepdims=True).clip(1e-30) if by_medium else pooled
    )


def biasness(values: Floats | pd.Series) -> float:
    """DebFace's measure: the standard deviation over cohorts, with ddof 0. It needs two."""
    known = np.asarray(values, float)
    known = known[~np.isnan(known)]
    return float(known.std()) if len(known) > 1 else float("nan")


def effective_rank(unit: Floats) -> float:
    """(sum of e)^2 / (sum of e^2) over the covariance's eigenvalues. Near 1 for a collapsed
    model."""
    covariance = np.cov(unit, rowvar=False)
    return float(np.trace(covariance) ** 2 / (covariance**2).sum())


# What each of DebFace's benchmarks reports, from unit embeddings with zeros for lost images.

FALSE_ACCEPT_RATES = (1e-5, 1e-4, 1e-3)
COLUMNS = ["metric", "group", "value", "sd"]
Measured = tuple[str, str, float, float]


def measure(
    images: pd.DataFrame, pairs: pd.DataFrame, unit: Floats, *, by_medium: bool
) -> Iterator[Measured]:
    """A comparison with a lost image is rejected, not dropped, so that no failure is hidden."""
    if pairs.empty:
        yield "rank1", "", rank_one(unit, images.identity.factorize()[0]), NAN
        return
    if "template" in images:
        unit = pool_templates(
            unit, images.template.to_numpy(), images.medium.to_numpy(), by_medium=by_medium
        )
    first, second, labels, folds = (
        pairs[c].to_numpy() for c in ("first", "second", "label", "fold")
    )
    found = np.asarray(unit.any(axis=1))
    scores = np.where(found[first] & found[second], dot_products(unit, first, second), FAILED)
    if "template" in images:
        curves = [Roc.of(scores[folds == fold], labels[folds == fold]) for fold in np.unique(folds)]
        for far in FALSE_ACCEPT_RATES:
            yield (
                f"tar@{far:g}",
                "",
                *_spread(np.array([true_accept_rate(c, far) for c in curves])),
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
            *_spread(fold_accuracies(scores[rows], labels[rows], folds[rows])),
        )
        yield "best_accuracy", group, best_accuracy(scores[rows], labels[rows]), NAN


def _spread(values: Floats) -> tuple[float, float]:
    return float(values.mean()), float(values.std(ddof=1)) if len(values) > 1 else NAN
