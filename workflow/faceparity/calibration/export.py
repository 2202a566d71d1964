"""A calibrator as an ONNX graph, which is checked against the calibrator before it is written.

A graph takes and gives float32, but works in float64, as a FairCal threshold can be very near 1.
"""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partialmethod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import GraphProto, TensorProto, helper, numpy_helper

from faceparity.arrays import Floats, unit_length
from faceparity.calibration.calibrator import Calibrator
from faceparity.calibration.cohort import SHORTEST, Cohort, CohortCal, as_cosine
from faceparity.calibration.maps import COSINE, BetaMap, Bounds
from faceparity.errors import FaceparityError
from faceparity.faces.embedders import open_session
from faceparity.files import atomic

OPSET, IR_VERSION = helper.make_opsetid("", 18), 8
"""Old enough for ONNX Runtime 1.14."""
SIDES = ("embedding1", "embedding2")
EPSILON = float(np.finfo(np.float64).eps)
TRIAL_PAIRS = 1000
TOLERANCE = 1e-3
"""The library works partly in float32, and the graph does not."""
EDGE_PAIRS = 2
"""An embedding on the border of two clusters can fall on either side, by rounding."""


class Exported(NamedTuple):
    """What was written: the graph's names, and how near it came to the calibrator."""

    inputs: list[str]
    outputs: list[str]
    difference: float
    """The largest in any probability, on the trial pairs."""


def export(calibrator: Calibrator, path: Path) -> Exported:
    """Write the calibrator as an ONNX file."""
    if calibrator.chosen_ not in EXPORTERS:
        others = ", ".join(EXPORTERS)
        raise FaceparityError(f"{calibrator.chosen_} cannot be exported. These can: {others}.")
    feed = _trial_inputs(calibrator)
    model = _model(calibrator, feed)
    content, outputs = model.SerializeToString(), [output.name for output in model.graph.output]
    answers = open_session(content, "cpu").run(outputs, feed)
    difference = _check(calibrator, feed, dict(zip(outputs, answers, strict=True)))
    with atomic(path) as scratch:
        scratch.write_bytes(content)
    return Exported(list(feed), outputs, difference)


def _trial_inputs(calibrator: Calibrator) -> dict[str, Floats]:
    """Made-up values for each of the graph's inputs, from unrelated pairs to nearly the same."""
    feed, random = {}, np.random.default_rng(0)
    if calibrator.needs_embeddings:
        profile = calibrator.embedding_profile_
        drawn = random.normal(size=(2 * TRIAL_PAIRS, calibrator.dimensions_ or 0))
        first, other = np.split(unit_length(profile.coloured(drawn) if profile else drawn), 2)
        share = np.linspace(0, 0.8, TRIAL_PAIRS)[:, None]
        feed = {SIDES[0]: first, SIDES[1]: share * first + (1 - share) * other}
    if calibrator.needs_scores:
        # ONNX lets an input share the name of the output `score` only if the two are equal.
        name = "score" if calibrator.chosen_ == "baseline" else "raw_score"
        bounds = calibrator.score_profile_.range if calibrator.score_profile_ else COSINE
        feed["distance" if calibrator.distance else name] = np.linspace(*bounds, TRIAL_PAIRS)
    return {name: values.astype(np.float32) for name, values in feed.items()}


def _model(calibrator: Calibrator, feed: dict[str, Floats]) -> onnx.ModelProto:
    graph = GraphProto(name="calibrator")
    method, threshold = calibrator.chosen_, calibrator.threshold_
    inputs = [_input(graph, name, *values.shape[1:]) for name, values in feed.items()]
    sides = [_unit(side) for side in inputs[:2]] if calibrator.needs_embeddings else []
    score = inputs[-1].op("Unsqueeze", np.array([1])) if calibrator.needs_scores else _dot(sides)
    if calibrator.needs_scores and calibrator.distance:
        score = score.op("Neg")
    if calibrator.needs_scores and method == "baseline":
        # A score equal to the threshold must still match once it is rounded to float32.
        threshold = float(np.float32(threshold))
    adjusted, probability, *erased = EXPORTERS[method](calibrator, score, sides)
    # This is NaN for a NaN or an embedding of zeros, which must not come out as a match.
    blank = (score + _dot(sides) if sides else score) * 0
    decided = (adjusted + blank).op("Squeeze", np.array([1]))
    decided.output("score")
    (probability + blank).op("Squeeze", np.array([1])).output("probability")
    decided.op("GreaterOrEqual", threshold).output("match", kind=TensorProto.BOOL)
    for name, embedding in zip(SIDES, erased, strict=False):
        embedding.output(f"new_{name}", feed[name].shape[1])
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[OPSET])
    model.producer_name = "faceparity"
    facts = {"method": method, "threshold": threshold, "target_fmr": calibrator.target_fmr}
    helper.set_model_props(model, {name: str(value) for name, value in facts.items()})
    onnx.checker.check_model(model, full_check=True)
    return model


