"""Pool labelled data sets into one test set."""

import pandas as pd

from faceparity.datasets.pooling import comparable_names, pool_datasets
from faceparity.store.job import Job
from faceparity.store.pool import BY_MODEL
from faceparity.store.tables import read_table, write_output


def run(job: Job) -> None:
    settings, attributes = job.settings, job.settings["attributes"]
    tables = dict(zip(settings["datasets"], map(read_table, job.inputs["labels"]), strict=True))
    pool, repeated = pool_datasets(tables, attributes, settings["people_limit"], settings["seed"])
    people = [
        read_table(path, ["identity"]).identity.drop_duplicates() for path in job.inputs["training"]
    ]
    trained = comparable_names(pd.concat([pd.Series(dtype="str"), *people])).dropna()
    tested = comparable_names(pool.identity).dropna()
    write_output(
        job,
        "table",
        pool,
        datasets=settings["datasets"],
        images=len(pool),
        people=pool.person.nunique(),
        repeated_people=repeated,
        in_training=tested[tested.isin(trained)].nunique()
        if len(trained) and len(tested)
        else None,
        model_labelled={a: int(pool[a + BY_MODEL].sum()) for a in attributes},
        unknown={a: int(pool[a].isna().sum()) for a in attributes},
    )
