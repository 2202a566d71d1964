"""The account of a data set under one model: who was to be compared, and what became of that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats
from faceparity.auditing.accounting import Ledger, State
from faceparity.auditing.suspects import Errors, pairs_of
from faceparity.data.dataset import Embeddings
from faceparity.data.user_tables import means_unknown
from faceparity.metrics import pairs as pair_tables
from faceparity.metrics.pairs import GROUP, MIXED, UNKNOWN, Couples, ScoredPairs, has_enough_people
from faceparity.metrics.rates import Rate, SharedPeople

Failures = dict[str, float]
"""The shares that failed: of the images (""), the impostors (`fmr`) and the genuine (`fnmr`)."""
NO_GROUP = "the people with no group"


@dataclass(frozen=True)
class GroupCensus:
    """Who was to be compared in one group, and how much of that failed."""

    attribute: str
    group: str
    people: int
    """Without identities, the most that there can be."""
    failed_comparisons: int
    failed: Failures
    failed_without: dict[str, Failures]
    """The same without each person or couple who weighs on it."""


@dataclass(frozen=True)
class Account:
    """What became of a data set's pairs under one model."""

    pairs: int
    kept_pairs: int
    """These two are of the listed or drawn pairs."""
    is_every: bool
    weight: pair_tables.Weight
    unit: pair_tables.Unit
    attributes: list[str]
    groups: dict[str, int]
    """By attribute, how many groups the tested pairs have."""
    folds: int
    impostor_share: float
    states: dict[str, dict[str, int]]
    """Of the `rows`, and any `images` and `people`: the `total`, and the number in each state."""
    census: list[GroupCensus]
    """First that of all pairs, whose attribute is "" and whose group is `all`."""
    unknown: dict[str, float]
    """By attribute, the share of people whose group is empty, or a word for unknown."""
    reviews: list[list[str]]
    doubts: list[str]
    warnings: list[str]

    @cached_property
    def census_by_group(self) -> dict[tuple[str, str], GroupCensus]:
        return {(row.attribute, row.group): row for row in self.census}

    @property
    def confirmed(self) -> list[str]:
        """The people whose labels a review found right."""
        return [identity for identity, action, _ in self.reviews if action == "keep"]

    def is_large(self, attribute: str, group: str, rate: Rate | None = None) -> bool:
        """Whether a group has enough people: behind this rate if it names any, or else in all."""
        if rate is not None and rate.people is not None:
            return has_enough_people(rate.people)
        return has_enough_people(self.census_by_group[attribute, group].people)


