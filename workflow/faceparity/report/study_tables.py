"""The tables on any calibration study's page."""

from collections.abc import Iterator, Sequence

import pandas as pd

from faceparity.report.results import Results, Run, coverage_note, run_title
from faceparity.report.tables import (
    ACCURACY,
    BLANK,
    HEADLINES,
    Cell,
    Column,
    Row,
    Table,
    columns,
    deviations_of,
    distinct,
    metric_title,
    number,
    words,
)
from faceparity.report.verdicts import CLAIMS, RULE

GLOBAL = (*ACCURACY, "accuracy", "achieved_fpr@0.001", "achieved_fpr@0.01")
BY_GROUP = (
    *deviations_of("ks", ("mean", "aad")),
    "ece_mean",
    "brier_mean",
    *(f"{rate}@{target}_aad" for rate in ("fpr", "fnr") for target in (0.01, 0.001)),
)


def _metric_columns(metrics: Sequence[str]) -> list[Column]:
    return [Column(metric, metric_title(metric)) for metric in metrics]


def _methods(results: Results, run: Run) -> Iterator[tuple[str, str]]:
    """The methods that ran, with their titles."""
    return (
        (m, t)
        for m, t in results.about["methods"].items()
        if results.value(run, m, "achieved_fpr@0.01").folds or results.value(run, m, "auroc").folds
    )


def summary_table(results: Results, *, by_group: bool) -> Table:
    metrics = BY_GROUP if by_group else GLOBAL
    rows, notes = [], []
    for run in results.available_runs:
        for attribute in run["attributes"] if by_group else [""]:
            section = run_title(run) + (f", by {attribute}" if attribute else "")
            for method, title in _methods(results, run):
                values = {
                    metric: results.value(run, method, metric, attribute) for metric in metrics
                }
                rows.append(Row(section, title, [number(v.mean, v.sd) for v in values.values()]))
                notes += [coverage_note(run, attribute, metric, v) for metric, v in values.items()]
    title, caption = (
        (
            "Fairness.",
            "Lower is better. AAD is the groups' mean absolute deviation from their mean.",
        )
        if by_group
        else (
            "Accuracy.",
            "The last two columns are the rates that the thresholds gave on the test folds.",
        )
    )
    caption = f"In percent, mean ± standard deviation over folds. {caption}"
    return Table(title, caption, _metric_columns(metrics), rows, distinct(notes))


def verdict_tables(results: Results, verdicts: pd.DataFrame) -> tuple[Table, Table]:
    """The verdicts, and the comparisons behind them."""
    overview, evidence, titles = [], [], results.about["methods"]
    for run in results.runs:
        own = verdicts[(verdicts.dataset == run["dataset"]) & (verdicts.model == run["model"])]
        found = own.groupby("claim").verdict.first()[list(CLAIMS)]
        marks = {"supported": "reproduced", "contradicted": "differs"}
        overview.append(Row("", run_title(run), [Cell(v, mark=marks.get(v, "")) for v in found]))  # type: ignore[arg-type]
        evidence += [
            Row(
                run_title(run),
                CLAIMS[row.claim].title,
                [
                    words(f"{titles[row.method]} against {titles[row.against]}"),
                    words(metric_title(row.metric)),
                    *map(number, (row.gain, row.low, row.high)),
                ],
            )
            for row in own.dropna(subset="gain").itertuples()
        ]
    headings = columns(*(claim.title for claim in CLAIMS.values()), numeric=False)
    details = columns("Comparison", "Metric", numeric=False) + columns("Gain", "Low", "High")
    return (
        Table("FairCal's claims.", "", headings, overview, [RULE], stub="Data set, model"),
        Table(
            "The evidence.", "Gains in points, with 95% intervals.", details, evidence, stub="Claim"
        ),
    )


