"""What `faceparity audit` prints: the page's top, in its order and on one screen."""

import math
from collections.abc import Iterable

from faceparity.auditing.measures import FEWEST_PEOPLE
from faceparity.report.audit import scope
from faceparity.report.audit.cautions import alarms_of, data_cautions, method_notes, missed_targets
from faceparity.report.audit.decision import ADVICE, Decision
from faceparity.report.audit.headlines import headlines
from faceparity.report.audit.questions import page as questions
from faceparity.report.audit.remedies import recommendation
from faceparity.report.audit.verdict import joint_verdict, overall_line, verdict_line
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import NARROW, how_often, listing
from faceparity.report.results import Results, run_title
from faceparity.report.summary import Summary
from faceparity.report.tables import distinct

ROWS, COLUMNS = 23, 100
"""A screen, less the line that names the page."""


def terminal_summary(summary: Summary) -> list[str]:
    """No warning on the data is dropped. Notes on the methods are shown while there is room."""
    results, audits = summary.results, summary.audits
    lines = alarms_of(results)
    for audit in audits:
        lines.append(f"{run_title(audit.run)}:")
        lines += [f"  {line}" for line in _lines_of(results, audit)]
    lines += _warnings(audits)
    ending = joint_verdict(audits)
    misses = [
        f"{run_title(audit.run)}: {miss}" if len(audits) > 1 else miss
        for audit in audits
        for miss in missed_targets(audit)
    ]
    notes = distinct([*misses, *method_notes(results)])
    room = ROWS * len(audits) - _rows([*lines, *ending])
    shown = len(notes)
    while shown and _rows(notes[:shown]) + (shown < len(notes)) > room:
        shown -= 1
    if left := len(notes) - shown:
        topic = "thresholds that miss their target, and methods" if misses[shown:] else "methods"
        notes[shown:] = [f"The report has more warnings ({left}) on {topic}."]
    return [*lines, *notes, *ending]


def _rows(lines: Iterable[str]) -> int:
    return sum(math.ceil(len(line) / COLUMNS) for line in lines)


def _lines_of(results: Results, audit: Audit) -> list[str]:
    decision, recommended = Decision.of(audit), recommendation(results, audit)
    lines = [
        verdict_line(audit) if decision.outcome else overall_line(audit),
        " ".join([ADVICE[decision.outcome], *decision.further_reason()]),
        f"Overall, {how_often(audit.whole('fmr'))} are wrongly accepted (FMR) and "
        f"{how_often(audit.whole('fnmr'))} wrongly rejected (FNMR).",
    ]
    if not decision.outcome and audit.run["unit"] in NARROW:
        lines.append(NARROW[audit.run["unit"]])
    lines += [*headlines(audit), *questions.lines(audit)]
    lines.append(f"{recommended.advice} {recommended.cost or recommended.why}")
    tested = f"Tested: {scope.extent(audit)}."
    if small := scope.small_groups(audit):
        tested += f" Not compared, with under {FEWEST_PEOPLE} people to tell by: {listing(small)}."
    return [*lines, tested, f"Next: {next(scope.next_steps(decision, recommended))}"]


def _warnings(audits: list[Audit]) -> list[str]:
    """One that holds for every model is given once."""
    cautions = {run_title(audit.run): data_cautions(audit) for audit in audits}
    lines = []
    for title, own in cautions.items():
        for caution in own:
            is_shared = all(caution in others for others in cautions.values())
            lines.append(f"Warning: {caution}" if is_shared else f"Warning for {title}: {caution}")
    return distinct(lines)
