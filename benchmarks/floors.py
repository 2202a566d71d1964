"""What a stage must cost on this machine, however its own code were written."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.processes import interpreter, least_seconds, python, seconds_on_all_cores
from faceparity.faces.embedders import open_session
from faceparity.faces.mtcnn import Detector
from faceparity.faces.torch_models import load_facenet, to_onnx
from faceparity.jobs.stages import stage_entry

MATRIX, PRODUCTS, TRIES = 256, 500, 10
SAMPLED_IMAGES = 64
TORCH_STAGES = ("detect", "embed", "project", "train", "export_onnx", "learn", "decode")


def matrix_rate() -> float:
    """Operations a second of all the cores together, on float32 products that fit their caches."""
    session = open_session(to_onnx(torch.nn.Linear(MATRIX, MATRIX), (MATRIX,)), "cpu")
    multiply = partial(session.run, None, {"data": np.ones((MATRIX, MATRIX), np.float32)})
    return 2 * MATRIX**3 * PRODUCTS / seconds_on_all_cores([multiply] * PRODUCTS, TRIES)


def _operations(work: Callable[[], object]) -> int:
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def start_of(stage: str) -> float:
    """The seconds that a job takes to import its module, and torch if it runs a network."""
    modules = f"faceparity.jobs.runner, faceparity.jobs.{stage_entry(stage).module}"
    return _seconds_to_import(f"{modules}, torch" if stage in TORCH_STAGES else modules)


@cache
def _seconds_to_import(modules: str) -> float:
    code = f"from faceparity.runtime import prepare_process; prepare_process(); import {modules}"
    with TemporaryDirectory() as folder:
        return least_seconds(lambda: interpreter(Path(folder), "-c", code), tries=2)


@cache
def start_of_snakemake() -> float:
    with TemporaryDirectory() as folder:
        Path(folder, "Snakefile").touch()
        return least_seconds(lambda: python(Path(folder), "snakemake", "--dry-run"), tries=3)


def seconds_of(results: Path, stage: str) -> float:
    """Of all the stage's jobs, as Snakemake timed them."""
    records = (results / "benchmarks" / stage).rglob("*.tsv")
    return float(sum(pd.read_csv(record, sep="\t").s[0] for record in records))


def starts(results: Path) -> str:
    jobs = Counter(log.relative_to(results).parts[1] for log in results.glob("logs/**/*.log"))
    seconds = sum(count * start_of(stage) for stage, count in jobs.items())
    return (
        f"Floor: the {jobs.total()} jobs take {seconds:.0f} CPU seconds to start, and Snakemake "
        f"{start_of_snakemake():.1f} s."
    )


def image_stages(results: Path, files: Sequence[Path], weights: Sequence[Path]) -> Iterator[str]:
    """Detection and each FaceNet, beside their start and their networks' arithmetic."""
    sampled = [file.absolute() for file in files[:: len(files) // SAMPLED_IMAGES]]
    python(results, "benchmarks.networks_alone", "alone.json", weights[0], *sampled)
    alone = json.loads((results / "alone.json").read_text())
    sample = [Image.open(file).convert("RGB") for file in sampled]
    detector, facenet = Detector(torch.device("cpu")), load_facenet(weights[0])
    each = {
        "detect": _operations(lambda: detector.detect(sample)) / len(sample),
        "embed": _operations(lambda: facenet(torch.zeros(1, 3, 160, 160))),
    }
    rate = matrix_rate()
    for stage, jobs in (("detect", 1), ("embed", len(weights))):
        images = jobs * len(files)
        yield (
            f"`{stage}` took {seconds_of(results, stage):.1f} s. "
            f"Floor: {jobs * start_of(stage):.1f} s to start, "
            f"and {images * alone[stage]:.1f} s inside the networks, whose "
            f"{each[stage] / 1e9:.2f} GFLOP an image need {images * each[stage] / rate:.1f} s at "
            f"{rate / 1e9:.0f} GFLOP/s."
        )
