"""What a run says: what it will build, how far it is, and any error in full."""

import logging
from collections.abc import Iterator, Sequence

from faceparity.jobs.project import PAPERS, Project

EVENTS = ("job_info", "job_started", "job_finished", "resources_info", "shellcmd", "group_info")
CHATTER = (
    "Building DAG",
    "Using shell",
    "Select jobs",
    "Conda environments: ignored",
    "Complete log",
    "Elapsed time",
    "Touching output",
)


class ShortLog(logging.Filter):
    """Snakemake's own `--quiet` would also hide the errors."""

    def __init__(self, targets: Sequence[str]) -> None:
        super().__init__()
        self._no_work, self._tenths = ["total", *targets], 0

    def filter(self, record: logging.LogRecord) -> bool:
        event, fields = getattr(record, "event", None), record.__dict__
        if record.levelno > logging.INFO:
            return True
        if event == "progress":
            before, self._tenths = self._tenths, 10 * fields["done"] // fields["total"]
            return before < self._tenths < 10 and fields["total"] >= 10
        if event == "run_info" and "stats" in fields:
            jobs = fields["stats"].items()
            listed = ", ".join(f"{rule} {n}" for rule, n in jobs if rule not in self._no_work)
            record.msg = f"Jobs to run: {listed}." if listed else "Nothing to be done."
            return True
        return event not in EVENTS and not str(record.msg).startswith(CHATTER)


def shorten(logger: logging.Logger, targets: Sequence[str]) -> None:
    """Snakemake's log file stays whole. The `targets` are the rules that only print."""
    for handler in logger.handlers:
        if isinstance(handler, logging.StreamHandler) and not isinstance(
            handler, logging.FileHandler
        ):
            handler.addFilter(ShortLog(targets))


def default_outlook(project: Project) -> Iterator[str]:
    names = project.default_studies()
    yield f"Studies to build: {', '.join(names)}."
    for name in PAPERS:
        if name in project.config.studies and name not in names:
            yield f"Skipping {name}." + str(project.obstacle(name)).partition("built.")[2]
