"""The tables of a study's metrics by fold and of its fits, for any calibration study's page."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from markupsafe import Markup

from faceparity.auditing.folds import ACCURACY, CLAIMS, KEYS, RULE, FoldMetrics, Value
from faceparity.config.studies import Run
from faceparity.metrics.predictions import POOLED
from faceparity.report.rendering import (
    COUNT,
    Column,
    Record,
    Table,
    make_table,
    out_of,
    percent,
    table_blocks,
)

GLOBAL = (*ACCURACY, "accuracy", "achieved_fpr@0.001", "achieved_fpr@0.01")
BY_GROUP = (
    *("ks_mean", "ks_aad", "ece_mean", "brier_mean"),
    *("fpr@0.01_aad", "fpr@0.001_aad", "fnr@0.01_aad", "fnr@0.001_aad"),
)
HEADLINES = (*ACCURACY, "ks_mean", "fpr@0.01_aad", "fpr@0.001_aad")
STATISTICS = {"mean": "Mean", "aad": "AAD", "mad": "MAD", "std": "STD"}
MEASURES = {"auroc": "AUROC", "accuracy": "Accuracy", "ks": "KS", "ece": "ECE", "brier": "Brier"}
VERDICT_MARKS = {"supported": "reproduced", "contradicted": "differs"}
LIBRARIES = {"betacal": "betacal", "pycave": "PyCave"}
FITS = {"fitted": "Ordinary", "separable": "Separable", "global": "Global", "sentinel": "Sentinel"}


def closing_sections(metrics: FoldMetrics) -> dict[str, list[Markup]]:
    """The sections that every calibration study's page has before its provenance."""
    return {
        "Seeds": table_blocks(seeds_table(metrics)),
        "Protocols": table_blocks(*protocol_tables(metrics)),
        "Dropped images": table_blocks(losses_table(metrics)),
        "Fits": table_blocks(fits_table(metrics)),
    }


def metric_title(metric: str) -> str:
    """A metric's heading, such as `FPR at 1%, AAD` for `fpr@0.01_aad`."""
    measure, _, statistic = metric.removeprefix("achieved_").partition("_")
    name, _, target = measure.partition("@")
    title = MEASURES.get(name, name.upper())
    if target:
        joint = "achieved for" if metric.startswith("achieved_") else "at"
        title += f" {joint} {percent(float(target))}" + (" FPR" if name == "tpr" else "")
    return f"{title}, {STATISTICS[statistic].replace('Mean', 'mean')}" if statistic else title


def coverage_note(metrics: FoldMetrics, run: Run, attribute: str, metric: str, value: Value) -> str:
    """A note if a value rests on fewer folds or groups than the run has, or else ""."""
    if not run.available or not (attribute or value.folds):
        return ""
    account = metrics.measures[run.key].account
    counts = account.groups
    groups = sum(counts.values()) if attribute == POOLED else counts.get(attribute, 0)
    if value.folds == account.folds and (value.groups or 0) == groups:
        return ""
    used = f"{value.folds} of {account.folds} folds"
    if attribute and value.folds:
        used += f" and, in the thinnest, {value.groups} of {groups} groups"
    over = f" by {attribute}" if attribute else ""
    return f"{run.title}: {metric.partition('_')[0]}{over} uses {used}, for lack of pairs."


def summary_table(metrics: FoldMetrics, *, by_group: bool) -> Table:
    """Each method's fairness under each attribute, or else its accuracy."""
    names = BY_GROUP if by_group else GLOBAL
    rows, notes = [], []
    for run in metrics.plan.available_runs:
        for attribute in metrics.measures[run.key].account.attributes if by_group else [""]:
            section = run.title + (f", by {attribute}" if attribute else "")
            for method, title in _methods_that_ran(metrics, run):
                row: dict[str, Any] = {"section": section, "label": title}
                for name in names:
                    value = metrics.value(run, method, name, attribute)
                    row |= {name: value.mean, f"{name}_sd": value.sd}
                    notes.append(coverage_note(metrics, run, attribute, name, value))
                rows.append(row)
    caption = "In percent, mean ± standard deviation over folds. "
    if by_group:
        caption += "Lower is better. AAD is the groups' mean absolute deviation from their mean."
    else:
        caption += "The last two columns are the rates that the thresholds gave on the test folds."
    title = "Fairness." if by_group else "Accuracy."
    columns = [Column(name, metric_title(name)) for name in names]
    return make_table(pd.DataFrame(rows), title, caption, columns, notes=notes)


