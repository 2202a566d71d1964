"""How many threads a job gets. No result depends on these numbers."""

import os
from pathlib import Path

from faceparity.config.schema import Config, Training

FOLDS = 5


def likely_gpus() -> int:
    """A guess that needs no torch. The jobs themselves find and lock the real ones."""
    present = len(list(Path("/dev").glob("nvidia[0-9]*")))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return present
    return min(present, sum(gpu not in ("", "-1") for gpu in visible.split(",")))


def image_threads(config: Config, shards: int, cores: int) -> int:
    """The cores, divided between the shards that can run at once: on GPUs, one for each."""
    gpus = 0 if config.device == "cpu" else likely_gpus()
    return max(1, cores // min(shards, gpus or shards))


def fold_threads(cores: int) -> int:
    """With few cores, jobs side by side use them better than one job's folds."""
    return FOLDS if cores >= 2 * FOLDS else 1


def training_threads(training: Training) -> int:
    """A deep network on a GPU needs further cores to decode its images."""
    is_light = training.takes_embeddings or training.backbone == "small"
    return training.processes * max(training.threads, 1 if is_light else 8)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
