"""What was measured of one model on one data set, before anything is judged."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import IO, Annotated, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import PlainSerializer, PlainValidator, TypeAdapter

from faceparity import storage
from faceparity.auditing.accounting import Account
from faceparity.auditing.lookalikes import COLUMNS as MEMBER_COLUMNS
from faceparity.auditing.options import Option
from faceparity.config.studies import Fit, Run
from faceparity.metrics.pairs import RateName
from faceparity.metrics.predictions import FitNotes, Prediction, Predictions, Variant
from faceparity.metrics.rates import Rate

RAW, AUTO = "baseline", "auto"
SHIPPED = "calibrator"
"""A saved calibrator as a method, and its saved threshold as an operating point."""
RATE_COLUMNS = {"fmr": ("impostors", "false_matches"), "fnmr": ("genuine", "false_non_matches")}
SEARCH_COUNTS = {
    "fpir": ("unenrolled_searches", "false_alarms"),
    "fnir": ("enrolled_searches", "misses"),
}
PEOPLE_COLUMNS = ["fmr_people", "fnmr_people"]
PAIR_COLUMNS = dict.fromkeys(["error", "image1", "image2", "id1", "id2"], "str") | {"score": float}
PROBLEM_COLUMNS = {"image": "str", "problem": "str"}
Record = dict[str, Any]
"""A row of a table, by column."""
NOTES_FILE, PREDICTIONS_FILE = "measures.parquet", "predictions.parquet"
EVERY_PAIR_FILE = "every-pair.parquet"
"""These are in the folder of a run's measures."""
RUN_AND_METHOD = ["dataset", "model", "method"]
# Text is handed to the writer as codes, which is three times quicker. It is read back as text.
PREDICTIONS = pa.schema(
    dict.fromkeys(RUN_AND_METHOD, storage.CODED_TEXT)
    | {"row": pa.int64(), "fold": pa.int64(), "score": pa.float64(), "probability": pa.float64()}
    | {"attribute": storage.CODED_TEXT, "target_fpr": pa.float64()}
)
ROWS_PER_WRITE = 2**18
StoredTable = Annotated[
    pd.DataFrame,
    PlainValidator(lambda name, info: storage.read_table(info.context / name)),
    PlainSerializer(lambda table, info: info.context(table)),
]
"""A data frame that is saved as a file of its own, with that file's name in the notes."""


def rate_record(name: str, rate: Rate) -> Record:
    """A rate's columns."""
    pairs, errors = (RATE_COLUMNS | SEARCH_COUNTS)[name]
    low, high = rate.interval()
    record = {pairs: rate.pairs, errors: rate.errors, name: rate.value}
    record |= {f"{name}_low": low, f"{name}_high": high}
    return record | {f"{name}_effective_pairs": rate.effective_pairs, f"{name}_people": rate.people}


def rates_record(fmr: Rate, fnmr: Rate) -> Record:
    return rate_record("fmr", fmr) | rate_record("fnmr", fnmr)


def recorded_rate(name: str, record: Mapping[str, Any]) -> Rate:
    pairs, errors = RATE_COLUMNS[name]
    people = None if pd.isna(record[f"{name}_people"]) else int(record[f"{name}_people"])
    effective = record[f"{name}_effective_pairs"]
    return Rate(record[errors], record[pairs], effective, people, share=record[name])


def typed_table(rows: list[Any], columns: Mapping[str, Any]) -> pd.DataFrame:
    """It has these columns and types even without a row."""
    return pd.DataFrame(rows, columns=list(columns)).astype(columns)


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
class NearestPoint:
    """The next threshold that exists, where none reaches a target FMR."""

    threshold: float
    fmr: float
    fnmr: float


@dataclass(frozen=True)
class MissedTarget:
    """A method's held-out rate, whose interval does not hold what its threshold was set for."""

    method: str
    rate: RateName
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


