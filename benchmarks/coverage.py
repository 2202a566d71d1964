"""Do the intervals and verdicts hold? Simulated audits whose truth is known."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binom

from benchmarks.coverage_groups import (
    real_groups,
    synthetic_gains,
    synthetic_groups,
    unequal_groups,
)
from benchmarks.coverage_people import Design, Lfw, Random, equal_groups
from benchmarks.coverage_rates import (
    GOOD_PASSES,
    false_clusters,
    real_rates,
    searches,
    synthetic_rates,
)
from benchmarks.coverage_verdicts import verdict_shares
from benchmarks.findings import Check, Finding
from faceparity.metrics.pairs import Weight

SEED = 20
CHANCE = 0.001
"""How often a setting that just meets a requirement may seem to miss it."""
MANY_PEOPLE = 100
MANY_ERRORS = 30
WIDEST = 1.2
"""The aim is about 1.15 times Wilson's upper end."""

RATES = [
    (Design(12, 10), "strong", "continuous", 1000),
    (Design(12, 10), "mild", "continuous", 500),
    (Design(30, 5), "strong", "continuous", 1000),
    (Design(30, None), "strong", "continuous", 1000),
    (Design(60, 4), "strong", "continuous", 800),
    (Design(60, 4), "strong", "coarse", 400),
    (Design(60, 4), "strong", "binary", 400),
    (Design(100, 5), "strong", "continuous", 800),
    (Design(100, 3), "mild", "continuous", 500),
    (Design(100, 3), "none", "continuous", 400),
    (Design(100, None), "strong", "continuous", 500),
    (Design(100, 25, 20_000), "strong", "continuous", 600),
    (Design(300, 2), "strong", "continuous", 300),
    (Design(1000, None, 3000), "strong", "continuous", 1000),
    (Design(3000, 3, 3000), "strong", "continuous", 600),
    (Design(60, 4, named="images"), "images", "continuous", 400),
    (Design(100, 6, 5000, named="nothing"), "none", "continuous", 400),
    (Design(60, 4, named="nothing"), "strong", "continuous", 200),
    # Where all have as many images, the two weights are the same.
    (Design(30, None, weight="people"), "strong", "continuous", 1000),
    (Design(100, None, weight="people"), "strong", "continuous", 500),
    (Design(100, None, weight="people"), "mild", "continuous", 400),
    (Design(300, None, weight="people"), "strong", "continuous", 200),
    (Design(1000, None, 3000, weight="people"), "strong", "continuous", 600),
]
GROUPS = [
    (Design(12, 10, groups=4), "strong", equal_groups, 300),
    (Design(30, 5, groups=2), "strong", unequal_groups, 200),
    (Design(100, 8, 10_000, groups=4), "strong", equal_groups, 200),
    (Design(100, 8, 10_000, groups=2), "strong", unequal_groups, 300),
    (Design(1000, None, 3000, groups=4), "mild", unequal_groups, 200),
    (Design(60, None, groups=2, weight="people"), "strong", unequal_groups, 200),
]
GAINS = [
    (Design(12, 10, groups=2), "strong", equal_groups, 150),
    (Design(200, 6, 3000, groups=2), "strong", equal_groups, 150),
    (Design(100, 8, 10_000, groups=2), "strong", unequal_groups, 150),
    (Design(300, None, 3000, groups=8), "mild", unequal_groups, 200),
]
REAL: list[tuple[str, str, int | None, Weight, tuple[int, ...]]] = [
    ("FaceNet", "embeddings.parquet", 4, "pairs", (12, 30, 100)),
    ("MobileFaceNet", "embeddings-mobilefacenet.parquet", None, "pairs", (30, 100)),
    ("FaceNet", "embeddings.parquet", None, "people", (30, 100, 300)),
    ("MobileFaceNet", "embeddings-mobilefacenet.parquet", None, "people", (30, 100, 300)),
]
SEARCHES = [Design(30, 5), Design(100, 4, 10_000, groups=2), Design(150, None, weight="people")]
SEARCH_RUNS = 200
CROWDS = [(60, 32), (200, 128), (600, 32)]
"""People and dimensions."""
CROWD_RUNS = 100
REAL_RUNS = 400
VERDICT_RUNS = 500
TIE: dict[str, float] = {}
AHEAD = {"faircal": 3.0, "faircal-gmm": 3.0, "fsn": 3.0, "agenda": 3.0}
BEST = {"faircal": 3.0, "faircal-gmm": 3.0}
BEHIND = {"faircal": 3.0, "faircal-gmm": 0.0, "fsn": 6.0, "agenda": 3.0}


