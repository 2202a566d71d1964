"""Take over the costly results in a cache of version 1, by hard links.

There a result was `cache/<stage>/<label>-<key>`. Its key began with a digest of the job's settings
and one of its inputs' keys, so a result is found only if its settings, weights and images are
unchanged. The settings below are that version's, in its order, and must never change.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from faceparity.config.registry import is_plugin
from faceparity.errors import FaceparityError
from faceparity.files import TABLES, atomic, files_of, link, stamp, stamps_digest
from faceparity.jobs.datasets import ADOPTED_SHARDS
from faceparity.jobs.models import Embeddings, Labels
from faceparity.jobs.project import Project
from faceparity.jobs.records import Record, record_path, write_record
from faceparity.jobs.settings import StageSettings
from faceparity.jobs.versions import Version

Outputs = Callable[[str, Mapping[str, Any]], list[Path]]
"""Today's output files of a rule, for some wildcards."""
OLD_CODE = "version 1"
WANTED = ("download", "detect", "pack", "train", "embed")
ENDINGS = {
    "download": [".download"],
    "unpack": [""],
    "draw": [""],
    "pack": [".parquet", ".pack"],
    "train": [".safetensors", ".parquet"],
    "export_onnx": [".onnx"],
}


def old_reader(format_name: str) -> str:
    """The import path that earlier releases kept in a job's settings."""
    readers = {name: f"{name}:read" for name in ("bfw", "rfw", "lfw", "table", "recordio")}
    readers |= {"scores": "score_files:read", "bin": "insightface_bin:read"}
    readers |= {"ijba": "ijb:read_ijba", "ijbc": "ijb:read_ijbc"}
    named = "named:read_" + format_name.replace("-", "_")
    return "faceparity.datasets." + readers.get(format_name, named)


def old_embedder(kind: str) -> str:
    classes = {"facenet": "facenet:FaceNet", "onnx": "onnx_model:OnnxModel"}
    classes["debface"] = "debface:DebFace"
    return "faceparity.models." + classes.get(kind, "torch_model:TorchModel")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


@dataclass(frozen=True)
class Old:
    stage: str
    name: str
    """Its label and the first two parts of its key."""
    wildcards: Mapping[str, Any]
    made_from: list["Old"]


def _old(stage: str, label: str, wildcards: Any, settings: Any, /, **inputs: Any) -> Old:
    given = {name: olds for name, olds in inputs.items() if olds is not None}
    upstream = {name: [old.name[-16:] for old in olds] for name, olds in given.items()}
    made_from = [old for olds in given.values() for old in olds]
    return Old(stage, f"{label}-{_digest(settings)}{_digest(upstream)}", wildcards, made_from)


