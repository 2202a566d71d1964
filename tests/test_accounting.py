"""Every row, image and person is accounted for, and a pass survives what was left out."""

import json

import numpy as np
import pandas as pd
import pytest

from faceparity import audit
from faceparity.auditing.accounting import likely_markers, same_vectors
from faceparity.report.audit.outputs import as_json
from helpers import SHARED, needs_shared
from test_release_check import CLEAN, groups, judge, scores_of, some, with_scores

pytestmark = pytest.mark.usefixtures("few_draws")

GENUINE = CLEAN.label == 1


def account_of(result):
    return json.loads(as_json(result))["findings"][0]["account"]


def messy_people(seed):
    """Images and vectors with copies, placeholders, lost images and unknown groups, and each
    image's state by plain reasoning."""
    random = np.random.default_rng(seed)
    person = np.repeat(np.arange(40), random.integers(1, 5, 40))
    vectors = random.normal(size=(40, 32))[person] + random.normal(size=(len(person), 32))
    site = random.choice(["a", "b", None], 40, p=[0.45, 0.45, 0.1])[person]
    state = np.where(pd.isna(site), "no_group", "counted").astype(object)
    firsts = np.flatnonzero(np.diff(person, prepend=-1))
    copied, shared, lost = np.split(random.choice(firsts, 12, replace=False), [5, 8])
    vectors[shared], vectors[lost], state[np.r_[shared, lost]] = 1, np.nan, "failed"
    vectors[lost[0]] = 0
    rows = np.r_[np.arange(len(person)), copied]
    vectors = np.r_[vectors, vectors[copied].round(3)]
    state = np.r_[state, 5 * ["copy"]]
    state[person[rows] == person[copied[0]]] = "excluded"
    images = pd.DataFrame({"identity": [f"p{p}" for p in person[rows]], "site": site[rows]})
    review = pd.DataFrame({"identity": [f"p{person[copied[0]]}"], "action": "drop"})
    return images.assign(image=[f"{n}.jpg" for n in range(len(rows))]), vectors, state, review


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("listed", [False, True])
def test_each_row_image_and_person_is_in_one_state(seed, listed):
    images, vectors, state, review = messy_people(seed)
    first, second = np.triu_indices(len(images), 1)
    order = ["counted", "no_group", "failed", "copy", "excluded"]
    rank = np.array([order.index(name) for name in state])
    rows = pd.Series(np.array(order)[np.maximum(rank[first], rank[second])])
    # A copy against a lost image is the original's failure again.
    expected = rows.value_counts().to_dict()
    pairs = None
    if listed:
        names = images.image.to_numpy()
        pairs = pd.DataFrame({"image1": names[first], "image2": names[second], "attack_type": ""})
        repeats = pairs[rows == "counted"].sample(7 + seed, random_state=seed)
        attacks = pairs.head(3).assign(attack_type="print")
        pairs = pd.concat(
            [pairs, repeats.rename(columns={"image1": "image2", "image2": "image1"}), attacks]
        )
        expected |= {"repeat": 7 + seed, "attack": 3}
    given = {"images": images, "embeddings": vectors, "reviewed": review, "attributes": "site"}
    result = audit(pairs, **given, methods="baseline", threshold=0.3)
    account = account_of(result)
    people = pd.Series(rank).groupby(images.identity).min().map(order.__getitem__)
    for what, counts in {
        "rows": expected,
        "images": pd.Series(state).value_counts().to_dict(),
        "people": people.value_counts().to_dict(),
    }.items():
        assert {k: n for k, n in account[what].items() if n} == counts | {
            "total": sum(counts.values())
        }
    everyone = groups(result).loc["all"]
    assert everyone.impostors + everyone.genuine == expected["counted"] + expected["no_group"]
    assert everyone.failed_comparisons == expected["failed"]


