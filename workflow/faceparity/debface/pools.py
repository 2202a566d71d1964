"""Who is trained on and who is tested: labelled images of several data sets, and their features."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import pandas as pd

from faceparity.arrays import Floats, Ints
from faceparity.config.schema import Training
from faceparity.data.benchmarks import given_labels
from faceparity.data.dataset import Embeddings
from faceparity.errors import FaceparityError
from faceparity.storage import read_notes, read_table, write_table

BY_MODEL = ":model-labelled"
"""Added to an attribute's name for the column that marks the labels that a model gave."""
PER_PERSON = ("gender", "race")
ERASED = "erased"
"""The role of BaseFace after erasure."""
ERASURE_IMAGES = 100_000
"""Plenty for a covariance, and few enough to hold in double precision."""
Shards = Mapping[str, Sequence[Path]]
"""Files of embeddings: one model's by data set, or the labellers' logits by attribute."""


class Transformer(Protocol):
    def transform(self, embeddings: Floats) -> Floats: ...


FitErasure = Callable[[Floats, Sequence[Ints], Ints], Transformer]
"""Takes embeddings, each attribute's groups and the people, and raises if it cannot be fitted."""


def label_images(
    dataset: str, images: pd.DataFrame, attributes: Sequence[str], logits: Shards
) -> pd.DataFrame:
    """A data set's images, with a `person` that is unique across data sets and their labels.

    A label that the data set does not give comes from the `logits` of that attribute's labeller.
    """
    table = images[["image", "identity"]].astype("str").assign(dataset=dataset)
    table["person"] = f"{dataset}/" + table.identity
    for attribute in attributes:
        labels = given_labels(images, attribute)
        table[attribute] = labels
        if attribute in logits:
            table[attribute] = labels.fillna(_predict(logits[attribute], table.image, attribute))
        table[attribute + BY_MODEL] = labels.isna() & table[attribute].notna()
    return table


def model_labelled(images: pd.DataFrame, attributes: Sequence[str]) -> list[str]:
    return [attribute for attribute in attributes if images[attribute + BY_MODEL].any()]


def _predict(shards: Sequence[Path], names: pd.Series, attribute: str) -> pd.Series:
    """Each image's class by a model's logits; missing where there was no face."""
    start = 0
    for name, classes in read_notes(shards[0])["architecture"]["classes"].items():
        if name == attribute:
            logits = Embeddings.load(shards, names).vectors
            codes = logits[:, start : start + len(classes)].argmax(axis=1)
            return pd.Series(np.array(classes)[codes], names.index, "str").where(logits.any(axis=1))
        start += len(classes)
    raise FaceparityError(
        f"The model behind {shards[0]} does not classify {attribute}. Name one that does."
    )


@dataclass(frozen=True)
class TrainingRecord:
    """What a finished training says of itself."""

    history: pd.DataFrame
    classes: pd.DataFrame
    """For a classifier, each `class`'s images in `training` and `testing`, and those `right`."""
    device: str
    images: int
    lost_images: int
    model_labelled: list[str]
    # The first release did not note these two.
    datasets: list[str] = field(default_factory=list)
    held_out: list[str] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return int(self.history.step.iloc[-1])

    def save(self, path: Path, settings: Training, seed: int) -> None:
        notes = vars(self) | {"classes": self.classes.to_dict("records")}
        write_table(path, notes.pop("history"), settings.model_dump() | {"seed": seed}, **notes)

    @classmethod
    def load(cls, path: Path) -> Self:
        notes = read_notes(path)
        return cls(read_table(path), pd.DataFrame(notes.pop("classes")), **notes)