class _Version1:
    """The jobs that version 1 would have run for today's config."""

    def __init__(self, project: Project) -> None:
        self.project, self.data, self.models = project, project.data, project.models
        self.faces, self.training = cache(self._faces), cache(self._training)

    def download(self, source: str, file: str) -> Old:
        given = self.project.downloads()[source, file]
        settings = {key: given[key] for key in ("addresses", "sha256")}
        settings["by_hand"] = str(given["by_hand"])
        label = str(given["sha256"])[:12]
        return _old("download", label, {"source": source, "file": file}, settings)

    def _folder(self, name: str) -> list[Old] | None:
        origin, own = self.data.origin(name), {"dataset": name}
        if origin == "drawn":
            return [_old("draw", name, own, self.data.drawing(name))]
        if origin == "archives":
            archives = self.data.archives(name).items()
            stamps = {str(self.data.root(name) / file): when for file, when in archives}
            return [_old("unpack", name, own, {"archives": stamps})]
        if origin == "downloads":
            files = [self.download(name, file) for file in self.data.downloads(name)]
            names = {"names": list(self.data.entry(name).downloads)}
            return [_old("unpack", name, own, names, downloads=files)]
        return None

    def _source(self, name: str, files: dict[str, Path]) -> dict[str, Any]:
        root, named = self.data.root(name), self.data.named_files(name).values()
        stamps = {key: stamp(path) for key, path in files.items() if path.is_file()}
        if not self.data.entry(name).drawn and not self.data.names_its_tables(name):
            tables = self.data.listing(name).tables.items()
            stamps["found"] = _digest([table for table in tables if root / table[0] not in named])
        source = {"root": str(root)} | {key: str(path) for key, path in files.items()}
        return {
            "plugin": old_reader(self.data.entry(name).format),
            "source": source,
            "stamps": stamps,
        }

    def _tables(self, name: str) -> Old:
        entry, settings = self.data.entry(name), self._source(name, self.data.named_files(name))
        settings["source"] |= self.data.reader_options(name)
        if self.data.format(name).from_names and not entry.drawn:
            settings["pictures"] = stamps_digest(self.data.listing(name).images)
        fetched = {file for file in entry.downloads if file.endswith(TABLES)}
        is_there = fetched and fetched <= set(self.data.listing(name).tables)
        folder = None if self.data.names_its_tables(name) or is_there else self._folder(name)
        return _old("read_dataset", name, {}, settings, folder=folder)

    def _pictures(self, name: str) -> Old:
        settings, folder = self._source(name, self.data.image_tables(name)), self._folder(name)
        if folder is None:
            settings["pictures"] = stamps_digest(self.data.listing(name).images)
        return _old("list_pictures", name, {"dataset": name}, settings, folder=folder)

    def _faces(self, name: str) -> list[Old]:
        count = self.data.entry(name).shards or self.project.config.shards
        stage = "detect" if self.data.needs_detection(name) else "take_faces"
        pictures, faces = [self._pictures(name)], []
        for shard in range(count):
            own, settings = {"dataset": name, "shard": shard}, {"shard": shard, "of": count}
            faces.append(_old(stage, f"{name}-{shard}", own, settings, pictures=pictures))
        return faces

    def packs(self, name: str) -> list[Old]:
        faces = [] if self.data.is_aligned(name) else self.faces(name)
        return [_old("pack", old.name[:-17], old.wildcards, {}, faces=[old]) for old in faces]

    def embeddings(self, embeddings: Embeddings) -> list[Old]:
        dataset, name, _ = embeddings
        model, file = self.models.entry(name), self.models.own_file(name, dataset)
        if embeddings.stage == "import_embeddings":
            assert file
            return [_old(embeddings.stage, name, {}, {"file": str(file), "stamp": stamp(file)})]
        weights, source = None, {}
        if file:
            source = {"weights": str(file), "stamp": stamp(file), "sha256": model.sha256}
        elif model.training:
            weights, own = [self.training(model.training)], {"training": model.training}
            if model.kind == "onnx":
                weights = [_old("export_onnx", model.training, own, {}, weights=weights)]
        else:
            weights = [self.download(**self.models.download(name))]
        if embeddings.stage == "project":
            settings = {"output": embeddings.output or model.output} | source
            kind, shards = "embeddings", self.embeddings(self.models.base_of(embeddings))
        else:
            options = self.models.embedder(embeddings)["options"]
            settings = {"plugin": old_embedder(model.kind), "options": options} | source
            settings |= {"network": model.kind} if is_plugin(model.kind) else {}
            kind, shards = "faces", self.faces(dataset)
        label, found = "-".join(filter(None, [dataset, name, embeddings.output])), []
        for shard, old in enumerate(shards):
            wildcards = embeddings._asdict() | {"shard": shard}
            inputs = {kind: [old], "weights": weights}
            found.append(_old(embeddings.stage, f"{label}-{shard}", wildcards, settings, **inputs))
        return found

    def _labels(self, labels: Labels) -> Old:
        attributes = [attribute for attribute, model in labels.labellers.items() if model]
        inputs = {"images": [self._tables(labels.dataset)]}
        for attribute, logits in zip(attributes, self.models.logits(labels), strict=True):
            inputs[f"logits:{attribute}"] = self.embeddings(logits)
        return _old("label", labels.dataset, {}, {"attributes": list(labels.labellers)}, **inputs)

    def _training(self, name: str) -> Old:
        training, inputs = self.models.training(name), {}
        embeddings = {e.dataset: e for e in self.models.training_embeddings(name)}
        for labels in self.models.training_labels(name):
            dataset = labels.dataset
            inputs[f"labels:{dataset}"] = [self._labels(labels)]
            if embeddings:
                inputs[f"inputs:{dataset}"] = self.embeddings(embeddings[dataset])
            else:
                inputs[f"inputs:{dataset}"] = self.packs(dataset) or [self._pictures(dataset)]
                inputs[f"crops:{dataset}"] = self.packs(dataset)
        if training.objective == "demoid":
            inputs["base"] = [self.training(str(training.base))]
        settings = training.model_dump(exclude={"dataset", "base", "labellers", "preset"}) | {
            "datasets": self.models.training_sets(name),
            "takes_embeddings": training.takes_embeddings,
            "seed": self.project.config.seed,
        }
        return _old("train", name, {"training": name}, settings, **inputs)


