"""Take over the costly results in the cache of an earlier release. Only this module knows of any.

A result is taken over if that release, under today's config, would have found it current but for
its code. It then gets today's record. The settings below are those releases', in their order, and
must never change.
"""

import csv
import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from itertools import filterfalse
from pathlib import Path
from typing import Any

from faceparity import files as disk
from faceparity.config.registry import is_plugin
from faceparity.errors import FaceparityError
from faceparity.files import PARTIAL, RESULTS_MARKER, TABLES, files_of, link, stamp, stamps_digest
from faceparity.jobs import records
from faceparity.jobs.datasets import FIXED_SHARDS
from faceparity.jobs.models import EmbeddingTable, Labelling, Models
from faceparity.jobs.project import Project, model_files, outdated_files, study_files
from faceparity.jobs.records import (
    TIMESTAMP,
    VERSIONS,
    PublicFiles,
    TrainingVersion,
    digest,
    record_path,
)
from faceparity.jobs.runner import Job

Describe = Callable[[str, Mapping[str, str]], Job]
"""Today's job of a stage, for some wildcards."""

OLD_CODE = {"the release": "earlier"}
EARLIER = "earlier-"
"""Starts the name of a training's version that no config has asked for since the upgrade."""
VERSION_2_RESULTS = {
    "download": r"downloads/(?P<source>[^/]+)/(?P<file>[^/]+)",
    "unpack": r"(?P<dataset>[^/]+)/unpacked",
    "draw": r"(?P<dataset>[^/]+)/drawn",
    "list_pictures": r"(?P<dataset>[^/]+)/locations.parquet",
    "detect": r"(?P<dataset>[^/]+)/faces/(?P<shard>\d+).parquet",
    "pack": r"(?P<dataset>[^/]+)/packs/(?P<shard>\d+).parquet",
    "train": r"trainings/(?P<training>[^/]+)/weights.safetensors",
    "export_onnx": r"trainings/(?P<training>[^/]+)/weights.onnx",
    "embed": r"(?P<dataset>[^/]+)/embeddings/(?P<model>[^/]+)/(?P<crop>.+)/(?P<shard>\d+).parquet",
}
"""By stage, each after those that it is made from."""
VERSION_1_KEY = re.compile(r"-[0-9a-f]{24}(?=\.|$)")
VERSION_1_COSTLY = ("download", "detect", "pack", "train", "embed")
VERSION_1_ENDINGS = {
    "download": [".download"],
    "unpack": [""],
    "draw": [""],
    "pack": [".parquet", ".pack"],
    "train": [".safetensors", ".parquet"],
    "export_onnx": [".onnx"],
}


def upgrade_cache(project: Project, describe: Describe) -> None:
    _start_ledger(project)
    _upgrade_version_2(project, describe)
    if any(path.parent.name in VERSION_1_COSTLY for path, _ in leftovers(project.cache)):
        _Version1Upgrade(project, describe).run()


def _start_ledger(project: Project) -> None:
    """Earlier releases kept none, so in their folders a file with a result's name counts as one."""
    results, config, public = project.results, project.config, PublicFiles(project.results)
    if public.ledger.exists():
        return
    files = []
    if (results / RESULTS_MARKER).exists():
        files += [results / "pairs" / f"{name}.csv" for name in config.datasets]
        files += [file for name in config.trainings for file in model_files(results, name)]
        for name, study in config.studies.items():
            files += [results / name / file for file in study_files(study) + outdated_files(study)]
    public.note({file: file for file in files if file.is_file()})


def leftovers(cache_folder: Path) -> Iterator[tuple[Path, str]]:
    """Version 1's files, each with the name of its training, or "" unless it holds weights."""
    for path in sorted(cache_folder.glob("*/*")):
        if key := VERSION_1_KEY.search(path.name):
            is_trained = path.parent.name == "train" and not path.name.startswith(PARTIAL)
            yield path, path.name[: key.start()] if is_trained else ""


