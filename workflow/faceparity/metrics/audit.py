"""An auditor's measures of one model: rates by group, fairness measures, and methods' gains."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.metrics.bootstrap import (
    Bootstrap,
    Grouping,
    OperatingPoint,
    Rates,
    aad_gain,
    fnmr_gain,
)
from faceparity.metrics.fairness import fairness_intervals, mean_absolute_deviation
from faceparity.metrics.pairs import attributes_of, pair_groups, units_of
from faceparity.metrics.predictions import TARGETS, HeldOut
from faceparity.metrics.rates import Rate, SharedPeople
from faceparity.metrics.roc import Roc

RAW = "baseline"
SHIPPED = "calibrator"
"""A saved calibrator as a method, and its saved threshold as an operating point."""
EVERYBODY = "all"
FEWEST_PEOPLE = 10
"""A smaller group is never passed, failed or named the worst."""
FAIRNESS_COLUMNS = ["method", "attribute", "operating_point", "measure", "value", "low", "high"]
GAIN_COLUMNS = [
    "method",
    "against",
    "attribute",
    "operating_point",
    "measure",
    "value",
    "low",
    "high",
]
RATE_COLUMNS = {"fmr": ("impostors", "false_matches"), "fnmr": ("genuine", "false_non_matches")}
PEOPLE_COLUMNS = ["fmr_people", "fnmr_people"]
RATES_COLUMNS: dict[str, Any] = {
    column: kind
    for name, counts in RATE_COLUMNS.items()
    for column, kind in zip(
        (*counts, name, f"{name}_low", f"{name}_high", f"{name}_effective_pairs"),
        (int, int, float, float, float, float),
        strict=True,
    )
} | dict.fromkeys(PEOPLE_COLUMNS, "Int64")
"""Those of `rates_record`, with their types."""
Record = dict[str, Any]
Key = tuple[str, str, str]
"""A method, an attribute and an operating point's name."""


def target_points(further: Sequence[float] = ()) -> list[OperatingPoint]:
    """The usual targets for the overall FMR and any further ones, the strictest last."""
    targets = sorted({*TARGETS, *further}, reverse=True)
    return [OperatingPoint(f"fmr@{target}", target) for target in targets]


def rate_record(name: str, rate: Rate) -> Record:
    """A rate's columns, but for its people, which come last in a row."""
    pairs, errors = RATE_COLUMNS[name]
    low, high = rate.interval()
    record = {pairs: rate.pairs, errors: rate.errors, name: rate.value, f"{name}_low": low}
    return record | {f"{name}_high": high, f"{name}_effective_pairs": rate.effective_pairs}


def rates_record(fmr: Rate, fnmr: Rate) -> Record:
    people = dict(zip(PEOPLE_COLUMNS, (fmr.people, fnmr.people), strict=True))
    return rate_record("fmr", fmr) | rate_record("fnmr", fnmr) | people


def recorded_rate(name: str, record: Mapping[str, Any]) -> Rate:
    pairs, errors = RATE_COLUMNS[name]
    people = None if pd.isna(record[f"{name}_people"]) else int(record[f"{name}_people"])
    return Rate(record[errors], record[pairs], record[f"{name}_effective_pairs"], people)


@dataclass(frozen=True)
class GroupPairs:
    """The impostor or the genuine pairs of one group."""

    shared: SharedPeople
    scores: Floats
    genuine: bool

    def rate(self, threshold: float) -> Rate:
        if self.genuine:
            return self.shared.rate(self.scores < threshold, -self.scores)
        return self.shared.rate(self.scores >= threshold, self.scores)


@dataclass
class Counted:
    """The rates of an attribute's groups at one threshold."""

    threshold: float
    fmr: list[Rate] = field(default_factory=list)
    fnmr: list[Rate] = field(default_factory=list)


class Evidence(NamedTuple):
    """What the fairness measures and the gains are worked out from."""

    counted: Counted
    replicates: Floats | None
    """Of the AAD of the groups' FMRs, or of the FNMR of all pairs; none at a fixed threshold."""


