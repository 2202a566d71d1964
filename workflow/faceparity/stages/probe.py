from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from faceparity.data.splits import folds_of_people
from faceparity.debface import probes
from faceparity.debface.pools import read_pool
from faceparity.stages import Output
from faceparity.stages.fit_erasure import identity_features
from faceparity.storage import write_table


@dataclass(frozen=True)
class Settings:
    roles: list[str]
    attributes: list[str]
    probe_folds: int
    seed: int


def probe(
    *, pool: Path, embeddings: list[Path], erasure: Path | None, settings: Settings, out: Output
) -> None:
    images, shards = read_pool(pool, embeddings, settings.roles)
    tests = folds_of_people(images.person, probes.TEST_SHARE, settings.probe_folds, settings.seed)
    rows = []
    for role, features in identity_features(images, shards, erasure):
        for attribute in settings.attributes:
            labels = images[attribute].where(features.any(axis=1))
            for found in probes.probe(features, labels, images.person, tests, settings.seed):
                rows.append({"model": role, "attribute": attribute} | found)
    write_table(out, pd.DataFrame(rows, columns=["model", "attribute", *probes.COLUMNS]))
