import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from faceparity.arrays import Floats
from faceparity.data.image_files import aligned_faces
from faceparity.data.splits import held_out_people
from faceparity.debface.losses import ReconstructionObjective
from faceparity.debface.pools import pool_vectors, read_pool, sets_of_shards
from faceparity.debface.samples import Samples, Shuffled, packed_faces
from faceparity.debface.training import Decoder, Schedule, train
from faceparity.faces.devices import Inference, choose_device, describe
from faceparity.stages import Output
from faceparity.storage import read_notes, write_table

SHOWN = 8
HELD_OUT = 0.2


@dataclass(frozen=True)
class Settings:
    roles: list[str]
    seed: int
    width: int
    steps: int
    batch_size: int
    learning_rate: float


def decode(
    *,
    pool: Path,
    features: list[Path],
    samples: list[Path],
    crops: list[Path],
    roots: list[Path],
    settings: Settings,
    device: str,
    threads: int,
    out: Output,
) -> None:
    images, shards = read_pool(pool, features, settings.roles)
    where, seed = choose_device(device), settings.seed
    logging.info("Device: %s", describe(where))
    names = [images.image[images.dataset == name] for name in read_notes(pool)["datasets"]]
    faces, usable = packed_faces(names, aligned_faces(sets_of_shards(samples), crops, roots))
    blocks: dict[tuple[str, str], Floats] = {}
    for role in settings.roles:
        vectors = pool_vectors(images, shards[role])
        parts = read_notes(shards[role][images.dataset[0]][0])["architecture"]["blocks"]
        for part, block in zip(parts, np.split(vectors, len(parts), axis=1), strict=True):
            blocks[role, part] = block
        usable = usable & vectors.any(axis=1)

    unseen = held_out_people(images.person, HELD_OUT, seed)
    people = images[usable & unseen].sample(frac=1, random_state=seed).drop_duplicates("person")
    shown = people.index[:SHOWN].to_numpy(copy=True)
    order = Shuffled(np.flatnonzero(usable & ~unseen))
    seen = Samples(replace(faces, mirrors=False), {"row": np.arange(len(images))}, order)
    schedule = Schedule(
        1, settings.batch_size, settings.learning_rate, seed, optimiser="adam", steps=settings.steps
    )
    drawn = {("", "original"): faces.load(shown).numpy()}
    for name, block in blocks.items():
        torch.manual_seed(seed)
        inputs = torch.tensor(block)
        network = Decoder(inputs, faces, order.rows, settings.width)
        train(ReconstructionObjective(network, inputs), seen, schedule, where, workers=threads - 1)
        drawn[name] = (Inference(where).run(network, inputs[shown], SHOWN).clip(-1, 1) + 1) * 127.5
    rows = [
        (*name, f.transpose(2, 0, 3, 1).astype(np.uint8).tobytes()) for name, f in drawn.items()
    ]
    table = pd.DataFrame(rows, columns=["model", "block", "pixels"])
    write_table(out, table, device=describe(where))
