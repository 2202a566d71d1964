from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from faceparity.arrays import unit_length
from faceparity.data.embeddings import read_embeddings
from faceparity.debface.measures import COLUMNS, measure
from faceparity.debface.pools import sets_of_shards
from faceparity.errors import FaceparityError
from faceparity.stages import Output
from faceparity.stages.fit_erasure import with_erased
from faceparity.storage import read_notes, read_table, write_table


@dataclass(frozen=True)
class Settings:
    benchmark: str
    roles: list[str]
    pooling: str
    max_lost_share: float


def run_benchmark(
    *,
    images: Path,
    pairs: Path,
    embeddings: list[Path],
    erasure: Path | None,
    settings: Settings,
    out: Output,
) -> None:
    used, compared = read_table(images), read_table(pairs)
    if read_notes(pairs)["drawn"]:  # for a calibration study, and no part of the benchmark
        compared = compared[:0]
    uses, names = used.image.factorize()
    tables = []
    shards = dict(zip(settings.roles, sets_of_shards(embeddings), strict=True))
    for role, vectors in with_erased(
        settings.roles, lambda role: read_embeddings(shards[role], names)[1], erasure
    ):
        lost = int((~vectors.any(axis=1)).sum())
        if lost > settings.max_lost_share * len(names):
            raise FaceparityError(
                f"{lost:,} of {len(names):,} images have no embedding. Check the data, or raise "
                "`max_lost_share`."
            )
        by_medium = settings.pooling == "media"
        found = measure(used, compared, unit_length(vectors)[uses], by_medium=by_medium)
        table = pd.DataFrame(found, columns=COLUMNS)
        tables.append(table.assign(model=role, images=len(names), lost_images=lost))
    write_table(out, pd.concat(tables, ignore_index=True).assign(benchmark=settings.benchmark))
