"""An auditor's measures of one model: rates by group, fairness measures, and methods' gains."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.metrics.bootstrap import Bootstrap, OperatingPoint, Rates, estimate
from faceparity.metrics.fairness import MEASURES, fairness_measures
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
Record = dict[str, Any]


def rate_record(name: str, rate: Rate) -> Record:
    pairs, errors = RATE_COLUMNS[name]
    low, high = rate.interval()
    record = {pairs: rate.pairs, errors: rate.errors, name: rate.value, f"{name}_low": low}
    return record | {f"{name}_high": high, f"{name}_effective_pairs": rate.effective_pairs}


def recorded_rate(name: str, record: Mapping[str, Any]) -> Rate:
    pairs, errors = RATE_COLUMNS[name]
    return Rate(record[errors], record[pairs], record[f"{name}_effective_pairs"])


@dataclass(frozen=True)
class Scores:
    """A method's decision scores: the raw ones, or held-out ones that may vary."""

    source: Floats | HeldOut

    def of(self, attribute: str, point: OperatingPoint) -> Floats:
        if isinstance(self.source, HeldOut):
            return self.source.predictions[self.source.variant(attribute, point.target)].score
        return self.source


class Auditor:
    """Measures any scores on one set of pairs. The attribute "" stands for all pairs together."""

    def __init__(self, pairs: pd.DataFrame, images: pd.DataFrame, seed: int) -> None:
        self.labels: Bools = pairs.label.to_numpy()
        self.first, self.second, self.unit = units_of(pairs, images)
        self.groups: dict[str, tuple[Ints, list[str]]] = {
            "": (np.zeros(len(pairs), np.int8), [EVERYBODY])
        }
        self.groups |= {
            attribute: pair_groups(pairs, attribute) for attribute in attributes_of(pairs)
        }
        self.bootstrap = Bootstrap(self.first, self.second, self.labels, seed)
        self.groupings = {
            a: self.bootstrap.grouping(c, len(n))
            for a, (c, n) in self.groups.items()
            if a or len(self.groups) == 1
        }

    def group_rates(
        self, methods: Mapping[str, Scores], points: Sequence[OperatingPoint]
    ) -> list[Record]:
        records: dict[tuple[str, ...], Record] = {}
        known: dict[tuple[int, OperatingPoint], float] = {}

        def threshold(scores: Floats, point: OperatingPoint) -> float:
            if point.target is not None and (id(scores), point) not in known:
                known[id(scores), point] = Roc.of(scores, self.labels).threshold_for_fpr(
                    point.target
                )
            return known[id(scores), point] if point.threshold is None else point.threshold

        for attribute, (codes, names) in self.groups.items():
            for code, group in enumerate(names):
                for name, kind in (("fmr", ~self.labels), ("fnmr", self.labels)):
                    rows = np.flatnonzero(kind & (codes == code))
                    shared = SharedPeople(self.first[rows], self.second[rows])
                    for method, point in _settings(methods, points):
                        scores = methods[method].of(attribute, point)
                        cut = threshold(scores, point)
                        wrong = scores[rows] >= cut if name == "fmr" else scores[rows] < cut
                        about = {
                            "method": method,
                            "attribute": attribute,
                            "operating_point": point.name,
                            "group": group,
                        }
                        record = records.setdefault(
                            tuple(about.values()), about | {"threshold": cut}
                        )
                        record |= rate_record(name, shared.rate(wrong))
        return list(records.values())

    def replicates(
        self, methods: Mapping[str, Scores], points: Sequence[OperatingPoint]
    ) -> dict[tuple[str, str, str], dict[str, Floats]]:
        """By method, attribute and operating point: each measure in each replicate."""
        found = {}
        for method, point in _settings(methods, points):
            # Attributes that share their scores share one pass over the replicates.
            sharing: dict[int, list[str]] = {}
            for attribute in self.groupings:
                sharing.setdefault(id(methods[method].of(attribute, point)), []).append(attribute)
            rates: dict[str, Rates] = {}
            for attributes in sharing.values():
                scores = methods[method].of(attributes[0], point)
                rates |= self.bootstrap.rates(
                    scores, point, {a: self.groupings[a] for a in attributes}
                )
            found[method, "", point.name] = {"fnmr": rates[next(iter(self.groupings))].fnmr[:, -1]}
            for attribute in filter(None, self.groupings):
                if self.groups[attribute][1]:
                    found[method, attribute, point.name] = fairness_measures(
                        *(r[:, :-1] for r in rates[attribute])
                    )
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


def fairness_table(replicates: Mapping[tuple[str, str, str], Mapping[str, Floats]]) -> pd.DataFrame:
    rows = [
        (*key, m, *estimate(values[m]))
        for key, values in replicates.items()
        if key[1]
        for m in MEASURES
    ]
    return pd.DataFrame(rows, columns=FAIRNESS_COLUMNS)


def gains_table(
    replicates: Mapping[tuple[str, str, str], Mapping[str, Floats]], references: Sequence[str]
) -> pd.DataFrame:
    """How much lower a method's FNMR and its AAD of FMR are than a reference's, in the same
    replicates."""
    rows = []
    for (method, attribute, point), values in replicates.items():
        for reference in references:
            if reference != method and (other := replicates.get((reference, attribute, point))):
                measure = "aad" if attribute else "fnmr"
                gain = estimate(other[measure] - values[measure])
                rows.append(
                    (method, reference, attribute, point, measure.replace("aad", "fmr_aad"), *gain)
                )
    return pd.DataFrame(rows, columns=GAIN_COLUMNS)
