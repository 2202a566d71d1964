"""Check a user's table of embeddings and bring it into the cache."""

from pathlib import Path

from faceparity.datasets.precomputed import read_precomputed
from faceparity.store.atomic import sha256
from faceparity.store.embeddings import embeddings_table
from faceparity.store.job import Job
from faceparity.store.tables import write_output


def run(job: Job) -> None:
    path = Path(job.settings["file"])
    write_output(job, "table", embeddings_table(*read_precomputed(path)), sha256=sha256(path))
