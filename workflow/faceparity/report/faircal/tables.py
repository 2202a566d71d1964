"""FairCal's Tables 1 to 10, with this run beside the printed values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from faceparity.report.results import Results, Run, coverage_note, row_keys, run_title
from faceparity.report.tables import (
    ACCURACY,
    BLANK,
    STATISTICS,
    SYNTHETIC,
    Cell,
    Column,
    Mark,
    Row,
    Table,
    distinct,
    is_missing,
    metric_title,
    number,
    percent,
    read_caption,
)

# The paper's printed values, and when a run may be judged against them.

ASSETS = ["../published/faircal*.csv"]
FOLDER = Path(__file__).parents[1] / "published"
SOURCES = {"authors": "Salvador et al.", "ours": "Don et al."}
"""By the reproduction paper's own headings, which the CSV files' columns keep."""
MODELS = {"vggface2": "FaceNet (VGGFace2)", "webface": "FaceNet (Webface)", "arcface": "ArcFace"}
PAPER_RUNS = {
    (dataset, model): f"{dataset.upper()}, {MODELS[model]}"
    for dataset, models in (("rfw", ("vggface2", "webface")), ("bfw", ("webface", "arcface")))
    for model in models
}
SOURCE_OF_PROTOCOL = {"reproduction": "ours", "original": "authors"}
OFFICIAL_PAIRS = {"rfw": 24_000, "bfw": 923_898}
PAIR_COUNT_TOLERANCE = 0.001
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 0.15, 0.03
FLAGS = {
    "typo": "is a typo",
    "ece-not-ks": "is ECE, printed as KS",
    "repeats-ks": "repeats Table 3's KS",
    "repeats-vggface2": "repeats the VGGFace2 block",
}
SOURCE_NOTES = {
    "authors": "Salvador et al. (2022) is the original FairCal paper, as Don et al. quote it.",
    "ours": "Don et al. (2023) is the paper that reproduced FairCal.",
}
JUDGING_NOTE = (
    "✓ within one printed standard deviation of {source} or, where none is printed, within "
    f"{RELATIVE_TOLERANCE:.0%} or {ABSOLUTE_TOLERANCE} points, whichever is more; ✗ outside."
)


@dataclass(frozen=True)
class Printed:
    value: float
    sd: float
    flag: str
    corrected: float
    corrected_sd: float

    def cell(self, digits: int = 2) -> Cell:
        text = number(self.value, self.sd, digits).text
        values: dict[str, Any] = {"": self.value} | (
            {} if is_missing(self.sd) else {"_sd": self.sd}
        )
        if not self.flag:
            return Cell(text, values)
        if not is_missing(self.corrected):
            fixed = (
                self.corrected_sd
                if self.corrected == self.value and self.flag == "typo"
                else self.corrected
            )
            text += f" [{'± ' * (fixed != self.corrected)}{fixed:.2f}]"
        values |= {"_flag": self.flag, "_corrected": self.corrected}
        if not is_missing(self.corrected_sd):
            values["_corrected_sd"] = self.corrected_sd
        return Cell(text, values, "flagged")

    def judge(self, value: float) -> Mark:
        if self.flag or is_missing(value):
            return ""
        loose = max(RELATIVE_TOLERANCE * self.value, ABSOLUTE_TOLERANCE)
        tolerance = loose if is_missing(self.sd) else self.sd
        return "reproduced" if abs(value - self.value) <= tolerance + 1e-9 else "differs"


@cache
def _printed() -> dict[tuple[Any, ...], Printed]:
    rows = pd.read_csv(FOLDER / "faircal.csv").fillna({"flag": ""}).itertuples(index=False)
    return {tuple(row[:6]): Printed(*row[6:]) for row in rows}


def printed(table: int, run: Run, method: str, metric: str, source: str) -> Printed | None:
    return _printed().get((table, run["format"], run["paper_model"], method, metric, source))


def printed_cell(value: Printed | None, digits: int = 2) -> Cell:
    return value.cell(digits) if value else Cell(BLANK, {"": None})


def printed_pairs(run: Run, source: str) -> int | None:
    """The pairs that the paper had left after preprocessing."""
    counts = pd.read_csv(FOLDER / "faircal_pairs.csv", index_col=[0, 1, 2]).pairs
    return counts.get((run["format"], run.get("paper_model"), source))


def paper_title(run: Run) -> str:
    """The data set and model of the paper's that a run stands for, or "" if there is none."""
    return PAPER_RUNS.get((run["format"], run.get("paper_model", "")), "")


def _has_other_pairs(run: Run) -> bool:
    official = OFFICIAL_PAIRS[run["format"]]
    return run["available"] and abs(run["pairs"] - official) > PAIR_COUNT_TOLERANCE * official


def is_stand_in(run: Run) -> bool:
    """Whether it takes the place of one of the paper's runs, with other data or another model."""
    if not paper_title(run):
        return False
    has_weights = run["available"] and run["weights_sha256"] == run["official_sha256"]
    is_same_model = has_weights or run["model_title"] == MODELS[run["paper_model"]]
    return run["synthetic"] or _has_other_pairs(run) or not is_same_model