@pytest.mark.parametrize("limit", [{"max_fmr": 0.1}, {"max_ratio": 5}, {"max_excess": 1}])
def test_people_with_no_group_cannot_hide_their_false_matches(limit):
    pairs = scores_of({"a": 30, "b": 30, "c": 25})
    is_hidden = pairs.site1 == "c"
    wrong = (pairs.label == 0) & np.where(is_hidden, some(pairs, 0.25), some(pairs, 0.02))
    pairs = with_scores(pairs, wrong, 0.55).replace({"c": ""})
    result = judge(pairs, "undecided", **limit)
    row = result.ungrouped.query("rate == 'fmr'")
    assert (row.errors.item(), row.pairs.item()) == (wrong[is_hidden].sum(), 25 * 24 // 2 * 9)
    assert result.checks.query("attribute == 'site' and rate == 'fmr'").reason.item()


def test_one_person_in_two_groups_cannot_hide_their_false_non_matches():
    pairs = scores_of({"a": 60, "b": 60}, shots=4)
    is_aged = (pairs.label == 1) & pairs.image1.str.endswith("/0") & pairs.image2.str.endswith("/3")
    pairs = with_scores(pairs, is_aged & some(pairs, 0.6), 0.1)
    judge(pairs, "pass", max_fnmr=0.25)
    pairs["site2"] = pairs.site2.mask(is_aged, pairs.site1.map({"a": "b", "b": "a"}))
    assert judge(pairs, "undecided", max_fnmr=0.25).ungrouped.pairs.item() == 120


def test_failed_genuine_pairs_count_as_rejections_unless_failures_have_a_limit():
    pairs = with_scores(CLEAN, GENUINE & some(CLEAN, 0.15), np.nan)
    result = judge(pairs, "undecided", max_fnmr=0.15)
    asked = result.models[0].rates["fnmr", ""].with_failures["all"]
    assert (asked.errors, asked.pairs) == (pairs.score.isna().sum(), 180)
    judge(pairs, "pass", max_fnmr=0.5)
    judge(pairs, "pass", max_fnmr=0.15, max_failed=0.3)


def test_people_with_no_group_cannot_hide_their_failures():
    pairs = scores_of({"a": 60, "c": 20})
    lost = (pairs.site1 == "c") & (pairs.label == 1) & some(pairs, 0.65)
    pairs = with_scores(pairs, lost, np.nan).replace({"c": ""})
    assert lost.sum() / 240 < 0.2 < 0.5 < lost.sum() / 60
    checks = judge(pairs, "fail", max_failed=0.2).checks.set_index("attribute")
    assert checks.value["site"] == lost.sum() / 60
    checks = judge(pairs, "undecided", max_fnmr=0.3).checks.query("check == 'max_fnmr'")
    assert list(checks.outcome) == ["pass", "undecided"]


def test_a_word_for_unknown_counts_as_unknown():
    pairs = scores_of({"a": 20, "Unknown": 30})
    row = judge(pairs, "undecided", max_fmr=0.1).checks.query("check == 'max_unknown'")
    assert row.value.item() == pytest.approx(0.6)


def test_labels_that_contradict_the_ids_decide_nothing():
    pairs = with_scores(CLEAN, ~GENUINE & some(CLEAN, 0.1), 0.7)
    judge(pairs, "fail", max_fmr=0.02)
    judge(pairs.assign(label=(pairs.score >= 0.5) * 1), "undecided", max_fmr=0.02)


@pytest.mark.parametrize(("marker", "sign"), [(-1, 1), (999, 1), (-1, -1), (-0.7, 1)])
def test_a_marker_of_failure_prevents_a_pass_until_it_is_explained(marker, sign):
    failed = some(CLEAN, 0.04)
    pairs = with_scores(
        CLEAN.assign(score=CLEAN.score if sign > 0 else 1 - CLEAN.score), failed, marker
    )
    options = {"max_fmr": 0.2, "distance": sign < 0}
    pairs = pairs.astype({"score": np.float32})
    judge(pairs, "undecided", **options)
    result = judge(pairs, "pass", **options, failed_score=marker)
    assert account_of(result)["rows"]["failed"] == failed.sum()
    assert groups(result).false_matches["all"] == 0


def test_minus_one_is_a_marker_beside_scores_from_0_to_100():
    scores, labels = 100 * CLEAN.score.to_numpy(), GENUINE.to_numpy()
    assert likely_markers(np.where(some(CLEAN, 0.1), -1, scores), labels) == [-1]
    codes = -1 - CLEAN.index % 5
    assert likely_markers(np.where(some(CLEAN, 0.1), codes, scores), labels) == [-5, -4, -3, -2, -1]
    assert likely_markers(scores.round() - 1, labels) == []


def test_the_distance_of_self_pairs_is_no_marker():
    pairs = CLEAN.assign(score=1.6 - CLEAN.score)
    own = pairs[GENUINE].assign(image2=pairs.image1, score=0.0)
    judge(pd.concat([pairs, own]), "pass", distance=True, threshold=1.1, max_fmr=0.01)


def test_ties_that_cost_no_genuine_pair_leave_a_threshold_reachable():
    judge(CLEAN.assign(score=CLEAN.label), "pass", threshold=None, max_fnmr=0.5)


def test_a_score_file_with_one_image_each_has_its_fmr_judged():
    pairs = scores_of({"a": 30, "b": 30}, shots=1)
    result = judge(pairs, "fail", threshold=0.3, max_fmr=0.05)
    assert groups(result).false_matches["all"] == (pairs.score >= 0.3).sum()
    judge(pairs, "undecided", max_fmr=0.05, max_fnmr=0.5)


def test_a_model_that_accepts_everybody_is_not_the_best():
    pairs = with_scores(CLEAN, GENUINE & some(CLEAN, 0.1), 0.2).assign(lax=CLEAN.score + 1)
    assert judge(pairs, "not judged", score="lax,score").best.model.run.model == "score"


def test_decisions_clipped_scores_and_a_perfect_system_have_no_marker():
    labels = GENUINE.to_numpy()
    coarse = np.random.default_rng(0).integers(0, 3, len(labels)) + 2 * labels
    for scores in (labels, coarse, CLEAN.score.clip(0.2, 0.8), CLEAN.score.mask(labels, 5)):
        assert likely_markers(np.asarray(scores, float), labels) == []


@pytest.mark.parametrize("threshold", [0.35, 0.1])
def test_withheld_scores_are_rejections_at_any_threshold(threshold):
    pairs = with_scores(CLEAN, GENUINE & some(CLEAN, 0.1), 0.2)
    withheld = with_scores(pairs, pairs.score < 0.3, np.nan)
    assert judge(withheld, "not judged").models[0].measures.alarm
    result = judge(withheld, "not judged", threshold=threshold, empty_is_rejection=True)
    expected = groups(judge(pairs, "not judged", threshold=max(threshold, 0.3)))
    counts = ["impostors", "false_matches", "genuine", "false_non_matches"]
    pd.testing.assert_frame_equal(groups(result)[counts], expected[counts])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, "text"])
