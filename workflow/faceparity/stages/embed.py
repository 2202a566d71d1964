"""Crop and embed one shard of a data set's faces with one model."""

import logging
from collections.abc import Iterator
from pathlib import Path

from faceparity.arrays import Pixels
from faceparity.errors import FaceparityError
from faceparity.faces.crops import cut_chunks
from faceparity.models.embedder import embed_chunks
from faceparity.progress import Progress
from faceparity.store.atomic import sha256
from faceparity.store.embeddings import embeddings_table
from faceparity.store.job import Job
from faceparity.store.tables import read_notes, read_table, write_output


def run(job: Job) -> None:
    weights = job.input("weights") if "weights" in job.inputs else Path(job.settings["weights"])
    found, expected = sha256(weights), job.settings.get("sha256")
    if expected and found != expected:
        raise FaceparityError(
            f"{weights} has the sha256 {found}, not {expected}. Replace the file."
        )
    embedder = job.plugin()(
        weights=weights, device=job.device, threads=job.threads, **job.settings["options"]
    )
    logging.info("Device: %s", embedder.device)
    faces = read_table(job.input("faces"))
    progress = Progress(len(faces), "images")

    def chunks() -> Iterator[list[Pixels | str]]:
        for chunk in cut_chunks(faces, embedder.crop, job.threads):
            yield chunk
            progress.advance(len(chunk))

    problems, vectors = embed_chunks(embedder, chunks(), len(faces))
    write_output(
        job,
        "table",
        embeddings_table(faces.assign(problem=problems), vectors),
        sha256=found,
        device=embedder.device,
        detection_device=read_notes(job.input("faces")).get("device"),
    )
