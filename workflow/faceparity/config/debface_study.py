"""The study behind DebFace's tables and figures: which of its parts the data on disk allows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from faceparity.config.datasets import NoData
from faceparity.config.models import Embeddings, Labels, Models
from faceparity.config.training_schema import DebFaceStudy as Settings
from faceparity.errors import FaceparityError

COMPARED = ("baseface", "debface")
BENCHMARKS = {
    "rfw": (("rfw",), ("debface_race",)),
    "lfw": (("lfw", "bin"), (*COMPARED, "demoid")),
    "ijba": (("ijba",), (*COMPARED, "demoid")),
    "ijbc": (("ijbc",), (*COMPARED, "demoid")),
    "cacd_vs": (("cacd-vs", "bin"), COMPARED),
    "fgnet": (("fgnet",), COMPARED),
}
"""Each benchmark's formats, and the models that the paper runs on it."""
FIGURES = {
    "figure_3": ("cohort_aucs", "test"),
    "figure_4": ("group_aucs", "test"),
    "figure_5": ("estimation", "estimation"),
    "figure_6": ("projection", "test"),
    "figure_7": ("false_accepts", "test"),
    "figure_8": ("reconstructions", "decoders"),
    "figure_s1": ("labellers", "labellers"),
    "figure_s2": ("impostors", "test"),
}
"""Each one's kind, and the part of the study that it shows."""


@dataclass(frozen=True)
class Part:
    """Some models, by their roles, on some data sets."""

    roles: list[str]
    datasets: list[str]
    embeddings: list[Embeddings]
    """Model by model, and for each model data set by data set."""
    labels: list[Labels]