def test_scores_meet_the_threshold_in_their_own_precision(dtype):
    at = ~GENUINE & some(CLEAN, 0.1)
    value = 0.45 if dtype is np.float16 else 0.7  # each is rounded down in that type
    scores = with_scores(CLEAN, at, value).score.astype(np.float32 if dtype == "text" else dtype)
    assert float(scores[at].iloc[0]) < value
    pairs = CLEAN.assign(score=scores.astype(float).map(repr) if dtype == "text" else scores)
    result = judge(pairs, "fail", threshold=value, max_fmr=0.03)
    assert (groups(result).false_matches["all"], groups(result).threshold["all"]) == (
        at.sum(),
        value,
    )


def test_only_vectors_that_differ_by_rounding_are_one():
    random = np.random.default_rng(0)
    vectors = random.normal(size=(500, 128)) + 3  # all within a narrow cone
    near = vectors[:100] + random.normal(size=(100, 128)) / 20
    every = np.r_[vectors, 2 * vectors[:100].astype(np.float16), near].astype(np.float32)
    expected = np.r_[:500, :100, 600:700]
    assert list(same_vectors(every, np.ones(700, bool))) == list(expected)
    flat = random.normal(size=(500, 2))
    assert list(same_vectors(flat, np.ones(500, bool))) == list(range(500))


