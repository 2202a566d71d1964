"""One study in this process, by the calls that the workflow's stages make."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from faceparity.api.routes import Route
from faceparity.arrays import Floats, Ints
from faceparity.auditing.comparison import comparison, scores_by_row
from faceparity.auditing.fitting import fit_method, given_clusters
from faceparity.auditing.measuring import measure_model
from faceparity.auditing.quality import detected_qualities
from faceparity.auditing.questions import answers
from faceparity.auditing.scoring import Scored, score_pairs
from faceparity.auditing.shipped import apply_saved
from faceparity.calibration.clustering import cluster_folds
from faceparity.calibration.maps import MapFitter
from faceparity.calibration.method import Comparisons, Options
from faceparity.calibration.selection import Selection
from faceparity.config.registry import is_plugin, method_entry
from faceparity.config.studies import Clustering
from faceparity.data.dataset import Dataset, Source
from faceparity.data.embeddings import Embeddings, read_embeddings
from faceparity.data.reading import read_dataset
from faceparity.jobs.calibration_study import CalibrationStudy, Fit, Run
from faceparity.metrics.folds import Conventions, evaluate
from faceparity.metrics.predictions import HeldOut
from faceparity.report.summary import (
    Evaluated,
    Measured,
    Summary,
    add_predictions,
    open_predictions,
)
from faceparity.runtime import load_plugin, usable_cores

Embedded = tuple[pd.DataFrame, Floats]
Fitted = tuple[HeldOut, Evaluated]
MAX_THREADS = 4
ROWS_PER_WRITE = 2**18
PAIRS_AT_ONCE = 20_000_000
"""Each method in progress holds several arrays of the pairs' length."""


def run_study(
    study: CalibrationStudy, route: Route, file: IO[bytes], retitled: Callable[[str], str]
) -> Summary:
    """The predictions go to the `file`. `retitled` names the inputs in a warning."""
    (name,), data = study.datasets, study.data
    files: dict[str, Any] = {"root": data.root(name), **data.named_files(name)}
    source = Source(**files | data.reader_options(name))
    dataset = read_dataset(data.entry(name).format, source)
    read: dict[str, Any] = {"pairs": len(dataset.pairs), "drawn": dataset.drawn}
    read |= {"has_images": dataset.has_images, "sha256": dataset.sha256}
    pa.default_memory_pool().release_unused()  # the file's text, which can be gigabytes
    read["warnings"] = [retitled(warning) for warning in (*route.warnings, *dataset.warnings)]
    read["sha256"] |= route.sha256
    runs, methods, scores, compared = [], [], {}, {}
    # faceparity.parallel says why the libraries keep to one thread.
    with open_predictions(file) as predictions, _gpu_for(study), threadpool_limits(1):
        for run in study.runs:
            embedded, origin = _embeddings(study, run, route, dataset, source)
            scored, measured, evaluated = _audit_model(
                study, run, route, dataset, embedded, predictions
            )
            warnings = {"warnings": read["warnings"] + measured.notes["warnings"]}
            runs.append(Measured(read | measured.notes | origin | warnings, measured.tables))
            methods += evaluated
            if study.compared:
                scores[run.model] = scores_by_row(scored, len(dataset.pairs))
            del embedded, scored
        if study.compared:
            fmr, seed = study.settings.fmr, study.seed
            compared[name] = comparison(dataset.pairs, dataset.images, scores, fmr=fmr, seed=seed)
    return Summary.of(study.about, runs, methods, compared)


def _gpu_for(study: CalibrationStudy) -> AbstractContextManager[object]:
    if not any(method_entry(method).learned for method in study.settings.methods):
        return nullcontext()
    from faceparity.faces.devices import own_gpus

    return own_gpus(1)


def _embeddings(
    study: CalibrationStudy, run: Run, route: Route, dataset: Dataset, source: Source
) -> tuple[Embedded | None, dict[str, Any]]:
    """And what the report says of where they came from."""
    names = dataset.images.image
    if cached := route.cached.get(run.model):
        loaded = Embeddings.load(cached.embeddings, names)
        origin = {"weights_sha256": loaded.sha256, "devices": vars(loaded.devices)}
        return (loaded.images, loaded.vectors), origin | {"kind": cached.entry["kind"]}
    file = study.models.own_file(run.model, run.dataset) if study.embeddings_of(run) else None
    if not file:
        return None, {"weights_sha256": None, "devices": {}}
    loaded = read_embeddings(file, source).of(names)
    return (loaded.images, loaded.vectors), {"weights_sha256": loaded.sha256, "devices": {}}


