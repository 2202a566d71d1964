"""What a benchmark reports."""

from dataclasses import dataclass

import numpy as np

from benchmarks.processes import Cost
from faceparity.arrays import unit_length


@dataclass(frozen=True)
class Timing:
    work: str
    ours: Cost
    reference: Cost | None = None

    def __str__(self) -> str:
        ratio = ""
        if self.reference:
            gain = self.reference.seconds / self.ours.seconds
            ratio = f"{1 / gain:.1f} times as long" if gain < 1 else f"{gain:.1f} times faster"
        return f"| {self.work} | {self.ours} | {self.reference or ''} | {ratio} |"


@dataclass(frozen=True)
class Check:
    """A failed check fails the benchmark. A slow timing does not."""

    what: str
    found: float
    limit: float

    @property
    def holds(self) -> bool:
        return bool(self.found <= self.limit)

    def __str__(self) -> str:
        outcome = "ok" if self.holds else "FAILED"
        return f"{outcome:8}{self.what}: {self.found:.2g} (limit {self.limit:g})"


def cosine_gap(ours: np.ndarray, theirs: np.ndarray) -> float:
    """1 - the lowest cosine between corresponding rows."""
    return float(1 - np.vecdot(unit_length(ours), unit_length(theirs)).min())


Finding = Timing | Check | str
HEADER = "| Work | faceparity | Reference | Ratio |\n|---|---|---|---|"
