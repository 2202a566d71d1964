"""Each group's error rates, the tables that follow from them, and who weighs most on them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.auditing.measures import rates_record, typed_table
from faceparity.config.studies import Measuring
from faceparity.data.dataset import Dataset
from faceparity.metrics import fairness
from faceparity.metrics.pairs import COUPLE, RateName, ScoredPairs, couple_keys
from faceparity.metrics.predictions import TARGETS, Predictions, threshold_for_fmr
from faceparity.metrics.rates import RATES, Bootstrap, Rate, Replicates, Trials, errs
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

Who = tuple[int, ...]
"""One person, or a couple."""
SUSPECT_COLUMNS = (
    dict.fromkeys(["kind", "name", "other_name", "error"], "str")
    | dict.fromkeys(["errors", "pairs"], int)
    | {"share_of_errors": float, "suspicion": "str"}
)
WITHOUT_COLUMNS = (
    {"who": "str", "refitted": bool}
    | dict.fromkeys(["rate", "attribute", "group"], "str")
    | {"errors": int, "pairs": int, "effective_pairs": float}
)
LISTED = 20
"""Of each kind."""
FEWEST_ODD_PAIRS = 4
TWO_NAMES = "one person under two names"
ONE_NAME = "two people under one name"
HEAVY = 2
"""Someone with this many times the usual number of pairs can hide the others' errors."""
SETS_THRESHOLD = 0.25
"""With this share of the highest impostor scores, someone moves a fitted threshold."""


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
        bootstrap = Bootstrap(*scored.people, scored.labels, seed, scored.counted)
        for attribute in scored.attributes or [""]:  # each grouping also holds all pairs together
            codes, names = scored.groups[attribute]
            groupings[attribute] = bootstrap.grouping(codes, len(names))

    rates: RatesByMethod = {}
    to_count: dict[str, list[tuple[Floats, PointRates]]] = defaultdict(list)
    for method, point in product(methods, points):
        for scores, attributes in _scores_at(point, methods[method], list(scored.groups)):
            threshold, replicates = point.threshold, {}
            if point.target is not None:
                threshold = _threshold_for(point.target, scored, scores, scored.counted)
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
    for attribute, _, in_group in scored.each_group():
        for name in RATES:
            trials = Trials.of(scored, name, in_group)
            for scores, counted in to_count[attribute]:
                getattr(counted, name).append(trials.rate(scores, counted.threshold))
    return rates


def _threshold_for(fmr: float, scored: ScoredPairs, scores: Floats, among: Bools) -> float:
    return threshold_for_fmr(scores[among], scored.labels[among], fmr)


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


def scores_by_row(scored: ScoredPairs, dataset: Dataset) -> Floats:
    """A model's score for each of the data set's pairs; NaN where it has none that counts."""
    scores = np.full(len(dataset.pairs), np.nan)
    scores[scored.pairs.row[scored.counted]] = scored.scores[scored.counted]
    return scores


def compare_models(
    dataset: Dataset, scores: Mapping[str, Floats], measuring: Measuring
) -> pd.DataFrame:
    """Each model's rates less those of each model before it, on the pairs that both scored.

    The scores are `scores_by_row`. Each model has its own threshold for the same overall FMR.
    """
    has_score = {model: np.packbits(~np.isnan(values)) for model, values in scores.items()}
    # Most models score the same pairs, and are then measured once for all their comparisons.
    on_same_pairs = defaultdict(list)
    for against, model in combinations(scores, 2):
        on_same_pairs[(has_score[against] & has_score[model]).tobytes()].append((against, model))

    points, differences = target_points(measuring.fmr), {}
    for couples in on_same_pairs.values():
        models = {model: scores[model] for couple in couples for model in couple}
        both = ~np.isnan(scores[couples[0][0]]) & ~np.isnan(scores[couples[0][1]])
        if dataset.pairs.label[both].nunique() == 2:
            scored = ScoredPairs(dataset.pairs.assign(counted=both), dataset.images)
            rates = group_rates(scored, models, points, measuring.seed)
            for couple in couples:
                differences[couple] = list(_differences(scored, rates, points, *couple))
    rows = [row for couple in combinations(scores, 2) for row in differences.get(couple, [])]
    table = typed_table(rows, COMPARISON_COLUMNS)
    return table.iloc[np.argsort(table.attribute != "", kind="stable")].reset_index(drop=True)


