"""The answers' places on the page and in the terminal."""

from collections.abc import Iterator, Sequence

from markupsafe import Markup

from faceparity.report.audit.questions import (
    comparison,
    cross_groups,
    identification,
    one_threshold,
    points,
    quality,
    shipped,
)
from faceparity.report.audit.questions.answer import Answer
from faceparity.report.audit.view import Audit
from faceparity.report.page import link, paragraph, section_anchor, subheading, table_block
from faceparity.report.results import run_title

QUESTIONS = (shipped, comparison, one_threshold, quality, identification, cross_groups, points)


def _answers(audit: Audit) -> Iterator[tuple[str, Answer]]:
    for question in QUESTIONS:
        if answer := question.answer(audit):
            yield question.HEADING, answer


def lines(audit: Audit) -> list[str]:
    """The short answers to what the options asked."""
    return [answer.sentences[0] for _, answer in _answers(audit) if answer.asked]


def short_answers(audit: Audit) -> list[Markup]:
    return [
        Markup("<p><strong>{}</strong> {}</p>").format(
            link(heading, section_anchor(heading)), answer.sentences[0]
        )
        for heading, answer in _answers(audit)
    ]


def sections(audits: Sequence[Audit]) -> dict[str, list[Markup]]:
    found: dict[str, list[Markup]] = {question.HEADING: [] for question in QUESTIONS}
    for audit in audits:
        for heading, answer in _answers(audit):
            if len(audits) > 1:
                found[heading].append(subheading(run_title(audit.run)))
            found[heading] += [*map(paragraph, answer.sentences), *answer.figures()]
            found[heading] += map(table_block, answer.tables)
    return found
