"""Jobs that score, cluster, calibrate and evaluate."""

from dataclasses import dataclass
from typing import Any

from faceparity.config.home import PYCAVE_ENVIRONMENT, PYCAVE_SCRIPT
from faceparity.config.planning.code import script_digest
from faceparity.config.planning.graph import File, Step, digest
from faceparity.config.planning.models import ModelPlanner
from faceparity.config.protocols import Protocol
from faceparity.config.registry import FORMATS, METHODS, method_options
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

    def embedded_images(self) -> dict[str, File | list[File]]:
        return {
            "images": self.models.data.tables(self.dataset)["images"],
            "embeddings": self.models.embeddings(self.dataset, self.model, self.protocol),
        }

    def score(self) -> Step:
        settings: dict[str, Any] = {"max_lost_share": self.models.data.config.max_lost_share}
        is_drawn = self.models.data.entry(self.dataset).drawn is not None
        is_facenet = self.models.entry(self.model).kind == "facenet"
        if self.protocol.drop_unusual_sizes and is_facenet and not is_drawn:
            settings["usual_size"] = FORMATS[self.format].usual_size
        if self.format == "rfw":
            settings |= self.protocol.pick("drop_rfw_identities", "rfw_folds")
        pairs = self.models.data.tables(self.dataset)["pairs"]
        return self.add("score", "", settings, pairs=pairs, **self.embedded_images())

    def cluster(self, algorithm: str, clusters: int, seed: int) -> Step:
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

    def result(self, method: str, clusters: int, seed: int) -> Result:
        entry, scored = METHODS[method], self.score()
        clustered = self.cluster(entry.clustering, clusters, seed) if entry.clustering else None
        protocol = self.protocol
        if self.format != "bfw":
            protocol = protocol.model_copy(update={"agenda_bfw_identity": "person"})
        options = method_options(method, protocol, self.study.method_settings.get(method, {}), seed)
        calibrated = self.add(
            "learn" if entry.learned else "calibrate",
            f"-{method}",
            {"plugin": entry.plugin, "calibrator": self.study.calibrator, "options": options},
            scores=scored["scores"],
            clusters=clustered["table"] if clustered else None,
            **self.embedded_images(),
        )
        bins = self.study.ece_bins or FORMATS[self.format].ece_bins
        evaluated = self.add(
            "evaluate",
            f"-{method}",
            protocol.conventions() | {"ece_bins": bins},
            scores=scored["scores"],
            predictions=calibrated["predictions"],
            thresholds=calibrated["thresholds"],
        )
        about: dict[str, Any] = {"dataset": self.dataset, "model": self.model, "method": method}
        about |= {"protocol": self.protocol_name, "clusters": clusters, "seed": seed}
        return Result(about, scored, clustered, calibrated, evaluated)