def verdicts_by_run(metrics: FoldMetrics) -> pd.DataFrame:
    """A row for each of the plan's runs, with its `label`, and each claim's verdict and mark."""
    verdicts = metrics.verdicts.groupby(["dataset", "model", "claim"]).verdict.first().unstack()
    verdicts = verdicts.loc[[run.key for run in metrics.plan.runs]]
    marks = {f"{claim}_mark": verdicts[claim].map(VERDICT_MARKS) for claim in CLAIMS}
    return verdicts.assign(label=[run.title for run in metrics.plan.runs], **marks)


def claim_columns() -> list[Column]:
    return [Column(name, claim.title, numeric=False) for name, claim in CLAIMS.items()]


def verdict_tables(metrics: FoldMetrics) -> tuple[Table, Table]:
    """The verdicts on FairCal's claims, and the comparisons behind them."""
    runs, columns = verdicts_by_run(metrics), claim_columns()
    overview = make_table(
        runs, "FairCal's claims.", "", columns, stub="Data set, model", notes=[RULE]
    )
    titles = metrics.method_titles
    gains = _in_sections(metrics, metrics.verdicts.dropna(subset="gain"))
    gains["label"] = [CLAIMS[claim].title for claim in gains.claim]
    gains["methods"] = [
        f"{titles[r.method]} against {titles[r.against]}" for r in gains.itertuples()
    ]
    gains["metric"] = gains.metric.map(metric_title)
    columns = [
        Column("methods", "Comparison", numeric=False),
        Column("metric", "Metric", numeric=False),
        *(Column(key, key.capitalize()) for key in ("gain", "low", "high")),
    ]
    caption = "Gains in points, with 95% intervals."
    return overview, make_table(gains, "The evidence.", caption, columns, stub="Claim")


def libraries_table(metrics: FoldMetrics) -> Table:
    """How far the libraries that FairCal's reproduction used move the results."""
    rows = _in_sections(metrics, metrics.libraries).fillna({"attribute": ""}).to_dict("records")
    for row in rows:
        row["label"] = f"{metrics.method_titles[row['method']]} on {LIBRARIES[row['library']]}"
        row["metric"] = metric_title(row["metric"])
        if row["attribute"]:
            row["metric"] += f", by {row['attribute']}"
    columns = [
        Column("metric", "Metric", numeric=False),
        Column("default", "Default"),
        Column("value", "Library"),
        Column("difference", "Difference"),
    ]
    caption = "The largest difference from the defaults in any mean over folds, in points."
    notes = []
    if metrics.plan.lacks_pycave:
        notes.append("PyCave was not run. It needs conda, and `--sdm conda` on the command line.")
    return make_table(pd.DataFrame(rows), "The paper's libraries.", caption, columns, notes=notes)


def seeds_table(metrics: FoldMetrics) -> Table:
    """How much the headline metrics vary between folds, and between the clustering's seeds."""
    wanted = [
        (*run.key, method, metrics.attribute_for(run, name), name, f"{run.title}, {title}")
        for run in metrics.plan.available_runs
        for method, title in _methods_that_ran(metrics, run)
        for name in HEADLINES
    ]
    rows = pd.DataFrame(wanted, columns=[*KEYS, "attribute", "metric", "section"], dtype="str")
    rows = rows.merge(metrics.between_seeds.fillna({"attribute": ""}))
    labels = {"mean": "Mean", "sd_folds": "SD between folds", "sd_seeds": "SD between seeds"}
    columns = [Column(key, label) for key, label in labels.items()]
    caption = f"The clustering was repeated with {metrics.plan.settings.seeds} seeds. In percent."
    rows["label"] = rows.metric.map(metric_title)
    return make_table(rows, "Seeds.", caption, columns, stub="Metric")


