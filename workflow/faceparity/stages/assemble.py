from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from faceparity.datasets.pooling import comparable_names, pool_datasets
from faceparity.stages import Output
from faceparity.store.pool import BY_MODEL
from faceparity.store.tables import read_table, write_table


@dataclass(frozen=True)
class Settings:
    datasets: list[str]
    attributes: list[str]
    people_limit: dict[str, int]
    seed: int


def assemble(
    *, labels: list[Path], trained_on: list[Path], settings: Settings, out: Output
) -> None:
    attributes = settings.attributes
    tables = dict(zip(settings.datasets, map(read_table, labels), strict=True))
    pool, repeated = pool_datasets(tables, attributes, settings.people_limit, settings.seed)
    people = [read_table(path, ["identity"]).identity.drop_duplicates() for path in trained_on]
    trained = comparable_names(pd.concat([pd.Series(dtype="str"), *people])).dropna()
    tested = comparable_names(pool.identity).dropna()
    can_compare = len(trained) and len(tested)
    write_table(
        out,
        pool,
        datasets=settings.datasets,
        images=len(pool),
        people=pool.person.nunique(),
        repeated_people=repeated,
        in_training=tested[tested.isin(trained)].nunique() if can_compare else None,
        model_labelled={a: int(pool[a + BY_MODEL].sum()) for a in attributes},
        unknown={a: int(pool[a].isna().sum()) for a in attributes},
    )
