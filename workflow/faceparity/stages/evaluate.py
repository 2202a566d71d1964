from dataclasses import replace
from pathlib import Path

from faceparity.metrics.folds import Conventions
from faceparity.metrics.folds import evaluate as evaluate_folds
from faceparity.metrics.predictions import HeldOut
from faceparity.stages import Output
from faceparity.storage import read_notes, read_table, write_table


def evaluate(
    *,
    scores: Path,
    predictions: Path,
    thresholds: Path,
    settings: Conventions,
    out_metrics: Output,
    out_groups: Output,
) -> None:
    scored, held_out = read_table(scores), HeldOut.read(predictions, thresholds)
    conventions = replace(settings, cosines=read_notes(scores)["cosines"])
    metrics, groups = evaluate_folds(scored[scored.tested], held_out, conventions)
    write_table(out_groups, groups)
    write_table(out_metrics, metrics)
