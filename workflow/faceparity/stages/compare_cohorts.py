from dataclasses import dataclass
from pathlib import Path

import numpy as np

from faceparity.arrays import unit_length
from faceparity.auditing.separation import alarm
from faceparity.debface.measures import (
    biasness_errors,
    cohort_measures,
    effective_rank,
    impostor_analysis,
)
from faceparity.debface.pools import read_pool
from faceparity.errors import FaceparityError
from faceparity.stages import Output
from faceparity.stages.fit_erasure import identity_features
from faceparity.storage import read_notes, write_table


@dataclass(frozen=True)
class Settings:
    roles: list[str]
    attributes: list[str]
    seed: int
    max_lost_share: float


def compare_cohorts(
    *,
    pool: Path,
    embeddings: list[Path],
    erasure: Path | None,
    settings: Settings,
    out_cohorts: Output,
    out_false_accepts: Output,
    out_impostors: Output,
) -> None:
    images, shards = read_pool(pool, embeddings, settings.roles)
    features = identity_features(images, shards, erasure)
    models = {role: unit_length(vectors) for role, vectors in features}
    found = np.all([vectors.any(axis=1) for vectors in models.values()], axis=0)
    if 1 - found.mean() > settings.max_lost_share or images.person.isna().any():
        raise FaceparityError(
            f"Of the {len(images):,} test images, {(~found).sum():,} have no embedding and "
            f"{images.person.isna().sum():,} no identity. Check the data, or raise "
            "`max_lost_share`."
        )
    models = {role: vectors[found] for role, vectors in models.items()}
    arguments = images[found].reset_index(drop=True), settings.attributes, models, settings.seed
    false_accepts, impostors = impostor_analysis(*arguments)
    cohorts, replicates = cohort_measures(*arguments)
    overall = cohorts[cohorts.scope == "everybody"]
    write_table(out_false_accepts, false_accepts)
    write_table(out_impostors, impostors)
    write_table(
        out_cohorts,
        cohorts,
        ranks={role: effective_rank(vectors) for role, vectors in models.items()},
        alarms={row.model: alarm(row.auc / 100, models[row.model]) for row in overall.itertuples()},
        biasness_errors=biasness_errors(cohorts, replicates),
        erasure=read_notes(erasure) if erasure else {},
        lost_images=int((~found).sum()),
    )
