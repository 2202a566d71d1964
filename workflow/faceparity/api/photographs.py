"""Embeddings of a folder of photographs, from the workflow, whose cache serves the next audit."""

import hashlib
import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from faceparity.api.inputs import by_name, name_from
from faceparity.config.load import CONFIG, defaults, load_config, read_configs, updated
from faceparity.errors import FaceparityError, suggest
from faceparity.jobs.calibration_study import CalibrationStudy
from faceparity.jobs.models import Embeddings
from faceparity.jobs.project import Project
from faceparity.storage import write_csv

KINDS = {".onnx": "onnx", ".pt": "facenet", ".pth": "facenet", ".safetensors": "debface"}
BANNER = re.compile(r"Using workflow|Assuming|SNAKEMAKE$|=+$|$|  [A-Z][\w() ]+: ")
"""Snakemake prints these lines before the workflow can shorten its log."""


@dataclass(frozen=True)
class Cached:
    """One model's results in the workflow's cache."""

    entry: dict[str, Any]
    """Its settings in the config."""
    embeddings: list[Path]
    faces: list[Path]
    chosen_face: dict[str, Any] | None


def embed_photographs(
    folder: Path,
    images: pd.Series,
    models: Sequence[str],
    pixels: Mapping[str, Any],
    protocol: str,
    scratch: Path,
) -> dict[str, Cached]:
    """`models` are names that config.yaml or the defaults know, or files of weights. `pixels` is
    how an ONNX file takes its input."""
    own = read_configs(CONFIG)
    known = [*defaults()["models"], *(own.get("models") or {}), *(own.get("trainings") or {})]
    entries = _entries(models, known, pixels)
    place = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:6]
    name = f"photos-{name_from(folder.resolve().name)[:30]}-{place}"
    # The workflow sees only the names, so a corrected group or identity detects nothing again.
    listed = load_project(own).cache / name / "photographs.csv"
    write_csv(listed, images.sort_values().to_frame("image"))
    dataset = {"format": "table", "root": str(folder.resolve()), "images": str(listed.absolute())}
    added = {
        "datasets": {name: dataset},
        "models": {model: entry for model, entry in entries.items() if entry},
        "studies": {name: {"runs": {name: list(entries)}, "protocol": protocol}},
    }
    project = load_project(updated(own, added))
    study = project.study(name)
    assert isinstance(study, CalibrationStudy)
    cached = {}
    for run in study.runs:
        entry = project.models.entry(run.model)
        if entry.kind in ("precomputed", "scores"):
            raise FaceparityError(f"The model {run.model} has no weights to embed photographs by.")
        (embeddings,), chosen = study.embeddings_of(run), study.chosen_face(run)
        shards = [f"{shard}.parquet" for shard in range(project.models.shards(embeddings))]
        cached[run.model] = Cached(
            entry.model_dump(mode="json", exclude_defaults=True),
            [_folder_of(project, embeddings) / shard for shard in shards],
            [project.cache / name / "faces" / shard for shard in shards],
            chosen,
        )
    targets = [path for model in cached.values() for path in (*model.embeddings, *model.faces)]
    (settings := scratch / "photographs.json").write_text(json.dumps(added))
    _run_workflow(list(dict.fromkeys(targets)), settings)
    return cached


def load_project(config: Mapping[str, Any]) -> Project:
    return Project(load_config(config))


def _folder_of(project: Project, embeddings: Embeddings) -> Path:
    return project.cache / embeddings.dataset / "embeddings" / embeddings.model / embeddings.crop


def _entries(
    models: Sequence[str], known: Sequence[str], pixels: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """A known name needs no entry of its own."""
    names = {path: name for name, path in by_name([Path(model) for model in models]).items()}
    entries: dict[str, dict[str, Any]] = {}
    for model in models:
        file = Path(model).expanduser()
        if model in known:
            entries[model] = {}
        elif not file.is_file():
            raise FaceparityError(f"{model} is no file and no known model. {suggest(model, known)}")
        elif kind := KINDS.get(file.suffix.lower()):
            name = names[Path(model)]
            entry = {"kind": kind, "weights": str(file.absolute())}
            entries[f"{name}-file" if name in known else name] = entry
            entry |= pixels if kind == "onnx" else {}
        else:
            raise FaceparityError(
                f"The weights {model} must end in one of {', '.join(KINDS)}. Describe another "
                "kind of model in config.yaml, and give its name."
            )
    if pixels and not any(entry.get("kind") == "onnx" for entry in entries.values()):
        raise FaceparityError("--mean, --std and --channels describe a --model that ends in .onnx.")
    return entries


def _run_workflow(targets: Sequence[Path], settings: Path) -> None:
    command = [sys.executable, "-m", "faceparity", "run", *map(str, targets)]
    # Through this process's own stream, which is the one that a notebook shows.
    with subprocess.Popen(
        [*command, "--configfile", str(settings)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="backslashreplace",
    ) as workflow:
        sys.stderr.writelines(line for line in workflow.stdout or [] if not BANNER.match(line))
    if workflow.returncode:
        raise FaceparityError("The photographs could not be embedded; the cause is above.")
