"""The tables of a study's metrics by fold and of its fits, for any calibration study's page."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import pandas as pd

from faceparity.auditing.folds import ACCURACY, CLAIMS, KEYS, RULE, Claim, FoldMetrics, stacked
from faceparity.config.registry import method_entry
from faceparity.config.studies import Run
from faceparity.metrics.predictions import POOLED
from faceparity.report import rendering as page
from faceparity.report.rendering import COUNT, Table, listed, make_table, numbers, percent, texts

GLOBAL = (*ACCURACY, "accuracy", "achieved_fpr@0.001", "achieved_fpr@0.01")
BY_GROUP = ["ks_mean", "ks_aad", "ece_mean", "brier_mean"]
BY_GROUP += ["fpr@0.01_aad", "fpr@0.001_aad", "fnr@0.01_aad", "fnr@0.001_aad"]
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
FITS = {"fitted": "Ordinary", "separable": "Separable", "global": "Global", "sentinel": "Sentinel"}


def closing_tables(metrics: FoldMetrics) -> dict[str, Table]:
    """By heading, those that every calibration study's page has before its provenance."""
    return {
        "Libraries": libraries_table(metrics),
        "Seeds": seeds_table(metrics),
        "Protocols": protocols_table(metrics),
        "Dropped images": losses_table(metrics),
        "Fits": fits_table(metrics),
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


def coverage_note(metrics: FoldMetrics, run: Run, method: str, metric: str, attribute: str) -> str:
    """A note if a value rests on fewer folds or groups than the run has, or else ""."""
    value = metrics.value(run, method, metric, attribute)
    if not value.folds and not (attribute and method == "baseline"):
        return ""
    account = metrics.measures[run.key].account
    counts = account.groups
    groups = sum(counts.values()) if attribute == POOLED else counts.get(attribute, 0)
    if value.folds == account.folds and value.groups == groups:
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
            for method in (r.fit.method for r in metrics.main_results(run) if len(r.metrics)):
                row: dict[str, Any] = {"section": section, "label": metrics.method_titles[method]}
                for name in names:
                    value = metrics.value(run, method, name, attribute)
                    row |= {name: value.mean, f"{name}_sd": value.sd}
                    notes.append(coverage_note(metrics, run, method, name, attribute))
                rows.append(row)
    caption = "In percent, mean ± standard deviation over folds. "
    if by_group:
        caption += "Lower is better. AAD is the groups' mean absolute deviation from their mean."
    else:
        caption += "The last two columns are the rates that the thresholds gave on the test folds."
    title = "Fairness." if by_group else "Accuracy."
    columns = numbers(**{name: metric_title(name) for name in names})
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
        heading = "" if claim in CLAIMS else f"The claim that {method} beats FairCal"
        row = verdicts.setdefault((heading, *run.key), {"section": heading, "label": run.title})
        row |= {key: verdict, f"{key}_mark": VERDICT_MARKS.get(verdict), f"{key}_link": anchor}
        section = f"{claim.title}, {method} on {run.title}: {verdict}"
        evidence.append(rows.assign(section=section, section_anchor=anchor))
    columns = texts(**{claim.title: claim.title for claim in CLAIMS})
    rows, title = pd.DataFrame(verdicts.values()), "FairCal's claims."
    overview = make_table(rows, title, CLAIMS_CAPTION, columns, stub="Run", notes=[RULE])
    gains = pd.concat(evidence).dropna(subset="gain")
    gains = gains.rename(columns={"low": "gain_low", "high": "gain_high"})
    gains = gains.assign(label=gains.metric.map(metric_title))
    gains = gains.assign(against=gains.against.map(metrics.method_titles))
    gain = numbers(page.interval("{:+.2f}".format), gain="Gain (interval)")
    columns = texts(against="Against") + gain + texts(shows="What it shows")
    return overview, make_table(gains, "The evidence.", EVIDENCE_CAPTION, columns, stub="Measure")


def _by_metric(metrics: FoldMetrics, rows: pd.DataFrame) -> pd.DataFrame:
    """Rows of a CSV file, each labelled by its metric, in a section for each run and method."""
    runs, methods = {run.key: run.title for run in metrics.plan.runs}, metrics.method_titles
    sections = [f"{runs[d, m]}, {methods[method]}" for d, m, method in rows[KEYS].to_numpy()]
    labels = rows.metric.map(metric_title).astype("str") + (", by " + rows.attribute).fillna("")
    rows = rows.assign(section=sections, label=labels)
    return rows.iloc[rows.section.factorize()[0].argsort(kind="stable")]


def libraries_table(metrics: FoldMetrics) -> Table:
    """How far the libraries that FairCal's reproduction used move the results."""
    rows = _by_metric(metrics, metrics.libraries)
    columns = texts(library="Library")
    columns += numbers(default="Default", value="Value", difference="Difference")
    caption = "The largest difference from the defaults in any mean over folds, in points."
    if metrics.plan.lacks_pycave:
        caption += " PyCave was not run. It needs conda, and `--sdm conda` on the command line."
    return make_table(rows, "The paper's libraries.", caption, columns, stub="Metric")


def seeds_table(metrics: FoldMetrics) -> Table:
    """How much the headline metrics vary between folds, and between the clustering's seeds."""
    rows = _by_metric(metrics, metrics.between_seeds[metrics.between_seeds.metric.isin(HEADLINES)])
    columns = numbers(mean="Mean", sd_folds="SD between folds", sd_seeds="SD between seeds")
    caption = f"The clustering was repeated with {metrics.plan.settings.seeds} seeds. In percent."
    return make_table(rows, "Seeds.", caption, columns, stub="Metric")


def protocols_table(metrics: FoldMetrics) -> Table:
    """The headline metrics under each protocol. It has no rows if there is only one."""
    names = HEADLINES if metrics.plan.further_runs else ()
    rows = metrics.summary("protocol")
    rows, columns = _by_metric(metrics, rows[rows.metric.isin(names)]), numbers(mean="")
    caption = "Means over folds, in percent."
    return make_table(rows, "Protocols.", caption, columns, stub="Metric", across="protocol")


def losses_table(metrics: FoldMetrics) -> Table:
    """The images and pairs that each run dropped, by group and reason."""
    losses = stacked(["section"], (([m.run.title], m.losses) for m in metrics.measures.values()))
    losses["label"] = (losses.attribute + ": " + losses.group).where(losses.attribute != "", "All")
    totals = losses.groupby(["section", "label"])[["images", "pairs"]].transform("sum")
    rows = losses.join(totals.add_prefix("all_")).query("reason != ''")
    columns = numbers(page.out_of("all_images"), images="Images")
    columns += numbers(page.out_of("all_pairs"), pairs="Pairs") + texts(reason="Reason")
    caption = "A pair is dropped with either of its images, and is in a group if both are."
    return make_table(rows, "Dropped, by group.", caption, columns, stub="Group")


def fits_table(metrics: FoldMetrics) -> Table:
    """How each method's calibration maps were fitted, and how full its clusters were."""
    rows = []
    for run in metrics.plan.available_runs:
        for result in metrics.main_results(run):
            folds = result.notes.occupancy
            row = {"section": run.title, "label": metrics.method_titles[result.fit.method]}
            fewest = {"occupied": min((fold.occupied for fold in folds), default=None)}
            if result.notes.maps:
                rows.append(row | fewest | dict.fromkeys(FITS, 0) | result.notes.maps)
    columns = numbers(COUNT, **FITS, occupied="Clusters used")
    caption = (
        "Fits over all folds. A separable cluster or group is fitted to smoothed targets; one "
        "that lacks a class falls back to the global fit. A sentinel is an FSN threshold set "
        "above every score. The clusters are the fewest that any fold's held-out images use."
    )
    return make_table(pd.DataFrame(rows), "Clusters and groups.", caption, columns)
