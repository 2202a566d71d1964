"""Put a data set's archives and downloads into one folder."""

from pathlib import Path

from faceparity.datasets.archives import unpack_all
from faceparity.store.atomic import atomic_folder
from faceparity.store.job import Job


def run(job: Job) -> None:
    files = {name: Path(name) for name in job.settings.get("archives", ())}
    files.update(zip(job.settings.get("names", ()), job.inputs.get("downloads", ()), strict=True))
    with atomic_folder(job.outputs["folder"]) as folder:
        unpack_all(files, folder)
