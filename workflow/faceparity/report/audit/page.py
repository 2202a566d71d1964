"""A calibration study's report.html: the options and the answer, and then what they rest on."""

import base64
from typing import Any

from faceparity.auditing import images
from faceparity.auditing.audit import Audit
from faceparity.auditing.measures import AUTO, RAW
from faceparity.report import fold_tables
from faceparity.report import rendering as page
from faceparity.report.audit import questions, tables, words
from faceparity.report.audit.chart import chart, curves
from faceparity.report.audit.questions import next_steps
from faceparity.report.audit.tables import combined
from faceparity.report.rendering import Content, distinct

WARNINGS, TESTED = "Warnings", "What was tested"
TEMPLATE = page.TEMPLATES.get_template("audit.html")
MACROS: Any = TEMPLATE.make_module({"words": words, "tested": page.section_anchor(TESTED)})


def audit_page(audit: Audit) -> str:
    sections = {
        "What to do next": [MACROS.steps(next_steps(audit))],
        "Groups": _groups(audit),
        "Checks": _checks(audit),
        "Would a fix help?": _fixes(audit),
        "Further answers": _answers(audit),
        "Evidence": _evidence(audit),
        TESTED: _tested(audit),
        "Provenance": provenance(audit),
    }
    opening = [MACROS.verdict(audit), tables.options(audit)]
    return page.render_page(title(audit), banners(audit), sections, opening)


def title(audit: Audit) -> str:
    names = ", ".join(audit.plan.settings.runs)
    return audit.plan.settings.title or f"Face verification audit: {names}"


def banners(audit: Audit) -> list[str]:
    synthetic = page.SYNTHETIC if audit.metrics.is_synthetic else ""
    return [*words.alarms(audit), synthetic, page.kept_banner(audit.provenance)]


def provenance(audit: Audit) -> Content:
    facts = []
    for model in audit.models:
        section, origin = model.run.title, model.measures.origin
        made_by = "embeddings" if model.run.kind in ("precomputed", "scores") else "weights"
        digests = [*origin.sha256.items(), (made_by, origin.weights_sha256)]
        facts += [(section, f"{name} (sha256)", digest) for name, digest in digests if digest]
        trained = {r.fit.method: r.notes.device for r in audit.metrics.main_results(model.run)}
        devices = origin.devices | trained
        facts += [(section, f"{step} ran on", device) for step, device in devices.items() if device]
    return page.provenance_section(audit.provenance, facts)


def in_brief(audit: Audit) -> Content:
    """For a paper's page: the verdicts, and the checks."""
    lines = words.once_if_common(audit, lambda model: [words.verdict_line(model)])
    return [tables.options(audit), *lines, *words.joint_verdict(audit), *_checks(audit)]


def _groups(audit: Audit) -> Content:
    for model in audit.models:
        if len(audit.models) > 1:
            yield page.subheading(words.model_title(audit, model))
            yield words.verdict_line(model)
        yield from (MACROS.findings(model), chart(model))
    yield MACROS.key()
    yield from (combined(audit, of) for of in (tables.failures, tables.clusters, tables.fairness))


def _checks(audit: Audit) -> Content:
    if audit.plan.settings.limits:
        yield from (combined(audit, tables.checks), combined(audit, tables.ungrouped))
    if audit.plan.settings.standard:
        yield MACROS.standard()


def _fixes(audit: Audit) -> Content:
    """`auto`'s fix, and all about the methods that the user named."""
    metrics, is_asked = audit.metrics, bool(set(audit.plan.settings.methods) - {RAW, AUTO})
    if is_asked or any(model.fix for model in audit.models):
        yield from words.once_if_common(audit, lambda model: [words.advice(model)])
        yield combined(audit, tables.changes)
    if is_asked:
        yield from (fold_tables.summary_table(metrics, by_group=by) for by in (False, True))
        claims, evidence = fold_tables.verdict_tables(metrics)
        yield from (claims, evidence) if evidence.rows else ()
        yield from fold_tables.closing_tables(metrics).values()
        yield from (picture for model in audit.models for picture in curves(model, "reliability"))


def _answers(audit: Audit) -> Content:
    for question, sentences, table in questions.answers(audit):
        yield from (page.subheading(question), *sentences)
        yield table
    if audit.plan.settings.fmr:
        for model in audit.models:
            yield from curves(model, "det")


def _evidence(audit: Audit) -> Content:
    for part_of in (tables.suspects, tables.worst_pairs, tables.image_problems):
        yield combined(audit, part_of)
    for model in (model for model in audit.models if len(model.measures.thumbnails)):
        thumbnails = model.measures.thumbnails.set_index("image").jpeg
        jpegs = {name: base64.b64encode(jpeg).decode() for name, jpeg in thumbnails.items()}
        for heading, cards in images.to_show(model.measures).items():
            yield page.subheading(f"{words.model_title(audit, model)}: {heading}")
            yield MACROS.faces(cards, jpegs)


def _tested(audit: Audit) -> Content:
    yield from words.once_if_common(audit, lambda model: [words.tested(model), words.mix(model)])
    yield from (combined(audit, tables.account), combined(audit, tables.reviews))
    if warnings := words.warnings(audit):
        yield from (page.subheading(WARNINGS), page.bullets(warnings))
    yield MACROS.scope(distinct(a for model in audit.models for a in model.account.attributes))