def _make_paths_relative(locations: Path, dataset: str, project: Project) -> None:
    """Version 1 stored each image's whole path, and version 2 kept such tables as they were."""
    from faceparity.storage import read_table, write_table

    root = r".*/cache/(?:draw|unpack)/[^/]+/"
    if project.data.origin(dataset) == "root":
        root = re.escape(f"{project.data.root(dataset).absolute()}/")
    table = read_table(locations)
    files = [file and re.sub(f"^{root}", "", str(Path(file).absolute())) for file in table.file]
    write_table(locations, table.assign(file=files))


def _record(job: Job) -> None:
    seconds = None
    if job.benchmark.exists():
        rows = csv.DictReader(job.benchmark.read_text("utf-8").splitlines(), delimiter="\t")
        seconds = next((float(row["s"]) for row in rows), None)
    job.record_results(OLD_CODE if job.code else {}, seconds)


def _reader_path(format_name: str) -> str:
    readers = {name: f"{name}:read" for name in ("bfw", "rfw", "lfw", "table", "recordio")}
    readers |= {"scores": "score_files:read", "bin": "insightface_bin:read"}
    readers |= {"ijba": "ijb:read_ijba", "ijbc": "ijb:read_ijbc"}
    named = "named:read_" + format_name.replace("-", "_")
    return "faceparity.datasets." + readers.get(format_name, named)


def _embedder_path(kind: str) -> str:
    classes = {"facenet": "facenet:FaceNet", "onnx": "onnx_model:OnnxModel"}
    classes["debface"] = "debface:DebFace"
    return "faceparity.models." + classes.get(kind, "torch_model:TorchModel")


# Version 2 had today's paths, but other records, and import paths in its trainings' versions.


class _Version2Models(Models):
    def made_from(self, embeddings: EmbeddingTable) -> dict[str, Any]:
        today = super().made_from(embeddings)
        if embeddings.stage == "import_embeddings":
            return today
        model = self.config.model(embeddings.model)
        settings: dict[str, Any] = {"sha256": model.sha256}
        if embeddings.stage == "project":
            settings["output"] = today["output"]
            source = {"base model": today["base"]}
        else:
            settings |= {"plugin": _embedder_path(model.kind), "options": today["options"]}
            source = {"images": today["faces"]}
        settings |= {"modules": [model.kind]} if is_plugin(model.kind) else {}
        return settings | {"fingerprints": {"weights": today["weights"]} | source}


def _upgrade_version_2(project: Project, describe: Describe) -> None:
    models = _Version2Models(project.data)
    _upgrade_trainings(project, models)
    old_records = {}
    for result in records.recorded_results(project.cache):
        with suppress(OSError, ValueError):
            record = json.loads(record_path(result).read_bytes())
            if "checksums" in record and record["stage"] in VERSION_2_RESULTS:
                old_records[result.relative_to(project.cache).as_posix()] = record
    for stage, pattern in VERSION_2_RESULTS.items():
        for name, record in old_records.items():
            wildcards = re.fullmatch(pattern, name)
            if record["stage"] != stage or not wildcards:
                continue
            # Its data set or model may be gone, or be that of another config.
            with suppress(FaceparityError, LookupError):
                job = describe(stage, wildcards.groupdict())
                if _has_version_2_settings(job, wildcards.groupdict(), record, models):
                    if stage == "list_pictures" and record["old_root"]:
                        _make_paths_relative(job.result, wildcards["dataset"], project)
                    _record(job)


def _upgrade_trainings(project: Project, old_models: Models) -> None:
    """Give each version of a training today's name, as soon as a config has its settings."""
    layout = project.cache / "trainings" / ".versions-by-recipe"
    if not layout.exists():
        for folder in project.cache.glob(f"trainings/*/{VERSIONS}/[0-9a-f]*[0-9a-f]"):
            if not folder.name.startswith(EARLIER):
                folder.rename(folder.with_name(EARLIER + folder.name))
        layout.parent.mkdir(parents=True, exist_ok=True)
        layout.touch()
    for name in project.config.trainings:
        folder = project.cache / "trainings" / name
        if any(folder.glob(f"{VERSIONS}/{EARLIER}*")):
            with suppress(FaceparityError):
                old = TrainingVersion(folder, EARLIER + old_models.version(name))
                new = TrainingVersion(folder, project.models.version(name))
                if old.folder.exists() and not new.folder.exists():
                    if old.finished.exists():
                        old.finish(OLD_CODE)
                    old.folder.rename(new.folder)


