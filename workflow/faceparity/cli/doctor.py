"""`faceparity doctor`: find what would stop a long run, without starting it."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from faceparity.cli.gpu_check import check_gpu
from faceparity.config.load import load_config, read_configs
from faceparity.data.dataset import Source
from faceparity.data.image_files import locate
from faceparity.data.reading import read_dataset
from faceparity.errors import FaceparityError, suggest
from faceparity.files import sha256
from faceparity.jobs.calibration_study import CalibrationStudy
from faceparity.jobs.models import EmbeddingTable
from faceparity.jobs.project import PAPERS, AnyStudy, Project

Finding = tuple[str, str]
"""`ok`, `note` or `problem`, and what was found."""
GIB = 2**30
LOW_DISK = 5 * GIB


def examine(configfile: Path, named: Sequence[str]) -> None:
    project = Project(load_config(read_configs(configfile)))
    for name in named:
        if name not in project.config.studies:
            raise FaceparityError(
                f"There is no study {name!r}. {suggest(name, project.config.studies)}"
            )
    wanted = named or project.default_studies()
    papers = [] if named else [name for name in PAPERS if name in project.config.studies]
    studies = [project.study(name) for name in wanted if not project.obstacle(name)]
    findings = [
        *_studies(project, wanted, papers),
        *_inputs(project, studies),
        *check_gpu(project.config.device),
        _disk(project.results),
    ]
    for level, message in dict.fromkeys(findings):
        print(f"{level:8}{message}")
    if problems := sum(level == "problem" for level, _ in set(findings)):
        raise FaceparityError(f"{problems} of these would stop a run.")


def _studies(project: Project, wanted: Sequence[str], others: Sequence[str]) -> Iterator[Finding]:
    for name in dict.fromkeys([*wanted, *others]):
        if obstacle := project.obstacle(name):
            yield "problem" if name in wanted else "note", str(obstacle)
            continue
        study = project.study(name)
        yield "ok", f"{name} can be built."
        yield from (("note", f"{name}: {reason}") for reason in study.skipped)
        needs_conda = isinstance(study, CalibrationStudy) and study.settings.clustering == "pycave"
        if needs_conda and not shutil.which("conda"):
            yield "problem", "`clustering: pycave` needs conda on the PATH."


def _inputs(project: Project, studies: Sequence[AnyStudy]) -> Iterator[Finding]:
    models = project.models
    embeddings = [table for study in studies for table in study.embeddings]
    trainings = models.trainings_behind(list(dict.fromkeys(e.model for e in embeddings)))
    embeddings += [table for name in trainings for table in models.training_embeddings(name)]
    embeddings += [models.base_of(table) for table in embeddings if table.stage == "project"]
    trained_on = [
        d for t in trainings if not project.config.training(t).base for d in models.training_sets(t)
    ]
    with_images = [*(table.dataset for table in embeddings if table.stage == "embed"), *trained_on]
    for name in dict.fromkeys([*(d for study in studies for d in study.datasets), *trained_on]):
        try:
            for level, message in _dataset(project, name, needs_images=name in with_images):
                yield level, f"{name}: {message}"
        except FaceparityError as error:
            yield "problem", f"{name}: {error}"
        if name in with_images and project.data.origin(name) == "downloads":
            for file in project.data.downloads(name):
                yield from _download(project, name, file)
    for table in {table.model: table for table in embeddings}.values():
        yield from _weights(project, table)


def _dataset(project: Project, name: str, *, needs_images: bool) -> Iterator[Finding]:
    data, unpacked = project.data, project.cache / name / "unpacked"
    if data.entry(name).drawn:
        return
    is_generated = data.origin(name) in ("archives", "downloads")
    if data.has_generated_tables(name) and not unpacked.exists():
        yield "note", "not checked, as a run has yet to unpack it."
        return
    given = {"root": data.root(name), **data.named_files(name), **data.reader_options(name)}
    source = Source(**given, folder=unpacked if is_generated and unpacked.exists() else None)
    dataset = read_dataset(data.entry(name).format, source)
    yield "ok", f"{len(dataset.images):,} images and {len(dataset.pairs):,} pairs."
    yield from (("note", warning) for warning in dataset.warnings)
    if not needs_images or dataset.places is not None:
        return
    if is_generated and not unpacked.exists():
        yield "note", "its images are not checked, as a run has yet to unpack them."
        return
    files = locate(dataset.images.image.tolist(), source.image_root, dataset.image_folder)
    if missing := files.count(""):
        level = "problem" if missing > project.config.max_lost_share * len(files) else "note"
        yield level, f"{missing:,} images have no file."


def _weights(project: Project, embeddings: EmbeddingTable) -> Iterator[Finding]:
    model = project.config.model(embeddings.model)
    if model.addresses:
        yield from _download(project, **project.models.download(embeddings.model))
    elif file := project.models.own_file(embeddings.model, embeddings.dataset):
        yield _checked(file, model.sha256)


def _download(project: Project, source: str, file: str) -> Iterator[Finding]:
    download = project.downloads[source, file]
    if (project.cache / "downloads" / source / file).exists():
        return
    if (by_hand := download.by_hand).exists():
        yield _checked(by_hand, download.sha256)
    else:
        address = download.addresses[0]
        yield "note", f"{address} will be downloaded, unless you save it as {by_hand}."


def _checked(path: Path, expected: str | None) -> Finding:
    if expected and sha256(path) != expected:
        return "problem", f"{path} does not have the sha256 {expected}. Replace the file."
    return "ok", f"{path} is there."


def _disk(results: Path) -> Finding:
    nearest = next(path for path in (results, *results.absolute().parents) if path.exists())
    free = shutil.disk_usage(nearest).free
    return "ok" if free > LOW_DISK else "note", f"{free / GIB:.1f} GiB are free for {results}."
