from pathlib import Path

from faceparity.calibration.clustering import Clustering, cluster_folds, clusters_table
from faceparity.data.embeddings import read_embeddings
from faceparity.stages import Output
from faceparity.storage import read_table, write_table


def cluster(
    *,
    images: Path,
    embeddings: list[Path],
    scores: Path,
    settings: Clustering,
    threads: int,
    out: Output,
) -> None:
    scored = read_table(scores, ["first", "second", "label", "fold", "tested"])
    _, vectors = read_embeddings(embeddings, read_table(images).image)
    write_table(out, clusters_table(cluster_folds(scored, vectors, settings, threads)))
