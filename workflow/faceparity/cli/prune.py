"""`faceparity prune`: remove what no config uses. Snakemake says which files each one needs."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from faceparity.cli.run import FLAGS
from faceparity.config.load import CONFIG, load_config, read_configs
from faceparity.errors import FaceparityError, printable, suggest
from faceparity.files import REMEMBERED, remove
from faceparity.jobs import records
from faceparity.jobs.photographs import audit_caches
from faceparity.jobs.project import Project
from faceparity.jobs.records import (
    VERSIONS,
    holds_any,
    recorded_results,
    records_behind,
    unfinished_path,
)
from faceparity.jobs.session import lock
from faceparity.jobs.upgrade import leftovers


def prune_cache(
    configfiles: Sequence[Path], weights: Sequence[str], *, photographs: bool, dry_run: bool
) -> None:
    """Each file is laid over config.yaml, as in a run, and config.yaml alone also counts."""
    configs = [read_configs(file) for file in dict.fromkeys([CONFIG, *configfiles])]
    projects = [Project(load_config(config), has_conda=True) for config in configs]
    cache = projects[-1].cache
    used: set[Path] = set()
    for config, project in zip(configs, projects, strict=True):
        if project.cache.resolve() == cache.resolve():
            used |= {path.resolve() for path in _files_used(config, project)}
    lock(projects[-1].results)
    audits = audit_caches(cache)
    kept = [folder for folder, is_gone in audits.items() if not (photographs or is_gone)]
    used |= {path.resolve() for folder in kept for path in _behind(folder, cache)}
    inputs = {path for project in projects for path in project.inputs_in_results}
    candidates = [*_results(cache), *((folder, "") for folder in audits if folder not in kept)]
    trained = {
        path: name
        for path, name in candidates
        if path.resolve() not in used and not holds_any(path, inputs)
    }
    for name in weights:
        if name not in trained.values():
            known = sorted(set(filter(None, trained.values())))
            raise FaceparityError(f"{name} has no unused weights. {suggest(name, known)}")
    unused = [path for path, name in trained.items() if name in ("", *weights)]
    folders = {path.parent for path in used}
    for pattern in ("*/faces", "*/embeddings/*/*"):
        memories = cache.glob(f"{pattern}/{REMEMBERED}")
        unused += [path for path in memories if path.parent.resolve() not in folders]
    for path in unused:
        print(printable(str(path)))
        if not dry_run:
            remove(path)
            remove(records.record_path(path))
            remove(records.spare_path(path))
            remove(unfinished_path(path))
    print(f"{len(unused)} unused cache files{'' if dry_run else ' removed'}.")
    if spared := sorted(set(trained.values()) - {"", *weights}):
        print(f"Unused weights stay until you name them with --weights: {', '.join(spared)}.")
    if kept:
        print(f"What {len(kept)} audits of photographs keep stays until you add --photographs.")


def _behind(folder: Path, cache: Path) -> list[Path]:
    """The results in a folder, and those that they were made from, such as downloaded weights."""
    results = cache.parent
    names = [path.relative_to(results).as_posix() for path in recorded_results(folder)]
    behind = records_behind(names, results).values()
    return [results / name for name in (*names, *(n for r in behind for n in r.outputs))]


def _results(cache: Path) -> Iterator[tuple[Path, str]]:
    """Each result with the name of its training, or "" unless it holds trained weights."""
    for path in recorded_results(cache):
        if path.exists() or unfinished_path(path).exists():
            is_trained = path.parents[1].name == "trainings" and path.suffix != ".onnx"
            yield path, path.parent.name if is_trained else ""
    for path in sorted(cache.glob(f"trainings/*/{VERSIONS}/*")):
        yield path, path.parents[1].name
    yield from leftovers(cache)


def _files_used(config: dict[str, Any], project: Project) -> Iterator[Path]:
    targets = []
    for name in project.config.studies:
        if not (obstacle := project.obstacle(name)):
            targets.append(name)
        elif (project.results / name).exists() or (project.cache / "studies" / name).exists():
            # Its results may only look unused, because a disk is not mounted or a file has moved.
            raise FaceparityError(
                f"Nothing was removed, since the study {name} has results. {obstacle} Mend that, "
                "or remove the study from the config."
            )
    for name in project.config.trainings:
        try:
            version = project.models.version(name)
        except FaceparityError:
            continue
        targets.append(f"model.{name}")
        yield project.cache / "trainings" / name / VERSIONS / version
    for path in recorded_results(project.cache):
        parts = path.relative_to(project.cache).parts
        is_absent = parts[0] in project.config.datasets and not project.data.is_available(parts[0])
        # PyCave's results only look unused, because the summary is made without conda.
        if is_absent or (parts[0] == "studies" and parts[1] in targets and "pycave" in str(path)):
            yield path
    yield from _summary(config, targets) if targets else ()


def _summary(config: dict[str, Any], targets: list[str]) -> list[Path]:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(config, file, default=str)
        file.flush()
        command = [sys.executable, "-m", "snakemake", *targets, *FLAGS]
        flags = ["--summary", "--cores", "1", "--configfile", file.name]
        done = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
    if done.returncode:
        reason = done.stderr[-2000:].splitlines()
        raise FaceparityError("Nothing was removed, since Snakemake failed:", *reason)
    return [Path(line.partition("\t")[0]) for line in done.stdout.splitlines() if "\t" in line]
