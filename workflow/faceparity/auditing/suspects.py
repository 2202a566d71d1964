"""The people who weigh most on a rate, and those whose labels may be wrong."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.metrics.pairs import COUPLE, ScoredPairs, couple_keys
from faceparity.metrics.rates import ERROR_NAMES, ROUNDING, SharedPeople, Trials, errs
from faceparity.metrics.roc import NAN

Who = tuple[int, ...]
"""One person, or a couple."""
COLUMNS = (
    dict.fromkeys(["kind", "name", "other_name", "error"], "str")
    | dict.fromkeys(["errors", "pairs"], int)
    | {"share_of_errors": float, "suspicion": "str"}
)
LISTED = 20
"""Of each kind."""
HEAVY = 2
"""Someone with this many times the usual weight can hide the others' errors."""
TWO_NAMES = "one person under two names"
ONE_NAME = "two people under one name"
FEWEST_ODD_PAIRS = 4
IMPOSTOR_LEVELS = 0.5, 0.1, 0.02
"""The FMRs at a usual, a high and a higher impostor's score."""
LEAST_LIKENESS, SHARE_OF_OWN, LEAST_LEAD, LEAD_OF_ONE_PAIR = 0.55, 0.7, 0.3, 0.45
"""See `_are_one_person`. They were chosen on LFW."""


def pairs_of(who: Who, first: Ints, second: Ints) -> Bools:
    """All of a person's pairs, or those of a couple with each other."""
    if len(who) == 1:
        return (first == who[0]) | (second == who[0])
    return ((first == who[0]) & (second == who[1])) | ((first == who[1]) & (second == who[0]))


class Errors:
    """The weight of the errors among some pairs, by person and by couple."""

    def __init__(self, shared: SharedPeople, wrong: Bools) -> None:
        self.shared = shared
        self.by_person, self.by_couple = shared.sums(np.flatnonzero(wrong), shared.weights)
        self.total = float(self.by_couple.sum())

    def most_influential(self) -> list[Who]:
        """The couple with most errors, the person with most, the person without whom the rate is
        lowest, and the person of much weight without whom it is highest. Without errors, nobody."""
        if not self.total:
            return []
        shared, influential = self.shared, list[Who]()
        across = self.by_couple * shared.apart
        if across.any():
            influential.append(divmod(int(shared.keys[across.argmax()]), COUPLE))
        weights = shared.by_person
        without = (self.total - self.by_person) / np.maximum(shared.total - weights, ROUNDING)
        influential += [(int(self.by_person.argmax()),), (int(without.argmin()),)]
        heavy = np.flatnonzero(weights > HEAVY * np.median(weights[weights > 0]))
        if len(heavy):
            influential.append((int(heavy[without[heavy].argmax()]),))
        return list(dict.fromkeys(influential))

    def rate_without(self, who: Who) -> float | None:
        """None if they are not among these pairs, and NaN if nobody else is."""
        shared = self.shared
        if max(who) >= shared.size or not shared.by_person[list(who)].all():
            return None
        errors, weight = self.by_person[who[0]], shared.by_person[who[0]]
        if len(who) == 2:
            theirs = shared.keys == couple_keys(*np.array(who))
            errors, weight = self.by_couple[theirs].sum(), shared.by_couple[theirs].sum()
        if weight > shared.total * (1 - ROUNDING):
            return NAN
        return round(max(self.total - errors, 0), 9) / float(shared.total - weight)


