"""FairCal's metrics by fold, in percent; their summaries; and the verdicts on its claims."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from faceparity.arrays import Bools, Floats, Ints, members_of
from faceparity.auditing.measures import Measures, MethodResult, typed_table
from faceparity.config.registry import is_plugin, method_titles
from faceparity.config.studies import FAIRCALS, Conventions, Plan, Run
from faceparity.metrics.fairness import mean_absolute_deviation
from faceparity.metrics.pairs import ScoredPairs
from faceparity.metrics.predictions import POOLED, TARGETS, Predictions, Variant
from faceparity.metrics.rates import TAIL
from faceparity.metrics.roc import NAN, InterpolatedRoc, Roc

MEASURES = ("ks", "ece", "brier")
COLUMNS = {"attribute": "str", "metric": "str", "fold": int, "value": float, "groups": "Int64"}
KEYS = ["dataset", "model", "method"]
METRIC_KEYS = [*KEYS, "attribute", "metric"]
ACCURACY = ("auroc", "tpr@0.001", "tpr@0.01")
"""The metrics in which higher is better."""
OPPONENTS = ("baseline", "fsn", "agenda")
MARGINS = {"auroc": 0.5, "tpr@0.001": 1, "tpr@0.01": 1, "ks_mean": 0.5, "fpr@0.01_aad": 0.1}
"""The largest loss, in points, that is still as good. Fixed, so that noise cannot widen them."""
MIN_FOLDS = 3
ROUNDING = 1e-9
VERDICT_COLUMNS = ["dataset", "model", "claim", "verdict", "method", "against", "metric"]
VERDICT_COLUMNS += ["gain", "low", "high", "shows", "standing"]

Setting = Literal["protocol", "clusters", "seed", "library"]
"""In which the fits of one method on one run can differ."""


def calibration_errors(
    probabilities: Floats, labels: Bools, *, bins: int, average_ties: bool
) -> dict[str, float]:
    """KS, ECE and the Brier score.

    With pairs in order of probability and C_m the sum of (p - y) over the first m, KS is
    max |C_m| / n. ECE sums |C| over bins of equal count. With `average_ties`, tied pairs share
    their mean label, so that the order of the rows cannot matter.
    """
    count = len(labels)
    if not count or np.isnan(probabilities).any():
        return dict.fromkeys(MEASURES, NAN)
    order = np.argsort(probabilities, kind=None if average_ties else "stable")
    ordered, outcomes = probabilities[order], labels[order].astype(np.float64)
    if average_ties:
        tie = np.cumsum(np.r_[0, ordered[1:] != ordered[:-1]])
        outcomes = (np.bincount(tie, outcomes) / np.bincount(tie))[tie]
    cumulative = np.r_[0, np.cumsum(ordered - outcomes)] / count
    edges = np.r_[0, np.arange(1, bins + 1) * (count - 1) // bins + 1]
    ks, ece = np.abs(cumulative).max(), np.abs(np.diff(cumulative[edges])).sum()
    brier = np.mean((probabilities - labels) ** 2)
    return {"ks": float(ks), "ece": float(ece), "brier": float(brier)}


def deviations(values: Sequence[float], ddof: int) -> dict[str, float]:
    """The unweighted mean over groups, and how far they lie from it. One group has no spread."""
    known = np.array([value for value in values if not np.isnan(value)])
    mean = float(known.mean()) if len(known) else NAN
    if len(known) < 2:
        return {"mean": mean, "aad": NAN, "mad": NAN, "std": NAN}
    aad, widest = float(mean_absolute_deviation(known)), np.abs(known - mean).max()
    return {"mean": mean, "aad": aad, "mad": widest, "std": known.std(ddof=ddof)}


def _fold_metrics(
    fold: int, tested: ScoredPairs, predictions: Predictions, conventions: Conventions
) -> Iterator[tuple[str | None, str, float]]:
    """An attribute, a metric and its value: for all pairs (None), and then for each group."""

    def roc(variant: Variant, rows: Ints) -> Roc:
        return Roc.of(predictions.variants[variant].score[rows], tested.labels[rows])

    def reading(curve: Roc) -> Roc | InterpolatedRoc:
        is_counted = conventions.group_rates == "counted"
        return curve if is_counted else InterpolatedRoc(curve, capped=tested.cosines)

    def points(attribute: str | None) -> Iterator[tuple[str, float, Variant, float]]:
        """Each rate and target, with the variant and the threshold that it is measured at."""
        for rate, target in product(("fpr", "fnr"), TARGETS):
            variant = predictions.variant(attribute, target if rate == "fpr" else None)
            if conventions.thresholds == "calibration":
                threshold = predictions.thresholds[variant, fold][f"{rate}@{target}"]
            elif rate == "fpr":
                threshold = reading(curves[variant]).threshold_for_fpr(target)
            else:
                threshold = reading(curves[variant]).threshold_for_fnr(target)
            yield rate, target, variant, threshold

    in_fold, main = np.flatnonzero(tested.pairs.fold == fold), predictions.variant()
    curves = {variant: roc(variant, in_fold) for variant in predictions.variants}
    yield None, "auroc", curves[main].auroc()
    for target in TARGETS:
        yield None, f"tpr@{target}", curves[predictions.variant(None, target)].tpr_at(target)
    best = predictions.thresholds[main, fold]["accuracy"]
    yield None, "accuracy", curves[main].rates_at(best)["accuracy"]
    for rate, target, variant, threshold in points(None):
        yield None, f"achieved_{rate}@{target}", curves[variant].rates_at(threshold)[rate]

    bins, average_ties = conventions.ece_bins, conventions.ties == "averaged"
    for attribute in tested.attributes:
        codes, names = tested.groups[attribute]
        measured_at = list(points(attribute))
        variants = {variant for _, _, variant, _ in measured_at}
        for members in members_of(codes[in_fold], len(names)):
            rows = in_fold[members]
            stated, labels = predictions.of(attribute).probability[rows], tested.labels[rows]
            errors = calibration_errors(stated, labels, bins=bins, average_ties=average_ties)
            yield from ((attribute, *error) for error in errors.items())
            of_group = {variant: reading(roc(variant, rows)) for variant in variants}
            for rate, target, variant, threshold in measured_at:
                yield attribute, f"{rate}@{target}", of_group[variant].rates_at(threshold)[rate]


def evaluate(
    tested: ScoredPairs, predictions: Predictions, conventions: Conventions
) -> pd.DataFrame:
    """Each fold's overall metrics, and how far its groups' metrics lie from their mean."""
    metrics: list[tuple[Any, ...]] = []
    if not predictions.variants:
        return typed_table(metrics, COLUMNS)
    for fold in sorted(tested.pairs.fold.unique()):
        by_group, pooled = defaultdict(list), defaultdict(list)
        for attribute, name, value in _fold_metrics(fold, tested, predictions, conventions):
            if attribute is None:
                metrics.append((None, name, fold, 100 * value, None))
            else:
                by_group[attribute, name].append(100 * value)
                pooled[name].append(100 * value)
        if conventions.calibration_groups == "overlapping" and len(tested.attributes) > 1:
            by_group |= {(POOLED, name): pooled[name] for name in MEASURES}
        for (attribute, name), values in by_group.items():
            used = int(np.isfinite(values).sum())
            for statistic, value in deviations(values, conventions.group_ddof).items():
                metrics.append((attribute, f"{name}_{statistic}", fold, value, used))
    return typed_table(metrics, COLUMNS)


def summarise(folds: pd.DataFrame, keys: Sequence[str], ddof: int) -> pd.DataFrame:
    """Mean and deviation over the folds that have a value, with the number of those folds and
    the fewest groups that any of them used."""
    used = folds.assign(groups=folds.groups.where(folds.value.notna()))
    grouped = used.groupby([*keys, "attribute", "metric"], dropna=False, sort=False)
    summary = grouped.value.agg(mean="mean", folds="count").assign(groups=grouped["groups"].min())
    summary.insert(1, "sd", grouped.value.std(ddof=ddof).where(summary.folds > 1))
    return summary.reset_index()


class Value(NamedTuple):
    """A metric over the folds that have it, and the fewest groups that any of them used."""

    mean: float = NAN
    sd: float = NAN
    folds: int = 0
    groups: int = 0


@dataclass(frozen=True)
class FoldMetrics:
    """FairCal's metrics for every fit of a study."""

    plan: Plan
    measures: Mapping[tuple[str, str], Measures]
    """Of the available runs under the first protocol, by data set and model."""
    fits: list[tuple[Run, MethodResult]]
    all_folds: pd.DataFrame
    """Every metric of every fold, for every protocol, seed, number of clusters and library."""

    @classmethod
    def of(cls, plan: Plan, measures: Sequence[Measures]) -> Self:
        """The `measures` are of the plan's available runs and further runs, in any order."""
        protocols: list[str] = [*plan.settings.protocol]
        places = {run.key: place for place, run in enumerate(plan.runs)}

        def place_in_tables(fitted: tuple[Run, MethodResult]) -> tuple[int, ...]:
            run, fit = fitted[0], fitted[1].fit
            is_swept = fit.clusters != plan.settings.clusters
            order = places[run.key], fit.seed, protocols.index(run.protocol)
            return bool(fit.library), is_swept, *order

        fits = [(measured.run, result) for measured in measures for result in measured.methods]
        fits.sort(key=place_in_tables)
        parts = []
        for run, result in fits:
            fit = result.fit
            keys = (*run.key, fit.method, run.protocol, fit.clusters, fit.seed, fit.library)
            parts.append((keys, result.metrics))
        all_folds = stacked([*KEYS, "protocol", "clusters", "seed", "library"], parts)
        first = {m.run.key: m for m in measures if m.run.protocol == protocols[0]}
        return cls(plan, {run.key: first[run.key] for run in plan.available_runs}, fits, all_folds)

    @property
    def protocol(self) -> str:
        """The first, which the tables follow."""
        return self.plan.settings.protocol[0]

    @cached_property
    def method_titles(self) -> dict[str, str]:
        return method_titles(self.plan.settings.methods)

    @property
    def own_methods(self) -> list[str]:
        return list(filter(is_plugin, self.plan.settings.methods))

    @cached_property
    def claims(self) -> list["Claim"]:
        """FairCal's, and then that each of the user's own methods beats it on the same measures."""
        own = [
            replace(claim, name=f"own_{claim.name}", method=method, opponents=("faircal",))
            for method, claim in product(self.own_methods, CLAIMS)
            if claim.needs_gain
        ]
        return [*CLAIMS, *own]

    @property
    def is_synthetic(self) -> bool:
        return any(run.synthetic for run in self.plan.available_runs)

    def main_results(self, run: Run) -> list[MethodResult]:
        """Each method's fit under the first protocol, seed and K."""
        return [result for fitted, result in self.fits if fitted.key == run.key and result.fit.main]

    def varying(self, *free: Setting) -> pd.DataFrame:
        """The folds of the main fits, and of those that differ only in the `free` settings."""
        plan, folds = self.plan, self.all_folds
        main = {"protocol": self.protocol, "seed": plan.seed, "clusters": plan.settings.clusters}
        main["library"] = ""
        for setting in main.keys() - set(free):
            folds = folds[folds[setting] == main[setting]]
        return folds

    def summary(self, *free: Setting) -> pd.DataFrame:
        """The mean and deviation over folds, for each value of the `free` settings."""
        keys = [*KEYS, *free]
        parts = [
            summarise(folds, keys, self.plan.settings.settings_of(str(protocol)).fold_ddof)
            for protocol, folds in self.varying(*free).groupby("protocol", sort=False)
        ]
        return pd.concat(parts or [summarise(self.all_folds, keys, 1)], ignore_index=True)

    def sweep(self) -> pd.DataFrame:
        by_clusters = self.summary("clusters")
        return by_clusters[by_clusters.method.isin(FAIRCALS)]

    def thresholds(self) -> pd.DataFrame:
        main = [(run, result) for run, result in self.fits if result.fit.main]
        return stacked(KEYS, (((*run.key, r.fit.method), r.thresholds) for run, r in main))

    def attribute_for(self, run: Run, metric: str) -> str:
        """The attribute that the paper's tables report a metric over; "" for a global metric."""
        attributes = self.measures[run.key].account.attributes if run.available else []
        if not attributes or not metric.endswith(("_mean", "_aad", "_mad", "_std")):
            return ""
        is_pooled = run.conventions.calibration_groups == "overlapping" and len(attributes) > 1
        return POOLED if is_pooled and metric.startswith(MEASURES) else attributes[0]

    def value(self, run: Run, method: str, metric: str, attribute: str = "") -> Value:
        """Of the main fit, and by default over the paper's attribute."""
        key = *run.key, method, attribute or self.attribute_for(run, metric), metric
        return self._values.get(key, Value())

    @cached_property
    def _values(self) -> dict[tuple[str, ...], Value]:
        rows = self.summary().fillna({"attribute": "", "groups": 0}).set_index(METRIC_KEYS)
        return {key: Value(*numbers) for key, *numbers in rows.itertuples()}

    @cached_property
    def between_seeds(self) -> pd.DataFrame:
        """For methods run with several seeds: the mean, the mean deviation between folds, and the
        deviation between the seeds' means."""
        seeds = self.summary("seed").groupby(METRIC_KEYS, dropna=False, sort=False)
        spread = seeds[["mean", "sd"]].mean().rename(columns={"sd": "sd_folds"})
        spread = spread.assign(sd_seeds=seeds["mean"].std(), seeds=seeds.size())
        return spread[spread.seeds > 1].reset_index()

    @cached_property
    def libraries(self) -> pd.DataFrame:
        """For each method and library of the paper's, the mean that differs most, in points."""
        defaults = self.summary()[[*METRIC_KEYS, "mean"]].rename(columns={"mean": "default"})
        others = self.summary("library").query("library != ''").rename(columns={"mean": "value"})
        both = others.merge(defaults, on=METRIC_KEYS)
        both = both.assign(difference=both.value - both.default).dropna(subset="difference")
        largest = both.difference.abs().groupby([both[key] for key in (*KEYS, "library")]).idxmax()
        columns = [*KEYS, "library", "attribute", "metric", "default", "value", "difference"]
        return both.loc[sorted(largest), columns]

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """For each run and claim, a row for each comparison, or one row if there is none."""
        folds = self.varying().fillna({"attribute": ""}).set_index("fold")
        places = folds.groupby(METRIC_KEYS).indices

        def by_fold(run: Run, method: str, metric: str) -> pd.Series:
            key = *run.key, method, self.attribute_for(run, metric), metric
            return folds.value.take(places.get(key, []))

        rows: list[tuple[Any, ...]] = []
        for run, claim in product(self.plan.runs, self.claims):
            gains = claim.gains(partial(by_fold, run))
            verdict = claim.verdict(gains) if run.available else "no data"
            keys = (*run.key, claim.name, verdict, claim.method)
            for against, by_metric in gains.items():
                rows += [(*keys, against, *gain, claim.standing(by_metric)) for gain in by_metric]
            if not gains:
                rows.append((*keys, *[NAN] * 7))
        return pd.DataFrame(rows, columns=VERDICT_COLUMNS)


