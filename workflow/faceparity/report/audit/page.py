"""A calibration study's report.html: the verdict and findings first, then the detail in folds."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from faceparity.auditing.audit import Audit, ModelAudit
from faceparity.auditing.findings import Change, Remedy, side_of_zero
from faceparity.auditing.measures import RATE_COLUMNS, RAW, SHIPPED
from faceparity.auditing.release import USUAL_POINT
from faceparity.config.registry import method_entry
from faceparity.metrics.fairness import MEASURES
from faceparity.metrics.rates import RATES, Rate
from faceparity.report import fold_tables, style
from faceparity.report import rendering as page
from faceparity.report import rendering as tables
from faceparity.report.audit import questions, words
from faceparity.report.audit.questions import table_by_group
from faceparity.report.rendering import COUNT, RATE, Column, Table, distinct, make_table, out_of

REMEDY = "Would a method help?"
WARNINGS = "Warnings"
EVERY_CHECK = "Every check and finding"
EVERY_METHOD = "Every method, group by group"
MARKS = {"pass": "reproduced", "fail": "differs"}
MEASURE_TITLES = dict(zip(MEASURES, ("FDR", "Inequity", "GARBE", "WERM", "SER"), strict=True))
ERRORS = {name: wrongly.capitalize() for name, wrongly in words.WRONGLY.items()}
NEED_GROUPS = ("oracle", "gst")
NOT_METHODS = {RAW: "Raw scores", SHIPPED: "Saved calibrator"}
SUSPECTS_SHOWN = 10
MOST_TICKS = 4
FEW_GROUPS = 8
"""With more, the chart has those that matter most first, so that the first screen has them."""
CONCERN = ("small", "", "pass", "undecided", "fail")
MOST_ATTRIBUTES = 4
"""A picture takes about as long as measuring an attribute does, so only some get one."""
MOST_CURVES = 16
MOST_IN_HEAT_MAP = 12
MACROS: Any = tables.TEMPLATES.get_template("audit.html").make_module(
    {
        "words": words,
        "usual_point": USUAL_POINT,
        "warnings": page.section_anchor(WARNINGS),
        "remedy": page.section_anchor(REMEDY),
        "every_check": page.section_anchor(EVERY_CHECK),
        "every_method": page.section_anchor(EVERY_METHOD),
        "anchor": page.section_anchor,
    }
)

Blocks = Iterable[str | Table]
"""Markup, tables, and paragraphs of plain text."""


def audit_page(audit: Audit) -> str:
    metrics = audit.metrics
    screens = {model.run.title: _first_screen(model) for model in audit.models}
    if len(audit.plan.runs) == 1:
        subject, opening = screens.popitem()
    else:
        subject, opening = "several models", _each_model(audit)
    sections = _of_every_model(audit, _sections)
    opened = (REMEDY, "Further answers", "What was tested", "What to do next")
    shown = {heading: sections.pop(heading) for heading in opened} | {WARNINGS: warnings(audit)}
    claims, evidence = fold_tables.verdict_tables(metrics)
    by_fold = [fold_tables.summary_table(metrics, by_group=by) for by in (False, True)]
    folded = sections | {
        "By fold": page.table_blocks(*by_fold),
        "FairCal's claims": page.table_blocks(claims, evidence) if evidence.rows else [],
        **fold_tables.closing_sections(metrics),
        "Provenance": provenance(audit),
    }
    title = f"Face verification audit: {subject}"
    return page.render_page(
        title, banners(audit), screens | shown | folded, folded=folded, opening=opening
    )


def banners(audit: Audit) -> list[str]:
    synthetic = tables.SYNTHETIC if audit.metrics.is_synthetic else ""
    return distinct([*words.alarms(audit), synthetic, page.kept_banner(audit.provenance)])


def warnings(audit: Audit) -> list[Markup]:
    sentences = words.data_warnings(audit) + words.method_warnings(audit)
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
    """For a paper's page: the checks, the findings, and the rates at the deciding point."""
    brief = _of_every_model(audit, lambda m: {"": [*_checks(m), _group_table(m, m.point)]})
    return [*map(page.paragraph, words.joint_verdict(audit)), *brief.get("", [])]


