"""A calibration study in the workflow: its plan, the files of its runs, and FairCal's figures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from faceparity.config.registry import METHODS, Face, method_entry
from faceparity.config.schema import Study
from faceparity.config.studies import Fit, Measuring, Run, plan_study
from faceparity.errors import FaceparityError
from faceparity.jobs.datasets import NoData, find_file
from faceparity.jobs.models import EmbeddingTable, Models
from faceparity.runtime import likely_gpus

FigureKind = Literal["violins", "group_curves", "montage"]
PANELS = ("baseline", "fsn", "oracle", "faircal", "faircal-gmm")
FIGURES: dict[str, tuple[FigureKind, str, tuple[str, ...], int]] = {
    "figure_1": ("violins", "webface", PANELS, 5),
    "figure_2": ("group_curves", "webface", PANELS, 5),
    "figure_3": ("montage", "webface", ("faircal",), 1),
    "figure_4": ("montage", "vggface2", ("faircal-gmm",), 5),
}
"""Each one's kind, and the model on RFW, the methods and the fold that the paper shows."""

AGENDA_SECONDS, AGENDA_SECONDS_PER_CLASS = 1.8e-5, 2.4e-8
"""For one pass over one image on one core, as docs/performance.md measured them."""
FOLDS = 5
MOST_METHODS_AT_ONCE = 4
ASSUMED_IMAGES = 10_000


@dataclass(frozen=True)
class ChosenFace:
    """Which of an image's detected faces a model embeds."""

    face: Face
    aligned: bool


@dataclass(frozen=True)
class FigurePlan:
    """One of FairCal's Figures 1 to 4, on the study's run that is nearest to the paper's."""

    name: str
    kind: FigureKind
    dataset: str
    model: str
    methods: list[str]
    fold: int
    lacks: str
    """Why it cannot be drawn, or ""."""


def is_learned(fit: Fit) -> bool:
    return method_entry(fit.method).learned


def fit_names(fit: Fit) -> dict[str, str]:
    """The wildcards of a fit that trains a network."""
    return {"method": fit.method, "variant": f"seed{fit.seed}-{fit.fitting.calibrator}"}


def clustering_names(fit: Fit) -> dict[str, str]:
    """The wildcards of a fit's clusters, if it has any."""
    if not fit.clustering:
        return {}
    algorithm = fit.clustering.algorithm
    return {"algorithm": algorithm, "clusters": str(fit.clusters), "seed": str(fit.seed)}