def test_a_search_passes_a_good_system_and_fails_random_scores():
    limits = {"threshold": None, "max_fmr": 0.01, "max_fnmr": 0.2}
    threshold = judge(CLEAN, "pass", **limits).options.threshold.item()
    judge(CLEAN, "pass", **limits | {"threshold": threshold})
    lower = CLEAN.score[CLEAN.score < threshold].nlargest(8).min()
    judge(CLEAN, "undecided", **limits | {"threshold": lower})
    noise = CLEAN.assign(score=np.random.default_rng(0).random(len(CLEAN)))
    judge(noise, "fail", **limits)
    judge(noise, "undecided", threshold=None, max_fmr=0.01)
    judge(CLEAN, "undecided", **limits | {"max_fmr": 1e-4})


def test_a_search_does_not_fail_what_a_lower_threshold_might_pass():
    between = np.quantile(CLEAN.score[~GENUINE], 0.992)
    pairs = with_scores(CLEAN, GENUINE & some(CLEAN, 0.6), between)
    checks = judge(pairs, "undecided", threshold=None, max_fmr=0.01, max_fnmr=0.2).checks
    assert (checks.query("check == 'max_fnmr'").low > 0.2).all()


def test_a_review_settles_a_couple_that_a_verdict_hangs_on():
    couple = (CLEAN.id1 == "a03") & (CLEAN.id2 == "a04")
    pairs = with_scores(CLEAN, couple, 0.9 + CLEAN.score / 9).drop(columns="label")
    options = {"threshold": None, "max_fnmr": 0.3}
    judge(pairs, "undecided", **options)
    for action, outcome, genuine in (
        ("keep", "fail", 180),
        ("merge", "pass", 189),
        ("drop", "pass", 177),
    ):
        into = "a04" if action == "merge" else None
        review = pd.DataFrame({"identity": ["a03"], "action": action, "into": into})
        result = judge(pairs, outcome, **options, reviewed=review)
        assert result.groups.genuine[0] == genuine
        assert not result.suspects.suspicion.any()
        assert json.loads(as_json(result))["findings"][0]["reviews"][0]["action"] == action


@needs_shared
def test_facenets_real_bias_fails_and_its_look_alikes_are_not_called_one_person():
    lfw = SHARED / "data/lfw"
    images = pd.read_csv(lfw / "images.csv")
    given = {"embeddings": lfw / "embeddings.parquet", "methods": "baseline", "threshold": 0.5777}
    pairs = pd.read_parquet(lfw / "pairs.parquet")
    result = audit(pairs, images=images, **given, max_fmr=0.002)
    assert (result.outcome, result.options.fmr_group.item()) == ("fail", "asian")
    assert (result.suspects.query("kind == 'couple'").suspicion != "").sum() <= 4

    split = images.identity.value_counts().loc[lambda n: n >= 4].index[::12][:15]
    is_second = images.identity.isin(split) & (images.groupby("identity").cumcount() % 2 == 1)
    images["identity"] = images.identity.mask(is_second, images.identity + " again")
    suspects = audit(pairs.drop(columns="label"), images=images, **given).suspects
    found = suspects[(suspects.kind == "couple") & (suspects.suspicion != "")]
    assert found.name.str.removesuffix(" again").isin(split).sum() > len(split) / 2