def _has_version_2_settings(
    job: Job, wildcards: dict[str, str], record: dict[str, Any], models: Models
) -> bool:
    if not all(path.exists() for path in job.output_files):
        return False
    old, today = record["settings"], job.settings
    fingerprints = old.get("fingerprints", {})
    shards = old.get("shards") or fingerprints.get("number of shards")
    match job.stage:
        case "download":
            return (old["sha256"], fingerprints["address"]) == (today["sha256"], today["address"])
        case "unpack":
            return fingerprints["archives"] == today["contents"]
        case "draw":
            return old == today["drawing"]
        case "list_pictures":
            return fingerprints["images"] == today["images"]
        case "detect" | "pack":
            return (fingerprints["images"], shards) == (today["images"], today["shard"]["shards"])
        case "train":
            return old["version"] == models.version(wildcards["training"])
        case "export_onnx":
            (network,) = job.input_files
            is_old = records.read_record(network).code == OLD_CODE
            return is_old and _is_export_of(job.result, network)
    table = EmbeddingTable(wildcards["dataset"], wildcards["model"], wildcards["crop"])
    expected = json.loads(json.dumps(models.made_from(table)))
    expected["fingerprints"]["number of shards"] = today["shard"]["shards"]
    return old == expected


def _is_export_of(graph: Path, weights: Path) -> bool:
    """Version 2 tied the two by their times alone. With one version, there is no other to be of."""
    versions = list((weights.parent / VERSIONS).iterdir())
    return len(versions) == 1 or graph.stat().st_mtime >= weights.stat().st_mtime


# Version 1


@dataclass(frozen=True)
class _OldJob:
    stage: str
    name: str
    """Its label and the first two parts of its key."""
    wildcards: dict[str, str]
    made_from: list["_OldJob"]


def _digest(value: Any) -> str:
    return digest(value)[:8]


def _old_job(stage: str, label: str, wildcards: Any, settings: Any, /, **inputs: Any) -> _OldJob:
    sources = {name: jobs for name, jobs in inputs.items() if jobs is not None}
    upstream = {name: [job.name[-16:] for job in jobs] for name, jobs in sources.items()}
    made_from = [job for jobs in sources.values() for job in jobs]
    name = f"{label}-{_digest(settings)}{_digest(upstream)}"
    return _OldJob(stage, name, {key: str(value) for key, value in wildcards.items()}, made_from)


