"""Checksums beside the cached results whose formats have none, such as CSV files and figures."""

import json
from pathlib import Path

from faceparity.errors import FaceparityError
from faceparity.store.atomic import atomic, sha256


def seal_of(output: Path) -> Path:
    return output.with_name(f"{output.name}.seal")


def seal(output: Path) -> None:
    """Record the hash of a file, or of each file in a folder."""
    files = [path for path in output.rglob("*") if path.is_file()] if output.is_dir() else [output]
    hashes = {path.relative_to(output).as_posix(): sha256(path) for path in files}
    with atomic(seal_of(output)) as scratch:
        scratch.write_text(json.dumps(hashes), encoding="utf-8")


def check_seal(output: Path) -> None:
    """A file without a seal passes."""
    if not seal_of(output).exists():
        return
    try:
        for name, expected in json.loads(seal_of(output).read_bytes()).items():
            if sha256(output / name) != expected:
                raise ValueError(f"{(output / name).name} has changed")
    except (FileNotFoundError, ValueError) as error:
        raise FaceparityError(
            f"The cached result {output} is damaged ({error}). Delete it and run again."
        ) from error
