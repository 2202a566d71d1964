"""Calibrators as ONNX graphs."""

import numpy as np
import onnxruntime
import pytest

from faceparity import Calibrator, FaceparityError
from faceparity.calibration.export import EXPORTERS, export
from test_calibrator import DATA, LABELS, NEW, ROWS, VECTORS, fitted, given

COSINES = DATA.scored.score.to_numpy()


def run_graph(path, **feed):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    feed = {name: np.float32(values) for name, values in feed.items()}
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feed), strict=True))


@pytest.mark.parametrize("scores", [None, "similarity", "distance"])
@pytest.mark.parametrize(
    ("method", "settings"),
    [(m, {}) for m in ("baseline", "faircal", "cohortcal", "erase", "auto")]
    + [("erase", {"match_covariance": True})],
)
def test_a_graph_gives_the_calibrators_answers(method, settings, scores, tmp_path):
    # Rounded, so that some scores equal the threshold.
    values = {"similarity": 0.7 * (50 * COSINES).round(), "distance": (1 - COSINES).round(2)}
    old, new = (values[scores][rows] if scores else None for rows in (~NEW, NEW))
    calibrator = Calibrator(
        method, target_fmr=0.01, distance=scores == "distance", settings=settings
    )
    calibrator.fit(ROWS[~NEW], LABELS[~NEW], scores=old, **given(~NEW))
    inputs = export(calibrator, tmp_path / "graph").inputs
    sides = {"embedding1": VECTORS[ROWS[NEW, 0]], "embedding2": VECTORS[ROWS[NEW, 1]]}
    feed = {name: sides.get(name, new) for name in inputs}
    found = run_graph(tmp_path / "graph", **feed)
    arguments = {"X": ROWS[NEW], "embeddings": VECTORS, "scores": new}
    np.testing.assert_allclose(found["score"], calibrator.decision_function(**arguments), atol=1e-3)
    expected = calibrator.predict_proba(**arguments)[:, 1]
    np.testing.assert_allclose(found["probability"], expected, atol=1e-4)
    np.testing.assert_array_equal(found["match"], calibrator.predict(**arguments))
    if method == "erase":
        erased = calibrator.transform(sides["embedding2"])
        np.testing.assert_allclose(found["new_embedding2"], erased, atol=1e-6)
    for name in inputs:
        for broken in (np.nan, 0) if name in sides else (np.nan,):
            outputs = run_graph(tmp_path / "graph", **feed | {name: broken * feed[name]})
            assert not outputs["match"].any()


def test_a_graph_that_disagrees_is_not_written(tmp_path, monkeypatch):
    right = EXPORTERS["baseline"]

    def wrong(*arguments):
        score, probability = right(*arguments)
        return score, probability * 0.99

    monkeypatch.setitem(EXPORTERS, "baseline", wrong)
    with pytest.raises(FaceparityError, match="disagrees"):
        export(fitted("baseline"), tmp_path / "graph")
    with pytest.raises(FaceparityError, match="fsn cannot be exported"):
        export(fitted("fsn"), tmp_path / "graph")
    assert not any(tmp_path.iterdir())
