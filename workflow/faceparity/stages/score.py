"""Score a data set's pairs with one model, less those that the protocol drops."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from faceparity.calibration.beta import are_cosines
from faceparity.calibration.selection import (
    Selection,
    check_direction,
    refuse_heavy_loss,
    select_pairs,
)
from faceparity.calibration.splits import with_usable_folds
from faceparity.metrics.similarity import exact_cosines
from faceparity.store.columns import NO_FOLD, SCORE
from faceparity.store.embeddings import read_embeddings
from faceparity.store.job import Job
from faceparity.store.tables import read_notes, read_table, write_output


def run(job: Job) -> None:
    images, pairs = read_table(job.input("images")), read_table(job.input("pairs"))
    selection, column = Selection(**job.settings["selection"]), job.settings.get("column")
    distance, warnings = job.settings.get("distance", False), list[str]()
    given = pairs[SCORE + column] * (-1 if distance else 1) if column else None
    pairs = pairs.drop(columns=[name for name in pairs if name.startswith(SCORE)])
    if given is None:
        about, vectors = read_embeddings(job.inputs["embeddings"], images.image)
        scored, losses = select_pairs(images, pairs, about, selection)
        scored["score"] = exact_cosines(
            vectors, scored["first"].to_numpy(), scored["second"].to_numpy()
        )
    else:
        scored, losses = select_pairs(images, pairs.assign(score=given), None, selection)
        check_direction(scored.score.to_numpy(), scored.label.to_numpy(), distance=distance)
        warnings += (
            _leave_out_unembedded(job, images, scored, selection)
            if "embeddings" in job.inputs
            else []
        )
    scored, too_few = with_usable_folds(scored)
    for warning in (warnings := warnings + too_few):
        logging.warning(warning)
    notes = read_notes(job.input("pairs")) | _origin(job)
    notes["warnings"] += warnings
    is_cosine = not distance and are_cosines(scored.score.to_numpy())
    write_output(job, "losses", losses)
    write_output(job, "scores", scored, run=notes, distance=distance, cosines=is_cosine)


def _leave_out_unembedded(
    job: Job, images: pd.DataFrame, scored: pd.DataFrame, selection: Selection
) -> list[str]:
    """A pair with a given score is measured even without embeddings, but is in no fold."""
    problem = read_embeddings(job.inputs["embeddings"], images.image)[0].problem
    sides = scored[["first", "second"]].to_numpy()
    refuse_heavy_loss(problem.iloc[np.unique(sides)], images.image, selection.max_lost_share)
    lacking = (problem != "").to_numpy()[sides].any(axis=1)
    scored.loc[lacking, ["fold", "tested"]] = NO_FOLD, False
    return [
        f"{lacking.sum():,} pairs lack an embedding, and are left out of cross-validation."
    ] * bool(lacking.any())


def _origin(job: Job) -> dict[str, Any]:
    shards = [read_notes(path) for path in job.inputs.get("embeddings", ())]
    devices = {
        step: ", ".join(sorted({shard.get(note) or "" for shard in shards}))
        for step, note in (("detection", "detection_device"), ("embedding", "device"))
    }
    return {"weights_sha256": shards[0]["sha256"] if shards else None, "devices": devices}
