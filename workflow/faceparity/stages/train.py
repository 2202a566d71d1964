"""Train one network. A checkpoint beside its outputs lets a killed job resume."""

import logging

import pandas as pd
import torch

from faceparity.errors import FaceparityError
from faceparity.models.device import describe
from faceparity.models.weights import save_model
from faceparity.store.job import Job
from faceparity.store.pool import BY_MODEL, people_of
from faceparity.store.tables import read_table, write_output
from faceparity.training import processes
from faceparity.training.loop import Schedule, train
from faceparity.training.recipes import class_report, make_recipe, subset
from faceparity.training.samples import mapped_vectors, packed_faces
from faceparity.training.split import held_out_people


def run(job: Job) -> None:
    settings, weights = job.settings, job.outputs["weights"]
    checkpoint, scratch = weights.with_suffix(".resume"), weights.with_suffix(".npy")
    tables = {name: read_table(job.input(f"labels:{name}")) for name in settings["datasets"]}
    parts = [(table.image, job.inputs[f"inputs:{name}"]) for name, table in tables.items()]
    inputs, usable = (
        mapped_vectors(parts, scratch) if settings["takes_embeddings"] else packed_faces(parts)
    )
    if 1 - usable.mean() > settings["max_lost_share"]:
        raise FaceparityError(
            f"{(~usable).sum():,} of {len(usable):,} training images have no face or cannot be "
            "read. If they are aligned already, set the data set's `aligned`; or raise the "
            "training's `max_lost_share`."
        )
    if settings["processes"] > 1 and not processes.is_worker():
        del tables, parts, inputs
        processes.launch(job, settings["processes"])
        return

    table = pd.concat([t.assign(dataset=name) for name, t in tables.items()], ignore_index=True)
    table["identity"] = people_of(table)
    tested = (table.dataset == settings["test_dataset"]).to_numpy()
    tested = usable & (
        tested | held_out_people(table.identity, settings["holdout"], settings["seed"])
    )
    trained = usable & ~tested
    # Sums in the backward pass depend on the number of threads, so it is the settings' own.
    torch.set_num_threads(settings["threads"])
    with processes.joined(job.device) as (device, is_first):
        logging.info("Device: %s", describe(device))
        torch.manual_seed(settings["seed"])
        base = job.input("base") if "base" in job.inputs else None
        recipe = make_recipe(settings, table, inputs, trained, base)
        workers = (
            job.threads - 1 if device.type == "cuda" and not settings["takes_embeddings"] else 0
        )
        schedule = subset(Schedule, settings)
        history = train(
            recipe.objective,
            recipe.samples,
            schedule,
            device,
            checkpoint=checkpoint,
            workers=workers,
        )
        if not is_first:
            return
        is_classifier = settings["objective"] == "classifier"
        notes = {
            "device": describe(device),
            "images": int(trained.sum()),
            "lost_images": int((~usable).sum()),
            "model_labelled": [a for a in settings["attributes"] if table[a + BY_MODEL].any()],
            "classes": class_report(recipe, trained, tested, device) if is_classifier else [],
        }
    save_model(weights, recipe.model, model_labelled=notes["model_labelled"])
    write_output(job, "history", pd.DataFrame(history), **notes)
    checkpoint.unlink(missing_ok=True)
    scratch.unlink(missing_ok=True)