def stacked(keys: list[str], parts: Iterable[tuple[Sequence[Any], pd.DataFrame]]) -> pd.DataFrame:
    """One table, whose first columns are the `keys` and say which part each row is from."""
    tables = []
    for values, table in parts:
        tables.append(table.assign(**dict(zip(keys, values, strict=True)))[[*keys, *table]])
    return pd.concat(tables, ignore_index=True)


class Gain(NamedTuple):
    """How much better one method is than another in one metric, in points."""

    metric: str
    mean: float
    low: float
    high: float
    shows: Literal["clear gain", "clear loss", "likely loss", "within the margin", "open"]

    @classmethod
    def of(cls, metric: str, by_fold: pd.Series, among: int, margin: float) -> Self:
        """With the paired t interval at the level at which `among` of them hold together in 95%
        of runs (Bonferroni). Nothing is within a `margin` of NaN."""
        folds, mean = len(by_fold), by_fold.mean()
        error = by_fold.std() / np.sqrt(folds)
        plain, reach = (stdtrit(folds - 1, 1 - TAIL / n) * error for n in (1, among))
        gain = cls(metric, mean, mean - reach, mean + reach, "open")
        if gain.low > ROUNDING:
            return gain._replace(shows="clear gain")
        if gain.high < -ROUNDING:
            return gain._replace(shows="clear loss")
        # Wider intervals hide losses, which must not make a claim easier to support.
        if mean + plain < -ROUNDING:
            return gain._replace(shows="likely loss")
        return gain._replace(shows="within the margin") if gain.low >= -margin else gain


