"""Fit fresh probes for each attribute on each model's identity features."""

import pandas as pd

from faceparity.store.job import Job
from faceparity.store.pool import pool_vectors
from faceparity.store.tables import read_table, write_output
from faceparity.training.probes import COLUMNS, TEST_SHARE, probe
from faceparity.training.split import held_out_people


def run(job: Job) -> None:
    pool, seed, rows = read_table(job.input("pool")), job.settings["seed"], []
    test = held_out_people(pool.person, TEST_SHARE, seed)
    for role in job.settings["models"]:
        features = pool_vectors(job, role, pool)
        for attribute in job.settings["attributes"]:
            labels = pool[attribute].where(features.any(axis=1))
            rows += [
                {"model": role, "attribute": attribute} | r
                for r in probe(features, labels, test, seed)
            ]
    write_output(job, "table", pd.DataFrame(rows, columns=["model", "attribute", *COLUMNS]))
