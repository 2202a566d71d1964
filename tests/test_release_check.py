"""The release check: its limits, and the faults in a file that must not get a pass."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from faceparity.report.audit.checks import checks_of
from faceparity.report.audit.view import Audit
from faceparity.report.study_page import build
from faceparity.stages.conclude import conclude
from typer.testing import CliRunner

from faceparity.auditing.measures import rate_record
from faceparity.auditing.measuring import missed_targets
from faceparity.cli.commands import app
from faceparity.config.load import load_config
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import ScoredPairs
from faceparity.metrics.predictions import Prediction, Predictions, Variant
from faceparity.metrics.rates import Rate
from helpers import faceparity, write_config

STATUS = {"pass": 0, "fail": 1, "undecided": 3}
AT = ["--threshold", 0.5]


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


def table(name):
    return pd.read_csv(f"out/{name}.csv").fillna({"attribute": ""})


def groups():
    return table("groups").query("operating_point == 'threshold'").set_index("group")


@pytest.fixture
def judge(tmp_path, monkeypatch):
    """Audits in this process, checks the exit status, and returns what was printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("faceparity.cli.audit.prepare_process", lambda: None)
    monkeypatch.setattr("faceparity.report.audit.figures.figures", lambda *_: [])
    monkeypatch.setattr("faceparity.metrics.fairness.DRAWS", 10)

    def run(pairs, outcome, *options, page=False):
        monkeypatch.setattr("faceparity.report.study_page.build", build if page else lambda *_: "")
        Path("out/report.html").unlink(missing_ok=True)
        (pairs if "fold" in pairs else pairs.assign(fold=1)).to_csv("scores.csv", index=False)
        arguments = ["audit", "scores.csv", "--out", "out", "--methods", "baseline", *options]
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == STATUS[outcome], done.output
        return done.output

    return run


def test_a_sound_system_passes_and_released_columns_keep_their_places(judge):
    judge(CLEAN, "pass", *AT, "--max-fmr", 0.01, "--max-fnmr", 0.15, "--max-failed", 0)
    assert groups().people.to_dict() == {"all": 60, "a": 30, "b": 30}
    assert " ".join(list(table("groups"))[-9:]) == (
        "fnmr_effective_pairs images failures_to_acquire fta failed_comparisons "
        "people fmr_people fnmr_people note"
    )
    assert " ".join(list(table("checks"))[2:12]) == (
        "attribute operating_point check limit value low high outcome more_data unmeasured"
    )
    judge(with_scores(CLEAN, CLEAN.site1 == "b", np.nan), "pass", *AT)
    assert not Path("out/checks.csv").exists()


def test_rejecting_everybody_shows_in_the_verdict_and_fails_a_limit(judge):
    options = ["--threshold", 2, "--max-fmr", 0.01]
    verdict = judge(CLEAN, "pass", *options).splitlines()[1]
    assert "PASS" in verdict
    assert "FNMR 100% (180 of 180). Not judged: the FNMR" in verdict
    judge(CLEAN, "fail", *options, "--max-fnmr", 0.05)


def test_repeats_and_self_pairs_change_no_rate_and_keep_their_predictions(judge):
    pairs = with_scores(CLEAN, some(CLEAN, 0.03), 1 - CLEAN.score).assign(fold=CLEAN.index % 2)
    pairs = with_scores(pairs, pairs.index % 97 == 0, np.nan)
    judge(pairs, "pass", *AT, "--methods", "gst")
    expected = {name: table(name) for name in ("groups", "suspects")}
    turned = pairs.rename(
        columns={"image1": "image2", "image2": "image1", "id1": "id2", "id2": "id1"}
    )
    turned = with_scores(turned, turned.index.isin([0, 1, 2]), 0.77)
    own = pairs.query("label == 1").assign(image2=pairs.image1, score=1.0)
    every = pd.concat([pairs, turned, own])
    said = judge(every, "pass", *AT, "--methods", "gst")
    for found in (table("groups"), expected["groups"]):
        # A method is fitted on every row, so only its counts of pairs are the same.
        assert found.query("group == 'all'").genuine.unique() == [pairs.dropna().label.sum()]
    raw = "method == 'baseline'"
    pd.testing.assert_frame_equal(table("groups").query(raw), expected["groups"].query(raw))
    pd.testing.assert_frame_equal(table("suspects"), expected["suspects"])
    assert f"{len(pairs):,} rows repeat" in said
    assert "scores differ in 3 of them" in said
    assert "180 self-pairs" in said
    assert len(pd.read_parquet("out/predictions.parquet").query(raw)) == every.score.count()