@dataclass(frozen=True)
class Claim:
    """That a method beats its opponents, tested by paired differences over the folds."""

    name: str
    title: str
    method: str
    opponents: tuple[str, ...]
    """The main one, and then its rivals."""
    metrics: tuple[str, ...]
    needs_gain: bool = True
    """Otherwise the claim is only to be as good, within the `MARGINS`."""

    def gains(self, by_fold: Callable[[str, str], pd.Series]) -> dict[str, list[Gain]]:
        """By opponent, those that enough folds have. `by_fold` takes a method and a metric."""
        differences = {}
        for against, metric in product(self.opponents, self.metrics):
            known = (by_fold(self.method, metric) - by_fold(against, metric)).dropna()
            if len(known) >= MIN_FOLDS:
                differences[against, metric] = known if metric in ACCURACY else -known
        gains = defaultdict(list)
        for (against, metric), known in differences.items():
            margin = NAN if self.needs_gain else MARGINS[metric]
            gains[against].append(Gain.of(metric, known, len(differences), margin))
        return dict(gains)

    def standing(self, gains: Sequence[Gain]) -> str:
        """How the method fares against the one opponent whom these gains are over."""
        shown = {gain.shows for gain in gains}
        if "clear loss" in shown:
            return "mixed" if "clear gain" in shown else "worse"
        if not self.needs_gain:
            return "as good" if shown <= {"clear gain", "within the margin"} else "not shown"
        return "better" if "clear gain" in shown and "likely loss" not in shown else "unclear"

    def verdict(self, gains: Mapping[str, Sequence[Gain]]) -> str:
        """By the `RULE`."""
        if self.opponents[0] not in gains:
            return "not tested"
        main, *rivals = (self.standing(gains.get(against, ())) for against in self.opponents)
        if {main, *rivals} & {"worse", "mixed"}:
            return "mixed" if main in ("better", "mixed") else "contradicted"
        if main not in ("better", "as good"):
            return "inconclusive"
        return "supported" if set(rivals) <= {"better"} else "partly supported"


