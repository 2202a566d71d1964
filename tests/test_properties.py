"""What must hold on any scores, however few, tied or extreme."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from faceparity import Options, Pairs
from faceparity.arrays import exact_cosines
from faceparity.calibration.maps import COSINE, MapFitter, fit_beta
from faceparity.calibration.method import Images
from faceparity.calibration.methods import Baseline, FairCal, Fsn, Oracle
from faceparity.config.registry import PRESETS

quick = settings(derandomize=True, deadline=None, max_examples=60)
scores = st.floats(-1, 1) | st.sampled_from([-1, 0.25, 1, 1.0000002])
rows = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), scores, st.booleans()), max_size=80)
calibrators = st.sampled_from(["beta", "isotonic", "histogram"])


def predicted(method, given, calibrator, clusters=3, swapped=False):
    first, second, score, labels = map(
        np.array, zip((0, 1, 0.5, True), (2, 3, 0.1, False), *given, strict=True)
    )
    sides = (second, first) if swapped else (first, second)
    pairs = Pairs(Images(cluster=np.arange(6) % clusters), *sides, score, (first + second) % 3 - 1)
    options = Options(MapFitter(calibrator), PRESETS["strict"].model_dump())
    return method.fit(pairs, labels, options).predict(pairs).probability


@quick
@given(rows, calibrators, st.sampled_from([Baseline, FairCal, Fsn, Oracle]))
def test_probabilities_stay_in_range_and_ignore_the_order_of_the_sides(given, calibrator, method):
    found = predicted(method, given, calibrator)
    assert ((found >= 0) & (found <= 1)).all()
    np.testing.assert_allclose(predicted(method, given, calibrator, swapped=True), found, atol=1e-6)


@quick
@given(rows, calibrators)
def test_faircal_with_one_cluster_is_the_baseline(given, calibrator):
    np.testing.assert_allclose(
        predicted(FairCal, given, calibrator, clusters=1),
        predicted(Baseline, given, calibrator),
        atol=1e-6,
    )


@settings(quick, max_examples=20)
@given(st.integers(0, 999), st.integers(200, 30_000), st.floats(0.1, 0.8), st.floats(0.02, 0.9))
def test_a_fit_that_starts_from_bins_is_as_likely_as_scikit_learns(seed, count, gap, share):
    random = np.random.default_rng(seed)
    labels = (random.random(count) < share) | (np.arange(count) < 5)
    score = np.tanh(random.normal(gap * labels, 0.25))
    fitted = fit_beta(score, labels.astype(float), COSINE)
    features = np.c_[np.log((1 + score) / 2), -np.log((1 - score) / 2)]
    features = features[:, [fitted.a != 0, fitted.b != 0]]
    expected = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(
        features, labels
    )
    np.testing.assert_allclose(fitted(score), expected.predict_proba(features)[:, 1], atol=1e-6)


@settings(quick, max_examples=10)
@given(st.integers(1, 200_000), st.integers(0, 500))
def test_cosines_come_back_in_the_order_of_the_pairs(images, count):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(images, 3)).astype(np.float32)
    first, second = random.integers(images, size=(2, count), dtype=np.int32)
    unit = vectors / np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
    expected = (unit[first] * unit[second]).sum(axis=1)
    np.testing.assert_allclose(exact_cosines(vectors, first, second), expected, atol=1e-14)
