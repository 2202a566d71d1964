"""A paper's tables, in every format, and the numbers behind them as CSV."""

from faceparity.report.render import write_formats
from faceparity.report.table import Table
from faceparity.store.atomic import atomic_folder
from faceparity.store.job import Job
from faceparity.store.spreadsheet import write_csv


def run(job: Job) -> None:
    with atomic_folder(job.outputs["folder"]) as folder:
        for name, table in job.plugin()(job).items():
            if isinstance(table, Table):
                write_formats(table, folder / name)
            else:
                write_csv(folder / f"{name}.csv", table)