@dataclass(frozen=True)
class Pool:
    """Images of several data sets in one table, and the files of each role's embeddings of them."""

    images: pd.DataFrame
    shards: Mapping[str, Shards]
    repeated_people: int = 0
    """How many were left out because an earlier data set has them."""

    def _by_dataset(self, role: str) -> Iterator[tuple[Sequence[Path], pd.Series]]:
        for dataset, names in self.images.groupby("dataset", sort=False).image:
            yield self.shards[role][str(dataset)], names

    def vectors(self, role: str) -> Floats:
        """One model's embeddings, with a row of zeros for an image without a face."""
        return np.concatenate([Embeddings.load(*part).vectors for part in self._by_dataset(role)])

    def features(self, erasure: Transformer | None) -> Iterator[tuple[str, Floats]]:
        """Each role's embeddings in turn, and then BaseFace's after the erasure."""
        for role in self.shards:
            yield role, self.vectors(role)
        if erasure and "baseface" in self.shards:
            vectors = self.vectors("baseface")
            usable = np.flatnonzero(vectors.any(axis=1))  # a lost image keeps its zeros
            for rows in np.split(usable, range(ERASURE_IMAGES, len(usable), ERASURE_IMAGES)):
                vectors[rows] = erasure.transform(vectors[rows])
            yield ERASED, vectors

    def blocks(self, role: str) -> Iterator[tuple[str, Floats]]:
        """The named blocks of one model's whole features."""
        shards, _ = next(self._by_dataset(role))
        names = read_notes(shards[0])["architecture"]["blocks"]
        return zip(names, np.split(self.vectors(role), len(names), axis=1), strict=True)

    def estimates(self, role: str, attribute: str) -> pd.Series:
        """Each image's class by one model's logits."""
        return pd.concat(_predict(*part, attribute) for part in self._by_dataset(role))


def comparable_names(identity: pd.Series) -> pd.Series:
    """A person's name without case or punctuation. An id with a digit means nothing elsewhere."""
    names = identity.str.casefold().str.replace(r"[\s_.'-]", "", regex=True)
    return names.where(~names.str.contains(r"\d", na=True))


def pool_datasets(
    tables: Mapping[str, pd.DataFrame], limits: Mapping[str, int], seed: int
) -> tuple[pd.DataFrame, int]:
    """Labelled data sets as one, and how many people were left out as an earlier one has them.

    `limits` cap a data set's people. A person's gender and race go by majority.
    """
    parts = []
    seen: set[str] = set()
    repeated = 0
    for dataset, table in tables.items():
        names = comparable_names(table.identity)
        repeated += names[names.isin(seen)].nunique()
        table = table[~names.isin(seen)]
        if dataset in limits:
            people = table.identity.dropna().unique().tolist()
            chosen = np.random.default_rng(seed).permutation(people)[: limits[dataset]]
            table = table[table.identity.isin(chosen)]
        seen |= set(names[table.index].dropna())
        parts.append(table)
    pool = pd.concat(parts, ignore_index=True)
    for attribute in pool.columns.intersection(PER_PERSON):
        votes = pool.groupby(["person", attribute]).size()
        ranked = votes.sort_values(ascending=False, kind="stable").reset_index()
        majority = ranked.drop_duplicates("person").set_index("person")[attribute]
        pool[attribute] = pool.person.map(majority).astype("str").fillna(pool[attribute])
    return pool, repeated


@dataclass(frozen=True)
class ErasureSummary:
    """What BaseFace's erasure was fitted on. Without `attributes` there is none."""

    problem: str = ""
    """Why one that was asked for is left out."""
    attributes: Sequence[str] = ()
    datasets: Sequence[str] = ()
    images: int = 0
    people: int = 0


