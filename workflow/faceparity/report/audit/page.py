"""A calibration study's report.html: the options and the answer first, and then what they rest
on."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
from markupsafe import Markup

from faceparity.auditing import images
from faceparity.auditing.audit import Audit, ModelAudit
from faceparity.auditing.findings import Change
from faceparity.auditing.measures import AUTO, RAW
from faceparity.auditing.options import UNGROUPED
from faceparity.auditing.release import USUAL_POINT
from faceparity.metrics.fairness import MEASURES
from faceparity.report import fold_tables
from faceparity.report import rendering as page
from faceparity.report.audit import questions, words
from faceparity.report.audit.chart import chart, curves
from faceparity.report.audit.questions import by_group, group_label, of_models, rates_table
from faceparity.report.rendering import COUNT, RATE, Column, Table, distinct, make_table, out_of

WARNINGS = "Warnings"
TESTED = "What was tested"
MARKS = {"pass": "reproduced", "fail": "differs"}
MEASURE_TITLES = dict(zip(MEASURES, ("FDR", "Inequity", "GARBE", "WERM", "SER"), strict=True))
STATES = {"counted": "Counted", "no_group": "In no group", "failed": "Failed", "copy": "Copy"}
STATES |= {"repeat": "Repeat", "attack": "Attack", "excluded": "Not used", "total": "Total"}
NEED_GROUPS = ("oracle", "gst")
ROWS_SHOWN = 5
MACROS: Any = page.TEMPLATES.get_template("audit.html").make_module(
    {"words": words, "tested": page.section_anchor(TESTED)}
)

Blocks = Iterator[str | Table]
"""Markup, tables, and paragraphs of plain text."""


def audit_page(audit: Audit) -> str:
    sections = {
        "What to do next": [MACROS.steps(words.next_steps(audit))],
        "Groups": _groups(audit),
        "Checks": _checks(audit),
        "Would a fix help?": _fixes(audit),
        "Further answers": _answers(audit),
        "Evidence": _evidence(audit),
        TESTED: _tested(audit),
        "Provenance": provenance(audit),
    }
    opening = _blocks([MACROS.verdict(audit), options_table(audit)])
    shown = {heading: _blocks(content) for heading, content in sections.items()}
    return page.render_page(title(audit), banners(audit), shown, opening=opening)


def title(audit: Audit) -> str:
    names = ", ".join(audit.plan.settings.runs)
    return audit.plan.settings.title or f"Face verification audit: {names}"


def banners(audit: Audit) -> list[str]:
    synthetic = page.SYNTHETIC if audit.metrics.is_synthetic else ""
    return distinct([*words.alarms(audit), synthetic, page.kept_banner(audit.provenance)])


def warnings(audit: Audit) -> list[Markup]:
    sentences = words.once_if_common(audit, words.model_warnings) + words.method_warnings(audit)
    return [page.bullets(sentences)] if sentences else []


def provenance(audit: Audit) -> list[Markup]:
    facts = []
    for model in audit.models:
        section, origin = model.run.title, model.measures.origin
        made_by = "embeddings" if model.run.kind in ("precomputed", "scores") else "weights"
        digests = [*origin.sha256.items(), (made_by, origin.weights_sha256)]
        facts += [(section, f"{name} (sha256)", digest) for name, digest in digests if digest]
        trained = {r.fit.method: r.notes.device for r in audit.metrics.main_results(model.run)}
        devices = origin.devices | trained
        facts += [(section, f"{step} ran on", device) for step, device in devices.items() if device]
    return page.provenance_blocks(audit.provenance, facts)


def in_brief(audit: Audit) -> list[Markup]:
    """For a paper's page: the verdicts, and the checks."""
    lines = [
        *words.once_if_common(audit, lambda m: [words.verdict_line(m)]),
        *words.joint_verdict(audit),
    ]
    return _blocks([options_table(audit), *lines, *_checks(audit)])


def _blocks(content: Iterable[str | Table]) -> list[Markup]:
    blocks = []
    for part in content:
        if isinstance(part, Table):
            blocks += page.table_blocks(part)
        elif part:
            blocks.append(part if isinstance(part, Markup) else page.paragraph(part))
    return blocks


def _text_columns(**labels: str) -> list[Column]:
    return [Column(key, label, numeric=False) for key, label in labels.items()]


