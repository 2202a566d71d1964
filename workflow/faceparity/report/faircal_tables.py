"""FairCal's Tables 1 to 10, and how far this study agrees with the values that they print.

Published values are shown only under the paper's own names for its data sets and models.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from faceparity.auditing.folds import ACCURACY, FoldMetrics
from faceparity.config import studies
from faceparity.config.studies import OFFICIAL_PAIRS, SOURCE_OF_PROTOCOL, Plan, Run, paper_title
from faceparity.metrics.predictions import POOLED
from faceparity.report import rendering as tables
from faceparity.report.fold_tables import STATISTICS, coverage_note, metric_title
from faceparity.report.rendering import Column, Record, as_printed, distinct, make_table
from faceparity.report.typesetting import PaperTable

PUBLISHED = Path(__file__).with_name("published")
SOURCES = {"authors": "Salvador et al.", "ours": "Don et al."}
"""By the reproduction paper's own headings, which the CSV files' columns keep."""
SOURCE_NOTES = {
    "authors": "Salvador et al. (2022) is the original FairCal paper, as Don et al. quote it.",
    "ours": "Don et al. (2023) is the paper that reproduced FairCal.",
}
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 0.15, 0.03
JUDGING_NOTE = (
    "✓ within one printed standard deviation of {source} or, where none is printed, within "
    f"{RELATIVE_TOLERANCE:.0%} or {ABSOLUTE_TOLERANCE} points, whichever is more; ✗ outside."
)
LOOSE_ON_RFW = ("fpr", "fnr")
LOOSE_NOTE = "On RFW a ✓ here shows little: unrelated models earn it about as often as a rerun."
METHOD_NOTES = {
    "baseline": "Baseline: one map from score to probability for all pairs.",
    "faircal": "FairCal: one map for each of K k-means clusters of faces.",
    "faircal-gmm": "FairCal-GMM: FairCal on the clusters of a Gaussian mixture.",
    "fsn": "FSN (fair score normalisation): shifts each score by its clusters' thresholds.",
    "oracle": "Oracle: one map for each group, so it needs the group labels.",
    "agenda": "AGENDA: learns embeddings from which an adversary cannot tell the group.",
}
FLAGS = {"typo": "is a typo", "ece-not-ks": "is ECE, printed as KS"}
FLAGS |= {"repeats-ks": "repeats Table 3's KS", "repeats-vggface2": "repeats the VGGFace2 block"}
SUFFIXES = ("", "_sd", "_flag", "_corrected", "_corrected_sd", "_verdict")
"""Of the CSV file's columns behind one column of a table, in their order."""
STEPS = {"embeddings": "Embeddings", "scores": "Cosine scores"}
GLOBAL_RATES = (0.01, 0.001)
MAIN = ("baseline", "fsn", "faircal", "faircal-gmm")
SHORT = ("baseline", "faircal", "faircal-gmm")
FULL = ("agenda", "baseline", "faircal", "fsn", "oracle", "faircal-gmm")
LAYOUTS: dict[int, tuple[Sequence[str], str]] = {2: (MAIN, ""), 3: (MAIN, "ks"), 4: (MAIN, "fpr")}
LAYOUTS |= {5: (FULL, ""), 6: (FULL, "ks"), 7: (FULL, "fpr")}
LAYOUTS |= {8: (SHORT, "ece"), 9: (SHORT, "brier"), 10: (SHORT, "fnr")}
"""Each table's methods, and what it compares between groups. Without that, it shows accuracy.
Users' own methods follow, and after `FULL` so do any others that the study has."""

Seconds = Mapping[tuple[str, str, str], float]
"""The time of a run's jobs, by data set, model and step. A step is `embeddings`, `scores`, or the
name of a method for its clustering."""


@cache
def _printed_cells() -> dict[tuple[Any, ...], Record]:
    """Every value of the paper's tables. A `flag` marks one that is known to be wrong."""
    keys = ["dataset", "model", "source", "table", "method", "metric"]
    return pd.read_csv(PUBLISHED / "faircal.csv").set_index(keys).to_dict("index")


def stand_in_note(plan: Plan) -> str:
    """The label of a whole study that has neither of the paper's data sets, or else ""."""
    if any(run.format in OFFICIAL_PAIRS for run in plan.runs):
        return ""
    datasets = " and ".join(distinct(run.dataset for run in plan.runs))
    note = f"A stand-in: these results are from {datasets}, in place of the paper's RFW and BFW."
    return f"{note} They cannot be compared with the values that the paper prints."


