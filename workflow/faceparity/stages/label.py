"""A data set's demographic labels, with the missing ones filled in by the labellers."""

from faceparity.datasets.demographics import given_labels
from faceparity.store.embeddings import read_embeddings
from faceparity.store.job import Job
from faceparity.store.logits import predicted_labels
from faceparity.store.pool import BY_MODEL
from faceparity.store.tables import read_table, write_output


def run(job: Job) -> None:
    images = read_table(job.input("images"))
    table = images[["image", "identity"]].astype("str")
    for attribute in job.settings["attributes"]:
        table[attribute] = given = given_labels(images, attribute)
        if shards := job.inputs.get(f"logits:{attribute}"):
            logits = read_embeddings(shards, images.image)[1]
            table[attribute] = given.fillna(predicted_labels(logits, shards[0], attribute))
        table[attribute + BY_MODEL] = given.isna() & table[attribute].notna()
    write_output(job, "table", table)