@pytest.mark.parametrize("absent", [["image1", "image2"], ["image1", "image2", "id1", "id2"]])
def test_without_image_names_nothing_is_dropped(judge, absent):
    said = judge(pd.concat([CLEAN, CLEAN]).drop(columns=absent), "pass", *AT, "--max-fmr", 0.01)
    assert groups().genuine["all"] == 360
    assert ("treated as independent" in said.splitlines()[1]) == ("id1" in absent)
    assert groups().people.isna().all() == ("id1" in absent)


def test_a_saturated_distance_is_undecided_and_names_the_nearest_threshold(judge):
    tied = some(CLEAN, 0.02) | (CLEAN.label == 1)
    pairs = CLEAN.assign(score=(10 - CLEAN.score).mask(tied, 3))
    said = judge(pairs, "undecided", "--distance", "--max-fmr", 0.01, "--max-fnmr", 0.1)
    fmr = tied[CLEAN.label == 0].mean()
    assert f"The nearest that exists is 3, with an FMR of {100 * fmr:.3g}%" in said
    judge(CLEAN, "pass", "--max-fmr", 0.02)


@pytest.mark.parametrize("share", [0.3, 1])
def test_a_group_that_loses_its_comparisons(judge, share):
    failed = some(CLEAN, share) & (CLEAN.site1 == "b")
    pairs = with_scores(CLEAN, failed, np.nan)
    judge(pairs, "undecided", *AT, "--max-fmr", 0.05)
    judge(pairs, "fail", *AT, "--max-fmr", 0.05, "--max-failed", 0.1)
    row = table("checks").query("check == 'max_failed' and attribute == 'site'")
    assert row.value.item() == pytest.approx(failed[CLEAN.site1 == "b"].mean())
    if share < 1:
        judge(pairs, "pass", *AT, "--max-fmr", 0.05, "--max-failed", 0.4)


def test_failures_that_hide_among_the_impostors_or_come_from_one_person(judge):
    pairs = with_scores(CLEAN, some(CLEAN, 0.4) & (CLEAN.label == 1), np.nan)
    judge(pairs, "undecided", *AT, "--max-fnmr", 0.5, "--max-failed", 0.05)
    pairs = with_scores(CLEAN, (CLEAN.id1 == "b07") | (CLEAN.id2 == "b07"), np.nan)
    judge(pairs, "undecided", *AT, "--max-failed", 0.05)
    assert table("checks").hangs_on.dropna().tolist() == ["b07"]


def test_images_without_an_embedding_count_as_failures(judge):
    names = pd.Series(pd.concat([CLEAN.image1, CLEAN.image2]).unique())
    vectors = pd.get_dummies(names.str[:3]).to_numpy(float)
    vectors = vectors + np.random.default_rng(0).normal(0, 0.02, vectors.shape)
    kept = ~names.str.fullmatch(r"b[01]./0")
    pd.DataFrame({"image": names, "embedding": list(vectors)})[kept].to_parquet("e.parquet")
    options = ["--embeddings", "e.parquet", *AT, "--max-fmr", 0.05]
    judge(CLEAN.drop(columns="score"), "undecided", *options)
    assert groups().failed_comparisons["b"] == 90 * 89 // 2 - 70 * 69 // 2
    judge(CLEAN.drop(columns="score"), "fail", *options, "--max-failed", 0.1)


@pytest.mark.parametrize("absent", [[], ["id1", "id2"]])
def test_a_small_group_is_never_passed_failed_or_named(judge, absent):
    small = scores_of({"c": 9}, shots=8)
    for own in (small, with_scores(small, some(small, 0.5), 0.9)):
        pairs = pd.concat([CLEAN, own]).drop(columns=absent)
        said = judge(pairs, "undecided", *AT, "--max-fmr", 0.3, "--max-ratio", 2)
        assert "c fares" not in said
        assert table("checks").query("attribute == 'site'").unmeasured.tolist() == ["c", "c"]


