"""One benchmark's protocol, for each model."""

import pandas as pd

from faceparity.errors import FaceparityError
from faceparity.metrics.benchmark_protocols import COLUMNS, measure
from faceparity.metrics.similarity import unit_length
from faceparity.store.embeddings import read_embeddings
from faceparity.store.job import Job
from faceparity.store.tables import read_table, write_output


def run(job: Job) -> None:
    images, pairs = read_table(job.input("images")), read_table(job.input("pairs"))
    uses, names = images.image.factorize()
    tables = []
    for role in job.settings["models"]:
        about, vectors = read_embeddings(job.inputs[role], names)
        lost = int((about.problem != "").sum())
        if lost > job.settings["max_lost_share"] * len(names):
            raise FaceparityError(
                f"{lost:,} of {len(names):,} images have no embedding. Check the data, or raise "
                "`max_lost_share`."
            )
        found = measure(
            images, pairs, unit_length(vectors)[uses], by_medium=job.settings["pooling"] == "media"
        )
        tables.append(
            pd.DataFrame(found, columns=COLUMNS).assign(
                model=role, images=len(names), lost_images=lost
            )
        )
    write_output(
        job,
        "table",
        pd.concat(tables, ignore_index=True).assign(benchmark=job.settings["benchmark"]),
    )