def _of_every_model(
    audit: Audit, sections_of: Callable[[ModelAudit], Mapping[str, Blocks]]
) -> dict[str, list[Markup]]:
    """Each section with every model's blocks, under its name if there are several."""
    sections: dict[str, list[Markup]] = {}
    for model in audit.models:
        for heading, content in sections_of(model).items():
            blocks = [_block(x) for x in content if not isinstance(x, Table) or x.rows]
            if blocks and len(audit.plan.runs) > 1:
                blocks.insert(0, page.subheading(model.run.title))
            sections.setdefault(heading, []).extend(blocks)
    return sections


def _block(content: str | Table) -> Markup:
    if isinstance(content, Table):
        return page.table_block(content)
    return content if isinstance(content, Markup) else page.paragraph(content)


def _sections(model: ModelAudit) -> dict[str, Blocks]:
    answers = {heading: list(answer(model)) for heading, answer in questions.QUESTIONS.items()}
    if answers[questions.CROSSED]:
        answers[questions.CROSSED][1:1] = _heat_maps(model)
    return {
        REMEDY: [MACROS.recommendation(model), *_remedies_table(model)],
        "Further answers": [MACROS.short_answers(answers)],
        "What was tested": [MACROS.scope(model)],
        "What to do next": [page.bullets(words.next_steps(model))],
        EVERY_METHOD: [_before_and_after(model, method) for method in model.remedies],
        EVERY_CHECK: _checks(model),
        "Groups": [*(_group_table(model, point) for point in model.points), MACROS.mix(model)],
        **answers,
        "Suspects": [_suspects_table(model)],
        "Fairness measures": [_fairness_table(model)],
        "Curves": _curves(model),
        "Gains": _gain_tables(model),
    }


def _first_screen(model: ModelAudit) -> list[Markup]:
    return [MACROS.verdict_and_findings(model), _chart(model)]


def _each_model(audit: Audit) -> list[Markup]:
    """The verdict on several models, with a row for each."""
    rows = pd.DataFrame(
        {
            "label": model.run.title,
            "outcome": model.release.outcome,
            "outcome_mark": MARKS.get(model.release.outcome),
            "outcome_link": page.section_anchor(model.run.title),
            "finding": words.headlines(model)[0].title,
            **{name: words.how_often(rate) for name, rate in model.whole.items()},
        }
        for model in audit.models
    )
    columns = _text_columns(outcome="Outcome", **ERRORS, finding="Finding")
    caption = "The rates are over everyone. Each outcome leads to the model's groups."
    table = make_table(rows, "Each model.", caption, columns, stub="Data set, model")
    lines = distinct([*words.joint_verdict(audit), *map(words.not_judged, audit.models)])
    return [MACROS.joint_verdict(audit.outcome, lines), page.table_block(table)]


def _text_columns(**labels: str) -> list[Column]:
    return [Column(key, label, numeric=False) for key, label in labels.items()]


def _checks(model: ModelAudit) -> Iterator[str | Table]:
    yield f"{words.verdict_line(model)} {words.auroc(model)}"
    judgements = model.release.judgements
    rows = pd.DataFrame(map(words.check_in_words, judgements))
    rows["outcome"] = [judgement.outcome for judgement in judgements]
    rows["outcome_mark"] = rows.outcome.map(MARKS)
    columns = [Column("value", "Value, with 95% interval"), Column("limit", "Limit")]
    columns += _text_columns(outcome="Outcome", note="Note")
    yield make_table(rows, "Every check.", "", columns, stub="Check", label="subject")
    yield MACROS.every_finding(model)


def _count_and_share(rate: Rate) -> str:
    return words.how_often(rate) + (f" ({words.share(rate.value)})" if rate.errors else "")


def _change(change: Change) -> dict[str, str | None]:
    """A row of the table of a method's changes."""
    word: str | None = "worse" if change.rise > 0 else "better" if change.rise else "the same"
    if not change.is_comparable:
        word = "too few people" if change.before.pairs == change.after.pairs else None
    return {
        "attribute": change.attribute,
        "group": change.group if change.attribute else "Everyone",
        "rate": ERRORS[change.name],
        "before": _count_and_share(change.before),
        "after": _count_and_share(change.after),
        "change": f"clearly {word}" if change.is_clear else word,
        "change_mark": MARKS["fail" if change.rise > 0 else "pass"] if change.is_clear else "",
    }


