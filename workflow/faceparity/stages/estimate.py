from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from faceparity.debface.measures import estimation_cells
from faceparity.debface.pools import pool_vectors, predicted_labels, read_pool
from faceparity.stages import Output
from faceparity.storage import write_table


@dataclass(frozen=True)
class Settings:
    roles: list[str]
    attributes: list[str]


def estimate(*, pool: Path, logits: list[Path], settings: Settings, out: Output) -> None:
    images, shards = read_pool(pool, logits, settings.roles)
    attributes, cells = settings.attributes, []
    for role in settings.roles:
        values, shard = pool_vectors(images, shards[role]), shards[role][images.dataset[0]][0]
        for target in attributes if role == "debface" else [role.removeprefix("base_")]:
            predicted = predicted_labels(values, shard, target)
            found = estimation_cells(images, attributes, target, predicted)
            cells.append(found.assign(model="debface" if role == "debface" else "baseface"))
    columns = ["model", "target", *attributes, "images", "accuracy"]
    write_table(out, pd.concat(cells, ignore_index=True).reindex(columns=columns))
