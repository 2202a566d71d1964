"""Is it the group, or the pictures? Each group's error rates within bands of image quality."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats
from faceparity.faces.images import FIELDS, BoxCrop, Choice, LandmarkWarp, choose_face
from faceparity.metrics.audit import RATES_COLUMNS, Auditor, rates_record
from faceparity.metrics.pairs import QUALITY
from faceparity.metrics.roc import NAN
from faceparity.storage import read_table

COLUMNS = {"quality": "str", "band": "str", "band_from": float, "band_to": float}
COLUMNS |= dict.fromkeys(["attribute", "group", "operating_point"], "str") | RATES_COLUMNS
BAND_NAMES = {1: ["all"], 2: ["low", "high"], 3: ["low", "middle", "high"]}
UNKNOWN_BAND = "unknown"


def given_qualities(scored: pd.DataFrame) -> dict[str, Floats]:
    return {c.removeprefix(QUALITY): scored[c].to_numpy() for c in scored if c.startswith(QUALITY)}


def detected_qualities(
    shards: Sequence[Path], images: pd.DataFrame, scored: pd.DataFrame, face: Choice, aligned: bool
) -> dict[str, Floats]:
    """For each pair, the lower size in pixels and the lower confidence of the two faces that were
    embedded. The `shards` are the detector's tables."""
    faces = pd.concat(read_table(shard, ["image", "width", "height", "faces"]) for shard in shards)
    rows = pd.Index(faces.image).get_indexer(images.image)
    min_confidence = (LandmarkWarp if aligned else BoxCrop).min_confidence
    size, confidence = np.full((2, len(faces)), NAN)
    for place, row in enumerate(faces.itertuples()):
        found = np.reshape(row.faces, (-1, FIELDS))
        if len(found := found[found[:, 4] > min_confidence]):
            own = choose_face(found, (row.width, row.height), face)
            size[place], confidence[place] = np.sqrt(np.prod(own[2:4] - own[:2])), own[4]
    return {
        name: np.minimum(values[rows[scored["first"]]], values[rows[scored["second"]]])
        for name, values in (("face size", size), ("detector confidence", confidence))
    }


def rates_by_quality(
    auditor: Auditor,
    scores: Floats,
    qualities: Mapping[str, Floats],
    thresholds: Mapping[str, float],
) -> pd.DataFrame:
    """The bands and the thresholds are the same for every group."""
    records = []
    for quality, values in qualities.items():
        for band, in_band in _bands(values, auditor.counted):
            for attribute, group, rows in auditor.each_group():
                impostors = auditor.pairs_behind("fmr", rows & in_band, scores)
                genuine = auditor.pairs_behind("fnmr", rows & in_band, scores)
                keys = {"quality": quality, "attribute": attribute, "group": group} | band
                for point, threshold in thresholds.items():
                    rates = rates_record(impostors.rate(threshold), genuine.rate(threshold))
                    records.append(keys | {"operating_point": point} | rates)
    return pd.DataFrame(records, columns=list(COLUMNS)).astype(COLUMNS)


def _bands(values: Floats, counted: Bools) -> Iterator[tuple[dict[str, Any], Bools]]:
    """Thirds of the pairs, as near as tied values allow. A band includes both its ends."""
    known = counted & ~np.isnan(values)
    distinct, counts = np.unique(values[known], return_counts=True)
    starts = np.arange(len(distinct))
    if len(distinct) > 3:
        below = (np.cumsum(counts) - counts) / counts.sum()
        cuts = [1 + np.abs(below[1:] - share).argmin() for share in (1 / 3, 2 / 3)]
        starts = np.unique([0, *cuts])
    for place, name in enumerate(BAND_NAMES.get(len(starts), [])):
        end = starts[place + 1] if place + 1 < len(starts) else len(distinct)
        low, high = distinct[starts[place]], distinct[end - 1]
        yield {"band": name, "band_from": low, "band_to": high}, (values >= low) & (values <= high)
    if (counted & ~known).any():
        yield {"band": UNKNOWN_BAND, "band_from": NAN, "band_to": NAN}, ~known
