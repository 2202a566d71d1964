"""What a stage must cost on this machine, however its own code were written."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.processes import python
from faceparity.config.threads import usable_cores
from faceparity.faces.detect import Detector
from faceparity.models.export import to_onnx
from faceparity.models.facenet import load_facenet
from faceparity.models.onnx_model import open_session
from faceparity.parallel import in_order

MATRIX, PRODUCTS, TRIES = 256, 500, 10
SAMPLED_IMAGES = 64
WITH_TORCH = {"embed": "export_onnx", "learn": "export_onnx"}
"""These stages import torch only with their model, so one that imports it at once stands in."""


def _least_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(TRIES):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def matrix_rate() -> float:
    """Operations a second of all the cores together, on float32 products that fit their caches."""
    session = open_session(to_onnx(torch.nn.Linear(MATRIX, MATRIX), (MATRIX,)), "cpu")
    feed, cores = {"data": np.ones((MATRIX, MATRIX), np.float32)}, usable_cores()

    def multiply(_core: int) -> None:
        for _ in range(PRODUCTS):
            session.run(None, feed)

    seconds = _least_seconds(lambda: list(in_order(multiply, range(cores), cores)))
    return 2 * MATRIX**3 * PRODUCTS * cores / seconds


def _operations(work: Callable[[], object]) -> int:
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


@cache
def start_of(stage: str) -> float:
    """The seconds that a job takes to import its libraries."""
    command = "faceparity", "stage", WITH_TORCH.get(stage, stage), "--help"
    with TemporaryDirectory() as folder:
        return min(python(Path(folder), *command).seconds for _ in range(2))


def start_of_snakemake(folder: Path) -> float:
    (folder / "empty.smk").touch()
    return _least_seconds(lambda: python(folder, "snakemake", "--snakefile", "empty.smk", "-n"))


def seconds_of(results: Path, stage: str) -> float:
    """Of all the stage's jobs, as Snakemake timed them."""
    records = (results / "benchmarks" / stage).rglob("*.tsv")
    return float(sum(pd.read_csv(record, sep="\t").s[0] for record in records))


def starts(results: Path) -> str:
    jobs = Counter(log.relative_to(results).parts[1] for log in results.glob("logs/**/*.log"))
    seconds = sum(count * start_of(stage) for stage, count in jobs.items())
    return (
        f"Floor: the {jobs.total()} jobs take {seconds:.0f} CPU seconds to start, and Snakemake "
        f"{start_of_snakemake(results):.1f} s."
    )


def image_stages(results: Path, files: Sequence[Path], weights: Sequence[Path]) -> Iterator[str]:
    """Detection and each FaceNet, beside their start and their networks' arithmetic."""
    sample = [Image.open(f).convert("RGB") for f in files[:: len(files) // SAMPLED_IMAGES]]
    detector, facenet = Detector(torch.device("cpu")), load_facenet(weights[0])
    each = {
        "detect": _operations(lambda: detector.detect(sample)) / len(sample),
        "embed": _operations(lambda: facenet(torch.zeros(1, 3, 160, 160))),
    }
    rate, start = matrix_rate(), start_of("detect")  # both import facenet-pytorch
    for stage, jobs in (("detect", 1), ("embed", len(weights))):
        arithmetic = jobs * len(files) * each[stage] / rate
        yield (
            f"`{stage}` took {seconds_of(results, stage):.1f} s. Floor: {jobs * start:.1f} s to "
            f"start, and {arithmetic:.1f} s for {each[stage] / 1e9:.2f} GFLOP an image at "
            f"{rate / 1e9:.0f} GFLOP/s."
        )