def is_stand_in(metrics: FoldMetrics, run: Run) -> bool:
    """Whether it takes the place of one of the paper's runs, with other data or another model."""
    if not paper_title(run):
        return False
    is_same_model = run.model_title == studies.MODELS[run.paper_model]
    if not run.available:
        return run.synthetic or not is_same_model
    measures = metrics.measures[run.key]
    has_weights = measures.origin.weights_sha256 == run.official_sha256
    is_other_data = run.synthetic or studies.has_other_pairs(run, measures.account.pairs)
    return is_other_data or not (has_weights or is_same_model)


def why_not_judged(metrics: FoldMetrics, run: Run) -> str:
    if not run.available:
        return studies.obstacle_to_judging(run, None, None)
    measures = metrics.measures[run.key]
    return studies.obstacle_to_judging(run, measures.account.pairs, measures.origin.weights_sha256)


def agreement(metrics: FoldMetrics, run: Run) -> dict[tuple[int, str, str], str]:
    """By table, method and metric, the verdict on each printed value that the run is judged by."""
    if why_not_judged(metrics, run):
        return {}
    printed_for = run.format, run.paper_model, SOURCE_OF_PROTOCOL[metrics.protocol]
    verdicts = {}
    for key, cell in _printed_cells().items():
        if key[:3] == printed_for and pd.isna(cell["flag"]):
            gap = abs(metrics.value(run, *key[4:]).mean - cell["value"])
            usual = max(RELATIVE_TOLERANCE * cell["value"], ABSOLUTE_TOLERANCE)
            tolerance = usual if pd.isna(cell["sd"]) else cell["sd"]
            if not pd.isna(gap):
                verdicts[key[3:]] = "reproduced" if gap <= tolerance + 1e-9 else "differs"
    return verdicts


def count_ticks(metrics: FoldMetrics, run: Run) -> str:
    """How many printed values a judged run reproduces. One that two tables print counts once."""
    ticks: dict[bool, list[bool]] = {False: [], True: []}
    for _, metric, verdict in {(*cell[1:], v) for cell, v in agreement(metrics, run).items()}:
        is_loose = run.format == "rfw" and metric.startswith(LOOSE_ON_RFW)
        ticks[is_loose].append(verdict == "reproduced")
    firm, loose = (f"{sum(marks)} of {len(marks)}" for marks in ticks.values())
    source = SOURCES[SOURCE_OF_PROTOCOL[metrics.protocol]]
    text = f"{run.title} reproduces {firm} values that {source} print"
    apart = f", and apart from those {loose} in Tables 4, 7 and 10, where on RFW that shows little"
    return f"{text}{apart if ticks[True] else ''}."


def _method_key(metrics: FoldMetrics, methods: Iterable[str]) -> str:
    """What these methods' titles stand for."""
    own = {m: f"{metrics.method_titles[m]}: the study's own, {m}." for m in metrics.own_methods}
    return " ".join(distinct((METHOD_NOTES | own).get(method, "") for method in methods))


def paper_tables(metrics: FoldMetrics, seconds: Seconds) -> dict[str, PaperTable]:
    """All ten, by name."""
    of_metrics = {f"table_{number}": _metric_table(metrics, number) for number in LAYOUTS}
    return {"table_1": _time_table(metrics, seconds)} | of_metrics


def kept_pairs(metrics: FoldMetrics, run: Run) -> str:
    """The pairs that a run has left after preprocessing, and those that the papers had in it."""
    counts = [f"this run {metrics.measures[run.key].account.kept_pairs:,} pairs"]
    for row in pd.read_csv(PUBLISHED / "faircal_pairs.csv").to_dict("records"):
        is_same = (row["dataset"], row["model"]) == (run.format, run.paper_model)
        if is_same and not is_stand_in(metrics, run):
            counts.append(f"{SOURCES[row['source']]} {row['pairs']:,}")
    return f"Preprocessing left {tables.listed(counts)}."


