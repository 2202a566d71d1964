"""The error rates that a way of fitting reaches on people whom it has not seen."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from faceparity.arrays import Bools, Ints
from faceparity.calibration.calibrator import Calibrator
from faceparity.calibration.given import by_attribute
from faceparity.calibration.maps import has_both_classes
from faceparity.calibration.splits import inner_splits
from faceparity.config.registry import method_entry
from faceparity.errors import FaceparityError
from faceparity.metrics.intervals import Rate, SharedPeople

PARTS = 3


def held_out_rates(
    calibrator: Calibrator, labels: Bools, people: tuple[Ints, Ints], given: Mapping[str, Any]
) -> tuple[Rate, Rate]:
    """The FMR and the FNMR over each third of the people, with the method and its threshold
    fitted on the other two. A method that trains a network is tested on one third only.

    `given` holds the arguments of `Calibrator.fit`, but for the labels.
    """
    splits = inner_splits(*people, labels, PARTS, calibrator.random_state)
    margin = np.full(len(labels), np.nan)
    for seen, test in splits[: 1 if method_entry(calibrator.method).learned else PARTS]:
        if not (has_both_classes(labels[seen]) and has_both_classes(labels[test])):
            raise FaceparityError("There are too few people to leave a third of them out.")
        # Whatever there is to warn of, the fit on all the pairs has done so.
        with warnings.catch_warnings(action="ignore"):
            fitted = clone(calibrator).fit(y=labels[seen], **_of_pairs(given, seen))
            scores = fitted.decision_function(**_of_pairs(given, test), allow_mismatch=True)
        margin[test] = scores - fitted.threshold_
    impostors, genuine = (np.flatnonzero(kind & ~np.isnan(margin)) for kind in (~labels, labels))
    among_impostors, among_genuine = (
        SharedPeople(people[0][rows], people[1][rows]) for rows in (impostors, genuine)
    )
    return (
        among_impostors.rate(margin[impostors] >= 0, margin[impostors]),
        among_genuine.rate(margin[genuine] < 0, -margin[genuine]),
    )


def _of_pairs(given: Mapping[str, Any], rows: Bools) -> dict[str, Any]:
    part = dict(given) | {name: given[name][rows] for name in ("X", "scores") if name in given}
    groups = by_attribute(given.get("groups"))
    return part | {"groups": {name: np.asarray(sides)[rows] for name, sides in groups.items()}}
