from functools import cache

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score, roc_curve

from faceparity.calibration.learned import fairness_penalty
from faceparity.calibration.method import Method, Options, cross_validate
from faceparity.calibration.methods import Gst, nearest_threshold
from faceparity.config.registry import METHODS
from faceparity.metrics.predictions import Prediction, Variant
from helpers import comparisons, held_out, metrics_of, synthetic_people

IMAGES, VECTORS, PAIRS = synthetic_people()
SITES = IMAGES.site.factorize()[0]
QUICK = {
    "agenda": {"episodes": 2, "identity_epochs": 3, "discriminator_epochs": 2, "episode_epochs": 1}
}
QUICK |= {"pass": QUICK["agenda"], "ftc": {"epochs": 1}}


def predict(method, pairs=PAIRS, clusters=SITES, images=IMAGES, folds=range(6), **options):
    """The scores and probabilities of the pairs in these folds."""
    data = comparisons(images, pairs, VECTORS, clusters)
    data.scored["tested"] = data.scored.fold.isin(folds)
    result, _ = held_out(method, data, **QUICK.get(method, {}) | options)
    return np.array(result.of())


@cache
def first_fold(method):
    return predict(method, folds=[1])


@pytest.mark.parametrize("method", METHODS)
def test_a_test_folds_labels_do_not_reach_its_predictions(method):
    flipped = PAIRS.assign(label=np.where(PAIRS.fold == 1, 1 - PAIRS.label, PAIRS.label))
    np.testing.assert_array_equal(predict(method, flipped, folds=[1]), first_fold(method))
    flipped = PAIRS.assign(label=np.where(PAIRS.fold == 2, 1 - PAIRS.label, PAIRS.label))
    assert not np.array_equal(predict(method, flipped, folds=[1])[1], first_fold(method)[1])


@pytest.mark.parametrize("method", METHODS)
def test_swapping_a_pairs_sides_changes_nothing(method):
    swapped = PAIRS.rename(columns={"image1": "image2", "image2": "image1"})
    np.testing.assert_allclose(predict(method, swapped, folds=[1]), first_fold(method), atol=1e-6)


def test_faircal_with_one_cluster_is_the_baseline():
    np.testing.assert_allclose(
        predict("faircal", clusters=0 * SITES)[1], predict("baseline")[1], atol=1e-9
    )


def test_faircal_evens_out_a_planted_bias():
    data = comparisons(IMAGES, PAIRS, VECTORS, SITES)
    aad = {
        m: metrics_of(data, held_out(m, data)[0]).query("metric == 'fpr@0.01_aad'").value.mean()
        for m in ("baseline", "faircal")
    }
    assert aad["faircal"] < 0.6 * aad["baseline"]


@pytest.mark.parametrize("method", ["faircal", "fsn"])
def test_clusters_without_calibration_pairs_fall_back_to_the_global_fit(method):
    fold = IMAGES.image.map(PAIRS.groupby("image1").fold.first()).ffill().astype(int)
    data = comparisons(IMAGES, PAIRS, VECTORS, fold - 1)
    result, options = held_out(method, data)
    expected = predict("baseline")[1 if method == "faircal" else 0]
    np.testing.assert_allclose(result.of().score, expected)
    assert options.maps.counts["global"] == 5 * len(result.variants)


def test_oracle_zeroes_mixed_pairs_only_under_the_papers_protocols():
    images = IMAGES.assign(site=IMAGES.site.where(IMAGES.identity != "p0"))
    first, second = (PAIRS[c].map(images.set_index("image").site) for c in ("image1", "image2"))
    unknown = (first.isna() | second.isna()).to_numpy()
    mixed = (first != second).to_numpy() & ~unknown
    overall = predict("baseline")[1]
    paper, strict = (
        predict("oracle", images=images, protocol=p)[1] for p in ("original", "strict")
    )
    assert (paper[mixed] == 0).all()
    np.testing.assert_allclose(paper[unknown], overall[unknown])
    np.testing.assert_allclose(strict[mixed | unknown], overall[mixed | unknown])


def test_fsns_threshold_is_a_corner_of_scikit_learns_curve():
    random = np.random.default_rng(1)
    chosen = []
    for size in random.integers(5, 3000, 60):
        labels = np.r_[True, False, random.random(size) < 0.3]
        scores = np.round(random.normal(labels, 1), 2)
        fpr, _, thresholds = roc_curve(labels, scores)
        chosen.append(thresholds[abs(fpr - 0.001) == abs(fpr - 0.001).min()].min())
        assert nearest_threshold(scores, labels, 0.001) == (
            None if np.isinf(chosen[-1]) else chosen[-1]
        )
    assert np.isinf(chosen).any()


