"""The decisions of a saved calibrator on new pairs."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Floats
from faceparity.data.splits import images_in
from faceparity.errors import FaceparityError
from faceparity.files import sha256
from faceparity.metrics.pairs import SIDES, attributes_of


@dataclass(frozen=True)
class Shipped:
    scores: Floats
    """One for each scored pair, on the calibrator's own scale."""
    threshold: float
    target_fmr: float
    notes: dict[str, Any]


def apply_saved(
    path: Path,
    scored: pd.DataFrame,
    images: pd.DataFrame,
    vectors: Floats | None,
    *,
    distance: bool,
) -> Shipped:
    from faceparity.calibration.calibrator import Calibrator

    calibrator, sides = Calibrator.load(path), scored[["first", "second"]].to_numpy()
    given: dict[str, Any] = {}
    if calibrator.needs_scores:
        given["X"] = scored.score.to_numpy() * (-1 if distance else 1)
    if calibrator.needs_embeddings:
        if vectors is None:
            raise FaceparityError(f"{path} was fitted on embeddings. Give them with --embeddings.")
        is_empty = np.count_nonzero(vectors, axis=1) == 0
        if lacking := np.count_nonzero(is_empty[sides].any(axis=1)):
            raise FaceparityError(
                f"{path} needs embeddings, which {lacking:,} scored pairs lack. Add them, "
                "or leave those scores empty to count failed comparisons."
            )
        given = {"X": sides, "embeddings": vectors, "scores": given.get("X")}
        given["identities"] = images.identity if images.identity.notna().all() else None
    if attribute := _attribute_for(path, calibrator.attribute_, calibrator.groups_, scored):
        given["groups"] = scored[[side + attribute for side in SIDES]].to_numpy(object)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        scores = calibrator.decision_function(**given)
    said = list(dict.fromkeys(str(warning.message) for warning in caught))
    known: list[str] = []
    if cohort := getattr(calibrator.method_, "cohort", None):
        compared = set(images.identity[images_in(scored, np.ones(len(scored), bool), len(images))])
        known = sorted(compared & {calibrator.people_[member] for member in cohort.people})
    if known:
        said.append(
            f"The calibrator was fitted on {len(known):,} of these people, such as {known[0]}, "
            "which flatters it. Leave them out, or rename them if only their names are the same."
        )
    notes = {"method": calibrator.method, "threshold": calibrator.threshold_, "warnings": said}
    notes |= {"target_fmr": calibrator.target_fmr, "file": path.name, "sha256": sha256(path)}
    notes["fitted_people"] = len(known)
    return Shipped(scores, calibrator.threshold_, calibrator.target_fmr, notes)


def _attribute_for(
    path: Path, name: str | None, groups: list[str], scored: pd.DataFrame
) -> str | None:
    """The one that it was fitted with: by name or, if it kept none, by its groups."""
    attributes = attributes_of(scored)
    if name and name not in attributes:
        raise FaceparityError(f"{path} needs the attribute {name}. Add it to --attributes.")
    fitting = [a for a in attributes if set(groups) & set(scored[SIDES[0] + a].unique())]
    return name or next(iter(fitting), None)
