"""Training on several GPUs, as one process each."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import distributed

from faceparity.errors import FaceparityError
from faceparity.models.device import choose_device
from faceparity.store.job import Job


def is_worker() -> bool:
    return "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ


def launch(job: Job, processes: int) -> None:
    """Run the job's `train` stage again under torchrun."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "job.json")).write_text(job.to_json(), encoding="utf-8")
        torchrun = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
        ]
        stage = ["-m", "faceparity", "stage", "train", f"--job={file}", f"--device={job.device}"]
        threads = f"--threads={max(1, job.threads // processes)}"
        if subprocess.run(
            [*torchrun, f"--nproc-per-node={processes}", *stage, threads], check=False
        ).returncode:
            raise FaceparityError("A training process failed, for the reason printed above.")


@contextmanager
def joined(wanted: str) -> Iterator[tuple[torch.device, bool]]:
    """This process's device, and whether it is the one that writes the results."""
    if not is_worker():
        yield choose_device(wanted), True
        return
    device = choose_device(wanted)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device, distributed.get_rank() == 0
    finally:
        distributed.destroy_process_group()
