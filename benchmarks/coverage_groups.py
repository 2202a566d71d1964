"""How often the intervals that compare groups, or methods, miss the truth."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.stats import gmean

from benchmarks.coverage_people import (
    GENUINE_MEAN,
    SHARING,
    THRESHOLDS,
    Design,
    Lfw,
    Model,
    Random,
    equal_groups,
)
from faceparity.arrays import Floats
from faceparity.auditing.groups import OperatingPoint, fairness_table, gains_table, group_rates
from faceparity.auditing.measures import RAW, Record
from faceparity.metrics import rates as release
from faceparity.metrics.pairs import ScoredPairs

LIKENESS = 0.9
"""The correlation between a method's scores and the raw ones."""


def unequal_groups(groups: int) -> Model:
    """The last group has about five times the first's FMR, and the first twice the last's FNMR."""
    return Model(np.linspace(-0.3, 0.3, groups), GENUINE_MEAN + np.linspace(-0.15, 0.15, groups))


def true_measures(fmr: Floats, fnmr: Floats, error: Floats) -> dict[str, float]:
    def gini(x: Floats) -> float:
        return np.abs(x[:, None] - x).sum() / (2 * len(x) * (len(x) - 1) * x.mean())

    def over_mean(x: Floats) -> float:
        return max(x.max() / gmean(x + 1e-5), 1)

    return {
        "fdr": 1 - float(np.ptp(fmr) + np.ptp(fnmr)) / 2,
        "inequity": np.sqrt(fmr.max() / fmr.min() * fnmr.max() / fnmr.min()),
        "garbe": (gini(fmr) + gini(fnmr)) / 2,
        "werm": np.sqrt(over_mean(fmr) * over_mean(fnmr)),
        "ser": error.max() / error.min(),
    }


def _judged(measure: str, point: str, true: float, value: float, low: float, high: float) -> Record:
    """`too_good` is a false pass, and `too_bad` a false fail or a gap that is not there."""
    too_low, too_high = high < true - 1e-9, low > true + 1e-9
    higher_is_better = measure == "fdr" or measure.startswith("gain")
    return {
        "measure": measure,
        "point": point,
        "too_good": too_high if higher_is_better else too_low,
        "too_bad": too_low if higher_is_better else too_high,
        "missed": too_low or too_high,
        "outside": value < low or value > high,
        "true": true,
        "low": low,
        "high": high,
    }


def _compare_groups(
    scored: ScoredPairs, scores: Floats, point: OperatingPoint, truth: Model | Lfw
) -> Iterator[Record]:
    counted = group_rates(scored, {RAW: scores}, [point])
    whole, groups = counted[RAW, point.name, ""], counted[RAW, point.name, "group"]
    true = {}
    for name, true_rate in (("fmr", truth.fmr), ("fnmr", truth.fnmr)):
        rates = getattr(groups, name)
        true[name] = np.broadcast_to(true_rate(whole.threshold), len(rates))
        ratio = true[name].max() / true[name].min()
        found = release.ratio(rates), *release.ratio_interval(rates)
        yield _judged(f"ratio of {name}", point.name, ratio, *found)
        excess = true[name].max() / true[name].mean() - 1
        found = release.worst_excess(rates, getattr(whole, name)[0])
        yield _judged(f"excess of {name}", point.name, excess, *found)
    impostors, genuine = (np.array([r.pairs for r in of]) for of in (groups.fmr, groups.fnmr))
    error = (true["fmr"] * impostors + true["fnmr"] * genuine) / (impostors + genuine)
    measures = true_measures(true["fmr"], true["fnmr"], error)
    for row in fairness_table(counted).itertuples():
        yield _judged(row.measure, point.name, measures[row.measure], row.value, row.low, row.high)


def _points(thresholds: dict[float, float]) -> list[OperatingPoint]:
    return [OperatingPoint("1.0%", threshold=thresholds[0.01]), OperatingPoint("fitted", 0.001)]


def _summary(records: list[Record]) -> pd.DataFrame:
    grouped = pd.DataFrame(records).groupby(["measure", "point"], sort=False)
    shares = grouped[["too_good", "too_bad", "missed", "outside"]].mean()
    return shares.join(grouped[["true", "low", "high"]].median()).assign(runs=grouped.size())


def synthetic_groups(
    design: Design, sharing: str, model: Model, runs: int, random: Random
) -> pd.DataFrame:
    pairs = design.pairs(random)
    scored = pairs.scored(weight=design.weight)
    records: list[Record] = []
    for _ in range(runs):
        scores = model.scores(pairs, pairs.noise(SHARING[sharing], random))
        for point in _points(THRESHOLDS):
            records += _compare_groups(scored, scores, point, model)
    return _summary(records)


def real_groups(lfw: Lfw, people: int, runs: int, random: Random) -> pd.DataFrame:
    """Four equal groups, with the pairs across groups in the overall rate."""
    records: list[Record] = []
    for _ in range(runs):
        pairs, scores = lfw.draw(people, random, groups=4)
        scored = pairs.scored()
        for point in _points(lfw.thresholds):
            records += _compare_groups(scored, scores, point, lfw)
    return _summary(records)


def _true_errors(model: Model, target: float) -> dict[str, float]:
    threshold = brentq(lambda cut: model.fmr(cut).mean() - target, -10, 10)
    fmr = model.fmr(threshold)
    return {"fnmr": model.fnmr(threshold).mean(), "fmr_aad": np.abs(fmr - fmr.mean()).mean()}


def synthetic_gains(
    design: Design, sharing: str, raw: Model, runs: int, random: Random
) -> pd.DataFrame:
    """Of a method that makes the groups equal, which gains nothing if they already were."""
    pairs, method, records = design.pairs(random), equal_groups(design.groups), []
    scored = pairs.scored()
    targets = {f"{target:.1%}": target for target in THRESHOLDS}
    points = [OperatingPoint(name, target) for name, target in targets.items()]
    before = {name: _true_errors(raw, target) for name, target in targets.items()}
    after = {name: _true_errors(method, target) for name, target in targets.items()}
    for _ in range(runs):
        noise, own = (pairs.noise(SHARING[sharing], random) for _ in range(2))
        changed = LIKENESS * noise + np.sqrt(1 - LIKENESS**2) * own
        methods = {RAW: raw.scores(pairs, noise), "method": method.scores(pairs, changed)}
        for row in gains_table(group_rates(scored, methods, points, seed=0), [RAW]).itertuples():
            point, measure = row.operating_point, row.measure
            true = before[point][measure] - after[point][measure]
            records.append(_judged(f"gain in {measure}", point, true, row.value, row.low, row.high))
    return _summary(records)
