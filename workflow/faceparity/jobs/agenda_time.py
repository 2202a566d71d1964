"""How long AGENDA takes without a GPU, which a run says before it starts."""

from faceparity.jobs.calibration_study import CalibrationStudy, Fit
from faceparity.jobs.threads import likely_gpus

SECONDS_PER_PASS, SECONDS_PER_PASS_AND_CLASS = 1.8e-5, 2.4e-8
"""For one image on one core, as docs/performance.md measured them."""
FOLDS = 5
ASSUMED_IMAGES = 10_000


def _images(study: CalibrationStudy, dataset: str) -> int:
    """0 if only reading the data set would tell."""
    return len(study.data.listing(dataset).images) or study.data.format(dataset).images


def _seconds(study: CalibrationStudy, fit: Fit) -> float:
    options, dataset = study.fitting(fit)["options"], fit.run.dataset
    schedule = options["settings"]
    passes = schedule["identity_epochs"] + schedule["episodes"] * schedule["episode_epochs"]
    classes = seen = (_images(study, dataset) or ASSUMED_IMAGES) * (FOLDS - 1) / FOLDS
    if options["protocol"]["agenda_bfw_identity"] == "person":
        classes /= study.data.format(dataset).images_per_person
    return FOLDS * passes * seen * (SECONDS_PER_PASS + SECONDS_PER_PASS_AND_CLASS * classes)


def agenda_notice(study: CalibrationStudy) -> str:
    """Empty with a GPU, and for the demos' drawn faces."""
    device, data = study.data.config.device, study.data
    fits = [f for f in study.fits if f.method == "agenda" and not data.entry(f.run.dataset).drawn]
    if not fits or device == "cuda" or (device == "auto" and likely_gpus()):
        return ""
    hours = sum(_seconds(study, fit) for fit in fits) / 3600
    estimate = f"{hours:.0f} CPU hours" if hours >= 2 else f"{max(2, 60 * hours):.0f} CPU minutes"
    if not all(_images(study, fit.run.dataset) for fit in fits):
        estimate += f" if there are {ASSUMED_IMAGES:,} images"
    others = ", ".join(method for method in study.settings.methods if method != "agenda")
    return (
        f"{study.name}: without a GPU, AGENDA will take roughly {estimate}, on one core for each "
        f"data set and model. To leave it out, set `studies: {{{study.name}: {{methods: "
        f'[{others or "baseline"}]}}}}`. Its cells in the paper\'s tables then read "not run".'
    )
