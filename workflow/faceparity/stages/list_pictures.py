"""Find the file of each image in a data set."""

from dataclasses import replace

import pandas as pd

from faceparity.datasets.dataset import Source
from faceparity.datasets.locate import locate
from faceparity.store.job import Job
from faceparity.store.tables import write_output


def run(job: Job) -> None:
    source = Source.from_settings(job.settings["source"], job.inputs.get("folder", ()))
    dataset = job.plugin()(replace(source, attributes=[]))
    names = dataset.images.image.tolist()
    files = locate(names, source.folder or source.root, dataset.picture_folder)
    write_output(
        job, "table", pd.DataFrame({"image": names, "file": files, "offset": 0, "length": 0})
    )
