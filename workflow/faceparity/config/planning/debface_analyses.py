"""The jobs that measure DebFace's models. Each is planned from whatever data is there."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from faceparity.config.planning.data import NoData
from faceparity.config.planning.graph import Step
from faceparity.config.planning.models import ModelPlanner
from faceparity.config.training_schema import DebFaceStudy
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


@dataclass
class Analyses:
    models: ModelPlanner
    name: str
    study: DebFaceStudy
    lacks: dict[str, list[str]] = field(default_factory=dict)
    """For each part of the study, what it goes without."""

    def add(self, stage: str, part: str, settings: dict[str, Any], **inputs: Any) -> Step:
        return self.models.data.graph.add(stage, f"{self.name}-{part}", settings, **inputs)

    @property
    def common(self) -> dict[str, Any]:
        return {"attributes": self.study.attributes, "seed": self.models.data.config.seed}

    def lack(self, part: str, message: str) -> None:
        self.lacks.setdefault(part, []).append(message)

    def usable(
        self, part: str, wanted: Iterable[str], named: dict[Any, str], what: str = "model"
    ) -> dict[str, str]:
        """Of some roles or attributes, those whose model has weights or can be trained."""
        found = {}
        for role in wanted:
            try:
                if role not in named:
                    raise NoData(f"The study names no {what} for {role}.")
                if training := self.models.entry(named[role]).training:
                    self.models.training(training)
                found[role] = named[role]
            except NoData as absent:
                self.lack(part, str(absent))
        return found

    def on_disk(self, part: str, datasets: Sequence[str]) -> list[str]:
        present = [dataset for dataset in datasets if self.models.data.is_on_disk(dataset)]
        for dataset in datasets:
            if dataset not in present:
                self.lack(part, self.models.data.absence(dataset))
        if not datasets:
            self.lack(part, "The study names no data set for it.")
        return present

    def pool(self, part: str, datasets: Sequence[str], labellers: dict[str, str]) -> Step | None:
        if not (present := self.on_disk(part, list(dict.fromkeys(datasets)))):
            return None
        trainings = [
            self.models.entry(m).training
            for m in self.usable("", COMPARED, self.study.models).values()
        ]
        trained_on = {
            d: None for t in trainings if t for d in self.models.training(t).settings["datasets"]
        }
        return self.add(
            "assemble",
            part,
            self.common | {"datasets": present, "people_limit": self.study.people_limit},
            labels=[self.models.labels(d, self.study.attributes, labellers) for d in present],
            training=[self.models.data.tables(dataset)["images"] for dataset in trained_on],
        )

    def embedded(
        self, pool: Step, models: dict[str, str], output: str | None = None
    ) -> dict[str, Any]:
        return {"pool": pool["table"]} | {
            f"{role}:{dataset}": self.models.embeddings(dataset, model, output=output)
            for role, model in models.items()
            for dataset in pool.settings["datasets"]
        }

    def on_pool(
        self,
        stage: str,
        pool: Step | None,
        models: dict[str, str],
        output: str | None = None,
        **settings: Any,
    ) -> Step | None:
        if not (pool and models):
            return None
        settings |= self.common | {"models": list(models)}
        return self.add(stage, stage, settings, **self.embedded(pool, models, output))

    def benchmark(self, name: str) -> Step | None:
        data, (formats, roles) = self.models.data, BENCHMARKS[name]
        named = [
            dataset for benchmark, dataset in self.study.benchmarks.items() if benchmark == name
        ]
        models = self.usable(name, roles, self.study.models)
        if not (self.on_disk(name, named) and models):
            return None
        if data.entry(named[0]).format not in formats:
            raise FaceparityError(
                f"The benchmark {name} needs a data set of the format {' or '.join(formats)}."
            )
        tables = data.tables(named[0])
        settings = {"benchmark": name, "models": list(models), "pooling": self.study.pooling}
        return self.add(
            "run_benchmark",
            name,
            settings | {"max_lost_share": data.config.max_lost_share},
            images=tables["images"],
            pairs=tables["pairs"],
            **{role: self.models.embeddings(named[0], model) for role, model in models.items()},
        )

    def decoders(self, pool: Step | None, compared: dict[str, str]) -> Step | None:
        models = {role: m for role, m in compared.items() if self.models.entry(m).kind == "debface"}
        if not (pool and models):
            return None
        inputs = self.embedded(pool, models, "features")
        for dataset in pool.settings["datasets"]:
            if not self.models.data.has_pictures(dataset):
                self.lack("decoders", f"{dataset} has no images on disk.")
                return None
            inputs[f"faces:{dataset}"], inputs[f"crops:{dataset}"] = self.models.packs(dataset)
        settings = self.common | self.study.decoders.model_dump() | {"models": list(models)}
        return self.add("decode", "decode", settings, **inputs)

    def results(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The inputs of the tables, and those that only figures need."""
        study, config = self.study, self.models.data.config
        compared = self.usable("compared", COMPARED, study.models)
        labellers = self.usable("labellers", study.attributes, study.labellers, "labeller")
        test = self.pool("test", study.test, labellers) if compared else None
        cohorts = self.on_pool(
            "compare_cohorts", test, compared, max_lost_share=config.max_lost_share
        )
        probed = (
            self.pool("probes", study.test if study.probes is None else study.probes, {})
            if compared
            else None
        )
        probes = self.on_pool("probe", probed, compared)

        estimators = self.usable(
            "estimation", ["debface", *(f"base_{a}" for a in study.attributes)], study.models
        )
        targets = {
            r: study.attributes if r == "debface" else [r.removeprefix("base_")] for r in estimators
        }
        wider = (
            self.pool("estimation", study.test + study.estimation, labellers)
            if estimators
            else None
        )
        estimation = self.on_pool("estimate", wider, estimators, "logits", targets=targets)

        benchmarks = [step["table"] for name in BENCHMARKS if (step := self.benchmark(name))]
        if not (cohorts or benchmarks):
            raise NoData((self.lacks.get("compared") or self.lacks["test"])[0])
        inputs = {
            "test": test and test["table"],
            "aucs": cohorts and cohorts["aucs"],
            "false_accepts": cohorts and cohorts["false_accepts"],
            "probes": probes and probes["table"],
            "estimation": estimation and estimation["table"],
            "benchmarks": benchmarks,
        } | {
            f"labeller:{attribute}": self.models.training(training)["history"]
            for attribute, model in labellers.items()
            if (training := self.models.entry(model).training)
        }
        decoded = self.decoders(test, compared)
        return inputs, {
            "impostors": cohorts and cohorts["impostors"],
            "decoded": decoded and decoded["table"],
            "embedded": test and self.embedded(test, compared),
        }
