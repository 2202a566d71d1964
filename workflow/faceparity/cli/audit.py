"""`faceparity audit`: one study of a score file, by the calls that the workflow's stages make."""

import os
import re
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from faceparity.arrays import Ints
from faceparity.auditing.fitting import fit_method, given_clusters
from faceparity.auditing.measuring import measure_model
from faceparity.auditing.scoring import score_pairs
from faceparity.calibration.clustering import Clustering, cluster_folds
from faceparity.calibration.cross_validation import Comparisons
from faceparity.calibration.maps import MapFitter
from faceparity.calibration.method import Options
from faceparity.calibration.selection import Selection
from faceparity.cli.out_folder import OutFolder
from faceparity.cli.process import usable_cores
from faceparity.config.calibration_study import CalibrationStudy, Fit, Run
from faceparity.config.load import load_config
from faceparity.config.outputs import table_files
from faceparity.config.project import Project
from faceparity.config.registry import METHODS, is_plugin, method_entry
from faceparity.datasets.complete import read_complete
from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.precomputed import read_precomputed
from faceparity.datasets.score_files import score_columns
from faceparity.errors import FaceparityError
from faceparity.metrics.evaluate import Conventions, evaluate
from faceparity.metrics.predictions import HeldOut
from faceparity.parallel import in_order
from faceparity.report import study_page
from faceparity.report.audit.checks import outcome_of_study
from faceparity.report.audit.terminal import terminal_summary
from faceparity.report.provenance import Provenance
from faceparity.report.summary import (
    Evaluated,
    Measured,
    Summary,
    add_predictions,
    open_predictions,
)
from faceparity.store.atomic import sha256
from faceparity.store.embeddings import embeddings_table, in_image_order

EXIT_STATUS = {"pass": 0, "fail": 1, "undecided": 3}
STUDY = "audit"
MAX_THREADS = 4
PAIRS_AT_ONCE = 8_000_000
"""Each method in progress holds several arrays of the pairs' length."""


@dataclass(frozen=True)
class Inputs:
    pairs: Path
    images: Path | None
    embeddings: Path | None
    scores: list[str] | None
    distance: bool
    attributes: list[str] | None


def _name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text).strip("-_")[:40] or "data"


def audit_config(inputs: Inputs, study: dict[str, Any]) -> dict[str, Any]:
    for path in (inputs.pairs, inputs.images, inputs.embeddings):
        if path and not path.is_file():
            raise FaceparityError(f"There is no file {path}.")
    embeddings = inputs.embeddings and str(inputs.embeddings.absolute())
    if inputs.embeddings and not inputs.scores:
        if inputs.distance:
            raise FaceparityError("--distance describes a column of scores. Name it with --score.")
        models = {_name(inputs.embeddings.stem): {"kind": "precomputed", "embeddings": embeddings}}
    else:
        columns = inputs.scores or score_columns(inputs.pairs)
        scores = {"kind": "scores", "distance": inputs.distance, "embeddings": embeddings}
        models = {_name(column): scores | {"column": column} for column in columns}  # type: ignore[misc]
        if len(models) < len(columns):
            raise FaceparityError(
                f"The score columns {', '.join(columns)} need more distinct names."
            )
    dataset = {
        "format": "scores",
        "pairs": str(inputs.pairs.absolute()),
        "images": inputs.images and str(inputs.images.absolute()),
        "attributes": inputs.attributes,
        "clusters": study.pop("clusters_from"),
    }
    if study["methods"] is None:
        study["methods"] = [name for name, method in METHODS.items() if not method.learned]
    study["methods"] = list(dict.fromkeys(["baseline", *study["methods"]]))
    name = _name(inputs.pairs.stem)
    return {
        "datasets": {name: dataset},
        "models": models,
        "studies": {STUDY: study | {"runs": {name: list(models)}}},
    }


def audit(config: dict[str, Any], out: OutFolder) -> int:
    """Write the outputs, print the conclusions, and return the exit status."""
    project = Project(load_config(config, alone=True))
    study = project.study(STUDY)
    assert isinstance(study, CalibrationStudy)
    with out.writing([*table_files(study.settings), "report.html"]) as scratch:
        with open_predictions(scratch) as predictions, _gpu_for(study):
            summary = _summary(study, predictions)
        summary.write_csv_files(scratch)
        page = study_page.build(summary, Provenance(project.config_used_by(study)))
        (scratch / "report.html").write_text(page, encoding="utf-8")
    try:
        print(*terminal_summary(summary), f"Wrote {out.path / 'report.html'}", sep="\n", flush=True)
    except BrokenPipeError:
        # A reader such as `head` has gone. The outcome stands, and nothing more is to be written.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return EXIT_STATUS[outcome_of_study(summary.audits)]