def _check(calibrator: Calibrator, feed: dict[str, Floats], outputs: dict[str, Floats]) -> float:
    """The largest difference in probability. Raises if the graph's `outputs` are wrong."""
    scores = next((values for name, values in feed.items() if name not in SIDES), None)
    given: dict[str, Any] = {"X": scores}
    if calibrator.needs_embeddings:
        rows = np.arange(2 * TRIAL_PAIRS).reshape(2, -1).T
        given = {"X": rows, "embeddings": np.vstack([feed[s] for s in SIDES]), "scores": scores}
    with warnings.catch_warnings(action="ignore"):
        score, probability = calibrator.score_and_probability(**given, allow_mismatch=True)
        expected = {"score": score, "probability": probability}
        if calibrator.chosen_ == "erase":
            for side in SIDES:
                expected[f"new_{side}"] = calibrator.transform(feed[side], allow_mismatch=True)
    is_close_call = np.isclose(score, calibrator.threshold_, 1e-5, 1e-5)
    differs = (outputs["match"] != (score >= calibrator.threshold_)) & ~is_close_call
    for name, values in expected.items():
        agrees = np.isclose(outputs[name], values, TOLERANCE, TOLERANCE)
        differs |= ~agrees.reshape(TRIAL_PAIRS, -1).all(axis=1)
    if differs.sum() > (EDGE_PAIRS if calibrator.chosen_ == "faircal" else 0):
        problem = f"The graph disagrees with the calibrator on {differs.sum():,} trial pairs"
        raise FaceparityError(f"{problem}, so it was not written. Please report this as a fault.")
    return float(np.abs(outputs["probability"] - probability).max())


@dataclass(frozen=True, eq=False)
class Node:
    """A tensor with one row per pair. Arithmetic on it adds nodes to its graph."""

    graph: GraphProto
    name: str

    def op(self, kind: str, *others: Any, results: int = 1, **attributes: Any) -> "Node":
        """The first result of an ONNX operator that has this as its first input."""
        names = [(v if isinstance(v, Node) else self.constant(v)).name for v in (self, *others)]
        outputs = [f"{kind}{len(self.graph.node)}_{n}" for n in range(results)]
        self.graph.node.append(helper.make_node(kind, names, outputs, **attributes))
        return Node(self.graph, outputs[0])

    def constant(self, values: Any) -> "Node":
        """One in the same graph, stored once. Only an array of integers stays integer."""
        is_index = isinstance(values, np.ndarray) and values.dtype.kind == "i"
        tensor = numpy_helper.from_array(np.asarray(values, np.int64 if is_index else np.float64))
        tensor.name = "c" + hashlib.sha256(tensor.SerializeToString()).hexdigest()[:16]
        if tensor not in self.graph.initializer:
            self.graph.initializer.append(tensor)
        return Node(self.graph, tensor.name)

    def output(self, name: str, *width: int, kind: int = TensorProto.FLOAT) -> None:
        """Make this an output. One that has the name of an input is that input."""
        if name not in (declared.name for declared in self.graph.input):
            self.graph.node.append(helper.make_node("Cast", [self.name], [name], to=kind))
        self.graph.output.append(helper.make_tensor_value_info(name, kind, ["pairs", *width]))

    def sum(self) -> "Node":
        """Of each row, as a column."""
        return self.op("ReduceSum", np.array([1]))

    def columns(self, *places: int) -> "Node":
        return self.op("Gather", np.array(places), axis=1)

    __add__ = partialmethod(op, "Add")
    __sub__ = partialmethod(op, "Sub")
    __mul__ = partialmethod(op, "Mul")
    __truediv__ = partialmethod(op, "Div")
    __matmul__ = partialmethod(op, "MatMul")


Result = tuple[Node, ...]
"""A method's score and probability, and then any new embeddings."""


def _input(graph: GraphProto, name: str, *width: int) -> Node:
    graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["pairs", *width]))
    return Node(graph, name).op("Cast", to=TensorProto.DOUBLE)


def _unit(vectors: Node) -> Node:
    return vectors / (vectors * vectors).sum().op("Sqrt")


def _dot(sides: Sequence[Node]) -> Node:
    return (sides[0] * sides[1]).sum()


def _sigmoid(logits: Node) -> Node:
    # ONNX Runtime's own Sigmoid is an approximation that loses the tails.
    return (logits.op("Neg").op("Exp") + 1).op("Reciprocal")


def _beta_features(score: Node, bounds: Bounds) -> list[Node]:
    place = ((score - bounds[0]) / (bounds[1] - bounds[0])).op("Clip", EPSILON, 1 - EPSILON)
    return [place.op("Log"), (place.op("Neg") + 1).op("Log").op("Neg")]


