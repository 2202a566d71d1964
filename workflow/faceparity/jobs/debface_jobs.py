"""The jobs that measure a DebFace study, and load no torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from faceparity.calibration.saving import load_state, save_state
from faceparity.debface.pools import Pool, probe_models
from faceparity.debface.study import StudyData, measure_study
from faceparity.jobs.models import Labelling
from faceparity.jobs.studies import Part
from faceparity.storage import read_table, write_table


def compare(
    *,
    images: list[Path],
    pairs: Sequence[Path] = (),
    logits: Sequence[Path] = (),
    embeddings: list[Path],
    histories: Sequence[Path] = (),
    parts: dict[str, Part],
    benchmarks: list[str],
    labels: list[Labelling],
    settings: dict[str, Any],
    comparison: Path,
    test_pool: Path,
    probe_pool: Path,
    erasure: Path,
) -> None:
    """The last three files are for `probe` and `decode`, and are empty if the study has none."""
    data = StudyData(
        images={path.parent.name: path for path in images},
        parts={name: part.among(embeddings) for name, part in parts.items()},
        logits={labelling.dataset: labelling.among(logits) for labelling in labels},
        benchmarks=dict(zip(benchmarks, pairs, strict=True)),
        histories=histories,
        **settings,
    )
    measure_study(data).save(comparison)
    save_state(erasure, {"erasure": data.erasure[0]})
    for part, path in (("test", test_pool), ("probes", probe_pool)):
        write_table(path, data.pooled[part].images if part in parts else pd.DataFrame())


def probe(
    *,
    pool: Path,
    erasure: Path,
    embeddings: list[Path],
    part: Part,
    attributes: list[str],
    probe_folds: int,
    seed: int,
    table: Path,
) -> None:
    probed = Pool(read_table(pool), part.among(embeddings))
    fitted = load_state(erasure)["erasure"]
    write_table(table, probe_models(probed, fitted, attributes, probe_folds, seed))