@dataclass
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
    lookalikes: StoredTable = field(default_factory=lambda: typed_table([], MEMBER_COLUMNS))
    worst_pairs: StoredTable = field(default_factory=lambda: typed_table([], PAIR_COLUMNS))
    image_problems: StoredTable = field(default_factory=lambda: typed_table([], PROBLEM_COLUMNS))
    thumbnails: StoredTable = field(default_factory=pd.DataFrame)
    """If faces are to be shown: `image`, `file` and `jpeg`."""
    cross_groups: StoredTable = field(default_factory=pd.DataFrame)
    one_threshold: StoredTable = field(default_factory=pd.DataFrame)
    equal_error: StoredTable = field(default_factory=pd.DataFrame)
    identification: StoredTable = field(default_factory=pd.DataFrame)
    quality: StoredTable = field(default_factory=pd.DataFrame)

    options: list[Option] = field(default_factory=list)
    """First the one that the release check judges, and then the recommended method's."""
    searched: Option | None = None
    """Beside a given threshold: the one that keeps to the limit on the FMR."""
    notes: list[str] = field(default_factory=list)
    """On how the rates were measured."""
    within_groups: dict[str, float] = field(default_factory=dict)
    """By attribute, the share of the impostor pairs that lie within a group."""
    unreachable: dict[str, NearestPoint] = field(default_factory=dict)
    """By operating point."""
    missed_targets: list[MissedTarget] = field(default_factory=list)
    calibrator: SavedCalibrator | None = None

    def save(self, folder: Path) -> None:
        numbers = count()

        def write(table: pd.DataFrame) -> str:
            name = f"{next(numbers)}.parquet"
            storage.write_table(folder / name, table)
            return name

        notes = TypeAdapter(Measures).dump_python(self, context=write)
        storage.write_table(folder / NOTES_FILE, pd.DataFrame(), **notes)

    @classmethod
    def load(cls, folder: Path) -> Self:
        notes = storage.read_notes(folder / NOTES_FILE)
        return TypeAdapter(cls).validate_python(notes, context=folder)


def open_predictions(file: Path | IO[bytes]) -> pq.ParquetWriter:
    """A writer of predictions.parquet. It takes a part at a time, as they can outgrow memory."""
    coded = [*RUN_AND_METHOD, "fold", "attribute", "target_fpr"]
    writer = pq.ParquetWriter(
        file,
        PREDICTIONS,
        use_dictionary=coded,
        column_encoding={"row": "DELTA_BINARY_PACKED"},
        write_statistics=RUN_AND_METHOD,
        store_schema=False,
    )
    header = {"version": storage.FORMAT_VERSION, "settings": {}, "notes": {}}
    writer.add_key_value_metadata({storage.METADATA_KEY: json.dumps(header)})
    return writer


def write_predictions(
    writer: pq.ParquetWriter, run: Run, pairs: pd.DataFrame, methods: Mapping[str, Predictions]
) -> None:
    """`pairs` are the run's scored pairs."""
    for method, predictions in methods.items():
        for part in predictions.parts(pairs):
            for start in range(0, len(part), ROWS_PER_WRITE):
                rows = part.iloc[start : start + ROWS_PER_WRITE]
                batch = pa.RecordBatch.from_pandas(rows, preserve_index=False)
                codes = np.zeros(len(rows), np.int32)
                for key, name in zip(RUN_AND_METHOD, (*run.key, method), strict=True):
                    batch = batch.append_column(key, pa.DictionaryArray.from_arrays(codes, [name]))
                writer.write_batch(batch.select(PREDICTIONS.names).cast(PREDICTIONS))


def main_predictions(folder: Path, method: str, tested_pairs: int) -> Predictions:
    """A method's main variant alone, from the folder of a run's measures."""
    columns, of_method = list(Prediction._fields), [("method", "==", method)]
    table = pq.read_table(folder / PREDICTIONS_FILE, columns=columns, filters=of_method)
    main = Prediction(*(column.to_numpy() for column in table[:tested_pairs].columns))
    return Predictions({Variant(): main} if len(table) else {}, {})
