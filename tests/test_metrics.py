import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from faceparity.auditing.folds import calibration_errors, summarise
from faceparity.metrics.predictions import allowed_errors, operating_thresholds
from faceparity.metrics.roc import Roc, threshold_for_fmr
from helpers import comparisons, held_out, metrics_of, synthetic_people

tied_pairs = st.lists(st.tuples(st.integers(-5, 5), st.booleans()), max_size=60).map(
    lambda pairs: tuple(map(np.array, zip(*pairs, (0, True), (1, False), strict=True)))
)


@settings(derandomize=True, deadline=None)
@given(tied_pairs, st.floats(0, 1))
def test_roc_agrees_with_scikit_learn_and_with_counting(pairs, target):
    scores, labels = pairs
    roc = Roc.of(scores, labels)
    fpr, tpr, _ = roc_curve(labels, scores, drop_intermediate=False)
    np.testing.assert_allclose([roc.fpr, roc.tpr], [fpr, tpr])
    assert roc.auroc() == pytest.approx(roc_auc_score(labels, scores))

    cuts = [*np.unique(scores), np.nextafter(float(scores.max()), 99)]
    lowest = min(t for t in cuts if np.mean(scores[~labels] >= t) <= target)
    assert roc.threshold_for_fpr(target) == threshold_for_fmr(scores, labels, target) == lowest
    assert roc.threshold_for_fnr(target) == max(
        t for t in cuts if np.mean(scores[labels] < t) <= target
    )
    best = max(np.mean((scores >= t) == labels) for t in cuts)
    assert np.mean((scores >= operating_thresholds(scores, labels)["accuracy"]) == labels) == best
    assert roc.errors_at(0.5) == ((scores[~labels] >= 0.5).sum(), (scores[labels] < 0.5).sum())


@settings(derandomize=True, deadline=None)
@given(tied_pairs, st.floats(0, 1))
def test_the_start_of_a_curve_is_scikit_learns_until_past_the_rate(pairs, target):
    scores, labels = pairs
    start = Roc.up_to(target, scores, labels)
    fpr, tpr, thresholds = roc_curve(labels, scores, drop_intermediate=False)
    points = [*range(min(np.count_nonzero(fpr <= target) + 1, len(fpr))), -1]
    np.testing.assert_array_equal(start.fpr[points], fpr[points])
    np.testing.assert_array_equal(start.tpr[points], tpr[points])
    np.testing.assert_array_equal(start.thresholds[points[1:]], thresholds[points[1:]])


def test_the_allowed_errors_do_not_depend_on_how_a_product_rounds():
    assert 0.29 * 100 < 29
    assert [allowed_errors(pairs, 0.29) for pairs in (0, 3, 99, 100)] == [0, 0, 28, 29]


def test_averaging_ties_removes_the_effect_of_row_order():
    probabilities, labels = np.full(4, 0.5), np.array([True, True, False, False])
    in_order = calibration_errors(probabilities, labels, bins=2, average_ties=False)
    averaged = calibration_errors(probabilities, labels, bins=2, average_ties=True)
    assert in_order == {"ks": 0.25, "ece": 0.5, "brier": 0.25}
    assert averaged == {"ks": 0, "ece": 0, "brier": 0.25}


def test_strict_counts_group_rates_at_a_threshold_from_the_other_folds():
    images, vectors, pairs = synthetic_people()
    data = comparisons(images, pairs, vectors)
    found = metrics_of(data, held_out("baseline", data)[0]).set_index(["fold", "metric"]).value
    scored = data.scored
    for fold, test in scored.groupby("fold"):
        others = scored[scored.fold != fold]
        impostors = others.score[~others.label].to_numpy()
        threshold = min(s for s in others.score.nlargest(2000) if (impostors >= s).mean() <= 0.01)
        test = test[~test.label].assign(
            wrong=lambda t, threshold=threshold: 100.0 * (t.score >= threshold)
        )
        rates = test[test["group1:site"] == test["group2:site"]].groupby("group1:site").wrong.mean()
        assert found[fold, "achieved_fpr@0.01"] == pytest.approx(test.wrong.mean())
        assert found[fold, "fpr@0.01_aad"] == pytest.approx((rates - rates.mean()).abs().mean())
        assert found[fold, "fpr@0.01_std"] == pytest.approx(rates.std(ddof=0))


@pytest.mark.parametrize("protocol", ["strict", "reproduction"])
def test_a_group_without_impostors_is_left_out_and_counted(protocol):
    images, vectors, pairs = synthetic_people()
    site = pairs.image1.map(images.set_index("image").site)
    thin = (pairs.label == 0) & (
        ((pairs.fold == 1) & (site == "a")) | ((pairs.fold == 2) & (site != "c"))
    )
    data = comparisons(images, pairs[~thin].reset_index(drop=True), vectors)
    folds = metrics_of(data, held_out("oracle", data, protocol)[0], protocol)
    aad = folds[folds.metric == "fpr@0.01_aad"]
    assert aad.groups.tolist() == [2, 1, 3, 3, 3]
    assert aad.value.isna().tolist() == [False, True, False, False, False]
    row = summarise(aad, [], 1).iloc[0]
    assert (row["mean"], row.folds, row.groups) == (pytest.approx(aad.value.dropna().mean()), 4, 2)


@settings(derandomize=True, deadline=None)
@given(tied_pairs, st.sampled_from([1, 50, 1000]), st.booleans())
def test_operating_thresholds_are_those_of_the_whole_curve(pairs, times, tied):
    scores, labels = (np.tile(values, times) for values in pairs)
    if not tied:
        scores = scores + np.random.default_rng(0).normal(size=len(scores))
    roc = Roc.of(scores, labels)
    best = np.argmax(roc.true_accepts - roc.false_accepts)
    upper, lower = roc.thresholds[[best, min(best + 1, len(roc.thresholds) - 1)]]
    middle = (upper + lower) / 2
    assert operating_thresholds(scores, labels) == {
        "accuracy": middle if middle > lower else upper,
        "fpr@0.001": roc.threshold_for_fpr(0.001),
        "fpr@0.01": roc.threshold_for_fpr(0.01),
        "fnr@0.001": roc.threshold_for_fnr(0.001),
        "fnr@0.01": roc.threshold_for_fnr(0.01),
    }
