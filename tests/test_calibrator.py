import subprocess
import sys
import tarfile
import warnings
from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.model_selection import cross_val_predict
from typer.testing import CliRunner

from faceparity import Calibrator, FaceparityError, Method, Options, Prediction
from faceparity.arrays import unit_length
from faceparity.calibration.clustering import assign
from faceparity.calibration.cohort import Cohort
from faceparity.calibration.export import EXPORTERS, export
from faceparity.calibration.methods import Auto, Choice
from faceparity.cli.commands import app
from faceparity.config.registry import METHODS
from faceparity.data.splits import inner_splits
from helpers import REPOSITORY, comparisons, held_out, synthetic_people, write_synthetic
from test_methods import QUICK

IMAGES, VECTORS, PAIRS = synthetic_people()
DATA = comparisons(IMAGES, PAIRS, VECTORS)
ROWS = DATA.scored[["first", "second"]].to_numpy()
LABELS = PAIRS.label.to_numpy()
NEW = (PAIRS.fold == 1).to_numpy()
STORED = {
    1: ["baseline", "oracle", "gst", "fsn", "faircal", "asnorm", "cohortcal", "cohortcal-scores"],
    2: [*METHODS, "erase-covariance", "faircal-scores", "cohortcal-scores"],
}


def given(rows):
    return {
        "embeddings": VECTORS,
        "identities": IMAGES.identity,
        "groups": IMAGES.site.to_numpy()[ROWS[rows]],
    }


def fitted(method):
    return deepcopy(_fitted(method))


@cache
def _fitted(method):
    calibrator = Calibrator(method, target_fmr=0.01, clusters=4, settings=QUICK.get(method))
    return clone(calibrator).fit(ROWS[~NEW], LABELS[~NEW], **given(~NEW))


@pytest.mark.parametrize("method", METHODS)
def test_a_reloaded_calibrator_predicts_identically_and_keeps_its_target(method, tmp_path):
    (calibrator := fitted(method)).save(tmp_path / "saved")
    loaded = Calibrator.load(tmp_path / "saved")
    for name in ("predict", "predict_proba", "decision_function"):
        np.testing.assert_array_equal(
            *(getattr(c, name)(ROWS[NEW], **given(NEW)) for c in (calibrator, loaded))
        )
    impostors = LABELS[~NEW] == 0
    on_fitted = loaded.predict(ROWS[~NEW], **given(~NEW))[impostors].mean()
    held = calibrator.held_out_scores_[impostors]
    on_held_out = np.mean(held[~np.isnan(held)] >= loaded.threshold_)
    assert on_fitted == loaded.fitted_fmr_
    assert 0.009 < max(on_fitted, on_held_out) <= 0.01
    people = IMAGES.identity.to_numpy()
    assert loaded.fitted_among(people) == sorted(set(people[ROWS[~NEW]].ravel()))
    assert b"p0" not in saved_header(tmp_path / "saved")


def saved_header(path):
    content = path.read_bytes()
    return content[8 : 8 + int.from_bytes(content[:8], "little")]


class Memoriser(Method):
    """It lowers the impostors that it was fitted on, on a scale that grows with their number."""

    @classmethod
    def fit(cls, pairs, labels, options):
        method = cls()
        method.known = (pairs.first * 1000 + pairs.second)[~labels]
        return method

    def predict(self, pairs):
        is_known = np.isin(pairs.first * 1000 + pairs.second, self.known)
        return Prediction(len(self.known) * (pairs.score - 0.1 * is_known), pairs.score)


def test_the_threshold_is_for_new_people_and_on_the_final_scale():
    calibrator = Calibrator("test_calibrator:Memoriser", target_fmr=0.02)
    calibrator.fit(ROWS, LABELS, embeddings=VECTORS, identities=IMAGES.identity)
    impostors = DATA.scored.score[LABELS == 0]
    expected = len(impostors) * impostors.quantile(0.98)
    assert calibrator.threshold_ == pytest.approx(expected, rel=0.02)
    assert calibrator.fitted_fmr_ < 0.01


