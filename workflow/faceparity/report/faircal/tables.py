"""Tables 1 to 10, with this run beside the printed values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from faceparity.report.faircal import published
from faceparity.report.faircal.published import SOURCES, printed, printed_cell, why_not_judged
from faceparity.report.metric_names import ACCURACY, STATISTICS, metric_title, percent
from faceparity.report.results import Results, Run, coverage_note, row_keys, run_title
from faceparity.report.table import SYNTHETIC, Cell, Column, Row, Table, distinct, number
from faceparity.report.titles import read_caption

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
    return row_keys(run) | others | {"published_for": published.paper_title(run)}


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
    against = values.get(published.SOURCE_OF_PROTOCOL.get(results.protocol, ""))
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
        source = SOURCES[published.SOURCE_OF_PROTOCOL[results.protocol]]
        notes.append(published.JUDGING_NOTE.format(source=source))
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