class Census:
    """The counts behind an `Account`. Where every pair is measured, the ledger's pairs are the
    genuine ones, and the impostors are counted from the images."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.is_every = ledger, ledger.dataset.drawn
        self.images, pairs = ledger.dataset.images, ledger.dataset.pairs
        asked = pairs.assign(counted=ledger.rows <= State.FAILED)
        self.asked = ScoredPairs(asked, self.images, side=ledger.sides(State.COUNTED, State.FAILED))
        self.failed = ledger.rows == State.FAILED
        self.failed_genuine = asked[self.failed & self.asked.labels]
        self.counts = pairs.stands_for.to_numpy() if self.is_every else None
        self.person = self.asked.person

    def account(
        self, scored: ScoredPairs, embeddings: Embeddings | None, listed_pairs: int
    ) -> Account:
        dataset, tested = self.ledger.dataset, scored.only_tested()
        census = list(self._groups())
        notes = [*dataset.warnings, *(embeddings.warnings if embeddings else ()), *scored.warnings]
        return Account(
            pairs=listed_pairs,
            kept_pairs=len(scored.pairs),
            is_every=self.is_every,
            weight=scored.weight,
            unit=scored.unit,
            attributes=scored.attributes,
            groups={name: len(tested.groups[name][1]) for name in scored.attributes},
            folds=int(tested.pairs.fold.nunique()),
            impostor_share=float((~tested.labels).mean()),
            states=self._states(),
            census=census,
            unknown={name: self._unknown(name, census[0].people) for name in scored.attributes},
            reviews=[list(review) for review in dataset.reviews],
            doubts=[*dataset.doubts, *scored.doubts],
            warnings=list(dict.fromkeys(notes)),
        )

    def _unknown(self, attribute: str, everybody: int) -> float:
        names = self.asked.groups[attribute][1]
        known = [code for code, name in enumerate(names) if not means_unknown(name)]
        return 1 - (self.asked.count_people(attribute, known) if known else 0) / everybody

    def _count(self, rows: Bools) -> int:
        return int(np.count_nonzero(rows) if self.counts is None else round(self.counts @ rows))

    def _impostors(self, among: Bools | bool, *states: State) -> int:
        """Those that are no rows of the ledger, between the images in these states."""
        side = self.ledger.sides(*states)
        return 0 if side is None else Couples.of(self.person, side, among, among).pairs

    def _states(self) -> dict[str, dict[str, int]]:
        ledger, asked = self.ledger, self.asked
        has_groups = self.images.filter(like=GROUP).notna().all(axis=1).to_numpy()
        rows, images = ledger.rows.copy(), ledger.images.copy()
        images[(images == State.COUNTED) & ~has_groups] = State.NO_GROUP
        for codes, _ in asked.groups.values():
            in_no_group = (codes == UNKNOWN) | ((codes == MIXED) & asked.labels)
            rows[(rows == State.COUNTED) & in_no_group] = State.NO_GROUP

        by_state = np.rint(np.bincount(rows, self.counts, len(State))).astype(np.int64)
        by_state[State.ATTACK] = ledger.dataset.attacks
        # Each state has the impostors that its images add to those of the states before it.
        states = [State.COUNTED, State.NO_GROUP, State.FAILED, State.COPY, State.EXCLUDED]
        so_far = [self._impostors(has_groups, State.COUNTED)]
        so_far += [self._impostors(True, *states[: place + 1]) for place in range(1, len(states))]
        by_state[states] += np.diff([0, *so_far])

        counts = {"rows": by_state}
        if ledger.dataset.has_images:
            counts["images"] = np.bincount(images, minlength=len(State))
        if asked.unit == "people":
            people = pd.Series(images).groupby(self.person).min()
            counts["people"] = np.bincount(people, minlength=len(State))
        names = [state.name.lower() for state in State]
        return {
            what: {"total": int(numbers.sum()), **dict(zip(names, numbers.tolist(), strict=True))}
            for what, numbers in counts.items()
        }

    def _groups(self) -> Iterator[GroupCensus]:
        asked = self.asked
        for attribute, (codes, names) in asked.groups.items():
            groups = dict(enumerate(names))
            if attribute and has_enough_people(asked.count_people(attribute, [UNKNOWN])):
                groups[UNKNOWN] = NO_GROUP
            for code, group in groups.items():
                rows, images = asked.counted & (codes == code), asked.in_group(attribute, code)
                count, shares = self._failures(rows, images)
                without = {}
                for who in self._weighing_on(rows, images) if count else ():
                    others = images & (self.person != who[0]) if len(who) == 1 else images
                    name = " and ".join(asked.names[person] for person in who)
                    without[name] = self._failures(rows & ~pairs_of(who, *asked.people), others)[1]
                people = asked.count_people(attribute, [code])
                yield GroupCensus(attribute, group, people, count, shares, without)

    def _weighing_on(self, rows: Bools, images: Bools) -> Sequence[tuple[int, ...]]:
        if self.is_every:
            lost = self.person[images & (self.ledger.images == State.FAILED)]
            return [(int(np.bincount(lost).argmax()),)] if len(lost) else []
        if self.asked.unit == "pairs":
            return []
        first, second = self.asked.people
        shared = SharedPeople(first[rows], second[rows])
        return Errors(shared, self.failed[rows]).most_influential()

    def _failures(self, rows: Bools, images: Bools) -> tuple[int, Failures]:
        """How many of these comparisons failed, and the shares."""
        images = images & (self.ledger.images <= State.FAILED)
        is_lost = (self.ledger.problems != "").to_numpy()
        genuine, impostors = rows & self.asked.labels, rows & ~self.asked.labels
        unlisted = self._impostors(images, State.COUNTED, State.FAILED)
        unlisted_failures = unlisted - self._impostors(images, State.COUNTED)
        failed_impostors = self._count(impostors & self.failed) + unlisted_failures
        failed = {
            "": (int((images & is_lost).sum()), int(images.sum())),
            "fmr": (failed_impostors, self._count(impostors) + unlisted),
            "fnmr": (self._count(genuine & self.failed), self._count(genuine)),
        }
        shares = {kind: count / total for kind, (count, total) in failed.items() if total}
        return failed["fmr"][0] + failed["fnmr"][0], shares


def with_failures(scored: ScoredPairs, scores: Floats, failed: pd.DataFrame) -> ScoredPairs:
    """The genuine pairs with these scores, and the `failed` ones with a score under any."""
    compared = scored.pairs.assign(score=scores)[scored.behind("fnmr")]
    failed = failed.assign(score=-np.inf, stands_for=failed.get("stands_for", 1.0))
    pairs = pd.concat([compared, failed[failed.columns.intersection(compared.columns)]])
    return replace(scored, pairs=pairs)
