"""The further questions of an audit, each against a plain count."""

import json
from contextlib import ExitStack
from dataclasses import replace
from itertools import combinations_with_replacement
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from sklearn.metrics import roc_curve

import faceparity
from faceparity import Calibrator, FaceparityError
from faceparity.auditing.groups import compare_models
from faceparity.auditing.questions import enrol
from faceparity.config.studies import Measuring
from faceparity.data.dataset import Source, table_input
from faceparity.data.reading import read_dataset
from faceparity.metrics import pairs as pair_tables
from faceparity.metrics.bootstrap import Bootstrap
from faceparity.metrics.rates import SharedPeople
from helpers import build, empty_page, synthetic_people, write_config, write_synthetic

pytestmark = pytest.mark.usefixtures("few_draws")

IMAGES, VECTORS, BARE = synthetic_people()
NOISY = VECTORS + np.float32(0.9) * np.random.default_rng(1).normal(size=VECTORS.shape)
IMAGES = IMAGES.assign(sharpness=np.random.default_rng(2).random(len(IMAGES)))
ROWS = BARE[["image1", "image2"]].map({n: row for row, n in enumerate(IMAGES.image)}.get).to_numpy()
GENUINE = BARE.label.to_numpy() == 1
SITES = IMAGES.site.to_numpy()[ROWS]
SITE = np.where(SITES[:, 0] == SITES[:, 1], SITES[:, 0], "")


def unit(vectors):
    vectors = vectors.astype(np.float32).astype(float)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def cosines(vectors):
    return (unit(vectors)[ROWS[:, 0]] * unit(vectors)[ROWS[:, 1]]).sum(axis=1)


SCORES = cosines(VECTORS)


def accepted_at(scores, target, among=True):
    impostors = np.sort(scores[~GENUINE & among])[::-1]
    return scores > impostors[int(target * len(impostors))]


def members(group):
    return np.ones(len(SITE), bool) if group == "all" else group == SITE


def rates(accepted, among):
    return {"fmr": accepted[among & ~GENUINE].mean(), "fnmr": 1 - accepted[among & GENUINE].mean()}


def audit(pairs=BARE, **options):
    usual = {"images": IMAGES, "attributes": ["site"], "methods": "baseline"}
    return faceparity.audit(pairs, **usual | options)


@pytest.fixture(scope="module")
def answered():
    return audit(embeddings=VECTORS, quality="sharpness", fmr="0.05,0.0001", max_fmr=0.03)


def test_models_are_compared_at_one_fmr_on_the_pairs_that_both_scored():
    old, new = cosines(NOISY), 100 * SCORES
    new[::7] = np.nan
    result = audit(BARE.assign(old=old, new=new, copy=old), score=["old", "new", "copy"])
    table, both = result.comparison, ~np.isnan(new)
    assert (table.group.iloc[: 3 * 2 * 2] == "all").all()
    rows = table.query("model == 'new' and against == 'old'")
    assert len(rows) == 4 * 2 * 2
    for row in rows.itertuples():
        target, among = float(row.operating_point[4:]), members(row.group) & both
        first, second = (rates(accepted_at(s, target, both), among)[row.metric] for s in (new, old))
        assert row.difference == pytest.approx(first - second, abs=1e-12)
        assert row.low < row.difference < row.high
    lax, strict = rows.query("group == 'all' and metric == 'fnmr'").high
    assert lax < 0 < strict
    assert not table.query("model == 'copy' and against == 'old'").difference.any()
    told = audit(BARE.assign(old=old, new=SCORES + GENUINE), score=["old", "new"])
    assert (told.comparison.query("group == 'all' and metric == 'fnmr'").high < 0).all()
    assert (
        told.models[1]
        .differences.query("group == 'all' and metric == 'fnmr'")
        .clearly.eq("better")
        .all()
    )