def _before_and_after(model: ModelAudit, method: str) -> Table:
    remedy = model.remedies[method]
    columns = [
        Column("before", "Before"),
        Column("after", "After"),
        *_text_columns(change="Change"),
    ]
    notes = [_pairs_note(model, remedy)]
    if method in NEED_GROUPS:
        notes.insert(0, "It must be told each person's group when it is used.")
    title = f"{method_entry(method).title}: every group before and after."
    rows = pd.DataFrame(map(_change, remedy.changes))
    return table_by_group(rows, title, "", columns, across="rate", notes=notes)


def _remedies_table(model: ModelAudit) -> Iterator[Table]:
    def rates(remedy: Remedy, when: str) -> dict[str, str | None]:
        accepted = [getattr(c, when) for c in remedy.of_large_groups if c.name == "fmr"]
        highest = max(accepted, key=lambda rate: rate.value, default=None)
        rejected = getattr(remedy.overall["fnmr"], when)
        return {"fmr": highest and _count_and_share(highest), "fnmr": _count_and_share(rejected)}

    if not model.remedies:
        return
    rows = [rates(next(iter(model.remedies.values())), "before") | {"label": "No method"}]
    for method, remedy in model.remedies.items():
        label, cost = method_entry(method).title, words.who_pays(remedy)
        rows.append(rates(remedy, "after") | {"label": label, "cost": cost})
    columns = [
        Column("fmr", "Wrongly accepted, highest group"),
        Column("fnmr", "Wrongly rejected, everyone"),
        Column("cost", "Who pays", numeric=False),
    ]
    notes = [_pairs_note(model, remedy) for remedy in model.remedies.values()]
    yield make_table(pd.DataFrame(rows), "Every method that ran.", "", columns, notes=notes)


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
    return table_by_group(rows, f"At {model.title_of(point)}.", rule, columns)


def _suspects_table(model: ModelAudit) -> Table:
    rows = model.measures.suspects.head(SUSPECTS_SHOWN)
    rows = rows.assign(label=list(map(words.couple, rows["name"], rows.other_name)))
    columns = _text_columns(error="Error", suspicion="May be")
    columns.append(Column("errors", "Errors", format=out_of("pairs")))
    columns.append(Column("share_of_errors", "% of all such errors", format=RATE))
    title = f"Who is behind the errors at {model.title_of(model.point)}."
    caption = "Likely mistakes in the labels come first. suspects.csv lists more."
    return make_table(rows, title, caption, columns, stub="Who")


def _method_title(method: str) -> str:
    return NOT_METHODS.get(method) or method_entry(method).title


def _by_method(rows: pd.DataFrame, title: str, caption: str, show: Callable[[float], str]) -> Table:
    """In each `section`, a row for each `method`, with its `value`s side by side by `measure`."""
    rows = rows.rename(columns={"low": "value_low", "high": "value_high"})
    rows = rows.assign(label=rows.method.map(_method_title), place=rows.section.factorize()[0])
    columns = [Column("value", "", format=tables.interval(show))]
    rows = rows.sort_values("place", kind="stable")
    return make_table(rows, title, caption, columns, across="measure")


def _fairness_table(model: ModelAudit) -> Table:
    fairness, groups = model.measures.fairness, model.groups
    keys = ["attribute", "operating_point", "method"]
    parts = [fairness.assign(measure=fairness.measure.map(MEASURE_TITLES))]
    for name, (pairs, errors) in RATE_COLUMNS.items():
        fewest = groups[groups[pairs] > 0].groupby(keys)[errors].min().map("{:,}".format)
        counts = fairness[keys].drop_duplicates().join(fewest.rename("value"), on=keys)
        parts.append(counts.assign(measure=f"Fewest {words.WRONGLY[name]} in a group"))
    rows = pd.concat(parts)
    rows["section"] = [
        f"By {row.attribute}, at {model.title_of(row.operating_point)}" for row in rows.itertuples()
    ]
    caption = (
        "With 95% intervals from the groups' own rates. Equal groups give 1 for FDR, "
        "inequity, WERM and SER, and 0 for GARBE. Chance alone moves every measure away from "
        "that, most where a group has few errors."
    )
    return _by_method(rows, "Fairness.", caption, lambda x: f"{x:.3f}" if x < 1 else f"{x:.3g}")


