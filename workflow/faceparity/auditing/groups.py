"""Each group's error rates, the tables that follow from them, and two models' differences."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.auditing.measures import rates_record, typed_table
from faceparity.auditing.options import threshold_for
from faceparity.config.studies import Measuring
from faceparity.data.dataset import Dataset
from faceparity.metrics import fairness
from faceparity.metrics.bootstrap import Bootstrap, Replicates
from faceparity.metrics.pairs import ScoredPairs, Weight, has_both_classes
from faceparity.metrics.predictions import TARGETS, Predictions
from faceparity.metrics.rates import RATES, Rate, Trials, row_weights
from faceparity.metrics.roc import Roc

FAIRNESS_COLUMNS = ["method", "attribute", "operating_point", "measure", "value", "low", "high"]
GAIN_COLUMNS = ["method", "against", *FAIRNESS_COLUMNS[1:]]
CURVE_COLUMNS = ["attribute", "group", "curve", "method", "x", "y"]
COMPARISON_COLUMNS = (
    dict.fromkeys(["model", "against", "attribute", "group", "operating_point", "metric"], "str")
    | dict.fromkeys(["difference", "low", "high", "model_rate", "against_rate"], float)
    | {"pairs": int, "people": "Int64"}
)
NO_COMPARISON = typed_table([], COMPARISON_COLUMNS)
DET_POINTS = 120
SCORE_BINS = 50
RELIABILITY_BINS = 10
FEWEST_IN_BIN = 10


class OperatingPoint(NamedTuple):
    """A target for the overall FMR, or a fixed threshold."""

    name: str
    target: float | None = None
    threshold: float | None = None


@dataclass
class PointRates:
    """The rates of an attribute's groups at one threshold."""

    threshold: float
    fmr: list[Rate] = field(default_factory=list)
    fnmr: list[Rate] = field(default_factory=list)
    replicates: Replicates | None = None
    """With the threshold set afresh in each, so a fixed one has none."""


RatesByMethod = dict[tuple[str, str, str], PointRates]
"""By method, operating point and attribute."""


def target_points(further: Sequence[float] = ()) -> list[OperatingPoint]:
    """The usual targets for the overall FMR and any further ones, the strictest last."""
    targets = sorted({*TARGETS, *further}, reverse=True)
    return [OperatingPoint(f"fmr@{target}", target) for target in targets]


def group_rates(
    scored: ScoredPairs,
    methods: Mapping[str, Floats | Predictions],
    points: Sequence[OperatingPoint],
    seed: int | None = None,
) -> RatesByMethod:
    """The rates of each method's scores for these pairs. With a seed, also their replicates."""
    bootstrap, groupings = None, {}
    if seed is not None:
        people = len(scored.images) if scored.is_every else 0
        bootstrap = Bootstrap(
            *scored.people, scored.labels, seed, scored.counted, row_weights(scored), people
        )
        for attribute in scored.attributes or [""]:  # each grouping also holds all pairs together
            codes, names = scored.groups[attribute]
            groupings[attribute] = bootstrap.grouping(codes, len(names))

    rates: RatesByMethod = {}
    impostors = Trials.of(scored, "fmr")
    to_count: dict[str, list[tuple[Floats, PointRates]]] = defaultdict(list)
    for method, point in product(methods, points):
        for scores, attributes in _scores_at(point, methods[method], list(scored.groups)):
            threshold, replicates = point.threshold, {}
            if point.target is not None:
                threshold = threshold_for(point.target, impostors, scored, scores)
                if bootstrap:
                    wanted = {name: groupings[name] for name in attributes if name in groupings}
                    replicates = bootstrap.rates(scores, point.target, wanted)
                    overall = (column[:, -1:] for column in next(iter(replicates.values())))
                    replicates[""] = Replicates(*overall)
            assert threshold is not None
            for attribute in attributes:
                counted = PointRates(threshold, replicates=replicates.get(attribute))
                rates[method, point.name, attribute] = counted
                to_count[attribute].append((scores, counted))

    # Who shares which pairs is costly to find and to keep, so all the scores take it in turn.
    for attribute, name in product(scored.groups, RATES):
        groups: Iterable[tuple[str, Trials]] = [("", impostors)]
        if attribute or name == "fnmr":
            groups = Trials.of_groups(scored, name, attribute)
        for _, trials in groups:
            for scores, counted in to_count[attribute]:
                getattr(counted, name).append(trials.rate(scores, counted.threshold))
    return rates