def costly_calls(**options):
    """How often an audit resamples, counts a rate, and looks up the pairs' groups."""
    watched = [(Bootstrap, "rates"), (SharedPeople, "rate"), (pair_tables, "group_names")]
    with ExitStack() as stack:
        spies = [
            stack.enter_context(
                mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))
            )
            for owner, name in watched
        ]
        audit(**options)
    return np.array([spy.call_count for spy in spies])


def test_the_work_grows_no_faster_than_the_models():
    columns = {f"m{n}": SCORES + n / 100 for n in range(6)}
    pairs = BARE.assign(**columns)[BARE.fold < 3]
    two, six = (costly_calls(pairs=pairs, score=list(columns)[:count]) for count in (2, 6))
    assert two.all()
    assert (six <= 3 * two).all()


def test_the_work_grows_no_faster_than_the_attributes():
    columns = {f"a{n}": IMAGES.site for n in range(6)}
    options = {"pairs": BARE.assign(score=SCORES)[BARE.fold < 3], "methods": "oracle"}
    options["images"] = IMAGES.assign(**columns)
    two, six = (costly_calls(**options, attributes=list(columns)[:count]) for count in (2, 6))
    assert two.all()
    assert (six <= 3 * two).all()


def test_two_equally_good_models_are_seldom_told_apart():
    random, clear = np.random.default_rng(3), []
    source = Source(pairs=table_input(BARE, "pairs"), images=table_input(IMAGES, "images"))
    dataset = read_dataset("scores", replace(source, attributes=["site"]))
    for _ in range(6):
        noisy = {name: cosines(VECTORS + random.normal(size=VECTORS.shape) / 2) for name in "ab"}
        table = compare_models(dataset, noisy, Measuring([], None, [], None, True, None, None, 0))
        clear += list((table.low > 0) | (table.high < 0))
    assert np.mean(clear) < 0.06


def test_two_groups_have_one_row_whatever_their_order_in_a_pair(answered):
    swapped = BARE.copy()
    swapped.loc[::2, ["image1", "image2"]] = BARE.loc[::2, ["image2", "image1"]].to_numpy()
    for result in (answered, audit(swapped, embeddings=VECTORS)):
        rows = result.cross_groups.query("operating_point == 'fmr@0.01'")
        expected = list(combinations_with_replacement("abc", 2))
        assert list(zip(rows.group1, rows.group2, strict=True)) == expected
        for row in rows.itertuples():
            between = (np.sort(SITES) == [row.group1, row.group2]).all(axis=1) & ~GENUINE
            wrong = accepted_at(SCORES, 0.01)[between]
            assert (row.impostors, row.false_matches) == (len(wrong), wrong.sum())
            assert row.fmr_low <= row.fmr == wrong.mean() < row.fmr_high


@pytest.mark.parametrize("sign", [1, -1])
def test_the_one_threshold_is_the_laxest_and_with_its_margin_passes(sign):
    given = {"pairs": BARE.assign(score=sign * SCORES), "distance": sign < 0, "max_fmr": 0.06}
    result = audit(**given)
    table = result.one_threshold
    for row in table.itertuples():
        counted = rates(sign * row.threshold <= SCORES, members(row.group))
        assert (row.fmr, row.fnmr) == pytest.approx((counted["fmr"], counted["fnmr"]))
    bare, safe = (table[table.basis == basis] for basis in ("counted", "with margin"))
    laxer = SCORES[sign * bare.threshold.iloc[0] > SCORES].max() <= SCORES
    assert bare.fmr.max() <= 0.06 < max(rates(laxer, members(g))["fmr"] for g in "abc")
    threshold = float(safe.threshold.iloc[0])
    assert result.options.threshold.item() == threshold
    assert f"--threshold {threshold}" in str(result)
    assert audit(**given, threshold=threshold).outcome == "pass"
    assert audit(**given, threshold=bare.threshold.iloc[0]).outcome == "undecided"


