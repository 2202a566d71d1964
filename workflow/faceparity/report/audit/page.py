"""A calibration study's report.html: the verdict and findings first, then the detail in folds."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import pandas as pd
from markupsafe import Markup

from faceparity.auditing.audit import Audit, ModelAudit
from faceparity.auditing.findings import AUTO, Change, Remedy, side_of_zero
from faceparity.auditing.measures import RATE_COLUMNS, RAW, SHIPPED
from faceparity.auditing.release import USUAL_POINT, Judgement
from faceparity.config.registry import method_entry
from faceparity.metrics.fairness import MEASURES
from faceparity.metrics.rates import RATES, Rate
from faceparity.report import fold_tables
from faceparity.report.audit import figures, questions, words
from faceparity.report.audit.questions import table_by_group
from faceparity.report.audit.words import WRONGLY, how_often, share, times
from faceparity.report.page import (
    Fact,
    bullets,
    kept_banner,
    link,
    paragraph,
    provenance_blocks,
    render_page,
    section_anchor,
    subheading,
    table_block,
    table_blocks,
)
from faceparity.report.tables import (
    COUNT,
    RATE,
    SYNTHETIC,
    Column,
    Table,
    distinct,
    interval,
    make_table,
    out_of,
)

REMEDY = "Would a method help?"
WARNINGS = "Warnings"
EVERY_CHECK = "Every check and finding"
EVERY_METHOD = "Every method, group by group"
LABELS = {
    "pass": "✓ PASS",
    "fail": "✗ FAIL",
    "undecided": "? UNDECIDED",
    "not judged": "NO VERDICT",
}
MARKS = {"pass": "reproduced", "fail": "differs"}
LOST_PAIRS = {"": "acquisitions or comparisons", "fmr": "impostor pairs", "fnmr": "genuine pairs"}
MEASURE_TITLES = dict(zip(MEASURES, ("FDR", "Inequity", "GARBE", "WERM", "SER"), strict=True))
NEED_GROUPS = ("oracle", "gst")
NOT_METHODS = {RAW: "Raw scores", SHIPPED: "Saved calibrator"}
REASONS_SHOWN = 3
SUSPECTS_SHOWN = 10
LEAD = Markup("<p><strong>{}</strong> {}</p>")


def audit_page(audit: Audit) -> str:
    models, metrics = audit.models, audit.metrics
    if len(audit.plan.runs) == 1:
        subject, opening, shown = models[0].run.title, _first_screen(models[0]), {}
    else:
        subject, opening = "several models", _each_model(audit)
        shown = {model.run.title: _first_screen(model) for model in models}
    short_answers, answers = _answers(audit)
    shown |= {
        REMEDY: _by_model(audit, _remedy),
        "Further answers": short_answers,
        "What was tested": _by_model(audit, lambda model: [bullets(words.tested(model))]),
        "What was not tested": _by_model(audit, lambda model: [bullets(words.not_tested(model))]),
        "What to do next": _by_model(audit, lambda model: [bullets(words.next_steps(model))]),
        WARNINGS: warnings(audit),
    }
    claims, evidence = fold_tables.verdict_tables(metrics)
    by_fold = [fold_tables.summary_table(metrics, by_group=by) for by in (False, True)]
    folded = {
        EVERY_METHOD: _by_model(audit, _every_method),
        EVERY_CHECK: _checks_and_findings(audit),
        "Groups": [block for model in models for block in _groups(model)],
        **answers,
        "Suspects": table_blocks(*map(_suspects_table, models)),
        "Fairness measures": table_blocks(*map(_fairness_table, models)),
        "Curves": [figure for model in models for figure in figures.figures(model)],
        "Gains": table_blocks(*(table for model in models for table in _gain_tables(model))),
        "By fold": table_blocks(*by_fold),
        "FairCal's claims": table_blocks(claims, evidence) if evidence.rows else [],
        **fold_tables.closing_sections(metrics),
        "Provenance": provenance(audit),
    }
    title = f"Face verification audit: {subject}"
    return render_page(title, banners(audit), shown | folded, folded=folded, opening=opening)


def banners(audit: Audit) -> list[str]:
    synthetic = SYNTHETIC if audit.metrics.is_synthetic else ""
    return distinct([*words.alarms(audit), synthetic, kept_banner(audit.provenance)])


def provenance(audit: Audit) -> list[Markup]:
    return provenance_blocks(audit.provenance, _facts(audit))


def in_brief(audit: Audit) -> list[Markup]:
    """For a paper's page: the checks, the findings, and the rates at the deciding point."""
    tables = (_group_table(model, model.point) for model in audit.models)
    return _checks_and_findings(audit) + table_blocks(*tables)


