"""The files of numbers that a study leaves for its user."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from faceparity.report.results import KEYS, Results
from faceparity.store.columns import attributes_of, pair_groups
from faceparity.store.spreadsheet import write_csv
from faceparity.store.tables import FORMAT_VERSION, METADATA_KEY, read_batches

PREDICTIONS = pa.schema(
    dict.fromkeys(KEYS, pa.string())
    | {"row": pa.int64(), "fold": pa.int64(), "score": pa.float64(), "probability": pa.float64()}
    | {"attribute": pa.string(), "target_fpr": pa.float64()},
    {METADATA_KEY: json.dumps({"version": FORMAT_VERSION, "settings": {}, "notes": {}})},
)


def describe_scores(scored: pd.DataFrame) -> dict[str, Any]:
    tested = scored[scored.tested]
    attributes = attributes_of(scored)
    return {
        "attributes": attributes,
        "groups": {attribute: len(pair_groups(tested, attribute)[1]) for attribute in attributes},
        "folds": int(tested.fold.nunique()),
        "kept_pairs": len(scored),
    }


def write_predictions(folder: Path, parts: Iterable[tuple[Mapping[str, str], Path]]) -> None:
    """Each method's table under its keys, a batch at a time, as they can outgrow the memory."""
    coded = [*KEYS, "fold", "attribute", "target_fpr"]
    with pq.ParquetWriter(
        folder / "predictions.parquet", PREDICTIONS, use_dictionary=coded, write_statistics=KEYS
    ) as file:
        for keys, path in parts:
            for batch in read_batches(path):
                for key in KEYS:
                    batch = batch.append_column(key, pa.repeat(keys[key], len(batch)))
                file.write_batch(batch.select(PREDICTIONS.names).cast(PREDICTIONS))


def write_summaries(folder: Path, results: Results, others: Mapping[str, pd.DataFrame]) -> None:
    """summary.csv, folds.csv, losses.csv and the others, each with a `note` on synthetic rows."""
    folds = results.varying()[[*KEYS, "attribute", "metric", "fold", "value", "groups"]]
    tables = {"summary": results.summary(), "folds": folds, "losses": results.losses, **others}
    notes = {run["dataset"]: "synthetic" if run["synthetic"] else "" for run in results.runs}
    for name, table in tables.items():
        write_csv(folder / f"{name}.csv", table.assign(note=table.dataset.map(notes)))