@pytest.mark.parametrize("has_identities", [True, False])
def test_a_group_of_two_people_does_not_set_the_one_threshold(has_identities):
    couple = ["p0", "p15"]  # both are in one fold, with five images each
    images = IMAGES.assign(site=IMAGES.site.mask(IMAGES.identity.isin(couple), "tiny"))
    between = np.isin(IMAGES.identity.to_numpy()[ROWS], couple).all(axis=1) & ~GENUINE
    assert len(np.unique(ROWS[between])) == 10
    pairs = BARE.assign(score=np.where(between, 0.99, SCORES))
    images = images if has_identities else images.drop(columns="identity")
    rows = audit(pairs, images=images, max_fmr=0.05).one_threshold.query("basis == 'counted'")
    fmr = rows.set_index("group").fmr
    assert fmr["tiny"] == 1
    assert 0.045 < fmr.drop("tiny").max() <= 0.05


def test_no_margin_is_claimed_where_the_pairs_are_too_few():
    result = audit(embeddings=VECTORS, max_fmr=1e-5)
    assert set(result.one_threshold.basis) == {"counted"}
    assert result.outcome == "undecided"


def test_further_operating_points_leave_the_verdict_where_it_was(answered):
    for row in answered.groups.query("operating_point == 'fmr@0.05'").itertuples():
        counted = rates(accepted_at(SCORES, 0.05), members(row.group))
        assert (row.fmr, row.fnmr) == pytest.approx((counted["fmr"], counted["fnmr"]))
    points = {"fmr@0.05", "fmr@0.01", "fmr@0.001", "fmr@0.0001", "search"}
    assert set(answered.groups.operating_point) == points
    assert set(answered.checks.operating_point) == {"search"}
    assert "too few for an FMR of 0.01%" in str(answered)
    assert "too few for an FMR of 5%" not in str(answered)


def test_the_equal_error_rate_is_where_the_curve_meets_the_diagonal(answered):
    assert list(answered.equal_error.group) == ["all", "a", "b", "c"]
    for row in answered.equal_error.itertuples():
        fpr, tpr, _ = roc_curve(GENUINE[members(row.group)], SCORES[members(row.group)])
        expected = brentq(lambda x, fpr=fpr, tpr=tpr: 1 - x - np.interp(x, fpr, tpr), 0, 1)
        assert row.eer_low < row.eer == pytest.approx(expected, abs=1e-9)
        assert row.eer < row.eer_high
    assert answered.pooled.eer.item() == answered.equal_error.eer[0]


def test_searches_are_counted_by_the_searchers_group(answered):
    gallery = enrol(IMAGES.rename(columns={"site": "group:site"}), 60, 0)
    enrolled, vectors = dict(zip(IMAGES.identity[gallery], gallery, strict=True)), unit(VECTORS)
    assert IMAGES.site[gallery].value_counts().tolist() == [20, 20, 20]
    assert len(enrolled) == 60
    for row in answered.identification.query("operating_point == 'fmr@0.01'").itertuples():
        threshold, alarms, misses = SCORES[accepted_at(SCORES, 0.01)].min(), [], []
        for image in IMAGES.drop(gallery).itertuples():
            if row.group in ("all", image.site):
                if image.identity in enrolled:
                    own = vectors[enrolled[image.identity]]
                    misses.append(vectors[image.Index] @ own < threshold - 1e-12)
                else:
                    alarms.append(max(vectors[gallery] @ vectors[image.Index]) >= threshold - 1e-12)
        assert (row.gallery, row.fpir, row.fnir) == (60, np.mean(alarms), np.mean(misses))
        assert row.fpir_low <= row.fpir < row.fpir_high
    small = audit(embeddings=VECTORS, gallery=6).identification.iloc[0]
    assert small.gallery == 6
    assert small.fpir < answered.identification.query("operating_point == 'fmr@0.01'").fpir.iloc[0]


