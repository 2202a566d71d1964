"""One job at a time on each GPU, across all the runs on a machine."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from faceparity.errors import FaceparityError
from faceparity.progress import NOTICE
from faceparity.training.processes import is_worker

SECONDS_BETWEEN_TRIES = 0.5
VISIBLE = "CUDA_VISIBLE_DEVICES"

log = logging.getLogger(__name__)


@contextmanager
def take_cards(cards: Sequence[str], count: int, folder: Path) -> Iterator[list[int]]:
    """Wait until `count` of these cards are free, and yield their places.

    It takes all or none, so two jobs cannot block each other. A lock ends with its process.
    """
    locks = [FileLock(folder / f"faceparity-gpu-{card}.lock", 0, mode=0o666) for card in cards]
    has_waited = False
    while True:
        with ExitStack() as held:
            taken: list[int] = []
            for place, lock in enumerate(locks):
                with suppress(Timeout):
                    held.enter_context(lock)
                    taken.append(place)
                if len(taken) == count:
                    yield taken
                    return
        if not has_waited:
            log.log(NOTICE, "Waiting for a free GPU")
        has_waited = True
        time.sleep(SECONDS_BETWEEN_TRIES)


@contextmanager
def own_cards(count: int) -> Iterator[None]:
    """Make one free card torch's current one, or several the only ones that the processes which
    this one starts can see. Those take none themselves."""
    if not torch.cuda.is_available() or (count > 1 and is_worker()):
        yield
        return
    # Numbers will not do: a cluster shows each job its own card as number 0.
    cards = [
        str(torch.cuda.get_device_properties(n).uuid) for n in range(torch.cuda.device_count())
    ]
    if count > len(cards):
        raise FaceparityError(f"`processes` is {count}, but there are {len(cards)} GPUs. Lower it.")
    with take_cards(cards, count, Path(tempfile.gettempdir())) as places:
        if count == 1:
            torch.cuda.set_device(places[0])
        else:
            visible = os.environ.get(VISIBLE, ",".join(map(str, range(len(cards))))).split(",")
            os.environ[VISIBLE] = ",".join(visible[place] for place in places)
        try:
            yield
        finally:
            torch.cuda.empty_cache()
