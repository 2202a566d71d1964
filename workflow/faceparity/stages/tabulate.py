"""A paper's tables, in every format."""

from faceparity.report.render import write_formats
from faceparity.store.atomic import atomic_folder
from faceparity.store.job import Job


def run(job: Job) -> None:
    with atomic_folder(job.outputs["folder"]) as folder:
        for name, table in job.plugin()(job).items():
            write_formats(table, folder / name)
