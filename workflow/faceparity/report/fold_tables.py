"""The tables of a study's metrics by fold and of its fits, for any calibration study's page."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import pandas as pd
from markupsafe import Markup

from faceparity.auditing.folds import ACCURACY, CLAIMS, KEYS, RULE, Claim, FoldMetrics, Value
from faceparity.config.registry import method_entry
from faceparity.config.studies import Run
from faceparity.metrics.predictions import POOLED
from faceparity.report.rendering import (
    COUNT,
    Column,
    Record,
    Table,
    interval,
    listed,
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
STANDINGS = {
    "better": "clearly better than",
    "as good": "as good, within the margins, as",
    "mixed": "clearly better in one measure and worse in another than",
    "worse": "clearly worse than",
    "unclear": "neither clearly better nor clearly worse than",
    "not shown": "not shown to be as good as",
    "": "not compared with",
}
CLAIMS_CAPTION = (
    "FairCal is said to be more accurate, and better calibrated across groups, than the baseline "
    "and its rivals FSN and AGENDA; to leave a smaller gap between the groups' false positive "
    "rates (FPRs) than the baseline; and to be as good with a Gaussian mixture as with k-means. "
    "Each verdict leads to the intervals that decided it."
)
EVIDENCE_CAPTION = (
    "A gain is the mean difference over folds in points, positive where the method is better. A "
    "claim's t intervals are widened to be 95% sure together. A gain or loss is clear if its "
    "interval excludes zero, and a loss is likely if only the plain 95% interval does. Folds share "
    "calibration data, so take a narrow result as a guide. AUROC and the true positive rate (TPR) "
    "measure accuracy, KS a group's calibration error, and AAD how far the groups differ."
)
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


def comparisons(metrics: FoldMetrics, claim: Claim, run: Run) -> pd.DataFrame:
    """The rows of `verdicts` for one claim on one run."""
    rows = metrics.verdicts
    return rows[(rows[[*KEYS, "claim"]] == [*run.key, claim.method, claim.name]).all(axis=1)]


def evidence_anchor(metrics: FoldMetrics, claim: Claim, run: Run) -> str:
    """The name of its section in the table of evidence, or "" if nothing was compared."""
    anchor = f"evidence-{metrics.claims.index(claim)}-{metrics.plan.runs.index(run)}"
    return anchor if comparisons(metrics, claim, run).gain.count() else ""


def finding(metrics: FoldMetrics, claim: Claim, runs: Sequence[Run]) -> str:
    """How the claim's method fared against each opponent. A count shows where the runs differ."""
    standings = [comparisons(metrics, claim, r).groupby("against").standing.first() for r in runs]
    clauses = []
    for standing, words in STANDINGS.items():
        names = []
        for opponent in claim.opponents:
            count = sum(of_run.get(opponent, "") == standing for of_run in standings)
            where = f" ({count} of {len(runs)} runs)" if count < len(runs) else ""
            names += [_name(metrics, opponent) + where] if count else []
        clauses += [f"{words} {listed(names)}"] if names else []
    return f"{_name(metrics, claim.method)} was {'; '.join(clauses)}."


def _name(metrics: FoldMetrics, method: str) -> str:
    title = metrics.method_titles.get(method) or method_entry(method).title
    return "the baseline" if method == "baseline" else title


def verdict_tables(metrics: FoldMetrics) -> tuple[Table, Table]:
    """The verdicts on FairCal's claims and users' own methods, and the comparisons behind them."""
    verdicts: dict[tuple[str, ...], dict[str, Any]] = {}
    evidence = []
    for claim, run in product(metrics.claims, metrics.plan.runs):
        rows, anchor = comparisons(metrics, claim, run), evidence_anchor(metrics, claim, run)
        verdict, method, key = rows.verdict.iloc[0], _name(metrics, claim.method), claim.title
        heading = "" if claim.name in CLAIMS else f"The claim that {method} beats FairCal"
        row = verdicts.setdefault((heading, *run.key), {"section": heading, "label": run.title})
        row |= {key: verdict, f"{key}_mark": VERDICT_MARKS.get(verdict), f"{key}_link": anchor}
        section = f"{claim.title}, {method} on {run.title}: {verdict}"
        evidence.append(rows.assign(section=section, section_anchor=anchor))
    overview = make_table(
        pd.DataFrame(verdicts.values()),
        "FairCal's claims.",
        CLAIMS_CAPTION,
        [Column(claim.title, claim.title, numeric=False) for claim in CLAIMS.values()],
        stub="Data set, model",
        notes=[RULE],
    )
    gains = pd.concat(evidence).dropna(subset="gain")
    gains = gains.rename(columns={"low": "gain_low", "high": "gain_high"})
    gains = gains.assign(label=gains.metric.map(metric_title))
    gains = gains.assign(against=gains.against.map(metrics.method_titles))
    columns = [
        Column("against", "Against", numeric=False),
        Column("gain", "Gain (interval)", format=interval("{:+.2f}".format)),
        Column("shows", "What it shows", numeric=False),
    ]
    return overview, make_table(gains, "The evidence.", EVIDENCE_CAPTION, columns, stub="Measure")


def libraries_table(metrics: FoldMetrics) -> Table:
    """How far the libraries that FairCal's reproduction used move the results."""
    titles = {run.key: run.title for run in metrics.plan.runs}
    rows = metrics.libraries.fillna({"attribute": ""}).to_dict("records")
    for row in rows:
        row["section"] = titles[row["dataset"], row["model"]]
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
