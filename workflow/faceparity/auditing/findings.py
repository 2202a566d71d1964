"""What one model's measures show: gaps, what the methods do, and signs of a broken input."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc

from faceparity.arrays import Floats, unit_length
from faceparity.auditing.accounting import Account
from faceparity.auditing.lookalikes import LOOKALIKES
from faceparity.auditing.measures import RAW, Measures, MissedTarget, NearestPoint, recorded_rate
from faceparity.auditing.options import Alternative, GroupRates, Option
from faceparity.auditing.questions import UNKNOWN_BAND
from faceparity.auditing.release import target_of
from faceparity.metrics.pairs import FEWEST_PEOPLE, ScoredPairs, has_enough_people
from faceparity.metrics.predictions import TARGETS, Predictions
from faceparity.metrics.rates import RATES, TAIL, Rate, Trials, ratio, ratio_interval, ratio_lows
from faceparity.metrics.roc import Roc

NO_GAP = 1.25
"""Up to this ratio of two measured rates, a gap is gone. NIST allows a group as much."""
MOST_CONFUSED = 10
FEW_ERRORS = 10
"""A rate with fewer errors says little, and so does a threshold that is set on fewer."""
HUGE_RATIO = 1000
"""An interval that reaches this far says only that a group has next to no errors."""
LIKE_FMRS = 0.1
"""Two models' overall FMRs count as the same if they differ by no more than this share."""

LOWEST_AUROC = 0.75
HIGHEST_MEAN_COSINE = 0.97
"""Sound models can share a large common direction: dlib's has a mean cosine of about 0.85."""
CAUSES = {
    "scores": "Check that this is the column of scores, and that each row has its own label",
    "precomputed": "Check that each embedding is its image's, and how the faces were prepared",
    "network": "The model may have been given pixels on the wrong scale or in the wrong order. "
    "Check its `mean`, `std` and `channels`",
}
WITHHELD = 0.3
"""So much more of the impostors than of the genuine pairs fail if low scores are withheld."""
FEW_PEOPLE = 0.1


def differ_clearly(*rates: Rate) -> bool:
    """Whether the highest rate exceeds the lowest by more than chance."""
    return ratio_interval([rate for rate in rates if rate.pairs])[0] > 1


@dataclass(frozen=True)
class Gap:
    """Between the large groups of an attribute, if it has two or more."""

    rates: GroupRates
    best: str
    worst: str
    """These have the lowest and the highest rate, unless only two other groups clearly differ."""
    low: float
    high: float
    """The ends of the interval for the highest rate over the lowest."""
    hangs_on: Alternative | None
    """The person or couple without whom the worst group's gap to the best would be gone."""

    @classmethod
    def of(cls, rates: GroupRates) -> Self:
        best, *_, worst = sorted(rates.large, key=lambda group: rates.large[group].value)
        names, large = list(rates.large), list(rates.large.values())
        low, high = ratio_interval(large)
        if low > 1 and not differ_clearly(rates.large[worst], rates.large[best]):
            surest = int(ratio_lows(large, large, TAIL).argmax())
            worst, best = (names[place] for place in divmod(surest, len(names)))

        def closes_gap(other: Alternative) -> bool:
            after = rates.values_without(other)
            return not after[worst] > NO_GAP * after[best]

        has_gap = rates.large[worst].value > NO_GAP * rates.large[best].value
        hangs_on = next(filter(closes_gap, rates.alternatives), None) if has_gap else None
        return cls(rates, best, worst, low, high, hangs_on)

    @property
    def is_clear(self) -> bool:
        return self.low > 1 and not self.hangs_on

    @property
    def at_least(self) -> float:
        """How many times the lowest rate the highest is sure to be."""
        return self.low if self.is_clear else 1

    @property
    def singles_out_worst(self) -> bool:
        rates = self.rates.large
        return self.is_clear and all(r.value <= rates[self.worst].value for r in rates.values())

    @property
    def has_few_errors(self) -> bool:
        return self.rates.large[self.worst].errors < FEW_ERRORS or self.high > HUGE_RATIO

    @cached_property
    def as_bad(self) -> list[str]:
        """The groups that the data cannot tell from the worst, with the highest rates first."""
        rates = self.rates.large
        others = sorted(rates.keys() - {self.worst}, key=lambda group: (-rates[group].value, group))
        return [group for group in others if not differ_clearly(rates[self.worst], rates[group])]


