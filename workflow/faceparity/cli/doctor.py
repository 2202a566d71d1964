"""`faceparity doctor`: find what would stop a long run, without starting it."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from faceparity.cli.prune import plan_from
from faceparity.config.plan import PAPERS, Plan
from faceparity.config.planning.graph import Step, upstream_of
from faceparity.config.schema import Config
from faceparity.datasets.complete import complete
from faceparity.datasets.dataset import Source
from faceparity.datasets.locate import locate
from faceparity.errors import FaceparityError
from faceparity.store.atomic import sha256
from faceparity.store.job import load_plugin

Finding = tuple[str, str]
"""`ok`, `note` or `problem`, and what was found."""
GIB = 2**30
LOW_DISK = 5 * GIB


def examine(configfile: Path) -> None:
    plan = plan_from(configfile)
    steps = upstream_of(
        file
        for name in plan.defaults
        if name in plan.studies
        for file in plan.studies[name].sources
    )
    findings = [
        *_studies(plan),
        *_data(plan, steps),
        *_weights(steps),
        *_gpu(plan.config.device),
        _disk(plan),
    ]
    for level, message in dict.fromkeys(findings):
        print(f"{level:8}{message}")
    if problems := sum(level == "problem" for level, _ in set(findings)):
        raise FaceparityError(f"{problems} of these would stop a run.")


def _studies(plan: Plan) -> Iterator[Finding]:
    for name in dict.fromkeys([*plan.defaults, *PAPERS]):
        if name in plan.obstacles:
            yield "problem" if name in plan.defaults else "note", f"{name}: {plan.obstacles[name]}"
        elif name in plan.studies:
            yield "ok", f"{name} can be planned."
            yield from (("note", f"{name}: {reason}") for reason in plan.studies[name].skipped)


def _data(plan: Plan, steps: Sequence[Step]) -> Iterator[Finding]:
    listings = {step.label: step for step in steps if step.stage == "list_pictures"}
    for step in (step for step in steps if step.stage == "read_dataset"):
        try:
            for level, message in _dataset(step, listings.get(step.label), plan.config):
                yield level, f"{step.label}: {message}"
        except FaceparityError as error:
            yield "problem", f"{step.label}: {error}"


def _source(step: Step) -> Source | None:
    """None if the step's files are yet to be drawn, downloaded or unpacked."""
    folders = [file.path for file in step.inputs.get("folder", ())]
    is_there = all(folder.exists() for folder in folders)
    return Source.from_settings(step.settings["source"], folders) if is_there else None


def _dataset(reading: Step, listing: Step | None, config: Config) -> Iterator[Finding]:
    if config.datasets[reading.label].drawn:
        return
    if (source := _source(reading)) is None:
        yield "note", "not checked, as a run has yet to unpack it."
        return
    read = load_plugin(reading.settings["plugin"])(source)
    dataset, warnings = complete(read, source)
    yield "ok", f"{len(dataset.images):,} images and {len(dataset.pairs):,} pairs."
    yield from (("note", warning) for warning in warnings)
    if listing is None or read.places is not None:
        return
    if (source := _source(listing)) is None:
        yield "note", "its images are not checked, as a run has yet to unpack them."
        return
    files = locate(dataset.images.image.tolist(), source.picture_root, read.picture_folder)
    if missing := files.count(""):
        level = "problem" if missing > config.max_lost_share * len(files) else "note"
        yield level, f"{missing:,} images have no file."


def _weights(steps: Sequence[Step]) -> Iterator[Finding]:
    files = {}
    for step in steps:
        settings = step.settings
        if step.stage == "download" and not step.is_done():
            if Path(settings["by_hand"]).exists():
                files[settings["by_hand"]] = settings["sha256"]
            else:
                yield (
                    "note",
                    f"{settings['addresses'][0]} will be downloaded, unless you save it as "
                    f"{settings['by_hand']}.",
                )
        elif "weights" in settings:
            files[settings["weights"]] = settings["sha256"]
        elif step.stage == "cluster_pycave" and not shutil.which("conda"):
            yield "problem", "`clustering: pycave` needs conda on the PATH."
    for path, expected in files.items():
        if expected and sha256(Path(path)) != expected:
            yield "problem", f"{path} does not have the sha256 {expected}. Replace the file."
        else:
            yield "ok", f"{path} is there."


def _gpu(wanted: str) -> Iterator[Finding]:
    import torch

    from faceparity.models.export import to_onnx
    from faceparity.models.onnx_model import device_of, open_session

    missing = "problem" if wanted == "cuda" else "note"
    if wanted == "cpu" or not torch.cuda.is_available():
        driver = (
            " An NVIDIA driver is there, so check that it suits torch's CUDA."
            if shutil.which("nvidia-smi")
            else ""
        )
        yield (
            ("ok", "`device` is cpu.")
            if wanted == "cpu"
            else (missing, f"torch finds no GPU.{driver}")
        )
        return
    yield "ok", f"torch finds {torch.cuda.device_count()} GPUs."
    try:
        yield (
            "ok",
            device_of(open_session(to_onnx(torch.nn.Conv2d(3, 1, 1), (3, 2, 2)), "cuda"), "cuda"),
        )
    except FaceparityError:
        yield (
            missing,
            "onnxruntime cannot load its CUDA libraries, so ONNX models would run on the CPU.",
        )


def _disk(plan: Plan) -> Finding:
    results = Path(plan.config.results).absolute()
    free = shutil.disk_usage(
        next(path for path in (results, *results.parents) if path.exists())
    ).free
    return (
        "ok" if free > LOW_DISK else "note",
        f"{free / GIB:.1f} GiB are free for {plan.config.results}.",
    )