def test_people_with_no_group_by_attribute(judge):
    pairs = CLEAN.copy()
    for side in "12":
        pairs[f"age{side}"] = pairs[f"site{side}"].where(pairs[f"id{side}"].str[1:] < "12")
    judge(pairs, "undecided", *AT, "--max-fmr", 0.2)
    row = table("checks").query("check == 'max_unknown'")
    assert row[["attribute", "value"]].to_numpy().tolist() == [["age", 36 / 60]]
    judge(pairs, "pass", *AT, "--max-fmr", 0.2, "--max-unknown", 0.6)
    judge(pairs, "fail", "--threshold", 0.1, "--max-fmr", 0.2)
    with pytest.raises(FaceparityError, match="'age' is empty"):
        judge(pairs.assign(age1="", age2=""), "pass")


def test_excess_and_the_standard(judge):
    wrong = (CLEAN.label == 0) & np.where(CLEAN.site1 == "a", some(CLEAN, 0.1), some(CLEAN, 0.002))
    pairs = with_scores(CLEAN, wrong, 0.55)
    judge(pairs, "fail", *AT, "--max-excess", 0.25)
    rates = wrong[CLEAN.label == 0]
    excess = rates.groupby(CLEAN.site1).mean().max() / rates.mean() - 1
    assert table("checks").set_index("rate").value["fmr"] == pytest.approx(excess)

    said = judge(pairs, "fail", *AT, "--standard", "nist-800-63a", "--max-fmr", 0.5)
    limits = table("checks").set_index("check").limit.to_dict()
    assert limits == {"max_fmr": 1e-4, "max_fnmr": 0.01, "max_excess": 0.25}
    assert "no claim of conformance" in said
    assert "one fixed threshold" in judge(CLEAN, "undecided", "--standard", "nist-800-63a")


def test_mislabelled_people_head_the_suspects_and_make_no_finding(judge):
    couple = (CLEAN.id1 == "a03") & (CLEAN.id2 == "a04")
    pairs = with_scores(CLEAN, couple, 0.9).replace({"b01": "b00"})
    pairs["label"] = (pairs.id1 == pairs.id2) * 1
    said = judge(pairs.replace({"a03": "<b>"}), "undecided", *AT, "--max-ratio", 2, page=True)
    assert "fares worst" not in said
    assert table("checks").hangs_on.item() == "<b> and a04"
    assert table("suspects").head(2)[
        ["name", "errors", "pairs", "suspicion"]
    ].to_numpy().tolist() == [
        ["<b>", 9, 9, "one person under two names"],
        ["b00", 9, 15, "two people under one name"],
    ]
    page = Path("out/report.html").read_text()
    assert "<b>" not in page
    assert '<th scope="row">&lt;b&gt; and a04</th>' in page


def test_a_fail_through_a_threshold_that_one_couple_sets_is_undecided(judge):
    pairs = with_scores(CLEAN, (CLEAN.id1 == "a03") & (CLEAN.id2 == "a04"), 0.9 + CLEAN.score / 9)
    judge(pairs, "undecided", "--max-fnmr", 0.3)
    checks = table("checks")
    assert (checks.low > 0.3).all()
    assert set(checks.hangs_on) == {"a03 and a04"}


@pytest.mark.parametrize(
    ("errors", "errors_left", "pairs_left", "outcome"),
    [
        (80, 80, 5000, "undecided"),  # one easy person halves the rate
        (80, 72, 9000, "pass"),  # the same rate from fewer pairs would be undecided
        (0, 0, 100, "pass"),
        (300, 10, 9000, "undecided"),  # and never a pass
        (300, 250, 9000, "fail"),
    ],
)
def test_an_outcome_stands_only_if_it_does_without_one_person(
    errors, errors_left, pairs_left, outcome
):
    keys = {"attribute": "", "group": "all"}
    row = keys | {"method": "baseline", "operating_point": "threshold", "fmr_people": 100}
    rates = pd.DataFrame([row | rate_record("fmr", Rate(errors, 10_000, 10_000))])
    left = {"errors": errors_left, "pairs": pairs_left, "effective_pairs": pairs_left}
    without = pd.DataFrame([keys | left | {"who": "ann", "refitted": False, "rate": "fmr"}])
    census = [keys | {"people": 100, "failed": 0, "failed_fmr": 0}]
    run = {"attributes": [], "census": census, "unreachable": {}, "unknown": {}, "calibrator": None}
    about = {"limits": {"max_fmr": 0.01}, "threshold": 0.5, "standard": None}
    unused = dict.fromkeys(Audit.__annotations__)
    given = {"run": run, "about": about, "groups": rates, "without": without}
    (judged,) = checks_of(Audit(**unused | given))
    assert judged.check.outcome == outcome
    assert judged.hangs_on == ("ann" if outcome == "undecided" else "")