def _time_table(metrics: FoldMetrics, seconds: Seconds) -> PaperTable:
    titles = metrics.method_titles
    steps = STEPS | {m: titles[m] for m in (*MAIN, *metrics.own_methods) if m in titles}
    rows = []
    for run in metrics.plan.runs:
        times = {step: seconds.get((*run.key, step)) for step in STEPS}
        for result in metrics.main_results(run):
            fit = result.fit
            clustering = seconds.get((*run.key, fit.method), np.nan) if fit.clustering else 0
            times[fit.method] = clustering + result.seconds
        for step, title in steps.items():
            row = _row(metrics, run, title, step=step) | {"seconds": times.get(step)}
            rows.append({**row, **_printed(1, run, step, "seconds", "ours", "seconds_ours")})
    columns = tables.numbers(tables.COUNT, seconds_ours=SOURCES["ours"])
    columns += tables.numbers(tables.decimals(1), seconds="This run")
    notes = [_method_key(metrics, steps)]
    return _paper_table(metrics, "table_1", pd.DataFrame(rows), columns, notes)


def _metric_table(metrics: FoldMetrics, number: int) -> PaperTable:
    methods, measure = LAYOUTS[number]
    sources = ["ours"] if methods == SHORT else list(SOURCES)
    verdicts = {run.key: agreement(metrics, run) for run in metrics.plan.runs}
    # AGENDA keeps its rows where it is left out for its cost.
    titles = {"agenda": "AGENDA"} | metrics.method_titles
    methods = distinct([*methods, *(titles if methods == FULL else metrics.own_methods)])
    methods = [method for method in methods if method in titles]
    is_rate = measure in ("fpr", "fnr")
    headings = {key: title for key, title in STATISTICS.items() if key != "mean" or not is_rate}
    if not measure:
        headings = {metric: metric_title(metric) for metric in ACCURACY}

    targets = GLOBAL_RATES if is_rate else [0]
    rows, coverage = [], []
    for target, run, method in product(targets, metrics.plan.runs, methods):
        row = _row(metrics, run, titles[method], method=method)
        stem = f"{measure}@{target}" if is_rate else measure
        if is_rate:
            row["block"] = f"Global {measure.upper()} {tables.percent(target)}: "
            row[f"global_{measure}"] = target
        for key in headings:
            metric = f"{stem}_{key}" if measure else key
            for source in sources:
                row |= _printed(number, run, method, metric, source, f"{key}_{source}")
            value = metrics.value(run, method, metric)
            row[key] = value.mean
            verdict = verdicts[run.key].get((number, method, metric), "")
            row[f"{key}_verdict"] = row[f"{key}_mark"] = verdict
            if not measure:
                row[f"{key}_sd"] = value.sd
            attribute = metrics.attribute_for(run, metric)
            coverage.append(coverage_note(metrics, run, method, metric, attribute))
        rows.append(row)

    columns = []
    for key, heading in headings.items():
        for source in sources:
            columns.append(Column(f"{key}_{source}", SOURCES[source], heading, format=as_printed))
        columns.append(Column(key, "This run", heading))
    has_verdicts = any(table == number for cells in verdicts.values() for table, _, _ in cells)
    notes = [_method_key(metrics, methods), *_run_notes(metrics, measure, has_verdicts), *coverage]
    return _paper_table(metrics, f"table_{number}", pd.DataFrame(rows), columns, notes)


def _run_notes(metrics: FoldMetrics, measure: str, has_verdicts: bool) -> Iterable[str]:
    """How the runs are judged, and the groups of each data set that is not the paper's."""
    yield f"Protocol: {metrics.protocol}; K = {metrics.plan.settings.clusters}."
    if has_verdicts:
        yield JUDGING_NOTE.format(source=SOURCES[SOURCE_OF_PROTOCOL[metrics.protocol]])
        if measure in LOOSE_ON_RFW and any(run.format == "rfw" for run in metrics.plan.runs):
            yield LOOSE_NOTE
    reasons = {"/".join(run.key): why_not_judged(metrics, run) for run in metrics.plan.runs}
    for why in distinct(reasons.values()):
        yield f"Not judged, as {why}: {', '.join(run for run in reasons if reasons[run] == why)}."
    for run in metrics.plan.available_runs:
        attribute = metrics.attribute_for(run, f"{measure}_aad")
        if measure and attribute and run.format not in OFFICIAL_PAIRS:
            attributes = metrics.measures[run.key].account.attributes
            by = " and by ".join(attributes) if attribute == POOLED else attribute
            yield f"The groups of {run.dataset} are by {by}."


