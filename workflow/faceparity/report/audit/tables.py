"""The tables of an audit's page. Each has the rows of every model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd

from faceparity.auditing import findings, images
from faceparity.auditing.audit import Audit, ModelAudit
from faceparity.auditing.measures import AUTO, SHIPPED
from faceparity.auditing.options import UNGROUPED
from faceparity.metrics.fairness import MEASURES
from faceparity.report.audit import words
from faceparity.report.rendering import (
    COUNT,
    RATE,
    Column,
    Format,
    Table,
    interval,
    make_table,
    out_of,
)

MARKS = {"pass": "reproduced", "fail": "differs"}
MEASURE_TITLES = dict(zip(MEASURES, ("FDR", "Inequity", "GARBE", "WERM", "SER"), strict=True))
STATES = {"counted": "Counted", "no_group": "In no group", "failed": "Failed", "copy": "Copy"}
STATES |= {"repeat": "Repeat", "attack": "Attack", "excluded": "Not used", "total": "Total"}
NEED_GROUPS = ("oracle", "gst")
EXAMPLES = 3
IN_PERCENT = f"Rates are in percent, with 95% intervals. † marks a group with {words.TOO_SMALL}."


class Layout(NamedTuple):
    rows: Callable[[ModelAudit], pd.DataFrame]
    """Each has a `label`, and may have a `section`."""
    stub: str
    columns: Sequence[Column]
    title: str
    caption: str = ""
    across: str = ""

    def of(self, audit: Audit, models: Sequence[ModelAudit] = ()) -> Table:
        """Rows that all the models have alike are there once, and others under the model's name."""
        models = models or audit.models
        parts = [self.rows(model) for model in models]
        if len(models) == len(audit.models) and all(part.equals(parts[0]) for part in parts):
            rows = parts[0]
        else:
            for model, part in zip(models, parts, strict=True):
                own = ", " + part.section.astype("str") if "section" in part else ""
                part["section"] = words.model_title(audit, model) + own
            rows = pd.concat(parts, ignore_index=True)
        return make_table(
            rows, self.title, self.caption, self.columns, stub=self.stub, across=self.across
        )


def _texts(**labels: str) -> list[Column]:
    return [Column(key, label, numeric=False) for key, label in labels.items()]


def _numbers(format: Format, **labels: str) -> list[Column]:
    return [Column(key, label, format=format) for key, label in labels.items()]


BOTH_RATES = _numbers(RATE, fmr="FMR", fnmr="FNMR")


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
    columns = _texts(method="Method", threshold="Threshold", fmr="Highest FMR")
    columns += _texts(fnmr="Highest FNMR", outcome="Outcome")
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
    return make_table(
        pd.DataFrame(rows), "The options.", caption, columns, stub="Model", notes=notes
    )


def _failures(model: ModelAudit) -> pd.DataFrame:
    rows = model.groups_at(model.point).query("failed_comparisons > 0 or failures_to_acquire > 0")
    return _by_group(model, rows.assign(lost=rows.failures_to_acquire.where(rows.images > 0)))


FAILURES = Layout(
    _failures,
    "Group",
    _numbers(out_of("images"), lost="Images") + _numbers(COUNT, failed_comparisons="Comparisons"),
    "What failed.",
)
CLUSTERS = Layout(
    lambda model: _by_group(model, model.harmed_clusters),
    "Cluster",
    _numbers(COUNT, people="People") + BOTH_RATES,
    "The clusters that fare worse.",
    f"lookalikes.csv has their members, and groups.csv the other clusters. {IN_PERCENT}",
)


def _fairness(model: ModelAudit) -> pd.DataFrame:
    """Without a clear gap, these measures show only chance."""
    rows, method = model.measures.fairness, model.release.option.method
    has_gap = any(gap.is_clear for gaps in model.gaps.values() for gap in gaps)
    rows = rows[(rows.method == method) & (rows.operating_point == model.point) & has_gap]
    rows = rows.rename(columns={"low": "value_low", "high": "value_high", "attribute": "label"})
    return rows.assign(measure=rows.measure.map(MEASURE_TITLES))


