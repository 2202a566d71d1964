"""Fetch one file and check its hash."""

from pathlib import Path

from faceparity.datasets.fetch import download
from faceparity.store.job import Job


def run(job: Job) -> None:
    settings = job.settings
    download(
        settings["addresses"], settings["sha256"], Path(settings["by_hand"]), job.outputs["file"]
    )