def protocol_tables(metrics: FoldMetrics) -> list[Table]:
    """The settings in which the study's protocols differ, and what that does to the results."""
    if len(metrics.protocols) == 1:
        return []
    values = {name: protocol.model_dump() for name, protocol in metrics.protocols.items()}
    settings = pd.DataFrame(values, dtype=object).map(str)
    settings = settings[settings.nunique(axis=1) > 1].reset_index(names="label")
    words = [Column(protocol, protocol, numeric=False) for protocol in metrics.protocols]

    rows = []
    for run in metrics.plan.available_runs:
        for method, title in _methods_that_ran(metrics, run):
            for protocol in metrics.protocols:
                row: dict[str, Any] = {"section": f"{run.title}, {title}", "label": protocol}
                for name in HEADLINES:
                    mean = row[name] = metrics.value(run, method, name, protocol=protocol).mean
                    if protocol != metrics.protocol:
                        row[f"{name}_change"] = mean - metrics.value(run, method, name).mean
                rows.append(row)
    columns = [Column(name, metric_title(name), format=_with_change) for name in HEADLINES]
    caption = f"In percent, with the change from {metrics.protocol} in brackets."
    changes = pd.DataFrame(rows)
    return [
        make_table(settings, "What the protocols set.", "", words, stub="Setting"),
        make_table(changes, "What the protocols change.", caption, columns, stub="Protocol"),
    ]


def losses_table(metrics: FoldMetrics) -> Table:
    """The images and pairs that each run dropped, by group."""
    rows = []
    for measures in metrics.measures.values():
        losses = measures.losses.groupby(["attribute", "group"], sort=False)
        for (attribute, group), counts in losses:
            lost = counts[counts.reason != ""]
            reasons = "; ".join(
                f"{row.reason} ({row.images:,} images, {row.pairs:,} pairs)"
                for row in lost.itertuples()
            )
            label = f"{attribute}: {group}" if attribute else "All"
            row = {"section": measures.run.title, "label": label, "reasons": reasons or None}
            for unit in ("images", "pairs"):
                row |= {unit: lost[unit].sum(), f"all_{unit}": counts[unit].sum()}
            rows.append(row)
    columns = [
        Column("images", "Images", format=out_of("all_images")),
        Column("pairs", "Pairs", format=out_of("all_pairs")),
        Column("reasons", "Reasons", numeric=False),
    ]
    caption = "A pair is dropped with either of its images, and is in a group if both are."
    return make_table(pd.DataFrame(rows), "Dropped, by group.", caption, columns, stub="Group")


def fits_table(metrics: FoldMetrics) -> Table:
    """How each method's calibration maps were fitted, and how full its clusters were."""
    rows = []
    for run in metrics.plan.available_runs:
        for result in metrics.main_results(run):
            folds = result.notes.occupancy
            row = {
                "section": run.title,
                "label": metrics.method_titles[result.fit.method],
                "occupied": min((fold.occupied for fold in folds), default=None),
                "fullest": max((100 * fold.largest_share for fold in folds), default=None),
            }
            if result.notes.maps:
                rows.append(row | dict.fromkeys(FITS, 0) | result.notes.maps)
    columns = [
        *(Column(kind, label, "Fits", format=COUNT) for kind, label in FITS.items()),
        Column("occupied", "Clusters used", "Held-out images", format=COUNT),
        Column("fullest", "In the fullest (%)", "Held-out images", format=COUNT),
    ]
    caption = (
        "Counts over all folds. A separable cluster or group is fitted to smoothed targets; one "
        "that lacks a class falls back to the global fit. A sentinel is an FSN threshold set "
        "above every score. Occupancy is that of the worst fold."
    )
    return make_table(pd.DataFrame(rows), "Clusters and groups.", caption, columns)


def _with_change(row: Record, key: str) -> str:
    change = row.get(f"{key}_change")
    return f"{row[key]:,.2f}" + ("" if pd.isna(change) else f" ({change:+.2f})")


def _methods_that_ran(metrics: FoldMetrics, run: Run) -> Iterator[tuple[str, str]]:
    """Each one's name and title."""
    for method, title in metrics.method_titles.items():
        if any(metrics.value(run, method, name).folds for name in ("auroc", "achieved_fpr@0.01")):
            yield method, title


def _in_sections(metrics: FoldMetrics, rows: pd.DataFrame) -> pd.DataFrame:
    """Rows that have a `dataset` and a `model`, with their run's title as their section."""
    titles = {run.key: run.title for run in metrics.plan.runs}
    return rows.assign(section=[titles[key] for key in zip(rows.dataset, rows.model, strict=True)])
