"""One shard of a data set that needs no detection: it is aligned, or gives its own landmarks."""

import numpy as np

from faceparity.faces.pictures import shard_of
from faceparity.store.job import Job
from faceparity.store.tables import read_table, write_output


def run(job: Job) -> None:
    shard = shard_of(read_table(job.input("pictures")), job.settings["shard"], job.settings["of"])
    problem = np.where(shard.file == "", "missing file", "")
    write_output(job, "table", shard.assign(problem=problem, width=0, height=0))
