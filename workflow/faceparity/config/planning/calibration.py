"""Jobs that score, cluster, calibrate and evaluate."""

import re
from dataclasses import dataclass
from typing import Any

from faceparity.config.home import PYCAVE_ENVIRONMENT, PYCAVE_SCRIPT
from faceparity.config.planning.code import script_digest
from faceparity.config.planning.graph import Step, digest
from faceparity.config.planning.models import ModelPlanner
from faceparity.config.protocols import Protocol
from faceparity.config.registry import FORMATS, method_entry, method_options
from faceparity.config.schema import Study


@dataclass(frozen=True)
class Result:
    """One method's jobs on one run."""

    about: dict[str, Any]
    scored: Step
    clustered: Step | None
    calibrated: Step
    evaluated: Step


@dataclass(frozen=True)
class Run:
    """One model on one data set, under one protocol."""

    models: ModelPlanner
    study: Study
    dataset: str
    model: str
    protocol_name: str

    @property
    def protocol(self) -> Protocol:
        return self.study.settings_of(self.protocol_name)

    @property
    def format(self) -> str:
        return self.models.data.entry(self.dataset).format

    def add(self, stage: str, suffix: str, settings: dict[str, Any], **inputs: Any) -> Step:
        label = f"{self.dataset}-{self.model}{suffix}"
        return self.models.data.graph.add(stage, label, settings, **inputs)

    def embedded_images(self) -> dict[str, Any]:
        return {
            "images": self.models.data.tables(self.dataset)["images"],
            "embeddings": self.models.embeddings(self.dataset, self.model, self.protocol) or None,
        }

    def score(self) -> Step:
        model, data = self.models.entry(self.model), self.models.data
        selection: dict[str, Any] = {"max_lost_share": data.config.max_lost_share}
        if (
            self.protocol.drop_unusual_sizes
            and model.kind == "facenet"
            and not data.entry(self.dataset).drawn
        ):
            selection["usual_size"] = FORMATS[self.format].usual_size
        if self.format == "rfw":
            selection |= self.protocol.pick("drop_rfw_identities", "rfw_folds")
        given = model.model_dump(include={"column", "distance"}) if model.kind == "scores" else {}
        pairs = data.tables(self.dataset)["pairs"]
        return self.add(
            "score", "", {"selection": selection} | given, pairs=pairs, **self.embedded_images()
        )

    def measure(self) -> Step:
        """The auditor's measures of the raw scores and of every method."""
        study, seed = self.study, self.models.data.config.seed
        fitted = [self.result(method, study.clusters, seed).calibrated for method in study.methods]
        return self.add(
            "measure",
            "",
            study.model_dump(include={"methods", "compare_with", "threshold"}) | {"seed": seed},
            images=self.models.data.tables(self.dataset)["images"],
            scores=self.score()["scores"],
            **{name: [step[name] for step in fitted] for name in ("predictions", "thresholds")},
        )

    def cluster(self, algorithm: str, clusters: int | str, seed: int) -> Step:
        points = {"clusters": clusters} | self.protocol.pick("normalise_embeddings")
        settings = points | {"algorithm": algorithm, "seed": seed}
        if algorithm == "gmm":
            settings |= self.protocol.pick("gmm_regularisation")
        inputs = self.embedded_images() | {"scores": self.score()["scores"]}
        if self.study.clustering == "builtin":
            return self.add("cluster", f"-{algorithm}", settings, **inputs)
        settings["script"] = digest([script_digest(PYCAVE_SCRIPT), PYCAVE_ENVIRONMENT.read_text()])
        prepared = self.add("prepare_pycave", "", points, **inputs)
        return self.add("cluster_pycave", f"-{algorithm}", settings, points=prepared["table"])

    def result(self, method: str, clusters: int | str, seed: int) -> Result:
        entry, scored, suffix = (
            method_entry(method),
            self.score(),
            "-" + re.sub("[.:]", "-", method)[-60:],
        )
        given = (
            entry.clustering == "kmeans"
            and self.models.data.entry(self.dataset).clusters is not None
        )
        clustered = None
        if entry.clustering and not given and self.embedded_images()["embeddings"]:
            clustered = self.cluster(entry.clustering, clusters, seed)
        protocol = self.protocol
        if self.format != "bfw":
            protocol = protocol.model_copy(update={"agenda_bfw_identity": "person"})
        options = method_options(method, protocol, self.study.method_settings.get(method, {}), seed)
        calibrated = self.add(
            "learn" if entry.learned else "calibrate",
            suffix,
            {
                "plugin": entry.plugin,
                "calibrator": self.study.calibrator,
                "options": options,
                "given_clusters": given,
            },
            scores=scored["scores"],
            clusters=clustered["table"] if clustered else None,
            **self.embedded_images(),
        )
        bins = self.study.ece_bins or FORMATS[self.format].ece_bins
        evaluated = self.add(
            "evaluate",
            suffix,
            protocol.conventions() | {"ece_bins": bins},
            scores=scored["scores"],
            predictions=calibrated["predictions"],
            thresholds=calibrated["thresholds"],
        )
        about: dict[str, Any] = {"dataset": self.dataset, "model": self.model, "method": method}
        about |= {"protocol": self.protocol_name, "clusters": clusters, "seed": seed}
        return Result(about, scored, clustered, calibrated, evaluated)