def _differences(
    scored: ScoredPairs,
    rates: RatesByMethod,
    points: Sequence[OperatingPoint],
    against: str,
    model: str,
) -> Iterator[tuple[Any, ...]]:
    for point, (attribute, (_, names)) in product(points, scored.groups.items()):
        both = rates[model, point.name, attribute], rates[against, point.name, attribute]
        for (code, group), metric in product(enumerate(names), ("fnmr", "fmr")):
            rate, other = (getattr(counted, metric)[code] for counted in both)
            first, second = (getattr(counted.replicates, metric)[:, code] for counted in both)
            less_certain = min(rate, other, key=lambda each: each.effective_pairs)
            difference = fairness.rate_difference(first - second, less_certain)
            keys = model, against, attribute, group, point.name, metric
            yield *keys, *difference, rate.value, other.value, rate.pairs, rate.people


def curves_table(scored: ScoredPairs, methods: Mapping[str, Predictions]) -> pd.DataFrame:
    """The points of each group's DET curve, score distributions and reliability diagrams."""
    edges = np.histogram_bin_edges(scored.scores, SCORE_BINS)
    curves: list[tuple[str, str, str, str, Floats, Floats]] = []
    for attribute, group, rows in _drawn_groups(scored):
        scores, genuine = scored.scores[rows], scored.labels[rows]
        roc = Roc.of(scores, genuine)
        if roc.impostors and roc.genuine:
            counts = np.unique(np.geomspace(1, roc.impostors, DET_POINTS).astype(int))
            points = np.unique(np.searchsorted(roc.false_accepts, counts, "right") - 1)
            curves.append((attribute, group, "det", "", roc.fpr[points], 1 - roc.tpr[points]))
        for curve, kind in (("impostor", ~genuine), ("genuine", genuine)):
            if kind.any():
                density = np.histogram(scores.compress(kind), edges, density=True)[0]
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
    return pd.concat(parts, ignore_index=True)


def _drawn_groups(scored: ScoredPairs) -> Iterator[tuple[str, str, Ints]]:
    for attribute in scored.attributes or [""]:
        codes, names = scored.groups[attribute]
        for code, group in enumerate(names):
            yield attribute, group, np.flatnonzero(codes == code)


def _by_person(first: Ints, second: Ints, people: int) -> Ints:
    """How many of these pairs each person is in."""
    others = second[first != second]
    return np.bincount(first, minlength=people) + np.bincount(others, minlength=people)


def pairs_of(who: Who, first: Ints, second: Ints) -> Bools:
    """All of a person's pairs, or those of a couple with each other."""
    if len(who) == 1:
        return (first == who[0]) | (second == who[0])
    return ((first == who[0]) & (second == who[1])) | ((first == who[1]) & (second == who[0]))


def most_influential(first: Ints, second: Ints, wrong: Bools) -> list[Who]:
    """The couple with most errors, the person with most, the person without whom the rate is
    lowest, and the person of many pairs without whom it is highest. Without errors, nobody."""
    if not wrong.any():
        return []
    influential: list[Who] = []
    across = wrong & (first != second)
    if across.any():
        couples = pd.Series(couple_keys(first[across], second[across]))
        influential.append(divmod(int(couples.mode()[0]), COUPLE))

    people = int(max(first.max(), second.max())) + 1
    pairs = _by_person(first, second, people)
    errors = _by_person(first[wrong], second[wrong], people)
    rate_without = (wrong.sum() - errors) / np.maximum(len(wrong) - pairs, 1)
    influential += [(int(errors.argmax()),), (int(rate_without.argmin()),)]
    heavy = np.flatnonzero(pairs > HEAVY * np.median(pairs[pairs > 0]))
    if len(heavy):
        influential.append((int(heavy[rate_without[heavy].argmax()]),))
    return list(dict.fromkeys(influential))


