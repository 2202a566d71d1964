"""Held-out predictions and thresholds of one method, for every fold."""

import logging
from functools import cache

from faceparity.calibration.cross_validation import Comparisons, cross_validate
from faceparity.calibration.maps import MapFitter
from faceparity.calibration.method import NotApplicable, Options
from faceparity.calibration.occupancy import collapse_warnings, occupancy
from faceparity.metrics.predictions import HeldOut
from faceparity.store.embeddings import read_embeddings
from faceparity.store.job import Job
from faceparity.store.tables import read_notes, read_table, write_output


def run(job: Job) -> None:
    scored, images = read_table(job.input("scores")), read_table(job.input("images"))
    clusters, warnings = {}, []
    if "clusters" in job.inputs:
        clusters = {
            int(fold): labels.to_numpy()
            for fold, labels in read_table(job.input("clusters")).items()
        }
        warnings = read_notes(job.input("clusters")).get("warnings", [])
    elif job.settings["given_clusters"]:
        clusters = dict.fromkeys(scored.fold.unique().tolist(), images.cluster.to_numpy())
    shards = job.inputs.get("embeddings")
    embeddings = cache(lambda: read_embeddings(shards, images.image)[1]) if shards else None
    data = Comparisons(
        scored, images, embeddings, clusters, read_notes(job.input("scores"))["cosines"]
    )
    options = Options(
        MapFitter(job.settings["calibrator"]), device=job.device, **job.settings["options"]
    )
    left_out = None
    try:
        held_out = cross_validate(job.plugin(), data, options)
    except NotApplicable as reason:
        held_out, left_out = HeldOut({}, {}), str(reason)
        logging.warning("Left out, as %s.", reason)
    occupied = occupancy(scored, clusters)
    for warning in (warnings := warnings + collapse_warnings(occupied)):
        logging.warning(warning)
    logging.info("Fits: %s", dict(options.maps.counts))
    tested = scored.loc[scored.tested, ["row", "fold"]]
    notes = {
        "left_out": left_out,
        "maps": options.maps.counts,
        "occupancy": occupied,
        "warnings": warnings,
    }
    write_output(job, "predictions", held_out.prediction_parts(tested))
    write_output(job, "thresholds", held_out.threshold_table(), **options.notes | notes)
