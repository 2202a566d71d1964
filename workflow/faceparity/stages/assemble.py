from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from faceparity.debface.pools import BY_MODEL, comparable_names, pool_datasets
from faceparity.errors import FaceparityError
from faceparity.stages import Output
from faceparity.storage import read_notes, read_table, write_table


@dataclass(frozen=True)
class Settings:
    datasets: list[str]
    attributes: list[str]
    people_limit: dict[str, int]
    seed: int
    trained_on: list[str]
    split: list[str]
    """The data sets of which only the people held out of training are tested."""


def assemble(
    *,
    labels: list[Path],
    trained_on: list[Path],
    histories: list[Path],
    settings: Settings,
    out: Output,
) -> None:
    attributes = settings.attributes
    tables = dict(zip(settings.datasets, map(read_table, labels), strict=True))
    held_out = {dataset: _held_out(dataset, histories) for dataset in settings.split}
    for dataset in tables.keys() & held_out:
        tables[dataset] = tables[dataset][tables[dataset].identity.isin(held_out[dataset])]
    pool, repeated = pool_datasets(tables, attributes, settings.people_limit, settings.seed)
    people = []
    for dataset, path in zip(settings.trained_on, trained_on, strict=True):
        identity = read_table(path, ["identity"]).identity.drop_duplicates()
        people.append(identity[~identity.isin(held_out.get(dataset, []))])
    trained = comparable_names(pd.concat([pd.Series(dtype="str"), *people])).dropna()
    tested = comparable_names(pool.identity).dropna()
    is_one_split = len({*settings.datasets, *settings.trained_on}) == 1 and held_out
    can_compare = is_one_split or (len(trained) and len(tested))
    write_table(
        out,
        pool,
        datasets=settings.datasets,
        images=len(pool),
        people=pool.person.nunique(),
        repeated_people=repeated,
        held_out=held_out,
        in_training=tested[tested.isin(trained)].nunique() if can_compare else None,
        model_labelled={a: int(pool[a + BY_MODEL].sum()) for a in attributes},
        unknown={a: int(pool[a].isna().sum()) for a in attributes},
    )


def _held_out(dataset: str, histories: list[Path]) -> list[str]:
    """The people that no model was trained on, by the trainings' own records."""
    trainings = [n for n in map(read_notes, histories) if dataset in n.get("datasets", ())]
    unseen = set.intersection(*(set(notes["held_out"]) for notes in trainings))
    prefix = f"{dataset}/"
    people = sorted(person.removeprefix(prefix) for person in unseen if person.startswith(prefix))
    if len(people) < 2:
        raise FaceparityError(
            f"Fewer than two people of {dataset} are held out of every training. Raise `holdout`."
        )
    return people