def warnings(audit: Audit) -> list[Markup]:
    sentences = []
    for model in audit.models:
        for sentence in (*words.data_warnings(model), *words.missed_targets(model)):
            sentences.append(words.prefix(model) + sentence)
    sentences += words.method_warnings(audit)
    return [bullets(distinct(sentences))] if sentences else []


def _checks_and_findings(audit: Audit) -> list[Markup]:
    def of_model(model: ModelAudit) -> Iterator[Markup]:
        yield paragraph(f"{words.verdict_line(model)} {words.auroc(model)}")
        yield from table_blocks(_checks_table(model))
        if standard := audit.plan.settings.standard:
            yield paragraph(words.STANDARDS[standard])
        if sentences := list(words.every_finding(model)):
            yield bullets(sentences)

    return [*map(paragraph, words.joint_verdict(audit)), *_by_model(audit, of_model)]


def _by_model(audit: Audit, blocks_of: Callable[[ModelAudit], Iterable[Markup]]) -> list[Markup]:
    return [block for model in audit.models for block in _named(model, blocks_of(model))]


def _named(model: ModelAudit, content: Iterable[Markup]) -> list[Markup]:
    """A model's blocks, under its name if there are several models."""
    content = list(content)
    is_named = content and len(model.plan.available_runs) > 1
    return [subheading(model.run.title), *content] if is_named else content


def _verdict_box(outcome: str, content: Iterable[Markup]) -> Markup:
    box = Markup('<div class="verdict {}"><p class="outcome"><strong>{}.</strong> {}</p>{}</div>')
    kind = "" if outcome == "not judged" else outcome
    return box.format(kind, LABELS[outcome], words.ADVICE[outcome], Markup().join(content))


def _not_judged(models: Iterable[ModelAudit]) -> list[Markup]:
    unjudged = distinct(map(words.not_judged, models))
    return [LEAD.format("Not judged:", f"{what}.") for what in unjudged]


def _first_screen(model: ModelAudit) -> list[Markup]:
    reasons = words.reasons(model)
    lines = [bullets(reasons[:REASONS_SHOWN])] if reasons else []
    lines += [paragraph(words.overall_rates(model)), *_not_judged([model])]
    if model.recommendation.method:
        more = link("See who gains and who pays.", section_anchor(REMEDY))
        lines.append(Markup("<p>{} {}</p>").format(words.advice(model).advice, more))

    small_print = list(words.small_print(model))
    if len(reasons) > REASONS_SHOWN:
        small_print.insert(0, link("There are more reasons.", section_anchor(EVERY_CHECK)))
    if count := len(list(words.data_warnings(model))):
        what = "the warning" if count == 1 else f"{count} warnings"
        small_print.append(link(f"Read {what} on the data.", section_anchor(WARNINGS)))
    lines.append(Markup('<p class="note">{}</p>').format(Markup(" ").join(small_print)))

    card = Markup("<p><strong>{0.title}</strong> {0.figures} <span>{0.certainty}</span></p>")
    findings = Markup().join(map(card.format, words.headlines(model)))
    return [
        _verdict_box(model.release.outcome, lines),
        Markup('<div class="findings">{}</div>').format(findings),
        figures.chart(model),
    ]


def _each_model(audit: Audit) -> list[Markup]:
    """The verdict on several models, with a row for each."""
    rows = pd.DataFrame(
        {
            "label": model.run.title,
            "outcome": model.release.outcome,
            "outcome_mark": MARKS.get(model.release.outcome),
            "outcome_link": section_anchor(model.run.title),
            "finding": words.headlines(model)[0].title,
            **{name: how_often(rate) for name, rate in model.whole.items()},
        }
        for model in audit.models
    )
    rates = {name: wrongly.capitalize() for name, wrongly in WRONGLY.items()}
    columns = _text_columns({"outcome": "Outcome", **rates, "finding": "Finding"})
    caption = "The rates are over everyone. Each outcome leads to the model's groups."
    table = make_table(rows, "Each model.", caption, columns, stub="Data set, model")
    lines = [*map(paragraph, words.joint_verdict(audit)), *_not_judged(audit.models)]
    return [_verdict_box(audit.outcome, lines), table_block(table)]


