"""The people and couples who weigh most on a rate, and the rates without them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.auditing.measures import typed_table
from faceparity.metrics.pairs import ScoredPairs, couple_keys
from faceparity.metrics.rates import RATES, Rate, RateName, Trials, errs
from faceparity.metrics.thresholds import threshold_for_fmr

Who = tuple[int, ...]
"""One person, or a couple."""
SUSPECT_COLUMNS = (
    dict.fromkeys(["kind", "name", "other_name", "error"], "str")
    | dict.fromkeys(["errors", "pairs"], int)
    | {"share_of_errors": float, "suspicion": "str"}
)
WITHOUT_COLUMNS = (
    {"who": "str", "refitted": bool}
    | dict.fromkeys(["rate", "attribute", "group"], "str")
    | {"errors": int, "pairs": int, "effective_pairs": float}
)
LISTED = 20
"""Of each kind."""
FEWEST_ODD_PAIRS = 4
TWO_NAMES = "one person under two names"
ONE_NAME = "two people under one name"
HEAVY = 2
"""Someone with this many times the usual number of pairs can hide the others' errors."""
SETS_THRESHOLD = 0.25
"""With this share of the highest impostor scores, someone moves a fitted threshold."""


def _couple_of(key: int) -> tuple[int, int]:
    return divmod(int(key), 2**32)


def _by_person(first: Ints, second: Ints, people: int) -> Ints:
    """How many of these pairs each person is in."""
    others = second[first != second]
    return np.bincount(first, minlength=people) + np.bincount(others, minlength=people)


def pairs_of(who: Who, first: Ints, second: Ints) -> Bools:
    """All of a person's pairs, or those of a couple with each other."""
    if len(who) == 1:
        return (first == who[0]) | (second == who[0])
    return ((first == who[0]) & (second == who[1])) | ((first == who[1]) & (second == who[0]))


def most_influential(first: Ints, second: Ints, wrong: Bools) -> list[Who]:
    """The couple with most errors, the person with most, the person without whom the rate is
    lowest, and the person of many pairs without whom it is highest. Without errors, nobody."""
    if not wrong.any():
        return []
    influential: list[Who] = []
    across = wrong & (first != second)
    if across.any():
        couples = pd.Series(couple_keys(first[across], second[across]))
        influential.append(_couple_of(couples.mode()[0]))

    people = int(max(first.max(), second.max())) + 1
    pairs = _by_person(first, second, people)
    errors = _by_person(first[wrong], second[wrong], people)
    rate_without = (wrong.sum() - errors) / np.maximum(len(wrong) - pairs, 1)
    influential += [(int(errors.argmax()),), (int(rate_without.argmin()),)]
    heavy = np.flatnonzero(pairs > HEAVY * np.median(pairs[pairs > 0]))
    if len(heavy):
        influential.append((int(heavy[rate_without[heavy].argmax()]),))
    return list(dict.fromkeys(influential))


def suspects_table(scored: ScoredPairs, scores: Floats, threshold: float) -> pd.DataFrame:
    """The people and couples behind the most errors, likely mistakes in the labels first.

    Without identities images are listed, and without images nobody is.
    """
    if scored.unit == "pairs":
        return typed_table([], SUSPECT_COLUMNS)
    impostors, genuine = scored.behind("fmr"), scored.behind("fnmr")
    of_genuine, of_impostors = scores[genuine], scores[impostors]
    # A suspicion goes by what the two kinds of pair usually score, whatever the threshold.
    low, high = sorted([np.quantile(of_impostors, 0.9), np.quantile(of_genuine, 0.1)])
    has_people = scored.unit == "people"
    kind = "person" if has_people else "image"
    names, parts = scored.names, []

    first, second = (side[impostors] for side in scored.people)
    wrong = of_impostors >= threshold
    if has_people:
        odd, very_odd = of_impostors >= high, of_impostors > max(high, np.median(of_genuine))
        couples = _tally(couple_keys(first, second), wrong, odd=odd, very_odd=very_odd)
        couples = _listed(couples, wrong, _is_suspicious(couples, 0.75), TWO_NAMES)
        one, other = ([names[_couple_of(key)[side]] for key in couples.index] for side in (0, 1))
        parts.append(couples.assign(kind="couple", name=one, other_name=other, error="false match"))
    people = _listed(_tally_people(first, second, wrong), wrong)
    parts.append(
        people.assign(kind=kind, name=[names[n] for n in people.index], error="false match")
    )

    first, second = (side[genuine] for side in scored.people)
    wrong = of_genuine < threshold
    odd, very_odd = of_genuine <= low, of_genuine < min(low, np.median(of_impostors))
    people = _tally_people(first, second, wrong, odd=odd, very_odd=very_odd)
    people = _listed(people, wrong, _is_suspicious(people, 0.25) & has_people, ONE_NAME)
    listed = [names[n] for n in people.index]
    parts.append(people.assign(kind=kind, name=listed, error="false non-match"))

    table = pd.concat(parts, ignore_index=True).reindex(columns=list(SUSPECT_COLUMNS))
    table = (
        table.astype(SUSPECT_COLUMNS).fillna({"other_name": ""}).assign(plain=table.suspicion == "")
    )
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


