"""Cluster one model's embeddings, for every fold."""

from faceparity.calibration.clustering import Clustering, cluster_folds, clusters_table
from faceparity.store.embeddings import read_embeddings
from faceparity.store.job import Job
from faceparity.store.tables import read_table, write_output


def run(job: Job) -> None:
    scored = read_table(job.input("scores"), ["first", "second", "label", "fold", "tested"])
    _, vectors = read_embeddings(job.inputs["embeddings"], read_table(job.input("images")).image)
    clusters = cluster_folds(scored, vectors, Clustering(**job.settings), job.threads)
    write_output(job, "table", clusters_table(clusters))
