"""What was measured of one model on one data set, before anything is judged."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Annotated, Literal, Self

import pandas as pd
from pydantic import PlainSerializer, PlainValidator, TypeAdapter

from faceparity.config.studies import Fit, Run
from faceparity.files import atomic_folder
from faceparity.metrics.pairs import NotCounted, Unit
from faceparity.metrics.predictions import FitNotes
from faceparity.metrics.rates import Rate
from faceparity.storage import read_notes, read_table, write_table

FEWEST_PEOPLE = 10
NOTES = "measures.parquet"
StoredTable = Annotated[
    pd.DataFrame,
    PlainValidator(lambda name, info: read_table(info.context / name)),
    PlainSerializer(lambda table, info: info.context(table)),
]
"""A data frame that is saved as a file of its own, with that file's name in the notes."""


def has_enough_people(people: int) -> bool:
    """Whether a group may be passed, failed, named the worst or allowed to set a threshold."""
    return people >= FEWEST_PEOPLE


@dataclass(frozen=True)
class GroupCensus:
    """Who was to be compared in one group, and how much of that failed."""

    attribute: str
    group: str
    people: int
    """Without identities, the most that there can be."""
    failed_comparisons: int
    failed: float
    """The share of comparisons or of acquisitions that failed, whichever is larger."""
    failed_without: dict[str, float]
    """That share without each person or couple who weighs on it."""
    failed_fmr: float
    failed_fnmr: float


@dataclass(frozen=True)
class Account:
    """What became of a data set's pairs under one model."""

    pairs: int
    kept_pairs: int
    drawn: bool
    has_images: bool
    unit: Unit
    attributes: list[str]
    groups: dict[str, int]
    """By attribute, how many groups the tested pairs have."""
    folds: int
    impostor_share: float
    not_counted: NotCounted
    census: list[GroupCensus]
    """First that of all pairs, whose attribute is "" and whose group is `all`."""
    unknown: dict[str, float]
    """By attribute, the share of people who have no group."""
    warnings: list[str]

    @cached_property
    def census_by_group(self) -> dict[tuple[str, str], GroupCensus]:
        return {(row.attribute, row.group): row for row in self.census}

    def is_large(self, attribute: str, group: str, rate: Rate | None = None) -> bool:
        """Whether a group has enough people: behind this rate if it names any, or else in all."""
        if rate is not None and rate.people is not None:
            return has_enough_people(rate.people)
        return has_enough_people(self.census_by_group[attribute, group].people)


@dataclass(frozen=True)
class Origin:
    """The files and devices behind a model's scores."""

    sha256: dict[str, str]
    """Of the data set's files, by name."""
    weights_sha256: str | None = None
    """Or that of the file of embeddings."""
    devices: dict[str, str] = field(default_factory=dict)
    """By step: detection and embedding."""


@dataclass(frozen=True)
class MethodResult:
    """One fit's metrics by fold, and the notes on its making."""

    fit: Fit
    metrics: StoredTable
    thresholds: StoredTable
    notes: FitNotes
    seconds: float
    """To cross-validate and evaluate it, without its clustering."""


@dataclass(frozen=True)
class Pooled:
    """The raw scores of all pairs together."""

    genuine: int
    impostors: int
    auroc: float


@dataclass(frozen=True)
class ImpostorMix:
    """Under one attribute, the shares of the impostor pairs that are in no group."""

    across: float
    unknown: float


@dataclass(frozen=True)
class NearestPoint:
    """The next threshold that exists, where none reaches a target FMR."""

    threshold: float
    fmr: float
    fnmr: float


@dataclass(frozen=True)
class MissedTarget:
    """A method's held-out rate, whose interval does not hold what its threshold was set for."""

    method: str
    rate: Literal["fmr", "fnmr"]
    target: float
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class SavedCalibrator:
    """The calibrator whose decisions are judged in place of the raw scores."""

    method: str
    threshold: float
    target_fmr: float
    file: str
    sha256: str
    fitted_people: int
    """How many of the audited people it was fitted on, as far as it kept their names."""
    warnings: list[str]


@dataclass(frozen=True)
class Measures:
    """One run's tables, with neither `dataset` nor `model` among their columns.

    A run under a further protocol has only the fields that have no default.
    """

    run: Run
    account: Account
    origin: Origin
    methods: list[MethodResult]
    """In the order of the run's fits."""
    losses: StoredTable
    pooled: Pooled
    alarm: str
    """Why the model seems unable to tell people apart, or ""."""

    groups: StoredTable = field(default_factory=pd.DataFrame)
    raw_on_tested: StoredTable = field(default_factory=pd.DataFrame)
    """Where the methods have only some of the pairs: the raw scores' `groups` on those."""
    fairness: StoredTable = field(default_factory=pd.DataFrame)
    gains: StoredTable = field(default_factory=pd.DataFrame)
    curves: StoredTable = field(default_factory=pd.DataFrame)
    suspects: StoredTable = field(default_factory=pd.DataFrame)
    without: StoredTable = field(default_factory=pd.DataFrame)
    cross_groups: StoredTable = field(default_factory=pd.DataFrame)
    one_threshold: StoredTable = field(default_factory=pd.DataFrame)
    equal_error: StoredTable = field(default_factory=pd.DataFrame)
    identification: StoredTable = field(default_factory=pd.DataFrame)
    quality: StoredTable = field(default_factory=pd.DataFrame)

    impostor_mix: dict[str, ImpostorMix] = field(default_factory=dict)
    """By attribute."""
    unreachable: dict[str, NearestPoint] = field(default_factory=dict)
    """By operating point."""
    missed_targets: list[MissedTarget] = field(default_factory=list)
    calibrator: SavedCalibrator | None = None
    not_crossed: list[str] = field(default_factory=list)
    """A sentence for each attribute that `cross_groups` leaves out."""
    not_searched: str = ""
    """Why there is no `identification`, or ""."""

    def save(self, folder: Path) -> None:
        numbers = count()
        with atomic_folder(folder) as scratch:

            def write(table: pd.DataFrame) -> str:
                name = f"{next(numbers)}.parquet"
                write_table(scratch / name, table)
                return name

            notes = TypeAdapter(Measures).dump_python(self, context=write)
            write_table(scratch / NOTES, pd.DataFrame(), **notes)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return TypeAdapter(cls).validate_python(read_notes(folder / NOTES), context=folder)
