"""The one training loop. Every random choice follows from the seed and the step, so on a CPU a
resumed run is the same as an uninterrupted one."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.utils.data import DataLoader, Dataset

from faceparity.arrays import Ints
from faceparity.errors import FaceparityError
from faceparity.progress import Progress
from faceparity.training.checkpoint import restore_checkpoint, save_checkpoint
from faceparity.training.samples import Samples

LOG_EVERY = 50
CHECKPOINT_SECONDS = 300.0
MOMENTUM = 0.9


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    learning_rate: float
    seed: int
    rate_drops: Sequence[int] | Literal["cosine"] = ()
    weight_decay: float = 0
    optimiser: Literal["sgd", "adam"] = "sgd"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    steps: int | None = None
    """The length of the run, instead of `epochs`."""

    def rate(self, epoch: int, share_done: float) -> float:
        if self.rate_drops == "cosine":
            return self.learning_rate * float(1 + np.cos(np.pi * share_done)) / 2
        return self.learning_rate * 0.1 ** sum(epoch >= drop for drop in self.rate_drops)


class _Batches(Dataset[tuple[Tensor, dict[str, Tensor]]]):
    """This process's share of each step's batch."""

    def __init__(self, samples: Samples, schedule: Schedule, rank: int, processes: int) -> None:
        self.samples, self.schedule, self.rank, self.processes = samples, schedule, rank, processes
        self.cached: tuple[int, Ints] | None = None
        self.per_epoch, self.size = self.epoch(0).shape

    def epoch(self, number: int) -> Ints:
        if self.cached is None or self.cached[0] != number:
            random = np.random.default_rng([self.schedule.seed, 0, number])
            self.cached = number, self.samples.order.epoch(self.schedule.batch_size, random)
        return self.cached[1]

    def __getitem__(self, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        epoch, position = divmod(step, self.per_epoch)
        rows = np.array_split(self.epoch(epoch)[position], self.processes)[self.rank]
        random = np.random.default_rng([self.schedule.seed, 1, step, self.rank])
        labels = {name: torch.as_tensor(v[rows]).long() for name, v in self.samples.labels.items()}
        return self.samples.inputs.load(rows, random), labels


def train(
    objective: nn.Module,
    samples: Samples,
    schedule: Schedule,
    device: torch.device,
    *,
    checkpoint: Path | None = None,
    workers: int = 0,
) -> list[dict[str, Any]]:
    """Minimise `objective(inputs, labels)["loss"]`, and return the history of its terms.

    Under torchrun, each batch is divided between the processes.
    """
    parallel = distributed.is_initialized()
    rank, processes = (distributed.get_rank(), distributed.get_world_size()) if parallel else (0, 1)
    objective.to(device).train()
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    optimiser = _optimiser(objective, schedule)
    start, history = restore_checkpoint(checkpoint, objective, optimiser)
    model = nn.parallel.DistributedDataParallel(objective) if parallel else objective

    batches = _Batches(samples, schedule, rank, processes)
    steps = schedule.steps or schedule.epochs * batches.per_epoch
    on_gpu = device.type == "cuda"
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=range(start, steps),
        num_workers=workers,
        pin_memory=on_gpu,
    )
    mixed = schedule.precision == "bfloat16" or (
        schedule.precision == "auto" and on_gpu and torch.cuda.is_bf16_supported(False)
    )
    progress = Progress(steps * batches.size, "images", start * batches.size)
    pending: list[Tensor] = []
    saved = time.monotonic()
    for step, (inputs, labels) in enumerate(loader, start):
        torch.manual_seed(
            int(np.random.default_rng([schedule.seed, 2, step, rank]).integers(2**62))
        )
        rate = schedule.rate(step // batches.per_epoch, step / steps)
        for group in optimiser.param_groups:
            group["lr"] = rate
        on_device = {name: label.to(device, non_blocking=True) for name, label in labels.items()}
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            terms = model(inputs.to(device, non_blocking=True), on_device, step / steps)
        optimiser.zero_grad()
        terms["loss"].backward()
        optimiser.step()

        # Losses stay on the device between log lines, so that a GPU is not kept waiting.
        pending.append(torch.stack([term.detach().float() for term in terms.values()]))
        if step % LOG_EVERY and step + 1 < steps:
            continue
        means = dict(zip(terms, torch.stack(pending).mean(dim=0).tolist(), strict=True))
        if not np.isfinite(means["loss"]):
            raise FaceparityError(f"The loss is not finite at step {step}. Lower `learning_rate`.")
        if rank == 0:
            detail = ", ".join(f"{name} {value:.3g}" for name, value in means.items())
            progress.advance(len(pending) * batches.size, detail)
            history.append(
                {"step": step + 1, "learning_rate": rate, "images_per_second": progress.rate}
                | means
            )
            if checkpoint and time.monotonic() - saved >= CHECKPOINT_SECONDS:
                save_checkpoint(checkpoint, objective, optimiser, step + 1, history)
                saved = time.monotonic()
        pending = []
    objective.eval()
    return history


def _optimiser(objective: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    trainable = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    rate, decay = schedule.learning_rate, schedule.weight_decay
    if schedule.optimiser == "adam":
        return torch.optim.Adam(trainable, rate, weight_decay=decay)
    return torch.optim.SGD(trainable, rate, MOMENTUM, weight_decay=decay)
