"""A checked config, with its data sets, models and studies, and the files that they give."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any

from faceparity.config.load import config_error, defaults, require_names
from faceparity.config.schema import Config, DebFaceStudy, Study
from faceparity.errors import FaceparityError
from faceparity.jobs.datasets import DataSets, NoData
from faceparity.jobs.models import Models
from faceparity.jobs.records import CACHE
from faceparity.jobs.stages import MERGED_STAGES, STAGES
from faceparity.jobs.studies import CalibrationStudy, DebFaceParts
from faceparity.report import out_folder
from faceparity.runtime import likely_gpus

PAPERS = ("faircal", "debface")
DEMOS = ("demo-faircal", "demo-debface")
FOLDERS = (CACHE, "logs", "benchmarks", "pairs", "models")
"""Those in the results that belong to no study."""
TABLES = {"faircal": (*range(1, 11),), "debface": (1, 2, 3, 4, "s1", "s2", "s3", "s4", "s5")}
FIGURES = {"faircal": (1, 2, 3, 4, 5), "debface": (3, 4, 5, 6, 7, 8, "s1", "s2")}
DEBFACE_DATA = ["cohorts", "false_accepts", "estimation", "probes", "benchmarks"]
AUDIT_FILES = ["predictions.parquet", "audit.json"]
PAGE = "report.html"
WEIGHTS_BY_HAND = Path("weights")
DECODING_THREADS = 8
AnyStudy = CalibrationStudy | DebFaceParts


@dataclass(frozen=True)
class WantedFile:
    """A file to download."""

    addresses: list[str]
    sha256: str | None
    by_hand: Path
    """Where a user may put it instead."""


class Project:
    def __init__(self, config: Config, results: Path | None = None, *, has_conda: bool = False):
        """`results` is the real folder, where a module's prefix has moved the config's."""
        self.config = config
        self.own_studies = [name for name in config.studies if name not in defaults()["studies"]]
        self.has_conda = has_conda
        self.results = results or Path(self.config.results)
        self.cache = self.results / CACHE
        self.data = DataSets(self.config, self.cache)
        self.models = Models(self.data)
        self.study, self.obstacle = cache(self._study), cache(self._obstacle)

        require_names("keep", self.config.keep, [*STAGES, *MERGED_STAGES])
        self.keep = {MERGED_STAGES.get(stage, stage) for stage in self.config.keep}
        reserved = {"all", *FOLDERS, *STAGES} - {"compare", "report"}  # those two rules give way
        for name in self.config.studies.keys() & reserved:
            raise config_error(f"studies.{name}", "a rule or folder has this name. Choose another.")

    def _study(self, name: str) -> AnyStudy:
        """Raises if it cannot be built, and says why."""
        settings = self.config.studies[name]
        study: AnyStudy
        try:
            if isinstance(settings, Study):
                study = CalibrationStudy(name, settings, self.models, has_conda=self.has_conda)
            else:
                study = DebFaceParts(name, settings, self.models)
            for dataset in study.datasets:
                self.data.reader_options(dataset)
                self.data.named_files(dataset)
            for embeddings in study.embeddings:
                self.models.key(embeddings)
        except FaceparityError as error:
            raise type(error)(f"{name} cannot be built. {error}") from error
        return study

    def _obstacle(self, name: str) -> FaceparityError | None:
        try:
            self.study(name)
        except FaceparityError as error:
            return error
        return None

    def default_studies(self) -> list[str]:
        """The user's own and each paper whose data is there, or else the demos."""
        papers = [name for name in PAPERS if name in self.config.studies]
        papers = [name for name in papers if not isinstance(self.obstacle(name), NoData)]
        return [*self.own_studies, *papers] or [n for n in DEMOS if n in self.config.studies]

    def are_demos(self, names: Collection[str]) -> bool:
        """Whether a run of these studies should end on the way to real faces."""
        return set(names) <= set(DEMOS) and "lfw" in self.config.studies

    def outlook(self) -> Iterator[str]:
        """What a run without a target says first."""
        names = self.default_studies()
        yield f"Studies to build: {', '.join(names)}."
        for name in PAPERS:
            if name in self.config.studies and name not in names:
                yield f"Skipping {name}." + str(self.obstacle(name)).partition("built.")[2]

    @cached_property
    def downloads(self) -> dict[tuple[str, str], WantedFile]:
        """By the wildcards `source` and `file`."""
        wanted = {}
        for name in self.config.datasets:
            for file, download in self.data.downloads(name).items():
                by_hand = self.data.root(name) / file
                wanted[name, file] = WantedFile(download.url, download.sha256, by_hand)
        for name, model in self.config.models.items():
            if model.addresses:
                source, file = self.models.download(name).values()
                by_hand = WEIGHTS_BY_HAND / file
                wanted[source, file] = WantedFile(model.addresses, model.sha256, by_hand)
        return wanted

    @cached_property
    def inputs_in_results(self) -> set[Path]:
        """The files and roots that the config names inside the results folder, resolved."""
        config, results = self.config, self.results.resolve()
        named = [getattr(study, "saved_calibrator", None) for study in config.studies.values()]
        for model in config.models.values():
            tables = model.embeddings
            named += [*(tables.values() if isinstance(tables, dict) else [tables])]
            named += model.weights or []
        paths = [Path(name).expanduser() for name in named if name]
        for name in config.datasets:
            root = self.data.root(name)
            with suppress(FaceparityError):  # which the study that needs them will raise
                paths += self.data.named_files(name).values()
            if root.resolve().is_relative_to(results):
                paths += [root, *(root / table for table in self.data.found_tables(name))]
        places = {path.resolve() for path in paths if path.exists()}
        return {place for place in places if place.is_relative_to(results)}

    def config_used_by(self, study: AnyStudy) -> dict[str, Any]:
        """For the report's provenance."""
        models = [embeddings.model for embeddings in study.embeddings]
        trainings = self.models.trainings_behind(list(dict.fromkeys(models)))
        datasets = [*study.datasets, *(d for t in trainings for d in self.models.training_sets(t))]
        if isinstance(study, CalibrationStudy):
            models += [run.model for run in study.plan.runs]
        used = {"datasets": datasets, "models": models, "trainings": trainings}
        shown = self.config.model_dump(include={"seed", "max_lost_share"})
        for section, names in (used | {"studies": [study.name]}).items():
            shown[section] = {
                name: entry.model_dump(mode="json", exclude_defaults=True)
                for name, entry in getattr(self.config, section).items()
                if name in names
            }
        return shown

    def image_digests(self, study: AnyStudy) -> dict[str, str]:
        """By data set whose images the study embeds, a digest of their listing."""
        embedded = {table.dataset for table in study.embeddings if table.stage == "embed"}
        return {name: self.data.images_key(name) for name in sorted(embedded)}

    # No result depends on the numbers of threads below.

    def image_threads(self, dataset: str, cores: int) -> int:
        """The cores, divided between the shards that can run at once: on GPUs, one for each."""
        if self.data.origin(dataset) == "drawn":
            return 1  # such a job is mostly its start, during which further cores would idle
        shards = self.data.shards(dataset)
        gpus = 0 if self.config.device == "cpu" else likely_gpus()
        return max(1, cores // min(shards, gpus or shards))

    def training_threads(self, name: str) -> int:
        """A deep network on a GPU needs further cores to decode its images."""
        training = self.config.training(name)
        is_light = training.takes_embeddings or training.backbone == "small"
        return training.processes * max(training.threads, 1 if is_light else DECODING_THREADS)


def model_files(results: Path, training: str) -> list[Path]:
    endings = (".safetensors", ".history.parquet", ".onnx")
    return [results / "models" / f"{training}{ending}" for ending in endings]


def study_files(study: Study | DebFaceStudy) -> list[str]:
    """The names of a study's public files, below its folder."""
    if isinstance(study, DebFaceStudy):
        return [*(f"{name}.csv" for name in DEBFACE_DATA), *_papers_files(study.kind), PAGE]
    tables = [f"{name}.csv" for name in out_folder.table_names(study)]
    return [*tables, *AUDIT_FILES, *_papers_files(study.kind), PAGE]


def outdated_files(study: Study | DebFaceStudy) -> list[str]:
    """Those that other settings would make. One that stayed would pass for a result."""
    possible = {*AUDIT_FILES, *(f"{name}.csv" for name in out_folder.TABLES + DEBFACE_DATA)}
    possible.update(*map(_papers_files, PAPERS))
    return sorted(possible - set(study_files(study)))


def _papers_files(kind: str) -> list[str]:
    tables = product(TABLES.get(kind, ()), ("csv", "md", "tex"))
    figures = product(FIGURES.get(kind, ()), ("pdf", "png"))
    names = [f"tables/table_{number}.{ending}" for number, ending in tables]
    return names + [f"figures/figure_{number}.{ending}" for number, ending in figures]
