"""What an archive holds itself comes before what lies in the archives inside it."""

from collections.abc import Sequence

from faceparity.store.files import ARCHIVES


def outermost(names: Sequence[str]) -> list[str]:
    """The paths that lie inside the fewest inner archives, whose folders keep their names."""
    depths = []
    for name in names:
        lower = name.lower()
        depths.append(sum(lower.count(ending + "/") for ending in ARCHIVES))
    least = min(depths, default=0)
    return [name for name, depth in zip(names, depths, strict=True) if depth == least]