@dataclass(frozen=True)
class StudyData:
    """The files that a study is measured from."""

    attributes: Sequence[str]
    seed: int
    images: Mapping[str, Path]
    """Each data set's image table."""
    parts: Mapping[str, Mapping[str, Shards]]
    """By part of the study and by role, the model's outputs."""
    logits: Mapping[str, Shards] = field(default_factory=dict)
    """By data set, its labellers' logits."""
    benchmarks: Mapping[str, Path] = field(default_factory=dict)
    """The pair table of each part that is a benchmark."""
    people_limit: Mapping[str, int] = field(default_factory=dict)
    trained_on: Sequence[str] = ()
    """The compared models' training sets."""
    split: Sequence[str] = ()
    """The data sets of which only the people held out of training are tested."""
    histories: Sequence[Path] = ()
    """Those of the compared models, which say who was held out."""

    def datasets(self, part: str) -> list[str]:
        return list(next(iter(self.parts[part].values())))

    @cached_property
    def held_out(self) -> set[str]:
        """The people of the split data sets whom no compared model was trained on."""
        records = [TrainingRecord.load(path) for path in self.histories]
        people = set()
        for dataset in self.split:
            each = [set(record.held_out) for record in records if dataset in record.datasets]
            unseen = {p for p in set.intersection(*each or [set()]) if p.startswith(f"{dataset}/")}
            if len(unseen) < 2:
                raise FaceparityError(
                    f"Fewer than two people of {dataset} are held out of every training. Raise "
                    "`holdout`."
                )
            people |= unseen
        return people

    def _labelled(self, part: str) -> Iterator[tuple[str, pd.DataFrame]]:
        for dataset in self.datasets(part):
            logits = {} if part == "probes" else self.logits.get(dataset, {})
            images = read_table(self.images[dataset])
            yield dataset, label_images(dataset, images, self.attributes, logits)

    @cached_property
    def pools(self) -> dict[str, Pool]:
        """The images of each part that pools its data sets. Probes get no model's labels."""
        return {p: self._pool(p) for p in ("test", "probes", "estimation") if p in self.parts}

    def _pool(self, part: str) -> Pool:
        tables = {
            dataset: table[table.person.isin(self.held_out)] if dataset in self.split else table
            for dataset, table in self._labelled(part)
        }
        images, repeated = pool_datasets(tables, self.people_limit, self.seed)
        return Pool(images, self.parts[part], repeated)

    def identities(self, dataset: str) -> pd.Series:
        return read_table(self.images[dataset], ["identity"]).identity.astype("str")

    def _untested(self) -> pd.DataFrame:
        """The erasure's images, without anybody who is held out, or tested in any data set."""
        images = pd.concat(dict(self._labelled("erasure")).values(), ignore_index=True)
        tested = pd.concat(self.pools[p].images for p in ("test", "probes") if p in self.parts)
        benchmarks = [self.datasets(name)[0] for name in self.benchmarks]
        names = comparable_names(pd.concat([tested.identity, *map(self.identities, benchmarks)]))
        is_tested = _people(images).isin([*_people(tested), *self.held_out])
        return images[~is_tested & ~comparable_names(images.identity).isin(names.dropna())]

    def erasure(self, fit: FitErasure) -> tuple[Transformer | None, ErasureSummary]:
        """BaseFace's erasure. Where none can be fitted, the study goes on without it."""
        if "erasure" not in self.parts:
            return None, ErasureSummary()
        images = self._untested()
        if images.empty:
            return _left_out("all the people of its data sets are tested")
        images = images.sample(min(len(images), ERASURE_IMAGES), random_state=self.seed)
        images = images.sort_index()
        vectors = Pool(images, self.parts["erasure"]).vectors("baseface")
        usable = vectors.any(axis=1)
        images = images[usable]
        attributes = [name for name in self.attributes if images[name].nunique() > 1]
        person, people = _people(images).factorize()
        try:
            erasure = fit(vectors[usable], [images[a].factorize()[0] for a in attributes], person)
        except FaceparityError as reason:
            return _left_out(str(reason))
        datasets = self.datasets("erasure")
        return erasure, ErasureSummary("", attributes, datasets, len(images), len(people))


def _people(images: pd.DataFrame) -> pd.Series:
    """Each image's person. An image of nobody known is its own."""
    return images.person.fillna(images.dataset + "/" + images.image)


def _left_out(problem: str) -> tuple[None, ErasureSummary]:
    logging.warning("BaseFace with erasure is left out: %s.", problem)
    return None, ErasureSummary(problem)
