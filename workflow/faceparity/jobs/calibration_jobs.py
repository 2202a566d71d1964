"""The jobs of a calibration study. They take the route that an audit takes, a step each."""

import json
import logging
import subprocess
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import pyarrow as pa

from faceparity.arrays import unit_length
from faceparity.auditing.scoring import given_clusters, predict, score_pairs
from faceparity.calibration.clustering import calibration_images, cluster_folds
from faceparity.config.load import PYCAVE_SCRIPT
from faceparity.config.studies import Clustering, Fit, Fitting, Measuring, Run, Scoring
from faceparity.data.dataset import Dataset, Embeddings
from faceparity.errors import FaceparityError
from faceparity.files import atomic, atomic_folder, remove
from faceparity.jobs.records import checksum, digest, unfinished_path
from faceparity.jobs.runner import Job
from faceparity.jobs.studies import is_learned
from faceparity.metrics.pairs import ScoredPairs
from faceparity.metrics.predictions import Predictions
from faceparity.storage import read_notes, read_table, vector_column, write_table


def _dataset(job: Job) -> tuple[Dataset, Embeddings | None]:
    dataset = Dataset.load(job.input("images"), job.input("pairs"))
    embeddings = job.input("embeddings")
    return dataset, Embeddings.load(embeddings, dataset.images.image) if embeddings else None


def score(*, scoring: Scoring, job: Job, scores: Path, losses: Path) -> None:
    dataset, embedded = _dataset(job)
    scored = score_pairs(dataset, embedded, scoring)
    for warning in scored.warnings:
        logging.warning(warning)
    scored.save(scores, losses)


def _scored(job: Job) -> tuple[ScoredPairs, Embeddings | None]:
    scored = ScoredPairs.load(job.input("scores"), read_table(job.input("images")))
    embeddings = job.input("embeddings")
    return scored, Embeddings.load(embeddings, scored.images.image) if embeddings else None


def cluster(*, clustering: Clustering, job: Job, clusters: Path) -> None:
    """Writes one row for each image, and one column for each test fold."""
    scored, embedded = _scored(job)
    assert embedded
    by_fold = cluster_folds(scored.pairs, embedded.vectors, clustering, job.threads)
    write_table(clusters, pd.DataFrame({str(fold): labels for fold, labels in by_fold.items()}))


def cluster_pycave(*, clustering: Clustering, job: Job, clusters: Path) -> None:
    """PyCave's script is given the points, and for each fold those of them to fit on."""
    scored, embedded = _scored(job)
    assert embedded
    vectors = unit_length(embedded.vectors) if clustering.normalise_embeddings else embedded.vectors
    folds = calibration_images(scored.pairs, len(vectors), clustering.clusters)
    columns = {"point": vector_column(vectors)} | {str(fold): seen for fold, seen in folds}
    with TemporaryDirectory() as folder, atomic(clusters) as scratch:
        points = Path(folder, "points.parquet")
        write_table(points, pa.table(columns))
        # Snakemake has put the Python of PyCave's environment first on the PATH.
        command = ["python", PYCAVE_SCRIPT, points, json.dumps(asdict(clustering)), scratch]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        logging.info(done.stderr)
        if done.returncode:
            raise FaceparityError("PyCave failed:", *done.stderr[-2000:].splitlines())


def learn(*, fitting: Fitting, device: str, job: Job, predictions: Path, thresholds: Path) -> None:
    """Each finished fold is kept until the end, so a kill loses only those in progress."""
    unfinished = unfinished_path(predictions)
    if job.is_forced():
        remove(unfinished)
    work = digest([asdict(fitting), job.code, *map(checksum, job.input_files)])
    scored, embedded = _scored(job)
    learned = predict(scored, embedded, fitting, {}, device, job.threads, unfinished / work)
    learned.save(predictions, thresholds, scored.pairs)
    remove(unfinished)


def calibrate(
    *,
    faces: Sequence[Path] = (),
    scores: Path,
    losses: Path,
    clusters: Sequence[Path] = (),
    learned_predictions: Sequence[Path] = (),
    learned_thresholds: Sequence[Path] = (),
    calibrator: Path | None = None,
    locations: Path | None = None,
    root: Path | None = None,
    is_compared: bool,
    run: Run,
    measuring: Measuring | None,
    chosen_face: dict[str, Any] | None,
    job: Job,
    measures: Path,
) -> None:
    """Writes the run's `Measures` and its main fits' predictions into the folder `measures`.

    There is one file of `clusters` for each fit that is clustered, whose notes may hold
    `warnings`, and one of each `learned_` kind for each fit that `is_learned`. A run under a
    further protocol has no `measuring`. The images' `locations` are given if faces are to be shown.
    """
    # The costly jobs above need none of this.
    from faceparity.auditing.images import Photographs, read_detections
    from faceparity.auditing.measures import EVERY_PAIR_FILE, PREDICTIONS_FILE, open_predictions
    from faceparity.auditing.measuring import measure
    from faceparity.data.image_files import read_locations

    dataset, embedded = _dataset(job)
    scored = ScoredPairs.load(scores, dataset.images, losses)
    clustered_fits = [fit for fit in run.fits if fit.clustering]
    learned_fits = [fit for fit in run.fits if is_learned(fit)]

    def predict_fit(fit: Fit) -> Predictions:
        if is_learned(fit):
            place = learned_fits.index(fit)
            return Predictions.load(learned_predictions[place], learned_thresholds[place])
        if not fit.clustering:
            by_fold = given_clusters(scored) if fit.given_clusters else {}
            return predict(scored, embedded, fit.fitting, by_fold, threads=job.threads)
        file = clusters[clustered_fits.index(fit)]
        by_fold = {int(fold): labels.to_numpy() for fold, labels in read_table(file).items()}
        predictions = predict(scored, embedded, fit.fitting, by_fold)
        predictions.notes.warnings[:0] = read_notes(file).get("warnings", [])
        return predictions

    photographs = Photographs(
        read_detections(faces, **chosen_face) if chosen_face else None,
        read_locations(locations, root).set_index("image") if locations and root else None,
    )
    with atomic_folder(measures) as folder, open_predictions(folder / PREDICTIONS_FILE) as writer:
        measured, judged = measure(
            run,
            measuring,
            dataset,
            embedded,
            scored,
            predict_fit=predict_fit,
            writer=writer,
            calibrator=calibrator,
            photographs=photographs,
            threads=job.threads,
        )
        measured.save(folder)
        if is_compared and judged.is_every:
            judged.save(folder / EVERY_PAIR_FILE)
    if measuring and measured.alarm:
        logging.warning("Warning: %s", measured.alarm)