def test_a_threshold_that_misses_its_target_on_held_out_pairs():
    count = 40_000
    scores = (np.arange(count) + 0.5) / count
    scored = pd.DataFrame({"first": 0, "second": 0, "fold": np.arange(count) % 2})
    scored = scored.assign(label=False, tested=True, counted=True)

    def method(cut):
        points = {"fpr@0.001": cut, "fpr@0.01": 0.99}
        thresholds = {(Variant(), fold): points for fold in (0, 1)}
        return Predictions({Variant(): Prediction(scores, scores)}, thresholds)

    fitted = {"near": method(0.9989), "off": method(0.998)}
    (miss,) = missed_targets(ScoredPairs(scored, pd.DataFrame({"identity": [None]})), fitted)
    assert (miss.method, miss.target, miss.value) == ("off", 0.001, 80 / count)


def test_an_enforced_study_fails_on_its_verdict_every_time(tmp_path):
    pairs = pd.concat([CLEAN, CLEAN, scores_of({"c": 12}).assign(score=np.nan)])
    pairs.to_csv(tmp_path / "scores.csv", index=False)
    study = {"runs": {"mine": "vendor"}, "methods": "baseline", "threshold": 0.5, "enforce": True}
    config = {
        "datasets": {"mine": {"format": "scores", "pairs": "scores.csv"}},
        "models": {"vendor": {"kind": "scores"}},
        "studies": {"mine": study},
    }
    with pytest.raises(FaceparityError, match="needs a limit"):
        load_config(config)
    study["max_fmr"] = 0.05
    write_config(tmp_path, config)
    for _ in range(2):
        last = faceparity(tmp_path, "run", "--cores", 1, status=2).splitlines()[-1]
        assert "UNDECIDED. The FMR is 0% (0 of 7,830)" in last
        assert "UNDECIDED" in (tmp_path / "results/mine/report.html").read_text()


def test_an_enforced_pass_does_not_outlive_a_stricter_limit_or_a_missing_data_set(tmp_path):
    CLEAN.to_csv(tmp_path / "scores.csv", index=False)
    study = {"runs": {"mine": "vendor"}, "methods": "baseline", "threshold": 0.5, "enforce": True}
    config = {
        "datasets": {"mine": {"format": "scores", "pairs": "scores.csv"}},
        "models": {"vendor": {"kind": "scores"}},
    }

    def last_line(status, **changes):
        write_config(tmp_path, config | {"studies": {"mine": study | changes}})
        return faceparity(tmp_path, "run", "mine", "--cores", 2, status=status).splitlines()[-1]

    assert "PASS" in last_line(0, max_fmr=0.05)
    undecided = last_line(2, max_fmr=1e-5)
    assert "UNDECIDED" in undecided
    assert "Too many may be wrongly accepted for " in undecided
    assert undecided.endswith("The limit is 1 in 100,000.")
    both = {"mine": "vendor", "rfw": "webface"}
    assert last_line(2, max_fmr=0.05, runs=both).endswith("for lack of data: rfw.")


def test_a_study_prints_its_verdict_last(tmp_path, capsys):
    ending = {"summary": ["AUROC"], "verdict": ["FAIL"], "fails_run": False}
    (tmp_path / "verdict.json").write_text(json.dumps(ending))
    conclude(verdicts=[tmp_path / "verdict.json"], pages=[Path("report.html")])
    assert capsys.readouterr().out == "AUROC\nOpen report.html\nFAIL\n"
