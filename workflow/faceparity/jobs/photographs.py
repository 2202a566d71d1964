"""Embeddings of a folder of photographs, from the workflow, whose cache serves the next audit."""

import hashlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen
from typing import Any

from faceparity.config import load
from faceparity.config.load import CONFIG, load_config
from faceparity.config.schema import Model
from faceparity.errors import BAD_INPUT, FaceparityError, suggest
from faceparity.files import as_private_as, atomic
from faceparity.jobs.project import Project
from faceparity.jobs.studies import CalibrationStudy

STANDS_ALONE = "stands_alone"
"""The key by which a config file tells the Snakefile not to read config.yaml under it."""
KINDS = {".onnx": "onnx", ".pt": "facenet", ".pth": "facenet", ".safetensors": "debface"}
LISTED, FOLDER = "photographs.csv", ".folder"
"""In an audit's cache: the names of its photographs, and the path of their folder."""


@dataclass(frozen=True)
class Photographed:
    """One model's results in the workflow's cache."""

    entry: Model
    embeddings: list[Path]
    faces: list[Path]
    chosen_face: dict[str, Any] | None


def embed_photographs(
    folder: Path,
    image_names: Iterable[str],
    models: Sequence[str],
    pixels: Mapping[str, Any],
    protocol: str,
) -> dict[str, Photographed]:
    """By the models' names.

    `models` are names that config.yaml or the defaults know, or files of weights. `pixels` is how
    an ONNX file takes its input.
    """
    import pandas as pd  # the Snakefile imports this module

    from faceparity.storage import write_csv

    settings = users_settings(models)
    known = [*load.defaults()["models"], *_described_models(settings)]
    entries = _entries(models, known, pixels)
    place = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:6]
    name = f"photos-{load.name_from(folder.resolve().name)[:30]}-{place}"

    # The workflow sees only the names, so a corrected group or identity detects nothing again.
    listed = Project(load_config(settings)).cache / name / LISTED
    listed.parent.mkdir(parents=True, exist_ok=True)
    with as_private_as([folder], [listed]):
        write_csv(listed, pd.DataFrame({"image": sorted(image_names)}))
    with atomic(listed.with_name(FOLDER)) as scratch:
        scratch.write_bytes(bytes(folder.resolve()))
    dataset = {"format": "table", "root": str(folder.resolve()), "images": str(listed.absolute())}
    added = {
        "datasets": {name: dataset},
        "models": {model: entry for model, entry in entries.items() if entry},
        "studies": {name: {"runs": {name: list(entries)}, "protocol": protocol}},
    }
    settings = load.updated(settings, added)
    project = Project(load_config(settings))
    study = project.study(name)
    assert isinstance(study, CalibrationStudy)

    photographed = {}
    for run in study.runs:
        if run.kind in ("precomputed", "scores"):
            raise FaceparityError(f"The model {run.model} has no weights to embed photographs by.")
        (table,) = study.embeddings_of(run)
        shards = [f"{shard}.parquet" for shard in range(project.models.shards(table))]
        photographed[run.model] = Photographed(
            project.config.model(run.model),
            [project.cache / name / "embeddings" / table.model / table.crop / s for s in shards],
            [project.cache / name / "faces" / shard for shard in shards],
            study.chosen_face(run),
        )
    targets = [path for one in photographed.values() for path in (*one.embeddings, *one.faces)]
    _run_workflow(list(dict.fromkeys(targets)), settings)
    return photographed


def audit_caches(cache: Path) -> dict[Path, bool]:
    """The folder that each audit of photographs keeps, and whether they are known to be gone."""
    gone = {}
    for listed in cache.glob(f"photos-*/{LISTED}"):
        note = listed.with_name(FOLDER)
        gone[listed.parent] = note.exists() and not Path(os.fsdecode(note.read_bytes())).is_dir()
    return gone


def users_settings(models: Sequence[str]) -> dict[str, Any]:
    """The working folder's config.yaml, less its studies, unless it is another program's.

    One that describes any of these models is ours, so an error in it is not passed over.
    """
    if not CONFIG.exists():
        return {}
    settings: dict[str, Any] = {}
    try:
        settings = load.read_yaml(CONFIG)
        settings.pop("studies", None)
        Project(load_config(settings))
    except FaceparityError as error:
        text = CONFIG.read_text("utf-8", "replace") if CONFIG.is_file() else ""
        is_named = any(re.search(rf"\b{re.escape(model)}\s*:", text) for model in models)
        if set(models) & set(_described_models(settings)) or (is_named and not settings):
            raise
        print(f"{CONFIG} is not used, as faceparity cannot read it. {error}", file=sys.stderr)
        return {}
    return settings


def _described_models(settings: Mapping[str, Any]) -> list[str]:
    sections = [settings.get("models"), settings.get("trainings")]
    return [name for section in sections if isinstance(section, dict) for name in section]


def _entries(
    models: Sequence[str], known: Sequence[str], pixels: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """A known name needs no entry of its own."""
    names = {path: name for name, path in load.by_name(list(map(Path, models))).items()}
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


def _run_workflow(targets: Sequence[Path], settings: dict[str, Any]) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(settings | {STANDS_ALONE: True}, file, default=str)
        file.flush()
        command = [sys.executable, "-m", "faceparity", "run", *map(str, targets)]
        command += ["--configfile", file.name]
        # Through this process's own stream, which is the one that a notebook shows.
        with Popen(command, stdout=PIPE, stderr=STDOUT, errors="backslashreplace") as workflow:
            for line in workflow.stdout or []:
                sys.stderr.write(line)
    if workflow.returncode:
        error = FaceparityError if workflow.returncode == BAD_INPUT else RuntimeError
        raise error("The photographs could not be embedded; the cause is above.")
