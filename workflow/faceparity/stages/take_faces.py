from dataclasses import dataclass
from pathlib import Path

import numpy as np

from faceparity.data.image_files import below, read_locations
from faceparity.faces.images import shard_of
from faceparity.stages import Output
from faceparity.storage import write_table


@dataclass(frozen=True)
class Settings:
    shard: int
    shards: int


def take_faces(*, locations: Path, root: Path, settings: Settings, out: Output) -> None:
    shard = shard_of(read_locations(locations, root), settings.shard, settings.shards)
    problem = np.where(shard.file == "", "missing file", "")
    write_table(out, below(shard, root).assign(problem=problem, width=0, height=0))
