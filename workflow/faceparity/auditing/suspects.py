"""The people and couples behind the most errors, likely mistakes in the labels first."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.metrics.audit import Auditor
from faceparity.metrics.pairs import couple_keys, couple_of

COLUMNS = dict.fromkeys(["kind", "name", "other_name", "error"], "str") | {
    "errors": int,
    "pairs": int,
    "share_of_errors": float,
    "suspicion": "str",
}
LISTED = 20
"""Of each kind."""
FEWEST_ODD_PAIRS = 4
TWO_NAMES = "one person under two names"
ONE_NAME = "two people under one name"


def suspects(
    auditor: Auditor, scores: Floats, names: Sequence[str], threshold: float
) -> pd.DataFrame:
    """Without identities images are listed, and without images nobody is."""
    if auditor.unit == "pairs":
        return pd.DataFrame(columns=list(COLUMNS)).astype(COLUMNS)
    genuine, impostors = (auditor.counted & kind for kind in (auditor.labels, ~auditor.labels))
    of_genuine, of_impostors = scores[genuine], scores[impostors]
    # A suspicion goes by what the two kinds of pair usually score, whatever the threshold.
    low, high = sorted([np.quantile(of_impostors, 0.9), np.quantile(of_genuine, 0.1)])
    has_people = auditor.unit == "people"
    kind, parts = "person" if has_people else "image", []

    first, second = auditor.first[impostors], auditor.second[impostors]
    wrong = of_impostors >= threshold
    if has_people:
        odd, very_odd = of_impostors >= high, of_impostors > max(high, np.median(of_genuine))
        couples = _tally(couple_keys(first, second), wrong, odd=odd, very_odd=very_odd)
        couples = _listed(couples, wrong, _is_suspicious(couples, 0.75), TWO_NAMES)
        one, other = ([names[couple_of(key)[side]] for key in couples.index] for side in (0, 1))
        parts.append(couples.assign(kind="couple", name=one, other_name=other, error="false match"))
    people = _listed(_tally_people(first, second, wrong), wrong)
    parts.append(
        people.assign(kind=kind, name=[names[n] for n in people.index], error="false match")
    )

    first, second = auditor.first[genuine], auditor.second[genuine]
    wrong = of_genuine < threshold
    odd, very_odd = of_genuine <= low, of_genuine < min(low, np.median(of_impostors))
    people = _tally_people(first, second, wrong, odd=odd, very_odd=very_odd)
    people = _listed(people, wrong, _is_suspicious(people, 0.25) & has_people, ONE_NAME)
    own = [names[n] for n in people.index]
    parts.append(people.assign(kind=kind, name=own, error="false non-match"))

    table = pd.concat(parts, ignore_index=True).reindex(columns=list(COLUMNS))
    table = table.astype(COLUMNS).fillna({"other_name": ""}).assign(plain=table.suspicion == "")
    table = table.sort_values(["plain", "errors"], ascending=[True, False], ignore_index=True)
    return table.drop(columns="plain")


def _tally(keys: Ints, wrong: Bools, **flags: Bools) -> pd.DataFrame:
    """For each key that has an error: its pairs, its errors, and how many have each flag."""
    erring = pd.Index(np.unique(keys[wrong]))
    place = erring.get_indexer(keys)
    counts = {}
    for name, rows in {"pairs": place >= 0, "errors": wrong, **flags}.items():
        counts[name] = np.bincount(place[rows & (place >= 0)], minlength=len(erring))
    return pd.DataFrame(counts, erring)


def _tally_people(first: Ints, second: Ints, wrong: Bools, **flags: Bools) -> pd.DataFrame:
    def of_both_sides(values: Bools) -> Bools:
        return np.concatenate([values, values[first != second]])

    people = np.concatenate([first, second[first != second]])
    both = {name: of_both_sides(rows) for name, rows in flags.items()}
    return _tally(people, of_both_sides(wrong), **both)


def _is_suspicious(tally: pd.DataFrame, share: float) -> pd.Series:
    """Several of their pairs score like the other kind, or all are typical of it."""
    return (tally.odd >= np.maximum(share * tally.pairs, FEWEST_ODD_PAIRS)) | (
        tally.very_odd == tally.pairs
    )


def _listed(
    tally: pd.DataFrame, wrong: Bools, suspicious: pd.Series | bool = False, suspicion: str = ""
) -> pd.DataFrame:
    tally = tally.assign(suspicious=suspicious, share_of_errors=tally.errors / wrong.sum())
    top = tally.sort_values(["suspicious", "errors"], ascending=False).head(LISTED)
    return top.assign(suspicion=np.where(top.suspicious, suspicion, ""))
