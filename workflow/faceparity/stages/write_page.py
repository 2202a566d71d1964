import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markupsafe import Markup

from faceparity.files import atomic
from faceparity.jobs.code import stage_digest
from faceparity.jobs.records import Record, records_behind
from faceparity.report import study_page
from faceparity.report.audit.checks import outcome_of_study
from faceparity.report.debface import page as debface_page
from faceparity.report.page import Fact, Provenance
from faceparity.report.summary import Summary
from faceparity.stages import Output
from faceparity.stages.tabulate import StudyFiles, paper_tables, read_findings
from faceparity.storage import read_notes


@dataclass(frozen=True)
class Settings:
    debface: dict[str, Any] | None
    config: dict[str, Any]
    listings: dict[str, str]


def write_page(
    *,
    files: StudyFiles,
    figures: list[Path],
    settings: Settings,
    out_page: Path,
    out_verdict: Output,
) -> None:
    sources = [*filter(None, [files.summary, files.cohorts]), *files.benchmarks, *figures]
    records = records_behind(sources, through_trainings=False)
    kept = {r.stage for r in records.values() if r.code != stage_digest(r.stage, r.settings)}
    provenance = Provenance(settings.config, settings.listings, sorted(kept))
    blocks = [Markup(path.read_text(encoding="utf-8")) for path in figures]
    if settings.debface:
        found = read_findings(files, settings.debface)
        page = debface_page.build(found, provenance, blocks, _embedders(records))
        ending: dict[str, Any] = {"summary": debface_page.verdict_lines(found)}
        ending |= {"verdict": [], "fails_run": False}
    else:
        assert files.summary
        summary = Summary.load(files.summary)
        tables = paper_tables(summary, files.timings) if figures else None
        page = study_page.build(summary, provenance, tables, blocks)
        is_enforced = summary.results.about["enforce"]
        ending = {
            "summary": study_page.summary_lines(summary),
            "verdict": study_page.verdict_lines(summary),
            "fails_run": is_enforced and outcome_of_study(summary.audits) != "pass",
        }
    for path, text in ((out_page, page), (out_verdict, json.dumps(ending))):
        with atomic(path) as scratch:
            scratch.write_text(text, encoding="utf-8")


def _embedders(records: dict[Path, Record]) -> list[Fact]:
    facts = []
    for path, record in sorted(records.items()):
        if record.stage in ("embed", "project") and path.stem == "0" and path.exists():
            notes, name = read_notes(path), "/".join(path.parts[-5:-1])
            section = "Embeddings: device, and sha256 of the weights"
            facts.append((section, name, f"{notes['device']}, {notes['sha256']}"))
    return facts
