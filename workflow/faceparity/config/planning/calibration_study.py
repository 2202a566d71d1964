"""A study that compares calibration methods."""

from pathlib import Path
from typing import Any

from faceparity.config.planning.calibration import Result, Run
from faceparity.config.planning.data import NoData
from faceparity.config.planning.faircal_paper import FairCalPaper
from faceparity.config.planning.graph import File
from faceparity.config.planning.models import ModelPlanner
from faceparity.config.planning.publication import (
    Publication,
    figures_from,
    from_folder,
    provenance,
    publish_pairs,
    tables_from,
)
from faceparity.config.registry import FORMATS, METHODS, method_entry
from faceparity.config.schema import Study
from faceparity.errors import FaceparityError

SUMMARY_FILES = [
    "summary.csv",
    "folds.csv",
    "predictions.parquet",
    "thresholds.csv",
    "losses.csv",
    "verdicts.csv",
    "groups.csv",
    "fairness.csv",
    "gains.csv",
    "pooled.csv",
]


def plan_calibration_study(models: ModelPlanner, name: str, study: Study) -> Publication:
    data, config = models.data, models.data.config
    for dataset in study.runs:
        if FORMATS[data.entry(dataset).format].has_templates:
            raise FaceparityError(
                f"{dataset} compares templates, which only a `debface` study can do."
            )
    listed = [
        Run(models, study, dataset, model, study.protocol[0])
        for dataset, names in study.runs.items()
        for model in names
    ]
    present = [dataset for dataset in study.runs if data.is_available(dataset)]
    absent = [data.absence(dataset) for dataset in study.runs if dataset not in present]
    runs = [run for run in listed if run.dataset in present]
    if not runs:
        raise NoData(" ".join(absent) or "Its `runs` names no model.")
    paper = FairCalPaper(name, listed, runs) if study.kind == "faircal" else None

    results = [r for run in runs for r in _results(run)] + (paper.sweep() if paper else [])
    results = list({tuple(result.about.values()): result for result in results}.values())
    summary = _summarise(name, listed, runs, results, paper)
    files = SUMMARY_FILES + ["seeds.csv"] * (study.seeds > 1)
    files += ["protocols.csv"] * (len(study.protocol) > 1) + ["sweep.csv"] * bool(paper)
    files += ["checks.csv"] * (study.max_fmr is not None or study.max_ratio is not None)
    copies = from_folder(summary, files)

    tables, figures = (paper.tables(summary), paper.figures(summary)) if paper else (None, {})
    if tables:
        copies |= tables_from(tables, FairCalPaper.TABLES) | figures_from(figures)
    page = data.graph.add(
        "write_page",
        name,
        {"plugin": "faceparity.report.study_page:build", **provenance(models, name, [summary])},
        summary=summary,
        tables=tables,
        figures=list(figures.values()),
    )["file"]
    return Publication(
        name,
        Path(config.results, name),
        data.graph.cache / "publish",
        copies | {"report.html": (page, page.path)},
        companions=[publish_pairs(data, dataset) for dataset in present],
        skipped=absent,
        captions="faircal",
    )


def _results(run: Run) -> list[Result]:
    """Every method under every protocol, and the further seeds under the first protocol."""
    study, seed = run.study, run.models.data.config.seed
    under_each = [
        Run(run.models, study, run.dataset, run.model, protocol).result(
            method, study.clusters, seed
        )
        for protocol in study.protocol
        for method in study.methods
    ]
    return under_each + [
        run.result(method, study.clusters, seed + offset)
        for offset in range(1, study.seeds)
        for method in study.methods
        if method_entry(method).clustering or method == "cohortcal"
    ]


def _summarise(
    name: str, listed: list[Run], runs: list[Run], results: list[Result], paper: FairCalPaper | None
) -> File:
    study, data = runs[0].study, runs[0].models.data

    def describe(run: Run) -> dict[str, Any]:
        model = run.models.entry(run.model)
        return {
            "dataset": run.dataset,
            "model": run.model,
            "model_title": model.title or run.model,
            "kind": model.kind,
            "format": run.format,
            "synthetic": data.entry(run.dataset).is_synthetic,
            "available": run in runs,
        } | (paper.describe(run) if paper else {})

    settings = {
        "name": name,
        "protocols": {p: study.settings_of(p).model_dump() for p in study.protocol},
        "overrides": study.overrides,
        "clusters": study.clusters,
        "seed": data.config.seed,
        "unasked": [
            m.title for n, m in METHODS.items() if study.all_methods and n not in study.methods
        ],
        "methods": {method: method_entry(method).title for method in study.methods},
        "runs": [describe(run) for run in listed],
        "results": [result.about for result in results],
    }
    measured = [run.measure() for run in runs]
    return data.graph.add(
        "summarise",
        name,
        settings | study.model_dump(include={"threshold", "max_fmr", "max_ratio"}),
        **{
            name: [step[name] for step in measured]
            for name in ("groups", "fairness", "gains", "curves")
        },
        scores=[result.scored["scores"] for result in results],
        losses=[result.scored["losses"] for result in results],
        predictions=[result.calibrated["predictions"] for result in results],
        thresholds=[result.calibrated["thresholds"] for result in results],
        metrics=[result.evaluated["metrics"] for result in results],
    )["folder"]
