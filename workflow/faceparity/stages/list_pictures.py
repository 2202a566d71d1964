"""Find the file of each image in a data set."""

from dataclasses import replace

from faceparity.datasets.dataset import Source
from faceparity.datasets.locate import locate
from faceparity.store.job import Job
from faceparity.store.tables import write_output


def run(job: Job) -> None:
    source = Source.from_settings(job.settings["source"], job.inputs.get("folder", ()))
    dataset = job.plugin()(replace(source, attributes=[]))
    places = dataset.images[["image"]] if dataset.places is None else dataset.places
    if "file" not in places:
        names = places.get("name", places.image).tolist()
        files = locate(names, source.picture_root, dataset.picture_folder)
        places = places.drop(columns="name", errors="ignore").assign(file=files, offset=0, length=0)
    write_output(job, "table", places)
