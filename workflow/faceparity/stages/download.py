from dataclasses import dataclass
from pathlib import Path

from faceparity.data import downloads as fetch
from faceparity.stages import CheckedOutput


@dataclass(frozen=True)
class Settings:
    sha256: str | None


def download(
    *, addresses: list[str], by_hand: Path, settings: Settings, out: CheckedOutput
) -> None:
    fetch.download(addresses, settings.sha256, by_hand, out)