def suspects_table(
    scored: ScoredPairs, scores: Floats, threshold: float, confirmed: Collection[str] = ()
) -> pd.DataFrame:
    """The people and couples behind the most errors, likely mistakes in the labels first. A review
    has `confirmed` some people's.

    Without identities images are listed, and without images nobody is.
    """
    if scored.unit == "pairs":
        return pd.DataFrame(columns=list(COLUMNS)).astype(COLUMNS)
    names, has_people = np.array(scored.names, object), scored.unit == "people"
    is_open = ~np.isin(names, list(confirmed)) & has_people
    genuine, owners = scores[scored.behind("fnmr")], scored.people[0][scored.behind("fnmr")]
    # A suspicion goes by what the two kinds of pair usually score, whatever the threshold.
    plain, parts = replace(scored, weight="pairs"), []
    impostors = Trials.of(plain, "fmr")
    usual, high, higher = (impostors.highest_rejected(scores, fmr) for fmr in IMPOSTOR_LEVELS)

    for trials in [impostors, Trials.of(plain, "fnmr")] if len(genuine) else [impostors]:
        shared, own = trials.shared, scores[trials.rows]
        wrong = np.flatnonzero(errs(trials.name, own, threshold))
        by_person, by_couple = shared.sums(wrong, shared.counts)
        error = {"error": ERROR_NAMES[trials.name], "all_errors": by_couple.sum()}
        people = pd.DataFrame({"errors": by_person, "pairs": shared.by_person, "suspicious": False})
        if trials.name == "fnmr":
            people["suspicious"] = _are_two_people(shared, own, high, usual) & is_open[people.index]
        elif has_people:
            erring = np.flatnonzero(by_couple)
            couples = pd.DataFrame({"errors": by_couple[erring], "pairs": shared.by_couple[erring]})
            one, other = np.divmod(shared.keys[erring], COUPLE)
            are_one = _are_one_person(shared, own, higher, genuine, owners)[erring]
            couples["suspicious"] = are_one & is_open[one] & is_open[other]
            top = _listed(couples, TWO_NAMES)
            both = {"name": names[one[top.index]], "other_name": names[other[top.index]]}
            parts.append(top.assign(kind="couple", **both, **error))
        top = _listed(people[people.errors > 0], ONE_NAME)
        top = top.assign(kind="person" if has_people else "image", name=names[top.index])
        parts.append(top.assign(other_name="", **error))

    table = pd.concat(parts).sort_values(["suspicious", "errors"], ascending=False)
    table["share_of_errors"] = table.errors / table.all_errors
    table = table.round({"errors": 0, "pairs": 0}).reset_index(drop=True)
    return table[list(COLUMNS)].astype(COLUMNS)


def _are_two_people(genuine: SharedPeople, scores: Floats, high: float, usual: float) -> Bools:
    """Those with several genuine pairs that score like a `high` impostor's, or with only such as
    are under a `usual` one's."""
    low = min(high, float(np.quantile(np.nan_to_num(scores), 0.1)))  # a rejection may be -inf
    odd = genuine.sums(np.flatnonzero(scores <= low), genuine.counts)[0]
    very_odd = genuine.sums(np.flatnonzero(scores < min(low, usual)), genuine.counts)[0]
    pairs = genuine.by_person
    return (odd >= np.maximum(pairs / 4, FEWEST_ODD_PAIRS)) | (very_odd == pairs)


def _listed(rows: pd.DataFrame, suspicion: str) -> pd.DataFrame:
    top = rows.iloc[np.lexsort((-rows.errors, ~rows.suspicious))[:LISTED]]
    return top.assign(suspicion=np.where(top.suspicious, suspicion, ""))


def _are_one_person(
    impostors: SharedPeople, scores: Floats, high: float, genuine: Floats, owners: Ints
) -> Bools:
    """The couples who are nearly as alike as each one's own images, and far more so than either is
    to anybody else.

    Look-alikes fail the second test, since a model that confuses two people of a group confuses
    them with others too. Likeness runs from 0 at a `high` impostor's score to 1 at the median
    genuine one, and a couple of few pairs needs a longer lead.
    """
    if impostors.counts is not None:  # a sample says nothing of one couple
        high = max(high, scores.max(where=impostors.counts > 1, initial=high))
    scale = np.median(genuine) - high if len(genuine) else 0
    if not 0 < scale < np.inf:
        return np.zeros(len(impostors.keys), bool)
    excess = np.maximum(scores - high, 0) / scale
    likeness = np.bincount(impostors.couple, excess) / impostors.by_couple
    sides = np.divmod(impostors.keys, COUPLE)
    best, second_best = np.zeros((2, impostors.size))
    for people in sides:
        np.maximum.at(best, people, likeness)
    is_best = (likeness == best[sides[0]]) & (likeness == best[sides[1]])
    for people in sides:
        np.maximum.at(second_best, people, np.where(is_best, 0, likeness))
    lead = likeness - np.maximum(second_best[sides[0]], second_best[sides[1]])
    needed = LEAST_LEAD + LEAD_OF_ONE_PAIR / np.sqrt(impostors.by_couple)
    own = pd.Series((genuine - high) / scale).groupby(owners).mean()
    own_one, own_other = (own.reindex(people).fillna(0).to_numpy() for people in sides)
    least = SHARE_OF_OWN * np.minimum(own_one, own_other)
    return is_best & (likeness > np.maximum(least, LEAST_LIKENESS)) & (lead > needed)
