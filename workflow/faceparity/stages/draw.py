from dataclasses import dataclass

from faceparity.datasets.drawn.crowd import Crowd
from faceparity.datasets.drawn.layouts import LAYOUTS
from faceparity.stages import Output
from faceparity.store.atomic import atomic_folder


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