class _Version1:
    """The jobs that version 1 would have run for today's config.

    There a result was `cache/<stage>/<label>-<key>`. Its key began with a digest of the job's
    settings and one of its inputs' keys.
    """

    def __init__(self, project: Project) -> None:
        self.project, self.data, self.models = project, project.data, project.models
        self.faces, self.training = cache(self._faces), cache(self._training)

    def download(self, source: str, file: str) -> _OldJob:
        wanted = self.project.downloads[source, file]
        settings = asdict(wanted) | {"by_hand": str(wanted.by_hand)}
        label = str(wanted.sha256)[:12]
        return _old_job("download", label, {"source": source, "file": file}, settings)

    def _folder(self, name: str) -> list[_OldJob] | None:
        origin, own = self.data.origin(name), {"dataset": name}
        if origin == "drawn":
            return [_old_job("draw", name, own, self.data.drawing(name))]
        if origin == "archives":
            archives = self.data.archives(name).items()
            stamps = {str(self.data.root(name) / file): when for file, when in archives}
            return [_old_job("unpack", name, own, {"archives": stamps})]
        if origin == "downloads":
            files = [self.download(name, file) for file in self.data.downloads(name)]
            names = {"names": list(self.data.entry(name).downloads)}
            return [_old_job("unpack", name, own, names, downloads=files)]
        return None

    def _source(self, name: str, files: dict[str, Path]) -> dict[str, Any]:
        root, named = self.data.root(name), self.data.named_files(name).values()
        stamps = {key: stamp(path) for key, path in files.items() if path.is_file()}
        if not self.data.entry(name).drawn and not self.data.names_its_tables(name):
            tables = self.data.listing(name).tables.items()
            stamps["found"] = _digest([table for table in tables if root / table[0] not in named])
        source = {"root": str(root)} | {key: str(path) for key, path in files.items()}
        plugin = _reader_path(self.data.entry(name).format)
        return {"plugin": plugin, "source": source, "stamps": stamps}

    def _tables(self, name: str) -> _OldJob:
        entry, settings = self.data.entry(name), self._source(name, self.data.named_files(name))
        settings["source"] |= self.data.reader_options(name)
        if self.data.format(name).from_names and not entry.drawn:
            settings["pictures"] = stamps_digest(self.data.listing(name).images)
        fetched = {file for file in entry.downloads if file.endswith(TABLES)}
        is_there = fetched and fetched <= set(self.data.listing(name).tables)
        folder = None if self.data.names_its_tables(name) or is_there else self._folder(name)
        return _old_job("read_dataset", name, {}, settings, folder=folder)

    def _pictures(self, name: str) -> _OldJob:
        settings, folder = self._source(name, self.data.image_tables(name)), self._folder(name)
        if folder is None:
            settings["pictures"] = stamps_digest(self.data.listing(name).images)
        return _old_job("list_pictures", name, {"dataset": name}, settings, folder=folder)

    def _faces(self, name: str) -> list[_OldJob]:
        count = self.data.entry(name).shards or self.project.config.shards
        stage = "detect" if self.data.needs_detection(name) else "take_faces"
        pictures, faces = [self._pictures(name)], []
        for shard in range(count):
            own, settings = {"dataset": name, "shard": shard}, {"shard": shard, "of": count}
            faces.append(_old_job(stage, f"{name}-{shard}", own, settings, pictures=pictures))
        return faces

    def packs(self, name: str) -> list[_OldJob]:
        faces = [] if self.data.is_aligned(name) else self.faces(name)
        return [_old_job("pack", old.name[:-17], old.wildcards, {}, faces=[old]) for old in faces]

    def embeddings(self, embeddings: EmbeddingTable) -> list[_OldJob]:
        dataset, name, _ = embeddings
        model, file = self.project.config.model(name), self.models.own_file(name, dataset)
        if embeddings.stage == "import_embeddings":
            assert file
            return [_old_job(embeddings.stage, name, {}, {"file": str(file), "stamp": stamp(file)})]
        weights, source = None, {}
        if file:
            source = {"weights": str(file), "stamp": stamp(file), "sha256": model.sha256}
        elif model.training:
            weights, own = [self.training(model.training)], {"training": model.training}
            if model.kind == "onnx":
                weights = [_old_job("export_onnx", model.training, own, {}, weights=weights)]
        else:
            weights = [self.download(**self.models.download(name))]
        settings: dict[str, Any]
        if embeddings.stage == "project":
            settings = {"output": embeddings.output or model.output} | source
            kind, shards = "embeddings", self.embeddings(self.models.base_of(embeddings))
        else:
            options = self.models.embedder_options(embeddings)
            settings = {"plugin": _embedder_path(model.kind), "options": options} | source
            settings |= {"network": model.kind} if is_plugin(model.kind) else {}
            kind, shards = "faces", self.faces(dataset)
        label, found = "-".join(filter(None, [dataset, name, embeddings.output])), []
        for shard, old in enumerate(shards):
            wildcards = embeddings._asdict() | {"shard": shard}
            inputs, name = {kind: [old], "weights": weights}, f"{label}-{shard}"
            found.append(_old_job(embeddings.stage, name, wildcards, settings, **inputs))
        return found

    def _labels(self, labels: Labelling) -> _OldJob:
        inputs = {"images": [self._tables(labels.dataset)]}
        for attribute, logits in labels.logits.items():
            inputs[f"logits:{attribute}"] = self.embeddings(logits)
        return _old_job("label", labels.dataset, {}, {"attributes": labels.attributes}, **inputs)

    def _training(self, name: str) -> _OldJob:
        training, inputs = self.project.config.training(name), {}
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
        return _old_job("train", name, {"training": name}, settings, **inputs)


