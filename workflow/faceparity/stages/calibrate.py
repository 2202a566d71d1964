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
    clusters = {
        int(fold): labels.to_numpy()
        for path in job.inputs.get("clusters", ())
        for fold, labels in read_table(path).items()
    }
    embeddings = cache(lambda: read_embeddings(job.inputs["embeddings"], images.image)[1])
    options = Options(
        MapFitter(job.settings["calibrator"]), device=job.device, **job.settings["options"]
    )
    left_out = None
    try:
        held_out = cross_validate(
            job.plugin(), Comparisons(scored, images, embeddings, clusters), options
        )
    except NotApplicable as reason:
        held_out, left_out = HeldOut({}, {}), str(reason)
        logging.warning("Left out: %s", reason)
    occupied = occupancy(scored, clusters)
    for warning in (warnings := collapse_warnings(occupied)):
        logging.warning(warning)
    logging.info("Maps: %s", dict(options.maps.counts))
    predictions, thresholds = held_out.to_tables(scored[scored.tested])
    notes = {
        "left_out": left_out,
        "maps": options.maps.counts,
        "occupancy": occupied,
    } | options.notes
    for path in job.inputs.get("clusters", ()):
        warnings += read_notes(path).get("warnings", [])
    write_output(job, "predictions", predictions)
    write_output(job, "thresholds", thresholds, warnings=warnings, **notes)
