"""The tables of an audit's page. Each has the rows of every model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd

from faceparity.auditing import findings, images
from faceparity.auditing.audit import Audit, ModelAudit
from faceparity.auditing.measures import AUTO, SHIPPED
from faceparity.auditing.options import UNGROUPED
from faceparity.metrics.fairness import MEASURES
from faceparity.report import rendering as page
from faceparity.report.audit import words
from faceparity.report.rendering import COUNT, RATE, Column, Table, make_table, numbers, texts

MARKS = {"pass": "reproduced", "fail": "differs"}
MEASURE_TITLES = dict(zip(MEASURES, ("FDR", "Inequity", "GARBE", "WERM", "SER"), strict=True))
STATES = {"counted": "Counted", "no_group": "In no group", "failed": "Failed", "copy": "Copy"}
STATES |= {"repeat": "Repeat", "attack": "Attack", "excluded": "Not used", "total": "Total"}
NEED_GROUPS = ("oracle", "gst")
EXAMPLES = 3
IN_PERCENT = f"Rates are in percent, with 95% intervals. † marks a group with {words.TOO_SMALL}."
BOTH_RATES = numbers(RATE, fmr="FMR", fnmr="FNMR")


class Part(NamedTuple):
    """One model's part of a table. Each row has a `label`, and may have a `section`."""

    rows: pd.DataFrame
    title: str
    caption: str
    columns: Sequence[Column]
    stub: str = "Group"
    across: str = ""


def combined(
    audit: Audit, part_of: Callable[[ModelAudit], Part], models: Sequence[ModelAudit] = ()
) -> Table:
    """Rows that all the models have alike are there once, and others under the model's name."""
    parts = {model: part_of(model) for model in models or audit.models}
    rows, title, caption, columns, stub, across = next(iter(parts.values()))
    if len(parts) < len(audit.models) or not all(p.rows.equals(rows) for p in parts.values()):
        for model, part in parts.items():
            own = ", " + part.rows.section.astype("str") if "section" in part.rows else ""
            part.rows["section"] = words.model_title(audit, model) + own
        rows = pd.concat((part.rows for part in parts.values()), ignore_index=True)
    return make_table(rows, title, caption, columns, stub, across)


def _by_group(model: ModelAudit, rows: pd.DataFrame) -> pd.DataFrame:
    """With each group's label, and a flag on each rate that rests on too few people."""
    rows = rows.assign(label=list(map(words.group_label, rows.attribute, rows.group)))
    for people in rows.filter(like="_people"):
        is_large = findings.are_large(model.account, rows, people)
        rows[people.replace("_people", "_mark")] = is_large.map({True: "", False: "flagged"})
    return rows


def options(audit: Audit) -> Table:
    """A row for each model, and for each model with its fix."""
    rows = []
    for model in audit.models:
        for check in model.checks:
            row = {"label": words.model_title(audit, model), "outcome": check.outcome}
            row["method"] = words.method_title(check.option.method)
            row["threshold"] = words.number(check.option.threshold)
            for name, (attribute, group, rate) in check.worst.items():
                row[name] = words.with_interval(rate)
                row[name] += f" for {words.who(attribute, group)}" if attribute else ""
            rows.append(row | {"outcome_mark": MARKS.get(check.outcome, "")})
    columns = texts(method="Method", threshold="Threshold", fmr="Highest FMR")
    columns += texts(fnmr="Highest FNMR", outcome="Outcome")
    caption = (
        "The FMR is the share of pairs of different people that are wrongly accepted, and the FNMR "
        "the share of pairs of the same person that are wrongly rejected. Each is that of the "
        "worst group, with its 95% interval."
    )
    note = (
        "A fix is measured on people that it was not fitted on. Its threshold is shown on the "
        "model's own scale, and fitting it sets the one that it is used at."
    )
    notes = [note for model in audit.models if model.fix]
    return make_table(pd.DataFrame(rows), "The options.", caption, columns, "Model", notes=notes)


def failures(model: ModelAudit) -> Part:
    rows = model.groups_at(model.point).query("failed_comparisons > 0 or failures_to_acquire > 0")
    rows = rows.assign(lost=rows.failures_to_acquire.where(rows.images > 0))
    columns = numbers(page.out_of("images"), lost="Images")
    columns += numbers(COUNT, failed_comparisons="Comparisons")
    return Part(_by_group(model, rows), "What failed.", "", columns)