@dataclass(frozen=True, eq=False)
class Scores:
    """A method's decision scores: the raw ones, or held-out ones that may vary."""

    source: Floats | HeldOut

    def of(self, attribute: str, point: OperatingPoint) -> Floats:
        if isinstance(self.source, HeldOut):
            return self.source.predictions[self.source.variant(attribute, point.target)].score
        return self.source

    def hold_at(self, point: OperatingPoint) -> bool:
        """Held-out scores have no fixed threshold. Those made for a certain target are measured
        at both usual ones, as in the papers, but at no further one."""
        if not isinstance(self.source, HeldOut):
            return True
        targets = {variant.target_fpr for variant in self.source.predictions}
        return point.target is not None and (point.target in TARGETS or None in targets)


class Auditor:
    """Measures any scores on one set of pairs. The attribute "" stands for all pairs together.

    If the pairs have a column `counted`, those for which it is false are in no measure.
    """

    def __init__(self, pairs: pd.DataFrame, images: pd.DataFrame, seed: int) -> None:
        self.labels: Bools = pairs.label.to_numpy()
        self.counted: Bools = np.ones(len(pairs), bool)
        if "counted" in pairs:
            self.counted = pairs.counted.to_numpy()
        self.first, self.second, self.unit = units_of(pairs, images)
        self.groups: dict[str, tuple[Ints, list[str]]] = {
            "": (np.zeros(len(pairs), np.int8), [EVERYBODY])
        }
        self.groups |= {
            attribute: pair_groups(pairs, attribute) for attribute in attributes_of(pairs)
        }
        self.bootstrap = Bootstrap(self.first, self.second, self.labels, seed, self.counted)
        # Weak keys, so that an auditor keeps no scores in memory.
        self._counted: WeakKeyDictionary[Scores, dict[tuple[str, OperatingPoint], Counted]]
        self._counted = WeakKeyDictionary()

    def each_group(self) -> Iterator[tuple[str, str, Bools]]:
        """An attribute, a group and its pairs, starting with all pairs together."""
        for attribute, (codes, names) in self.groups.items():
            for code, group in enumerate(names):
                yield attribute, group, (codes == code) & self.counted

    def pairs_behind(self, rate: str, among: Bools, scores: Floats) -> GroupPairs:
        """Of these pairs, those that the `fmr` or the `fnmr` is a share of."""
        rows = np.flatnonzero(among & (self.labels == (rate == "fnmr")))
        shared = SharedPeople(self.first[rows], self.second[rows], self.unit == "people")
        return GroupPairs(shared, scores[rows], rate == "fnmr")

    def resampled_rates(self, scores: Floats, point: OperatingPoint) -> dict[str, Rates]:
        """By attribute, each group's rates in every replicate."""
        assert point.target is not None
        found = self.bootstrap.rates(scores, point.target, self._groupings)
        any_attribute = next(iter(found.values()))
        return found | {"": Rates(*(rates[:, -1:] for rates in any_attribute))}

    def group_rates(
        self, methods: Mapping[str, Scores], points: Sequence[OperatingPoint]
    ) -> list[Record]:
        counted, records = self._count(methods, points), []
        for attribute, (_, names) in self.groups.items():
            for code, group in enumerate(names):
                for method, point in _settings(methods, points):
                    own = counted[method, attribute, point.name]
                    record: Record = {
                        "method": method,
                        "attribute": attribute,
                        "operating_point": point.name,
                        "group": group,
                        "threshold": own.threshold,
                    }
                    records.append(record | rates_record(own.fmr[code], own.fnmr[code]))
        return records

    def replicates(
        self, methods: Mapping[str, Scores], points: Sequence[OperatingPoint]
    ) -> dict[Key, Evidence]:
        """What `fairness_table` and `gains_table` take."""
        counted, found = self._count(methods, points), {}
        for method, point in _settings(methods, points):
            replicates = self._resample(methods[method], point)
            for attribute, (_, names) in self.groups.items():
                key = method, attribute, point.name
                if names:
                    found[key] = Evidence(counted[key], replicates.get(attribute))
        return found

    def _count(
        self, methods: Mapping[str, Scores], points: Sequence[OperatingPoint]
    ) -> dict[Key, Counted]:
        """Counts only what no earlier call has."""
        found = {}
        thresholds: dict[tuple[int, OperatingPoint], float] = {}
        for attribute in self.groups:
            pending = []
            for method, point in _settings(methods, points):
                known = self._counted.setdefault(methods[method], {})
                if (attribute, point) not in known:
                    scores = methods[method].of(attribute, point)
                    if (id(scores), point) not in thresholds:
                        thresholds[id(scores), point] = self._threshold(scores, point)
                    known[attribute, point] = Counted(thresholds[id(scores), point])
                    pending.append((scores, known[attribute, point]))
                found[method, attribute, point.name] = known[attribute, point]
            if pending:
                self._add_rates(attribute, pending)
        return found

    def roc(self, scores: Floats, up_to: float) -> Roc:
        """As far as the FMR `up_to`."""
        return Roc.up_to(up_to, scores[self.counted], self.labels[self.counted])

    def _threshold(self, scores: Floats, point: OperatingPoint) -> float:
        if point.threshold is not None:
            return point.threshold
        assert point.target is not None
        return self.roc(scores, point.target).threshold_for_fpr(point.target)

    def _add_rates(self, attribute: str, pending: Sequence[tuple[Floats, Counted]]) -> None:
        """Who shares which pairs is costly to find and to keep, so all scores take it in turn."""
        codes, names = self.groups[attribute]
        for code in range(len(names)):
            for genuine in (False, True):
                rows = np.flatnonzero((self.labels == genuine) & (codes == code) & self.counted)
                shared = SharedPeople(self.first[rows], self.second[rows], self.unit == "people")
                for scores, counted in pending:
                    rate = GroupPairs(shared, scores[rows], genuine).rate(counted.threshold)
                    (counted.fnmr if genuine else counted.fmr).append(rate)

    @cached_property
    def _groupings(self) -> dict[str, Grouping]:
        """Any attribute's grouping also holds all pairs together."""
        return {
            attribute: self.bootstrap.grouping(codes, len(names))
            for attribute, (codes, names) in self.groups.items()
            if attribute or len(self.groups) == 1
        }

    def _resample(self, method: Scores, point: OperatingPoint) -> dict[str, Floats]:
        """By attribute, the replicates of the measure that gains are taken on."""
        if point.target is None:
            return {}
        # Attributes that share their scores share one pass over the replicates.
        sharing: dict[int, dict[str, Grouping]] = {}
        for attribute, grouping in self._groupings.items():
            sharing.setdefault(id(method.of(attribute, point)), {})[attribute] = grouping
        found: dict[str, Floats] = {}
        for groupings in sharing.values():
            scores = method.of(next(iter(groupings)), point)
            for attribute, rates in self.bootstrap.rates(scores, point.target, groupings).items():
                found.setdefault("", rates.fnmr[:, -1])
                if attribute:
                    found[attribute] = mean_absolute_deviation(rates.fmr[:, :-1])
        return found


