"""What each method does to each group, and which to recommend."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from faceparity.auditing.measures import FEWEST_PEOPLE, RAW, recorded_rate
from faceparity.config.registry import method_entry
from faceparity.metrics.rates import Rate, ratio_interval
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import WRONGLY, at_point, how_often, listing, share
from faceparity.report.results import Results, run_title
from faceparity.report.tables import BLANK, Cell, Column, Mark, Row, Table, columns, distinct

AUTO = "auto"
NEED_GROUPS = ("oracle", "gst")
"""These methods must be told each person's group whenever they are used."""


@dataclass(frozen=True)
class Change:
    """In one group's rate `name`, from the raw scores to a method's."""

    attribute: str
    group: str
    name: str
    before: Rate
    after: Rate
    is_comparable: bool
    """Whether both rest on the same pairs, and on enough people."""

    @property
    def rise(self) -> float:
        return self.after.value - self.before.value

    @property
    def is_clear(self) -> bool:
        """The two are taken as independent, which errs towards chance."""
        return self.is_comparable and ratio_interval([self.before, self.after])[0] > 1


class Recommendation(NamedTuple):
    method: str | None
    advice: str
    why: str = ""
    cost: str = ""


def compared_point(audit: Audit) -> str:
    """A deployed threshold means nothing on a method's scores."""
    return audit.point if audit.point.startswith("fmr@") else "fmr@0.001"


def changes_of(audit: Audit, method: str) -> list[Change]:
    point, changes = compared_point(audit), []
    rows = audit.groups[audit.groups.operating_point == point]
    # Where some pairs are in no fold, the raw scores are also measured on the methods' pairs.
    tested = [r for r in audit.run.get("raw_on_tested", []) if r["operating_point"] == point]
    raw = tested or rows[rows.method == RAW].to_dict("records")
    befores = {(row["attribute"], row["group"]): row for row in raw}
    for row in rows[rows.method == method].to_dict("records"):
        attribute, group = row["attribute"], row["group"]
        for name in WRONGLY:
            before = recorded_rate(name, befores[attribute, group])
            after = recorded_rate(name, row)
            people = audit.census(attribute)[group]["people"]
            is_large = (people if after.people is None else after.people) >= FEWEST_PEOPLE
            is_comparable = is_large and 0 < after.pairs == before.pairs
            changes.append(Change(attribute, group, name, before, after, is_comparable))
    return changes


def methods_of(audit: Audit) -> dict[str, list[Change]]:
    """The methods that ran, apart from the raw scores."""
    changes = {m: changes_of(audit, m) for m in audit.about["methods"] if m != RAW}
    return {method: own for method, own in changes.items() if own}


def _on_same_pairs(changes: Sequence[Change]) -> bool:
    return all(change.before.pairs == change.after.pairs for change in changes)


def who_pays(changes: Sequence[Change]) -> str:
    if not _on_same_pairs(changes):
        return "Who pays cannot be told, as before and after rest on different pairs."
    judged = [change for change in changes if change.attribute and change.is_comparable]
    if not judged:
        return "Who pays cannot be told, as there is no group that is large enough."
    worse = sorted((c for c in judged if c.rise > 0), key=lambda c: (not c.is_clear, -c.rise))
    if not worse:
        return "No group that is large enough to tell by gets more errors of either kind."
    parts = []
    for name, wrongly in WRONGLY.items():
        if own := [_moved(change) for change in worse if change.name == name]:
            parts.append(f"More are {wrongly} for {listing(own)}.")
    if clear := distinct(change.group for change in worse if change.is_clear):
        return " ".join([*parts, f"The rise is clear for {listing(clear)}."])
    return " ".join([*parts, "This may be chance."])


def _moved(change: Change) -> str:
    return f"{change.group} (from {how_often(change.before)} to {how_often(change.after)})"


def _everyone_rejected(changes: Sequence[Change]) -> Change:
    return next(change for change in changes if not change.attribute and change.name == "fnmr")


def _large_groups_accepted(changes: Sequence[Change]) -> list[Change]:
    return [c for c in changes if c.attribute and c.name == "fmr" and c.is_comparable]


def _benefit(changes: Sequence[Change]) -> str:
    rejected = _everyone_rejected(changes)
    if not rejected.is_comparable:
        return ""
    text = (
        f"Over everyone, the wrongly rejected go from {how_often(rejected.before)} to "
        f"{how_often(rejected.after)}."
    )
    if accepted := _large_groups_accepted(changes):
        worst = max(accepted, key=lambda change: change.before.value)
        text += (
            f" For {worst.group}, the wrongly accepted go from {how_often(worst.before)} to "
            f"{how_often(worst.after)}."
        )
    return text