@pytest.mark.parametrize("target", [0.01, 0.1, 0.3, 0.6])
def test_fsns_threshold_is_found_where_the_curve_has_few_corners(target):
    random = np.random.default_rng(2)
    for size in random.integers(5, 400, 80):
        labels = np.r_[True, False, random.random(size) < 0.02]
        scores = random.normal(labels, 1)
        fpr, _, thresholds = roc_curve(labels, scores)
        corner = thresholds[abs(fpr - target) == abs(fpr - target).min()].min()
        assert nearest_threshold(scores, labels, target) == (None if np.isinf(corner) else corner)


def test_fsn_follows_the_protocol_on_targets_and_unreachable_thresholds():
    data = comparisons(IMAGES, PAIRS, VECTORS, np.arange(len(IMAGES)) % 149)
    (paper, noted), (strict, _) = (held_out("fsn", data, p) for p in ("reproduction", "strict"))
    assert list(paper.variants) == [Variant(None, 0.001)]
    assert list(strict.variants) == [Variant(None, 0.001), Variant(None, 0.01)]
    assert noted.maps.counts["sentinel"] > 0
    shift = [(data.scored.score - r.of().score).max() for r in (paper, strict)]
    assert shift[0] > 0.7 > 0.3 > shift[1]


def test_agenda_is_seeded_and_keeps_identity():
    first, again, other = (predict("agenda", folds=[1], seed=seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)
    assert roc_auc_score(PAIRS.label[PAIRS.fold == 1], first[0]) > 0.85


def test_agendas_adversary_narrows_the_gap_between_groups(monkeypatch):
    def gap():
        """How much more alike impostors are within a group than across groups."""
        settings = {"episodes": 20, "episode_epochs": 5, "discriminator_epochs": 25}
        score = predict("agenda", PAIRS[PAIRS.fold < 3].reset_index(), folds=[1], **settings)[0]
        pairs = PAIRS[PAIRS.fold == 1]
        first, second = (pairs[c].map(IMAGES.set_index("image").site) for c in ("image1", "image2"))
        return roc_auc_score((first == second)[pairs.label == 0], score[pairs.label == 0])

    adversarial = gap()
    monkeypatch.setattr("faceparity.calibration.learned.DEBIASING_WEIGHT", 0)
    assert adversarial < gap() - 0.02


def test_gst_gives_each_group_the_target_rate_on_its_calibration_pairs():
    data = comparisons(IMAGES, PAIRS, VECTORS)
    pairs, labels = data.pairs(), data.scored.label.to_numpy()
    fitted = Gst.fit(
        pairs, labels, Options(protocol={"fsn_unreachable": "global"}, target_fpr=0.05)
    )
    scores, cut = fitted.predict(pairs).score, np.quantile(pairs.score[~labels], 0.95)
    assert [
        np.mean(scores[~labels & (pairs.group == g)] >= cut) for g in range(3)
    ] == pytest.approx([0.05] * 3, abs=0.01)
    np.testing.assert_array_equal(scores[pairs.group < 0], pairs.score[pairs.group < 0])


def test_ftcs_penalty_is_the_double_sum():
    torch.manual_seed(0)
    logits, labels, groups = (
        torch.randn(12, 2),
        torch.randint(2, (12,)),
        torch.randint(-1, 3, (12,)),
    )
    expected = sum(
        logits[i].dist(logits[j]) ** 2 / (groups == groups[i]).sum() / (groups == groups[j]).sum()
        for i in range(12)
        for j in range(12)
        if labels[i] == labels[j] and min(groups[i], groups[j]) >= 0
    )
    torch.testing.assert_close(fairness_penalty(logits, labels, groups), expected)


def test_a_method_cannot_tell_a_test_pairs_label_from_the_identities():
    class Cheat(Method):
        @classmethod
        def fit(cls, pairs, labels, options):
            fitted, person = cls(), pairs.images.identity
            assert ((person[pairs.first] == person[pairs.second]) == labels).all()
            fitted.remembered = person
            return fitted

        def predict(self, pairs):
            same = [
                p[pairs.first] == p[pairs.second] for p in (self.remembered, pairs.images.identity)
            ]
            return Prediction(np.any(same, axis=0) * 1.0, np.full(len(pairs.score), 0.5))

    scored = comparisons(IMAGES, PAIRS, VECTORS).scored_pairs()
    result = cross_validate(Cheat, scored, Options(), VECTORS)
    assert roc_auc_score(PAIRS.label, result.variants[Variant()].score) == 0.5
