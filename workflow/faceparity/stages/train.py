import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from faceparity.arrays import Bools
from faceparity.data.image_files import aligned_faces
from faceparity.data.splits import held_out_people
from faceparity.debface.networks import save_model
from faceparity.debface.pools import BY_MODEL, people_of, sets_of_shards
from faceparity.debface.samples import Inputs, mapped_vectors, packed_faces
from faceparity.debface.training import Schedule, class_report, make_recipe, subset
from faceparity.debface.training import train as run_loop
from faceparity.errors import FaceparityError
from faceparity.faces import devices as processes
from faceparity.faces.devices import describe
from faceparity.files import link
from faceparity.jobs.versions import TRAIN_AGAIN, Version
from faceparity.runtime import NOTICE
from faceparity.stages import Output
from faceparity.storage import read_table, write_table


@dataclass(frozen=True)
class Settings:
    version: str
    """A digest of these settings and of the data."""
    datasets: list[str]
    takes_embeddings: bool
    training: dict[str, Any]
    """The fields of the config's `Training`, and `seed`."""

    @property
    def processes(self) -> int:
        return self.training["processes"]


def train(
    *,
    labels: list[Path],
    samples: list[Path],
    crops: list[Path],
    roots: list[Path],
    base: Path | None,
    settings: Settings,
    device: str,
    threads: int,
    code: str,
    out_weights: Output,
    out_history: Output,
) -> str:
    """Returns the digest of the code that trained the weights, which may be an earlier run's."""
    version = Version.of(out_weights, settings.version)
    if os.environ.get(TRAIN_AGAIN) and not processes.is_worker():
        version.finished.unlink(missing_ok=True)
    if version.finished.exists():
        logging.log(NOTICE, "Using the weights that these settings gave. `-R train` trains again.")
    else:
        tables = dict(zip(settings.datasets, map(read_table, labels), strict=True))
        names, shards = [table.image for table in tables.values()], sets_of_shards(samples)
        inputs: Inputs
        if settings.takes_embeddings:
            inputs, usable = mapped_vectors(list(zip(names, shards, strict=True)), version.scratch)
        else:
            inputs, usable = packed_faces(names, aligned_faces(shards, crops, roots))
        _refuse_heavy_loss(usable, settings.training["max_lost_share"])
        if settings.processes > 1 and not processes.is_worker():
            del tables, names, inputs
            processes.launch(settings.processes, threads)
        else:
            table = pd.concat([t.assign(dataset=n) for n, t in tables.items()], ignore_index=True)
            _fit(table, inputs, usable, base, settings, device, threads, version)
        if processes.is_worker():
            return code
        version.finish(code)
    link(version.weights, out_weights)
    link(version.history, out_history)
    return version.finished.read_text(encoding="utf-8")


def _refuse_heavy_loss(usable: Bools, max_share: float) -> None:
    if 1 - usable.mean() > max_share:
        raise FaceparityError(
            f"{(~usable).sum():,} of {len(usable):,} training images have no face or cannot be "
            "read. If they are aligned already, set the data set's `aligned`; or raise the "
            "training's `max_lost_share`."
        )


def _fit(
    table: pd.DataFrame,
    inputs: Inputs,
    usable: Bools,
    base: Path | None,
    settings: Settings,
    wanted_device: str,
    threads: int,
    version: Version,
) -> None:
    training = settings.training
    table["identity"] = people_of(table)
    held_out = held_out_people(table.identity, training["holdout"], training["seed"])
    tested = usable & ((table.dataset == training["test_dataset"]).to_numpy() | held_out)
    trained = usable & ~tested
    # Sums in the backward pass depend on the number of threads, so it is the settings' own.
    torch.set_num_threads(training["threads"])
    with processes.joined(wanted_device) as (device, is_first):
        logging.info("Device: %s", describe(device))
        torch.manual_seed(training["seed"])
        recipe = make_recipe(training, table, inputs, trained, base)
        decodes = device.type == "cuda" and not settings.takes_embeddings
        history = run_loop(
            recipe.objective,
            recipe.samples,
            subset(Schedule, training),
            device,
            checkpoint=version.checkpoint,
            workers=threads - 1 if decodes else 0,
        )
        if not is_first:
            return
        is_classifier = training["objective"] == "classifier"
        notes = {
            "device": describe(device),
            "images": int(trained.sum()),
            "lost_images": int((~usable).sum()),
            "model_labelled": [a for a in training["attributes"] if table[a + BY_MODEL].any()],
            "datasets": settings.datasets,
            "held_out": table.identity[held_out].dropna().unique().tolist(),
            "classes": class_report(recipe, trained, tested, device) if is_classifier else [],
        }
    save_model(version.weights, recipe.model, model_labelled=notes["model_labelled"])
    write_table(version.history, pd.DataFrame(history), training, **notes)