def within(what: str, shares: pd.Series, runs: pd.Series | int, limit: float) -> Check:
    """Counts the settings whose share of bad runs is over the limit by more than chance."""
    beyond = (shares * runs).round() > binom.ppf(1 - CHANCE, runs, limit)
    figures = f"required {limit:.0%}, highest {shares.max():.1%}, mean {shares.mean():.1%}"
    return Check(f"{what} ({figures}); settings beyond chance", int(beyond.sum()), 0)


def rate_checks(rates: pd.DataFrame) -> Iterator[Check]:
    rates = rates[rates.promised]
    many = rates[rates.people >= MANY_PEOPLE]
    yield within("A rate's upper end is too low", rates.too_low, rates.runs, 0.08)
    yield within("The same from 100 people", many.too_low, many.runs, 0.05)
    yield within("A rate's interval misses", rates.missed, rates.runs, 0.1)
    # With few errors, or a few people in most pairs, Wilson's is no standard: it is too short.
    plain = many[many.even & (many.errors >= MANY_ERRORS)]
    what = "From 100 people with as many images each, and 30 errors: the upper end over Wilson's"
    yield Check(what, plain.width.max(), WIDEST)


def comparison_checks(found: pd.DataFrame) -> Iterator[Check]:
    yield within("A comparison's interval is too good", found.too_good, found.runs, 0.05)
    yield within("It is too bad", found.too_bad, found.runs, 0.05)
    yield within("It misses", found.missed, found.runs, 0.1)
    outside = round((found.outside * found.runs).sum())
    yield Check("Estimates outside their own interval", outside, 0)


def _table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _percents(shares: Iterable[float]) -> str:
    return " / ".join(f"{100 * share:.0f}" for share in shares)


def _rate_tables(rates: pd.DataFrame) -> Iterator[str]:
    for name, own in rates.groupby("rate"):
        rows = []
        for setting, points in own.groupby("setting", sort=False):
            points = points.set_index("point").loc[["1.0%", "0.1%", "fitted"]]
            shares = (
                points.too_low,
                points.wilson_too_low,
                1 - points.missed,
                1 - points.wilson_missed,
            )
            widths = " / ".join(f"{width:.2f}" for width in points.width)
            rows.append([setting, str(points.runs.min()), *map(_percents, shares), widths])
        headings = [name.upper(), "Runs", "Too low, %", "Wilson's", "Covered, %", "Wilson's"]
        yield _table([*headings, "Upper end over Wilson's"], rows)


def _comparison_table(found: pd.DataFrame) -> str:
    rows = []
    for measure, own in found.groupby("measure", sort=False):
        worst = own.too_good.max(), own.too_bad.max(), 1 - own.missed.max()
        rows.append([measure, *(f"{100 * share:.1f}" for share in worst)])
    return _table(["In the worst setting", "Too good, %", "Too bad, %", "Covered, %"], rows)


def _synthetic(random: Random) -> tuple[list[pd.DataFrame], list[pd.DataFrame]]:
    rates, comparisons = [], []
    for design, sharing, scale, runs in RATES:
        setting = f"{design}, {sharing}" + ("" if scale == "continuous" else f", {scale} scores")
        found = synthetic_rates(design, sharing, runs, random, scale)
        # Sharing that the data does not name cannot be allowed for, as the report says.
        promised = design.named == "people" or sharing != "strong"
        about = {"people": design.people, "even": bool(design.images), "promised": promised}
        rates.append(found.assign(setting=setting, **about))
    for simulate, settings in ((synthetic_groups, GROUPS), (synthetic_gains, GAINS)):
        for design, sharing, model, runs in settings:
            found = simulate(design, sharing, model(design.groups), runs, random)
            comparisons.append(found.assign(setting=f"{design}, {model.__name__}"))
    return rates, comparisons


