"""The arithmetic of each method that can be exported. Every value has one row per pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from faceparity.arrays import Floats
from faceparity.calibration.beta import COSINE, BetaMap, Bounds
from faceparity.calibration.calibrator import Calibrator
from faceparity.calibration.cohort import Cohort
from faceparity.calibration.erasure import Erasure
from faceparity.calibration.export.graph import Value
from faceparity.calibration.methods import cohortcal, cohortcal_v1

EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Result:
    score: Value
    probability: Value
    embeddings: Sequence[Value] = field(default_factory=tuple)


def unit(vectors: Value) -> Value:
    return vectors / (vectors * vectors).sum().op("Sqrt")


def dot(sides: Sequence[Value]) -> Value:
    return (sides[0] * sides[1]).sum()


def _sigmoid(logits: Value) -> Value:
    # ONNX Runtime's own Sigmoid is an approximation that loses the tails.
    return (logits.op("Neg").op("Exp") + 1).op("Reciprocal")


def _beta_features(score: Value, bounds: Bounds) -> list[Value]:
    place = ((score - bounds[0]) / (bounds[1] - bounds[0])).op("Clip", EPSILON, 1 - EPSILON)
    return [place.op("Log"), (place.op("Neg") + 1).op("Log").op("Neg")]


def _beta(score: Value, beta: BetaMap, coefficients: Sequence[Value] | None = None) -> Value:
    a, b, c = coefficients or (beta.a, beta.b, beta.c)
    rising, falling = _beta_features(score, beta.bounds)
    return _sigmoid(rising * a + falling * b + c)


def _joined(columns: Sequence[Value]) -> Value:
    return columns[0].op("Concat", *columns[1:], axis=1)


def _baseline(calibrator: Calibrator, score: Value, sides: Sequence[Value]) -> Result:
    return Result(score, _beta(score, calibrator.method_.map))


def _faircal(calibrator: Calibrator, score: Value, sides: Sequence[Value]) -> Result:
    method, centres = calibrator.method_, calibrator.centres_
    assert centres is not None
    table = np.c_[[(beta.a, beta.b, beta.c) for beta in method.maps], method.sizes]
    sizes, weighted = [], []
    for side in sides:
        nearness = side @ centres.T - (centres**2).sum(axis=1) / 2
        row = side.graph.constant(table).op("Gather", nearness.op("ArgMax", axis=1, keepdims=0))
        sizes.append(row.column(3))
        weighted.append(_beta(score, method.overall, [*map(row.column, range(3))]) * sizes[-1])
    total = sizes[0] + sizes[1]
    mean = (weighted[0] + weighted[1]) / total.op("Max", 1)
    probability = total.op("Less", 1).op("Where", _beta(score, method.overall), mean)
    return Result(probability, probability)


def _erased(erasure: Erasure, side: Value) -> Value:
    points = (side - erasure.mean) @ erasure.axes
    for matching in erasure.matchings:
        shares = (points @ matching.slopes + matching.intercepts).op("Softmax", axis=1)
        matched = shares @ matching.shifts
        for group, matrix in enumerate(matching.maps):
            matched += shares.column(group) * (points @ matrix)
        points = matched
    return unit((points - erasure.centre) @ erasure.eraser)


def _erase(calibrator: Calibrator, score: Value, sides: Sequence[Value]) -> Result:
    erased = [_erased(calibrator.method_.erasure, side) for side in sides]
    cosine = dot(erased)
    return Result(cosine, _beta(cosine, calibrator.method_.map), erased)


def _highest(scores: Value, count: int) -> Value:
    return scores.graph.node("TopK", scores, np.array([count]), results=2)[0]


def _without_recognised(cohort: Cohort, sides: Sequence[Value]) -> list[Value]:
    """Each side's cohort scores, where a member whom either side matches best ranks last."""
    scores = [side @ cohort.centres.T for side in sides]
    first, second = (s.op("Less", _highest(s, 1).op("Max", cohort.match_level)) for s in scores)
    return [first.op("And", second).op("Where", own, -2.0) for own in scores]


def _crowding(cohort: Cohort, scores: Value, tops: Sequence[int], spread: int) -> Value:
    *counts, wide = np.minimum([*tops, spread], len(cohort.people) - 2).tolist()
    highest = _highest(scores, max(*counts, wide))
    means = [highest.first_columns(count).sum() / count for count in counts]
    deviations = highest.first_columns(wide) - highest.first_columns(wide).sum() / wide
    variance = (deviations * deviations).sum() / wide
    return _joined([*means, variance.op("Max", 1e-12).op("Sqrt")])


def _as_cosine(score: Value, bounds: Bounds) -> Value:
    return (score - bounds[0]) * (2 / (bounds[1] - bounds[0])) - 1


def _linear(features: Sequence[Value], weights: Floats) -> Value:
    return _joined(features) @ weights[:-1, None] + weights[-1]


def _cohortcal(calibrator: Calibrator, score: Value, sides: Sequence[Value]) -> Result:
    method = calibrator.method_
    if isinstance(method, cohortcal_v1.CohortCal):
        return _cohortcal_v1(method, score, sides)
    centred = [side - method.cohort.whitening.mean for side in sides]
    whitened = [unit(side @ method.cohort.whitening.matrix) for side in centred]
    score = dot(whitened) if method.given_bounds is None else _as_cosine(score, method.given_bounds)
    first, second = (
        (side * side).sum().op("Sqrt").op("Max", cohortcal.SHORTEST).op("Log") for side in centred
    )
    near, far = (
        _crowding(method.cohort, scores, *cohortcal.depths(method.cohort))
        for scores in _without_recognised(method.cohort, whitened)
    )
    context = _joined([near + far, first + second, (first - second).op("Abs")])
    score = _linear([*_beta_features(score, COSINE), context, context * score], method.weights)
    score += (whitened[0] + whitened[1]) @ method.offset[:, None]
    return Result(score, _beta(score, method.map))


def _cohortcal_v1(method: cohortcal_v1.CohortCal, score: Value, sides: Sequence[Value]) -> Result:
    bounds, regions = method.features.bounds, method.features.regions
    cohort = method.cohort
    near, far = (
        _crowding(cohort, side @ cohort.centres.T, cohortcal_v1.TOPS, cohortcal_v1.SPREAD)
        for side in sides
    )
    here, there = ((side @ regions.T).op("Softmax", axis=1) for side in sides)
    crowding = near + far
    features = [*_beta_features(score, bounds), crowding, crowding * _as_cosine(score, bounds)]
    logits = _linear([*features, here + there], method.weights)
    return Result(logits, _sigmoid(logits))


EXPORTERS: dict[str, Callable[[Calibrator, Any, Sequence[Value]], Result]] = {
    "baseline": _baseline,
    "faircal": _faircal,
    "cohortcal": _cohortcal,
    "erase": _erase,
}
"""Each takes the pairs' scores, and their two embeddings at unit length."""
