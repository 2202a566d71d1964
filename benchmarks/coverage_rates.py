"""How often the interval of an FMR or an FNMR misses the true rate, and how wide it is."""

from collections.abc import Callable, Iterator
from statistics import NormalDist

import numpy as np
import pandas as pd

from benchmarks.coverage_people import (
    SHARING,
    THRESHOLDS,
    Design,
    Lfw,
    Model,
    Pairs,
    Random,
    equal_groups,
)
from faceparity.arrays import Bools, Floats, Ints
from faceparity.auditing.groups import OperatingPoint, group_rates, groups_table
from faceparity.auditing.measures import RAW, Record
from faceparity.metrics.pairs import ScoredPairs

Z = NormalDist().inv_cdf(0.975)
LEVELS_PER_SD = 2


def wilson(first: Ints, second: Ints, wrong: Bools, couple: Ints) -> tuple[float, float]:
    """The interval to compare with: Wilson's on the effective pairs of Fogliato et al. (2023)."""
    pairs, rate = len(wrong), wrong.mean()
    residual, apart = wrong - rate, first != second
    size = int(max(first.max(), second.max())) + 1
    by_person = np.bincount(first, residual, size) + np.bincount(second, residual * apart, size)
    by_couple = np.bincount(couple, residual * apart)
    variance = (by_person @ by_person - by_couple @ by_couple) / pairs**2
    effective = min(pairs, rate * (1 - rate) / variance) if variance > 0 else pairs
    pull = Z * Z / effective
    reach = np.sqrt(pull * rate * (1 - rate) + pull * pull / 4)
    return (rate + pull / 2 - reach) / (1 + pull), (rate + pull / 2 + reach) / (1 + pull)


def _run(
    scored: ScoredPairs,
    pairs: Pairs,
    scores: Floats,
    thresholds: dict[float, float],
    truth: Model | Lfw,
    untie: Callable[[float], float] = float,
) -> Iterator[Record]:
    """Each rate at two fixed thresholds and at a fitted one. The truth is that at the threshold."""
    points = [OperatingPoint(f"{fmr:.1%}", threshold=cut) for fmr, cut in thresholds.items()]
    points.append(OperatingPoint("fitted", target=0.001))
    records = groups_table(scored, group_rates(scored, {RAW: scores}, points)).to_dict("records")
    for name, true_rate in (("fmr", truth.fmr), ("fnmr", truth.fnmr)):
        rows = np.flatnonzero(pairs.labels == (name == "fnmr"))
        if not len(rows):
            continue
        first, second, couple = (values[rows] for values in (*scored.people, pairs.couple))
        for record in records:
            wrong = (scores[rows] >= record["threshold"]) == (name == "fmr")
            true = true_rate(untie(record["threshold"])).item()
            low, high = record[f"{name}_low"], record[f"{name}_high"]
            wilson_low, wilson_high = wilson(first, second, wrong, couple)
            yield {
                "rate": name,
                "point": record["operating_point"],
                "errors": wrong.sum(),
                "too_low": high < true,
                "missed": not low <= true <= high,
                "wilson_too_low": wilson_high < true,
                "wilson_missed": not wilson_low <= true <= wilson_high,
                "high": high,
                "width": high / wilson_high,
            }


def _summary(records: list[Record]) -> pd.DataFrame:
    """A row for each rate and operating point: shares of the runs, and medians."""
    grouped = pd.DataFrame(records).groupby(["rate", "point"])
    shares = grouped[["too_low", "missed", "wilson_too_low", "wilson_missed", "errors"]].mean()
    return shares.join(grouped[["high", "width"]].median()).assign(runs=grouped.size())


def synthetic_rates(
    design: Design, sharing: str, runs: int, random: Random, scale: str = "continuous"
) -> pd.DataFrame:
    """On the `coarse` scale scores move in steps of half a standard deviation. On the `binary`
    one they are the decisions at an FMR of 0.1%, so that every pair is tied with many."""
    pairs, model = design.pairs(random), equal_groups(1)
    records: list[Record] = []
    scored = pairs.scored(design.named)
    levels = {
        "continuous": np.array([]),
        "coarse": np.arange(-10, 10, 1 / LEVELS_PER_SD),
        "binary": np.array([-10, THRESHOLDS[0.001]]),
    }[scale]

    def untie(threshold: float) -> float:
        """The lowest continuous score that is accepted."""
        return min(levels[levels >= threshold], default=np.inf) if len(levels) else threshold

    for _ in range(runs):
        scores = model.scores(pairs, pairs.noise(SHARING[sharing], random))
        if len(levels):
            scores = levels[np.searchsorted(levels, scores, "right") - 1]
        records += _run(scored, pairs, scores, THRESHOLDS, model, untie)
    return _summary(records)


def real_rates(lfw: Lfw, people: int, runs: int, random: Random) -> pd.DataFrame:
    records: list[Record] = []
    for _ in range(runs):
        pairs, scores = lfw.draw(people, random)
        records += _run(pairs.scored(), pairs, scores, lfw.thresholds, lfw)
    return _summary(records)