def test_held_out_scores_come_from_fits_without_their_people(monkeypatch):
    """And auto makes its choice only once."""
    trials = []
    monkeypatch.setattr(Auto, "trial", lambda *_: trials.append(1) or Choice("faircal", "told"))
    people = IMAGES.identity.factorize()[0][ROWS].T
    calibrator = Calibrator(target_fmr=0.01).fit(ROWS, LABELS, **given(slice(None)))
    assert len(trials) == 1
    for seen, test in inner_splits(*people, LABELS == 1, 3, seed=0):
        other = Calibrator("faircal", target_fmr=0.01)
        other.fit(ROWS[seen], LABELS[seen], **given(seen))
        expected = other.decision_function(ROWS[test], embeddings=VECTORS)
        np.testing.assert_allclose(calibrator.held_out_scores_[test], expected, atol=1e-9)


def test_the_smallest_cohort_still_has_held_out_people():
    rows = (ROWS < 50 * 5).all(axis=1)
    calibrator = Calibrator("cohortcal", target_fmr=0.05)
    with warnings.catch_warnings(action="error"):
        calibrator.fit(ROWS[rows], LABELS[rows], **given(rows))
    assert not np.isnan(calibrator.held_out_scores_).any()


def test_scores_alone_record_their_people_however_they_are_retyped(tmp_path):
    people = np.array(["007", "Ann_Lee", "12.0", "100", *map(str, range(1000, 1116))])
    sides, scores = people[ROWS // 5], DATA.scored.score
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        calibrator = Calibrator(target_fmr=0.01, random_state=seed)
        calibrator.fit(scores, LABELS, identities=sides, names=["x/1.jpg"]).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert b"ann" not in (tmp_path / "a").read_bytes().lower()
    loaded = Calibrator.load(tmp_path / "a")
    assert not {*loaded.roster_.hashes} & {*calibrator.roster_.hashes}
    same = ["7", "7.0", "0007", "ann lee", "12", "100.00", "X\\1.JPG"]
    assert loaded.fitted_among([*same, "70", "1", "10", "7.5", "0", "Ann", ""]) == sorted(same)


@pytest.mark.parametrize("method", METHODS)
def test_it_predicts_what_cross_validation_measured(method):
    calibrator, clusters = fitted(method), None
    if METHODS[method].clustering:
        clusters = assign(unit_length(VECTORS), calibrator.centres_, calibrator.components_)
    data = comparisons(IMAGES, PAIRS, VECTORS, clusters)
    data.scored["tested"] = NEW
    result, _ = held_out(method, data, **QUICK.get(method, {}))
    expected = result.of(target_fpr=0.01).probability
    found = calibrator.predict_proba(ROWS[NEW], **given(NEW))[:, 1]
    usual = np.ones(len(found), bool)
    if cohort := getattr(calibrator.method_, "cohort", None):
        # Unlike cross-validation, it takes some strangers for members who have come back.
        nearest = (cohort.place(VECTORS) @ cohort.centres.T).max(axis=1)
        usual = (nearest < cohort.match_level)[ROWS[NEW]].all(axis=1)
        assert usual.mean() > 0.7
    np.testing.assert_allclose(found[usual], expected[usual], atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_it_needs_what_it_says_and_nothing_else(method):
    distances = 10 - 7 * DATA.scored.score.to_numpy() ** 3
    groups = {"site": given(~NEW)["groups"]}
    calibrator = Calibrator(method, target_fmr=0.01, distance=True, settings=QUICK.get(method))
    calibrator.fit(
        ROWS[~NEW], LABELS[~NEW], **given(~NEW) | {"groups": groups}, scores=distances[~NEW]
    )
    assert calibrator.attribute_ == ("site" if method in ("oracle", "gst") else None)
    least = {"X": distances[NEW]}
    if calibrator.needs_embeddings:
        with pytest.raises(FaceparityError, match="it needs embeddings"):
            calibrator.predict(**least)
        least = {"X": ROWS[NEW], "embeddings": VECTORS}
        least["scores"] = distances[NEW] if calibrator.needs_scores else None
    if calibrator.attribute_:
        least["groups"] = {"other": np.full(NEW.sum(), "x"), "site": given(NEW)["groups"]}
    np.testing.assert_array_equal(
        calibrator.decision_function(**least),
        calibrator.decision_function(ROWS[NEW], scores=distances[NEW], **given(NEW)),
    )


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A folder for each version's calibrators."""
    folder = tmp_path_factory.mktemp("stored")
    for version in STORED:
        with tarfile.open(REPOSITORY / f"tests/data/version-{version}-calibrators.tar.xz") as file:
            file.extractall(folder / str(version), filter="data")
    return folder


@pytest.mark.filterwarnings("ignore:.*match a person")
@pytest.mark.parametrize(("version", "name"), [(v, name) for v in STORED for name in STORED[v]])
def test_a_stored_calibrator_gives_its_old_answers(version, name, stored, tmp_path):
    answers = np.load(stored / f"{version}/answers.npz")
    arguments = {key: answers[key] for key in ("X", "embeddings", "identities", "groups")}
    arguments["scores"] = answers["scores"] if name.endswith("scores") else None
    earlier = Calibrator.load(stored / f"{version}/{name}.safetensors")
    earlier.save(tmp_path / "again")
    score, probability, match = answers[name]
    for calibrator in (earlier, Calibrator.load(tmp_path / "again")):
        prediction = calibrator.score_and_probability(**arguments)
        np.testing.assert_allclose(prediction.score, score, atol=1e-4)
        np.testing.assert_allclose(prediction.probability, probability, atol=1e-5)
        np.testing.assert_array_equal(calibrator.predict(**arguments), match)
        assert calibrator.needs_embeddings
        assert calibrator.needs_scores == name.endswith("scores")
        assert (calibrator.score_profile_ is None) == (version == 1)
        has_cohort = calibrator.chosen_ in ("asnorm", "cohortcal")
        assert calibrator.needs_identities == has_cohort
        assert bool(calibrator.fitted_among(IMAGES.identity)) == has_cohort
    if earlier.chosen_ in EXPORTERS:
        assert export(earlier, tmp_path / "graph").difference < 1e-4


def test_a_failed_fit_leaves_the_calibrator_as_it_was():
    calibrator = fitted("cohortcal")
    before = dict(vars(calibrator))
    with pytest.raises(FaceparityError, match="needs 50 people"):
        calibrator.fit(ROWS[NEW], LABELS[NEW], **given(NEW) | {"embeddings": VECTORS[:, :8]})
    assert vars(calibrator).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(calibrator).items())


def test_it_is_a_scikit_learn_classifier(tmp_path):
    fitted("erase").save(tmp_path / "saved")
    loaded = Calibrator.load(tmp_path / "saved")
    assert is_classifier(loaded)
    assert loaded.classes_.tolist() == [0, 1]
    assert clone(loaded).get_params() == loaded.get_params()
    assert not hasattr(clone(loaded), "classes_")
    calibrator, scores = Calibrator("baseline", target_fmr=0.01), DATA.scored.score.to_numpy()
    folds = [(np.flatnonzero(rows), np.flatnonzero(~rows)) for rows in (NEW, ~NEW)]
    found = cross_val_predict(calibrator, scores, LABELS, cv=folds, method="predict_proba")
    expected = calibrator.fit(scores[~NEW], LABELS[~NEW]).predict_proba(scores[NEW])
    np.testing.assert_array_equal(found[NEW], expected)


@pytest.mark.parametrize("most_people", [None, 60])
def test_cohort_statistics_leave_both_people_out(most_people, monkeypatch):
    monkeypatch.setattr("faceparity.calibration.cohort.IMAGES_AT_ONCE", 100)
    pairs = DATA.pairs().take(np.arange(0, len(PAIRS), 37)).compact()
    unit = pairs.images.embeddings / np.linalg.norm(pairs.images.embeddings, axis=1, keepdims=True)
    cohort = Cohort.of(pairs, unit, Options(), most_people)
    assert most_people in (None, len(cohort.people))
    found, person = cohort.statistics(pairs, unit, [5, 500, 30])[1], pairs.images.identity
    for row, (other, own) in enumerate(zip(pairs.first, pairs.second, strict=True)):
        others = cohort.centres[~np.isin(cohort.people, person[[own, other]])]
        scores = np.sort(others @ unit[own])[::-1]
        expected = [scores[:5].mean(), scores[: len(cohort.people) - 2].mean(), scores[:30].std()]
        np.testing.assert_allclose(found[:, row], expected, atol=1e-5)


@pytest.mark.parametrize("method", ["asnorm", "cohortcal"])
def test_a_stored_cohort_warns_of_members_without_their_identities(method, stored):
    calibrator = Calibrator.load(stored / f"2/{method}.safetensors")
    members = np.arange(len(calibrator.method_.cohort.people)).reshape(-1, 1).repeat(2, axis=1)
    faces = calibrator.method_.cohort.centres
    if whitening := calibrator.method_.cohort.whitening:
        faces = unit_length(faces @ np.linalg.inv(whitening.matrix)) + whitening.mean
    with pytest.warns(UserWarning, match="match a person"):
        calibrator.predict(members, embeddings=faces, allow_mismatch=True)


@pytest.mark.parametrize("method", ["asnorm", "cohortcal"])
def test_members_who_come_back_with_new_images_are_left_out_of_the_cohort(method):
    images, vectors, pairs = synthetic_people(shots=8, dimensions=48)
    rows = comparisons(images, pairs, vectors).scored[["first", "second"]].to_numpy()
    old, new = (rows % 8 < 4).all(axis=1), (rows % 8 >= 4).all(axis=1) & (pairs.label == 1)
    calibrator = Calibrator(method, target_fmr=0.01)
    calibrator.fit(rows[old], pairs.label[old], embeddings=vectors, identities=images.identity)
    found = calibrator.decision_function(rows[new], embeddings=vectors)
    for names in (images.identity, "new-" + images.identity, images.identity[::-1]):
        named = calibrator.decision_function(rows[new], embeddings=vectors, identities=names)
        np.testing.assert_array_equal(named, found)
    # The method itself, told who everyone is.
    told = comparisons(images, pairs, vectors).pairs().take(new.to_numpy())
    assert np.isclose(found, calibrator.method_.predict(told).score, atol=1e-3).mean() > 0.9


@pytest.mark.parametrize("rows", [NEW, ~NEW], ids=["strangers", "members"])
def test_a_small_cohort_lets_no_more_unnamed_people_through_than_the_baseline(rows):
    ours, plain = (
        fitted(method).predict(ROWS[rows], embeddings=VECTORS)
        for method in ("cohortcal", "baseline")
    )
    is_genuine = LABELS[rows] == 1
    assert ours[~is_genuine].mean() < 1.5 * plain[~is_genuine].mean()
    assert ours[is_genuine].mean() > plain[is_genuine].mean()


def test_misuse_is_refused(tmp_path):
    with pytest.raises(FaceparityError, match="size 16, but these have size 8"):
        fitted("baseline").predict(ROWS, embeddings=VECTORS[:, :8])
    with pytest.raises(FaceparityError, match="it needs identities"):
        Calibrator("cohortcal").fit(ROWS, LABELS, embeddings=VECTORS)
    with pytest.raises(FaceparityError, match="needs 50 people to calibrate on, and there are 24"):
        Calibrator("cohortcal").fit(ROWS[NEW], LABELS[NEW], **given(NEW))
    (tmp_path / "other").write_bytes(b"\x80\x04not safetensors")
    with pytest.raises(FaceparityError, match="is not a calibrator"):
        Calibrator.load(tmp_path / "other")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": ROWS[:0]}, "no pairs"),
        ({"X": ROWS + len(VECTORS)}, "hold rows of them"),
        ({"embeddings": None}, "one score per pair"),
        ({"embeddings": VECTORS * (np.arange(len(VECTORS)) > 0)[:, None]}, "all zeros"),
        ({"scores": np.full(len(ROWS), np.nan)}, "one finite score"),
        ({"identities": IMAGES.identity[1:]}, "one identity per embedding"),
        ({"identities": IMAGES.identity.replace("p0", "")}, "identities are missing"),
        ({"identities": IMAGES.identity.mask(IMAGES.index == 3)}, "identities are missing"),
        ({"groups": IMAGES.site}, "one group per pair"),
        ({"y": LABELS + 1}, "labels must be"),
    ],
)
def test_malformed_arguments_are_named(change, message):
    with pytest.raises(FaceparityError, match=message):
        Calibrator("baseline").fit(**{"X": ROWS, "y": LABELS, "embeddings": VECTORS} | change)