def _text_columns(labels: Mapping[str, str]) -> list[Column]:
    return [Column(key, label, numeric=False) for key, label in labels.items()]


def _answers(audit: Audit) -> tuple[list[Markup], dict[str, list[Markup]]]:
    """The short answers to the further questions, and a section for each."""
    short: list[Markup] = []
    sections: dict[str, list[Markup]] = {question.heading: [] for question in questions.QUESTIONS}
    for model in audit.models:
        firsts = []
        for question in questions.QUESTIONS:
            heading, sentences = question.heading, list(question.sentences(model))
            if sentences:
                firsts.append(LEAD.format(link(heading, section_anchor(heading)), sentences[0]))
                maps = figures.heat_maps(model) if heading == questions.CROSSED else []
                tables = table_blocks(*question.tables(model))
                sections[heading] += _named(model, [*map(paragraph, sentences), *maps, *tables])
        short += _named(model, firsts)
    return short, sections


def _remedy(model: ModelAudit) -> Iterator[Markup]:
    advice = words.advice(model)
    yield LEAD.format(advice.advice, advice.why)
    if model.recommendation.method:
        yield LEAD.format("Who pays.", advice.cost)
        yield table_block(_before_and_after(model, AUTO))
    if model.remedies:
        yield table_block(_remedies_table(model))
        yield Markup("<p>{} {} {}</p>").format(
            "A method adjusts the model's scores, without training the model again.",
            _how_compared(model),
            link("See every group before and after each method.", section_anchor(EVERY_METHOD)),
        )


def _every_method(model: ModelAudit) -> list[Markup]:
    tables = table_blocks(*(_before_and_after(model, method) for method in model.remedies))
    return [paragraph(_how_compared(model)), *tables] if tables else []


def _how_compared(model: ModelAudit) -> str:
    return (
        f"Before and after are each measured {words.at_point(model, USUAL_POINT)}, and a method is "
        "measured on people that it was not fitted on. A change may be chance unless it is called "
        "clear."
    )


def _count_and_share(rate: Rate) -> str:
    return f"{how_often(rate)} ({share(rate.value)})" if rate.errors else how_often(rate)


def _change(change: Change) -> dict[str, str | None]:
    """A row of the table of a method's changes."""
    word: str | None = "worse" if change.rise > 0 else "better" if change.rise else "the same"
    if not change.is_comparable:
        word = "too few people" if change.before.pairs == change.after.pairs else None
    return {
        "attribute": change.attribute,
        "group": change.group if change.attribute else "Everyone",
        "rate": WRONGLY[change.name].capitalize(),
        "before": _count_and_share(change.before),
        "after": _count_and_share(change.after),
        "change": f"clearly {word}" if change.is_clear else word,
        "change_mark": MARKS["fail" if change.rise > 0 else "pass"] if change.is_clear else "",
    }


def _before_and_after(model: ModelAudit, method: str) -> Table:
    remedy = model.remedies[method]
    columns = [Column("before", "Before"), Column("after", "After")]
    columns.append(Column("change", "Change", numeric=False))
    notes = [_pairs_note(model, remedy)]
    if method in NEED_GROUPS:
        notes.insert(0, "It must be told each person's group when it is used.")
    title = f"{words.prefix(model)}{method_entry(method).title}: every group before and after."
    rows = pd.DataFrame(map(_change, remedy.changes))
    return table_by_group(rows, title, "", columns, across="rate", notes=notes)


def _remedies_table(model: ModelAudit) -> Table:
    def rates(remedy: Remedy, when: str) -> dict[str, str | None]:
        accepted = [getattr(c, when) for c in remedy.of_large_groups if c.name == "fmr"]
        highest = max(accepted, key=lambda rate: rate.value, default=None)
        rejected = getattr(remedy.overall["fnmr"], when)
        return {"fmr": highest and _count_and_share(highest), "fnmr": _count_and_share(rejected)}

    rows = [rates(next(iter(model.remedies.values())), "before") | {"label": "No method"}]
    for method, remedy in model.remedies.items():
        label, cost = method_entry(method).title, words.who_pays(remedy)
        rows.append(rates(remedy, "after") | {"label": label, "cost": cost})
    columns = [
        Column("fmr", "Wrongly accepted, highest group"),
        Column("fnmr", "Wrongly rejected, everyone"),
        Column("cost", "Who pays", numeric=False),
    ]
    title = f"{words.prefix(model)}Every method that ran."
    notes = [_pairs_note(model, remedy) for remedy in model.remedies.values()]
    return make_table(pd.DataFrame(rows), title, "", columns, notes=notes)


