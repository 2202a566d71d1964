"""Train a decoder for each block, and reconstruct the faces of people it has not seen."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from faceparity.arrays import Floats
from faceparity.models.device import Inference, choose_device, describe
from faceparity.networks.heads import decoder
from faceparity.networks.objectives import ReconstructionObjective
from faceparity.store.job import Job
from faceparity.store.pool import pool_vectors
from faceparity.store.tables import read_notes, read_table, write_output
from faceparity.training.loop import Schedule, train
from faceparity.training.orders import Shuffled
from faceparity.training.samples import Samples, packed_faces
from faceparity.training.split import held_out_people

SHOWN = 8
HELD_OUT = 0.2


def run(job: Job) -> None:
    settings, pool = job.settings, read_table(job.input("pool"))
    device = choose_device(job.device)
    logging.info("Device: %s", describe(device))
    by_dataset = pool.groupby("dataset", sort=False)
    faces, usable = packed_faces(
        [(rows.image, job.inputs[f"faces:{name}"]) for name, rows in by_dataset]
    )
    blocks: dict[tuple[str, str], Floats] = {}
    for role in settings["models"]:
        features = pool_vectors(job, role, pool)
        names = read_notes(job.inputs[f"{role}:{pool.dataset[0]}"][0])["architecture"]["blocks"]
        blocks |= dict(
            zip(((role, n) for n in names), np.split(features, len(names), axis=1), strict=True)
        )
        usable = usable & features.any(axis=1)

    unseen = held_out_people(pool.person, HELD_OUT, settings["seed"])
    people = (
        pool[usable & unseen]
        .sample(frac=1, random_state=settings["seed"])
        .drop_duplicates("person")
    )
    shown = people.index[:SHOWN].to_numpy()
    order = Shuffled(np.flatnonzero(usable & ~unseen))
    samples = Samples(replace(faces, mirrors=False), {"row": np.arange(len(pool))}, order)
    schedule = Schedule(
        1,
        settings["batch_size"],
        settings["learning_rate"],
        settings["seed"],
        optimiser="adam",
        steps=settings["steps"],
    )
    drawn = {("", "original"): faces.load(shown).numpy()}
    for name, features in blocks.items():
        torch.manual_seed(settings["seed"])
        inputs = torch.tensor(features)
        network = decoder(inputs.shape[1], settings["width"])
        train(
            ReconstructionObjective(network, inputs),
            samples,
            schedule,
            device,
            workers=job.threads - 1,
        )
        drawn[name] = (Inference(device).run(network, inputs[shown], SHOWN) + 1) * 127.5
    rows = [
        (*name, f.transpose(2, 0, 3, 1).astype(np.uint8).tobytes()) for name, f in drawn.items()
    ]
    write_output(
        job,
        "table",
        pd.DataFrame(rows, columns=["model", "block", "pixels"]),
        device=describe(device),
    )
