"""A calibrator as an ONNX graph."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from faceparity.arrays import Floats, unit_length
from faceparity.calibration import cohort as cohortcal
from faceparity.calibration import cohort as cohortcal_v1
from faceparity.calibration.calibrator import Calibrator
from faceparity.calibration.cohort import Cohort
from faceparity.calibration.erasure import Erasure
from faceparity.calibration.maps import COSINE, BetaMap, Bounds
from faceparity.errors import FaceparityError
from faceparity.files import atomic

# Write an ONNX graph as ordinary arithmetic.

OPSET, IR_VERSION = 18, 8
"""Old enough for ONNX Runtime 1.14."""
Shape = list[int | str]


@dataclass(frozen=True, eq=False)
class Value:
    graph: "Graph"
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        """An ONNX operator with this as its first input."""
        return self.graph.node(kind, self, *others, **attributes)[0]

    def sum(self) -> "Value":
        """Of each row, as a column."""
        return self.op("ReduceSum", np.array([1]))

    def first_columns(self, count: int) -> "Value":
        return self.op("Slice", np.array([0]), np.array([count]), np.array([1]))

    def column(self, place: int) -> "Value":
        return self.op("Gather", np.array([place]), axis=1)

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self.op("MatMul", other)


@dataclass
class Graph:
    """Takes and gives float32, but works in float64, as a FairCal threshold can be very near 1."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: dict[tuple[Any, ...], TensorProto] = field(default_factory=dict)
    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    outputs: list[onnx.ValueInfoProto] = field(default_factory=list)

    def constant(self, given: Any) -> Value:
        """Only an array of integers stays integer. Equal constants are stored once."""
        is_index = isinstance(given, np.ndarray) and given.dtype.kind == "i"
        array = np.asarray(given, np.int64 if is_index else np.float64)
        key = is_index, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"c{len(self.constants)}")
        return Value(self, self.constants[key].name)

    def node(self, kind: str, *inputs: Any, results: int = 1, **attributes: Any) -> list[Value]:
        names = [(v if isinstance(v, Value) else self.constant(v)).name for v in inputs]
        outputs = [f"{kind}{len(self.nodes)}_{n}" for n in range(results)]
        self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return [Value(self, name) for name in outputs]

    def input(self, name: str, shape: Shape) -> Value:
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return Value(self, name).op("Cast", to=TensorProto.DOUBLE)

    def output(self, name: str, value: Value, shape: Shape, kind: int = TensorProto.FLOAT) -> None:
        """An output that has the name of an input is that input."""
        if name not in (given.name for given in self.inputs):
            self.nodes.append(helper.make_node("Cast", [value.name], [name], to=kind))
        self.outputs.append(helper.make_tensor_value_info(name, kind, shape))

    def model(self, about: dict[str, str]) -> onnx.ModelProto:
        graph = helper.make_graph(
            self.nodes, "calibrator", self.inputs, self.outputs, list(self.constants.values())
        )
        model = helper.make_model(
            graph,
            producer_name="faceparity",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
        helper.set_model_props(model, about)
        onnx.checker.check_model(model, full_check=True)
        return model


# The arithmetic of each method that can be exported. Every value has one row per pair.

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


# Build a calibrator's graph, check it against the calibrator, and only then write it.

SIDES = ("embedding1", "embedding2")
TRIAL_PAIRS = 1000
TOLERANCE = 1e-3
"""The library works partly in float32, and the graph does not."""
EDGE_PAIRS = 2
"""An embedding on the border of two clusters can fall on either side, by rounding."""


@dataclass(frozen=True)
class Exported:
    inputs: list[str]
    outputs: list[str]
    difference: float
    """The largest in any probability, on the trial pairs."""


def export(calibrator: Calibrator, path: Path) -> Exported:
    if calibrator.chosen_ not in EXPORTERS:
        raise FaceparityError(
            f"{calibrator.chosen_} cannot be exported. These can: {', '.join(EXPORTERS)}."
        )
    model = _model(calibrator)
    content = model.SerializeToString()
    difference = _check(calibrator, content)
    with atomic(path) as scratch:
        scratch.write_bytes(content)
    inputs, outputs = ([v.name for v in ends] for ends in (model.graph.input, model.graph.output))
    return Exported(inputs, outputs, difference)


def _score_input(calibrator: Calibrator) -> str:
    """ONNX lets an input share the name of the output `score` only if the two are equal."""
    if calibrator.distance:
        return "distance"
    return "score" if calibrator.chosen_ == "baseline" else "raw_score"


def _model(calibrator: Calibrator) -> onnx.ModelProto:
    graph, sides, threshold = Graph(), [], calibrator.threshold_
    pairs: Shape = ["pairs"]
    vectors: Shape = ["pairs", calibrator.dimensions_ or 0]
    if calibrator.needs_embeddings:
        sides = [unit(graph.input(name, vectors)) for name in SIDES]
    if calibrator.needs_scores:
        given = graph.input(_score_input(calibrator), pairs).op("Unsqueeze", np.array([1]))
        score = given.op("Neg") if calibrator.distance else given
        if calibrator.chosen_ == "baseline":
            # A score equal to the threshold must still match once it is rounded to float32.
            threshold = float(np.float32(threshold))
    else:
        score = dot(sides)
    result = EXPORTERS[calibrator.chosen_](calibrator, score, sides)
    # This is NaN for a NaN or an embedding of zeros, which must not come out as a match.
    blank = (score + dot(sides) if sides else score) * 0
    decided, probability = (
        (value + blank).op("Squeeze", np.array([1])) for value in (result.score, result.probability)
    )
    graph.output("score", decided, pairs)
    graph.output("probability", probability, pairs)
    graph.output("match", decided.op("GreaterOrEqual", threshold), pairs, onnx.TensorProto.BOOL)
    for name, erased in zip(SIDES, result.embeddings, strict=False):
        graph.output(f"new_{name}", erased, vectors)
    about = {"method": calibrator.chosen_, "threshold": threshold}
    about["target_fmr"] = calibrator.target_fmr
    return graph.model({name: str(value) for name, value in about.items()})


def _trial_embeddings(calibrator: Calibrator, random: np.random.Generator) -> Floats:
    """The first sides and then the second, which run from unrelated to nearly the same."""
    if calibrator.embedding_profile_:
        drawn = calibrator.embedding_profile_.draw(2 * TRIAL_PAIRS, random)
    else:
        drawn = random.normal(size=(2 * TRIAL_PAIRS, calibrator.dimensions_ or 0))
    first, other = np.split(unit_length(drawn), 2)
    share = np.linspace(0, 0.8, TRIAL_PAIRS)[:, None]
    return np.r_[first, share * first + (1 - share) * other].astype(np.float32)


def _check(calibrator: Calibrator, content: bytes) -> float:
    random, feed = np.random.default_rng(0), {}
    given: dict[str, Any] = {}
    if calibrator.needs_embeddings:
        given["embeddings"] = _trial_embeddings(calibrator, random)
        given["X"] = np.arange(2 * TRIAL_PAIRS).reshape(2, -1).T
        feed = dict(zip(SIDES, np.split(given["embeddings"], 2), strict=True))
    if calibrator.needs_scores:
        low, high = calibrator.score_profile_.range if calibrator.score_profile_ else (-1.0, 1.0)
        scores = np.linspace(low, high, TRIAL_PAIRS, dtype=np.float32)
        feed[_score_input(calibrator)] = given["scores" if given else "X"] = scores
    with warnings.catch_warnings(action="ignore"):
        score, probability = calibrator.score_and_probability(**given, allow_mismatch=True)
        expected = {"score": score, "probability": probability}
        if calibrator.chosen_ == "erase":
            erased = calibrator.transform(given["embeddings"], allow_mismatch=True)
            expected["new_embedding1"], expected["new_embedding2"] = np.split(erased, 2)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    found = dict(zip(names, session.run(names, feed), strict=True))
    is_close_call = np.isclose(score, calibrator.threshold_, 1e-5, 1e-5)
    differs = (found["match"] != (score >= calibrator.threshold_)) & ~is_close_call
    for name, values in expected.items():
        agrees = np.isclose(found[name], values, TOLERANCE, TOLERANCE)
        differs |= ~agrees.reshape(TRIAL_PAIRS, -1).all(axis=1)
    if differs.sum() > (EDGE_PAIRS if calibrator.chosen_ == "faircal" else 0):
        raise FaceparityError(
            f"The graph disagrees with the calibrator on {differs.sum():,} of {TRIAL_PAIRS:,} "
            "trial pairs, so it was not written. Please report this as a fault."
        )
    return float(np.abs(found["probability"] - probability).max())