def recommendation(results: Results, audit: Audit) -> Recommendation:
    """That of `auto`, which chooses without the test folds. Picking the method that did best on
    them would flatter it."""
    none = "No method is recommended."
    ran = [result for result in results.main_results(audit.run) if result["method"] == AUTO]
    if not ran:
        return Recommendation(None, none, "To get a recommendation, include auto in the methods.")
    (auto,), changes = ran, changes_of(audit, AUTO)
    if auto["left_out"] or not changes:
        reason = auto["left_out"] or "nothing was calibrated"
        return Recommendation(None, none, f"The method auto was left out, as {reason}.")
    chosen = Counter(method for method in auto["chosen"] if method != RAW)
    if 2 * chosen.total() <= len(auto["chosen"]):
        return Recommendation(None, f"{none} Keep the scores as they are.", auto["choice"])
    method = chosen.most_common(1)[0][0]
    why = " ".join(filter(None, [auto["choice"], _benefit(changes)]))
    advice = f"Recommended: adjust the scores with {method_entry(method).title}."
    advice = " ".join([advice, *_shortfall(audit, changes)])
    return Recommendation(method, advice, why, who_pays(changes))


def _shortfall(audit: Audit, changes: Sequence[Change]) -> Iterator[str]:
    """So that a recommended method is not taken for a way to pass."""
    over = [
        change.group if change.attribute else "everyone together"
        for change in changes
        if change.is_comparable
        and change.after.value > audit.about["limits"].get(f"max_{change.name}", 1)
    ]
    if over and compared_point(audit) == audit.point:
        yield f"Even with it, a limit is exceeded for {listing(distinct(over))}."


def _rate_cell(rate: Rate) -> Cell:
    return Cell(f"{how_often(rate)} ({share(rate.value)})" if rate.errors else how_often(rate))


def _change_cell(change: Change) -> Cell:
    if not change.is_comparable:
        return Cell("too few people" if change.before.pairs == change.after.pairs else BLANK)
    if not change.rise:
        return Cell("the same")
    word = "worse" if change.rise > 0 else "better"
    mark: Mark = "differs" if change.rise > 0 else "reproduced"
    return Cell(f"clearly {word}", mark=mark) if change.is_clear else Cell(word)


def before_and_after(audit: Audit, method: str, changes: Sequence[Change]) -> Table:
    cells: dict[tuple[str, str], list[Cell]] = {}
    for change in changes:
        own = [_rate_cell(change.before), _rate_cell(change.after), _change_cell(change)]
        cells.setdefault((change.attribute, change.group), []).extend(own)
    rows = [
        Row(attribute, group if attribute else "Everyone", own)
        for (attribute, group), own in cells.items()
    ]
    headings = [
        Column("", label, wrongly.capitalize(), numeric=label != "Change")
        for wrongly in WRONGLY.values()
        for label in ("Before", "After", "Change")
    ]
    title = f"{_prefix(audit)}{audit.about['methods'][method]}: every group before and after."
    notes = ["It must be told each person's group when it is used."] * (method in NEED_GROUPS)
    return Table(title, "", headings, rows, notes + list(_pairs_note(audit, changes)), "Group")


def overview(audit: Audit, methods: dict[str, list[Change]]) -> Table:
    def cells(changes: list[Change], when: str) -> list[Cell]:
        accepted = [getattr(change, when) for change in _large_groups_accepted(changes)]
        highest = _rate_cell(max(accepted, key=lambda r: r.value)) if accepted else Cell(BLANK)
        return [highest, _rate_cell(getattr(_everyone_rejected(changes), when))]

    rows = [Row("", "No method", [*cells(next(iter(methods.values())), "before"), Cell(BLANK)])]
    for method, changes in methods.items():
        own = [*cells(changes, "after"), Cell(who_pays(changes))]
        rows.append(Row("", audit.about["methods"][method], own))
    headings = columns("Wrongly accepted, highest group", "Wrongly rejected, everyone")
    headings += columns("Who pays", numeric=False)
    notes = distinct(note for changes in methods.values() for note in _pairs_note(audit, changes))
    return Table(f"{_prefix(audit)}Every method that ran.", "", headings, rows, notes)


def how_compared(audit: Audit) -> str:
    return (
        f"Before and after are each measured {at_point(audit, compared_point(audit))}, and a "
        "method is measured on people that it was not fitted on. A change may be chance unless it "
        "is called clear."
    )


def _prefix(audit: Audit) -> str:
    return f"{run_title(audit.run)}. " if len(audit.about["runs"]) > 1 else ""


def _pairs_note(audit: Audit, changes: Sequence[Change]) -> Iterator[str]:
    overall = [change for change in changes if not change.attribute]
    after = sum(change.after.pairs for change in overall)
    every = sum(audit.whole(name).pairs for name in WRONGLY)
    if not _on_same_pairs(changes):
        yield (
            f"Before and after are not on the same pairs: before has all {every:,}, and after "
            f"only the {after:,} that lie within a fold. So no change is judged."
        )
    elif after < every:
        yield f"Both are on the {after:,} of {every:,} pairs that lie within a fold."