class CalibrationStudy:
    """A `Plan` for the data that is on disk."""

    def __init__(self, name: str, settings: Study, models: Models, *, has_conda: bool) -> None:
        self.name, self.settings = name, settings
        self.models, self.data, self.config = models, models.data, models.config
        for dataset in settings.runs:
            self._check(dataset)
        self.datasets = [dataset for dataset in settings.runs if self.data.is_available(dataset)]
        absent = [dataset for dataset in settings.runs if dataset not in self.datasets]
        self.skipped = [self.data.absence(dataset) for dataset in absent]
        self.plan = plan_study(name, self.config, absent, has_conda=has_conda)
        if not self.plan.available_runs:
            raise NoData(" ".join(self.skipped) or "Its `runs` names no model.")
        self.runs = [*self.plan.available_runs, *self.plan.further_runs]
        self.embeddings = [table for run in self.runs for table in self.embeddings_of(run)]

    def _check(self, dataset: str) -> None:
        entry = self.data.entry(dataset)
        if self.data.format(dataset).has_templates:
            raise FaceparityError(
                f"{dataset} compares templates, which only a `debface` study can do."
            )
        if entry.same_as and self.settings.kind == "faircal" and not entry.people:
            raise FaceparityError(
                f"{entry.same_as} has no labels. Name a table with the column identity and one or "
                f"more attributes: `datasets: {{{entry.same_as}: {{people: people.csv}}}}`."
            )

    def run(self, dataset: str, model: str, protocol: str) -> Run:
        for run in self.runs:
            if (run.dataset, run.model, run.protocol) == (dataset, model, protocol):
                return run
        raise FaceparityError(f"{self.name} asks for no {dataset}/{model}/{protocol}.")

    def fit(self, run: Run, wildcards: dict[str, str]) -> Fit:
        """The first of the run's fits that these wildcards name."""
        for fit in run.fits:
            names = fit_names(fit) if "method" in wildcards else clustering_names(fit)
            if names and names.items() <= wildcards.items():
                return fit
        raise FaceparityError(f"The config asks for no {'/'.join(wildcards.values())}.")

    def measuring(self, run: Run) -> Measuring | None:
        """None under a further protocol."""
        return self.plan.measuring if run.protocol == self.settings.protocol[0] else None

    def method_threads(self, cores: int) -> int:
        """The cores, divided between the runs, each of which fits its methods side by side."""
        return max(1, min(cores // len(self.runs), MOST_METHODS_AT_ONCE))

    def embeddings_of(self, run: Run) -> list[EmbeddingTable]:
        """Empty for a model that only has scores."""
        if not run.has_embeddings:
            return []
        protocol = self.settings.settings_of(run.protocol)
        return [self.models.embeddings(run.dataset, run.model, protocol)]

    def chosen_face(self, run: Run) -> ChosenFace | None:
        for table in self.embeddings_of(run):
            if table.stage == "embed" and self.data.needs_detection(run.dataset):
                face = self.models.embedder_options(table)["face"]
                return ChosenFace(face, aligned=run.kind != "facenet")
        return None

    @property
    def saved_calibrator(self) -> Path | None:
        file = self.settings.saved_calibrator
        return find_file(file, f"studies.{self.name}.saved_calibrator") if file else None

    @property
    def calibrator_key(self) -> str | None:
        return self.data.content_of(self.saved_calibrator) if self.saved_calibrator else None

    def figures(self) -> list[FigurePlan]:
        """Empty unless it is the paper's study."""
        return [self._figure(name) for name in FIGURES if self.settings.kind == "faircal"]

    def _figure(self, name: str) -> FigurePlan:
        kind, paper_model, shown, fold = FIGURES[name]
        run = max(self.plan.runs, key=lambda r: (r.format == "rfw", r.paper_model == paper_model))
        methods = [method for method in shown if method in self.settings.methods]
        lacks = ""
        if not run.available:
            lacks = f"No data: {run.dataset} is not on disk."
        elif kind == "montage" and not methods:
            lacks = f"The study does not run {METHODS[shown[0]].title}."
        elif kind == "montage" and not self.data.origin(run.dataset):
            lacks = f"No data: {run.dataset} has no images on disk."
        elif kind == "montage" and not main_fit(run, methods[0]).clustering:
            lacks = "No data: the model has no embeddings to cluster."
        return FigurePlan(name, kind, run.dataset, run.model, methods, fold, lacks)

    def agenda_notice(self) -> str:
        """How long AGENDA takes without a GPU. Empty with one, and for drawn faces."""
        runs = [run for run in self.runs if not self.data.entry(run.dataset).drawn]
        fits = [(run, fit) for run in runs for fit in run.fits if fit.method == "agenda"]
        device = self.config.device
        if not fits or device == "cuda" or (device == "auto" and likely_gpus()):
            return ""
        hours = sum(self._agenda_seconds(run, fit) for run, fit in fits) / 3600
        estimate = f"{hours:.0f} CPU hours"
        if hours < 2:
            estimate = f"{max(2, 60 * hours):.0f} CPU minutes"
        if not all(self._images(run.dataset) for run, _ in fits):
            estimate += f" if there are {ASSUMED_IMAGES:,} images"
        others = ", ".join(method for method in self.settings.methods if method != "agenda")
        return (
            f"{self.name}: without a GPU, AGENDA will take roughly {estimate}, on one core for "
            f"each data set and model. To leave it out, set `studies: {{{self.name}: {{methods: "
            f'[{others or "baseline"}]}}}}`. Its cells in the paper\'s tables then read "not run".'
        )

    def _images(self, dataset: str) -> int:
        """0 if only reading the data set would tell."""
        return len(self.data.listing(dataset).images) or self.data.format(dataset).images

    def _agenda_seconds(self, run: Run, fit: Fit) -> float:
        schedule = fit.fitting.settings
        passes = schedule["identity_epochs"] + schedule["episodes"] * schedule["episode_epochs"]
        classes = images = (self._images(run.dataset) or ASSUMED_IMAGES) * (FOLDS - 1) / FOLDS
        if fit.fitting.protocol["agenda_bfw_identity"] == "person":
            classes /= self.data.format(run.dataset).images_per_person
        return FOLDS * passes * images * (AGENDA_SECONDS + AGENDA_SECONDS_PER_CLASS * classes)


def main_fit(run: Run, method: str) -> Fit:
    """With the study's own K and seed."""
    return next(fit for fit in run.fits if fit.method == method)
