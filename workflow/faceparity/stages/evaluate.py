"""Every metric of one method, on each test fold."""

from faceparity.metrics.evaluate import Conventions, evaluate
from faceparity.metrics.predictions import HeldOut
from faceparity.store.job import Job
from faceparity.store.tables import read_notes, read_table, write_output


def run(job: Job) -> None:
    scored = read_table(job.input("scores"))
    held_out = HeldOut.read(job.input("predictions"), job.input("thresholds"))
    metrics, groups = evaluate(
        scored[scored.tested],
        held_out,
        Conventions(**job.settings, cosines=read_notes(job.input("scores"))["cosines"]),
    )
    write_output(job, "groups", groups)
    write_output(job, "metrics", metrics, **read_notes(job.input("thresholds")))
