"""The jobs of a DebFace study. `EmbeddingTable.among` finds a table's shards in their inputs."""

from collections.abc import Sequence
from pathlib import Path

from faceparity.jobs.debface_study import Part


def compare(
    *, images: list[Path], embeddings: Sequence[Path], parts: dict[str, Part], comparison: Path
) -> None:
    """What `probe` and `decode` take of it must be the same bytes for the same numbers, or they
    would not find their work done."""
    raise NotImplementedError
