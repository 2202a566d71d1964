"""Read a data set's own files into an image table and a pair table."""

import logging

from faceparity.datasets.complete import complete
from faceparity.datasets.dataset import Source
from faceparity.store.atomic import sha256
from faceparity.store.job import Job
from faceparity.store.tables import write_output


def run(job: Job) -> None:
    source = Source.from_settings(job.settings["source"], job.inputs.get("folder", ()))
    dataset, warnings = complete(job.plugin()(source), source)
    hashes = {path.name: sha256(path) for path in dataset.sources}
    for warning in warnings:
        logging.warning(warning)
    write_output(job, "images", dataset.images)
    write_output(
        job, "pairs", dataset.pairs, warnings=warnings, pairs=len(dataset.pairs), sha256=hashes
    )