def clusters(model: ModelAudit) -> Part:
    rows = _by_group(model, model.harmed_clusters)
    caption = f"lookalikes.csv has their members, and groups.csv the other clusters. {IN_PERCENT}"
    columns = numbers(COUNT, people="People") + BOTH_RATES
    return Part(rows, "The clusters that fare worse.", caption, columns, "Cluster")


def fairness(model: ModelAudit) -> Part:
    """Without a clear gap it has no rows, as these measures then show only chance."""
    rows, method = model.measures.fairness, model.release.option.method
    has_gap = any(gap.is_clear for gaps in model.gaps.values() for gap in gaps)
    rows = rows[(rows.method == method) & (rows.operating_point == model.point) & has_gap]
    rows = rows.rename(columns={"low": "value_low", "high": "value_high", "attribute": "label"})
    rows = rows.assign(measure=rows.measure.map(MEASURE_TITLES))
    caption = (
        "With 95% intervals. Equal groups give 1 for FDR, inequity, WERM and SER, and 0 for GARBE. "
        "Chance alone moves every measure away from that, most where a group has few errors."
    )
    columns = numbers(page.interval(lambda x: f"{x:.3f}" if x < 1 else words.times(x)), value="")
    return Part(rows, "Fairness in one number.", caption, columns, "Attribute", across="measure")


def checks(model: ModelAudit) -> Part:
    judged = []
    for j in model.release.judgements:
        note = words.joined(words.obstacle(j), j.hangs_on and f"That is {j.hangs_on}.")
        judged.append((words.subject(j), *words.value_and_limit(j), j.outcome, note))
    rows = pd.DataFrame(judged, columns=["label", "value", "limit", "outcome", "note"])
    rows["outcome_mark"] = rows.outcome.map(MARKS)
    columns = texts(value="Value, with 95% interval", limit="Limit", outcome="Outcome", note="Note")
    return Part(rows, "Every check.", "", columns, "Check")


def ungrouped(model: ModelAudit) -> Part:
    values = [
        (f"{attribute}: {UNGROUPED[kind]}", name.upper(), words.with_interval(rate))
        for (name, attribute), rates in model.rates.items()
        for kind, rate in rates.ungrouped.items()
    ]
    rows = pd.DataFrame(values, columns=["label", "rate", "value"])
    caption = "If they are clearly over a limit, nothing passes."
    return Part(rows, "The pairs in no group.", caption, texts(value=""), "Pairs", across="rate")


def changes(model: ModelAudit) -> Part:
    changed = []
    for method, remedy in model.remedies.items():
        title = words.method_title(method)
        if method == AUTO:
            if not model.fix:
                continue
            title = f"{words.method_title(model.fix.option.method)}, as auto chose"
        title += " (needs each person's group)" if method in NEED_GROUPS else ""
        for change in remedy.changes:
            word = "worse" if change.rise > 0 else "better"
            if not change.rise or (change.attribute, change.name) == ("", "fmr"):  # it was set so
                word = "the same"
            word = f"clearly {word}" if change.is_clear else word
            word = word if change.is_comparable else "too few people"
            label = words.group_label(change.attribute, change.group)
            rates = (words.share(rate.value) for rate in (change.before, change.after))
            changed.append((title, label, change.name.upper(), *rates, word))
    rows = pd.DataFrame(changed, columns=["section", "label", "rate", "before", "after", "change"])
    caption = (
        "A fix adjusts the scores, and trains no model again. Before and after are each at an "
        "overall FMR of 0.1%, and of a pair file's pairs they have those that lie within a fold. A "
        "change may be chance unless it is called clear. gains.csv has the paired intervals."
    )
    columns = numbers(before="Before", after="After") + texts(change="Change")
    return Part(rows, "Every group before and after.", caption, columns, across="rate")


def suspects(model: ModelAudit) -> Part:
    rows = model.measures.suspects.head(2 * EXAMPLES)
    rows = rows.assign(label=list(map(words.couple, rows["name"], rows.other_name)))
    caption = "Likely mistakes in the labels come first. suspects.csv lists more."
    columns = texts(error="Error", suspicion="May be")
    columns += numbers(page.out_of("pairs"), errors="Errors")
    columns += numbers(RATE, share_of_errors="% of all such errors")
    return Part(rows, "Who is behind the errors.", caption, columns, "Who")


