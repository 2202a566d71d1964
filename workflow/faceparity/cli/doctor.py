"""`faceparity doctor`: find what would stop a long run, without starting it."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from faceparity.cli.prune import plan_from
from faceparity.config.plan import PAPERS, Plan
from faceparity.config.planning.graph import Step, upstream_of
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
    with_pictures = {step.label for step in steps if step.stage == "list_pictures"}
    for step in (step for step in steps if step.stage == "read_dataset" and not step.inputs):
        try:
            source = Source.from_settings(step.settings["source"])
            read = load_plugin(step.settings["plugin"])(source)
            dataset, warnings = complete(read, source)
            yield (
                "ok",
                f"{step.label}: {len(dataset.images):,} images and {len(dataset.pairs):,} pairs.",
            )
            yield from (("note", f"{step.label}: {warning}") for warning in warnings)
            if step.label in with_pictures and read.places is None:
                files = locate(dataset.images.image.tolist(), source.root, read.picture_folder)
                if missing := files.count(""):
                    level = (
                        "problem" if missing > plan.config.max_lost_share * len(files) else "note"
                    )
                    yield level, f"{step.label}: {missing:,} images have no file."
        except FaceparityError as error:
            yield "problem", f"{step.label}: {error}"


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
