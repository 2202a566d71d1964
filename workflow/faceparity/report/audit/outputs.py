"""An audit's files, and what it prints in a terminal or shows in a notebook."""

import json
import math
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import Markup

from faceparity.auditing.audit import Audit, ModelAudit
from faceparity.errors import refusals_explained
from faceparity.report.audit import questions, words
from faceparity.report.out_folder import ANSWERS, OutFolder, claimed, table_names
from faceparity.storage import write_csv

ROWS, COLUMNS = 23, 100
"""A screen, less the line that names the page."""
REASONS_SHOWN = 2
MOSTLY_IMPOSTORS = 0.6
"""With a larger share of impostor pairs, an accuracy looks better than it is."""
RATES_AND_INTERVALS = ["fmr", "fmr_low", "fmr_high", "fnmr", "fnmr_low", "fnmr_high"]
COPIED_AT_ONCE = 2**24


def save(audit: Audit, folder: Path) -> Path:
    with refusals_explained(), claimed(folder, audit.inputs) as out:
        publish(audit, out)
    return folder / "report.html"


def publish(audit: Audit, out: OutFolder) -> None:
    """Puts all of the command's files in a claimed folder, less the answers that it lacks."""
    from faceparity.report.audit import page  # matplotlib is slow to import

    predictions = audit.predictions_file
    assert predictions
    lacking = [name for name in ANSWERS if getattr(audit, name).empty]
    tables = [f"{name}.csv" for name in table_names(audit.plan.settings) if name not in lacking]
    with out.writing([*tables, "predictions.parquet", "audit.json", "report.html"]) as scratch:
        write_tables(audit, scratch)
        predictions.seek(0)
        with (scratch / "predictions.parquet").open("wb") as copy, ThreadPoolExecutor(1) as beside:
            copying = beside.submit(shutil.copyfileobj, predictions, copy, COPIED_AT_ONCE)
            (scratch / "report.html").write_text(page.audit_page(audit), encoding="utf-8")
            copying.result()


def write_tables(audit: Audit, folder: Path) -> None:
    """The CSV files and audit.json."""
    for name in table_names(audit.plan.settings):
        write_csv(folder / f"{name}.csv", getattr(audit, name))
    (folder / "audit.json").write_text(as_json(audit), encoding="utf-8")


def as_json(audit: Audit) -> str:
    """The outcome and what it rests on, for programs. An unknown or infinite number is null."""
    record = {
        "program": "faceparity",
        "version": metadata.version("faceparity"),
        "outcome": audit.outcome,
        "limits": audit.plan.settings.limits,
        "checks": _records(audit.checks.drop(columns="note")),
        "findings": [_findings(model) for model in audit.models],
        "inputs": _hashes(audit),
        "seed": audit.plan.seed,
    }
    return json.dumps(record, indent=2, allow_nan=False) + "\n"


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    known = table.notna() & ~table.isin([math.inf, -math.inf])
    return table.astype(object).where(known, None).to_dict("records")


def _findings(model: ModelAudit) -> dict[str, Any]:
    everyone = model.groups_at(model.point)[["threshold", *RATES_AND_INTERVALS]].head(1)
    return {
        "dataset": model.run.dataset,
        "model": model.run.model,
        "synthetic": model.run.synthetic,
        "outcome": model.release.outcome,
        "operating_point": model.point,
        **_records(everyone)[0],
        "headlines": [words.joined(*finding) for finding in words.headlines(model)],
        "warnings": [*filter(None, [model.measures.alarm]), *model.account.warnings],
    }


def _hashes(audit: Audit) -> dict[str, str]:
    """The sha256 of each input file, and of each model's embeddings or weights."""
    hashes: dict[str, str] = {}
    has_several = len({model.run.dataset for model in audit.models}) > 1
    for model in audit.models:
        origin, calibrator = model.measures.origin, model.measures.calibrator
        files = dict(origin.sha256)
        if origin.weights_sha256:
            files[f"model {model.run.model}"] = origin.weights_sha256
        if calibrator:
            files[calibrator.file] = calibrator.sha256
        prefix = f"{model.run.dataset}/" if has_several else ""
        hashes |= {prefix + name: digest for name, digest in files.items()}
    return hashes


def terminal_summary(audit: Audit) -> list[str]:
    """The page's top, in its order and on one screen for each model.

    No warning on the data is dropped. Those on the methods are shown while there is room.
    """
    lines, ending = words.alarms(audit), words.joint_verdict(audit)
    for model in audit.models:
        lines += [f"{model.run.title}:", *(f"  {line}" for line in _model_lines(model))]
    lines += [f"Warning: {warning}" for warning in words.data_warnings(audit)]
    notes = words.method_warnings(audit)
    room = ROWS * len(audit.models) - _rows([*lines, *ending])
    shown = len(notes)
    while shown and _rows(notes[:shown]) + (shown < len(notes)) > room:
        shown -= 1
    if hidden := len(notes) - shown:
        notes[shown:] = [f"The report has more warnings ({hidden}) on methods and thresholds."]
    return [*lines, *notes, *ending]


def _rows(lines: Iterable[str]) -> int:
    return sum(math.ceil(len(line) / COLUMNS) for line in lines)


def _model_lines(model: ModelAudit) -> Iterator[str]:
    auroc = "" if model.release.limits else words.auroc(model)
    yield words.joined(words.verdict_line(model), auroc)
    yield words.joined(words.ADVICE[model.release.outcome], *words.reasons(model)[:REASONS_SHOWN])
    yield from (words.joined(*finding) for finding in words.headlines(model))
    yield from questions.short_answers(model)
    yield words.joined(*words.advice(model))
    yield words.tested(model)
    yield f"Next: {next(words.next_steps(model))}"


def study_summary(audit: Audit) -> list[str]:
    """What a run of the workflow says of a study, before its verdict."""
    lines = words.alarms(audit)
    for model in audit.models:
        accuracy = audit.metrics.value(model.run, "baseline", "accuracy")
        line = f"{model.run.title}: the AUROC is {model.measures.pooled.auroc:.4f}"
        line += f", and the baseline is {accuracy.mean:.2f}% accurate." if accuracy.folds else "."
        if accuracy.folds and model.account.impostor_share > MOSTLY_IMPOSTORS:
            line += f" Rejecting every pair would be {model.account.impostor_share:.2%} accurate."
        lines.append(line)
    return lines


def study_verdict(audit: Audit) -> list[str]:
    """What a run of the workflow ends on, if the study sets a limit."""
    lines = [
        words.joined(
            f"{model.run.title}:", words.verdict_line(model), *words.reasons(model)[:REASONS_SHOWN]
        )
        for model in audit.models
        if model.release.limits
    ]
    return lines + words.joint_verdict(audit)


def notebook_view(audit: Audit) -> Markup:
    """The terminal's summary, and each group's rates at the deciding point."""
    rows = pd.concat(m.groups_at(m.point).assign(model=m.run.model) for m in audit.models)
    rows = rows[["model", "attribute", "group", "people", *RATES_AND_INTERVALS]]
    table = rows.to_html(index=False, float_format="{:.3%}".format, na_rep="")
    return Markup('<pre style="white-space: pre-wrap">{}</pre>').format(audit) + Markup(table)