def _pairs_note(model: ModelAudit, remedy: Remedy) -> str:
    after = sum(change.after.pairs for change in remedy.overall.values())
    every = sum(rate.pairs for rate in model.whole.values())
    if not remedy.is_on_same_pairs:
        return (
            f"Before and after are not on the same pairs: before has all {every:,}, and after "
            f"only the {after:,} that lie within a fold. So no change is judged."
        )
    if after < every:
        return f"Both are on the {after:,} of {every:,} pairs that lie within a fold."
    return ""


def _check(judgement: Judgement) -> dict[str, str | None]:
    """A row of the table of checks."""
    rate, extent = judgement.rate.upper(), "The highest" if judgement.attribute else "The overall"
    subject = {
        "max_ratio": "The ratio of the highest FMR to the lowest",
        "max_excess": f"The worst group's excess over the overall {rate}",
        "max_failed": f"{extent} share of failed {LOST_PAIRS[judgement.rate]}",
        "max_unknown": "The share of people with no group",
    }.get(judgement.kind, f"{extent} {rate}")
    show = times if judgement.kind == "max_ratio" else share
    has_interval = not math.isnan(judgement.low)
    ends = f" ({show(judgement.low)} to {show(judgement.high)})" if has_interval else ""

    note = words.cannot_decide(judgement) if judgement.reason else words.more_people([judgement])
    if judgement.unmeasured:
        note = words.joined(f"Left out, with {words.TOO_SMALL}: {judgement.unmeasured}.", note)
    elif judgement.outcome == "undecided" and has_interval and not note:
        note = "Even 1,000 times as many people might not decide it."
    return {
        "label": subject + (f" by {judgement.attribute}" if judgement.attribute else ""),
        "value": show(judgement.value) + ends,
        "limit": show(judgement.limit),
        "outcome": judgement.outcome,
        "outcome_mark": MARKS.get(judgement.outcome),
        "note": note or None,
    }


def _checks_table(model: ModelAudit) -> Table:
    columns = [Column("value", "Value, with 95% interval"), Column("limit", "Limit")]
    columns += _text_columns({"outcome": "Outcome", "note": "Note"})
    rows = pd.DataFrame(map(_check, model.release.judgements))
    return make_table(rows, "Every check.", "", columns, stub="Check")


def _groups(model: ModelAudit) -> list[Markup]:
    parts = [
        f"by {attribute}, {1 - mix.across - mix.unknown:.0%} are within a group, "
        f"{mix.across:.0%} across groups and {mix.unknown:.0%} unknown"
        for attribute, mix in model.measures.impostor_mix.items()
    ]
    mix = paragraph(
        f"Of the {model.whole['fmr'].pairs:,} impostor pairs, "
        f"{'; '.join(parts) or 'the groups are unknown'}. People of one group tend to look more "
        "alike, so the overall FMR, and any threshold set from it, depends on this mix. A "
        "group's own rates use only pairs within it."
    )
    return [*table_blocks(*(_group_table(model, point) for point in model.points)), mix]


def _group_table(model: ModelAudit, point: str) -> Table:
    """Each group's errors, rates and failures at one operating point."""
    rows = model.groups_at(point)
    rows = rows.assign(failures_to_acquire=rows.failures_to_acquire.where(rows.images > 0))
    columns = [Column("people", "People", format=COUNT)]
    for name, (pairs, errors) in RATE_COLUMNS.items():
        columns.append(Column(errors, "Errors", name.upper(), format=out_of(pairs)))
        columns.append(Column(name, "%, with 95% interval", name.upper(), format=RATE))
    columns.append(Column("failures_to_acquire", "To acquire", "Failures", format=out_of("images")))
    columns.append(Column("failed_comparisons", "To compare", "Failures", format=COUNT))
    is_distance = model.run.scoring.distance and point != SHIPPED
    bound = "distance of at most" if is_distance else "score of at least"
    rule = f"A pair matches at a {bound} {rows.threshold.iloc[0]:.6g}."
    if point in model.measures.unreachable:
        rule += " No threshold reaches that FMR, so this one is stricter."
    return table_by_group(rows, f"{model.run.title}, at {model.title_of(point)}.", rule, columns)