def why_not_judged(run: Run, protocol: str) -> str | None:
    """Only the real data sets, with the official weights and a paper's own settings, are judged."""
    if not run["available"]:
        return "there is no data"
    if run["synthetic"]:
        return "the data is synthetic"
    if not paper_title(run):
        return "the paper has no such run"
    if _has_other_pairs(run):
        official = OFFICIAL_PAIRS[run["format"]]
        return f"it has {run['pairs']:,} pairs where the real data set has {official:,}"
    if run["kind"] in ("precomputed", "scores"):
        return "the origin of precomputed values cannot be checked"
    if run["weights_sha256"] != run["official_sha256"]:
        return "the weights are not the official file"
    if protocol not in SOURCE_OF_PROTOCOL:
        return f"neither paper used the {protocol} protocol"
    return "; ".join(run["departures"]) or None


# Whose numbers are whose: published values stand only under the paper's own names.

MOVED = (
    "The published values are for other data or models than {runs}, so they follow in a table "
    "of their own."
)


def as_shown(table: Table, results: Results) -> list[Table]:
    """The table, and then the published values for the runs that only stand in for the paper's."""
    stand_ins = {(run["dataset"], run["model"]): run for run in results.runs if is_stand_in(run)}
    rows: list[Row] = []
    moved: dict[tuple[str, str], Row] = {}
    for row in table.rows:
        run = stand_ins.get((row.keys["dataset"], row.keys["model"]))
        if run is None:
            rows.append(row)
            continue
        section = row.section.removesuffix(run_title(run)) + paper_title(run)
        moved[section, row.label] = replace(row, section=section)
        cells = zip(table.columns, row.cells, strict=True)
        own = [printed_cell(None) if _source(column) else cell for column, cell in cells]
        rows.append(replace(row, cells=own))

    shown = _keeping(replace(table, rows=rows), lambda c, filled: filled or not _source(c))
    notes = [*table.notes, *_published_notes(shown)]
    apart = _keeping(replace(table, rows=list(moved.values())), lambda c, _: bool(_source(c)))
    apart = replace(apart, rows=[r for r in apart.rows if any(c.text != BLANK for c in r.cells)])
    if not apart.rows:
        return [replace(shown, notes=notes)]
    notes.append(MOVED.format(runs=", ".join("/".join(key) for key in stand_ins)))
    number, _, subject = table.title.partition(". ")
    title = f"{number}. Published values: {subject[0].lower()}{subject[1:]}"
    caption = "As printed by Don et al. None of these numbers comes from this run."
    apart = replace(apart, title=title, caption=caption, notes=_published_notes(apart), name="")
    return [replace(shown, notes=notes), apart]


def _source(column: Column) -> str:
    """The paper whose values a column holds, or "" for this run's."""
    suffix = column.key.rpartition("_")[2]
    return suffix if suffix in SOURCE_NOTES else ""


def _keeping(table: Table, is_kept: Callable[[Column, bool], bool]) -> Table:
    """With some of its columns. The test is also told whether a column has any value."""
    kept = [
        place
        for place, column in enumerate(table.columns)
        if is_kept(column, any(row.cells[place].text != BLANK for row in table.rows))
    ]
    rows: Sequence[Row] = [replace(row, cells=[row.cells[i] for i in kept]) for row in table.rows]
    return replace(table, columns=[table.columns[i] for i in kept], rows=rows)


def _published_notes(table: Table) -> list[str]:
    notes = [SOURCE_NOTES[source] for source in distinct(map(_source, table.columns))]
    cells = [cell for row in table.rows for cell in row.cells]
    if flags := distinct(FLAGS[cell.values["_flag"]] for cell in cells if cell.mark == "flagged"):
        notes.append(
            f"† Not judged, because the printed value {' or '.join(flags)}. "
            "The right one is in brackets where it is known."
        )
    if notes and table.name == "table_9":
        notes.append("The bracketed Brier scores are means over BFW's four ethnicities only.")
    return notes


# Tables 1 to 10, with this run beside the printed values.

MAIN = ("baseline", "fsn", "faircal", "faircal-gmm")
SHORT = ("baseline", "faircal", "faircal-gmm")
FULL = ("agenda", "baseline", "faircal", "fsn", "oracle", "faircal-gmm")
NO_DATA = Cell("no data", {"": None})
NOT_RUN = "not run"
Seconds = Mapping[tuple[str, str, str], float]
"""The time that a step took, by data set, model and step."""
STEPS = {"embeddings": "Embeddings", "scores": "Cosine scores"}


@dataclass(frozen=True)
class Layout:
    methods: Sequence[str] | None
    """None for all of the study's, the paper's first."""
    measure: str | None = None
    """None for the accuracy metrics."""
    sources: Sequence[str] = tuple(SOURCES)

    @property
    def is_rate(self) -> bool:
        return self.measure in ("fpr", "fnr")

    def headings(self) -> dict[str, str]:
        if self.measure is None:
            return {metric: metric_title(metric) for metric in ACCURACY}
        return {
            key: title for key, title in STATISTICS.items() if key != "mean" or not self.is_rate
        }

    def metric(self, key: str, target: float | None) -> str:
        return f"{self.measure}{f'@{target}' if target else ''}_{key}" if self.measure else key