def test_a_vendors_scores_are_not_searched_with_somebody_elses_embeddings():
    given = {"pairs": BARE.assign(score=SCORES.round(4)), "score": "score"}
    assert len(audit(**given, embeddings=VECTORS).identification)
    assert audit(**given, embeddings=NOISY).identification.empty
    with pytest.raises(FaceparityError, match="not the embeddings' cosines"):
        audit(**given, embeddings=NOISY, gallery=10)
    with pytest.raises(FaceparityError, match="leaves none of the 120 people"):
        audit(embeddings=VECTORS, gallery=120)


def test_rates_within_bands_of_quality_are_plain_counts(answered):
    quality = IMAGES.sharpness.to_numpy()[ROWS].min(axis=1)
    table = answered.quality.query("operating_point == 'fmr@0.01'")
    for row in table.itertuples():
        band = (quality >= row.band_from) & (quality <= row.band_to)
        counted = rates(accepted_at(SCORES, 0.01), band & members(row.group))
        assert (row.fmr, row.fnmr) == pytest.approx((counted["fmr"], counted["fnmr"]))
    sizes = table.query("group == 'all'").eval("impostors + genuine")
    assert sizes.sum() == len(BARE)
    assert sizes.to_numpy() == pytest.approx(len(BARE) / 3, rel=0.02)


@pytest.mark.parametrize(
    ("cause", "said"), [("blur", "pictures may explain it"), ("site", "do not explain it")]
)
def test_a_gap_that_the_pictures_cause_is_told_from_one_that_they_do_not(cause, said):
    random = np.random.default_rng(4)
    is_blurred = random.random(len(BARE)) < np.where(SITE == "a", 0.7, 0.15)
    is_hard = is_blurred if cause == "blur" else SITE == "a"
    score = np.where(GENUINE, 7 - 4 * is_hard, 0) + random.normal(size=len(BARE))
    pairs = BARE.assign(score=score, sharp=1 - is_blurred)
    assert said in str(audit(pairs, quality="sharp", threshold=4))


def test_a_saved_calibrator_is_judged_at_its_own_threshold(tmp_path):
    fitted, new = (BARE.fold <= 3).to_numpy(), (BARE.fold > 3).to_numpy()
    calibrator = Calibrator("faircal", target_fmr=0.1, clusters=3)
    calibrator.fit(ROWS[fitted], BARE.label[fitted], embeddings=VECTORS).save(tmp_path / "fix")
    given = {"pairs": BARE[new], "embeddings": VECTORS, "max_fmr": 0.04}
    with empty_page():
        result = audit(**given, calibrator=tmp_path / "fix", out=tmp_path / "out")
    accepted = calibrator.predict(ROWS, embeddings=VECTORS)
    rows = result.groups.query("method == 'calibrator'")
    assert list(rows.group) == ["all", "a", "b", "c"]
    for row in rows.itertuples():
        counted = rates(accepted, members(row.group) & new)
        assert (row.fmr, row.fnmr) == pytest.approx((counted["fmr"], counted["fnmr"]))
        assert row.threshold == calibrator.threshold_
    assert len(result.groups.query("method == 'baseline' and operating_point == 'fmr@0.1'")) == 4
    assert (result.outcome, set(result.checks.operating_point)) == ("fail", {"calibrator"})
    assert audit(**given).outcome != "fail"
    assert "fix" in json.loads((tmp_path / "out/audit.json").read_text())["inputs"]
    with pytest.raises(FaceparityError, match="fitted on embeddings"):
        audit(BARE.assign(score=SCORES), calibrator=tmp_path / "fix")


@pytest.mark.parametrize("method", ["baseline", "faircal", "cohortcal"])
def test_a_calibrator_cannot_pass_on_people_that_it_was_fitted_on(tmp_path, method):
    fitted = (BARE.fold <= 3).to_numpy()
    # The table of images names everyone, in fitting and in the audit. Only the pairs count.
    Calibrator(method, target_fmr=0.01, clusters=3).fit(
        ROWS[fitted], BARE.label[fitted], embeddings=VECTORS, identities=IMAGES.identity
    ).save(tmp_path / "fix")
    given = {"embeddings": VECTORS, "calibrator": tmp_path / "fix"}
    strangers = audit(BARE[~fitted], **given, max_fmr=0.5)
    assert strangers.outcome == "pass"
    assert "of these people" not in str(strangers)
    mixed = audit(BARE[BARE.fold >= 3], **given, max_fmr=0.5)
    assert mixed.outcome == "undecided"
    assert "as the calibrator was fitted on 24 of these people" in str(mixed)  # a fifth of 120
    assert audit(BARE[fitted], **given, max_fmr=0.0001).outcome == "fail"


