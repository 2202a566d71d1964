"""The plan of every study: all that the rules ask of the library."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from faceparity.config.load import load_config
from faceparity.config.planning.calibration_study import plan_calibration_study
from faceparity.config.planning.data import DataPlanner, NoData
from faceparity.config.planning.debface_study import plan_debface_study
from faceparity.config.planning.graph import Graph, Step
from faceparity.config.planning.models import ModelPlanner
from faceparity.config.planning.publication import Publication, publish_model
from faceparity.config.schema import Config, Study
from faceparity.errors import FaceparityError

PAPERS = ("faircal", "debface")
DEMOS = ("demo-faircal", "demo-debface")


@dataclass(frozen=True)
class Plan:
    config: Config
    graph: Graph
    studies: dict[str, Publication]
    obstacles: dict[str, str]
    """Why each of the other studies cannot be built."""
    defaults: list[str]
    """The studies to build when none is named."""

    @property
    def publications(self) -> list[Publication]:
        companions = [c for study in self.studies.values() for c in study.companions]
        return list({p.name: p for p in [*self.studies.values(), *companions]}.values())

    def study(self, name: str) -> Publication:
        if name in self.obstacles:
            raise FaceparityError(f"{name} cannot be built. {self.obstacles[name]}")
        return self.studies[name]

    def per_job(self, stage: str, value: Callable[[Step], Any]) -> Callable[[Any], Any]:
        """A function of a rule's wildcards."""
        return lambda wildcards: value(self.graph.steps[stage, wildcards.job])

    def inputs(self, stage: str) -> Callable[[Any], dict[str, list[str]]]:
        return self.per_job(stage, Step.input_paths)

    def as_json(self, stage: str) -> Callable[[Any], str]:
        return self.per_job(stage, Step.as_json)

    @property
    def job_pattern(self) -> str:
        """No rule may remake a kept result, so Snakemake takes it as a given file."""
        kept = "".join(f"(?!{re.escape(s.name)})" for s in self.graph.steps.values() if s.kept)
        return kept + r"[\w-]+"


def make_plan(user: Mapping[str, Any], *, alone: bool = False) -> Plan:
    """A function of the settings and of the listing of the data on disk. It writes nothing."""
    loaded = load_config(user, alone=alone)
    config = loaded.config
    graph = Graph(Path(config.results, "cache"), config.keep)
    models = ModelPlanner(DataPlanner(config, graph))
    planners = {name: partial(_plan_study, models, name) for name in config.studies}
    planners |= {f"model.{name}": partial(publish_model, models, name) for name in config.trainings}
    targets, obstacles, without_data = {}, {}, set()
    for name, planner in planners.items():
        try:
            targets[name] = planner()
        except FaceparityError as error:
            obstacles[name] = str(error)
            without_data |= {name} if isinstance(error, NoData) else set()
    papers = [name for name in PAPERS if name in config.studies and name not in without_data]
    demos = [name for name in DEMOS if name in config.studies]
    return Plan(config, graph, targets, obstacles, [*loaded.own_studies, *papers] or demos)


def _plan_study(models: ModelPlanner, name: str) -> Publication:
    study = models.data.config.studies[name]
    if isinstance(study, Study):
        return plan_calibration_study(models, name, study)
    return plan_debface_study(models, name, study)
