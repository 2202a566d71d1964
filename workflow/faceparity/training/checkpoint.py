"""The state from which a killed training resumes."""

import logging
from pathlib import Path
from typing import Any

from torch import nn
from torch.optim import Optimizer

from faceparity.models.weights import load_tensors, save_tensors
from faceparity.progress import NOTICE

History = list[dict[str, Any]]
log = logging.getLogger(__name__)


def save_checkpoint(
    path: Path, objective: nn.Module, optimiser: Optimizer, step: int, history: History
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in objective.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": tensor for name, tensor in state.items()}
    save_tensors(path, tensors, step=step, history=history)


def restore_checkpoint(
    path: Path | None, objective: nn.Module, optimiser: Optimizer
) -> tuple[int, History]:
    """The next step and the history so far: 0 and nothing if there is no checkpoint."""
    if path is None or not path.exists():
        return 0, []
    tensors, about = load_tensors(path)
    parts: dict[str, dict[str, Any]] = {}
    for key, tensor in tensors.items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = tensor
    objective.load_state_dict(parts.pop("model"))
    state = {int(index): values for index, values in parts.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    log.log(NOTICE, "Resuming at step %d", about["step"])
    return about["step"], about["history"]
