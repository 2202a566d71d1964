"""A set of drawn people, and pairs among them."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from faceparity.datasets.drawn.faces import GROUPS, STYLES, Person, draw_face, new_person
from faceparity.errors import FaceparityError

Shot = tuple[int, int]
"""A person, and which of their images."""
Pair = tuple[Shot, Shot]


class Crowd:
    def __init__(self, people: int, images: int, shares: Sequence[float], seed: list[int]) -> None:
        self.random = np.random.default_rng(seed)
        self.images = images
        edges = np.round(np.cumsum([0, *shares]) / sum(shares) * people).astype(int)
        self.people: list[Person] = [
            new_person(group, index % len(STYLES), self.random)
            for group in range(len(GROUPS))
            for index in range(edges[group], edges[group + 1])
        ]

    def shots(self) -> list[Shot]:
        return [(person, n) for person in range(len(self.people)) for n in range(self.images)]

    def age(self, shot: Shot) -> int:
        return self.people[shot[0]].age + shot[1] % 10

    def save(self, shot: Shot, path: Path, size: tuple[int, int] = (108, 124)) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        face = draw_face(self.people[shot[0]], self.age(shot), size, self.random)
        face.save(path, "JPEG", quality=90)

    def members(self, group: int) -> list[int]:
        return [index for index, person in enumerate(self.people) if person.group == group]

    def split(self, members: Sequence[int], parts: int) -> list[list[int]]:
        """Equal parts that share no person."""
        size = len(members) // parts
        if size < 2:
            raise FaceparityError(
                f"{len(self.people)} drawn people are too few for this format's folds. Draw more."
            )
        return [list(members[part * size : (part + 1) * size]) for part in range(parts)]

    def genuine(self, members: Sequence[int]) -> list[Pair]:
        shots = list(combinations(range(self.images), 2))
        return [((person, a), (person, b)) for person in members for a, b in shots]

    def impostors(self, members: Sequence[int], count: int) -> list[Pair]:
        """Distinct pairs, at most as many as there are."""
        shots = [(person, n) for person in members for n in range(self.images)]
        pairs = [(a, b) for a, b in combinations(shots, 2) if a[0] != b[0]]
        return [pairs[index] for index in self.random.permutation(len(pairs))[:count]]