def _scores_at(
    point: OperatingPoint, method: Floats | Predictions, attributes: list[str]
) -> list[tuple[Floats, list[str]]]:
    """The method's scores, each with the attributes that they are measured by.

    Held-out scores have no fixed threshold. Those made for a certain target are measured at both
    usual ones, as in the papers, but at no further one.
    """
    if not isinstance(method, Predictions):
        return [(method, attributes)]
    has_target = method.variant().target_fpr is not None
    if point.target is None or (has_target and point.target not in TARGETS):
        return []
    sharing = defaultdict(list)
    for attribute in attributes:
        sharing[method.variant(attribute, point.target)].append(attribute)
    return [(method.variants[variant].score, names) for variant, names in sharing.items()]


def groups_table(scored: ScoredPairs, rates: RatesByMethod) -> pd.DataFrame:
    settings = dict.fromkeys((method, point) for method, point, _ in rates)
    rows = []
    for attribute, (_, names) in scored.groups.items():
        for (code, group), (method, point) in product(enumerate(names), settings):
            counted = rates[method, point, attribute]
            keys = {"method": method, "attribute": attribute, "operating_point": point}
            row = keys | {"group": group, "threshold": counted.threshold}
            rows.append(row | rates_record(counted.fmr[code], counted.fnmr[code]))
    return pd.DataFrame(rows)


def fairness_table(rates: RatesByMethod) -> pd.DataFrame:
    rows = []
    for (method, point, attribute), counted in rates.items():
        if attribute and counted.fmr:
            for measure, estimate in fairness.fairness_intervals(counted.fmr, counted.fnmr).items():
                rows.append((method, attribute, point, measure, *estimate))
    return pd.DataFrame(rows, columns=FAIRNESS_COLUMNS)


def gains_table(rates: RatesByMethod, references: Sequence[str]) -> pd.DataFrame:
    """How much lower a method's FNMR and its AAD of FMR are than a reference's, in the same
    replicates."""
    rows = []
    for ((method, point, attribute), after), reference in product(rates.items(), references):
        before = rates.get((reference, point, attribute))
        if reference == method or not (before and before.replicates and after.replicates):
            continue
        keys = method, reference, attribute, point
        if not attribute:
            gains = before.replicates.fnmr[:, -1] - after.replicates.fnmr[:, -1]
            rows.append((*keys, "fnmr", *fairness.rate_difference(gains, after.fnmr[0])))
        elif after.fmr:
            aad_before = fairness.mean_absolute_deviation(before.replicates.fmr[:, :-1])
            gains = aad_before - fairness.mean_absolute_deviation(after.replicates.fmr[:, :-1])
            rows.append((*keys, "fmr_aad", *fairness.aad_gain(gains, after.fmr, before.fmr)))
    return pd.DataFrame(rows, columns=GAIN_COLUMNS)


def to_compare(judged: ScoredPairs, dataset: Dataset) -> Floats | ScoredPairs:
    """What a comparison needs of a model: every pair, or else its score for each of the data set's
    pairs, which is NaN where it has none that counts."""
    if judged.is_every:
        return judged
    scores = np.full(len(dataset.pairs), np.nan)
    scores[judged.pairs.row[judged.counted]] = judged.scores[judged.counted]
    return scores


def compare_models(
    dataset: Dataset, models: Mapping[str, Floats | ScoredPairs], measuring: Measuring
) -> pd.DataFrame:
    """Each model's rates less those of each model before it, on the pairs that both scored.

    The models are as `to_compare` gives them. Each has its own threshold for the same overall FMR.
    """
    has = {
        name: ~np.isnan(model) if isinstance(model, np.ndarray) else np.asarray(model.side) > 0
        for name, model in models.items()
    }
    # Most models score the same pairs, and are then measured once for all their comparisons.
    on_same_pairs = defaultdict(list)
    for against, model in combinations(models, 2):
        on_same_pairs[np.packbits(has[against] & has[model]).tobytes()].append((against, model))

    points, differences = target_points(measuring.fmr), {}
    for couples in on_same_pairs.values():
        both, rates = has[couples[0][0]] & has[couples[0][1]], RatesByMethod()
        sharing = {name: models[name] for couple in couples for name in couple}
        for scored, scores in _on_common_pairs(dataset, sharing, both, measuring.weight):
            if scored.behind("fmr").any():
                rates |= group_rates(scored, scores, points, measuring.seed)
        for couple in couples:
            differences[couple] = list(_differences(scored, rates, *couple))
    rows = [row for couple in combinations(models, 2) for row in differences[couple]]
    table = typed_table(rows, COMPARISON_COLUMNS)
    return table.iloc[np.argsort(table.attribute != "", kind="stable")].reset_index(drop=True)