def worst_pairs(model: ModelAudit) -> Part:
    rows = images.shown_pairs(model.measures.worst_pairs).rename(columns={"error": "label"})
    rows = rows.groupby("label").head(EXAMPLES)
    columns = texts(image1="Image", image2="Other image")
    columns += numbers(lambda row, key: f"{row[key]:.4g}", score="Score")
    return Part(rows, "The worst pairs.", "worst_pairs.csv lists more.", columns, "Error")


def image_problems(model: ModelAudit) -> Part:
    rows = model.measures.image_problems.rename(columns={"problem": "label"})
    rows, caption = rows.groupby("label").head(EXAMPLES), "image_problems.csv lists them all."
    return Part(rows, "Images to look at.", caption, texts(image="Image"), "Problem")


def account(model: ModelAudit) -> Part:
    rows = pd.DataFrame(model.account.states).T.reset_index(names="label")
    caption = "Each is in one state. Those in no group count only towards everyone."
    return Part(rows, "The account.", caption, numbers(COUNT, **STATES), "Of")


def reviews(model: ModelAudit) -> Part:
    rows = pd.DataFrame(model.account.reviews, columns=["label", "action", "into"])
    columns = texts(action="Action", into="Into")
    return Part(rows, "What your review changed.", "", columns, "Identity")


def calibrator(model: ModelAudit) -> Part:
    points = {"Raw scores": model.raw_point, "Calibrator": SHIPPED}
    both = [model.groups_at(point).assign(scores=name) for name, point in points.items()]
    rows = _by_group(model, pd.concat(both, ignore_index=True))
    return Part(rows, "Beside the raw scores.", IN_PERCENT, BOTH_RATES, across="scores")


def differences(model: ModelAudit) -> Part:
    titles = {run.model: run.model_title for run in model.plan.runs}
    rows = model.differences.rename(columns={k: f"value_{k}" for k in ("low", "high", "people")})
    rows = rows.assign(value=rows.difference, section="less " + rows.against.map(titles))
    rows = _by_group(model, rows.assign(metric=rows.metric.str.upper()))
    caption = (
        "Each has its own threshold for an overall FMR of 0.1%, on the pairs that both scored. "
        "Among many groups, about one difference in twenty looks clear by chance. comparison.csv "
        f"has every two models. {IN_PERCENT}"
    )
    signed = page.interval(lambda x: f"{round(100 * x, 4) + 0:+.3g}")
    columns = numbers(signed, value="Difference") + texts(clearly="Clearly")
    return Part(rows, "Each model less the first.", caption, columns, across="metric")


def quality(model: ModelAudit) -> Part:
    rows = model.at_raw_point(model.measures.quality)
    rows = _by_group(model, rows.assign(section=rows.quality, band=rows.band.str.capitalize()))
    caption = (
        "A pair has the lower quality of its two images, and each band holds about a third of the "
        "pairs. Bands are coarse, and a measure of quality can be biased itself, so this points to "
        f"a cause and does not prove one. {IN_PERCENT}"
    )
    return Part(rows, "Raw scores by quality.", caption, BOTH_RATES, across="band")


def searches(model: ModelAudit) -> Part:
    rows = _by_group(model, model.at_raw_point(model.measures.identification))
    caption = (
        "A false alarm is a search by someone who is not enrolled that returns anybody. A miss is "
        "a search by an enrolled person that does not return them. False alarms grow with the "
        "gallery and with a group's share of it, so the rates hold only for this gallery. "
    )
    columns = numbers(COUNT, enrolled="Enrolled")
    columns += numbers(RATE, fpir="False alarms (FPIR)", fnir="Misses (FNIR)")
    return Part(rows, "Searches, by the searcher's group.", caption + IN_PERCENT, columns)


def confused(model: ModelAudit) -> Part:
    rows = model.confused.assign(label=lambda r: r.attribute + ": " + r.group1 + " and " + r.group2)
    caption = "The FMR is in percent, with its 95% interval. cross_groups.csv has every two groups."
    columns = numbers(page.out_of("impostors"), false_matches="False matches") + BOTH_RATES[:1]
    return Part(rows, "The groups that are confused most.", caption, columns, "Groups")


def points(model: ModelAudit) -> Part:
    rows = model.at_targets.assign(label=lambda rows: rows.target.map(words.share))
    caption = "Rates are in percent, with 95% intervals."
    columns = numbers(lambda row, key: words.number(row[key]), threshold="Threshold") + BOTH_RATES
    return Part(rows, "Over everyone.", caption, columns, "Target FMR")
