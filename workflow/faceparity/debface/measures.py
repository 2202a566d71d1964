"""DebFace's measures, in percent: by cohort, and on the verification benchmarks."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints, cosines, dot_products
from faceparity.data.splits import splits
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import (
    NO_FOLD,
    attributes_of,
    draw_pairs,
    has_both_classes,
    pair_groups,
)
from faceparity.metrics.predictions import operating_thresholds
from faceparity.metrics.rates import Rate, SharedPeople
from faceparity.metrics.roc import NAN, Roc

MAX_PAIRS = 1_000_000
MIN_PEOPLE, MIN_GENUINE = 2, 50
COHORT_FMR = 0.01
RATES = [rate + end for rate in ("fmr", "fnmr") for end in ("", "_low", "_high")]
REPLICATES = 500
SCORE_EDGES = np.linspace(-1, 1, 81)
MIN_ESTIMATED = 10
PROJECTED_PER_GROUP, MIN_PROJECTED = 50, 5
PERPLEXITY = 30
TEMPLATE_FMRS = (1e-5, 1e-4, 1e-3)
FAILED = -2.0
"""The score of a comparison that could not be made: below every cosine, so it is rejected."""
UnitVectors = Mapping[str, Floats]
"""Each model's unit embeddings of the same images."""


def biasness(values: Floats | pd.Series) -> float:
    """DebFace's measure: the standard deviation over cohorts, with ddof 0. It needs two."""
    known = np.asarray(values, float)
    known = known[~np.isnan(known)]
    return float(known.std()) if len(known) > 1 else NAN


def effective_rank(unit: Floats) -> float:
    """(sum of e)² / (sum of e²) over the covariance's eigenvalues; near 1 for a collapsed model."""
    covariance = np.cov(unit, rowvar=False)
    return float(np.trace(covariance) ** 2 / (covariance**2).sum())


def cohort_measures(
    images: pd.DataFrame, attributes: Sequence[str], models: UnitVectors, seed: int
) -> tuple[pd.DataFrame, Floats]:
    """The AUC and error rates of every model on the same pairs, formed within each cohort.

    A small cohort has no AUC. Each model has one threshold, at which everybody's FMR is 1%.
    Also gives, row for row, replicates of the AUC in which each person has a random weight.
    """
    person, people = images.person.factorize()
    weights = np.random.default_rng(seed).standard_normal((REPLICATES, len(people)), np.float32)
    records, replicates = [], []
    thresholds: dict[str, float] = {}
    for cohort, rows in _cohorts(images, attributes):
        first, second = draw_pairs(person[rows], MAX_PAIRS, MAX_PAIRS, np.random.default_rng(seed))
        one, other = person[rows][first], person[rows][second]
        labels = one == other
        members = len(np.unique(person[rows]))
        sizes = {"people": members, "genuine": labels.sum(), "impostors": (~labels).sum()}
        enough = members >= MIN_PEOPLE and labels.sum() >= MIN_GENUINE
        impostors, genuine = (SharedPeople(one[kind], other[kind]) for kind in (~labels, labels))
        for model, vectors in models.items():
            scores = cosines(vectors[rows], first, second).astype(float)
            roc = Roc.of(scores, labels)
            if cohort["scope"] == "everybody":
                thresholds[model] = roc.threshold_for_fpr(COHORT_FMR)
            accepted = scores >= thresholds[model]
            auc = 100 * roc.auroc() if enough else NAN
            fmr = _percent("fmr", impostors.rate(accepted[~labels], scores[~labels]))
            fnmr = _percent("fnmr", genuine.rate(~accepted[labels], -scores[labels]))
            records.append({"model": model, **cohort, **sizes, "auc": auc, **fmr, **fnmr})
            pulls = _pulls_on_auc(scores, one, other, len(people)) if enough else 0 * weights[0]
            replicates.append(auc + 100 * (weights @ pulls.astype(np.float32)))
    columns = ["model", "scope", *attributes, "people", "genuine", "impostors", "auc", *RATES]
    return pd.DataFrame(records, columns=columns), np.array(replicates)


def _cohorts(
    images: pd.DataFrame, attributes: Sequence[str]
) -> Iterator[tuple[dict[str, str], Ints]]:
    """Everybody, each single group, and each combination of all the attributes."""
    yield {"scope": "everybody"}, np.arange(len(images))
    for scope, keys in [*((a, [a]) for a in attributes), ("cell", list(attributes))]:
        for names, rows in images.groupby(keys).indices.items():
            groups = dict(zip(keys, np.atleast_1d(names).tolist(), strict=True))
            yield {"scope": scope} | groups, rows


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
    """The share of `others` below each score. A tie counts half."""
    ordered = np.sort(others)
    places = ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")
    return places / (2 * len(ordered))


