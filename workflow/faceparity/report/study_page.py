"""A calibration study's report.html: what was found first, then the detail in folds."""

from collections.abc import Iterator, Mapping, Sequence

from markupsafe import Markup

from faceparity.report import study_tables
from faceparity.report.audit import page as audit_page
from faceparity.report.audit import tables as audit_tables
from faceparity.report.audit.cautions import alarms_of, data_cautions, method_notes, missed_targets
from faceparity.report.audit.decision import Decision
from faceparity.report.audit.questions import page as questions
from faceparity.report.audit.verdict import conclusions, joint_verdict, verdict_line
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import impostor_mix
from faceparity.report.libraries import libraries_table
from faceparity.report.page import Fact, Provenance, bullets, paragraph, render_page, table_block
from faceparity.report.results import Results, run_title
from faceparity.report.summary import Summary
from faceparity.report.tables import SYNTHETIC, Table, distinct
from faceparity.report.verdicts import verdicts

MOSTLY = 0.6
"""With a larger share of impostor pairs, an accuracy looks better than it is."""


def blocks(*tables: Table) -> list[Markup]:
    return [table_block(table) for table in tables if table.rows]


def build(
    summary: Summary,
    provenance: Provenance,
    paper: Mapping[str, Table] | None = None,
    figures: Sequence[Markup] = (),
) -> str:
    """A paper's page opens with its claims, and any other with the audit's verdict."""
    results, audits = summary.results, summary.audits
    about = results.about
    warnings = distinct(warnings_of(summary))
    noted = {audit_page.WARNINGS: [bullets(warnings)] if warnings else []}
    findings = [paragraph(line) for line in joint_verdict(audits)]
    findings += audit_page.for_each(audits, lambda audit: [bullets(conclusions(audit))])
    if paper:
        title, opening = f"FairCal: {about['name']} ({results.protocol} protocol)", []
        shown = {
            **noted,
            "Tables": [table_block(table) for table in paper.values()],
            "Figures": list(figures),
        }
        folded = {
            "Libraries": blocks(libraries_table(results)),
            "Audit": findings + blocks(*(audit_tables.group_table(a, a.point) for a in audits)),
        }
    else:
        subject = run_title(audits[0].run) if len(results.runs) == 1 else "several models"
        title, opening = f"Face verification audit: {subject}", audit_page.opening(results, audits)
        shown = audit_page.sections(results, audits) | noted
        summaries = (study_tables.summary_table(results, by_group=b) for b in (False, True))
        claims, evidence = study_tables.verdict_tables(results, verdicts(results))
        folded = {
            audit_page.EVERY_METHOD: audit_page.for_each(audits, audit_page.every_method),
            audit_page.EVERY_CHECK: findings,
            **_audit_detail(audits),
            "By fold": blocks(*summaries),
            "FairCal's claims": blocks(claims, evidence) if evidence.rows else [],
        }
    compared = len(about["protocols"]) > 1
    folded |= {
        "Seeds": blocks(study_tables.seeds_table(results)),
        "Protocols": blocks(*study_tables.protocol_tables(results)) if compared else [],
        "Dropped images": blocks(study_tables.losses_table(results)),
        "Fits": blocks(study_tables.fits_table(results)),
        "Provenance": provenance.blocks(facts_of(results)),
    }
    banners = distinct([*alarms_of(results), SYNTHETIC * results.is_synthetic, provenance.banner])
    return render_page(title, banners, shown | folded, folded=folded, opening=opening)


def _audit_detail(audits: list[Audit]) -> dict[str, list[Markup]]:
    from faceparity.report.audit.figures import figures  # matplotlib is slow to import

    return {
        "Groups": [
            block
            for audit in audits
            for block in (
                *blocks(*(audit_tables.group_table(audit, point) for point in audit.points)),
                paragraph(impostor_mix(audit)),
            )
        ],
        **questions.sections(audits),
        "Suspects": blocks(*map(audit_tables.suspects_table, audits)),
        "Fairness measures": blocks(*map(audit_tables.fairness_table, audits)),
        "Curves": [
            f
            for audit in audits
            for a in audit.run["attributes"] or [""]
            for f in figures(audit, a)
        ],
        "Gains": blocks(*(table for audit in audits for table in audit_tables.gain_tables(audit))),
    }


def summary_lines(summary: Summary) -> list[str]:
    """What a run says of a study in the terminal, before its verdict."""
    results, lines = summary.results, alarms_of(summary.results)
    for audit in summary.audits:
        accuracy = results.value(audit.run, "baseline", "accuracy")
        line = f"{run_title(audit.run)}: the AUROC is {audit.run['pooled']['auroc']:.4f}"
        line += f", and the baseline is {accuracy.mean:.2f}% accurate." if accuracy.folds else "."
        if accuracy.folds and (impostors := audit.run.get("impostor_share", 0)) > MOSTLY:
            line += f" Rejecting every pair would be {impostors:.2%} accurate."
        lines.append(line)
    return lines


def verdict_lines(summary: Summary) -> list[str]:
    """What a run ends on, if the study sets a limit."""
    if not summary.results.about["limits"]:
        return []
    lines = []
    for audit in summary.audits:
        verdict = [verdict_line(audit), *Decision.of(audit).further_reason()]
        lines.append(f"{run_title(audit.run)}: {' '.join(verdict)}")
    return lines + joint_verdict(summary.audits)


def warnings_of(summary: Summary) -> Iterator[str]:
    for audit in summary.audits:
        about = f"{run_title(audit.run)}: " if len(summary.results.runs) > 1 else ""
        yield from (about + text for text in (*data_cautions(audit), *missed_targets(audit)))
    yield from method_notes(summary.results)


def facts_of(results: Results) -> Iterator[Fact]:
    for run in results.available_runs:
        section = run_title(run)
        yield from ((section, f"{name} (sha256)", digest) for name, digest in run["sha256"].items())
        if run["weights_sha256"]:
            made_by = "embeddings" if run["kind"] in ("precomputed", "scores") else "weights"
            yield section, f"{made_by} (sha256)", run["weights_sha256"]
        yield from (
            (section, f"{step} ran on", where) for step, where in run["devices"].items() if where
        )
        for result in results.main_results(run):
            if "device" in result:
                yield section, f"{result['method']} ran on", result["device"]