LAYOUTS = {
    2: Layout(MAIN),
    3: Layout(MAIN, "ks"),
    4: Layout(MAIN, "fpr"),
    5: Layout(None),
    6: Layout(None, "ks"),
    7: Layout(None, "fpr"),
    8: Layout(SHORT, "ece", ["ours"]),
    9: Layout(SHORT, "brier", ["ours"]),
    10: Layout(SHORT, "fnr", ["ours"]),
}


def build(results: Results, seconds: Seconds) -> dict[str, Table]:
    """As the CSV files hold them. `attribution.as_shown` lays them out for a reader."""
    tables = [time_table(results, seconds), *(metric_table(results, n) for n in LAYOUTS)]
    return {table.name: table for table in tables}


def _keys(run: Run, **others: str) -> dict[str, str]:
    return row_keys(run) | others | {"published_for": paper_title(run)}


def metric_table(results: Results, table: int) -> Table:
    # AGENDA keeps its rows where it is left out for its cost.
    layout, titles = LAYOUTS[table], {"agenda": "AGENDA"} | results.about["methods"]
    methods = [m for m in layout.methods or dict.fromkeys([*FULL, *titles]) if m in titles]
    columns = [
        column
        for key, heading in layout.headings().items()
        for column in (
            *(Column(f"{key}_{source}", SOURCES[source], heading) for source in layout.sources),
            Column(key, "This run", heading),
        )
    ]
    rows, notes = [], []
    for target in (0.01, 0.001) if layout.is_rate else (None,):
        block = f"Global {str(layout.measure).upper()} {percent(target)}: " if target else ""
        for run in results.runs:
            for method in methods:
                cells = []
                for key in layout.headings():
                    metric = layout.metric(key, target)
                    cells += _cells(results, table, run, method, metric)
                    value = results.value(run, method, metric)
                    if value.folds or method == "baseline":
                        attribute = results.attribute_for(run, metric)
                        notes.append(coverage_note(run, attribute, metric, value))
                keys = _keys(run, method=method)
                if run["available"] and method not in results.about["methods"]:
                    keys["note"] = ", ".join(filter(None, [keys["note"], NOT_RUN]))
                keys |= {f"global_{layout.measure}": str(target)} if target else {}
                rows.append(Row(block + run_title(run), titles[method], cells, keys))
    name, notes = f"table_{table}", distinct(_notes(results, rows) + notes)
    return Table(*read_caption("faircal", name), columns, rows, notes, name=name)


def _cells(results: Results, table: int, run: Run, method: str, metric: str) -> list[Cell]:
    layout = LAYOUTS[table]
    values = {source: printed(table, run, method, metric, source) for source in layout.sources}
    found = results.value(run, method, metric)
    cell = number(found.mean, None if layout.measure else found.sd)
    if not run["available"]:
        cell = NO_DATA
    elif method not in results.about["methods"]:
        cell = replace(cell, text=NOT_RUN)
    against = values.get(SOURCE_OF_PROTOCOL.get(results.protocol, ""))
    mark = (
        against.judge(found.mean) if against and not why_not_judged(run, results.protocol) else ""
    )
    judged = replace(cell, mark=mark, values={**cell.values, "_verdict": mark})
    return [*map(printed_cell, values.values()), judged]


def _notes(results: Results, rows: Sequence[Row]) -> list[str]:
    cells = [cell for row in rows for cell in row.cells]
    notes = [SYNTHETIC * results.is_synthetic]
    notes.append(f"Protocol: {results.protocol}; K = {results.about['clusters']}.")
    if any(cell.mark in ("reproduced", "differs") for cell in cells):
        source = SOURCES[SOURCE_OF_PROTOCOL[results.protocol]]
        notes.append(JUDGING_NOTE.format(source=source))
    unjudged: dict[str, list[str]] = {}
    for run in results.runs:
        if reason := why_not_judged(run, results.protocol):
            unjudged.setdefault(reason, []).append(run["dataset"] + "/" + run["model"])
    return notes + [f"Not judged, as {why}: {', '.join(runs)}." for why, runs in unjudged.items()]


def time_table(results: Results, seconds: Seconds) -> Table:
    titles = results.about["methods"]
    rows = []
    for run in results.runs:
        for step, title in (STEPS | {m: titles[m] for m in MAIN if m in titles}).items():
            took = seconds.get((run["dataset"], run["model"], step))
            cells = [
                printed_cell(printed(1, run, step, "seconds", "ours"), digits=0),
                number(took, digits=1) if run["available"] else NO_DATA,
            ]
            rows.append(Row(run_title(run), title, cells, _keys(run, step=step)))
    columns = [Column("seconds_ours", SOURCES["ours"]), Column("seconds", "This run")]
    notes = [
        SYNTHETIC * results.is_synthetic,
        "A dash is a step that did not run or left no benchmark.",
    ]
    title, caption = read_caption("faircal", "table_1")
    return Table(title, caption, columns, rows, distinct(notes), stub="Step", name="table_1")
