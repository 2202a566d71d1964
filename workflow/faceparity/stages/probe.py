from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from faceparity.stages import Output
from faceparity.store.pool import pool_vectors, read_pool
from faceparity.store.tables import write_table
from faceparity.training import probes
from faceparity.training.split import held_out_people


@dataclass(frozen=True)
class Settings:
    roles: list[str]
    attributes: list[str]
    seed: int


def probe(*, pool: Path, embeddings: list[Path], settings: Settings, out: Output) -> None:
    images, shards = read_pool(pool, embeddings, settings.roles)
    test, rows = held_out_people(images.person, probes.TEST_SHARE, settings.seed), []
    for role in settings.roles:
        features = pool_vectors(images, shards[role])
        for attribute in settings.attributes:
            labels = images[attribute].where(features.any(axis=1))
            for found in probes.probe(features, labels, test, settings.seed):
                rows.append({"model": role, "attribute": attribute} | found)
    write_table(out, pd.DataFrame(rows, columns=["model", "attribute", *probes.COLUMNS]))