CLAIMS = (
    Claim("accuracy", "Accuracy", "faircal", OPPONENTS, ACCURACY),
    Claim("calibration", "Fair calibration", "faircal", OPPONENTS, ("ks_mean", "ks_aad")),
    Claim("equal_fpr", "Equal FPRs", "faircal", ("baseline",), ("fpr@0.01_aad", "fpr@0.001_aad")),
    Claim("gmm", "Mixture", "faircal-gmm", ("faircal",), tuple(MARGINS), needs_gain=False),
)
RULE = (
    "Supported: the method is clearly better than each opponent in some measure, and has no likely "
    "loss. Partly supported: that is so of the baseline, but a rival was not clearly beaten or not "
    "run. Contradicted: it is clearly worse in some measure. Mixed: it is also clearly better than "
    "its main opponent in one. Inconclusive: the folds leave the claim open, which does not refute "
    f"it. Not tested: a method was not run, or fewer than {MIN_FOLDS} folds had a value. The "
    f"mixture is as good if its intervals rule out losing {MARGINS['auroc']} points of AUROC, "
    f"{MARGINS['tpr@0.01']} of TPR, {MARGINS['ks_mean']} of KS and {MARGINS['fpr@0.01_aad']} of "
    "the FPRs' AAD, and it has no likely loss."
)
