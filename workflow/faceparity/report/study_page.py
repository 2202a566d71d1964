"""A calibration study's report.html: verdicts first, provenance last."""

from collections.abc import Iterator, Mapping, Sequence

from markupsafe import Markup

from faceparity.report import study_tables
from faceparity.report.audit import tables as audit_tables
from faceparity.report.audit.verdict import conclusions, joint_verdict, verdict_line
from faceparity.report.audit.view import Audit
from faceparity.report.audit.words import impostor_mix, missed_targets
from faceparity.report.faircal.comparison import pair_counts, reproduction
from faceparity.report.libraries import libraries_table
from faceparity.report.page import (
    bullets,
    paragraph,
    render_page,
    subheading,
    table_block,
)
from faceparity.report.provenance import Fact, Provenance
from faceparity.report.results import Results, run_title
from faceparity.report.summary import Summary
from faceparity.report.table import SYNTHETIC, Table, distinct
from faceparity.report.verdicts import verdicts


def blocks(*tables: Table) -> list[Markup]:
    return [table_block(table) for table in tables if table.rows]


def build(
    summary: Summary,
    provenance: Provenance,
    paper: Mapping[str, Table] | None = None,
    figures: Sequence[Markup] = (),
) -> str:
    """A paper's page opens with its verdicts, and any other with the audit's conclusions."""
    results, audits = summary.results, summary.audits
    about = results.about
    overview, evidence = study_tables.verdict_tables(results, verdicts(results))
    claims = blocks(overview) if evidence.rows or paper else []
    warnings = distinct(warnings_of(summary))
    findings = [paragraph(line) for line in joint_verdict(audits)] + [
        block
        for audit in audits
        for block in (subheading(run_title(audit.run)), bullets(conclusions(audit)))
    ]
    noted = {"Warnings": [bullets(warnings)] if warnings else []}
    if paper:
        opening = {
            "Verdicts": reproduction(results, paper) + claims,
            **noted,
            "Tables": [table_block(table) for table in paper.values()],
            "Figures": list(figures),
            "Libraries": blocks(libraries_table(results)),
            "Audit": findings
            + blocks(*(audit_tables.group_table(audit, audit.point) for audit in audits)),
        }
    else:
        summaries = (study_tables.summary_table(results, by_group=b) for b in (False, True))
        opening = {
            "Findings": findings,
            **noted,
            **_audit_sections(audits),
            "By fold": claims + blocks(*summaries),
        }
    compared = len(about["protocols"]) > 1
    counts = [pair_counts(results)] if paper else []
    sections = opening | {
        "Seeds": blocks(study_tables.seeds_table(results)),
        "Protocols": blocks(*study_tables.protocol_tables(results)) if compared else [],
        "Dropped images": blocks(study_tables.losses_table(results), *counts),
        "Details": blocks(evidence, study_tables.fits_table(results)),
        "Provenance": provenance.blocks(facts_of(results)),
    }
    banners = distinct([*alarms_of(results), SYNTHETIC * results.is_synthetic, provenance.banner])
    return render_page(f"{about['name']} ({results.protocol} protocol)", banners, sections)


def _audit_sections(audits: list[Audit]) -> dict[str, list[Markup]]:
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


def alarms_of(results: Results) -> list[str]:
    """About the models that cannot tell people apart. They come before everything else."""
    runs = [run for run in results.available_runs if run["alarm"]]
    return [f"Warning: for {run_title(run)}, {run['alarm']}" for run in runs]


def summary_lines(summary: Summary) -> list[str]:
    """What a run says of a study in the terminal, before its verdict."""
    results, lines = summary.results, alarms_of(summary.results)
    for audit in summary.audits:
        accuracy = results.value(audit.run, "baseline", "accuracy")
        line = f"{run_title(audit.run)}: the AUROC is {audit.run['pooled']['auroc']:.4f}"
        line += f", and the baseline is {accuracy.mean:.2f}% accurate." if accuracy.folds else "."
        lines.append(line)
    return lines


def verdict_lines(summary: Summary) -> list[str]:
    """What a run ends on, if the study sets a limit."""
    if not summary.results.about["limits"]:
        return []
    lines = [f"{run_title(audit.run)}: {verdict_line(audit)}" for audit in summary.audits]
    return lines + joint_verdict(summary.audits)


def warnings_of(summary: Summary) -> Iterator[str]:
    results = summary.results
    for audit in summary.audits:
        yield from (f"{run_title(audit.run)}: {miss}" for miss in missed_targets(audit))
    for run in results.available_runs:
        yield from (f"{run['dataset']}: {warning}" for warning in run["warnings"])
    left_out: dict[str, list[str]] = {}
    for result in results.about["results"]:
        title = results.about["methods"][result["method"]]
        if result["left_out"]:
            left_out.setdefault(
                f"{result['dataset']}: left out, as {result['left_out']}", []
            ).append(title)
        setting = f"{result['protocol']}, K = {result['clusters']}, seed {result['seed']}"
        where = f"{result['dataset']}, {result['model']}, {title} ({setting})"
        yield from (f"{where}: {warning}" for warning in result["warnings"])
    yield from (f"{reason}: {', '.join(distinct(titles))}." for reason, titles in left_out.items())
    if unasked := results.about["unasked"]:
        yield (
            "Left out, as they need embeddings and train for minutes to hours, unless named: "
            f"{', '.join(unasked)}."
        )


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
