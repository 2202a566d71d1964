"""An audit's page above its folded detail: the first screen, the remedy, the scope, what next."""

from collections.abc import Callable, Iterable, Sequence

from markupsafe import Markup

from faceparity.report.audit import remedies, scope
from faceparity.report.audit.cautions import data_cautions
from faceparity.report.audit.chart import chart
from faceparity.report.audit.checks import outcome_of_study
from faceparity.report.audit.decision import ADVICE, Decision
from faceparity.report.audit.headlines import headline_parts
from faceparity.report.audit.questions import page as questions
from faceparity.report.audit.verdict import joint_verdict
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import NARROW, PAIRS, WRONGLY, how_often
from faceparity.report.page import bullets, link, paragraph, section_anchor, subheading, table_block
from faceparity.report.results import Results, run_title
from faceparity.report.tables import Cell, Mark, Row, Table, columns, distinct

REMEDY = "Would a method help?"
WARNINGS = "Warnings"
EVERY_CHECK = "Every check and finding"
EVERY_METHOD = "Every method, group by group"
LABELS = {"pass": "✓ PASS", "fail": "✗ FAIL", "undecided": "? UNDECIDED", None: "NO VERDICT"}
MARKS: dict[str | None, Mark] = {"pass": "reproduced", "fail": "differs"}
REASONS_SHOWN = 3


def opening(results: Results, audits: Sequence[Audit]) -> list[Markup]:
    """One model's first screen, or the verdict on several with a row for each."""
    if len(results.runs) == 1:
        return _first_screen(results, audits[0])
    rows = []
    for decision in map(Decision.of, audits):
        audit, outcome = decision.audit, decision.outcome
        anchor = section_anchor(run_title(audit.run))
        cells = [Cell(outcome or "no verdict", mark=MARKS.get(outcome, ""), link=anchor)]
        cells += [Cell(how_often(audit.whole(name))) for name in WRONGLY]
        cells.append(Cell(headline_parts(audit)[0].title))
        rows.append(Row("", run_title(audit.run), cells))
    headings = columns("Outcome", *map(str.capitalize, WRONGLY.values()), "Finding", numeric=False)
    caption = "The rates are over everyone. Each outcome leads to the model's groups."
    table = Table("Each model.", caption, headings, rows, stub="Data set, model")
    lines = [paragraph(line) for line in joint_verdict(audits)]
    lines += map(_not_judged, distinct(Decision.of(audit).not_judged() for audit in audits))
    joint = outcome_of_study(audits) if results.about["limits"] else None
    return [_verdict_box(joint, lines), table_block(table)]


def sections(results: Results, audits: Sequence[Audit]) -> dict[str, list[Markup]]:
    """Those that are open."""
    found = {}
    if len(results.runs) > 1:
        found = {run_title(audit.run): _first_screen(results, audit) for audit in audits}

    def steps(audit: Audit) -> list[Markup]:
        recommended = remedies.recommendation(results, audit)
        return [bullets(scope.next_steps(Decision.of(audit), recommended))]

    return found | {
        REMEDY: for_each(audits, lambda audit: _remedy(results, audit)),
        "Further answers": for_each(audits, questions.short_answers),
        "What was tested": for_each(audits, lambda audit: [bullets(scope.tested(audit))]),
        "What was not tested": for_each(
            audits, lambda a: [bullets(scope.not_tested(Decision.of(a)))]
        ),
        "What to do next": for_each(audits, steps),
    }


def for_each(audits: Sequence[Audit], blocks_of: Callable[[Audit], list[Markup]]) -> list[Markup]:
    """Several models' blocks go under their names."""
    blocks = []
    for audit in audits:
        if (own := blocks_of(audit)) and len(audits) > 1:
            blocks.append(subheading(run_title(audit.run)))
        blocks += own
    return blocks


def every_method(audit: Audit) -> list[Markup]:
    tables = [
        table_block(remedies.before_and_after(audit, method, changes))
        for method, changes in remedies.methods_of(audit).items()
    ]
    return [paragraph(remedies.how_compared(audit)), *tables] if tables else []


def _verdict_box(outcome: str | None, blocks: Iterable[Markup]) -> Markup:
    return Markup(
        '<div class="verdict {}"><p class="outcome"><strong>{}.</strong> {}</p>{}</div>'
    ).format(outcome or "", LABELS[outcome], ADVICE[outcome], Markup().join(blocks))


def _not_judged(what: str) -> Markup:
    return Markup("<p><strong>Not judged:</strong> {}.</p>").format(what)


def _first_screen(results: Results, audit: Audit) -> list[Markup]:
    decision = Decision.of(audit)
    reasons = decision.reasons()
    lines = [bullets(reasons[:REASONS_SHOWN])] if reasons else []
    rates = [
        f"{how_often(audit.whole(name))} {PAIRS[name]} are {WRONGLY[name]}" for name in WRONGLY
    ]
    lines.append(paragraph(f"Over everyone, {' and '.join(rates)}."))
    if unjudged := decision.not_judged():
        lines.append(_not_judged(unjudged))
    if (recommended := remedies.recommendation(results, audit)).method:
        more = link("See who gains and who pays.", section_anchor(REMEDY))
        lines.append(Markup("<p>{} {}</p>").format(recommended.advice, more))
    lines.append(Markup('<p class="note">{}</p>').format(Markup(" ").join(_small_print(decision))))
    findings = Markup().join(
        Markup("<p><strong>{}</strong> {} <span>{}</span></p>").format(title, figures, certainty)
        for title, _, figures, certainty in headline_parts(audit)
    )
    return [
        _verdict_box(decision.outcome, lines),
        Markup('<div class="findings">{}</div>').format(findings),
        chart(decision),
    ]


def _small_print(decision: Decision) -> list[str]:
    audit = decision.audit
    sentences: list[str] = []
    if len(decision.reasons()) > REASONS_SHOWN:
        sentences.append(link("There are more reasons.", section_anchor(EVERY_CHECK)))
    if audit.about["standard"]:
        sentences.append("This is no claim of conformance.")
    sentences.append(NARROW.get(audit.run["unit"], ""))
    if count := len(data_cautions(audit)):
        text = (
            "Read the warning on the data." if count == 1 else f"Read {count} warnings on the data."
        )
        sentences.append(link(text, section_anchor(WARNINGS)))
    return sentences


def _remedy(results: Results, audit: Audit) -> list[Markup]:
    recommended, methods = remedies.recommendation(results, audit), remedies.methods_of(audit)
    lead = Markup("<p><strong>{}</strong> {}</p>")
    blocks = [lead.format(recommended.advice, recommended.why)]
    if recommended.method:
        changes = methods[remedies.AUTO]
        blocks.append(lead.format("Who pays.", recommended.cost))
        blocks.append(table_block(remedies.before_and_after(audit, remedies.AUTO, changes)))
    if methods:
        more = link("See every group before and after each method.", section_anchor(EVERY_METHOD))
        blocks.append(table_block(remedies.overview(audit, methods)))
        about = "A method adjusts the model's scores, without training the model again."
        blocks.append(Markup("<p>{} {} {}</p>").format(about, remedies.how_compared(audit), more))
    return blocks
