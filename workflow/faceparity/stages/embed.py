"""Crop and embed one shard of a data set's faces with one model."""

import logging

from faceparity.faces.crops import cut_chunks
from faceparity.models.embedder import embed_chunks
from faceparity.models.source import checked_weights
from faceparity.store.embeddings import embeddings_table
from faceparity.store.job import Job
from faceparity.store.tables import read_notes, read_table, write_output


def run(job: Job) -> None:
    weights, sha256 = checked_weights(job)
    embedder = job.plugin()(weights=weights, device=job.device, **job.settings["options"])
    logging.info("Device: %s", embedder.device)
    faces = read_table(job.input("faces"))
    chunks = cut_chunks(faces, embedder.crop, job.threads)
    threads = job.threads if embedder.device.startswith("cpu") else 1
    problems, vectors = embed_chunks(embedder, chunks, len(faces), threads)
    write_output(
        job,
        "table",
        embeddings_table(faces.assign(problem=problems), vectors),
        sha256=sha256,
        device=embedder.device,
        detection_device=read_notes(job.input("faces")).get("device"),
        **getattr(embedder, "notes", {}),
    )
