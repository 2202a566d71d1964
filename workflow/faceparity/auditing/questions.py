"""The further questions about one model's raw scores, answered together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Floats, exact_cosines
from faceparity.auditing.cross_groups import cross_groups
from faceparity.auditing.equal_error import equal_error_rates
from faceparity.auditing.identification import NO_IDENTIFICATION, identification
from faceparity.auditing.one_threshold import one_threshold
from faceparity.auditing.quality import given_qualities, rates_by_quality
from faceparity.errors import FaceparityError
from faceparity.metrics.audit import RAW, Auditor

SAME_SCORE = 1e-3
"""How far a given score may be from a cosine, as when it was rounded."""


def answers(
    scored: pd.DataFrame,
    images: pd.DataFrame,
    groups: pd.DataFrame,
    vectors: Floats | None,
    detected: Mapping[str, Floats],
    *,
    distance: bool,
    fmr_limit: float,
    gallery: int | None,
    seed: int,
) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """The tables, and notes on what is not in them. `groups` gives the operating points, and the
    `detected` qualities stand in if the pairs have none."""
    sign, scores = -1 if distance else 1, scored.score.to_numpy()
    overall = groups[(groups.method == RAW) & (groups.attribute == "")]
    thresholds = dict(zip(overall.operating_point, sign * overall.threshold, strict=True))
    auditor = Auditor(scored, images, seed)
    crossed, left_out = cross_groups(auditor, scored, thresholds)
    tables = {
        "cross_groups": crossed,
        "one_threshold": one_threshold(auditor, scores, fmr_limit),
        "equal_error": equal_error_rates(auditor, scores),
        "quality": rates_by_quality(
            auditor, scores, given_qualities(scored) or detected, thresholds
        ),
        "identification": NO_IDENTIFICATION,
    }
    for name in ("one_threshold", "equal_error"):
        tables[name]["threshold"] *= sign

    obstacle = _why_no_search(scored, vectors, auditor.unit)
    if vectors is not None and not obstacle:
        # Only the pairs vouch for an image's identity, where the image table gives none.
        used = np.zeros(len(images), bool)
        used[scored["first"]] = used[scored["second"]] = True
        used &= vectors.any(axis=1)
        people = images.identity[used].nunique()
        if gallery and gallery >= people:
            raise FaceparityError(
                f"A gallery of {gallery:,} leaves none of the {people:,} people to search it as a "
                "stranger. Choose a smaller one."
            )
        if people > 1:
            searched = images[used], vectors if used.all() else vectors[used]
            tables["identification"] = identification(*searched, thresholds, gallery, seed)
    elif gallery:
        raise FaceparityError(f"A gallery cannot be searched, as {obstacle}.")
    return tables, {"not_crossed": left_out, "not_searched": obstacle}


def _why_no_search(scored: pd.DataFrame, vectors: Floats | None, unit: str) -> str:
    if vectors is None or unit != "people":
        return "that needs embeddings and identities"
    sample = scored.iloc[:: max(len(scored) // 10_000, 1)]
    cosines = exact_cosines(vectors, sample["first"].to_numpy(), sample["second"].to_numpy())
    # A pair that lacks an embedding has a cosine of 0.
    if ((np.abs(cosines - sample.score) > SAME_SCORE) & (cosines != 0)).any():
        return "the scores are not the embeddings' cosines, so their thresholds do not carry over"
    return ""
