import warnings
from functools import partial

import numpy as np
import pytest
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from faceparity.calibration.maps import MapFitter

GRID = np.linspace(-0.5, 0.9, 50)


def sample(a, b, c, count=4000):
    random = np.random.default_rng(0)
    scores = random.uniform(-0.6, 0.95, count)
    unit = (scores + 1) / 2
    return scores, random.random(count) < expit(a * np.log(unit) - b * np.log(1 - unit) + c)


def betacal_fit(scores, labels):
    with warnings.catch_warnings():
        from betacal import BetaCalibration

        return BetaCalibration("abm").fit((scores + 1) / 2, labels)


@pytest.mark.parametrize(
    ("truth", "zeroed"), [((4, 2, 0), None), ((9, -1.5, 5), "b"), ((-2, 3, -5), "a")]
)
def test_beta_fit_equals_betacal_run_to_convergence(truth, zeroed, monkeypatch):
    converged = partial(LogisticRegression, solver="newton-cholesky", tol=1e-12, max_iter=1000)
    monkeypatch.setattr("betacal.beta_calibration.LogisticRegression", converged)
    scores, labels = sample(*truth)
    fitted = MapFitter().fit(scores, labels)
    assert [name for name in "ab" if getattr(fitted, name) == 0] == [zeroed] * bool(zeroed)
    np.testing.assert_allclose(
        fitted(GRID), betacal_fit(scores, labels).predict((GRID + 1) / 2), atol=1e-7
    )


@pytest.mark.parametrize("crowded_from", [1, 0.94, -1])
def test_a_fit_to_over_a_million_scores_is_the_maximum_likelihood(crowded_from):
    scores, labels = sample(4, 2, 0, 1_100_000)
    # As a softmax's outputs are, so that one bin holds very different scores.
    scores = np.where(scores > crowded_from, 1 - 2 * ((1 - scores) / 2) ** 8, scores)
    unit = (scores + 1) / 2
    features = np.column_stack([np.log(unit), -np.log(1 - unit)])
    exact = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(features, labels)
    assert (exact.coef_ > 0).all()
    found = MapFitter().fit(scores, labels)(scores)
    np.testing.assert_allclose(found, exact.predict_proba(features)[:, 1], atol=1e-6)


def test_a_few_far_scores_do_not_hide_a_million_others_in_one_bin():
    scores, labels = sample(4, 2, 0, 1_100_000)
    scores /= 100_000
    scores[:4], labels[:4] = [-0.5, -0.5, 0.25, 0.25], [True, False, True, False]
    scores[4], labels[4] = -0.5 + 1e-9, False
    unit = (scores + 1) / 2
    fitted = MapFitter().fit(scores, labels)
    # At the maximum, the residuals are uncorrelated with each feature that has a slope.
    residuals = fitted(scores) - labels
    assert fitted.a or fitted.b
    for slope, feature in ((fitted.a, np.log(unit)), (fitted.b, np.log(1 - unit))):
        assert not slope or abs(residuals @ feature) < 1e-4


@pytest.mark.parametrize("truth", [(4, 2, 0), (9, -1.5, 5), (-2, 3, -5)])
def test_betacal_calibrator_is_the_librarys_own_and_leaves_warnings_on(truth):
    scores, labels = sample(*truth)
    expected = betacal_fit(scores, labels).predict((GRID + 1) / 2)
    filters = list(warnings.filters)
    np.testing.assert_allclose(MapFitter("betacal").fit(scores, labels)(GRID), expected, atol=1e-12)
    assert warnings.filters == filters


@pytest.mark.parametrize("calibrator", ["beta", "betacal", "isotonic", "histogram"])
def test_separable_scores_are_fitted_to_platts_targets(calibrator):
    scores, labels = np.repeat([0.1, 0.7], [8, 3]), np.repeat([False, True], [8, 3])
    fitter = MapFitter(calibrator)
    np.testing.assert_allclose(
        fitter.fit(scores, labels)(np.array([0.1, 0.7])), [1 / 10, 4 / 5], atol=2e-3
    )
    assert fitter.counts == {"separable": 1}


def test_one_score_for_everything_gives_one_probability():
    fitted = MapFitter().fit(np.full(6, 0.3), np.arange(6) < 3)
    np.testing.assert_allclose(fitted(GRID), 0.5, atol=1e-6)


@pytest.mark.parametrize("labels", [[], [True, True], [False]])
def test_a_subset_without_both_classes_takes_the_global_map(labels):
    fitter = MapFitter()
    scores, known = sample(4, 2, 0)
    subset = len(scores) + np.arange(len(labels))
    scores, known = np.r_[scores, np.zeros(len(labels))], np.r_[known, np.array(labels, bool)]
    overall, (local,) = fitter.fit_each(scores, known, [subset])
    assert local is overall
    assert fitter.counts["global"] == 1


def test_a_score_just_over_one_is_fine():
    fitted = MapFitter().fit(*sample(4, 2, 0))
    assert 0.999 < fitted(np.array([1.0000002]))[0] <= 1


def test_isotonic_and_histogram_maps():
    scores, labels = sample(4, 2, 0, count=500)
    expected = IsotonicRegression(out_of_bounds="clip").fit(scores, labels).predict(GRID)
    np.testing.assert_allclose(MapFitter("isotonic").fit(scores, labels)(GRID), expected)
    order = np.argsort(scores)
    shares = labels[order].reshape(25, 20).mean(axis=1).repeat(20)
    np.testing.assert_allclose(MapFitter("histogram").fit(scores, labels)(scores[order]), shares)