FAIRNESS = Layout(
    _fairness,
    "Attribute",
    _numbers(interval(lambda x: f"{x:.3f}" if x < 1 else words.times(x)), value=""),
    "Fairness in one number.",
    "With 95% intervals. Equal groups give 1 for FDR, inequity, WERM and SER, and 0 for GARBE. "
    "Chance alone moves every measure away from that, most where a group has few errors.",
    across="measure",
)


def _checks(model: ModelAudit) -> pd.DataFrame:
    rows = []
    for j in model.release.judgements:
        note = words.joined(words.obstacle(j), j.hangs_on and f"That is {j.hangs_on}.")
        rows.append((words.subject(j), *words.value_and_limit(j), j.outcome, note))
    table = pd.DataFrame(rows, columns=["label", "value", "limit", "outcome", "note"])
    return table.assign(outcome_mark=table.outcome.map(MARKS))


CHECKS = Layout(
    _checks,
    "Check",
    _texts(value="Value, with 95% interval", limit="Limit", outcome="Outcome", note="Note"),
    "Every check.",
)


def _ungrouped(model: ModelAudit) -> pd.DataFrame:
    rows = [
        (f"{attribute}: {UNGROUPED[kind]}", name.upper(), words.with_interval(rate))
        for (name, attribute), rates in model.rates.items()
        for kind, rate in rates.ungrouped.items()
    ]
    return pd.DataFrame(rows, columns=["label", "rate", "value"])


NO_GROUP = Layout(
    _ungrouped,
    "Pairs",
    _texts(value=""),
    "The pairs in no group.",
    "If they are clearly over a limit, nothing passes.",
    across="rate",
)


def _changes(model: ModelAudit) -> pd.DataFrame:
    rows = []
    for method, remedy in model.remedies.items():
        title = words.method_title(method)
        if method == AUTO and not model.fix:
            continue
        if method == AUTO and model.fix:
            title = f"{words.method_title(model.fix.option.method)}, as auto chose"
        title += " (needs each person's group)" if method in NEED_GROUPS else ""
        for change in remedy.changes:
            word = "worse" if change.rise > 0 else "better"
            if not change.rise or (change.attribute, change.name) == ("", "fmr"):  # it was set so
                word = "the same"
            word = f"clearly {word}" if change.is_clear else word
            label = words.group_label(change.attribute, change.group)
            rates = (words.share(rate.value) for rate in (change.before, change.after))
            word = word if change.is_comparable else "too few people"
            rows.append((title, label, change.name.upper(), *rates, word))
    return pd.DataFrame(rows, columns=["section", "label", "rate", "before", "after", "change"])


CHANGES = Layout(
    _changes,
    "Group",
    [Column("before", "Before"), Column("after", "After"), *_texts(change="Change")],
    "Every group before and after.",
    "A fix adjusts the scores, and trains no model again. Before and after are each at an overall "
    "FMR of 0.1%, and of a pair file's pairs they have those that lie within a fold. A change may "
    "be chance unless it is called clear. gains.csv has the paired intervals.",
    across="rate",
)


def _suspects(model: ModelAudit) -> pd.DataFrame:
    rows = model.measures.suspects.head(2 * EXAMPLES)
    return rows.assign(label=list(map(words.couple, rows["name"], rows.other_name)))


def _examples(rows: pd.DataFrame, kind: str) -> pd.DataFrame:
    return rows.groupby(kind).head(EXAMPLES).rename(columns={kind: "label"})


