from pathlib import Path

from faceparity.files import copy


def publish(*, sources: list[Path], outdated: list[Path], out_files: list[Path]) -> None:
    """The sources are one file for each output, or folders that hold files of their names."""
    for path in outdated:
        path.unlink(missing_ok=True)
    if sources[0].is_dir():
        offered = {file.name: file for folder in sources for file in folder.rglob("*")}
        sources = [offered[target.name] for target in out_files]
    for source, target in zip(sources, out_files, strict=True):
        copy(source, target)
