"""An auditor's measures of one model: rates by group, fairness measures, and methods' gains."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.metrics.bootstrap import Bootstrap, Grouping, OperatingPoint
from faceparity.metrics.fairness import mean_absolute_deviation
from faceparity.metrics.fairness_intervals import fairness_intervals
from faceparity.metrics.gains import aad_gain, fnmr_gain
from faceparity.metrics.intervals import Rate, SharedPeople
from faceparity.metrics.predictions import TARGETS, HeldOut
from faceparity.metrics.roc import Roc
from faceparity.store.columns import attributes_of, pair_groups, units_of

RAW = "baseline"
EVERYBODY = "all"
TARGET_POINTS = tuple(OperatingPoint(f"fmr@{target}", target) for target in reversed(TARGETS))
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
Record = dict[str, Any]
Key = tuple[str, str, str]
"""A method, an attribute and an operating point's name."""


def rate_record(name: str, rate: Rate) -> Record:
    """A rate's columns, but for its people, which come last in a row."""
    pairs, errors = RATE_COLUMNS[name]
    low, high = rate.interval()
    record = {pairs: rate.pairs, errors: rate.errors, name: rate.value, f"{name}_low": low}
    return record | {f"{name}_high": high, f"{name}_effective_pairs": rate.effective_pairs}


def recorded_rate(name: str, record: Mapping[str, Any]) -> Rate:
    pairs, errors = RATE_COLUMNS[name]
    people = None if pd.isna(record[f"{name}_people"]) else int(record[f"{name}_people"])
    return Rate(record[errors], record[pairs], record[f"{name}_effective_pairs"], people)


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

    def group_rates(
        self, methods: Mapping[str, Scores], points: Sequence[OperatingPoint]
    ) -> list[Record]:
        counted, records = self._count(methods, points), []
        for attribute, (_, names) in self.groups.items():
            for code, group in enumerate(names):
                for method, point in _settings(methods, points):
                    own = counted[method, attribute, point.name]
                    fmr, fnmr = own.fmr[code], own.fnmr[code]
                    record: Record = {
                        "method": method,
                        "attribute": attribute,
                        "operating_point": point.name,
                        "group": group,
                        "threshold": own.threshold,
                    }
                    record |= rate_record("fmr", fmr) | rate_record("fnmr", fnmr)
                    record |= zip(PEOPLE_COLUMNS, (fmr.people, fnmr.people), strict=True)
                    records.append(record)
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

    def roc(self, scores: Floats) -> Roc:
        return Roc.of(scores[self.counted], self.labels[self.counted])

    def _threshold(self, scores: Floats, point: OperatingPoint) -> float:
        if point.threshold is not None:
            return point.threshold
        assert point.target is not None
        return self.roc(scores).threshold_for_fpr(point.target)

    def _add_rates(self, attribute: str, pending: Sequence[tuple[Floats, Counted]]) -> None:
        """Who shares which pairs is costly to find and to keep, so all scores take it in turn."""
        codes, names = self.groups[attribute]
        for code in range(len(names)):
            for genuine in (False, True):
                rows = np.flatnonzero((self.labels == genuine) & (codes == code) & self.counted)
                shared = SharedPeople(self.first[rows], self.second[rows], self.unit == "people")
                for scores, counted in pending:
                    own = scores[rows]
                    if genuine:
                        counted.fnmr.append(shared.rate(own < counted.threshold, -own))
                    else:
                        counted.fmr.append(shared.rate(own >= counted.threshold, own))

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
    """A deployed threshold means something only on the raw scores."""
    return (
        (method, point)
        for method in methods
        for point in points
        if method == RAW or point.threshold is None
    )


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
