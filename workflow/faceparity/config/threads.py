"""How many threads a job gets. No result depends on these numbers."""

import os
from pathlib import Path

from faceparity.config.planning.graph import Step
from faceparity.config.schema import Config

FOLDS = 5


def _likely_cards() -> int:
    """A guess that needs no torch. The jobs themselves find and lock the real ones."""
    present = len(list(Path("/dev").glob("nvidia[0-9]*")))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return present
    return min(present, sum(card not in ("", "-1") for card in visible.split(",")))


def image_threads(config: Config, cores: int) -> int:
    """The cores, divided between the shards that can run at once: on GPUs, one for each card."""
    cards = 0 if config.device == "cpu" else _likely_cards()
    return max(1, cores // min(config.shards, cards or config.shards))


def fold_threads(cores: int) -> int:
    """With few cores, jobs side by side use them better than one job's folds."""
    return FOLDS if cores >= 2 * FOLDS else 1


def training_threads(step: Step) -> int:
    """A deep network on a GPU needs further cores to decode its images."""
    settings = step.settings
    is_light = settings["takes_embeddings"] or settings["backbone"] == "small"
    return settings["processes"] * max(settings["threads"], 1 if is_light else 8)
