"""An audit's files, and what it prints in a terminal or shows in a notebook."""

import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import Markup

from faceparity.auditing.audit import Audit, ModelAudit
from faceparity.auditing.release import ReleaseCheck
from faceparity.config.registry import is_plugin
from faceparity.errors import printable, refusals_explained
from faceparity.files import as_private_as
from faceparity.report.audit import page, questions, tables, words
from faceparity.report.audit.questions import next_steps
from faceparity.report.out_folder import ANSWERS, OutFolder, claimed, table_names
from faceparity.storage import write_csv

REASONS_SHOWN, STEPS_SHOWN, METHOD_WARNINGS_SHOWN = 2, 4, 2
MOSTLY_IMPOSTORS = 0.6
"""With a larger share of impostor pairs, an accuracy looks better than it is."""
RATES_AND_INTERVALS = ["fmr", "fmr_low", "fmr_high", "fnmr", "fnmr_low", "fnmr_high"]
REVIEW_COLUMNS = ["identity", "action", "into"]
COPIED_AT_ONCE = 2**24


def save(audit: Audit, folder: Path) -> Path:
    with refusals_explained(), claimed(folder, audit.inputs) as out:
        publish(audit, out)
    return folder / "report.html"


def publish(audit: Audit, out: OutFolder) -> None:
    """Puts all of the command's files in a claimed folder, less the answers that it lacks."""
    predictions = audit.predictions_file
    assert predictions
    lacking = [name for name in ANSWERS if getattr(audit, name).empty]
    files = [f"{name}.csv" for name in table_names(audit.plan.settings) if name not in lacking]
    with out.writing([*files, "predictions.parquet", "audit.json", "report.html"]) as scratch:
        write_tables(audit, scratch)
        predictions.seek(0)
        with (scratch / "predictions.parquet").open("wb") as copy, ThreadPoolExecutor(1) as beside:
            copying = beside.submit(shutil.copyfileobj, predictions, copy, COPIED_AT_ONCE)
            faces = [Path(f) for m in audit.models for f in m.measures.thumbnails.get("file", ())]
            with as_private_as(faces, [scratch / "report.html"]):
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
        "title": page.title(audit),
        "date": audit.provenance.date,
        "outcome": audit.outcome,
        "recommendation": audit.best and _recommendation(*audit.best),
        "limits": audit.plan.settings.limits,
        "checks": _records(audit.checks.drop(columns="note")),
        "findings": [_findings(model) for model in audit.models],
        "warnings": words.warnings(audit),
        "inputs": _hashes(audit),
        "seed": audit.plan.seed,
    }
    return json.dumps(record, indent=2, allow_nan=False) + "\n"


def _recommendation(model: ModelAudit, check: ReleaseCheck) -> dict[str, Any]:
    chosen = {"model": model.run.model, "method": check.option.method}
    return chosen | {"threshold": check.option.threshold, "outcome": check.outcome}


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
        "headlines": _headlines(model),
        "weight": model.account.weight,
        "account": model.account.states,
        "reviews": _records(pd.DataFrame(model.account.reviews, columns=REVIEW_COLUMNS)),
        "warnings": [*filter(None, [model.measures.alarm]), *words.model_warnings(model)],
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
    """The page's top, in its order. No warning on the data is dropped."""
    lines = [*words.alarms(audit), *_options(audit)]
    for model in audit.models:
        name = f"{words.model_title(audit, model)}: " if len(audit.models) > 1 else ""
        lines.append(name + words.verdict_line(model))
        lines += [f"  {line}" for line in words.reasons(model.release)[1:REASONS_SHOWN]]
        lines += [f"  {line}" for line in _headlines(model)]
    lines += words.joint_verdict(audit)
    lines += [line for _, sentences, _ in questions.answers(audit) for line in sentences]
    lines += words.once_if_common(audit, lambda model: [words.tested(model)])
    if any(map(is_plugin, audit.plan.settings.methods)):
        from faceparity.report.faircal_page import terminal_lines  # matplotlib is slow to import

        lines += terminal_lines(audit.metrics)
    lines += [f"Next: {step}" for step in [*next_steps(audit)][:-1][:STEPS_SHOWN]]
    lines += [f"Warning: {text}" for text in words.once_if_common(audit, words.model_warnings)]
    notes = words.method_warnings(audit)
    if hidden := len(notes[METHOD_WARNINGS_SHOWN:]):
        notes[-hidden:] = [f"The report has more warnings ({hidden}) on methods and thresholds."]
    return [printable(line) for line in [*lines, *notes] if line]


def _headlines(model: ModelAudit) -> list[str]:
    return [words.joined(*finding) for finding in words.findings(model)]


def _options(audit: Audit) -> list[str]:
    """Their table, and any recommendation."""
    table = tables.options(audit)
    rows = [[table.stub, *(column.label for column in table.columns)]]
    for row in table.rows:
        rows.append([printable(text) for text in (row.label, *(cell.text for cell in row.cells))])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return [*lines, *filter(None, [words.recommendation(audit)])]


def study_summary(audit: Audit) -> list[str]:
    """What a run of the workflow says of a study, before its verdict."""
    lines = words.alarms(audit)
    for model in audit.models:
        accuracy = audit.metrics.value(model.run, "baseline", "accuracy")
        auroc = model.measures.pooled.auroc
        line = f"{model.run.title}: the AUROC is {auroc:.4f}"
        line += f", and the baseline is {accuracy.mean:.2f}% accurate." if accuracy.folds else "."
        if accuracy.folds and model.account.impostor_share > MOSTLY_IMPOSTORS:
            line += f" Rejecting every pair would be {model.account.impostor_share:.2%} accurate."
        lines += [] if math.isnan(auroc) else [line]
        if audit.plan.settings.kind == "calibration" and (model.gaps or len(model.harmed_clusters)):
            lines += _headlines(model)
    return lines


def study_verdict(audit: Audit) -> list[str]:
    """What a run of the workflow ends on, if the study sets a limit."""
    if not audit.plan.settings.limits:
        return []
    lines = [f"{model.run.title}: {words.verdict_line(model)}" for model in audit.models]
    return [*_options(audit), *lines, *words.joint_verdict(audit)]


def notebook_view(audit: Audit) -> Markup:
    """The terminal's summary, the chart, and each group's rates at the deciding point."""
    from faceparity.report.style import figure_block  # matplotlib is slow to import

    rows = pd.concat(m.groups_at(m.point).assign(model=m.run.model) for m in audit.models)
    rows = rows[["model", "attribute", "group", "people", *RATES_AND_INTERVALS]]
    table = rows.to_html(index=False, float_format="{:.3%}".format, na_rep="")
    summary = Markup('<pre style="white-space: pre-wrap">{}</pre>').format(audit)
    return summary + figure_block(audit.plot(), "Each group's error rates.", "") + Markup(table)
