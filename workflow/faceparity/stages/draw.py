from dataclasses import dataclass

from faceparity.data.drawn import LAYOUTS, Crowd
from faceparity.files import atomic_folder
from faceparity.stages import Output


@dataclass(frozen=True)
class Settings:
    format: str
    seed: list[int]
    people: int
    images: int
    shares: list[float]


def draw(*, settings: Settings, out: Output) -> None:
    crowd = Crowd(settings.people, settings.images, settings.shares, settings.seed)
    with atomic_folder(out) as folder:
        LAYOUTS[settings.format](crowd, folder)
