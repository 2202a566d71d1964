"""Labelled images of several data sets, their features, and probes of what those hold."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, Ints, slices
from faceparity.calibration.erasure import Erasure
from faceparity.config.schema import Training
from faceparity.data.benchmarks import given_labels
from faceparity.data.dataset import Embeddings
from faceparity.data.splits import folds_of_people, person_codes
from faceparity.errors import FaceparityError
from faceparity.storage import read_notes, read_table, write_table

BY_MODEL = ":model-labelled"
"""Added to an attribute's name for the column that marks the labels that a model gave."""
ERASED = "erased"
"""The role of BaseFace after erasure."""
ERASURE_IMAGES = 100_000
"""Plenty for a covariance, and few enough to hold in double precision."""
TESTED_SHARE = 0.2
PROBES = ("mlp", "linear")
HIDDEN_UNITS = 256
MIN_IMAGES = 20
Shards = Mapping[str, Sequence[Path]]
"""Files of embeddings: one model's by data set, or the labellers' logits by attribute."""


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
    problem = f"The model behind {shards[0]} does not classify {attribute}"
    raise FaceparityError(f"{problem}. Name one that does.")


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

    def features(self, erasure: Erasure | None) -> Iterator[tuple[str, Floats]]:
        """Each role's embeddings in turn, and then BaseFace's after the erasure."""
        for role in self.shards:
            yield role, self.vectors(role)
        if erasure and "baseface" in self.shards:
            vectors = self.vectors("baseface")
            usable = np.flatnonzero(vectors.any(axis=1))  # a lost image keeps its zeros
            for part in slices(len(usable), ERASURE_IMAGES):
                vectors[usable[part]] = erasure.transform(vectors[usable[part]])
            yield ERASED, vectors

    def blocks(self, role: str) -> Iterator[tuple[str, Floats]]:
        """The named blocks of one model's whole features."""
        shards, _ = next(self._by_dataset(role))
        names = ["identity"]
        if role != "baseface":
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
    for attribute in pool.columns.intersection(["gender", "race"]):
        votes = pool.groupby(["person", attribute]).size()
        ranked = votes.sort_values(ascending=False, kind="stable").reset_index()
        majority = ranked.drop_duplicates("person").set_index("person")[attribute]
        pool[attribute] = pool.person.map(majority).astype("str").fillna(pool[attribute])
    return pool, repeated


class ProbeScore(NamedTuple):
    """How well one probe guesses an attribute, beside guesses that use no features."""

    probe: str
    accuracy: float
    balanced: float
    majority: float
    chance: float
    images: int
    balanced_se: float


def probe_models(
    pool: Pool, erasure: Erasure | None, attributes: Sequence[str], folds: int, seed: int
) -> pd.DataFrame:
    """Fresh classifiers' scores for each attribute, on each model's identity features.

    A model's own classifiers can be at chance on features that still hold the attribute in full.
    """
    person = pool.images.person
    tests = folds_of_people(person, TESTED_SHARE, folds, seed)
    rows = []
    for role, features in pool.features(erasure):
        for attribute in attributes:
            labels = pool.images[attribute].where(features.any(axis=1))
            scores = probe(features, labels, person, tests, seed)
            rows += [(role, attribute, *score) for score in scores]
    return pd.DataFrame(rows, columns=["model", "attribute", *ProbeScore._fields])


def probe(
    features: Floats, labels: pd.Series, person: pd.Series, tests: Sequence[Bools], seed: int
) -> Iterator[ProbeScore]:
    """The accuracy in percent of a two-layer and of a linear probe on people they never saw.

    Each of `tests` is predicted by probes that are fitted on all the other images.
    """
    from sklearn.preprocessing import StandardScaler  # slow to import

    codes = labels.factorize(sort=True)[0]
    guesses = {name: np.full(len(codes), -1) for name in (*PROBES, "majority")}
    for test in tests:
        fitted, tested = ~test & (codes >= 0), test & (codes >= 0)
        if fitted.sum() < MIN_IMAGES or not tested.any() or labels[fitted].nunique() < 2:
            continue
        guesses["majority"][tested] = np.bincount(codes[fitted]).argmax()
        scaler = StandardScaler().fit(features[fitted])
        for name in PROBES:
            classifier = _fit_probe(name, scaler.transform(features[fitted]), codes[fitted], seed)
            guesses[name][tested] = classifier.predict(scaler.transform(features[tested]))
    tested = guesses["majority"] >= 0
    if not tested.any():
        return
    truth, people = codes[tested], person_codes(person)[tested]
    for name in PROBES:
        right = pd.Series(guesses[name][tested] == truth, dtype=float)
        classes = right.groupby(truth)
        # A person's images are right or wrong together, so the error is summed by person.
        pulls = (right - classes.transform("mean")) / classes.transform("size") / classes.ngroups
        yield ProbeScore(
            name,
            accuracy=100 * right.mean(),
            balanced=100 * classes.mean().mean(),
            majority=100 * np.mean(guesses["majority"][tested] == truth),
            chance=100 / classes.ngroups,
            images=len(truth),
            balanced_se=100 * float(np.linalg.norm(pulls.groupby(people).sum())),
        )


def _fit_probe(name: str, features: Floats, codes: Ints, seed: int) -> Any:
    from sklearn import exceptions, linear_model, neural_network, utils

    classifier = linear_model.LogisticRegression(max_iter=1000)
    if name == "mlp":
        counts = np.bincount(codes)
        # Early stopping splits by class, which needs a few images of each.
        can_stop = bool(counts[counts > 0].min() >= 2 and len(codes) >= 10 * len(counts))
        classifier = neural_network.MLPClassifier(
            (HIDDEN_UNITS,), early_stopping=can_stop, n_iter_no_change=20, random_state=seed
        )
    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
        # Unweighted, a probe gives up on a small class, however well the features tell it apart.
        return classifier.fit(features, codes, utils.compute_sample_weight("balanced", codes))
