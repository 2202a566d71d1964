"""Erasure, the whitened cohortcal's arithmetic, and how `auto` chooses."""

from threading import Event

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import sqrtm
from sklearn.linear_model import LogisticRegression

from faceparity import Calibrator, NotApplicable
from faceparity.arrays import unit_length
from faceparity.calibration.cohort import fit_with_offsets
from faceparity.calibration.erasure import Erasure
from faceparity.calibration.method import Images, Options, Pairs, cross_validate
from faceparity.calibration.methods import Auto, Choice, choose, explain
from helpers import SHARED, comparisons, held_out, needs_shared, synthetic_people

IMAGES, VECTORS, PAIRS = synthetic_people(people=240)
SITE, PERSON = (IMAGES[name].factorize()[0] for name in ("site", "identity"))


def test_erasure_is_the_formula_of_belrose_and_others():
    side = PERSON // 3 % 2
    unit = unit_length(VECTORS.astype(float))
    centred, onehot = unit - unit.mean(axis=0), np.c_[np.eye(3)[SITE], np.eye(2)[side]]
    root = sqrtm(centred.T @ centred)
    cross = np.linalg.inv(root) @ centred.T @ onehot
    removed = root @ cross @ np.linalg.pinv(cross, rcond=1e-9) @ np.linalg.inv(root)
    found = Erasure.fit(VECTORS, [SITE, side]).transform(VECTORS)
    np.testing.assert_allclose(found, unit_length(centred - centred @ removed.T), atol=1e-9)


def test_erasure_counts_each_person_once_and_unknown_groups_in_no_mean():
    site = np.where(PERSON < 30, -1, SITE)
    erasure = Erasure.fit(VECTORS, [site], PERSON)
    rows = np.r_[np.arange(len(VECTORS)), np.tile(np.flatnonzero(PERSON == 40), 50)]
    again = Erasure.fit(VECTORS[rows], [site[rows]], PERSON[rows])
    np.testing.assert_allclose(again.transform(VECTORS), erasure.transform(VECTORS), atol=1e-9)
    linear = unit_length(VECTORS.astype(float)) @ erasure.axes @ erasure.eraser
    means = pd.DataFrame(linear).groupby(site).mean()
    assert means.loc[0:].std().max() < 1e-9 < means.std().max()
    with pytest.raises(NotApplicable, match="two or more groups"):
        Erasure.fit(VECTORS, [np.where(SITE == 0, 0, -1)])


def test_covariance_matching_hides_a_difference_in_spread():
    random, group = np.random.default_rng(0), np.arange(4000) % 2
    vectors = random.normal(size=(4000, 12))
    vectors[:, 0] += 6 * group - 3
    vectors[group == 1, 1:4] *= 2

    def gap(**settings):
        erased = Erasure.fit(vectors, [group], **settings).transform(vectors)
        return np.linalg.norm(np.cov(erased[group == 0].T) - np.cov(erased[group == 1].T))

    assert gap(match_covariance=True) < gap() / 3


def test_offsets_by_image_are_a_logistic_regression_on_their_sums(monkeypatch):
    for ridge in ("RIDGE", "DIRECTION_RIDGE"):
        monkeypatch.setattr(f"faceparity.calibration.cohort.{ridge}", 2)
    random = np.random.default_rng(0)
    features, places = random.normal(size=(3, 900)), random.normal(size=(40, 5))
    first, second = random.integers(40, size=(2, 900))
    design = np.c_[features.T, places[first] + places[second]]
    labels = design.sum(axis=1) + 3 * random.normal(size=900) > 1
    weights, slopes = fit_with_offsets(features, labels, places, (first, second))
    expected = LogisticRegression(C=1 / 2, tol=1e-10).fit(design, labels)
    np.testing.assert_allclose(np.r_[weights[:-1], slopes], expected.coef_[0], atol=1e-5)
    assert weights[-1] == pytest.approx(expected.intercept_[0], abs=1e-5)


def test_cohortcal_keeps_the_knowledge_in_given_scores():
    vendor = PAIRS.assign(score=0.5 * PAIRS.label + np.linspace(0, 0.1, len(PAIRS)))
    data = comparisons(IMAGES, vendor, VECTORS)
    data.scored["tested"] = tested = data.scored.fold == 1
    matches = held_out("cohortcal", data)[0].of().probability > 0.5
    assert (matches == PAIRS.label[tested]).mean() > 0.999


@pytest.mark.parametrize(
    ("genuine_gain", "bias", "method", "reason"),
    [
        (0, 0, "baseline", "no other method was clearly better"),
        (0.005, 0, "baseline", "no other method was clearly better"),
        (1, 0, "faircal", "lowered the FNMR at an FMR of 0.1%"),
        (2, 0.8, "baseline", "FairCal was clearly less even by site"),
    ],
)
def test_a_method_is_taken_only_for_a_clear_gain_at_no_price(genuine_gain, bias, method, reason):
    random = np.random.default_rng(0)
    labels, first = np.arange(60_000) < 6000, random.integers(3000, size=60_000)
    second = np.where(labels, first, (first + 2 * random.integers(1, 1500, 60_000)) % 3000)
    raw = random.normal(3.0 * labels)
    pairs = Pairs(Images(attributes={"site": np.arange(3000) % 2}), first, second, raw)
    other = raw + genuine_gain * labels + bias * (first % 2)
    choice = choose({"baseline": raw, "faircal": other}, pairs, labels, Options(target_fpr=0.001))
    assert choice.method == method
    assert reason in choice.reason


