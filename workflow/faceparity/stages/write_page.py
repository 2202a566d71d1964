"""A study's report.html."""

from faceparity.store.atomic import atomic
from faceparity.store.job import Job


def run(job: Job) -> None:
    with atomic(job.outputs["file"]) as scratch:
        scratch.write_text(job.plugin()(job), encoding="utf-8")
