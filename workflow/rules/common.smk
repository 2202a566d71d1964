# What all jobs share: a command, settings, and the check of whether they must run again.

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from typing import Any

from snakemake.iocontainers import InputFiles, Wildcards
from snakemake.settings.types import DeploymentMethod

from faceparity.config import load as home
from faceparity.jobs import console, outputs, threads as thread_counts
from faceparity.jobs.calibration_study import CalibrationStudy
from faceparity.jobs.code import stage_digest
from faceparity.jobs.debface_study import DebFaceStudy
from faceparity.jobs.datasets import one_spelling, without_braces
from faceparity.config.load import load_config
from faceparity.jobs.project import Project
from faceparity.config.registry import METHODS
from faceparity.jobs.reruns import CLOCK, Reruns
from faceparity.jobs.settings import StageSettings
from faceparity.errors import FaceparityError, exit_on_error
from faceparity.jobs.versions import TRAIN_AGAIN

Files = str | list[str]
InputFunction = Callable[[Wildcards], Files]

with_prefix = workflow.modifier.path_modifier.modify
said = set()


def say(line: str) -> None:
    if line and line not in said and workflow.is_main_process:
        said.add(line)
        logger.info(line)


with exit_on_error():
    loaded = load_config(config)
    RESULTS = Path(loaded.config.results)
    has_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
    project = Project(loaded, Path(with_prefix(str(RESULTS))), has_conda=has_conda)
    data, models, settings = project.data, project.models, StageSettings(project)
    reruns = Reruns(project, say)

CACHE, LOGS, BENCHMARKS = (RESULTS / name for name in ("cache", "logs", "benchmarks"))
STUDIES = CACHE / "studies"
RUN = "{study}/{dataset}/{model}/{protocol}"
FIT = "{study}/{dataset}/{model}/{protocol}/{method}/{variant}"
CORES = workflow.resource_settings.cores or 1
GPUS = int(project.config.device == "cuda")


def one_of(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, names)) or "(?!)"


LEARNED = one_of(name for name, method in METHODS.items() if method.learned)


wildcard_constraints:
    dataset=one_of(project.config.datasets),
    study=one_of(project.config.studies),
    training=one_of(project.config.trainings),
    model=r"[\w-]+",
    crop=r"[\w-]+",
    shard=r"\d+",
    protocol="[a-z]+",
    method=r"[\w.-]+",
    variant=r"[\w-]+",


def file_of(pattern: str, wildcards: Wildcards | dict | tuple = (), **others: object) -> str:
    return expand(pattern, **dict(wildcards), **others)[0]


def real_path(path: str | Path) -> Path:
    """Where one of the workflow's files is, under a module's prefix."""
    is_placed = Path(path).is_relative_to(project.results)
    return Path(path if is_placed else with_prefix(str(path)))


def outputs_of(stage: str, wildcards: Wildcards) -> list[Path]:
    return [real_path(file_of(pattern, wildcards)) for pattern in getattr(rules, stage).output]


def users_file(path: Path | None) -> Files:
    """A file that the config names. Its content is in the settings, so its time does not count."""
    if path is None:
        return []
    path = without_braces(one_spelling(path), project.cache)
    return ancient(str(path if project.results == RESULTS else path.absolute()))


def untracked(value_of: Callable[[Wildcards], object]) -> Callable:
    """A param that decides no number. Snakemake does not compare those that take `output`."""
    return lambda wildcards, output: value_of(wildcards)


ON_DEVICE = untracked(lambda wildcards: project.config.device)


def settings_as_dict(stage: str, wildcards: Wildcards) -> dict[str, Any]:
    with exit_on_error():
        return settings.of(stage, dict(wildcards))


def settings_of(stage: str) -> Callable[[Wildcards], str]:
    return lambda wildcards: json.dumps(settings_as_dict(stage, wildcards))


def command_of(stage: str) -> Callable:
    def command(wildcards: Wildcards) -> str:
        code = stage_digest(stage, settings_as_dict(stage, wildcards))
        flags = [
            f"--label={os.sep.join(wildcards)}",
            f"--results={project.results}",
            f"--code={code}",
        ]
        return shlex.join([sys.executable, "-m", "faceparity", "stage", stage, *flags])

    return untracked(command)


def is_current(stage: str, wildcards: Wildcards) -> bool:
    label = str(Path(*(value for name, value in wildcards.items() if name != "shard")))
    result = outputs_of(stage, wildcards)[0]
    with exit_on_error():
        return reruns.is_current(stage, settings_as_dict(stage, wildcards), result, label)


def when_changed(stage: str) -> InputFunction:
    """An input that is newer than the job's result if its settings, data or code have changed."""
    clock = str(CACHE / CLOCK)
    return lambda wildcards: ancient(clock) if is_current(stage, wildcards) else clock


def is_a_run() -> bool:
    """Or a dry run, as against a graph, a summary or a report."""
    return workflow.execution_settings is not None


def study_of(name: str) -> CalibrationStudy | DebFaceStudy:
    with exit_on_error():
        return project.study(name)
