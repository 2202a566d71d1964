"""What was measured of one model on one data set, before anything is judged."""

from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from faceparity.config.studies import Fit, Run

Unit = Literal["people", "images", "pairs"]
"""What makes pairs depend on each other, as far as the data tells."""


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
class NotCounted:
    """The rows that add no evidence."""

    self_pairs: int = 0
    repeats: int = 0
    other_labels: int = 0
    """The repeats whose label differs from their first row's."""
    other_scores: int = 0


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
    unknown: dict[str, float]
    """By attribute, the share of people who have no group."""
    warnings: list[str]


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
    metrics: pd.DataFrame
    thresholds: pd.DataFrame
    seconds: float
    """To cross-validate and evaluate it, without its clustering."""


@dataclass(frozen=True)
class Measures:
    """One run's tables, with neither `dataset` nor `model` among their columns."""

    run: Run
    account: Account
    origin: Origin
    methods: list[MethodResult]
    alarm: str
    """Why the model seems unable to tell people apart, or ""."""
    losses: pd.DataFrame
    groups: pd.DataFrame
    fairness: pd.DataFrame
    gains: pd.DataFrame
    curves: pd.DataFrame
    suspects: pd.DataFrame
    without: pd.DataFrame
    cross_groups: pd.DataFrame
    one_threshold: pd.DataFrame
    equal_error: pd.DataFrame
    identification: pd.DataFrame
    quality: pd.DataFrame