def biasness_errors(cohorts: pd.DataFrame, replicates: Floats) -> dict[str, float]:
    """By scope, the standard error of DebFace's biasness less BaseFace's."""
    measured = cohorts.dropna(subset="auc").groupby(["model", "scope"]).groups
    spread = {key: replicates[rows].std(axis=0) for key, rows in measured.items() if len(rows) > 1}
    return {
        scope: float(np.std(spread["debface", scope] - spread["baseface", scope]))
        for scope in cohorts.scope.unique()
        if ("debface", scope) in spread and ("baseface", scope) in spread
    }


def impostor_analysis(
    images: pd.DataFrame, attributes: Sequence[str], models: UnitVectors, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The false accepts between each two groups at an FMR of 1%, and histograms of the impostors'
    scores by which attributes the two people share."""
    person = images.person.factorize()[0]
    first, second = draw_pairs(person, 0, MAX_PAIRS, np.random.default_rng(seed))
    coded = {attribute: images[attribute].factorize(sort=True) for attribute in attributes}
    sides = np.array([[codes[first], codes[second]] for codes, _ in coded.values()])
    lows, highs = sides.min(axis=1), sides.max(axis=1)
    centres = (SCORE_EDGES[1:] + SCORE_EDGES[:-1]) / 2
    accepts, histograms = [], []
    for model, vectors in models.items():
        scores = cosines(vectors, first, second)
        roc = Roc.of(scores, np.zeros(len(scores), bool))
        accepted = scores >= roc.threshold_for_fpr(COHORT_FMR)
        for (attribute, (_, names)), low, high in zip(coded.items(), lows, highs, strict=True):
            total = accepted[low >= 0].sum()
            for a, b in zip(*np.triu_indices(len(names)), strict=True):
                cell = accepted[(low == a) & (high == b)]
                rates = 100 * cell.sum() / (total or NAN), 100 * cell.sum() / (len(cell) or NAN)
                groups = names[a], names[b]
                accepts.append((model, attribute, *groups, len(cell), cell.sum(), *rates))
        for shared in product((True, False), repeat=len(attributes)):
            rows = ((lows >= 0).T & np.equal(shared, (lows == highs).T)).all(axis=1)
            counts = np.histogram(scores[rows].clip(-1, 1), SCORE_EDGES)[0]
            kind = {"model": model, "shared": ", ".join(compress(attributes, shared)) or "none"}
            histograms.append(pd.DataFrame({**kind, "score": centres, "pairs": counts}))
    columns = ["model", "attribute", "group1", "group2", "pairs", "false_accepts", "share", "far"]
    return pd.DataFrame(accepts, columns=columns), pd.concat(histograms, ignore_index=True)


def estimation_cells(
    images: pd.DataFrame, attributes: Sequence[str], target: str, estimates: pd.Series
) -> pd.DataFrame:
    """The accuracy of one attribute's estimates, in the cells of the other attributes."""
    known = images[target].notna() & estimates.notna()
    marked = images.assign(right=100.0 * (images[target] == estimates), target=target)[known]
    cells = marked.groupby(["target", *(a for a in attributes if a != target)]).right
    table = cells.agg(images="size", accuracy="mean").reset_index()
    return table.assign(accuracy=table.accuracy.where(table.images >= MIN_ESTIMATED))


def projection(
    images: pd.DataFrame, attributes: Sequence[str], models: UnitVectors, seed: int
) -> pd.DataFrame:
    """The t-SNE of one image each of some people from every group, the same for each model."""
    from sklearn.manifold import TSNE  # slow to import

    points = []
    for (model, vectors), attribute in product(models.items(), attributes):
        shuffled = images.dropna(subset=attribute).sample(frac=1, random_state=seed)
        shown = shuffled.drop_duplicates("person").groupby(attribute).head(PROJECTED_PER_GROUP)
        if len(shown) >= MIN_PROJECTED:
            tsne = TSNE(perplexity=min(PERPLEXITY, (len(shown) - 1) / 3), random_state=seed)
            places = zip(shown[attribute], tsne.fit_transform(vectors[shown.index]), strict=True)
            points += [(model, attribute, group, x, y) for group, (x, y) in places]
    return pd.DataFrame(points, columns=["model", "attribute", "group", "x", "y"])


class BenchmarkScore(NamedTuple):
    """One figure of a benchmark, with its standard deviation over folds."""

    metric: str
    group: str
    value: float
    sd: float = NAN


def benchmark_scores(
    name: str, images: pd.DataFrame, pairs: pd.DataFrame, unit: Floats, *, by_medium: bool
) -> Iterator[BenchmarkScore]:
    """What a benchmark reports: rank 1 without pairs, true accept rates for templates, or accuracy.

    A lost image has a row of zeros. Its comparisons are rejected, so that no failure is hidden.
    """
    if pairs.empty:
        yield BenchmarkScore("rank1", "", _rank_one(unit, images.identity.factorize()[0]))
        return
    if "template" in images:
        templates, media = images.template.to_numpy(), images.medium.to_numpy()
        unit = pool_templates(unit, templates, media, by_medium=by_medium)
    first, second, labels = (pairs[column].to_numpy() for column in ("first", "second", "label"))
    folds = pairs["block" if "block" in pairs else "fold"].to_numpy()
    usable = np.asarray(unit.any(axis=1))
    scores = np.where(usable[first] & usable[second], dot_products(unit, first, second), FAILED)
    if "template" in images:
        curves = [Roc.of(scores[folds == fold], labels[folds == fold]) for fold in np.unique(folds)]
        for fmr in TEMPLATE_FMRS:
            # With too few impostors for even one false accept, there is no rate.
            rates = [100 * roc.tpr_at(fmr) if roc.impostors * fmr >= 1 else NAN for roc in curves]
            yield BenchmarkScore(f"tar@{fmr:g}", "", *_mean_and_sd(rates))
        return
    groups = {"": np.ones(len(pairs), bool)}
    if "block" in pairs:
        codes, names = pair_groups(pairs, attributes_of(pairs)[0])
        groups = {group: codes == code for code, group in enumerate(names)}
    for group, rows in groups.items():
        listed = pd.DataFrame({"fold": np.where(rows, folds, NO_FOLD)})
        parts = list(splits(listed.assign(tested=listed.fold != NO_FOLD)))
        if not parts or not all(has_both_classes(labels[part.calibration]) for part in parts):
            raise FaceparityError(
                f"The benchmark {name} sets each fold's threshold on the other folds, which lack "
                "genuine or impostor pairs. Give it a list of two or more folds, with both in each."
            )
        accuracies = [100 * _is_right(scores, labels, fit)[test].mean() for _, fit, test in parts]
        yield BenchmarkScore("accuracy", group, *_mean_and_sd(accuracies))
        errors = ~_is_right(scores, labels, rows)[rows]
        yield BenchmarkScore("best_accuracy", group, 100 * (1 - errors.mean()))


def _is_right(scores: Floats, labels: Bools, fitted: Bools) -> Bools:
    """Each pair's outcome at the threshold that is most accurate on the `fitted` ones."""
    return (scores >= operating_thresholds(scores[fitted], labels[fitted])["accuracy"]) == labels


def _mean_and_sd(values: Sequence[float]) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else NAN


def _rank_one(unit: Floats, person: Ints) -> float:
    """How often an image's nearest neighbour is of the same person. A lost image is a miss."""
    usable = unit.any(axis=1)
    similarity = np.where(usable, unit @ unit.T, FAILED)
    np.fill_diagonal(similarity, -np.inf)
    return float(100 * np.mean(usable & (person[similarity.argmax(axis=1)] == person)))


def pool_templates(unit: Floats, template: Ints, medium: Ints, *, by_medium: bool) -> Floats:
    """One vector per template, to be compared by dot product; zeros if it has no face.

    By medium: the mean of each medium's mean, at unit length, so that a long video counts once.
    Otherwise DebFace's own code: the plain mean, left as it is.
    """
    from scipy.sparse import coo_array  # slow to import

    rows = np.flatnonzero(unit.any(axis=1))
    uses = pd.DataFrame({"template": template[rows], "medium": medium[rows] if by_medium else 0})
    sizes = uses.groupby(["template", "medium"]).template.transform("size").to_numpy(np.float32)
    pooled = coo_array((1 / sizes, (template[rows], rows)), (template.max() + 1, len(unit))) @ unit
    if by_medium:
        pooled /= np.linalg.norm(pooled, axis=1, keepdims=True).clip(1e-30)
    return pooled
