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
from faceparity.auditing.lookalikes import find_lookalikes
from faceparity.auditing.measures import RAW, Record
from faceparity.auditing.options import Search
from faceparity.metrics.pairs import ScoredPairs
from faceparity.metrics.rates import each_group, outcome_of

Z = NormalDist().inv_cdf(0.975)
LEVELS_PER_SD = 2
GENEROUS = 0.1
GOOD_PASSES = "A pass where the FNMR may be 10%, and 0.8% is possible"


def wilson(
    first: Ints, second: Ints, wrong: Bools, couple: Ints, weights: Floats
) -> tuple[float, float]:
    """The interval to compare with: Wilson's on the effective pairs of Fogliato et al. (2023)."""
    pairs, rate = weights.sum() ** 2 / (weights @ weights), np.average(wrong, weights=weights)
    residual, apart = weights * (wrong - rate), first != second
    size = int(max(first.max(), second.max())) + 1
    by_person = np.bincount(first, residual, size) + np.bincount(second, residual * apart, size)
    by_couple = np.bincount(couple, residual * apart)
    variance = (by_person @ by_person - by_couple @ by_couple) / weights.sum() ** 2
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
        weights = (
            1 / np.bincount(couple)[couple] if scored.weight == "people" else np.ones(len(rows))
        )
        for record in records:
            wrong = (scores[rows] >= record["threshold"]) == (name == "fmr")
            true = true_rate(untie(record["threshold"])).item()
            low, high = record[f"{name}_low"], record[f"{name}_high"]
            wilson_low, wilson_high = wilson(first, second, wrong, couple, weights)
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
    scored = pairs.scored(design.named, design.weight)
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
        records += _run(pairs.scored(weight=lfw.weight), pairs, scores, lfw.thresholds, lfw)
    return _summary(records)


def searches(design: Design, sharing: str, runs: int, random: Random) -> dict[str, float]:
    """The shares of runs in which the search for a threshold passes and fails, in three cases.

    The limits are an FMR of 1% and an FNMR that the best threshold just misses, just meets, or
    meets with room to spare. A pass is also false if its threshold's true FMR is over the limit.
    """
    pairs, model, limit = design.pairs(random), equal_groups(design.groups), 0.01
    scored, best = pairs.scored(weight=design.weight), model.fnmr(THRESHOLDS[limit]).max()
    outcomes = []
    for _ in range(runs):
        scores = model.scores(pairs, pairs.noise(SHARING[sharing], random))
        search = Search(scored, scores, limit, scored.attributes)
        groups = [genuine for *_, genuine in each_group(scored)]
        found, at_best = (
            [g.rate(scores, t) for g in groups] for t in (search.threshold, search.at_best())
        )
        highest = max(rate.interval()[1] for rate in found) if search.can_prove_all else np.inf
        outcomes.append(
            {
                "A pass where no threshold meets both limits": highest <= 0.99 * best,
                "A pass at a threshold that is over the FMR's limit": search.can_prove_all
                and search.threshold < THRESHOLDS[limit],
                "A fail where one meets both": outcome_of("max_fnmr", at_best, 1.01 * best, None)
                == "fail",
                GOOD_PASSES: highest <= GENEROUS,
            }
        )
    return pd.DataFrame(outcomes).mean().to_dict()


def false_clusters(people: int, dimensions: int, runs: int, random: Random) -> float:
    """The share of crowds with no groups in which a cluster of look-alikes is a finding. Their
    faces share a direction, vary more along some axes than others, and have 1 to 4 images."""
    findings = []
    for run in range(runs):
        person = np.repeat(np.arange(people), random.integers(1, 5, people))
        axes = np.geomspace(1, random.choice([1, 0.3, 0.05]), dimensions)
        vectors = (
            random.normal(size=(people, dimensions))[person]
            + random.normal(size=(len(person), dimensions)) / 2
        )
        images = pd.DataFrame({"identity": person, "image": ""})
        findings.append(
            find_lookalikes(images, vectors * axes + random.choice([0, 0.3]), run).finding.any()
        )
    return float(np.mean(findings))
