"""The people who weigh most on a rate, and those whose labels may be wrong."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints
from faceparity.metrics.pairs import COUPLE, ScoredPairs, couple_keys
from faceparity.metrics.rates import RATES, ROUNDING, SharedPeople, Trials, errs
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
HIGH_IMPOSTORS = 0.02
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
    parts = [pd.DataFrame(columns=[*COLUMNS, "suspicious"])]
    if scored.unit == "pairs":
        return parts[0][list(COLUMNS)].astype(COLUMNS)
    names, has_people = np.array(scored.names, object), scored.unit == "people"
    is_open = ~np.isin(names, list(confirmed)) & has_people
    genuine, owners = scores[scored.behind("fnmr")], scored.people[0][scored.behind("fnmr")]
    # A suspicion goes by what the two kinds of pair usually score, whatever the threshold.
    plain = ScoredPairs(scored.pairs, scored.images, side=scored.side, is_every=scored.is_every)
    impostors = Trials.of(plain, "fmr")
    usual, high, higher = (
        impostors.highest_rejected(scores, s) for s in (0.5, 0.1, HIGH_IMPOSTORS)
    )

    for name in RATES if len(genuine) else RATES[:1]:
        trials = impostors if name == "fmr" else Trials.of(plain, name)
        shared, own = trials.shared, scores[trials.rows]
        by_person, by_couple = shared.sums(
            np.flatnonzero(errs(name, own, threshold)), shared.counts
        )
        error = {"error": "false match" if name == "fmr" else "false non-match"}
        error |= {"all_errors": by_couple.sum()}
        people = pd.DataFrame(
            {"name": names[: shared.size], "errors": by_person, "pairs": shared.by_person}
        )
        people = people.assign(
            kind="person" if has_people else "image", other_name="", suspicious=False, **error
        )
        if name == "fnmr":
            low = min(high, float(np.quantile(genuine, 0.1)))
            odd, very_odd = (
                shared.sums(np.flatnonzero(rows), shared.counts)[0]
                for rows in (own <= low, own < min(low, usual))
            )
            has_several = odd >= np.maximum(people.pairs / 4, FEWEST_ODD_PAIRS)
            people["suspicious"] = (has_several | (very_odd == people.pairs)) & is_open[
                : shared.size
            ]
        elif has_people:
            erring = np.flatnonzero(by_couple)
            one, other = np.divmod(shared.keys[erring], COUPLE)
            couples = pd.DataFrame({"one": one, "other": other, "errors": by_couple[erring]})
            couples["pairs"] = shared.by_couple[erring]
            are_one = _are_one_person(shared, own, higher, genuine, owners)[erring]
            couples = _listed(
                couples.assign(suspicious=are_one & is_open[one] & is_open[other]), TWO_NAMES
            )
            parts.append(
                couples.assign(
                    kind="couple", name=names[couples.one], other_name=names[couples.other], **error
                )
            )
        parts.append(_listed(people[people.errors > 0], ONE_NAME))

    table = pd.concat(parts[1:]).sort_values(["suspicious", "errors"], ascending=False)
    table["share_of_errors"] = table.errors / table.all_errors
    return (
        table[list(COLUMNS)].round({"errors": 0, "pairs": 0}).astype(COLUMNS).reset_index(drop=True)
    )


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
    least = SHARE_OF_OWN * np.minimum(
        *(own.reindex(people).fillna(0).to_numpy() for people in sides)
    )
    return is_best & (likeness > np.maximum(least, LEAST_LIKENESS)) & (lead > needed)
