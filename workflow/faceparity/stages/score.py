"""Score a data set's pairs with one model, less those that the protocol drops."""

import numpy as np

from faceparity.calibration.selection import Selection, select_pairs
from faceparity.errors import FaceparityError
from faceparity.metrics.similarity import cosines
from faceparity.store.embeddings import read_embeddings
from faceparity.store.job import Job
from faceparity.store.tables import read_notes, read_table, write_output


def run(job: Job) -> None:
    images, pairs = read_table(job.input("images")), read_table(job.input("pairs"))
    if pairs.empty:
        raise FaceparityError("The data set has no pairs. Name its pair file as `pairs`.")
    about, vectors = read_embeddings(job.inputs["embeddings"], images.image)
    scored, losses = select_pairs(images, pairs, about, Selection(**job.settings))
    first, second = scored["first"].to_numpy(), scored["second"].to_numpy()
    scored["score"] = cosines(vectors.astype(np.float64), first, second)
    shards = [read_notes(path) for path in job.inputs["embeddings"]]
    write_output(job, "losses", losses)
    devices = {
        step: ", ".join(sorted({shard.get(note) or "" for shard in shards}))
        for step, note in (("detection", "detection_device"), ("embedding", "device"))
    }
    notes = read_notes(job.input("pairs")) | {
        "weights_sha256": shards[0]["sha256"],
        "devices": devices,
    }
    write_output(job, "scores", scored, run=notes)