class DebFaceStudy:
    """`parts` has those of `test`, `probes`, `estimation`, `decoders` and the benchmarks that
    can be built, and `lacking` says what each goes without."""

    def __init__(self, name: str, settings: Settings, models: Models) -> None:
        self.name, self.settings, self.models, self.data = name, settings, models, models.data
        self.parts: dict[str, Part] = {}
        self.lacking: dict[str, list[str]] = {}
        compared = self._usable("compared", COMPARED, settings.models)
        labellers = self._usable("labellers", settings.attributes, settings.labellers, "labeller")
        if compared:
            self._add("test", compared, settings.test, labellers)
            self._add(
                "probes", compared, settings.test if settings.probes is None else settings.probes
            )
        roles = ["debface", *(f"base_{attribute}" for attribute in settings.attributes)]
        if estimators := self._usable("estimation", roles, settings.models):
            wider = settings.test + settings.estimation
            self._add("estimation", estimators, wider, labellers, "logits")
        for benchmark in BENCHMARKS:
            self._add_benchmark(benchmark)
        self.benchmarks = [name for name in BENCHMARKS if name in self.parts]
        if not ("test" in self.parts or self.benchmarks):
            raise NoData((self.lacking.get("compared") or self.lacking["test"])[0])
        self._add_decoders(compared)

        self.skipped = list(dict.fromkeys(m for found in self.lacking.values() for m in found))
        self.embeddings = [e for part in self.parts.values() for e in part.embeddings]
        self.embeddings += [e for labels in self._labels() for e in models.logits(labels)]
        for embeddings in self.embeddings:
            models.key(embeddings)  # finds a circle before anything follows it
        used = [e.model for e in self.embeddings] + list(labellers.values())
        self.trainings = models.trainings_behind(list(dict.fromkeys(used)))
        self.labellers = self._trainings_of(labellers)
        self.trained_on = self._training_sets(self._trainings_of(compared).values())
        tested_on = {dataset for part in self.parts.values() for dataset in part.datasets}
        self.datasets = sorted(tested_on | set(self._training_sets(self.trainings)))
        self.about = {
            "name": name,
            "attributes": settings.attributes,
            "synthetic": any(self.data.entry(dataset).is_synthetic for dataset in self.datasets),
            "lacking": self.lacking,
            "parts": list(self.parts),
            "datasets": self.datasets,
            "trainings": self.trainings,
            "labellers": self.labellers,
        }

    def _labels(self) -> list[Labels]:
        return [labels for part in self.parts.values() for labels in part.labels]

    def _trainings_of(self, models: dict[str, str]) -> dict[str, str]:
        trainings = {role: self.models.entry(model).training for role, model in models.items()}
        return {role: training for role, training in trainings.items() if training}

    def _training_sets(self, trainings: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(d for name in trainings for d in self.models.training_sets(name)))

    def _lack(self, part: str, message: str) -> None:
        self.lacking.setdefault(part, []).append(message)

    def _usable(
        self, part: str, wanted: Iterable[str], named: dict[Any, str], what: str = "model"
    ) -> dict[str, str]:
        """Of some roles or attributes, those whose model has weights or can be trained."""
        found = {}
        for role in wanted:
            try:
                if role not in named:
                    raise NoData(f"The study names no {what} for {role}.")
                if training := self.models.entry(named[role]).training:
                    self.models.training_settings(training)
                found[role] = named[role]
            except NoData as absent:
                self._lack(part, str(absent))
        return found

    def _add(
        self,
        part: str,
        models: dict[str, str],
        datasets: Sequence[str],
        labellers: dict[str, str] | None = None,
        output: str | None = None,
    ) -> None:
        present = []
        for dataset in dict.fromkeys(datasets):
            if self.data.is_on_disk(dataset):
                present.append(dataset)
            else:
                self._lack(part, self.data.absence(dataset))
        if not datasets:
            self._lack(part, "The study names no data set for it.")
        if present and models:
            embeddings = [
                self.models.embeddings(dataset, model, output=output)
                for model in models.values()
                for dataset in present
            ]
            attributes = self.settings.attributes
            labels = [self.models.labels(d, attributes, labellers or {}) for d in present]
            self.parts[part] = Part(list(models), present, embeddings, labels)

    def _add_benchmark(self, name: str) -> None:
        formats, roles = BENCHMARKS[name]
        named = [dataset for key, dataset in self.settings.benchmarks.items() if key == name]
        self._add(name, self._usable(name, roles, self.settings.models), named)
        if name in self.parts and self.data.entry(named[0]).format not in formats:
            raise FaceparityError(
                f"The benchmark {name} needs a data set of the format {' or '.join(formats)}."
            )

    def _add_decoders(self, compared: dict[str, str]) -> None:
        models = {role: m for role, m in compared.items() if self.models.entry(m).kind == "debface"}
        if "test" not in self.parts or not models:
            return
        datasets = self.parts["test"].datasets
        if bare := [dataset for dataset in datasets if not self.data.origin(dataset)]:
            self._lack("decoders", f"{bare[0]} has no images on disk.")
        else:
            self._add("decoders", models, datasets, output="features")

    def analysis(self, part: str) -> dict[str, Any]:
        """The settings that every job on a part has."""
        keys = [self.models.key(embeddings) for embeddings in self.parts[part].embeddings]
        return {"roles": self.parts[part].roles, "fingerprints": {"embeddings": keys}}

    def figure(self, name: str) -> dict[str, Any]:
        kind, part = FIGURES[name]
        settings: dict[str, Any] = {"paper": "debface", "figure": name, "kind": kind}
        settings |= {key: self.about[key] for key in ("synthetic", "attributes")}
        if part in self.parts:
            shown = self.analysis(part)
            return settings | {"names": shown.pop("roles"), "seed": self.data.config.seed} | shown
        if part == "labellers" and self.labellers:
            return settings | {"names": list(self.labellers), "fingerprints": self.labellers}
        lacking = self.lacking
        reasons = lacking.get(part) or lacking.get("test") or lacking.get("compared")
        return settings | {
            "lacks": "No data. " + " ".join(reasons or ["No model here can give it."])
        }