def _real(folder: Path, random: Random) -> tuple[list[pd.DataFrame], list[pd.DataFrame]]:
    rates, comparisons = [], []
    for model, file, images, weight, sizes in REAL:
        lfw = Lfw(folder, file, images, weight)
        for people in sizes:
            setting = f"LFW, {model}, {people} x {images or '1 to 25'}, by {weight}"
            about = {"people": people, "even": bool(images), "promised": True}
            found = real_rates(lfw, people, REAL_RUNS, random)
            rates.append(found.assign(setting=setting, **about))
        if images:
            found = real_groups(lfw, 12, REAL_RUNS // 2, random)
            comparisons.append(found.assign(setting=f"LFW, {model}"))
    return rates, comparisons


def _verdicts(random: Random) -> Iterator[Finding]:
    rows = []
    for truth, merits, correlation in (
        ("All methods are equal", TIE, 0),
        ("The same, with folds correlated by 0.1", TIE, 0.1),
        ("The same, with folds correlated by 0.2", TIE, 0.2),
        ("All gain equally on the baseline", AHEAD, 0),
        ("Only the two FairCals gain", BEST, 0),
        ("FairCal gains, FSN gains more, and the GMM does not", BEHIND, 0),
    ):
        shares = verdict_shares(merits, correlation, VERDICT_RUNS, random)
        against = shares.contradicted + shares.mixed
        columns = shares.supported, shares["partly supported"], against
        rows.append([truth, *map(_percents, columns)])
        if merits is BEHIND:
            false = shares.supported.drop("equal_fpr")
            yield within("A false claim is supported", false, VERDICT_RUNS, 0.05)
        elif not correlation:
            yield within(f"{truth}, yet a loss is found", against, VERDICT_RUNS, 0.05)
        if merits is TIE and not correlation:
            false = shares.supported.drop("gmm")
            yield within(f"{truth}, yet a gain is supported", false, VERDICT_RUNS, 0.05)
    claims = " / ".join(shares.index)
    headings = ["Supported, %", "Partly supported, %", "Contradicted or mixed, %"]
    yield _table([f"Truth ({claims})", *headings], rows)


def _searches(random: Random) -> Iterator[Finding]:
    shares = pd.DataFrame({str(d): searches(d, "strong", SEARCH_RUNS, random) for d in SEARCHES}).T
    for what in shares.columns.drop(GOOD_PASSES):
        yield within(what, shares[what], SEARCH_RUNS, 0.05)
    yield (
        f"{GOOD_PASSES}: {_percents(shares[GOOD_PASSES])}% of runs, for {'; '.join(shares.index)}."
    )
    alarms = pd.Series([false_clusters(*crowd, CROWD_RUNS, random) for crowd in CROWDS])
    yield within("A cluster is a finding in a crowd with no groups", alarms, CROWD_RUNS, 0.05)


def coverage(_: Path, lfw: Path | None) -> Iterator[Finding]:
    synthetic, real, folds, search = np.random.default_rng(SEED).spawn(4)
    rates, comparisons = _synthetic(synthetic)
    needed = ["images.csv", *(file for _, file, *_ in REAL)]
    if lfw and all((lfw / file).exists() for file in needed):
        more_rates, more_comparisons = _real(lfw, real)
        rates, comparisons = rates + more_rates, comparisons + more_comparisons
    else:
        yield f"Coverage on real faces is skipped: it needs --lfw with {', '.join(needed)}."
    all_rates, all_comparisons = (
        pd.concat(rates).reset_index(),
        pd.concat(comparisons).reset_index(),
    )
    yield "Each cell: at the threshold for a true FMR of 1% / for 0.1% / fitted to 0.1%."
    yield from _rate_tables(all_rates)
    yield _comparison_table(all_comparisons)
    yield from rate_checks(all_rates)
    yield from comparison_checks(all_comparisons)
    yield from _searches(search)
    yield from _verdicts(folds)
