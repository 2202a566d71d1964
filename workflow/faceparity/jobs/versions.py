"""A training's files, kept apart by its settings and data.

Snakemake deletes a job's outputs before it reruns it, so those are only links to these.
"""

from pathlib import Path
from typing import Self

from faceparity.files import atomic, remove_partial

TRAIN_AGAIN = "FACEPARITY_TRAIN_AGAIN"
"""Set by `-R train`, in the environment, which also reaches the jobs on a cluster."""
FOLDER = "versions"


class Version:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.weights, self.history = folder / "weights.safetensors", folder / "history.parquet"
        self.checkpoint, self.scratch = folder / "checkpoint.resume", folder / "samples.npy"
        self.finished = folder / "finished"
        """Holds the digest of the code that finished the training."""

    @classmethod
    def of(cls, weights: Path, digest: str) -> Self:
        return cls(weights.parent / FOLDER / digest)

    def finish(self, code: str) -> None:
        with atomic(self.finished) as scratch:
            scratch.write_text(code, encoding="utf-8")
        remove_partial(self.finished)
        for file in (self.weights, self.history, self.checkpoint, self.scratch):
            remove_partial(file)
        self.checkpoint.unlink(missing_ok=True)
        self.scratch.unlink(missing_ok=True)