def test_a_group_that_was_not_fitted_counts_as_unknown():
    calibrator, count = fitted("oracle"), NEW.sum()
    expected = fitted("baseline").predict_proba(ROWS[NEW], embeddings=VECTORS)
    with pytest.warns(UserWarning, match="count as unknown: z"):
        new = calibrator.predict_proba(ROWS[NEW], embeddings=VECTORS, groups=["z"] * count)
    with warnings.catch_warnings(action="error"):
        blank = calibrator.predict_proba(ROWS[NEW], embeddings=VECTORS, groups=[""] * count)
    np.testing.assert_allclose([new, blank], [expected, expected])


def test_distances_alone_and_no_torch(tmp_path):
    fitted("agenda").save(tmp_path / "agenda")
    code = f"""
import sys, numpy as np
sys.path.insert(0, {str(REPOSITORY / "workflow")!r})
from faceparity import Calibrator
Calibrator.load({str(tmp_path / "agenda")!r}).predict([[0, 1]], embeddings=np.eye(16))
calibrator = Calibrator("baseline", distance=True, target_fmr=0.1)
calibrator.fit(np.arange(300), np.arange(300) < 100)
assert calibrator.predict([0, 119, 120]).tolist() == [True, True, False]
assert not {{"torch", "faiss", "onnxruntime"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_fit_and_apply_from_the_command_line(tmp_path, monkeypatch):
    def run(command):
        result = CliRunner().invoke(app, f"{command} --embeddings vectors.parquet")
        assert result.exit_code == 0, result.exception
        return result.output

    monkeypatch.chdir(tmp_path)
    write_synthetic(tmp_path)
    PAIRS[~NEW].to_csv("old.csv", index=False)
    unknown = pd.DataFrame({"image1": ["nobody.jpg"], "image2": ["p0/0.jpg"]})
    pd.concat([PAIRS.loc[NEW, ["image1", "image2"]], unknown]).to_csv("new.csv", index=False)
    run("fit old.csv --out fix --target-fmr 0.01")
    said = run("apply fix new.csv --out scored.csv")
    scored, calibrator = pd.read_csv("scored.csv"), Calibrator.load("fix")
    np.testing.assert_allclose(
        scored.probability, [*calibrator.predict_proba(ROWS[NEW], embeddings=VECTORS)[:, 1], np.nan]
    )
    assert scored.match.tolist() == [*calibrator.predict(ROWS[NEW], embeddings=VECTORS), 0]
    assert f"1 of {len(scored):,} pairs could not be compared" in said