def gaps_of(option: Option) -> dict[str, list[Gap]]:
    """By rate. The surest gap comes first, and so does the rate that has it."""
    compared = (rates for rates in option.all_rates if rates.attribute and len(rates.large) > 1)
    gaps: dict[str, list[Gap]] = {}
    for gap in sorted(map(Gap.of, compared), key=lambda gap: -gap.at_least):
        gaps.setdefault(gap.rates.name, []).append(gap)
    return gaps


@dataclass(frozen=True)
class Change:
    """In one group's rate `name`, from the raw scores to a method's."""

    attribute: str
    group: str
    name: str
    before: Rate
    after: Rate
    is_comparable: bool
    """Whether both rest on enough people."""

    @property
    def rise(self) -> float:
        return self.after.value - self.before.value

    @cached_property
    def is_clear(self) -> bool:
        """The two are taken as independent, which errs towards chance."""
        return self.is_comparable and differ_clearly(self.before, self.after)


@dataclass(frozen=True)
class Remedy:
    """What one method does to everyone, and to each group."""

    changes: list[Change]

    @property
    def of_large_groups(self) -> list[Change]:
        return [change for change in self.changes if change.attribute and change.is_comparable]

    @property
    def costs(self) -> list[Change]:
        """The large groups' rates that rise: the clear rises first, and then the steepest."""
        rises = (change for change in self.of_large_groups if change.rise > 0)
        return sorted(rises, key=lambda change: (not change.is_clear, -change.rise))


def remedies_of(measures: Measures, point: str) -> dict[str, Remedy]:
    """By method. The point is a target FMR, as a fixed threshold means nothing on their scores."""
    rows = measures.groups[measures.groups.operating_point == point].to_dict("records")
    # Where some pairs are in no fold, the raw scores are also measured on the methods' pairs.
    tested = [r for r in measures.raw_on_tested.to_dict("records") if r["operating_point"] == point]
    raw = {(r["attribute"], r["group"]): r for r in tested or rows if r["method"] == RAW}
    changes: dict[str, list[Change]] = {fit.method: [] for fit in measures.run.fits}
    for row in (row for row in rows if row["method"] != RAW):
        attribute, group = row["attribute"], row["group"]
        for name in RATES:
            before, after = recorded_rate(name, raw[attribute, group]), recorded_rate(name, row)
            is_large = measures.account.is_large(attribute, group, after)
            is_comparable = is_large and bool(after.pairs)
            change = Change(attribute, group, name, before, after, is_comparable)
            changes[row["method"]].append(change)
    return {method: Remedy(each) for method, each in changes.items() if each}


def are_large(account: Account, rows: pd.DataFrame, people: str) -> pd.Series:
    """Whether each row's group may be named. The column `people` counts those behind its rate."""
    large = [
        account.is_large(attribute, group) if pd.isna(count) else has_enough_people(count)
        for attribute, group, count in zip(rows.attribute, rows.group, rows[people], strict=True)
    ]
    return pd.Series(large, rows.index, bool)