def options_table(audit: Audit) -> Table:
    """A row for each model, and for each model with its fix."""
    rows = []
    for model in audit.models:
        for check in model.checks:
            row = {
                "label": words.model_title(audit, model),
                "method": words.method_title(check.option.method),
            }
            row |= {"threshold": words.number(check.option.threshold), "outcome": check.outcome}
            for name, (attribute, group, rate) in check.worst.items():
                row[name] = words.joined(
                    words.with_interval(rate),
                    f"for {words.who(attribute, group)}" if attribute else "",
                )
            rows.append(row | {"outcome_mark": MARKS.get(check.outcome, "")})
    columns = _text_columns(
        method="Method",
        threshold="Threshold",
        fmr="Highest FMR",
        fnmr="Highest FNMR",
        outcome="Outcome",
    )
    caption = (
        "The FMR is the share of pairs of different people that are wrongly accepted, and the FNMR "
        "the share of pairs of the same person that are wrongly rejected. Each is that of the "
        "worst "
        "group, with its 95% interval."
    )
    notes = [
        "A fix is measured on people that it was not fitted on. Fitting it sets its final "
        "threshold."
    ]
    has_fix = any(model.fix for model in audit.models)
    return make_table(
        pd.DataFrame(rows),
        "The options.",
        caption,
        columns,
        stub="Model",
        notes=notes if has_fix else [],
    )


def _groups(audit: Audit) -> Blocks:
    for model in audit.models:
        if len(audit.models) > 1:
            yield page.subheading(words.model_title(audit, model))
            yield words.verdict_line(model)
        yield from (MACROS.findings(model), chart(model))
    yield MACROS.key()

    def failures(model: ModelAudit) -> pd.DataFrame:
        rows = model.groups_at(model.point).query(
            "failed_comparisons > 0 or failures_to_acquire > 0"
        )
        return by_group(
            model, rows.assign(failures_to_acquire=rows.failures_to_acquire.where(rows.images > 0))
        )

    columns = [
        Column("failures_to_acquire", "Images", format=out_of("images")),
        Column("failed_comparisons", "Comparisons", format=COUNT),
    ]
    yield make_table(of_models(audit, failures), "What failed.", "", columns, stub="Group")

    def clusters(model: ModelAudit) -> pd.DataFrame:
        return by_group(model, model.harmed_clusters)

    columns = [Column("people", "People", format=COUNT), *questions.BOTH_RATES]
    caption = "lookalikes.csv has their members, and groups.csv the other clusters."
    yield rates_table("The clusters that fare worse.", caption, columns, notes=[])(
        of_models(audit, clusters)
    )
    yield _fairness_table(audit, {model.release.option.method for model in audit.models})


def _fairness_table(audit: Audit, methods: Iterable[str]) -> Table:
    """Where some gap is clear. Otherwise these measures show only chance."""

    def rows_of(model: ModelAudit) -> pd.DataFrame:
        rows, has_gap = (
            model.measures.fairness,
            any(g.is_clear for gaps in model.gaps.values() for g in gaps),
        )
        rows = rows[rows.method.isin(methods) & (rows.operating_point == model.point) & has_gap]
        rows = rows.rename(columns={"low": "value_low", "high": "value_high"})
        return rows.assign(label=rows.attribute, measure=rows.measure.map(MEASURE_TITLES))

    caption = (
        "With 95% intervals. Equal groups give 1 for FDR, inequity, WERM and SER, and 0 for GARBE. "
        "Chance alone moves every measure away from that, most where a group has few errors."
    )
    columns = [
        Column(
            "value",
            "",
            format=page.interval(
                lambda x: f"{x:.3f}" if x < 1 else f"{x:,.4g}" if x >= 1000 else f"{x:.3g}"
            ),
        )
    ]
    return make_table(
        of_models(audit, rows_of),
        "Fairness in one number.",
        caption,
        columns,
        stub="Attribute",
        across="measure",
    )