def test_auto_mends_a_planted_bias_and_ranks_as_its_choice_on_the_raw_scale():
    data = comparisons(IMAGES, PAIRS, VECTORS)
    data.scored["tested"] = tested = data.scored.fold == 1
    result, options = held_out("auto", data)
    (chosen,) = options.notes["chosen"]
    assert chosen in ("erase", "cohortcal")
    assert options.notes["choice"].startswith("Auto chose ")
    assert options.maps.counts.total() == 1
    found = result.of()
    (own,) = held_out(chosen, data)[0].variants.values()
    np.testing.assert_array_equal(found.score.argsort(), own.score.argsort())
    np.testing.assert_array_equal(found.probability, own.probability)
    impostors = data.scored.score[~tested & ~data.scored.label]
    threshold = result.thresholds[result.variant(), 1]["fpr@0.01"]
    assert threshold == pytest.approx(impostors.quantile(0.99), abs=0.005)


@pytest.mark.parametrize("has_embeddings", [True, False])
def test_auto_leaves_a_model_alone_that_has_nothing_to_mend(has_embeddings):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(240, 16))[PERSON] + 0.6 * random.normal(size=VECTORS.shape)
    data = comparisons(IMAGES, PAIRS, vectors)
    data.scored["tested"] = tested = data.scored.fold < 3
    result, options = held_out("auto", data if has_embeddings else data._replace(vectors=None))
    assert options.notes["chosen"] == ["baseline"] * 2
    assert ("need embeddings" in options.notes["choice"]) != has_embeddings
    np.testing.assert_array_equal(result.of().score, data.scored.score[tested])


@pytest.mark.parametrize("method", ["faircal", "erase"])
def test_a_calibrator_that_chose_a_method_is_that_method(method, monkeypatch, tmp_path):
    monkeypatch.setattr(Auto, "trial", lambda *_: Choice(method, "it was told to"))
    rows = comparisons(IMAGES, PAIRS, VECTORS).scored[["first", "second"]].to_numpy()
    auto, named = (
        Calibrator(name).fit(rows, PAIRS.label, embeddings=VECTORS, groups=SITE[rows])
        for name in ("auto", method)
    )
    auto.save(tmp_path / "saved")
    loaded = Calibrator.load(tmp_path / "saved")
    assert (loaded.chosen_, loaded.threshold_) == (method, named.threshold_)
    np.testing.assert_array_equal(
        *(c.decision_function(rows, embeddings=VECTORS) for c in (loaded, named))
    )


def test_folds_side_by_side_are_noted_in_their_own_order(monkeypatch):
    second_is_noted, fit_one = Event(), Auto._fit_one

    def trial(pairs, labels, options):
        assert options.fold == 2 or second_is_noted.wait(60)
        return Choice("baseline" if options.fold == 2 else "erase", "told")

    monkeypatch.setattr(Auto, "trial", trial)
    monkeypatch.setattr(Auto, "_fit_one", lambda *given: second_is_noted.set() or fit_one(*given))
    data, options = comparisons(IMAGES, PAIRS, VECTORS), Options()
    data.scored["tested"] = data.scored.fold < 3
    cross_validate(Auto, data.scored_pairs(), options, VECTORS, threads=2)
    assert options.notes["chosen"] == ["erase", "baseline"]


def test_folds_that_disagree_are_told_in_one_sentence():
    choices = [Choice("baseline", "A"), Choice("erase", "B"), Choice("erase", "C")]
    assert explain(choices) == (
        "Auto chose Erasure in 2 of 3 folds (in the first of them, B), and kept the baseline in 1."
    )


@needs_shared
@pytest.mark.parametrize(("model", "least_tpr"), [("-dlib", 88), ("-mobilefacenet", 97.37)])
def test_erasure_on_real_faces(model, least_tpr):
    from sklearn.metrics import roc_curve

    folder = SHARED / "data/lfw"
    images, pairs = pd.read_csv(folder / "images.csv"), pd.read_parquet(folder / "pairs.parquet")
    table = pd.read_parquet(folder / f"embeddings{model}.parquet").set_index("image")
    vectors = np.stack(table.embedding[images.image])
    rows = np.stack([pd.Index(images.image).get_indexer(pairs[f"image{n}"]) for n in (1, 2)], 1)
    race, gender, person = (images[c].factorize()[0] for c in ("race", "gender", "identity"))
    tprs = []
    for _, fold in pairs.groupby("fold"):
        seen = np.setdiff1d(rows, rows[fold.index])
        erasure = Erasure.fit(vectors[seen], [race[seen], gender[seen]], person[seen])
        scores = erasure.transform(vectors)[rows[fold.index]].prod(axis=1).sum(axis=1)
        tprs.append(np.interp(0.001, *roc_curve(fold.label, scores)[:2]))
    assert 100 * np.mean(tprs) > least_tpr
