"""How accurately each model estimates each attribute, by cohort."""

import pandas as pd

from faceparity.metrics.cohorts import estimation_cells
from faceparity.store.job import Job
from faceparity.store.logits import predicted_labels
from faceparity.store.pool import pool_vectors
from faceparity.store.tables import read_table, write_output


def run(job: Job) -> None:
    pool, attributes, cells = read_table(job.input("pool")), job.settings["attributes"], []
    for role, targets in job.settings["targets"].items():
        logits, shard = pool_vectors(job, role, pool), job.inputs[f"{role}:{pool.dataset[0]}"][0]
        for target in targets:
            found = estimation_cells(
                pool, attributes, target, predicted_labels(logits, shard, target)
            )
            cells.append(found.assign(model="debface" if role == "debface" else "baseface"))
    columns = ["model", "target", *attributes, "images", "accuracy"]
    write_output(job, "table", pd.concat(cells, ignore_index=True).reindex(columns=columns))
