"""The two kinds of study in the workflow: what the data on disk allows, and the files they need."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from faceparity.config.registry import METHODS, is_plugin, method_entry
from faceparity.config.schema import DebFaceStudy, Study
from faceparity.config.studies import COMPARED, DebFacePlan, Fit, Measuring, Run, plan_study
from faceparity.errors import FaceparityError
from faceparity.jobs.datasets import NoData, find_file
from faceparity.jobs.models import EmbeddingTable, Models

FigureKind = Literal["violins", "group_curves", "montage"]
PANELS = ("baseline", "fsn", "oracle", "faircal", "faircal-gmm")
FIGURES: dict[str, tuple[FigureKind, str, tuple[str, ...], int]] = {
    "figure_1": ("violins", "webface", PANELS, 5),
    "figure_2": ("group_curves", "webface", PANELS, 5),
    "figure_3": ("montage", "webface", ("faircal",), 1),
    "figure_4": ("montage", "vggface2", ("faircal-gmm",), 5),
}
"""Each one's kind, and the model on RFW, the methods and the fold that the paper shows."""

FOLDS = 5
MOST_METHODS_AT_ONCE = 4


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
            raise FaceparityError(f"Only a `debface` study can compare {dataset}'s templates.")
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

    def clustering_threads(self, cores: int) -> int:
        """With few cores, several jobs side by side use them better than one job's folds."""
        jobs = sum(len({fit.clustering for fit in run.fits} - {None}) for run in self.runs)
        return FOLDS if cores >= 2 * FOLDS else max(1, min(cores // jobs, FOLDS))

    def learning_threads(self, cores: int) -> int:
        """The cores, divided between the fits that train a network, whose folds take one each."""
        learned = sum(is_learned(fit) for run in self.runs for fit in run.fits)
        return max(1, min(cores // learned, FOLDS))

    def embeddings_of(self, run: Run) -> list[EmbeddingTable]:
        """Empty for a model that only has scores."""
        if not run.has_embeddings:
            return []
        protocol = self.settings.settings_of(run.protocol)
        return [self.models.embeddings(run.dataset, run.model, protocol)]

    def chosen_face(self, run: Run) -> dict[str, Any] | None:
        """Which of an image's detected faces the model embeds, as `read_detections` is told."""
        for table in self.embeddings_of(run):
            if table.stage == "embed" and self.data.needs_detection(run.dataset):
                face = self.models.embedder_options(table)["face"]
                return {"face": face, "aligned": run.kind != "facenet"}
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

    def montages(self) -> Iterator[tuple[Run, Fit]]:
        """The run and the fit of each figure that shows faces."""
        for figure in self.figures():
            if figure.kind == "montage" and not figure.lacks:
                run = self.run(figure.dataset, figure.model, self.settings.protocol[0])
                yield run, main_fit(run, figure.methods[0])

    def _figure(self, name: str) -> FigurePlan:
        kind, paper_model, shown, fold = FIGURES[name]
        run = max(self.plan.runs, key=lambda r: (r.format == "rfw", r.paper_model == paper_model))
        methods = [method for method in shown if method in self.settings.methods]
        if kind != "montage":
            methods += filter(is_plugin, self.settings.methods)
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


def main_fit(run: Run, method: str) -> Fit:
    """With the study's own K and seed."""
    return next(fit for fit in run.fits if fit.method == method)


# DebFace's study

BENCHMARKS = {
    "rfw": (("rfw",), ("debface_race",)),
    "lfw": (("lfw", "bin"), (*COMPARED, "demoid")),
    "ijba": (("ijba",), (*COMPARED, "demoid")),
    "ijbc": (("ijbc",), (*COMPARED, "demoid")),
    "cacd_vs": (("cacd-vs", "bin"), COMPARED),
    "fgnet": (("fgnet",), COMPARED),
}
"""Each benchmark's formats, and the models that the paper runs on it."""
LABELLED_PARTS = ("test", "estimation", "erasure")
"""Those whose data sets get missing labels from the labellers."""
UNNAMED = "The study names no"
"""Starts the message about a part that was left out by choice."""


@dataclass(frozen=True)
class Part:
    """Some models' outputs on some data sets."""

    datasets: list[str]
    by_role: dict[str, list[EmbeddingTable]]

    @property
    def embeddings(self) -> list[EmbeddingTable]:
        return [table for tables in self.by_role.values() for table in tables]

    def among(self, files: Sequence[Path]) -> dict[str, dict[str, list[Path]]]:
        """Its shards by role and data set, of a job's inputs."""
        return {
            role: {table.dataset: table.among(files) for table in tables}
            for role, tables in self.by_role.items()
        }


class DebFaceParts:
    """The `parts` of a study that can be built, and in `lacking` what each goes without.

    They are `test`, `probes`, `estimation`, `decoders`, `erasure` and the benchmarks.
    """

    def __init__(self, name: str, settings: DebFaceStudy, models: Models) -> None:
        self.name, self.settings, self.models = name, settings, models
        self.data, self.config = models.data, models.config
        self.parts: dict[str, Part] = {}
        self.lacking: dict[str, list[str]] = {}
        compared = self._usable("compared", COMPARED, settings.models)
        labellers = self._usable("labellers", settings.attributes, settings.labellers, "labeller")
        self.compared_trainings = self._trainings_of(compared)
        self.trained_on = self._training_sets(self.compared_trainings.values())
        self.split = self._split_datasets()
        self.splitting_trainings = list(self.compared_trainings.values()) if self.split else []
        """Those whose histories say who was held out."""
        if compared:
            probed = settings.test if settings.probes is None else settings.probes
            self._add("test", compared, settings.test)
            self._add("probes", compared, probed)
        roles = ["debface", *(f"base_{attribute}" for attribute in settings.attributes)]
        if estimators := self._usable("estimation", roles, settings.models):
            self._add("estimation", estimators, settings.test + settings.estimation, "logits")
        for benchmark in BENCHMARKS:
            self._add_benchmark(benchmark)
        self.benchmarks = {b: self.parts[b].datasets[0] for b in BENCHMARKS if b in self.parts}
        if "test" in self.parts:
            self._add_decoders(compared)
            self._add_erasure(compared)
        elif not self.benchmarks:
            raise NoData((self.lacking.get("compared") or self.lacking["test"])[0])

        lacks = dict.fromkeys(message for part in self.lacking.values() for message in part)
        self.skipped = [message for message in lacks if not message.startswith(UNNAMED)]
        self.compared_parts = [part for part in self.parts if part not in ("probes", "decoders")]
        labelled = self._datasets_of(LABELLED_PARTS)
        self.labels = [models.labelling(d, settings.attributes, labellers) for d in labelled]
        self.logits = [table for labelling in self.labels for table in labelling.logits.values()]
        self.embeddings = [t for part in self.parts.values() for t in part.embeddings] + self.logits
        for table in self.embeddings:
            models.key(table)  # finds a circle before anything follows it
        used = [table.model for table in self.embeddings] + list(labellers.values())
        self.trainings = models.trainings_behind(list(dict.fromkeys(used)))
        datasets = self._datasets_of(self.parts) + self._training_sets(self.trainings)
        self.datasets = sorted(set(datasets))
        self.plan = DebFacePlan(
            name,
            settings.attributes,
            synthetic=any(self.data.entry(dataset).is_synthetic for dataset in self.datasets),
            parts=list(self.parts),
            lacking=self.lacking,
            models=compared,
            trainings={training: self.config.training(training) for training in self.trainings},
            compared_trainings=self.compared_trainings,
            labellers=self._trainings_of(labellers),
        )

    @property
    def measuring(self) -> dict[str, Any]:
        """The fields of `StudyData` that are not files."""
        own = self.settings.model_dump(include={"attributes", "people_limit", "pooling"})
        shared = self.config.model_dump(include={"seed", "max_lost_share"})
        return own | shared | {"trained_on": self.trained_on, "split": self.split}

    def _datasets_of(self, names: Iterable[str]) -> list[str]:
        parts = [self.parts[name] for name in names if name in self.parts]
        return list(dict.fromkeys(dataset for part in parts for dataset in part.datasets))

    def _trainings_of(self, models: Mapping[str, str]) -> dict[str, str]:
        trainings = {role: self.config.model(model).training for role, model in models.items()}
        return {role: training for role, training in trainings.items() if training}

    def _training_sets(self, trainings: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(d for name in trainings for d in self.models.training_sets(name)))

    def _split_datasets(self) -> list[str]:
        """The data sets of which only the people held out of training are tested."""
        trainings = {name: self.config.training(name) for name in self.compared_trainings.values()}
        split = self._training_sets(name for name in trainings if trainings[name].holdout)
        for dataset in split:
            for name, training in trainings.items():
                if dataset in training.dataset and not training.holdout:
                    raise FaceparityError(
                        f"{name} trains on all of {dataset}, which leaves nobody to test. Give it "
                        "the other model's `holdout`."
                    )
            if dataset in self.settings.benchmarks.values():
                raise FaceparityError(
                    f"A benchmark tests all of {dataset}, and the models train on a part of it. "
                    "Remove it from `benchmarks`."
                )
            entry = self.data.entry(dataset)
            has_labels = entry.people or entry.attributes or self.data.format(dataset).labels
            if not (has_labels or entry.format == "table" or self.settings.labellers):
                raise FaceparityError(
                    f"{dataset} has no labels. Name a table with the columns identity, "
                    f"{', '.join(self.settings.attributes)}: "
                    f"`datasets: {{{dataset}: {{people: people.csv}}}}`."
                )
        return split

    def _lack(self, part: str, message: str) -> None:
        self.lacking.setdefault(part, []).append(message)

    def _usable(
        self, part: str, wanted: Iterable[str], named: Mapping[Any, str], what: str = "model"
    ) -> dict[str, str]:
        """Of some roles or attributes, those whose model has weights or can be trained."""
        usable = {}
        for role in wanted:
            try:
                if role not in named:
                    raise NoData(f"{UNNAMED} {what} for {role}.")
                if training := self.config.model(named[role]).training:
                    self.models.version(training)
                usable[role] = named[role]
            except NoData as absent:
                self._lack(part, str(absent))
        return usable

    def _add(
        self, part: str, models: dict[str, str], datasets: Sequence[str], output: str | None = None
    ) -> None:
        present = []
        for dataset in dict.fromkeys(datasets):
            if self.data.is_on_disk(dataset) or dataset in self.trained_on:
                present.append(dataset)
            else:
                self._lack(part, self.data.absence(dataset))
        if not datasets:
            self._lack(part, f"{UNNAMED} data set for {part}.")
        if present and models:
            by_role = {
                role: [self.models.embeddings(d, model, output=output) for d in present]
                for role, model in models.items()
            }
            self.parts[part] = Part(present, by_role)

    def _add_benchmark(self, name: str) -> None:
        formats, roles = BENCHMARKS[name]
        named = [dataset for key, dataset in self.settings.benchmarks.items() if key == name]
        self._add(name, self._usable(name, roles if named else (), self.settings.models), named)
        if name in self.parts and self.data.entry(named[0]).format not in formats:
            raise FaceparityError(f"The benchmark {name} needs the format {' or '.join(formats)}.")

    def _add_decoders(self, compared: dict[str, str]) -> None:
        ours = [role for role in compared if self.config.model(compared[role]).kind == "debface"]
        if not ours:
            return
        test = self.parts["test"]
        if not self.settings.decoders.steps:
            self._lack("decoders", f"{UNNAMED} training steps for the decoders.")
        elif bare := [dataset for dataset in test.datasets if not self.data.origin(dataset)]:
            self._lack("decoders", f"{bare[0]} has no images on disk.")
        else:
            # BaseFace's only block is the embedding that it is tested on.
            by_role = {role: test.by_role[role] for role in compared if role == "baseface"}
            if "debface" in ours:
                by_role["debface"] = [
                    self.models.embeddings(dataset, compared["debface"], output="features")
                    for dataset in test.datasets
                ]
            self.parts["decoders"] = Part(test.datasets, by_role)

    def _add_erasure(self, compared: dict[str, str]) -> None:
        if "baseface" not in compared:
            return
        baseface, datasets = {"baseface": compared["baseface"]}, self.settings.erasure
        if datasets is None:
            datasets = self._training_sets(self._trainings_of(baseface).values()) or self.split
        benchmarks = self.settings.benchmarks.values()
        self._add("erasure", baseface, [d for d in datasets if d not in benchmarks])