def without_table(
    scored: ScoredPairs, scores: Floats, threshold: float, target: float | None
) -> pd.DataFrame:
    """The rates that change without each person or couple who could decide a finding alone.

    `target` is the FMR that the threshold was fitted to, if it was.
    """
    tables, names = [typed_table([], WITHOUT_COLUMNS)], scored.names
    if scored.unit != "pairs":
        changes = [
            part for rate in RATES for part in _at_threshold(scored, scores, rate, threshold)
        ]
        if target is not None:
            changes += _at_refitted_threshold(scored, scores, threshold, target)
        for who, table in changes:
            tables.append(table.assign(who=" and ".join(names[person] for person in who)))
    return pd.concat(tables, ignore_index=True).astype(WITHOUT_COLUMNS)


def _rates_table(scored: ScoredPairs, name: RateName, rates: list[Rate]) -> pd.DataFrame:
    """From a rate for each of `each_group`."""
    groups = [(name, a, group) for a, (_, names) in scored.groups.items() for group in names]
    counts = [(rate.errors, rate.pairs, rate.effective_pairs) for rate in rates]
    rows = [(*keys, *numbers) for keys, numbers in zip(groups, counts, strict=True)]
    return pd.DataFrame(rows, columns=list(WITHOUT_COLUMNS)[2:])


def _at_threshold(
    scored: ScoredPairs, scores: Floats, name: RateName, threshold: float
) -> Iterator[tuple[Who, pd.DataFrame]]:
    rows = np.flatnonzero(scored.behind(name))
    first, second = (side[rows] for side in scored.people)
    scores = scores[rows]
    wrong = errs(name, scores, threshold)
    # The groups of all the attributes are numbered in one series, as the table's rows are.
    codes = np.stack([codes[rows] for codes, _ in scored.groups.values()])
    sizes = [len(names) for _, names in scored.groups.values()]
    starts = np.cumsum([0, *sizes[:-1]])[:, None]
    places = [(attribute, code) for attribute, size in enumerate(sizes) for code in range(size)]

    def members(place: int) -> Bools:
        attribute, code = places[place]
        return codes[attribute] == code

    def rate_of(among: Bools) -> Rate:
        return Trials(name, np.flatnonzero(among), first, second).rate(scores, threshold)

    def by_group(among: Bools) -> Ints:
        groups = codes.compress(among, axis=1)
        return np.bincount((groups + starts)[groups >= 0], minlength=len(places))

    before = _rates_table(scored, name, [rate_of(members(place)) for place in range(len(places))])
    weighs_on: dict[Who, list[int]] = defaultdict(list)
    for place in range(len(places)):
        inside = np.flatnonzero(members(place))
        for who in most_influential(first[inside], second[inside], wrong[inside]):
            weighs_on[who].append(place)

    # Couples come first: where a couple explains as much as one of them, it says more.
    for who in sorted(weighs_on, key=len, reverse=True):
        theirs = pairs_of(who, first, second)
        gone = by_group(theirs)
        errors = before.errors.to_numpy() - by_group(theirs & wrong)
        pairs = before.pairs.to_numpy() - gone
        # A group that they do not weigh on keeps its design effect, which saves a pass over it.
        effective = (before.effective_pairs * pairs / before.pairs).to_numpy(copy=True)
        for place in weighs_on[who]:
            effective[place] = rate_of(members(place) & ~theirs).effective_pairs
        after = before.assign(errors=errors, pairs=pairs, effective_pairs=effective, refitted=False)
        yield who, after[gone > 0]


def _at_refitted_threshold(
    scored: ScoredPairs, scores: Floats, threshold: float, target: float
) -> Iterator[tuple[Who, pd.DataFrame]]:
    """One person under two names raises a fitted threshold, and with it everybody's FNMR."""
    impostors = scored.behind("fmr")
    highest_rejected = scores[impostors & (scores < threshold)].max(initial=-np.inf)
    top = impostors & (scores >= highest_rejected)
    first, second = (side[top] for side in scored.people)
    for who in most_influential(first, second, np.ones(len(first), bool))[:2]:
        others = scored.counted & ~pairs_of(who, *scored.people)
        if pairs_of(who, first, second).mean() < SETS_THRESHOLD or not (others & impostors).any():
            continue
        refitted = threshold_for_fmr(scores[others], scored.labels[others], target)
        for name in RATES:
            rates = [
                scored.trials(name, in_group & others).rate(scores, refitted)
                for _, _, in_group in scored.each_group()
            ]
            yield who, _rates_table(scored, name, rates).assign(refitted=True)
