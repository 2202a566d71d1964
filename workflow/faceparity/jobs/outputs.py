"""The names of a study's public files, below its folder."""

from faceparity.config.schema import DebFaceStudy, Study
from faceparity.report import out_folder

TABLES = {
    "faircal": [f"table_{number}" for number in range(1, 11)],
    "debface": [f"table_{number}" for number in (1, 2, 3, 4, "s1", "s2", "s3", "s4", "s5")],
}
FIGURES = {
    "faircal": [f"figure_{number}" for number in range(1, 6)],
    "debface": [f"figure_{number}" for number in (3, 4, 5, 6, 7, 8, "s1", "s2")],
}
DEBFACE_DATA = ["cohorts", "false_accepts", "estimation", "probes", "benchmarks"]
VERDICT = "verdict.json"
"""What the `report` job leaves for a run to end on."""
OTHER_FILES = ["predictions.parquet", "audit.json"]


def _papers_tables(paper: str) -> list[str]:
    names = TABLES.get(paper, [])
    return [f"tables/{name}.{ending}" for name in names for ending in ("csv", "md", "tex")]


def _papers_figures(paper: str) -> list[str]:
    names = FIGURES.get(paper, [])
    return [f"figures/{name}.{ending}" for name in names for ending in ("pdf", "png")]


def table_files(study: Study | DebFaceStudy) -> list[str]:
    if isinstance(study, DebFaceStudy):
        return [f"{name}.csv" for name in DEBFACE_DATA] + _papers_tables(study.kind)
    names = out_folder.table_names(study)
    return [*(f"{name}.csv" for name in names), *OTHER_FILES, *_papers_tables(study.kind)]


def study_files(study: Study | DebFaceStudy) -> list[str]:
    return [*table_files(study), *_papers_figures(study.kind), "report.html"]


def outdated_files(study: Study | DebFaceStudy) -> list[str]:
    """Those that other settings would make. One that stayed would pass for a result."""
    possible = [f"{name}.csv" for name in out_folder.TABLES + DEBFACE_DATA]
    possible += OTHER_FILES
    for paper in TABLES:
        possible += _papers_tables(paper) + _papers_figures(paper)
    return sorted(set(possible) - set(study_files(study)))