def suspects_table(scored: ScoredPairs, scores: Floats, threshold: float) -> pd.DataFrame:
    """The people and couples behind the most errors, likely mistakes in the labels first.

    Without identities images are listed, and without images nobody is.
    """
    if scored.unit == "pairs":
        return typed_table([], SUSPECT_COLUMNS)
    impostors, genuine = scored.behind("fmr"), scored.behind("fnmr")
    of_genuine, of_impostors = scores[genuine], scores[impostors]
    # A suspicion goes by what the two kinds of pair usually score, whatever the threshold.
    low, high = sorted([np.quantile(of_impostors, 0.9), np.quantile(of_genuine, 0.1)])
    has_people = scored.unit == "people"
    kind = "person" if has_people else "image"
    names, parts = scored.names, []

    first, second = (side[impostors] for side in scored.people)
    wrong = of_impostors >= threshold
    if has_people:
        odd, very_odd = of_impostors >= high, of_impostors > max(high, np.median(of_genuine))
        couples = _tally(couple_keys(first, second), wrong, odd=odd, very_odd=very_odd)
        couples = _listed(couples, wrong, _is_suspicious(couples, 0.75), TWO_NAMES)
        one, other = np.divmod(couples.index, COUPLE)
        others = [names[person] for person in other]
        parts.append(couples.assign(kind="couple", who=one, other_name=others, error="false match"))
    people = _listed(_tally_people(first, second, wrong), wrong)
    parts.append(people.assign(kind=kind, who=people.index, other_name="", error="false match"))

    first, second = (side[genuine] for side in scored.people)
    wrong = of_genuine < threshold
    odd, very_odd = of_genuine <= low, of_genuine < min(low, np.median(of_impostors))
    people = _tally_people(first, second, wrong, odd=odd, very_odd=very_odd)
    people = _listed(people, wrong, _is_suspicious(people, 0.25) & has_people, ONE_NAME)
    parts.append(people.assign(kind=kind, who=people.index, other_name="", error="false non-match"))

    table = pd.concat(parts).sort_values(["suspicious", "errors"], ascending=False)
    table["name"] = [names[person] for person in table.who]
    return table[list(SUSPECT_COLUMNS)].astype(SUSPECT_COLUMNS).reset_index(drop=True)


def _tally(keys: Ints, wrong: Bools, **flags: Bools) -> pd.DataFrame:
    """For each key that has an error: its pairs, its errors, and how many have each flag."""
    erring = pd.Index(np.unique(keys[wrong]))
    place = erring.get_indexer(keys)
    counts = {}
    for name, rows in {"pairs": place >= 0, "errors": wrong, **flags}.items():
        counts[name] = np.bincount(place[rows & (place >= 0)], minlength=len(erring))
    return pd.DataFrame(counts, erring)


def _tally_people(first: Ints, second: Ints, wrong: Bools, **flags: Bools) -> pd.DataFrame:
    """The same for each person who has an error."""
    people, counts = int(max(first.max(), second.max())) + 1, {}
    for name, rows in {"pairs": np.ones_like(wrong), "errors": wrong, **flags}.items():
        counts[name] = _by_person(first[rows], second[rows], people)
    return pd.DataFrame(counts).query("errors > 0")


def _is_suspicious(tally: pd.DataFrame, share: float) -> pd.Series:
    """Several of their pairs score like the other kind, or all are typical of it."""
    has_several = tally.odd >= np.maximum(share * tally.pairs, FEWEST_ODD_PAIRS)
    return has_several | (tally.very_odd == tally.pairs)


def _listed(
    tally: pd.DataFrame, wrong: Bools, suspicious: pd.Series | bool = False, suspicion: str = ""
) -> pd.DataFrame:
    tally = tally.assign(suspicious=suspicious, share_of_errors=tally.errors / wrong.sum())
    top = tally.sort_values(["suspicious", "errors"], ascending=False).head(LISTED)
    return top.assign(suspicion=np.where(top.suspicious, suspicion, ""))