def ranked_groups(account: Account, rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """The rows of the large groups that have the rate `name`, from the lowest to the highest."""
    rows = rows[(rows.attribute != "") & rows[name].notna()]
    return rows[are_large(account, rows, f"{name}_people")].sort_values(name, kind="stable")


def judged_differences(account: Account, comparison: pd.DataFrame) -> pd.DataFrame:
    """Rows of comparison.csv, with three more columns.

    They say whether the group `is_large`; whether the model is `clearly` better or worse for it,
    or else ""; and whether the two rates `are_apart`, as ties can keep FMRs that were set alike.
    """
    large = are_large(account, comparison, "people")
    side_of_zero = (comparison.low > 0).astype(int) - (comparison.high < 0).astype(int)
    clearly = side_of_zero.where(large, 0).map({-1: "better", 0: "", 1: "worse"})
    higher = comparison[["model_rate", "against_rate"]].max(axis=1)
    apart = comparison.difference.abs() > (LIKE_FMRS * higher).clip(lower=1 / comparison.pairs)
    return comparison.assign(is_large=large, clearly=clearly, are_apart=apart)


def against_target(rate: Rate, target: float) -> Literal["over", "under", ""]:
    """On which side of its target a rate clearly lies, if on either."""
    low, high = rate.interval()
    return "over" if low > target else "under" if high < target else ""


def impostors_needed(target: float) -> int:
    """The fewest impostor pairs on which a threshold can be set for this FMR."""
    return round(FEW_ERRORS / target)


def tied_short_of_target(measures: Measures) -> pd.DataFrame:
    """The overall rows of `groups` whose FMR is clearly under its target, as only ties can leave
    a threshold that is set on the measured pairs. The `unreachable` points are not among them."""
    rows = measures.groups[measures.groups.attribute == ""]
    is_unreachable = (rows.method == RAW) & rows.operating_point.isin(measures.unreachable)
    targets = rows.operating_point.map(target_of).astype(float)
    return rows.assign(target=targets)[(rows.fmr_high < targets) & ~is_unreachable]


@dataclass(frozen=True)
class GapWithinBands:
    """A clear gap in the raw rates, and what is left of it between pairs of like quality."""

    quality: str
    name: str
    attribute: str
    worst: str
    best: str
    ratio: float
    bands: list[tuple[Rate, Rate]]
    """The two groups' rates, in each band that has enough people of both."""

    @property
    def clear_bands(self) -> int:
        return sum(a.value > b.value and differ_clearly(a, b) for a, b in self.bands)

    @property
    def pooled_ratio(self) -> float | None:
        """Mantel and Haenszel's ratio of two rates, pooled over the bands."""
        above = sum(a.errors * b.pairs / (a.pairs + b.pairs) for a, b in self.bands)
        below = sum(b.errors * a.pairs / (a.pairs + b.pairs) for a, b in self.bands)
        return above / below if below else None


def gaps_within_bands(measures: Measures, point: str) -> Iterator[GapWithinBands]:
    account, raw, bands = measures.account, measures.groups, measures.quality
    raw = raw[(raw.method == RAW) & (raw.operating_point == point)]
    bands = bands[(bands.operating_point == point) & (bands.band != UNKNOWN_BAND)]
    for quality, rows in bands.groupby("quality", sort=False):
        banded = {(r["band"], r["attribute"], r["group"]): r for r in rows.to_dict("records")}
        names = rows.band.unique()
        if len(names) < 2:
            continue
        for name in ("fnmr", "fmr"):
            ranked = ranked_groups(account, raw, name)
            for attribute in account.attributes:
                groups = ranked[ranked.attribute == attribute].to_dict("records")
                rates = [recorded_rate(name, group) for group in groups]
                if not differ_clearly(*rates):
                    continue
                ends, usable = (groups[-1]["group"], groups[0]["group"]), []
                for band in names:
                    two = {g: recorded_rate(name, banded[band, attribute, g]) for g in ends}
                    if all(r.pairs and account.is_large(attribute, g, r) for g, r in two.items()):
                        usable.append((two[ends[0]], two[ends[1]]))
                yield GapWithinBands(quality, name, attribute, *ends, ratio(rates), usable)


def confused_groups(measures: Measures, point: str) -> pd.DataFrame:
    """The rows of `cross_groups` in which two large groups are mistaken for each other clearly more
    often than everyone is. The highest rates come first."""
    rows, account = measures.cross_groups, measures.account
    raw = measures.groups[measures.groups.operating_point == point]
    rows = rows[(rows.operating_point == point) & (rows.group1 != rows.group2)]
    rows = rows[rows.fmr_low > raw.fmr_high[raw.method == RAW].iloc[0]]
    for side in ("group1", "group2"):
        large = list(map(account.is_large, rows.attribute, rows[side]))
        rows = rows[pd.Series(large, rows.index, bool)]
    return rows.nlargest(MOST_CONFUSED, "fmr")


def harmed_clusters(measures: Measures, groups: pd.DataFrame) -> pd.DataFrame:
    """The rows of `groups` for the clusters of look-alikes that are findings, the worst first."""
    found = measures.lookalikes.cluster[measures.lookalikes.finding]
    rows = groups[(groups.attribute == LOOKALIKES) & groups.group.isin(found)]
    return rows.sort_values("fmr", ascending=False)


def separation_alarm(auroc: float, vectors: Floats | None, kind: str = "network") -> str:
    """Why a model of this kind seems unable to tell people apart; else empty."""
    signs = []
    if auroc < LOWEST_AUROC:
        signs.append(f"the scores barely separate (the AUROC is {auroc:.2f}, and chance is 0.50)")
    if vectors is not None:
        centre = unit_length(vectors).sum(axis=0, dtype=np.float64) / vectors.any(axis=1).sum()
        cosine = centre @ centre  # the mean over all pairs of the images that have an embedding
        if cosine > HIGHEST_MEAN_COSINE:
            signs.append(f"all the embeddings point one way (their mean cosine is {cosine:.3f})")
    cause = CAUSES.get(kind, CAUSES["network"])
    return f"{' and '.join(signs)}. {cause}, before you use these results." if signs else ""


def option_alarm(result: Measures) -> str:
    """Which option the scores seem to need; else empty."""
    failed, scoring, option = result.account.census[0].failed, result.run.scoring, result.options[0]
    if scoring.column and failed.get("fmr", 0) > failed.get("fnmr", 0) + WITHHELD:
        return (
            f"{failed['fmr']:.0%} of the impostor pairs have no score, and far fewer genuine ones. "
            "If the service withholds low scores, these rates are wrong: add --empty-is-rejection."
        )
    fmr = option.rates["fmr", ""].whole.value
    if not (scoring.column or scoring.distance) and option.point == "threshold" and fmr > 0.5:
        return (
            f"the threshold accepts {fmr:.0%} of the impostors. Embeddings are compared by their "
            "cosine: if it is a Euclidean distance, as dlib's is, add --distance."
        )
    return ""


def sampling_notes(judged: ScoredPairs, thresholds: Mapping[str, float]) -> Iterator[str]:
    if judged.weight == "pairs" and judged.unit == "people":
        pairs = np.sort(np.bincount(judged.people[0][judged.behind("fnmr")]))[::-1]
        few = max(round(FEW_PEOPLE * np.count_nonzero(pairs)), 1)
        if np.count_nonzero(pairs) >= FEWEST_PEOPLE and pairs[:few].sum() > pairs.sum() / 2:
            yield (
                f"{few:,} of the people hold {pairs[:few].sum() / pairs.sum():.0%} of the genuine "
                "pairs. To let each person count the same, add --weight people."
            )
    if not judged.is_every:
        return
    is_sampled = judged.pairs.stands_for.to_numpy() > 1
    highest = judged.scores[is_sampled & ~judged.labels].max(initial=-np.inf)
    if points := [point for point, threshold in thresholds.items() if threshold <= highest]:
        yield (
            f"The false matches are too many to keep at {' and '.join(points)}, so those under "
            f"{highest:.4g} are estimated from a sample, which the intervals allow for."
        )
    if (is_sampled & judged.labels).any():
        yield "The people with most images have their false non-matches estimated from a sample."


def nearest_if_unreachable(scored: ScoredPairs, target: float) -> NearestPoint | None:
    """The next threshold that exists, if the one for a target FMR rejects everybody, or if tied
    scores make the FMR jump from under half the target to far over it."""
    if scored.is_every:
        return None
    roc = Roc.up_to(target, scored.scores[scored.counted], scored.labels[scored.counted])
    false_matches, rejected = roc.errors_at(roc.threshold_for_fpr(target))
    place = int(np.searchsorted(roc.false_accepts, false_matches, side="right"))
    following = int(roc.false_accepts[place])
    is_low = bdtr(false_matches, roc.impostors, target) < TAIL
    is_high = bdtrc(following - 1, roc.impostors, target) < TAIL
    jumps = following > false_matches + 1 and (is_low or is_high)
    nearest, still_rejected = float(roc.thresholds[place]), roc.genuine - roc.true_accepts[place]
    # Ties cost nothing if no genuine pair has that score, or if it stands for a withheld one.
    is_costly = still_rejected < rejected and (scored.lowest is None or nearest >= scored.lowest)
    is_short = jumps and false_matches < target * roc.impostors / 2
    if not (is_costly and is_short) and not 0 < rejected == roc.genuine:
        return None
    fnmr = float(still_rejected / roc.genuine)
    return NearestPoint(scored.sign * nearest, following / roc.impostors, fnmr)


def missed_targets(
    tested: ScoredPairs, methods: Mapping[str, Predictions]
) -> Iterator[MissedTarget]:
    """The methods whose thresholds, set on each fold's calibration pairs, give the held-out pairs
    a rate whose interval does not hold the target."""
    fold, folds = pd.factorize(tested.pairs.fold.to_numpy())
    for name, point in zip(RATES, ("fpr", "fnr"), strict=True):
        trials = Trials(name, np.flatnonzero(tested.behind(name)), *tested.people)
        for (method, predictions), target in product(methods.items(), TARGETS):
            variant = predictions.variant(None, target if name == "fmr" else None)
            cuts = np.array(
                [predictions.thresholds[variant, f][f"{point}@{target}"] for f in folds]
            )
            if not len(trials.rows) or np.isnan(cuts).any():  # one fold is not calibrated
                continue
            rate = trials.rate(predictions.variants[variant].score - cuts[fold], 0)
            low, high = rate.interval()
            # A threshold that is set on N pairs is itself only good to about 1 / N.
            if abs(target - np.clip(target, low, high)) > 1 / rate.pairs:
                yield MissedTarget(method, name, target, rate.value, low, high)
