"""Build a calibrator's graph, check it against the calibrator, and only then write it."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from faceparity.arrays import Floats
from faceparity.calibration.calibrator import Calibrator
from faceparity.calibration.export.graph import Graph, Shape
from faceparity.calibration.export.methods import EXPORTERS, dot, unit
from faceparity.errors import FaceparityError
from faceparity.metrics.similarity import unit_length
from faceparity.store.atomic import atomic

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
        score, probability = calibrator._predict(**given, allow_mismatch=True)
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
