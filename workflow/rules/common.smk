# What all rules share: the command of a job, and the check of whether it must run again.

import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic_core import to_json, to_jsonable_python
from snakemake.exceptions import WorkflowError
from snakemake.iocontainers import Wildcards
from snakemake.settings.types import DeploymentMethod

from faceparity.config.load import CONFIG, load_config, read_yaml, refuse_repeated_keys
from faceparity.errors import FaceparityError, exit_on_error, printable
from faceparity.files import RESULTS_MARKER
from faceparity.jobs import runner, session
from faceparity.jobs.datasets import file_behind, name_for_snakemake
from faceparity.jobs.photographs import STANDS_ALONE
from faceparity.jobs.project import Project
from faceparity.jobs.reruns import CLOCK
from faceparity.jobs.runner import Job
from faceparity.jobs.stages import STAGES, code_of
from faceparity.runtime import collect_garbage_seldom

Files = str | list[str]

# All that is used of Snakemake beyond its manual. tests/test_workflow.py shows the need for each.
IS_MAIN_PROCESS = workflow.is_main_process
IS_DRY_RUN = workflow.output_settings.dryrun
WANTS_FULL_LOG = (
    IS_DRY_RUN or workflow.output_settings.verbose or workflow.output_settings.printshellcmds
)
HAS_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method


def is_planning_a_run() -> bool:
    """Or a dry run, as against a graph, a summary, or one job on a cluster's node."""
    return IS_MAIN_PROCESS and workflow.execution_settings is not None


def has_no_hooks() -> bool:
    return is_planning_a_run() and workflow.execution_settings.no_hooks


def forced() -> list[str]:
    """The stages and files that `-R`, `-F` or `-f` name."""
    wanted = workflow.dag_settings
    names = [*wanted.forcerun, *(wanted.targets if wanted.forcetargets else ())]
    stages = [s for s in STAGES if wanted.forceall or rule_of(s).rule.name in names]
    return stages + [str(Path(name)) for name in names if "/" in str(name)]


if not IS_MODULE:
    collect_garbage_seldom()


@cache  # each line is said once
def say(line: str) -> None:
    if line and IS_MAIN_PROCESS:
        logger.info(printable(line))


@contextmanager
def stopping() -> Iterator[None]:
    """End on the message of an error, which Snakemake would bury in a traceback."""
    with exit_on_error():
        try:
            yield
        except Exception:
            # While the Snakefile is being read, the targets are not known, so every study counts.
            is_reading = workflow.dag_settings is None
            if IS_MAIN_PROCESS and not IS_DRY_RUN and (is_reading or is_planning_a_run()):
                targets = [] if is_reading or IS_MODULE else workflow.dag_settings.targets
                session.withdraw_verdicts(results_folders, targets)
            raise


explained = stopping()  # as a decorator, for the rules' functions

# Each step knows better where the results are.
results_folders = session.results_folders(None)
with stopping():
    if not config.pop(STANDS_ALONE, False) and CONFIG.exists():
        if not IS_MODULE:
            read_yaml(CONFIG)  # for its message

        configfile: "config.yaml"

    results_folders = session.results_folders(config)
    for path in filter(Path.is_file, map(Path, workflow.configfiles)):
        refuse_repeated_keys(path)
    loaded = load_config(config)


RESULTS = Path(loaded.results)
CACHE = RESULTS / "cache"
LOGS = RESULTS / "logs"
BENCHMARKS = RESULTS / "benchmarks"
STUDIES = CACHE / "studies"
GPUS = int(loaded.device == "cuda")


rule:
    """Never needed. Its output shows where a module's `prefix` puts the results."""
    name:
        "results.folder"
    output:
        touch(RESULTS / RESULTS_MARKER),


with stopping():
    marker = Path(getattr(rules, "results.folder").output[0])
    results_folders = [marker.parent]
    project = Project(loaded, marker.parent, has_conda=HAS_CONDA)
    data, models = project.data, project.models


def rule_name_for(stage: str) -> str:
    """A study of the same name keeps it."""
    return f"{stage}.study" if stage in project.config.studies else stage


def rule_of(stage: str) -> Any:
    return getattr(rules, rule_name_for(stage))