def _gpu_for(study: CalibrationStudy) -> AbstractContextManager[object]:
    if not any(method_entry(method).learned for method in study.settings.methods):
        return nullcontext()
    from faceparity.cli.gpu_locks import own_gpus

    return own_gpus(1)


def _summary(study: CalibrationStudy, predictions: pq.ParquetWriter) -> Summary:
    (name,), data = study.datasets, study.data
    files = {"root": data.root(name), **data.named_files(name)}
    source = Source.from_settings(files | data.reader_options(name))
    dataset, read = read_complete(data.format(name).reader, source)
    runs, methods = [], []
    for run in study.runs:
        measured, evaluated = _audit_model(study, run, dataset, read, predictions)
        runs.append(measured)
        methods += evaluated
    return Summary.of(study.about, runs, methods)


def _audit_model(
    study: CalibrationStudy,
    run: Run,
    dataset: Dataset,
    read: dict[str, Any],
    predictions: pq.ParquetWriter,
) -> tuple[Measured, list[Evaluated]]:
    images, scoring = dataset.images, study.scoring(run)
    file = study.models.own_file(run.model, run.dataset) if study.embeddings_of(run) else None
    embedded = None
    if file:
        embedded = in_image_order([embeddings_table(*read_precomputed(file))], images.image)
    selection = Selection(**scoring.pop("selection"))
    scored = score_pairs(
        images, dataset.pairs, embedded, selection, has_images=dataset.has_images, **scoring
    )
    pairs, tested = scored.pairs, scored.pairs[scored.pairs.tested]
    load_embeddings = (lambda: embedded[1]) if embedded else None
    threads = max(1, min(usable_cores(), MAX_THREADS, PAIRS_AT_ONCE // len(pairs)))

    @cache
    def clusters_by(algorithm: str) -> dict[int, Ints]:
        assert embedded
        how = study.clustering(run, algorithm, str(study.settings.clusters), study.seed)
        return cluster_folds(pairs, embedded[1], Clustering(**how), threads)

    def clusters_for(fit: Fit) -> dict[int, Ints]:
        if algorithm := study.algorithm(fit):
            return clusters_by(algorithm)
        return given_clusters(pairs, images) if study.has_given_clusters(fit) else {}

    fits = {fit: clusters_for(fit) for fit in study.fits if fit.run == run}
    conventions = Conventions(**study.conventions(run), cosines=scored.cosines)

    def cross_validate(fit: Fit) -> tuple[HeldOut, Evaluated]:
        settings = study.fitting(fit)
        data = Comparisons(pairs, images, load_embeddings, fits[fit], scored.cosines)
        options = Options(MapFitter(settings["calibrator"]), **settings["options"])
        held_out, notes = fit_method(settings["plugin"], data, options)
        metrics, _ = evaluate(tested, held_out, conventions)
        return held_out, Evaluated(study.describe(fit) | notes, metrics, held_out.threshold_table())

    # torch has one random generator for the whole process, and a user's method may have too.
    shares_state = any(is_plugin(f.method) or method_entry(f.method).learned for f in fits)
    fitted, methods = {}, []
    for held_out, evaluated in in_order(cross_validate, fits, 1 if shares_state else threads):
        fitted[evaluated.about["method"]] = held_out
        methods.append(evaluated)
        for part in held_out.prediction_parts(tested):
            batches = pa.Table.from_pandas(part, preserve_index=False).to_batches(2**20)
            add_predictions(predictions, evaluated.about, batches)
    distance = scoring["distance"]
    tables, notes = measure_model(pairs, images, fitted, distance=distance, **study.measuring())
    notes |= read | scored.notes | {"warnings": read["warnings"] + scored.notes["warnings"]}
    notes |= {"weights_sha256": file and sha256(file), "devices": {}}
    return Measured(notes, tables | {"losses": scored.losses}), methods
