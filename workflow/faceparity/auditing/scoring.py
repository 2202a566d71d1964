"""Score a data set's pairs with one model, less those that the protocol drops."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Floats, exact_cosines
from faceparity.auditing.census import Census
from faceparity.auditing.repeats import count_once
from faceparity.auditing.separation import separation_alarm
from faceparity.calibration.maps import are_cosines
from faceparity.calibration.selection import (
    Selection,
    check_direction,
    refuse_heavy_loss,
    select_pairs,
)
from faceparity.data.splits import with_usable_folds
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import NO_FOLD, SCORE, attributes_of, group_names


@dataclass(frozen=True)
class Scored:
    pairs: pd.DataFrame
    losses: pd.DataFrame
    cosines: bool
    notes: dict[str, Any]
    """What the report says of these pairs."""


def score_pairs(
    images: pd.DataFrame,
    pairs: pd.DataFrame,
    embedded: tuple[pd.DataFrame, Floats] | None,
    selection: Selection,
    column: str | None = None,
    distance: bool = False,
    *,
    has_images: bool,
) -> Scored:
    """The scores are those of the pairs' `column`, or else the cosines of the embeddings.

    Repeats and self-pairs stay among the pairs, but their `counted` is false.
    """
    _refuse_blank_attributes(pairs)
    warnings, vectors = [], None
    given = pairs[SCORE + column] if column else None
    if given is not None and distance:
        given = -given
    pairs = pairs.drop(columns=[name for name in pairs if name.startswith(SCORE)])
    counted, left_out = np.ones(len(pairs), bool), dict[str, int]()
    if has_images:
        counted, left_out = count_once(pairs, None if given is None else given.to_numpy())
    if given is None:
        assert embedded
        about, vectors = embedded
        lost = (about.problem != "").to_numpy()
        failed = lost[pairs["first"]] | lost[pairs["second"]]
        scored, losses = select_pairs(images, pairs, about, selection)
        first, second = scored["first"].to_numpy(), scored["second"].to_numpy()
        scored["score"] = exact_cosines(vectors, first, second)
    else:
        lost, failed = np.zeros(len(images), bool), given.isna().to_numpy()
        scored, losses = select_pairs(images, pairs.assign(score=given), None, selection)
        check_direction(scored.score.to_numpy(), scored.label.to_numpy(), distance=distance)
        if embedded:
            warnings = _leave_out_unembedded(scored, images, embedded[0].problem, selection)
    scored["counted"] = counted[scored.row]
    if scored.label[scored.counted].nunique() < 2:
        raise FaceparityError(
            "Without repeats and images compared with themselves, the pairs are all genuine or "
            "all impostors. Both kinds are needed: check the images' names."
        )
    scored, too_few = with_usable_folds(scored)
    scores, tested = scored.score.to_numpy(), scored[scored.tested]
    attributes = attributes_of(scored)
    notes = {
        "warnings": warnings + too_few,
        "alarm": separation_alarm(scores, scored.label.to_numpy(), vectors),
        "distance": distance,
        "attributes": attributes,
        "groups": {attribute: len(group_names(tested, attribute)) for attribute in attributes},
        "folds": int(tested.fold.nunique()),
        "kept_pairs": len(scored),
        "impostor_share": float((~tested.label).mean()),
        "not_counted": left_out,
        **Census(images, pairs, counted, failed, lost).notes(),
    }
    return Scored(scored, losses, not distance and are_cosines(scores), notes)


def _refuse_blank_attributes(pairs: pd.DataFrame) -> None:
    for attribute in attributes_of(pairs):
        if not group_names(pairs, attribute):
            raise FaceparityError(
                f"The attribute {attribute!r} is empty for every pair. Fill it in, or name others "
                "with --attributes (`attributes` in a config)."
            )


def _leave_out_unembedded(
    scored: pd.DataFrame, images: pd.DataFrame, problem: pd.Series, selection: Selection
) -> list[str]:
    """A pair with a given score is measured even without embeddings, but is in no fold."""
    sides = scored[["first", "second"]].to_numpy()
    refuse_heavy_loss(problem.iloc[np.unique(sides)], images.image, selection.max_lost_share)
    lacking = (problem != "").to_numpy()[sides].any(axis=1)
    if not lacking.any():
        return []
    scored.loc[lacking, ["fold", "tested"]] = NO_FOLD, False
    return [f"{lacking.sum():,} pairs lack an embedding, and are left out of cross-validation."]
