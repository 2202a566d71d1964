"""Write the points to cluster, and which of them each fold fits on, for the PyCave script."""

import pyarrow as pa

from faceparity.calibration.clustering import calibration_images
from faceparity.metrics.similarity import unit_length
from faceparity.store.embeddings import read_embeddings
from faceparity.store.job import Job
from faceparity.store.tables import read_table, vector_column, write_output


def run(job: Job) -> None:
    _, vectors = read_embeddings(job.inputs["embeddings"], read_table(job.input("images")).image)
    points = unit_length(vectors) if job.settings["normalise_embeddings"] else vectors
    folds = calibration_images(
        read_table(job.input("scores")), len(points), job.settings["clusters"]
    )
    columns = {str(fold): seen for fold, seen in folds}
    write_output(job, "table", pa.table({"point": vector_column(points)} | columns))
