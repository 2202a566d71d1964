"""A checked config, with its data sets, models and studies."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from faceparity.config.load import Loaded
from faceparity.config.schema import Study
from faceparity.errors import FaceparityError
from faceparity.jobs.calibration_study import CalibrationStudy, FairCalStudy
from faceparity.jobs.datasets import DataSets, NoData
from faceparity.jobs.debface_study import DebFaceStudy
from faceparity.jobs.models import Models

PAPERS = ("faircal", "debface")
DEMOS = ("demo-faircal", "demo-debface")
AnyStudy = CalibrationStudy | DebFaceStudy
WEIGHTS_BY_HAND = Path("weights")


class Project:
    def __init__(self, loaded: Loaded, results: Path | None = None, *, has_conda: bool = False):
        """`results` is the real folder, where a module's prefix has moved the config's."""
        self.config, self._own_studies, self.has_conda = (
            loaded.config,
            loaded.own_studies,
            has_conda,
        )
        self.results = results or Path(self.config.results)
        self.cache = self.results / "cache"
        self.data = DataSets(self.config, self.cache)
        self.models = Models(self.data)
        self.study = cache(self._study)

    def _study(self, name: str) -> AnyStudy:
        """Raises if it cannot be built, and says why."""
        settings = self.config.studies[name]
        study: AnyStudy
        try:
            if isinstance(settings, Study):
                kind = FairCalStudy if settings.kind == "faircal" else CalibrationStudy
                study = kind(name, settings, self.models, has_conda=self.has_conda)
            else:
                study = DebFaceStudy(name, settings, self.models)
            for dataset in study.datasets:
                self.data.reader_options(dataset)
                self.data.named_files(dataset)
            for embeddings in study.embeddings:
                self.models.key(embeddings)
        except FaceparityError as error:
            raise type(error)(f"{name} cannot be built. {error}") from error
        return study

    def obstacle(self, name: str) -> FaceparityError | None:
        try:
            self.study(name)
        except FaceparityError as error:
            return error
        return None

    def default_studies(self) -> list[str]:
        """The user's own and each paper whose data is there, or else the demos."""
        papers = [name for name in PAPERS if name in self.config.studies]
        papers = [name for name in papers if not isinstance(self.obstacle(name), NoData)]
        return [*self._own_studies, *papers] or [n for n in DEMOS if n in self.config.studies]

    def downloads(self) -> dict[tuple[str, str], dict[str, Any]]:
        """By the wildcards `source` and `file`: the addresses, checksum and place for a copy."""
        found = {}
        for name in self.config.datasets:
            for file, download in self.data.downloads(name).items():
                place = {"addresses": download.url, "by_hand": self.data.root(name) / file}
                found[name, file] = place | {"sha256": download.sha256}
        for name, model in self.config.models.items():
            if model.addresses:
                source, file = self.models.download(name).values()
                place = {"addresses": model.addresses, "by_hand": WEIGHTS_BY_HAND / file}
                found[source, file] = place | {"sha256": model.sha256}
        return found

    def config_used_by(self, study: AnyStudy) -> dict[str, Any]:
        """For the report's provenance."""
        models = [embeddings.model for embeddings in study.embeddings]
        trainings = self.models.trainings_behind(list(dict.fromkeys(models)))
        datasets = [*study.datasets, *(d for t in trainings for d in self.models.training_sets(t))]
        if isinstance(study, CalibrationStudy):
            models += [run.model for run in study.listed]
        used: Mapping[str, list[str]] = {
            "datasets": datasets,
            "models": models,
            "trainings": trainings,
            "studies": [study.name],
        }
        shown = self.config.model_dump(include={"seed", "max_lost_share"})
        for section, names in used.items():
            shown[section] = {
                name: entry.model_dump(mode="json", exclude_defaults=True)
                for name, entry in getattr(self.config, section).items()
                if name in names
            }
        return shown
