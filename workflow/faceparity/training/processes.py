"""Training on several GPUs, as one process each."""

import json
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


def is_worker() -> bool:
    return "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ


def launch(processes: int, threads: int) -> None:
    """Run this process's own stage again under torchrun."""
    with tempfile.TemporaryDirectory() as folder:
        # In a file, since torchrun takes some of a stage's flags for its own.
        file = Path(folder, "arguments.json")
        arguments = [*sys.argv[2:], f"--threads={max(1, threads // processes)}"]
        file.write_text(json.dumps(arguments), encoding="utf-8")
        torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        stage = [f"--nproc-per-node={processes}", "-m", "faceparity", "stage", f"@{file}"]
        if subprocess.run([sys.executable, *torchrun, *stage], check=False).returncode:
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