def cores() -> int:
    try:
        return workflow.cores
    except WorkflowError:  # as on a cluster, whose profile sets the threads
        return 1


def one_of(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, names)) or "$."


wildcard_constraints:
    dataset=one_of(project.config.datasets),
    study=one_of(project.config.studies),
    training=one_of(project.config.trainings),
    model=r"[\w-]+",
    shard=r"\d+",
    protocol="[a-z]+",


def file_of(pattern: str, wildcards: Wildcards | dict | tuple = (), **others: object) -> str:
    return expand(pattern, **dict(wildcards), **others)[0]


def users_file(path: Path | None) -> Files:
    """A file that the config names. Its content is in the settings, so its time does not count."""
    if path is None:
        return []
    path = name_for_snakemake(path, project.cache)
    return ancient(str(path if project.results == RESULTS else path.absolute()))


def untracked(value_of: Callable[[Wildcards], Any]) -> Callable:
    """A param that decides no number. Snakemake too ignores those that take `output`."""

    def param(wildcards: Wildcards, output: Any) -> Any:
        return value_of(wildcards)

    param.untracked = value_of
    return param


DEVICE = untracked(lambda wildcards: project.config.device)
ENFORCES = untracked(lambda wildcards: IS_MODULE or has_no_hooks())


def fill(files: Any, wildcards: Wildcards) -> Path | list[Path]:
    """The paths that one of a rule's named inputs or outputs stands for."""
    if callable(files):
        return as_paths(files(wildcards))
    if isinstance(files, str):
        return as_paths(file_of(str(files), wildcards))
    return [fill(file, wildcards) for file in files]


def as_paths(files: Files) -> Path | list[Path]:
    return file_behind(files) if isinstance(files, str) else list(map(file_behind, files))


def describe(stage: str, wildcards: Wildcards, rule_name: str = "", inputs: Any = None) -> Job:
    """A job, from what its rule says. The params are its settings, but for the untracked."""
    own_rule = getattr(rules, rule_name) if rule_name else rule_of(stage)
    settings, others = {}, {}
    for name, param in own_rule.params.items():
        if hasattr(param, "untracked"):
            others[name] = param.untracked(wildcards)
        elif name != "job":
            settings[name] = param(wildcards) if callable(param) else param
    if inputs is None:
        # A training's inputs depend on whether it is current, and its settings stand for them.
        named = () if stage == "train" else own_rule.input.items()
        inputs = {name: fill(files, wildcards) for name, files in named if name != "changed"}
    return Job(
        stage,
        inputs,
        outputs={name: fill(files, wildcards) for name, files in own_rule.output.items()},
        settings=to_jsonable_python(settings),
        untracked=others,
        label="/".join(wildcards),
        code=code_of(stage, tuple(others.get("plugins", ()))),
        results=project.results,
        log=fill(own_rule.log[0], wildcards),
    )


def job(stage: str, rule_name: str = "") -> Callable:
    """The command that runs a job. It holds all of the job, and so needs no Snakemake."""

    def command(wildcards: Wildcards, input: Any, output: Any, threads: int) -> str:
        inputs = {name: as_paths(files) for name, files in input.items() if name != "changed"}
        outputs = {name: as_paths(files) for name, files in output.items()}
        with stopping():
            described = describe(stage, wildcards, rule_name, inputs)
        kept = reruns.is_kept(described)
        described = replace(described, outputs=outputs, threads=threads, kept=kept)
        program = shlex.join([sys.executable, "-m", "faceparity", "job", "-"])
        return f"{program} <<< {shlex.quote(to_json(described, ensure_ascii=True).decode())}"

    return command


@explained
def is_current(stage: str, wildcards: Wildcards, rule_name: str = "") -> bool:
    return reruns.is_current(describe(stage, wildcards, rule_name))


def when_changed(stage: str, rule_name: str = "") -> Callable[[Wildcards], str]:
    """An input that is newer than the job's result if its settings, inputs or code have changed."""
    clock = str(CACHE / CLOCK)
    return lambda wildcards: ancient(clock) if is_current(stage, wildcards, rule_name) else clock


@explained
def study_of(wildcards: Wildcards) -> Any:
    return project.study(wildcards.study)