def _beta(score: Node, beta: BetaMap, coefficients: Sequence[Node] | None = None) -> Node:
    a, b, c = coefficients or (beta.a, beta.b, beta.c)
    rising, falling = _beta_features(score, beta.bounds)
    return _sigmoid(rising * a + falling * b + c)


def _joined(columns: Sequence[Node]) -> Node:
    return columns[0].op("Concat", *columns[1:], axis=1)


def _baseline(calibrator: Calibrator, score: Node, sides: Sequence[Node]) -> Result:
    return score, _beta(score, calibrator.method_.map)


def _faircal(calibrator: Calibrator, score: Node, sides: Sequence[Node]) -> Result:
    method, centres = calibrator.method_, calibrator.centres_
    assert centres is not None
    table = np.c_[[(beta.a, beta.b, beta.c) for beta in method.maps], method.sizes]
    sizes, weighted = [], []
    for side in sides:
        nearness = side @ centres.T - (centres**2).sum(axis=1) / 2
        row = side.constant(table).op("Gather", nearness.op("ArgMax", axis=1, keepdims=0))
        sizes.append(row.columns(3))
        weighted.append(_beta(score, method.overall, [*map(row.columns, range(3))]) * sizes[-1])
    total = sizes[0] + sizes[1]
    mean = (weighted[0] + weighted[1]) / total.op("Max", 1)
    probability = total.op("Less", 1).op("Where", _beta(score, method.overall), mean)
    return probability, probability


def _erase(calibrator: Calibrator, score: Node, sides: Sequence[Node]) -> Result:
    erasure, erased = calibrator.method_.erasure, []
    for side in sides:
        points = (side - erasure.mean) @ erasure.axes
        for matching in erasure.matchings:
            shares = (points @ matching.slopes + matching.intercepts).op("Softmax", axis=1)
            matched = shares @ matching.shifts
            for group, matrix in enumerate(matching.maps):
                matched += shares.columns(group) * (points @ matrix)
            points = matched
        erased.append(_unit((points - erasure.centre) @ erasure.eraser))
    cosine = _dot(erased)
    return cosine, _beta(cosine, calibrator.method_.map), *erased


def _highest(scores: Node, count: int) -> Node:
    return scores.op("TopK", np.array([count]), results=2)


def _crowding(cohort: Cohort, scores: Node) -> Node:
    *counts, wide = cohort.depths()
    highest = _highest(scores, max(*counts, wide))
    means = [highest.columns(*range(count)).sum() / count for count in counts]
    spread_out = highest.columns(*range(wide))
    deviations = spread_out - spread_out.sum() / wide
    variance = (deviations * deviations).sum() / wide
    return _joined([*means, variance.op("Max", 1e-12).op("Sqrt")])


def _linear(features: Sequence[Node], weights: Floats) -> Node:
    return _joined(features) @ weights[:-1, None] + weights[-1]


def _cohortcal(calibrator: Calibrator, score: Node, sides: Sequence[Node]) -> Result:
    method, cohort = calibrator.method_, calibrator.method_.cohort
    if isinstance(method, CohortCal):
        return _cohortcal_v1(method, score, sides)
    centred = [side - cohort.whitening.mean for side in sides]
    whitened = [_unit(side @ cohort.whitening.matrix) for side in centred]
    score = as_cosine(score, method.given_bounds) if method.given_bounds else _dot(whitened)
    first, second = (_dot([c, c]).op("Sqrt").op("Max", SHORTEST).op("Log") for c in centred)
    # A member whom either side matches best ranks last for both.
    scores = [side @ cohort.centres.T for side in whitened]
    kept = [s.op("Less", _highest(s, 1).op("Max", cohort.match_level)) for s in scores]
    scores = [kept[0].op("And", kept[1]).op("Where", s, -2.0) for s in scores]
    near, far = (_crowding(cohort, s) for s in scores)
    context = _joined([near + far, first + second, (first - second).op("Abs")])
    score = _linear([*_beta_features(score, COSINE), context, context * score], method.weights)
    score += (whitened[0] + whitened[1]) @ method.offset[:, None]
    return score, _beta(score, method.map)


def _cohortcal_v1(method: CohortCal, score: Node, sides: Sequence[Node]) -> Result:
    cohort, bounds, regions = method.cohort, method.features.bounds, method.features.regions
    near, far = (_crowding(cohort, side @ cohort.centres.T) for side in sides)
    here, there = ((side @ regions.T).op("Softmax", axis=1) for side in sides)
    crowding = near + far
    features = [*_beta_features(score, bounds), crowding, crowding * as_cosine(score, bounds)]
    logits = _linear([*features, here + there], method.weights)
    return logits, _sigmoid(logits)


EXPORTERS: dict[str, Callable[[Calibrator, Any, Sequence[Node]], Result]] = {
    "baseline": _baseline,
    "faircal": _faircal,
    "cohortcal": _cohortcal,
    "erase": _erase,
}
"""Each takes the pairs' scores, and their two embeddings at unit length."""