def _checks(audit: Audit) -> Blocks:
    def rows_of(model: ModelAudit) -> pd.DataFrame:
        rows = [
            (
                words.subject(j),
                *words.value_and_limit(j),
                j.outcome,
                MARKS.get(j.outcome),
                words.joined(words.obstacle(j), j.hangs_on and f"That is {j.hangs_on}."),
            )
            for j in model.release.judgements
        ]
        return pd.DataFrame(
            rows, columns=["label", "value", "limit", "outcome", "outcome_mark", "note"]
        )

    def ungrouped(model: ModelAudit) -> pd.DataFrame:
        rows = [
            (f"{attribute}: {UNGROUPED[kind]}", name.upper(), words.with_interval(rate))
            for (name, attribute), rates in model.rates.items()
            for kind, rate in rates.ungrouped.items()
        ]
        return pd.DataFrame(rows, columns=["label", "rate", "value"])

    if not audit.plan.settings.limits:
        return
    rows = of_models(audit, rows_of)
    columns = [
        Column("value", "Value, with 95% interval"),
        Column("limit", "Limit"),
        *_text_columns(outcome="Outcome"),
    ]
    yield make_table(
        rows,
        "Every check.",
        "",
        columns + (_text_columns(note="Note") if rows.note.any() else []),
        stub="Check",
    )
    caption = "If they are clearly over a limit, nothing passes."
    yield make_table(
        of_models(audit, ungrouped),
        "The pairs in no group.",
        caption,
        [Column("value", "")],
        stub="Pairs",
        across="rate",
    )
    if audit.plan.settings.standard:
        yield MACROS.standard()


def _change(change: Change) -> dict[str, str]:
    word = "worse" if change.rise > 0 else "better" if change.rise else "the same"
    word = word if change.attribute or change.name == "fnmr" else "the same"  # it was set so
    return {
        "label": group_label(change.attribute, change.group),
        "rate": change.name.upper(),
        "before": words.share(change.before.value),
        "after": words.share(change.after.value),
        "change": f"clearly {word}"
        if change.is_clear
        else word
        if change.is_comparable
        else "too few people",
    }


def _fixes(audit: Audit) -> Blocks:
    """`auto`'s fix, and all about the methods that the user named."""
    metrics = audit.metrics
    asked = [method for method in audit.plan.settings.methods if method not in (RAW, AUTO)]
    if not asked and not any(model.fix for model in audit.models):
        return
    yield from words.once_if_common(audit, lambda model: [words.advice(model)])

    def changes(model: ModelAudit) -> pd.DataFrame:
        titles = {method: words.method_title(method) for method in asked}
        titles |= (
            {AUTO: words.method_title(model.fix.option.method) + (", by auto" if asked else "")}
            if model.fix
            else {}
        )
        rows = [
            _change(change)
            | {
                "section": titles[method]
                + (" (needs each person's group)" if method in NEED_GROUPS else "")
            }
            for method, remedy in model.remedies.items()
            for change in remedy.changes
            if method in titles
        ]
        return pd.DataFrame(
            rows, columns=["section", "label", "rate", "before", "after", "change"]
        ).astype("str")

    caption = (
        f"A fix adjusts the scores, and trains no model again. Before and after are each at "
        f"{words.point_title(audit.models[0], USUAL_POINT)}. A change may be chance unless it is "
        "called "
        "clear. gains.csv has the paired intervals."
    )
    is_partial = any(len(model.measures.raw_on_tested) for model in audit.models)
    notes = ["Both are on the pairs that lie within a fold."] if is_partial else []
    columns = [
        Column("before", "Before"),
        Column("after", "After"),
        *_text_columns(change="Change"),
    ]
    yield make_table(
        of_models(audit, changes),
        "Every group before and after.",
        caption,
        columns,
        stub="Group",
        across="rate",
        notes=notes,
    )
    if asked:
        yield from (fold_tables.summary_table(metrics, by_group=by) for by in (False, True))
        claims, evidence = fold_tables.verdict_tables(metrics)
        yield from (claims, evidence) if evidence.rows else ()
        yield from (
            block for blocks in fold_tables.closing_sections(metrics).values() for block in blocks
        )
        yield from (picture for model in audit.models for picture in curves(model, "reliability"))


def _answers(audit: Audit) -> Blocks:
    for question, sentences, models in questions.answers(audit):
        yield page.subheading(question.heading)
        yield from sentences
        yield question.table(of_models(audit, question.rows, models))
    for model in audit.models if audit.plan.settings.fmr else ():
        yield from curves(model, "det")