def _gain_tables(model: ModelAudit) -> Iterator[Table]:
    caption = (
        "How many points lower each is, with a 95% interval from the same replicates for both. "
        "The gap is the groups' mean absolute deviation. ✓ is a clear gain and ✗ a clear loss."
    )
    for against, gains in model.measures.gains.groupby("against", sort=False):
        rows = gains.assign(
            section="At " + gains.operating_point.map(model.title_of),
            measure=[f"FMR gap by {name}" if name else "FNMR" for name in gains.attribute],
            value_mark=side_of_zero(gains.low, gains.high).map({1: "reproduced", -1: "differs"}),
        )
        title = f"Gain over {_method_title(against).lower()}."
        yield _by_method(rows, title, caption, lambda value: f"{100 * value:+.2f}")


class Bar(NamedTuple):
    rate: Rate
    standing: str
    """One of `CONCERN`."""
    gap_limit: float


class Panel:
    """The chart's column for one rate, on a logarithmic scale between two powers of ten."""

    def __init__(self, model: ModelAudit, name: str) -> None:
        self.name = name
        self.limit = model.release.limits.get(f"max_{name}")
        self.cells: dict[tuple[str, str], Bar] = {}
        ends = [self.limit or 0]
        for attribute in ("", *model.account.attributes):
            rates = model.rates[name, attribute]
            standings = model.release.standings.get((name, attribute), {})
            gap_limit = model.release.gap_limit(rates)
            for group, rate in rates.groups.items():
                standing = standings.get(group, "") if group in rates.large else "small"
                self.cells[attribute, group] = Bar(rate, standing, gap_limit)
                ends += [rate.value, rate.interval()[1], gap_limit]
        powers = [math.log10(min(end, 1)) for end in ends if end > 0] or [0]
        self.first = math.floor(min(powers) - 0.15)
        self.last = min(math.ceil(max(powers) + 0.01), 0)

    def place(self, rate: float) -> float:
        """In percent of the width. What lies beyond an end, as zero does, is drawn at that end."""
        power = min(max(math.log10(rate), self.first), self.last) if rate > 0 else self.first
        return round(100 * (power - self.first) / (self.last - self.first), 1)

    def ticks(self) -> list[tuple[float, str]]:
        step = math.ceil((self.last - self.first) / (MOST_TICKS - 1))
        rates = [10.0**power for power in range(self.last, self.first - 1, -step)]
        return [(self.place(rate), words.one_in(rate)) for rate in reversed(rates)]


def _chart(model: ModelAudit) -> Markup:
    """Each group's two rates, with their intervals and the limits.

    It is HTML, not a picture, so that its text can be read at any width and by a screen reader.
    """
    panels = [Panel(model, name) for name in RATES]

    def concern(row: tuple[str, str]) -> tuple[int, float]:
        fmr = panels[0].cells[row].rate
        rank = max(CONCERN.index(panel.cells[row].standing) for panel in panels)
        return rank, fmr.value if fmr.errors else 0

    rows = []
    for attribute in ("", *model.account.attributes):
        groups = [(attribute, group) for group in model.rates["fmr", attribute].groups]
        rows += sorted(groups, key=concern, reverse=True) if len(groups) > FEW_GROUPS else groups
    template = tables.TEMPLATES.get_template("chart.html")
    return Markup(template.render(model=model, panels=panels, rows=rows, words=words))


def drawn_attributes(model: ModelAudit) -> list[str]:
    """The main attribute and those with the surest gaps, in the user's order."""
    attributes = model.account.attributes
    gaps = sorted((gap for each in model.gaps.values() for gap in each), key=lambda g: -g.at_least)
    ranked = distinct([*attributes[:1], *(gap.rates.attribute for gap in gaps), *attributes])
    return sorted(ranked[:MOST_ATTRIBUTES], key=attributes.index)


def _not_drawn(model: ModelAudit) -> Iterator[Markup]:
    if len(model.account.attributes) > MOST_ATTRIBUTES:
        yield page.paragraph(
            f"Only the first attribute and those with the surest gaps are drawn: "
            f"{', '.join(drawn_attributes(model))}. The tables have all."
        )


