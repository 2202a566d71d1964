import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from faceparity.arrays import Floats
from faceparity.calibration.erasure import Erasure
from faceparity.calibration.method import NotApplicable
from faceparity.debface.pools import (
    Shards,
    comparable_names,
    people_of,
    pool_vectors,
    sets_of_shards,
)
from faceparity.stages import Output
from faceparity.storage import read_arrow, read_notes, read_table, write_table

MAX_IMAGES = 100_000
"""Plenty for a covariance, and few enough to hold in double precision."""


@dataclass(frozen=True)
class Settings:
    datasets: list[str]
    attributes: list[str]
    seed: int


def fit_erasure(
    *,
    labels: list[Path],
    embeddings: list[Path],
    pools: list[Path],
    benchmarks: list[Path],
    settings: Settings,
    out: Output,
) -> None:
    """Where no erasure can be fitted, the notes say why and the study goes on without it."""
    tables = dict(zip(settings.datasets, map(read_table, labels), strict=True))
    images = pd.concat([t.assign(dataset=name) for name, t in tables.items()], ignore_index=True)
    images = _untested(images, pools, benchmarks)
    images = images.sample(min(len(images), MAX_IMAGES), random_state=settings.seed).sort_index()
    try:
        if images.empty:
            raise NotApplicable("all the people of its data sets are tested")
        vectors = pool_vectors(images, dict(zip(tables, sets_of_shards(embeddings), strict=True)))
        found = vectors.any(axis=1)
        images, vectors = images[found], vectors[found]
        erased = [a for a in settings.attributes if images[a].nunique() > 1]
        people, names = _people(images).factorize()
        erasure = Erasure.fit(vectors, [images[a].factorize()[0] for a in erased], people)
    except NotApplicable as reason:
        logging.warning("BaseFace with erasure is left out: %s.", reason)
        write_table(out, pd.DataFrame({"mean": []}), problem=str(reason))
        return
    arrays = {name: [np.asarray(array).tolist()] for name, array in asdict(erasure).items()}
    write_table(
        out,
        pa.table(arrays),
        problem="",
        attributes=erased,
        datasets=settings.datasets,
        images=len(images),
        people=len(names),
    )


def _people(images: pd.DataFrame) -> pd.Series:
    return people_of(images).fillna(images.dataset + "/" + images.image)


def _untested(images: pd.DataFrame, pools: list[Path], benchmarks: list[Path]) -> pd.DataFrame:
    """Without anybody who is tested or held out, here or under that name in another data set."""
    tested = pd.concat(map(read_table, pools))
    held_out = read_notes(pools[0])["held_out"]
    people = [*_people(tested), *(f"{d}/{name}" for d in held_out for name in held_out[d])]
    others = [read_table(path, ["identity"]).identity.astype("str") for path in benchmarks]
    names = comparable_names(pd.concat([tested.identity, *others])).dropna()
    return images[~_people(images).isin(people) & ~comparable_names(images.identity).isin(names)]


def with_erased(
    roles: Iterable[str], features_of: Callable[[str], Floats], erasure: Path | None
) -> Iterator[tuple[str, Floats]]:
    """Each role's features, and then as `erased` BaseFace's after the erasure, if there is one."""
    for role in roles:
        yield role, features_of(role)
    if erasure and not read_notes(erasure)["problem"]:
        (stored,) = read_arrow(erasure).to_pylist()
        arrays: dict[str, Any] = {name: np.array(values) for name, values in stored.items()}
        fitted, vectors = Erasure(**arrays), features_of("baseface")
        found = np.flatnonzero(vectors.any(axis=1))  # a lost image keeps its zeros
        for rows in np.split(found, range(MAX_IMAGES, len(found), MAX_IMAGES)):
            vectors[rows] = fitted.transform(vectors[rows])
        yield "erased", vectors


def identity_features(
    pool: pd.DataFrame, shards: dict[str, Shards], erasure: Path | None
) -> Iterator[tuple[str, Floats]]:
    return with_erased(shards, lambda role: pool_vectors(pool, shards[role]), erasure)