def seeds_table(results: Results) -> Table:
    spread = results.between_seeds().fillna({"attribute": ""})
    spread = spread.set_index(["dataset", "model", "method", "attribute", "metric"])
    rows = [
        Row(
            f"{run_title(run)}, {title}",
            metric_title(metric),
            [*map(number, spread.loc[key].iloc[:3])],
        )
        for run in results.available_runs
        for method, title in _methods(results, run)
        for metric in HEADLINES
        if (
            key := (
                run["dataset"],
                run["model"],
                method,
                results.attribute_for(run, metric),
                metric,
            )
        )
        in spread.index
    ]
    caption = f"The clustering was repeated with {spread.seeds.max()} seeds. In percent."
    headings = columns("Mean", "SD between folds", "SD between seeds")
    return Table("Seeds.", caption, headings, rows, stub="Metric")


def protocol_tables(results: Results) -> tuple[Table, Table]:
    """The settings in which the protocols differ, and what that does to the results."""
    protocols = results.about["protocols"]
    settings = [
        Row("", setting, [words(str(values[setting])) for values in protocols.values()])
        for setting in protocols[results.protocol]
        if len({values[setting] for values in protocols.values()}) > 1
    ]

    def change(run: Run, method: str, metric: str, protocol: str) -> Cell:
        value = results.value(run, method, metric, protocol=protocol).mean
        gap = value - results.value(run, method, metric).mean
        text = number(value).text
        return Cell(
            text if protocol == results.protocol or pd.isna(gap) else f"{text} ({gap:+.2f})"
        )

    changes = [
        Row(
            f"{run_title(run)}, {title}",
            protocol,
            [change(run, method, m, protocol) for m in HEADLINES],
        )
        for run in results.available_runs
        for method, title in _methods(results, run)
        for protocol in protocols
    ]
    caption = f"In percent, with the change from {results.protocol} in brackets."
    return (
        Table(
            "What the protocols set.",
            "",
            columns(*protocols, numeric=False),
            settings,
            stub="Setting",
        ),
        Table(
            "What the protocols change.",
            caption,
            _metric_columns(HEADLINES),
            changes,
            stub="Protocol",
        ),
    )


def losses_table(results: Results) -> Table:
    rows = []
    for run in results.available_runs:
        losses = results.losses
        own = losses[(losses.dataset == run["dataset"]) & (losses.model == run["model"])]
        for (attribute, group), counts in own.groupby(["attribute", "group"], sort=False):
            lost = counts[counts.reason != ""]
            reasons = "; ".join(
                f"{row.reason} ({row.images:,} images, {row.pairs:,} pairs)"
                for row in lost.itertuples()
            )
            totals = counts.images.sum(), lost.images.sum(), counts.pairs.sum(), lost.pairs.sum()
            cells = [*(number(total, digits=0) for total in totals), words(reasons or BLANK)]
            rows.append(Row(run_title(run), f"{attribute}: {group}" if attribute else "All", cells))
    headings = columns("Images", "Dropped", "Pairs", "Dropped") + columns("Reasons", numeric=False)
    caption = "A pair is dropped with either of its images, and is in a group if both are."
    return Table("Dropped images and pairs.", caption, headings, rows, stub="Group")


def fits_table(results: Results) -> Table:
    rows = []
    for run in results.available_runs:
        for result in results.main_results(run):
            if result["maps"]:
                kinds = ("fitted", "separable", "global", "sentinel")
                cells = [number(result["maps"].get(kind, 0), digits=0) for kind in kinds]
                folds = result["occupancy"]
                cells.append(
                    number(min((fold["occupied"] for fold in folds), default=None), digits=0)
                )
                fullest = max((100 * fold["largest_share"] for fold in folds), default=None)
                title = results.about["methods"][result["method"]]
                rows.append(Row(run_title(run), title, [*cells, number(fullest, digits=0)]))
    headings = [
        Column("", label, "Fits") for label in ("Ordinary", "Separable", "Global", "Sentinel")
    ]
    headings += [
        Column("", label, "Held-out images") for label in ("Clusters used", "In the fullest (%)")
    ]
    caption = (
        "Counts over all folds. A separable cluster or group is fitted to smoothed targets; one "
        "that lacks a class falls back to the global fit. A sentinel is an FSN threshold set "
        "above every score. Occupancy is that of the worst fold."
    )
    return Table("Clusters and groups.", caption, headings, rows)
