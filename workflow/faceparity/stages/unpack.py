import json
from dataclasses import dataclass
from pathlib import Path

from faceparity.data.downloads import unpack_all
from faceparity.files import UNPACKED_FROM, atomic_folder, sha256
from faceparity.stages import Output


@dataclass(frozen=True)
class Settings:
    archives: list[str]
    """Their names below the root."""


def unpack(*, root: Path, downloads: list[Path], settings: Settings, out: Output) -> None:
    files = {name: root / name for name in settings.archives}
    files |= {path.name: path for path in downloads}
    with atomic_folder(out) as folder:
        unpack_all(files, folder)
        hashes = {name: sha256(path) for name, path in files.items()}
        (folder / UNPACKED_FROM).write_text(json.dumps(hashes), encoding="utf-8")