def _audit_model(
    study: CalibrationStudy,
    run: Run,
    route: Route,
    dataset: Dataset,
    embedded: Embedded | None,
    predictions: pq.ParquetWriter,
) -> tuple[pd.DataFrame, Measured, list[Evaluated]]:
    images, scoring, vectors = dataset.images, study.scoring(run), embedded and embedded[1]
    selection, distance = Selection(**scoring.pop("selection")), scoring["distance"]
    scored = score_pairs(
        images, dataset.pairs, embedded, selection, has_images=dataset.has_images, **scoring
    )
    pairs, shipped = scored.pairs, None
    if study.saved_calibrator:
        shipped = apply_saved(study.saved_calibrator, pairs, images, vectors, distance=distance)
    fitted = _fit_methods(study, run, scored, images, vectors)
    by_method = {evaluated.about["method"]: held_out for held_out, evaluated in fitted}
    methods = [evaluated for _, evaluated in fitted]
    with ThreadPoolExecutor(1) as beside:
        writing = beside.submit(_write_predictions, predictions, pairs, fitted)
        tables, notes = measure_model(
            pairs, images, by_method, distance=distance, shipped=shipped, **study.measuring()
        )
        writing.result()
    del fitted, by_method
    cached, detected = route.cached.get(run.model), {}
    if cached and cached.chosen_face:
        detected = detected_qualities(cached.faces, images, pairs, **cached.chosen_face)
    answered, unanswered = answers(
        pairs, images, tables["groups"], vectors, detected, distance=distance, **study.asking()
    )
    tables |= answered | {"losses": scored.losses}
    return pairs, Measured(notes | unanswered | scored.notes, tables), methods


def _fit_methods(
    study: CalibrationStudy,
    run: Run,
    scored: Scored,
    images: pd.DataFrame,
    vectors: Floats | None,
) -> list[Fitted]:
    pairs, tested = scored.pairs, scored.pairs[scored.pairs.tested]
    load_embeddings = None if vectors is None else lambda: vectors
    threads = max(1, min(usable_cores(), MAX_THREADS, PAIRS_AT_ONCE // len(pairs)))

    @cache
    def clusters_by(algorithm: str) -> dict[int, Ints]:
        assert vectors is not None
        how = study.clustering(run, algorithm, str(study.settings.clusters), study.seed)
        return cluster_folds(pairs, vectors, Clustering(**how), threads)

    def clusters_for(fit: Fit) -> dict[int, Ints]:
        if algorithm := study.algorithm(fit):
            return clusters_by(algorithm)
        return given_clusters(pairs, images) if study.has_given_clusters(fit) else {}

    fits = {fit: clusters_for(fit) for fit in study.fits if fit.run == run}
    conventions = Conventions(**study.conventions(run), cosines=scored.cosines)

    def cross_validate(fit: Fit) -> Fitted:
        settings = study.fitting(fit)
        data = Comparisons(pairs, images, load_embeddings, fits[fit], scored.cosines)
        options = Options(MapFitter(settings["calibrator"]), **settings["options"])
        held_out, notes = fit_method(fit.method, data, options)
        metrics, _ = evaluate(tested, held_out, conventions)
        return held_out, Evaluated(study.describe(fit) | notes, metrics, held_out.threshold_table())

    def variants(fit: Fit) -> int:
        return len(load_plugin(method_entry(fit.method).plugin).varies_by)

    # torch has one random generator for the whole process, and a user's method may have too.
    if threads == 1 or any(is_plugin(f.method) or method_entry(f.method).learned for f in fits):
        return [cross_validate(fit) for fit in fits]
    slowest_first = sorted(fits, key=variants, reverse=True)
    with ThreadPoolExecutor(threads) as pool:
        done = dict(zip(slowest_first, pool.map(cross_validate, slowest_first), strict=True))
    return [done[fit] for fit in fits]


def _write_predictions(
    file: pq.ParquetWriter, pairs: pd.DataFrame, fitted: Sequence[Fitted]
) -> None:
    tested = pairs.loc[pairs.tested, ["row", "fold"]]
    for held_out, evaluated in fitted:
        for part in held_out.prediction_parts(tested):
            for start in range(0, len(part), ROWS_PER_WRITE):
                rows = part.iloc[start : start + ROWS_PER_WRITE]
                batch = pa.RecordBatch.from_pandas(rows, preserve_index=False)
                add_predictions(file, evaluated.about, [batch])