def _row(metrics: FoldMetrics, run: Run, label: str, **names: str) -> dict[str, Any]:
    """What identifies a row in the CSV file and on the page, and why it may have no values."""
    is_left_out = "method" in names and names["method"] not in metrics.method_titles
    absent = "no data" if not run.available else "not run" if is_left_out else ""
    origin = "synthetic" if run.synthetic else "stand-in" if stand_in_note(metrics.plan) else ""
    note = ", ".join(distinct([origin if run.available else "", absent]))
    keys = {"dataset": run.dataset, "model": run.model, "note": note, **names}
    keys["published_for"] = paper_title(run)
    shown = {"block": "", "run": run.title, "label": label, "absent": absent}
    return keys | shown | {"stands_in": is_stand_in(metrics, run)}


def _printed(table: int, run: Run, method: str, metric: str, source: str, column: str) -> Record:
    """A printed value under the name `column`, with its deviation, flag and correction if any."""
    cell = _printed_cells().get((run.format, run.paper_model, source, table, method, metric), {})
    parts = {f"{column}_{part}": value for part, value in cell.items() if not pd.isna(value)}
    if f"{column}_flag" in parts:
        parts = {f"{column}_corrected": np.nan, f"{column}_mark": "flagged"} | parts
    return {column: parts.pop(f"{column}_value", np.nan), **parts}


def _paper_table(
    metrics: FoldMetrics, name: str, rows: pd.DataFrame, columns: list[Column], notes: list[str]
) -> PaperTable:
    """Lays the rows out for the CSV file and for a reader."""
    stub = "Step" if "step" in rows else "Method"
    title, caption = tables.read_caption("faircal", name)
    if rows.empty:
        table = make_table(rows, title, caption, columns, notes=notes, name=name)
        return PaperTable(pd.DataFrame(columns=[column.key for column in columns]), [table])
    keys = rows.filter(regex="^(dataset|model|note|step|method|published_for|global_.*)$")
    values = rows.filter([column.key + suffix for column in columns for suffix in SUFFIXES])
    data = pd.concat([keys, values], axis=1)

    published = [column for column in columns if column.label in SOURCES.values()]
    measured = rows.assign(section=rows.block + rows.run)
    for column in columns:
        hidden = (rows.stands_in, None) if column in published else (rows.absent != "", rows.absent)
        measured[column.key] = rows[column.key].astype(object).mask(*hidden)
    filled = [c for c in columns if c not in published or measured[c.key].notna().any()]
    notes = [tables.SYNTHETIC if metrics.is_synthetic else "", stand_in_note(metrics.plan), *notes]
    notes += _source_notes(name, measured, filled)
    table = make_table(measured, title, caption, filled, stub=stub, notes=notes, name=name)

    apart = rows.assign(section=rows.block + rows.published_for)[rows.stands_in]
    apart = apart.drop_duplicates(["section", "label"])
    apart = apart.dropna(subset=[column.key for column in published], how="all")
    if apart.empty:
        return PaperTable(data, [table])
    stand_ins = ", ".join(distinct((rows.dataset + "/" + rows.model)[rows.stands_in]))
    moved = f"The published values are for other data or models than {stand_ins}, "
    moved += "so they follow in a table of their own."
    number, _, subject = title.partition(". ")
    title = f"{number}. Published values: {subject[0].lower()}{subject[1:]}"
    caption = "As printed by Don et al. None of these numbers comes from this run."
    notes = _source_notes(name, apart, published)
    printed = make_table(apart, title, caption, published, stub=stub, notes=notes)
    return PaperTable(data, [replace(table, notes=[*table.notes, moved]), printed])


def _source_notes(name: str, rows: pd.DataFrame, columns: Sequence[Column]) -> list[str]:
    """Whose published values these columns hold, and what is wrong with the flagged ones."""
    labels = {column.label for column in columns}
    notes = [SOURCE_NOTES[source] for source, label in SOURCES.items() if label in labels]
    flags = {c.key: rows[f"{c.key}_flag"] for c in columns if f"{c.key}_flag" in rows}
    shown = pd.DataFrame(flags, rows.index).where(rows[list(flags)].notna()).stack().dropna()
    if fault := " or ".join(distinct(shown.map(FLAGS))):
        correction = "The right one is in brackets where it is known."
        notes.append(f"† Not judged, because the printed value {fault}. {correction}")
    if notes and name == "table_9":
        notes.append("The bracketed Brier scores are means over BFW's four ethnicities only.")
    return notes
