"""The release check: its limits, and the faults in a file that must not get a pass."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from faceparity import Audit, Calibrator, FaceparityError, audit
from faceparity.auditing.findings import missed_targets
from faceparity.auditing.measures import Measures
from faceparity.auditing.options import Alternative
from faceparity.config.load import load_config
from faceparity.jobs.runner import conclude
from faceparity.metrics.pairs import ScoredPairs
from faceparity.metrics.predictions import Prediction, Predictions, Variant
from faceparity.metrics.rates import Rate
from faceparity.report.audit.outputs import study_verdict
from faceparity.report.audit.words import headline
from helpers import faceparity, write_config

pytestmark = pytest.mark.usefixtures("few_draws")


def scores_of(people, shots=3, seed=0):
    """All pairs within each group. At 0.5 there is no error."""
    rows = []
    for group, count in people.items():
        images = [(f"{group}{p:02}", shot) for p in range(count) for shot in range(shots)]
        for (one, a), (other, b) in itertools.combinations(images, 2):
            rows.append((f"{one}/{a}", f"{other}/{b}", one, other, group, group, one == other))
    names = ["image1", "image2", "id1", "id2", "site1", "site2", "label"]
    pairs = pd.DataFrame(rows, columns=names)
    noise = np.random.default_rng(seed).uniform(0, 0.4, len(pairs))
    return pairs.assign(score=noise + 0.6 * pairs.label, label=pairs.label * 1)


CLEAN = scores_of({"a": 30, "b": 30})


def with_scores(pairs, rows, score):
    return pairs.assign(score=pairs.score.mask(rows, score))


def some(pairs, share):
    return np.random.default_rng(1).random(len(pairs)) < share


def judge(pairs, outcome, **options):
    """Audits the raw scores, by default at 0.5, and checks the outcome."""
    pairs = pairs if "fold" in pairs else pairs.assign(fold=1)
    result = audit(pairs, **{"methods": "baseline", "threshold": 0.5} | options)
    assert result.outcome == outcome, result
    return result


def groups(result):
    return result.groups.query("operating_point == 'threshold'").set_index("group")


def test_a_sound_system_passes_and_released_columns_keep_their_places():
    result = judge(CLEAN, "pass", max_fmr=0.01, max_fnmr=0.15, max_failed=0)
    assert groups(result).people.to_dict() == {"all": 60, "a": 30, "b": 30}
    assert " ".join(list(result.groups)[-9:]) == (
        "fnmr_effective_pairs images failures_to_acquire fta failed_comparisons "
        "people fmr_people fnmr_people note"
    )
    assert " ".join(list(result.checks)[2:]) == (
        "attribute operating_point check limit value low high outcome more_data unmeasured "
        "rate hangs_on reason note"
    )
    assert judge(with_scores(CLEAN, CLEAN.site1 == "b", np.nan), "not judged").checks.empty


def test_rejecting_everybody_shows_in_the_verdict_and_fails_a_limit():
    verdict = headline(judge(CLEAN, "pass", threshold=2, max_fmr=0.01).models[0].release)
    assert "PASS" in verdict
    assert "100%" in verdict
    judge(CLEAN, "fail", threshold=2, max_fmr=0.01, max_fnmr=0.05)


def test_repeats_and_self_pairs_change_no_rate_and_keep_their_predictions():
    pairs = with_scores(CLEAN, some(CLEAN, 0.03), 1 - CLEAN.score).assign(fold=CLEAN.index % 2)
    pairs = with_scores(pairs, pairs.index % 97 == 0, np.nan)
    expected = judge(pairs, "not judged", methods="gst")
    turned = pairs.rename(
        columns={"image1": "image2", "image2": "image1", "id1": "id2", "id2": "id1"}
    )
    turned = with_scores(turned, turned.index.isin([0, 1, 2]), 0.77)
    selves = pairs.query("label == 1").assign(image2=pairs.image1, score=1.0)
    every = pd.concat([pairs, turned, selves])
    result = judge(every, "not judged", methods="gst")
    for table in (result.groups, expected.groups):
        # A method is fitted on every row, so only its counts of pairs are the same.
        assert table.query("group == 'all'").genuine.unique() == [pairs.dropna().label.sum()]
    raw = "method == 'baseline'"
    pd.testing.assert_frame_equal(result.groups.query(raw), expected.groups.query(raw))
    pd.testing.assert_frame_equal(result.suspects, expected.suspects)
    rows = result.models[0].account.states["rows"]
    assert (rows["copy"], rows["repeat"]) == (180, len(pairs))
    assert len(result.predictions.query(raw)) == every.score.count()


@pytest.mark.parametrize("absent", [["image1", "image2"], ["image1", "image2", "id1", "id2"]])
def test_without_image_names_nothing_is_dropped(absent):
    pairs = pd.concat([CLEAN, CLEAN]).drop(columns=absent)
    result = judge(pairs, "undecided" if "id1" in absent else "pass", max_fmr=0.01)
    judge(pairs, result.outcome, max_failed=0.1)
    judge(pairs, "pass", max_fmr=0.01, independent=True)
    assert groups(result).genuine["all"] == 360
    assert groups(result).people.isna().all() == ("id1" in absent)


def test_a_saturated_distance_is_undecided_and_names_the_nearest_threshold():
    tied = some(CLEAN, 0.02) | (CLEAN.label == 1)
    pairs = CLEAN.assign(score=(10 - CLEAN.score).mask(tied, 3))
    result = judge(pairs, "undecided", threshold=None, distance=True, max_fnmr=0.1)
    assert result.checks.reason.str.startswith("no threshold reaches").all()
    judge(pairs, "fail", threshold=None, distance=True, max_fmr=0.01, max_fnmr=0.1)
    fmr = tied[CLEAN.label == 0].mean()
    assert f"exists is 3, with an FMR of {100 * fmr:.3g}%" in repr(result)


@pytest.mark.parametrize("share", [0.3, 1])
def test_a_group_that_loses_its_comparisons(tmp_path, share):
    failed = some(CLEAN, share) & (CLEAN.site1 == "b")
    pairs = with_scores(CLEAN, failed, np.nan)
    result = judge(pairs, "undecided", max_fmr=0.05)
    assert set(result.models[0].release.standings["fmr", "site"].values()) == {"undecided"}
    result.models[0].measures.save(tmp_path)  # as a study does between its jobs
    stored = Audit.of(result.plan, [Measures.load(tmp_path)], {}, result.provenance)
    pd.testing.assert_frame_equal(stored.checks, result.checks)
    checks = judge(pairs, "fail", max_fmr=0.05, max_failed=0.1).checks
    row = checks.query("check == 'max_failed' and attribute == 'site'")
    by_kind = pd.Series(failed)[CLEAN.site1 == "b"].groupby(CLEAN.label).mean()
    assert row.value.item() == pytest.approx(by_kind.max())
    if share < 1:
        judge(pairs, "pass", max_fmr=0.05, max_failed=0.4)


def test_failures_that_hide_among_the_impostors_or_come_from_one_person():
    pairs = with_scores(CLEAN, some(CLEAN, 0.4) & (CLEAN.label == 1), np.nan)
    judge(pairs, "fail", max_fnmr=0.5, max_failed=0.05)
    pairs = with_scores(CLEAN, (CLEAN.id1 == "b07") | (CLEAN.id2 == "b07"), np.nan)
    assert judge(pairs, "undecided", max_failed=0.05).checks.hangs_on.tolist() == ["", "b07"]


def test_images_without_an_embedding_count_as_failures():
    names = pd.Series(pd.concat([CLEAN.image1, CLEAN.image2]).unique())
    vectors = pd.get_dummies(names.str[:3]).to_numpy(float)
    vectors = vectors + np.random.default_rng(0).normal(0, 0.02, vectors.shape)
    kept = ~names.str.fullmatch(r"b[01]./0")
    embeddings = pd.DataFrame({"image": names, "embedding": list(vectors)})[kept]
    pairs = CLEAN.drop(columns="score")
    result = judge(pairs, "undecided", embeddings=embeddings, max_fmr=0.05)
    assert groups(result).failed_comparisons["b"] == 90 * 89 // 2 - 70 * 69 // 2
    judge(pairs, "fail", embeddings=embeddings, max_fmr=0.05, max_failed=0.1)


@pytest.mark.parametrize("absent", [[], ["id1", "id2"]])
def test_a_small_group_is_never_passed_failed_or_named(absent):
    small = scores_of({"c": 9}, shots=8)
    for theirs in (small, with_scores(small, some(small, 0.5), 0.9)):
        pairs = pd.concat([CLEAN, theirs]).drop(columns=absent)
        result = judge(pairs, "undecided", max_fmr=0.3, max_ratio=2)
        assert result.checks.query("attribute == 'site'").unmeasured.tolist() == ["c", "c"]
        (model,) = result.models
        assert "c" not in model.release.standings["fmr", "site"]
        assert {gap.worst for gaps in model.gaps.values() for gap in gaps} <= {"a", "b"}


def test_people_with_no_group_by_attribute():
    pairs = CLEAN.copy()
    for side in "12":
        pairs[f"age{side}"] = pairs[f"site{side}"].where(pairs[f"id{side}"].str[1:] < "12")
    row = judge(pairs, "undecided", max_fmr=0.2).checks.query("check == 'max_unknown'")
    assert row[["attribute", "value"]].to_numpy().tolist() == [["age", 36 / 60]]
    judge(pairs, "pass", max_fmr=0.2, max_unknown=0.6)
    judge(pairs, "fail", threshold=0.1, max_fmr=0.2)
    with pytest.raises(FaceparityError, match="'age' is empty"):
        judge(pairs.assign(age1="", age2=""), "pass")


def test_excess_and_the_standard():
    wrong = (CLEAN.label == 0) & np.where(CLEAN.site1 == "a", some(CLEAN, 0.1), some(CLEAN, 0.002))
    pairs, rates = with_scores(CLEAN, wrong, 0.55), wrong[CLEAN.label == 0]
    excess = rates.groupby(CLEAN.site1).mean().max() / rates.mean() - 1
    checks = judge(pairs, "fail", max_excess=0.25).checks
    assert checks.set_index("rate").value["fmr"] == pytest.approx(excess)

    result = judge(pairs, "fail", standard="nist-800-63a", max_fmr=0.5)
    limits = {(row.check, row.attribute): row.limit for row in result.checks.itertuples()}
    # The groups are held to the user's own limit on the FMR, and to the standard's on the excess.
    assert limits == {
        ("max_fmr", ""): 1e-4,
        ("max_fmr", "site"): 0.5,
        ("max_fnmr", ""): 0.01,
        ("max_excess", "site"): 0.25,
    }
    assert "no claim of conformance" in repr(result)
    checks = judge(CLEAN, "undecided", threshold=None, standard="nist-800-63a").checks
    assert checks.reason.str.contains("one fixed threshold").all()


def test_mislabelled_people_head_the_suspects_and_make_no_finding(tmp_path):
    couple = (CLEAN.id1 == "a03") & (CLEAN.id2 == "a04")
    pairs = with_scores(CLEAN, couple, 0.9).replace({"b01": "b00"})
    pairs["label"] = (pairs.id1 == pairs.id2) * 1
    result = judge(pairs.replace({"a03": "<b>"}), "undecided", max_ratio=2)
    assert [gap.singles_out_worst for (gap,) in result.models[0].gaps.values()] == [False, False]
    assert result.checks.hangs_on.item() == "<b> and a04"
    suspects = result.suspects[["name", "errors", "pairs", "suspicion"]].head(2)
    assert suspects.to_numpy().tolist() == [
        ["<b>", 9, 9, "one person under two names"],
        ["b00", 9, 15, "two people under one name"],
    ]
    page = result.save(tmp_path).read_text(encoding="utf-8")
    assert "<b>" not in page
    assert '<th scope="row">&lt;b&gt; and a04</th>' in page


def test_a_fail_through_a_threshold_that_one_couple_sets_is_undecided():
    pairs = with_scores(CLEAN, (CLEAN.id1 == "a03") & (CLEAN.id2 == "a04"), 0.9 + CLEAN.score / 9)
    checks = judge(pairs, "undecided", threshold=None, max_fnmr=0.3).checks
    assert (checks.low > 0.3).all()
    assert set(checks.hangs_on) == {"a03 and a04"}


@pytest.fixture(scope="module")
def passed():
    """With no attribute."""
    return judge(CLEAN.drop(columns=["site1", "site2"]), "pass", max_fmr=0.01)


@pytest.mark.parametrize(
    ("errors", "errors_left", "pairs_left", "outcome"),
    [
        (80, 80, 5000, "undecided"),  # one easy person halves the rate
        (80, 72, 9000, "pass"),  # the same rate from fewer pairs would be undecided
        (0, 0, 100, "pass"),
        (300, 10, 9000, "undecided"),  # and never a pass
        (300, 250, 9000, "fail"),
        (300, 95, 9000, "fail"),  # its interval would then hold the limit, but its rate is over
    ],
)
def test_an_outcome_stands_only_if_it_does_without_one_person(
    passed, errors, errors_left, pairs_left, outcome
):
    measures = passed.models[0].measures
    (option,), rate, left = measures.options, Rate(errors, 10_000, 10_000), errors_left / pairs_left
    without = [Alternative("ann", {"all": left}, left, [])]
    fmr = replace(option.all_rates[0], groups={"all": rate}, whole=rate, alternatives=without)
    measures = replace(measures, options=[replace(option, all_rates=[fmr, option.all_rates[1]])])
    result = Audit.of(passed.plan, [measures], {}, passed.provenance)
    assert result.outcome == result.checks.outcome.item() == outcome
    assert result.checks.hangs_on.item() == ("ann" if outcome == "undecided" else "")
    assert result.models[0].release.standings["fmr", ""] == {"all": outcome}


def test_a_study_that_lacks_a_data_set_cannot_pass(passed):
    (run,) = passed.plan.runs
    plan = replace(passed.plan, runs=[run, replace(run, dataset="rfw", available=False)])
    result = Audit.of(plan, [passed.models[0].measures], {}, passed.provenance)
    assert (result.models[0].release.outcome, result.outcome) == ("pass", "undecided")
    assert study_verdict(result)[-1].endswith("for lack of data: rfw.")


def test_a_threshold_that_misses_its_target_on_held_out_pairs():
    count = 40_000
    scores = (np.arange(count) + 0.5) / count
    scored = pd.DataFrame({"first": 0, "second": 0, "fold": np.arange(count) % 2})
    scored = scored.assign(label=False, tested=True, counted=True)

    def method(cut):
        points = {"fpr@0.001": cut, "fpr@0.01": 0.99, "fnr@0.001": np.nan, "fnr@0.01": np.nan}
        thresholds = {(Variant(), fold): points for fold in (0, 1)}
        return Predictions({Variant(): Prediction(scores, scores)}, thresholds)

    fitted = {"near": method(0.9989), "off": method(0.998)}
    (miss,) = missed_targets(ScoredPairs(scored, pd.DataFrame({"identity": [None]})), fitted)
    assert (miss.method, miss.target, miss.value) == ("off", 0.001, 80 / count)


def test_an_enforced_pass_does_not_outlive_a_stricter_limit_and_fails_every_time(tmp_path):
    pd.concat([CLEAN, CLEAN]).to_csv(tmp_path / "scores.csv", index=False)
    study = {"runs": {"mine": "vendor"}, "methods": "baseline", "threshold": 0.5, "enforce": True}
    config = {
        "datasets": {"mine": {"format": "scores", "pairs": "scores.csv"}},
        "models": {"vendor": {"kind": "scores"}},
    }
    with pytest.raises(FaceparityError, match="needs a limit"):
        load_config(config | {"studies": {"mine": study}})
    results = tmp_path / "results/mine"
    for limit, status, outcome in [(0.05, 0, "pass"), *2 * [(1e-5, 3, "undecided")]]:
        write_config(tmp_path, config | {"studies": {"mine": study | {"max_fmr": limit}}})
        last_line = faceparity(tmp_path, "run", "--cores", 1, status=status).splitlines()[-1]
        assert outcome.upper() in last_line
        assert outcome.upper() in (results / "report.html").read_text(encoding="utf-8")
        assert json.loads((results / "audit.json").read_bytes())["outcome"] == outcome
    assert pd.read_csv(results / "groups.csv").impostors[0] == (CLEAN.label == 0).sum()


def test_a_study_prints_its_verdict_last(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("faceparity.jobs.records.verify", lambda _: None)
    ending = {"summary": ["AUROC"], "verdict": ["FAIL"], "fails_run": False}
    (tmp_path / "verdict.json").write_text(json.dumps(ending))
    conclude(verdicts=[tmp_path / "verdict.json"], pages=[Path("report.html")])
    assert capsys.readouterr().out == "AUROC\nOpen report.html\nFAIL\n"


@pytest.mark.parametrize("limit", ["max_ratio", "max_excess"])
def test_one_group_cannot_pass_a_limit_on_gaps(limit):
    result = judge(scores_of({"a": 30}), "undecided", **{limit: 100})
    assert set(result.checks.outcome) == {"undecided"}


def test_a_small_group_keeps_the_limit_on_failures_from_passing():
    judge(CLEAN, "pass", max_failed=0.1)
    checks = judge(scores_of({"a": 30, "b": 9}), "undecided", max_failed=0.1).checks
    assert checks.query("outcome == 'undecided'").unmeasured.tolist() == ["b"]


def test_a_calibrator_accepts_no_pair_that_was_rejected_without_a_score(tmp_path, recwarn):
    calibrator = Calibrator("baseline", target_fmr=0.01).fit(CLEAN.score, CLEAN.label)
    calibrator.threshold_ = -9.0
    calibrator.save(tmp_path / "fix")
    withheld = some(CLEAN, 0.2)
    options = {"calibrator": tmp_path / "fix", "empty_is_rejection": True, "max_fnmr": 0.05}
    rows = judge(with_scores(CLEAN, withheld, np.nan), "fail", **options).groups
    overall = rows.query("operating_point == 'calibrator' and group == 'all'").iloc[0]
    assert overall.false_non_matches == (withheld & (CLEAN.label == 1)).sum()
    assert overall.false_matches == (~withheld & (CLEAN.label == 0)).sum()
    assert not [warning for warning in recwarn if warning.category is RuntimeWarning]
