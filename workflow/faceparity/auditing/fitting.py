"""Cross-validate one method, and note what the report says of its fits."""

import logging
from dataclasses import asdict
from typing import Any

import pandas as pd

from faceparity.arrays import Ints
from faceparity.calibration.clustering import collapse_warnings, occupancy
from faceparity.calibration.method import Comparisons, NotApplicable, Options, cross_validate
from faceparity.config.registry import method_entry
from faceparity.metrics.predictions import HeldOut
from faceparity.runtime import load_plugin


def given_clusters(scored: pd.DataFrame, images: pd.DataFrame) -> dict[int, Ints]:
    """The clusters in the image table, for every fold."""
    return dict.fromkeys(scored.fold.unique().tolist(), images.cluster.to_numpy())


def fit_method(method: str, data: Comparisons, options: Options) -> tuple[HeldOut, dict[str, Any]]:
    """A method that the data cannot support has no predictions, and the notes say why."""
    left_out = None
    try:
        held_out = cross_validate(load_plugin(method_entry(method).plugin), data, options)
    except NotApplicable as reason:
        held_out, left_out = HeldOut({}, {}), str(reason)
        logging.info("Left out, as %s.", reason)
    occupied = occupancy(data.scored, data.clusters)
    return held_out, options.notes | {
        "left_out": left_out,
        "maps": options.maps.counts,
        "occupancy": [asdict(fold) for fold in occupied],
        "warnings": collapse_warnings(occupied),
    }