def _on_common_pairs(
    dataset: Dataset, models: Mapping[str, Floats | ScoredPairs], both: Bools, weight: Weight | None
) -> Iterator[tuple[ScoredPairs, dict[str, Floats]]]:
    """`both` marks the listed pairs that all these models scored, or else the images."""
    listed = {name: model for name, model in models.items() if isinstance(model, np.ndarray)}
    if listed:
        pairs = dataset.pairs.assign(counted=both)
        yield ScoredPairs(pairs, dataset.images, weight=weight or "pairs"), listed
    for name, model in models.items():
        if isinstance(model, ScoredPairs):
            counted = both[model.pairs["first"]] & both[model.pairs["second"]]
            pairs, side = model.pairs.assign(counted=counted), np.asarray(model.side) * both
            yield replace(model, pairs=pairs, side=side), {name: model.scores}


def _differences(
    scored: ScoredPairs, rates: RatesByMethod, against: str, model: str
) -> Iterator[tuple[Any, ...]]:
    points = dict.fromkeys(point for _, point, _ in rates)
    for point, (attribute, (_, names)) in product(points, scored.groups.items()):
        both = rates[model, point, attribute], rates[against, point, attribute]
        for (code, group), metric in product(enumerate(names), ("fnmr", "fmr")):
            rate, other = (getattr(counted, metric)[code] for counted in both)
            first, second = (getattr(counted.replicates, metric)[:, code] for counted in both)
            less_certain = min(rate, other, key=lambda each: each.effective_pairs)
            replicates = np.r_[rate.value - other.value, (first - second)[1:]]
            difference = fairness.rate_difference(replicates, less_certain)
            keys = model, against, attribute, group, point, metric
            yield *keys, *difference, rate.value, other.value, rate.pairs, rate.people


def curves_table(
    judged: ScoredPairs, scored: ScoredPairs, methods: Mapping[str, Predictions]
) -> pd.DataFrame:
    """The points of each group's DET curve, score distributions and reliability diagrams."""
    edges, weights = np.histogram_bin_edges(judged.scores, SCORE_BINS), row_weights(judged)
    curves: list[tuple[str, str, str, str, Floats, Floats]] = []
    for attribute, group, rows in _drawn_groups(judged):
        scores, genuine = judged.scores[rows], judged.labels[rows]
        own = None if weights is None else weights[rows]
        if has_both_classes(genuine):
            roc = Roc.weighted(scores, genuine, own)
            fmrs = np.geomspace(roc.fpr[roc.fpr > 0][0], 1, DET_POINTS)
            points = np.unique(np.searchsorted(roc.fpr, fmrs, "right") - 1)
            curves.append((attribute, group, "det", "", roc.fpr[points], 1 - roc.tpr[points]))
        for curve, kind in (("impostor", ~genuine), ("genuine", genuine)):
            if kind.any():
                of_kind = None if own is None else own[kind]
                density = np.histogram(scores[kind], edges, weights=of_kind, density=True)[0]
                curves.append((attribute, group, curve, "", (edges[1:] + edges[:-1]) / 2, density))
    tested = scored.only_tested()
    for attribute, group, rows in _drawn_groups(tested):
        genuine = tested.labels[rows]
        for method, predictions in methods.items():
            probability = predictions.of(attribute).probability[rows]
            if np.isfinite(probability).all():
                bins = (probability * RELIABILITY_BINS).astype(int).clip(max=RELIABILITY_BINS - 1)
                sizes, said, seen = (np.bincount(bins, w) for w in (None, probability, genuine))
                full = sizes >= FEWEST_IN_BIN
                x, y = said[full] / sizes[full], seen[full] / sizes[full]
                curves.append((attribute, group, "reliability", method, x, y))
    parts = [pd.DataFrame(dict(zip(CURVE_COLUMNS, curve, strict=True))) for curve in curves]
    return pd.concat(parts or [pd.DataFrame(columns=CURVE_COLUMNS)], ignore_index=True)


def _drawn_groups(scored: ScoredPairs) -> Iterator[tuple[str, str, Ints]]:
    for attribute in scored.attributes or [""]:
        codes, names = scored.groups[attribute]
        for code, group in enumerate(names):
            yield attribute, group, np.flatnonzero((codes == code) & scored.counted)