def test_a_calibrator_knows_its_images_by_name_or_else_by_their_vectors(tmp_path):
    fitted = (BARE.fold <= 3).to_numpy()
    for names in (BARE.image1[fitted], ()):
        calibrator = Calibrator("baseline", target_fmr=0.01)
        calibrator.fit(ROWS[fitted], BARE.label[fitted], embeddings=VECTORS, names=names)
        calibrator.save(tmp_path / "fix")
        given = {"embeddings": VECTORS, "calibrator": tmp_path / "fix", "max_fmr": 0.5}
        assert [audit(BARE[rows], **given).outcome for rows in (fitted, ~fitted)] == [
            "undecided",
            "pass",
        ]


def test_a_study_gives_the_audits_files(tmp_path):
    config = write_synthetic(tmp_path)
    IMAGES.to_csv(tmp_path / "images.csv", index=False)
    other = pd.DataFrame(NOISY, pd.Index(IMAGES.image, name="image")).add_prefix("e")
    (tmp_path / "other.csv").write_text(other[2:].to_csv() + "\nExported on Monday\n")
    calibrator = Calibrator("baseline", target_fmr=0.01)
    calibrator.fit(ROWS, BARE.label, embeddings=VECTORS).save(tmp_path / "fix")
    config["datasets"]["mine"] |= {"attributes": ["site"], "quality": ["sharpness"]}
    config["models"]["other"] = {"kind": "precomputed", "embeddings": "other.csv"}
    asked = {"fmr": [0.05], "gallery": 30, "max_fmr": 0.03, "clusters": 4}
    fixed = asked | {"methods": ["baseline"]}
    both = asked | {"methods": ["baseline", "faircal", "gst"]}
    config["datasets"]["bare"] = {
        "format": "table",
        "images": "images.csv",
        "attributes": ["site"],
        "quality": ["sharpness"],
    }
    config["studies"] = {
        "every": both | {"runs": {"bare": ["vendor", "other"]}},
        "fixed": fixed | {"runs": {"mine": ["vendor"]}, "saved_calibrator": "fix"},
        "both": both | {"runs": {"mine": ["vendor", "other"]}},
    }
    write_config(tmp_path, config)
    with empty_page():
        build(tmp_path)

    models = {"vendor": VECTORS, "other": tmp_path / "other.csv"}
    fixed |= {"embeddings": {"vendor": VECTORS}, "calibrator": tmp_path / "fix"}
    both |= {"embeddings": models}
    for study, options in {"fixed": fixed, "every": both | {"pairs": None}, "both": both}.items():
        folders = tmp_path / "results" / study, tmp_path / study
        with empty_page():
            audit(quality="sharpness", out=folders[1], **options)
        tables = [path.name for path in folders[1].glob("*.csv")]
        assert {"one_threshold.csv", "identification.csv", "quality.csv"} < set(tables)
        for name in [*tables, "predictions.parquet"]:
            read = pd.read_csv if name in tables else pd.read_parquet
            of_study, of_audit = (read(folder / name).drop(columns="dataset") for folder in folders)
            pd.testing.assert_frame_equal(of_study, of_audit, check_exact=True, obj=name)
        records = [json.loads((folder / "audit.json").read_text()) for folder in folders]
        assert records[0]["findings"][0]["headlines"] == records[1]["findings"][0]["headlines"]
    assert "comparison.csv" in tables
    assert "Exported on Monday" in " ".join(records[0]["findings"][1]["warnings"])