class Adoption:
    def __init__(self, project: Project, outputs: Outputs) -> None:
        self.project, self.outputs = project, outputs
        self.old, self.settings = _Version1(project), StageSettings(project)
        self._seen: set[str] = set()

    def run(self) -> None:
        project = self.project
        if not any(any((project.cache / stage).glob(f"*-{'[0-9a-f]' * 24}.*")) for stage in WANTED):
            return
        for source, file in project.downloads():
            self._search(self.old.download(source, file))
        for name in project.config.trainings:
            with suppress(FaceparityError):
                project.models.training_settings(name)
                self._search(self.old.training(name))
        for name in project.config.studies:
            for embeddings in [] if project.obstacle(name) else project.study(name).embeddings:
                packs = self.old.packs(embeddings.dataset) if embeddings.stage == "embed" else []
                for old in self.old.embeddings(embeddings) + packs:
                    self._search(old)

    def _search(self, old: Old) -> None:
        """Adopt the costly results among this one and those behind it, the earliest first."""
        if old.stage + old.name in self._seen:
            return
        self._seen.add(old.stage + old.name)
        for source in old.made_from:
            self._search(source)
        if old.stage in WANTED and self._files(old):
            self._adopt(old)
        elif old.stage == "train" and (checkpoints := self._files(old, [".resume"])):
            version = self._version(old)
            if not version.folder.exists():
                link(checkpoints[0], version.checkpoint)

    def _files(self, old: Old, endings: list[str] | None = None) -> list[Path]:
        """The newest whole result, whatever code made it."""
        endings = endings or ENDINGS.get(old.stage, [".parquet"])
        found = (self.project.cache / old.stage).glob(f"{old.name}{'[0-9a-f]' * 8}{endings[0]}")
        for first in sorted(found, key=lambda path: -path.stat().st_mtime_ns):
            files = [first.with_suffix(ending) for ending in endings]
            if all(file.exists() for file in files):
                return files
        return []

    def _version(self, old: Old) -> Version:
        weights = self.outputs("train", old.wildcards)[0]
        return Version.of(weights, self.settings.train(**old.wildcards)["version"])

    def _adopt(self, old: Old) -> None:
        """With all that it was made from, or else Snakemake would make that and then this again."""
        targets, data = self.outputs(old.stage, old.wildcards), self.project.data
        dataset = old.wildcards.get("dataset", "")
        if record_path(targets[0]).exists() or self._has_unchecked_weights(old):
            return
        sources = [] if old.stage == "train" else old.made_from
        for source in sources:
            self._adopt(source)
        if old.stage in ("detect", "take_faces"):
            with atomic(self.project.cache / dataset / ADOPTED_SHARDS) as scratch:
                scratch.write_text(str(len(self.old.faces(dataset))))
        for file, target in zip(self._files(old), targets, strict=False):
            if file.is_dir():
                with atomic(target) as scratch:
                    shutil.copytree(file, scratch, copy_function=link)
                (target / ".snakemake_timestamp").touch()
            else:
                link(file, target)
                target.touch()
        if old.stage == "train" and targets[0].exists():
            version = self._version(old)
            link(targets[0], version.weights)
            link(targets[1], version.history)
            version.finish(OLD_CODE)
        root = None
        if old.stage in ("list_pictures", "detect", "take_faces"):
            own = re.escape(f"{data.root(dataset).absolute()}/")
            root = own if data.origin(dataset) == "root" else r".*/cache/(?:draw|unpack)/[^/]+/"
        inputs = [str(self.outputs(source.stage, source.wildcards)[0]) for source in sources]
        settings = self.settings.of(old.stage, old.wildcards)
        code = "" if old.stage in ("download", "unpack") else OLD_CODE
        for target in reversed(targets):
            write_record(target, Record(old.stage, settings, code, inputs, old_root=root))

    def _has_unchecked_weights(self, old: Old) -> bool:
        """Version 1 did not notice a change to an ONNX model's second file."""
        if old.stage != "embed":
            return False
        file = self.project.models.own_file(old.wildcards["model"], old.wildcards["dataset"])
        return bool(file and files_of(file))
