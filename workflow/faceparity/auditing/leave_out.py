"""The raw rates again without each person or couple who could decide a finding alone."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.metrics.audit import Auditor
from faceparity.metrics.pairs import Who, most_influential, pairs_of
from faceparity.metrics.rates import Rate, SharedPeople
from faceparity.metrics.roc import Roc

COLUMNS = {"who": "str", "refitted": bool, "rate": "str", "attribute": "str", "group": "str"} | {
    "errors": int,
    "pairs": int,
    "effective_pairs": float,
}
SETS_THRESHOLD = 0.25
"""With this share of the highest impostor scores, someone moves a fitted threshold."""

Place = tuple[str, int]
"""An attribute, and the number of one of its groups."""
Row = tuple[Any, ...]


def rates_without(
    auditor: Auditor, scores: Floats, names: Sequence[str], threshold: float, target: float | None
) -> pd.DataFrame:
    """The rates that change without each `who`. `target` is what the threshold was fitted to."""
    rows: list[Row] = []
    if auditor.unit != "pairs":
        for rate in ("fmr", "fnmr"):
            rows += _at_threshold(_Pairs(auditor, scores, rate, threshold))
        if target is not None:
            rows += _at_refitted_threshold(auditor, scores, threshold, target)
    named = [(" and ".join(names[person] for person in who), *rest) for who, *rest in rows]
    return pd.DataFrame(named, columns=list(COLUMNS)).astype(COLUMNS)


class _Pairs:
    """The pairs behind one of the two rates."""

    def __init__(self, auditor: Auditor, scores: Floats, name: str, threshold: float) -> None:
        self.name, self.auditor = name, auditor
        rows = np.flatnonzero(auditor.counted & (auditor.labels == (name == "fnmr")))
        self.first, self.second, own = auditor.first[rows], auditor.second[rows], scores[rows]
        self.wrong = own < threshold if name == "fnmr" else own >= threshold
        self.difficulty = -own if name == "fnmr" else own
        self.codes = {attribute: codes[rows] for attribute, (codes, _) in auditor.groups.items()}

    def places(self) -> Iterator[tuple[Place, Ints]]:
        for attribute, (_, groups) in self.auditor.groups.items():
            for code in range(len(groups)):
                yield (attribute, code), np.flatnonzero(self.codes[attribute] == code)

    def rate(self, rows: Ints) -> Rate:
        shared = SharedPeople(self.first[rows], self.second[rows])
        return shared.rate(self.wrong[rows], self.difficulty[rows])

    def row(self, place: Place, rate: Rate) -> Row:
        attribute, code = place
        group = self.auditor.groups[attribute][1][code]
        return self.name, attribute, group, rate.errors, rate.pairs, rate.effective_pairs


def _at_threshold(pairs: _Pairs) -> Iterator[Row]:
    before: dict[Place, Rate] = {}
    weighs_on: dict[Who, list[Place]] = {}
    for place, rows in pairs.places():
        before[place] = pairs.rate(rows)
        for who in most_influential(pairs.first[rows], pairs.second[rows], pairs.wrong[rows]):
            weighs_on.setdefault(who, []).append(place)

    # Couples come first: where a couple explains as much as one of them, it says more.
    for who in sorted(weighs_on, key=len, reverse=True):
        theirs = pairs_of(who, pairs.first, pairs.second)
        gone = np.flatnonzero(theirs)
        for attribute, codes in pairs.codes.items():
            for code in np.unique(codes[gone][codes[gone] >= 0]).tolist():
                place = attribute, code
                if place in weighs_on[who]:
                    after = pairs.rate(np.flatnonzero((codes == code) & ~theirs))
                else:
                    after = _less(before[place], pairs.wrong, gone[codes[gone] == code])
                yield who, False, *pairs.row(place, after)


def _less(rate: Rate, wrong: Bools, gone: Ints) -> Rate:
    """With the same design effect, which saves a pass over all the pairs."""
    left = rate.pairs - len(gone)
    errors = rate.errors - int(wrong[gone].sum())
    return Rate(errors, left, rate.effective_pairs * left / rate.pairs)


def _at_refitted_threshold(
    auditor: Auditor, scores: Floats, threshold: float, target: float
) -> Iterator[Row]:
    """One person under two names raises a fitted threshold, and with it everybody's FNMR."""
    impostors = auditor.counted & ~auditor.labels
    highest_rejected = scores[impostors & (scores < threshold)].max(initial=-np.inf)
    top = impostors & (scores >= highest_rejected)
    first, second = auditor.first[top], auditor.second[top]
    for who in most_influential(first, second, np.ones(len(first), bool))[:2]:
        left = auditor.counted & ~pairs_of(who, auditor.first, auditor.second)
        if pairs_of(who, first, second).mean() < SETS_THRESHOLD or not (left & impostors).any():
            continue
        refitted = Roc.up_to(target, scores[left], auditor.labels[left]).threshold_for_fpr(target)
        for name in ("fmr", "fnmr"):
            pairs = _Pairs(auditor, scores, name, refitted)
            others = ~pairs_of(who, pairs.first, pairs.second)
            for place, rows in pairs.places():
                yield who, True, *pairs.row(place, pairs.rate(rows[others[rows]]))
