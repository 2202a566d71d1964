"""The study behind DebFace's tables, figures and page."""

from pathlib import Path

from faceparity.config.planning.debface_analyses import Analyses
from faceparity.config.planning.graph import File, upstream_of
from faceparity.config.planning.models import ModelPlanner
from faceparity.config.planning.publication import (
    Publication,
    figures_from,
    from_folder,
    provenance,
    tables_from,
)
from faceparity.config.training_schema import DebFaceStudy

REPORT = "faceparity.report.debface."
TABLES = [f"table_{n}" for n in (1, 2, 3, 4, "s1", "s2", "s3", "s4", "s5")]
DATA_FILES = [
    f"{n}.csv" for n in ("cohorts", "false_accepts", "estimation", "probes", "benchmarks")
]


def plan_debface_study(models: ModelPlanner, name: str, study: DebFaceStudy) -> Publication:
    planner, data = Analyses(models, name, study), models.data
    inputs, extra = planner.results()
    files = [
        f
        for given in inputs.values()
        for f in ([given] if isinstance(given, File) else given or [])
    ]
    steps = sorted(upstream_of(files), key=lambda step: (step.stage, step.label))
    datasets = {step.label: step["images"] for step in steps if step.stage == "read_dataset"}
    synthetic = any(data.entry(dataset).is_synthetic for dataset in datasets)
    about = planner.common | {"name": name, "synthetic": synthetic, "lacks": planner.lacks}
    inputs |= {f"dataset:{dataset}": images for dataset, images in datasets.items()}
    inputs |= {f"training:{s.label}": s["history"] for s in steps if s.stage == "train"}
    tables = planner.add(
        "tabulate", "tables", {"plugin": REPORT + "tables:build"} | about, **inputs
    )["folder"]

    labellers = {key: file for key, file in inputs.items() if key.startswith("labeller:")}
    planned = {
        "figure_3": ("heatmaps:cohort_aucs", "test", {"aucs": inputs["aucs"]}),
        "figure_4": ("charts:group_aucs", "test", {"aucs": inputs["aucs"]}),
        "figure_5": ("heatmaps:estimation", "estimation", {"estimation": inputs["estimation"]}),
        "figure_6": ("projection:draw", "test", extra["embedded"] or {}),
        "figure_7": ("heatmaps:false_accepts", "test", {"false_accepts": inputs["false_accepts"]}),
        "figure_8": ("charts:reconstructions", "decoders", {"decoded": extra["decoded"]}),
        "figure_s1": ("charts:labellers", "labellers", labellers),
        "figure_s2": ("charts:impostors", "test", {"impostors": extra["impostors"]}),
    }
    figures = {}
    for figure, (plugin, part, given) in planned.items():
        settings = {
            "plugin": REPORT + plugin,
            "name": figure,
            "paper": "debface",
            "synthetic": synthetic,
        }
        if not any(given.values()):
            reasons = (
                planner.lacks.get(part)
                or planner.lacks.get("test")
                or planner.lacks.get("compared")
            )
            settings["lacks"] = "No data. " + " ".join(reasons or ["No model here can give it."])
        figures[figure] = planner.add("plot", figure, settings | planner.common, **given)["folder"]

    page = planner.add(
        "write_page",
        "page",
        {"plugin": REPORT + "page:build"}
        | about
        | provenance(models, name, [tables, *figures.values()]),
        tables=tables,
        figures=list(figures.values()),
        embeddings=[
            s["table"] for s in steps if s.stage in ("embed", "project") and s.label.endswith("-0")
        ],
        **inputs,
    )["file"]
    copies = from_folder(tables, DATA_FILES) | tables_from(tables, TABLES) | figures_from(figures)
    return Publication(
        name,
        Path(data.config.results, name),
        data.graph.cache / "publish",
        copies | {"report.html": (page, page.path)},
        skipped=list(
            dict.fromkeys(m for part, found in planner.lacks.items() if part for m in found)
        ),
        captions="debface",
    )
