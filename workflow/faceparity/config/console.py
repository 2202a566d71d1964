"""What a run says: what it will build, how far it is, and any error in full."""

import logging
from collections.abc import Iterator, Sequence

from faceparity.config.calibration_study import CalibrationStudy
from faceparity.config.method_settings import Agenda
from faceparity.config.project import PAPERS, Project
from faceparity.config.threads import likely_gpus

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
SECONDS_PER_EPOCH = 2.6e-5
SECONDS_PER_EPOCH_AND_CLASS = 2.4e-8
"""AGENDA's time for one image on one core, as docs/performance.md measured it."""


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


def agenda_notice(study: CalibrationStudy) -> str:
    """For a study that is about to train AGENDA: how long that takes without a GPU."""
    data, config = study.data, study.models.config
    if config.device == "cuda" or (config.device == "auto" and likely_gpus()):
        return ""
    schedule = Agenda(**study.settings.method_settings.get("agenda", {}))
    epochs = schedule.identity_epochs + schedule.episodes * schedule.episode_epochs
    seconds = []
    for fit in study.fits:
        name, form = fit.run.dataset, data.format(fit.run.dataset)
        if fit.method != "agenda" or data.entry(name).drawn:
            continue
        images = (data.origin(name) == "root" and len(data.listing(name).images)) or form.images
        by_image = study.fitting(fit)["options"]["protocol"]["agenda_bfw_identity"] == "image"
        seen = 0.8 * images
        classes = seen if by_image else seen / form.images_per_person
        each_fold = epochs * seen * (SECONDS_PER_EPOCH + SECONDS_PER_EPOCH_AND_CLASS * classes)
        seconds.append(5 * each_fold)
    if not seconds:
        return ""
    hours = sum(seconds) / 3600
    estimate = f"{hours:.0f} CPU hours" if hours >= 2 else f"{max(1, 60 * hours):.0f} CPU minutes"
    if not all(seconds):
        estimate = "an hour for 10,000 images"
    others = ", ".join(method for method in study.settings.methods if method != "agenda")
    return (
        f"{study.name}: there is no GPU, so AGENDA will take roughly {estimate}, in "
        f"{len(seconds)} jobs of one core each. To leave it out, set `studies: {{{study.name}: "
        f'{{methods: [{others}]}}}}`. Its cells then read "not run".'
    )