class _Version1Upgrade:
    """Gives version 1's results today's paths too, by hard links."""

    def __init__(self, project: Project, describe: Describe) -> None:
        self.project, self.describe = project, describe
        self.old = _Version1(project)
        self._seen: set[str] = set()

    def run(self) -> None:
        project = self.project
        for source, file in project.downloads:
            self._search(self.old.download(source, file))
        for name in project.config.trainings:
            with suppress(FaceparityError):
                project.models.version(name)
                self._search(self.old.training(name))
        for name in filterfalse(project.obstacle, project.config.studies):
            for embeddings in project.study(name).embeddings:
                packs = self.old.packs(embeddings.dataset) if embeddings.stage == "embed" else []
                for old in self.old.embeddings(embeddings) + packs:
                    self._search(old)

    def _search(self, old: _OldJob) -> None:
        """Adopt the costly results among this one and those behind it, the earliest first."""
        if old.stage + old.name in self._seen:
            return
        self._seen.add(old.stage + old.name)
        for source in old.made_from:
            self._search(source)
        if old.stage in VERSION_1_COSTLY and self._files(old):
            self._adopt(old)
        elif old.stage == "train" and (checkpoints := self._files(old, [".resume"])):
            version = self._version(old)
            if not version.folder.exists():
                link(checkpoints[0], version.checkpoint)

    def _files(self, old: _OldJob, endings: list[str] | None = None) -> list[Path]:
        """The newest whole result, whatever code made it."""
        endings = endings or VERSION_1_ENDINGS.get(old.stage, [".parquet"])
        firsts = (self.project.cache / old.stage).glob(f"{old.name}{'[0-9a-f]' * 8}{endings[0]}")
        for first in sorted(firsts, key=lambda path: -path.stat().st_mtime_ns):
            files = [first.with_suffix(ending) for ending in endings]
            if all(file.exists() for file in files):
                return files
        return []

    def _version(self, old: _OldJob) -> TrainingVersion:
        name = old.wildcards["training"]
        folder = self.project.cache / "trainings" / name
        return TrainingVersion(folder, self.project.models.version(name))

    def _adopt(self, old: _OldJob) -> None:
        """With all that it was made from, or else Snakemake would make that and then this again."""
        has_rule = old.stage != "take_faces"
        if has_rule and record_path(self.describe(old.stage, old.wildcards).result).exists():
            return
        if self._has_unchecked_weights(old):
            return
        if old.stage != "train":
            for source in old.made_from:
                self._adopt(source)
        dataset = old.wildcards.get("dataset", "")
        if old.stage in ("detect", "take_faces"):
            shards = len(self.old.faces(dataset))
            records.write_json(self.project.cache / dataset / FIXED_SHARDS, shards)
        if not has_rule or not (files := self._files(old)):
            return

        job = self.describe(old.stage, old.wildcards)
        for file, target in zip(files, job.output_files, strict=True):
            if file.is_dir():
                with disk.atomic(target) as scratch:
                    shutil.copytree(file, scratch, copy_function=link)
                (target / TIMESTAMP).touch()
            else:
                link(file, target)
        if old.stage == "train":
            version = self._version(old)
            link(files[0], version.weights)
            link(files[1], version.history)
            version.finish(OLD_CODE)
        if old.stage == "list_pictures":
            _make_paths_relative(job.result, dataset, self.project)
        _record(job)

    def _has_unchecked_weights(self, old: _OldJob) -> bool:
        """Version 1 did not notice a change to an ONNX model's second file."""
        if old.stage != "embed":
            return False
        file = self.project.models.own_file(old.wildcards["model"], old.wildcards["dataset"])
        return bool(file and files_of(file))
