from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from faceparity.arrays import unit_length
from faceparity.calibration.clustering import calibration_images
from faceparity.data.embeddings import read_embeddings
from faceparity.stages import Output
from faceparity.storage import read_table, vector_column, write_table


@dataclass(frozen=True)
class Settings:
    clusters: int
    normalise_embeddings: bool


def prepare_pycave(
    *, images: Path, embeddings: list[Path], scores: Path, settings: Settings, out: Output
) -> None:
    _, vectors = read_embeddings(embeddings, read_table(images).image)
    points = unit_length(vectors) if settings.normalise_embeddings else vectors
    folds = calibration_images(read_table(scores), len(points), settings.clusters)
    columns = {str(fold): seen for fold, seen in folds}
    write_table(out, pa.table({"point": vector_column(points)} | columns))
