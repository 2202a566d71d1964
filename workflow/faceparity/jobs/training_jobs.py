"""The jobs that train a network, and export it."""

import logging
from collections.abc import Sequence
from pathlib import Path

from faceparity.config.schema import Training
from faceparity.debface.networks import load_model
from faceparity.faces.images import TEMPLATE_SIZE
from faceparity.files import atomic, link
from faceparity.jobs.models import Labelling
from faceparity.jobs.records import TrainingVersion
from faceparity.jobs.runner import Job
from faceparity.runtime import NOTICE


def train(
    *,
    images: Sequence[Path] = (),
    logits: Sequence[Path] = (),
    samples: Sequence[Path] = (),
    labels: list[Labelling],
    roots: dict[str, Path],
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

    `labels`, `images` and `roots` follow the data sets. `samples` holds for each of them its
    embeddings, or its locations.parquet, or its packs and their tables.
    """
    kept = TrainingVersion(weights.parent, version)
    if job.is_forced() and not job.is_worker:
        kept.finished.unlink(missing_ok=True)
    if kept.finished.exists():
        logging.log(NOTICE, "Using the weights that these settings gave. `-R train` trains again.")
    else:
        # Label the images and refuse a heavy loss. Then, if `training.processes > 1 and not
        # job.is_worker`, call `job.start_workers(training.processes)`; or else fit with
        # `job.threads`, and save to `kept.weights` and `kept.history`.
        raise NotImplementedError
        if job.is_worker:
            return job.code
        kept.finish(job.code)
    link(kept.weights, weights)
    link(kept.history, history)
    return kept.code


def export_onnx(*, network: Path, weights: Path) -> None:
    from faceparity.faces.torch_models import to_onnx

    model = load_model(network)
    inputs = model.architecture.inputs
    shape = (inputs,) if inputs else (3, TEMPLATE_SIZE, TEMPLATE_SIZE)
    with atomic(weights) as scratch:
        scratch.write_bytes(to_onnx(model, shape))
