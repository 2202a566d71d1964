"""Pass another model's embeddings through a network that was trained on them."""

import logging

from faceparity.models.debface import DebFace
from faceparity.models.source import checked_weights
from faceparity.store.embeddings import embeddings_table
from faceparity.store.job import Job
from faceparity.store.tables import column_vectors, read_arrow, read_notes, write_output


def run(job: Job) -> None:
    weights, sha256 = checked_weights(job)
    # One linear layer is not worth a wait for a GPU.
    model = DebFace(weights=weights, device="cpu", output=job.settings["output"])
    logging.info("Device: %s", model.device)
    table = read_arrow(job.input("embeddings"))
    about = table.drop_columns("embedding").to_pandas()
    vectors = model.project(column_vectors(table["embedding"]))
    vectors[about.problem != ""] = 0
    notes = (
        read_notes(job.input("embeddings"))
        | model.notes
        | {"sha256": sha256, "device": model.device}
    )
    write_output(job, "table", embeddings_table(about, vectors), **notes)
