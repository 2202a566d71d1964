"""Put a data set's archives and downloads into one folder."""

import shutil
from pathlib import Path

from faceparity.datasets.fetch import unpack
from faceparity.store.atomic import atomic_folder
from faceparity.store.files import ARCHIVES
from faceparity.store.job import Job


def run(job: Job) -> None:
    files = {name: Path(name) for name in job.settings.get("archives", ())}
    files.update(zip(job.settings.get("names", ()), job.inputs.get("downloads", ()), strict=True))
    with atomic_folder(job.outputs["folder"]) as folder:
        for name, path in files.items():
            if name.lower().endswith(ARCHIVES):
                unpack(path, name, folder)
            else:
                shutil.copyfile(path, folder / Path(name).name)