def _suspects_table(model: ModelAudit) -> Table:
    rows = model.measures.suspects.head(SUSPECTS_SHOWN)
    rows = rows.assign(label=list(map(words.couple, rows["name"], rows.other_name)))
    columns = _text_columns({"error": "Error", "suspicion": "May be"})
    columns.append(Column("errors", "Errors", format=out_of("pairs")))
    columns.append(Column("share_of_errors", "% of all such errors", format=RATE))
    title = f"{model.run.title}: who is behind the errors at {model.title_of(model.point)}."
    caption = "Likely mistakes in the labels come first. suspects.csv lists more."
    return make_table(rows, title, caption, columns, stub="Who")


def _method_title(method: str) -> str:
    return NOT_METHODS.get(method) or method_entry(method).title


def _side_by_side(rows: pd.DataFrame, keys: Sequence[str], names: Iterable[str]) -> pd.DataFrame:
    """A row for each method under each value of the `keys`, with the `value`s by their `names`."""
    wide: dict[tuple[str, ...], dict[str, dict[str, object]]] = {}
    for row, name in zip(rows.to_dict("records"), names, strict=True):
        section = wide.setdefault(tuple(row[key] for key in keys), {})
        cells = section.setdefault(row["method"], {key: row[key] for key in (*keys, "method")})
        cells |= {name: row["value"], f"{name}_low": row["low"], f"{name}_high": row["high"]}
        cells["label"] = _method_title(row["method"])
    return pd.DataFrame([cells for section in wide.values() for cells in section.values()])


def _fairness_table(model: ModelAudit) -> Table:
    fairness, groups, keys = model.measures.fairness, model.groups, ["attribute", "operating_point"]
    rows = _side_by_side(fairness, keys, fairness.measure)
    show = interval(lambda value: f"{value:.3f}" if value < 1 else f"{value:.3g}")
    columns = [Column(name, title, format=show) for name, title in MEASURE_TITLES.items()]
    for name, label in zip(RATES, ("FM", "FNM"), strict=True):
        pairs, errors = RATE_COLUMNS[name]
        columns.append(Column(errors, label, "Fewest in a group", format=COUNT))
        if len(rows):
            fewest = groups[groups[pairs] > 0].groupby([*keys, "method"])[errors].min()
            rows = rows.join(fewest, on=[*keys, "method"])
    sections = [
        f"By {r.attribute}, at {model.title_of(r.operating_point)}" for r in rows.itertuples()
    ]
    caption = (
        "With 95% intervals from the groups' own rates. Equal groups give 1 for FDR, "
        "inequity, WERM and SER, and 0 for GARBE. Chance alone moves every measure away from "
        "that, most where a group has few errors."
    )
    title = f"{model.run.title}: fairness measures."
    return make_table(rows.assign(section=sections), title, caption, columns)


def _gain_tables(model: ModelAudit) -> Iterator[Table]:
    caption = (
        "How many points lower each is, with a 95% interval from the same replicates for both. "
        "The gap is the groups' mean absolute deviation. ✓ is a clear gain and ✗ a clear loss."
    )
    show = interval(lambda value: f"{100 * value:+.2f}")
    for against, gains in model.measures.gains.groupby("against", sort=False):
        names = [f"FMR gap by {name}" if name else "FNMR" for name in gains.attribute]
        rows = _side_by_side(gains, ["operating_point"], names)
        added = {"section": "At " + rows.operating_point.map(model.title_of)}
        for name in distinct(names):
            sides = side_of_zero(rows[f"{name}_low"], rows[f"{name}_high"])
            added[f"{name}_mark"] = sides.map({1: "reproduced", -1: "differs"})
        rows = pd.concat([rows, pd.DataFrame(added)], axis=1)
        columns = [Column(name, name, format=show) for name in distinct(names)]
        title = f"{model.run.title}: gain over {_method_title(against).lower()}."
        yield make_table(rows, title, caption, columns)


def _facts(audit: Audit) -> Iterator[Fact]:
    for model in audit.models:
        section, origin = model.run.title, model.measures.origin
        yield from ((section, f"{name} (sha256)", digest) for name, digest in origin.sha256.items())
        if origin.weights_sha256:
            made_by = "embeddings" if model.run.kind in ("precomputed", "scores") else "weights"
            yield section, f"{made_by} (sha256)", origin.weights_sha256
        trained = {r.fit.method: r.notes.device for r in audit.metrics.main_results(model.run)}
        for step, device in (origin.devices | trained).items():
            if device:
                yield section, f"{step} ran on", device