def _evidence(audit: Audit) -> Blocks:
    def suspects(model: ModelAudit) -> pd.DataFrame:
        rows = model.measures.suspects.head(ROWS_SHOWN)
        return rows.assign(label=list(map(words.couple, rows["name"], rows.other_name)))

    columns = [
        *_text_columns(error="Error", suspicion="May be"),
        Column("errors", "Errors", format=out_of("pairs")),
    ]
    columns.append(Column("share_of_errors", "% of all such errors", format=RATE))
    caption = "Likely mistakes in the labels come first. suspects.csv lists more."
    yield make_table(
        of_models(audit, suspects), "Who is behind the errors.", caption, columns, stub="Who"
    )

    def pairs(model: ModelAudit) -> pd.DataFrame:
        rows = images.shown_pairs(model.measures.worst_pairs).groupby("error").head(ROWS_SHOWN - 2)
        return rows.assign(label=rows.error)

    columns = [
        *_text_columns(image1="Image", image2="Other image"),
        Column("score", "Score", format=lambda row, key: f"{row[key]:.4g}"),
    ]
    yield make_table(
        of_models(audit, pairs),
        "The worst pairs.",
        "worst_pairs.csv lists more.",
        columns,
        stub="Error",
    )

    def problems(model: ModelAudit) -> pd.DataFrame:
        rows = model.measures.image_problems.groupby("problem").head(ROWS_SHOWN - 2)
        return rows.assign(label=rows.problem)

    caption = "image_problems.csv lists them all."
    yield make_table(
        of_models(audit, problems),
        "Images to look at.",
        caption,
        _text_columns(image="Image"),
        stub="Problem",
    )
    for model in audit.models:
        yield from _faces(audit, model)


def _faces(audit: Audit, model: ModelAudit) -> Blocks:
    measures = model.measures
    if measures.thumbnails.empty:
        return
    jpegs = {
        row.image: base64.b64encode(row.jpeg).decode() for row in measures.thumbnails.itertuples()
    }
    cards: dict[str, list[tuple[list[str], str]]] = {}
    for row in images.shown_pairs(measures.worst_pairs).itertuples():
        cards.setdefault(row.error, []).append(([row.image1, row.image2], f"Score {row.score:.4g}"))
    for row in images.shown_problems(measures.image_problems).itertuples():
        cards.setdefault(row.problem, []).append(([row.image], ""))
    for row in images.shown_members(measures.lookalikes).itertuples():
        cards.setdefault(f"look-alikes of {row.cluster}", []).append(([row.image], ""))
    for heading, shown in cards.items():
        yield page.subheading(f"{words.model_title(audit, model)}: {heading}")
        yield MACROS.faces(shown, jpegs)


def _tested(audit: Audit) -> Blocks:
    yield from words.once_if_common(audit, lambda model: [words.tested(model), *_mix(model)])

    def states(model: ModelAudit) -> pd.DataFrame:
        rows = pd.DataFrame(model.account.states).T
        return rows.assign(label=rows.index.str.capitalize())

    is_common = all(
        model.account.states == audit.models[0].account.states for model in audit.models
    )
    rows = states(audit.models[0]) if is_common else of_models(audit, states)
    columns = [
        Column(state, label, format=COUNT) for state, label in STATES.items() if rows[state].any()
    ]
    caption = "Each is in one state. Those in no group count only towards everyone."
    yield make_table(rows, "The account.", caption, columns, stub="Of")
    reviews = {tuple(review) for model in audit.models for review in model.account.reviews}
    rows = pd.DataFrame(sorted(reviews), columns=["label", "action", "into"])
    yield make_table(
        rows,
        "What your review changed.",
        "",
        _text_columns(action="Action", into="Into"),
        stub="Identity",
    )
    if bullets := warnings(audit):
        yield from (page.subheading(WARNINGS), *bullets)
    yield MACROS.scope(
        distinct(name for model in audit.models for name in model.account.attributes)
    )


def _mix(model: ModelAudit) -> Iterator[str]:
    shares = [
        f"{1 - mix.across - mix.unknown:.0%} by {attribute}"
        for attribute, mix in model.measures.impostor_mix.items()
    ]
    if shares:
        yield (
            f"A group's own rates use only pairs within it. Of the impostor pairs those are "
            f"{words.listing(shares, 6)}. People of one group tend to look more alike, so the "
            "overall FMR, and any threshold set from it, depends on this mix."
        )
