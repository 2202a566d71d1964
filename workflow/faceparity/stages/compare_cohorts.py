"""Each model's AUC by cohort, and its false accepts between groups, on the pooled test set."""

import numpy as np

from faceparity.errors import FaceparityError
from faceparity.metrics.benchmarks import effective_rank
from faceparity.metrics.cohorts import cohort_aucs, impostor_analysis
from faceparity.metrics.similarity import unit_length
from faceparity.store.job import Job
from faceparity.store.pool import pool_vectors
from faceparity.store.tables import read_table, write_output


def run(job: Job) -> None:
    settings, pool = job.settings, read_table(job.input("pool"))
    models = {role: unit_length(pool_vectors(job, role, pool)) for role in settings["models"]}
    found = np.all([vectors.any(axis=1) for vectors in models.values()], axis=0)
    if 1 - found.mean() > settings["max_lost_share"] or pool.person.isna().any():
        raise FaceparityError(
            f"Of the {len(pool):,} test images, {(~found).sum():,} have no embedding and "
            f"{pool.person.isna().sum():,} no identity. Check the data, or raise `max_lost_share`."
        )
    models = {role: vectors[found] for role, vectors in models.items()}
    arguments = pool[found].reset_index(drop=True), settings["attributes"], models, settings["seed"]
    false_accepts, impostors = impostor_analysis(*arguments)
    ranks = {role: effective_rank(vectors) for role, vectors in models.items()}
    write_output(job, "false_accepts", false_accepts)
    write_output(job, "impostors", impostors)
    write_output(job, "aucs", cohort_aucs(*arguments), ranks=ranks, lost_images=int((~found).sum()))