def without_table(
    scored: ScoredPairs, scores: Floats, threshold: float, target: float | None
) -> pd.DataFrame:
    """The rates that change without each person or couple who could decide a finding alone.

    `target` is the FMR that the threshold was fitted to, if it was.
    """
    tables, names = [typed_table([], WITHOUT_COLUMNS)], scored.names
    if scored.unit != "pairs":
        changes: list[tuple[Who, pd.DataFrame]] = []
        for rate in RATES:
            changes += _at_threshold(scored, scores, rate, threshold)
        if target is not None:
            changes += _at_refitted_threshold(scored, scores, threshold, target)
        for who, table in changes:
            tables.append(table.assign(who=" and ".join(names[person] for person in who)))
    return pd.concat(tables, ignore_index=True).astype(WITHOUT_COLUMNS)


def _rates_table(scored: ScoredPairs, name: RateName, rates: list[Rate]) -> pd.DataFrame:
    """From a rate for each of `each_group`."""
    groups = [(name, a, group) for a, (_, names) in scored.groups.items() for group in names]
    counts = [(rate.errors, rate.pairs, rate.effective_pairs) for rate in rates]
    rows = [(*keys, *numbers) for keys, numbers in zip(groups, counts, strict=True)]
    return pd.DataFrame(rows, columns=list(WITHOUT_COLUMNS)[2:])


def _at_threshold(
    scored: ScoredPairs, scores: Floats, name: RateName, threshold: float
) -> Iterator[tuple[Who, pd.DataFrame]]:
    rows = np.flatnonzero(scored.behind(name))
    first, second = (side[rows] for side in scored.people)
    scores = scores[rows]
    wrong = errs(name, scores, threshold)
    # The groups of all the attributes are numbered in one series, as the table's rows are.
    codes = np.stack([codes[rows] for codes, _ in scored.groups.values()])
    sizes = [len(names) for _, names in scored.groups.values()]
    starts = np.cumsum([0, *sizes[:-1]])[:, None]
    places = [(attribute, code) for attribute, size in enumerate(sizes) for code in range(size)]

    def members(place: int) -> Bools:
        attribute, code = places[place]
        return codes[attribute] == code

    def rate_of(among: Bools) -> Rate:
        return Trials(name, np.flatnonzero(among), first, second).rate(scores, threshold)

    def by_group(among: Bools) -> Ints:
        groups = codes.compress(among, axis=1)
        return np.bincount((groups + starts)[groups >= 0], minlength=len(places))

    before = _rates_table(scored, name, [rate_of(members(place)) for place in range(len(places))])
    weighs_on: dict[Who, list[int]] = defaultdict(list)
    for place in range(len(places)):
        inside = np.flatnonzero(members(place))
        for who in most_influential(first[inside], second[inside], wrong[inside]):
            weighs_on[who].append(place)

    # Couples come first: where a couple explains as much as one of them, it says more.
    for who in sorted(weighs_on, key=len, reverse=True):
        theirs = pairs_of(who, first, second)
        gone = by_group(theirs)
        errors = before.errors.to_numpy() - by_group(theirs & wrong)
        pairs = before.pairs.to_numpy() - gone
        # A group that they do not weigh on keeps its design effect, which saves a pass over it.
        effective = (before.effective_pairs * pairs / before.pairs).to_numpy(copy=True)
        for place in weighs_on[who]:
            effective[place] = rate_of(members(place) & ~theirs).effective_pairs
        after = before.assign(errors=errors, pairs=pairs, effective_pairs=effective, refitted=False)
        yield who, after[gone > 0]


def _at_refitted_threshold(
    scored: ScoredPairs, scores: Floats, threshold: float, target: float
) -> Iterator[tuple[Who, pd.DataFrame]]:
    """One person under two names raises a fitted threshold, and with it everybody's FNMR."""
    impostors = scored.behind("fmr")
    highest_rejected = scores[impostors & (scores < threshold)].max(initial=-np.inf)
    top = impostors & (scores >= highest_rejected)
    first, second = (side[top] for side in scored.people)
    for who in most_influential(first, second, np.ones(len(first), bool))[:2]:
        others = scored.counted & ~pairs_of(who, *scored.people)
        if pairs_of(who, first, second).mean() < SETS_THRESHOLD or not (others & impostors).any():
            continue
        refitted = _threshold_for(target, scored, scores, others)
        for name in RATES:
            rates = [
                Trials.of(scored, name, in_group & others).rate(scores, refitted)
                for _, _, in_group in scored.each_group()
            ]
            yield who, _rates_table(scored, name, rates).assign(refitted=True)