def _curves(model: ModelAudit) -> Iterator[Markup]:
    """The groups' DET curves, scores and reliability, by attribute."""
    yield from _not_drawn(model)
    rates, all_curves = model.groups_at(model.point), model.measures.curves
    for attribute in drawn_attributes(model) or [""]:
        rows = rates[rates.attribute == attribute]
        groups = sorted(rows.nlargest(MOST_CURVES, "impostors").group)
        if not groups:
            continue
        curves = all_curves[all_curves.attribute == attribute]
        title = f"By {attribute}." if attribute else "Everyone."
        caption = (
            "DET curves, and the distributions of impostor and genuine scores with the threshold."
        )
        if len(rows) > MOST_CURVES:
            caption += f" Only the {MOST_CURVES} largest groups are drawn."
        yield page.picture(style.as_png(_errors_and_scores(model, curves, groups)), title, caption)

        reliability = curves[curves.curve == "reliability"]
        if len(reliability):
            caption = (
                "Reliability on held-out pairs, in bins of ten or more. A calibrated group follows "
                "the diagonal."
            )
            yield page.picture(style.as_png(_reliability(reliability, groups)), title, caption)


def _lines(axes: Axes, curves: pd.DataFrame, groups: list[str], **look: Any) -> None:
    for group, line in zip(groups, style.line_styles(), strict=False):
        points = curves[curves.group == group]
        axes.plot(points.x, points.y, label=group, **line | look)


def _errors_and_scores(model: ModelAudit, curves: pd.DataFrame, groups: list[str]) -> Figure:
    figure, (det, scores) = style.panels(2, 2, 2.3)
    errors = curves[(curves.curve == "det") & (curves.x > 0) & (curves.y > 0)]
    _lines(det, errors, groups)
    det.set(xlabel="FMR", ylabel="FNMR")
    if len(errors):
        det.set(xscale="log", yscale="log")
        for axis in (det.xaxis, det.yaxis):
            axis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
            axis.set_minor_formatter("")

    is_distance = model.run.scoring.distance
    for kind in ("impostor", "genuine"):
        density = curves[curves.curve == kind]
        _lines(scores, density.assign(x=-density.x) if is_distance else density, groups)
    threshold = model.groups_at(model.raw_point).threshold.iloc[0]
    scores.axvline(threshold, color="black", linewidth=0.8)
    scores.set(xlabel="Distance" if is_distance else "Score", ylabel="Density")
    style.legend_below(figure, 4)
    return figure


def _reliability(curves: pd.DataFrame, groups: list[str]) -> Figure:
    methods = curves.groupby("method", sort=False)
    figure, panels = style.panels(len(methods), 4 if len(methods) > 3 else 3, 1.9, sharey=True)
    for axes, (method, points) in zip(panels, methods, strict=True):
        axes.plot([0, 1], [0, 1], color="0.7", linewidth=0.8)
        _lines(axes, points, groups, marker=".", markersize=3)
        axes.set(title=method_entry(method).title, xlabel="Stated probability", box_aspect=1)
    panels[0].set_ylabel("Share of genuine pairs")
    style.legend_below(figure, 4)
    return figure


def _heat_maps(model: ModelAudit) -> Iterator[Markup]:
    """The FMR between each two groups, by attribute."""
    yield from _not_drawn(model)
    couples = questions.between_groups(model)
    for attribute in [attribute for attribute in drawn_attributes(model) if attribute in couples]:
        rows, census = couples[attribute], model.rates["fmr", attribute].census
        groups = sorted(sorted(census, key=lambda group: -census[group].people)[:MOST_IN_HEAT_MAP])
        grid = pd.DataFrame(math.nan, groups, groups)
        grid = grid.rename_axis(index="The other's group", columns="One person's group")
        texts = pd.DataFrame("", groups, groups)
        for row in rows[rows.group1.isin(groups) & rows.group2.isin(groups)].itertuples():
            for cell in ((row.group1, row.group2), (row.group2, row.group1)):
                grid.loc[cell] = 100 * row.fmr if row.is_large else math.nan
                texts.loc[cell] = f"{100 * row.fmr:.2g}" + ("" if row.is_large else "†")
        figure = style.heat_maps({"": grid}, "FMR (%)", texts={"": texts}, low=0)
        finding = questions.most_mistaken(attribute, rows)
        figure.set_label(f"A heat map of the FMR between groups. {finding}")
        caption = "The FMR in percent. An empty cell has no pairs, and † marks a small group."
        if len(census) > len(groups):
            caption += f" Only the {len(groups)} largest groups are drawn."
        yield style.figure_block(figure, f"By {attribute}.", caption)
