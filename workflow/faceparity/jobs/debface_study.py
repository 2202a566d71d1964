"""The study behind DebFace's tables and figures: which of its parts the data on disk allows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from faceparity.config.schema import DebFaceStudy as Settings
from faceparity.errors import FaceparityError
from faceparity.jobs.datasets import NoData
from faceparity.jobs.models import EmbeddingTable, Labelling, Models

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
UNNAMED = "The study names no"
"""Starts the message about a part that was left out by choice."""


@dataclass(frozen=True)
class Part:
    """Some models, by their roles, on some data sets."""

    roles: list[str]
    datasets: list[str]
    embeddings: list[EmbeddingTable]
    """Model by model, and for each model data set by data set."""
    labels: list[Labelling]


class DebFaceStudy:
    """`parts` has those of `test`, `probes`, `estimation`, `decoders`, `erasure` and the
    benchmarks that can be built, and `lacking` says what each goes without."""

    def __init__(self, name: str, settings: Settings, models: Models) -> None:
        self.name, self.settings, self.models, self.data = name, settings, models, models.data
        self.parts: dict[str, Part] = {}
        self.lacking: dict[str, list[str]] = {}
        compared = self._usable("compared", COMPARED, settings.models)
        labellers = self._usable("labellers", settings.attributes, settings.labellers, "labeller")
        self.compared_trainings = list(self._trainings_of(compared).values())
        self.trained_on = self._training_sets(self.compared_trainings)
        self.split = self._split_datasets()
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
        self._add_erasure(compared, labellers)

        lacks = dict.fromkeys(message for found in self.lacking.values() for message in found)
        self.skipped = [message for message in lacks if not message.startswith(UNNAMED)]
        self.embeddings = [e for part in self.parts.values() for e in part.embeddings]
        self.embeddings += [e for labels in self._labels() for e in labels.logits.values()]
        for embeddings in self.embeddings:
            models.key(embeddings)  # finds a circle before anything follows it
        used = [e.model for e in self.embeddings] + list(labellers.values())
        self.trainings = models.trainings_behind(list(dict.fromkeys(used)))
        self.labellers = self._trainings_of(labellers)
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

    @property
    def compared_parts(self) -> list[str]:
        """Those whose embeddings the `compare` job reads."""
        return [name for name in self.parts if name not in ("probes", "decoders")]

    def _labels(self) -> list[Labelling]:
        return [labels for part in self.parts.values() for labels in part.labels]

    def _trainings_of(self, models: dict[str, str]) -> dict[str, str]:
        trainings = {
            role: self.models.config.model(model).training for role, model in models.items()
        }
        return {role: training for role, training in trainings.items() if training}

    def _training_sets(self, trainings: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(d for name in trainings for d in self.models.training_sets(name)))

    def _split_datasets(self) -> list[str]:
        """Those of which only the people held out of training are tested."""
        trainings = {name: self.models.config.training(name) for name in self.compared_trainings}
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
            self._require_labels(dataset)
        return split

    def _require_labels(self, dataset: str) -> None:
        """Before anything is downloaded or embedded."""
        entry, form = self.data.entry(dataset), self.data.format(dataset)
        may_have_labels = entry.people or entry.attributes or form.labels or entry.format == "table"
        if not (may_have_labels or self.settings.labellers):
            raise FaceparityError(
                f"{dataset} has no labels. Name a table with the columns identity, "
                f"{', '.join(self.settings.attributes)}: "
                f"`datasets: {{{dataset}: {{people: people.csv}}}}`."
            )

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
                    raise NoData(f"{UNNAMED} {what} for {role}.")
                if training := self.models.config.model(named[role]).training:
                    self.models.version(training)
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
            if self.data.is_on_disk(dataset) or dataset in self.trained_on:
                present.append(dataset)
            else:
                self._lack(part, self.data.absence(dataset))
        if not datasets:
            self._lack(part, f"{UNNAMED} data set for {part}.")
        if present and models:
            embeddings = [
                self.models.embeddings(dataset, model, output=output)
                for model in models.values()
                for dataset in present
            ]
            attributes = self.settings.attributes
            labels = [self.models.labelling(d, attributes, labellers or {}) for d in present]
            self.parts[part] = Part(list(models), present, embeddings, labels)

    def _add_benchmark(self, name: str) -> None:
        formats, roles = BENCHMARKS[name]
        named = [dataset for key, dataset in self.settings.benchmarks.items() if key == name]
        self._add(name, self._usable(name, roles if named else (), self.settings.models), named)
        if name in self.parts and self.data.entry(named[0]).format not in formats:
            raise FaceparityError(
                f"The benchmark {name} needs a data set of the format {' or '.join(formats)}."
            )

    def _add_decoders(self, compared: dict[str, str]) -> None:
        models = {
            role: m for role, m in compared.items() if self.models.config.model(m).kind == "debface"
        }
        if "test" not in self.parts or not models:
            return
        datasets = self.parts["test"].datasets
        if not self.settings.decoders.steps:
            self._lack("decoders", f"{UNNAMED} training steps for the decoders.")
        elif bare := [dataset for dataset in datasets if not self.data.origin(dataset)]:
            self._lack("decoders", f"{bare[0]} has no images on disk.")
        else:
            self._add("decoders", models, datasets, output="features")

    def _add_erasure(self, compared: dict[str, str], labellers: dict[str, str]) -> None:
        if "test" not in self.parts or "baseface" not in compared:
            return
        baseface, datasets = {"baseface": compared["baseface"]}, self.settings.erasure
        if datasets is None:
            datasets = self._training_sets(self._trainings_of(baseface).values()) or self.split
        benchmarks = self.settings.benchmarks.values()
        self._add("erasure", baseface, [d for d in datasets if d not in benchmarks], labellers)

    def erases(self, part: str) -> bool:
        """Whether BaseFace is also measured after erasure."""
        return "erasure" in self.parts and "baseface" in self.parts[part].roles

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