EVIDENCE = [
    Layout(
        _suspects,
        "Who",
        _texts(error="Error", suspicion="May be")
        + _numbers(out_of("pairs"), errors="Errors")
        + _numbers(RATE, share_of_errors="% of all such errors"),
        "Who is behind the errors.",
        "Likely mistakes in the labels come first. suspects.csv lists more.",
    ),
    Layout(
        lambda model: _examples(images.shown_pairs(model.measures.worst_pairs), "error"),
        "Error",
        _texts(image1="Image", image2="Other image")
        + _numbers(lambda row, key: f"{row[key]:.4g}", score="Score"),
        "The worst pairs.",
        "worst_pairs.csv lists more.",
    ),
    Layout(
        lambda model: _examples(model.measures.image_problems, "problem"),
        "Problem",
        _texts(image="Image"),
        "Images to look at.",
        "image_problems.csv lists them all.",
    ),
]
ACCOUNT = Layout(
    lambda model: pd.DataFrame(model.account.states).T.reset_index(names="label"),
    "Of",
    _numbers(COUNT, **STATES),
    "The account.",
    "Each is in one state. Those in no group count only towards everyone.",
)
REVIEWS = Layout(
    lambda model: pd.DataFrame(model.account.reviews, columns=["label", "action", "into"]),
    "Identity",
    _texts(action="Action", into="Into"),
    "What your review changed.",
)


def _beside_raw(model: ModelAudit) -> pd.DataFrame:
    points = {"Raw scores": model.raw_point, "Calibrator": SHIPPED}
    parts = [model.groups_at(point).assign(scores=name) for name, point in points.items()]
    return _by_group(model, pd.concat(parts, ignore_index=True))


def _differences(model: ModelAudit) -> pd.DataFrame:
    rows = model.differences.rename(columns={"low": "difference_low", "high": "difference_high"})
    rows = rows.assign(metric=rows.metric.str.upper(), section="less " + rows.against)
    return _by_group(model, rows.rename(columns={"people": "difference_people"}))


def _by_quality(model: ModelAudit) -> pd.DataFrame:
    rows = model.at_raw_point(model.measures.quality)
    return _by_group(model, rows.assign(section=rows.quality, band=rows.band.str.capitalize()))


CALIBRATOR = Layout(
    _beside_raw, "Group", BOTH_RATES, "Beside the raw scores.", IN_PERCENT, "scores"
)
DIFFERENCES = Layout(
    _differences,
    "Group",
    _numbers(interval(lambda x: f"{100 * x:+.3g}"), difference="Difference")
    + _texts(clearly="Clearly"),
    "Each model less the first.",
    "Each has its own threshold for an overall FMR of 0.1%, on the pairs that both scored. Among "
    "many groups, about one difference in twenty looks clear by chance. comparison.csv has every "
    f"two models. {IN_PERCENT}",
    across="metric",
)
QUALITY = Layout(
    _by_quality,
    "Group",
    BOTH_RATES,
    "Raw scores by quality.",
    "A pair has the lower quality of its two images, and each band holds about a third of the "
    "pairs. Bands are coarse, and a measure of quality can be biased itself, so this points to a "
    f"cause and does not prove one. {IN_PERCENT}",
    across="band",
)
SEARCHES = Layout(
    lambda model: _by_group(model, model.at_raw_point(model.measures.identification)),
    "Group",
    _numbers(COUNT, enrolled="Enrolled")
    + _numbers(RATE, fpir="False alarms (FPIR)", fnir="Misses (FNIR)"),
    "Searches, by the searcher's group.",
    "A false alarm is a search by someone who is not enrolled that returns anybody. A miss is a "
    "search by an enrolled person that does not return them. False alarms grow with the gallery "
    f"and with a group's share of it, so the rates hold only for this gallery. {IN_PERCENT}",
)
CONFUSED = Layout(
    lambda model: model.confused.assign(
        label=lambda r: r.attribute + ": " + r.group1 + " and " + r.group2
    ),
    "Groups",
    _numbers(out_of("impostors"), false_matches="False matches") + BOTH_RATES[:1],
    "The groups that are confused most.",
    "The FMR is in percent, with its 95% interval. cross_groups.csv has every two groups.",
)
POINTS = Layout(
    lambda model: model.at_targets.assign(label=lambda rows: rows.target.map(words.share)),
    "Target FMR",
    _numbers(lambda row, key: words.number(row[key]), threshold="Threshold") + BOTH_RATES,
    "Over everyone.",
    "Rates are in percent, with 95% intervals.",
)
