"""The jobs that train a network or DebFace's decoders, and export a network."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from faceparity.config.schema import Decoders, Training
from faceparity.data.image_files import aligned_faces
from faceparity.debface.networks import load_model, save_model
from faceparity.debface.pools import Pool, label_images
from faceparity.debface.training import PackedFaces, Vectors, fit, reconstruct, usable_inputs
from faceparity.faces.devices import joined
from faceparity.faces.images import TEMPLATE_SIZE
from faceparity.files import atomic, link
from faceparity.jobs.models import Labelling
from faceparity.jobs.records import CACHE, TrainingVersion
from faceparity.jobs.runner import Job
from faceparity.jobs.studies import Part
from faceparity.runtime import NOTICE
from faceparity.storage import read_table, write_table


def train(
    *,
    images: Sequence[Path] = (),
    logits: Sequence[Path] = (),
    labels: list[Labelling],
    base_weights: Path | None,
    training: Training,
    seed: int,
    version: str,
    device: str,
    job: Job,
    weights: Path,
    history: Path,
) -> dict[str, str]:
    """Returns the `code` that trained the weights, which may be an earlier run's.

    `labels` and `images` follow the data sets.
    """
    kept = TrainingVersion(weights.parent, version)
    if job.is_forced() and not job.is_worker:
        kept.finished.unlink(missing_ok=True)
    if kept.finished.exists():
        logging.log(NOTICE, "Using the weights that these settings gave. `-R train` trains again.")
    else:
        table = pd.concat(map(partial(_label, logits), labels, images), ignore_index=True)
        inputs: PackedFaces | Vectors
        if training.takes_embeddings:
            inputs = Vectors.mapped(table, _samples(job), kept.scratch)
        else:
            inputs = _faces(table, job)
        if training.processes > 1 and not job.is_worker:
            usable_inputs(inputs, training.max_lost_share)  # fail once, not in every process
            del table, inputs  # each process loads its own
            job.start_workers(training.processes)
        else:
            workers = job.threads - 1
            with joined(device) as (where, is_first):
                model, record = fit(
                    table, inputs, training, seed, where, base_weights, kept.checkpoint, workers
                )
            if is_first:
                save_model(kept.weights, model, model_labelled=record.model_labelled)
                record.save(kept.history, training, seed)
        if job.is_worker:
            return job.code
        kept.finish(job.code)
    link(kept.weights, weights)
    link(kept.history, history)
    return kept.code


def _label(logits: Sequence[Path], labelling: Labelling, images: Path) -> pd.DataFrame:
    shards = labelling.among(logits)
    return label_images(labelling.dataset, read_table(images), labelling.attributes, shards)


def _samples(job: Job) -> dict[str, list[Path]]:
    """By data set, the tables of its embeddings, of its images' locations or of its packs."""
    tables = [file for file in job.input("samples") if file.suffix == ".parquet"]
    cache = job.results / CACHE
    return {d: [t for t in tables if t.is_relative_to(cache / d)] for d in job.untracked["roots"]}


def _faces(images: pd.DataFrame, job: Job) -> PackedFaces:
    roots = job.untracked["roots"]
    packs = [file for file in job.input("samples") if file.suffix == ".pack"]
    locations = aligned_faces(list(_samples(job).values()), packs, list(map(Path, roots.values())))
    return PackedFaces.of(images, dict(zip(roots, locations, strict=True)))


def decode(
    *,
    pool: Path,
    features: list[Path],
    part: Part,
    decoders: Decoders,
    seed: int,
    device: str,
    job: Job,
    table: Path,
) -> None:
    tested = Pool(read_table(pool), part.among(features))
    faces = _faces(tested.images, job)
    write_table(table, reconstruct(tested, faces, decoders, seed, device, job.threads - 1))


def export_onnx(*, network: Path, weights: Path) -> None:
    from faceparity.faces.torch_models import to_onnx

    model = load_model(network)
    inputs = model.architecture.inputs
    shape = (inputs,) if inputs else (3, TEMPLATE_SIZE, TEMPLATE_SIZE)
    with atomic(weights) as scratch:
        scratch.write_bytes(to_onnx(model, shape))