def _settings(
    methods: Mapping[str, Scores], points: Sequence[OperatingPoint]
) -> Iterator[tuple[str, OperatingPoint]]:
    return ((name, point) for name in methods for point in points if methods[name].hold_at(point))


def fairness_table(replicates: Mapping[Key, Evidence]) -> pd.DataFrame:
    rows = []
    for (method, attribute, point), (counted, _) in replicates.items():
        if attribute:
            for measure, found in fairness_intervals(counted.fmr, counted.fnmr).items():
                rows.append((method, attribute, point, measure, *found))
    return pd.DataFrame(rows, columns=FAIRNESS_COLUMNS)


def gains_table(replicates: Mapping[Key, Evidence], references: Sequence[str]) -> pd.DataFrame:
    """How much lower a method's FNMR and its AAD of FMR are than a reference's, in the same
    replicates."""
    rows = []
    for (method, attribute, point), own in replicates.items():
        for reference in references:
            other = replicates.get((reference, attribute, point))
            if reference == method or other is None:
                continue
            assert own.replicates is not None and other.replicates is not None
            gains = other.replicates - own.replicates
            if attribute:
                measure, gain = "fmr_aad", aad_gain(gains, own.counted.fmr, other.counted.fmr)
            else:
                measure, gain = "fnmr", fnmr_gain(gains, own.counted.fnmr[0])
            rows.append((method, reference, attribute, point, measure, *gain))
    return pd.DataFrame(rows, columns=GAIN_COLUMNS)
