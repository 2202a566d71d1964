"""The guard, the held-out rates, and the commands."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ortho_group

from faceparity import Calibrator, FaceparityError
from faceparity.data.reading import read_embeddings
from faceparity.data.splits import inner_splits
from helpers import command_here, write_synthetic
from test_calibrator import DATA, IMAGES, LABELS, NEW, PAIRS, ROWS, VECTORS, fitted, given

pytestmark = pytest.mark.filterwarnings("ignore:.*match a person")
COSINES = DATA.scored.score.to_numpy()
PEOPLE = tuple(IMAGES.identity.factorize()[0][ROWS].T)


def model(seed):
    """Like a real model's, these embeddings use only some of their directions."""
    return VECTORS @ ortho_group.rvs(24, random_state=seed)[:16]


@pytest.mark.parametrize("method", ["baseline", "faircal", "cohortcal", "erase"])
def test_another_models_embeddings_are_refused_unless_allowed(method, tmp_path):
    calibrator = Calibrator(method, target_fmr=0.01)
    calibrator.fit(ROWS[~NEW], LABELS[~NEW], **given(~NEW) | {"embeddings": model(0)})
    calibrator.save(tmp_path / "saved")
    calibrator = Calibrator.load(tmp_path / "saved")
    half_of_each = np.where(np.arange(len(VECTORS))[:, None] % 2, model(0), model(1))
    for rows, vectors in ((ROWS[NEW], model(1)), (ROWS[:1], model(1)), (ROWS[NEW], half_of_each)):
        with pytest.raises(FaceparityError, match="does not look like .* --allow-mismatch"):
            calibrator.predict(rows, embeddings=vectors)
    with pytest.warns(UserWarning, match="does not look like"):
        calibrator.predict(ROWS[NEW], embeddings=model(1), allow_mismatch=True)


def test_a_new_population_and_single_pairs_pass():
    sites, vectors = IMAGES.site.to_numpy()[ROWS], model(0)
    seen, unseen = (sites != "c").all(axis=1), (sites == "c").all(axis=1)
    by_embeddings = Calibrator("baseline", target_fmr=0.01)
    by_embeddings.fit(ROWS[seen], LABELS[seen], embeddings=vectors)
    by_scores = Calibrator("baseline", target_fmr=0.01).fit(COSINES[seen], LABELS[seen])
    batches = [unseen, unseen & (LABELS == 1), *np.flatnonzero(unseen)[::20, None]]
    for rows in batches:
        expected = COSINES[rows] >= by_scores.threshold_
        np.testing.assert_array_equal(by_scores.predict(COSINES[rows]), expected)
        np.testing.assert_array_equal(
            by_embeddings.predict(ROWS[rows], embeddings=vectors), expected
        )


@pytest.mark.parametrize("distance", [False, True])
@pytest.mark.parametrize(("slope", "shift"), [(100, 0), (0.01, 0), (-1, 0), (-1, 1), (0.5, 0.5)])
def test_scores_on_another_scale_are_refused(slope, shift, distance):
    random = np.random.default_rng(0)
    labels = random.random((2, 5000)) < 0.1
    old, new = random.normal(np.where(labels, 0.6, 0.1), 0.1)
    old, new = (1 - old, 1 - new) if distance else (old, new)
    calibrator = Calibrator("baseline", target_fmr=0.01, distance=distance).fit(old, labels[0])
    assert calibrator.predict(new)[labels[1]].mean() > 0.98
    assert calibrator.predict([0.0 if distance else 1.0]).all()
    with pytest.raises(FaceparityError, match="does not look like .* the scores have another"):
        calibrator.predict(slope * new + shift)


@pytest.mark.parametrize("joined", [False, True])
def test_inner_splits_share_no_person_and_keep_separate_circles_whole(joined):
    first, second, labels = *PEOPLE, LABELS == 1
    if joined:
        second = np.where(labels, second, (second + 3) % 120)
        labels = first == second
    splits = inner_splits(first, second, labels, 3, seed=0)
    for seen, test in splits:
        assert not {*first[seen], *second[seen]} & {*first[test], *second[test]}
        assert 0.15 < test[labels].mean() < 0.45
    times_tested = np.sum([test for _, test in splits], axis=0)
    assert (times_tested[labels] == 1).all()
    assert (times_tested == 1).all() != joined


def fit_scores(folder, pairs):
    """The fitted threshold, the held-out errors and pairs of each kind, and all that `fit` said."""
    pairs.to_csv(folder / "scores.csv", index=False)
    IMAGES.to_csv(folder / "images.csv", index=False)
    options = "--images=images.csv", "--target-fmr=0.01", "--out=fix"
    said = command_here(folder, "fit", "scores.csv", *options)
    counts = re.findall(r"(\d+) of (\d+) (?:impostor|genuine) pairs", said.replace(",", ""))
    return Calibrator.load(folder / "fix").threshold_, np.array(counts, int).tolist(), said


def test_fit_leaves_out_self_pairs_and_repeats(tmp_path):
    clean = PAIRS.assign(score=COSINES)
    selves = pd.DataFrame({"image1": IMAGES.image, "image2": IMAGES.image, "label": 1, "fold": 1})
    hardest = clean.query("label == 0").nlargest(50, "score")
    repeats = hardest.rename(columns={"image1": "image2", "image2": "image1"})
    *padded, said = fit_scores(tmp_path, pd.concat([clean, selves.assign(score=1), repeats]))
    assert padded == list(fit_scores(tmp_path, clean)[:2])
    assert "600 self-pairs" in said
    assert "50 rows repeat" in said


def test_fit_takes_a_table_with_an_empty_attribute(tmp_path):
    PAIRS.assign(score=COSINES, age1=None, age2=None).to_csv(tmp_path / "s.csv", index=False)
    command_here(tmp_path, "fit", "s.csv", "--method=auto", "--target-fmr=0.01", "--out=fix")
    assert Calibrator.load(tmp_path / "fix").chosen_ == "baseline"


def test_held_out_rates_are_counted_on_people_left_out(tmp_path):
    labels = LABELS == 1
    wrong = np.zeros(len(labels), bool)
    for seen, test in inner_splits(*PEOPLE, labels, 3, seed=0):
        impostors = np.sort(COSINES[seen & ~labels])[::-1]
        wrong[test] = (COSINES[test] > impostors[len(impostors) // 100]) != labels[test]
    _, counts, _ = fit_scores(tmp_path, PAIRS.assign(score=COSINES))
    for (errors, pairs), kind in zip(counts, (~labels, labels), strict=True):
        assert pairs == kind.sum()
        # Any threshold between two fitted scores would do, so a pair or two may differ.
        assert errors == pytest.approx(wrong[kind].sum(), abs=2)


def test_only_erasure_makes_new_embeddings():
    with pytest.raises(FaceparityError, match="This calibrator uses faircal"):
        fitted("faircal").transform(VECTORS)
    with pytest.raises(FaceparityError, match="all zeros"):
        fitted("erase").transform(0 * VECTORS)


def test_erase_from_the_command_line(tmp_path):
    write_synthetic(tmp_path)
    IMAGES.assign(side=np.where(IMAGES.index // 5 % 2, "left", "right")).to_csv(
        tmp_path / "images.csv", index=False
    )
    for seed in (0, 1):
        table = pd.DataFrame({"image": [*IMAGES.image, "lost"], "embedding": [*model(seed), None]})
        table.to_parquet(tmp_path / f"model{seed}.parquet")

    def run(command, status=0):
        return command_here(tmp_path, *command.split(), status=status)

    said = run(
        "fit pairs.csv --images images.csv --embeddings model0.parquet --method erase "
        "--attributes site,side --target-fmr 0.01 --out fix"
    )
    threshold = Calibrator.load(tmp_path / "fix").threshold_
    assert "Erased: site, side." in said
    assert f"Threshold: {threshold:.6g}" in said
    rates = dict(re.findall(r"^  (FMR|FNMR) ([\d.]+)%", said, re.M))
    assert 0.5 < float(rates["FMR"]) < 2 < float(rates["FNMR"])

    assert "1 left empty" in run("transform fix model0.parquet --out new.csv")
    written = read_embeddings(tmp_path / "new.csv")
    about, erased = written.images, written.vectors
    assert about.problem.tolist() == [""] * len(IMAGES) + ["empty embedding"]
    run("apply fix pairs.csv --embeddings model0.parquet --out scored.csv")
    scored = pd.read_csv(tmp_path / "scored.csv")
    assert scored.image1.tolist() == PAIRS.image1.tolist()
    np.testing.assert_allclose(scored.score, erased[ROWS].prod(axis=1).sum(axis=1), atol=1e-6)

    assert "does not look like" in run("transform fix model1.parquet --out other.csv", status=2)
    assert not (tmp_path / "other.csv").exists()
    said = run("apply fix pairs.csv --embeddings model1.parquet --out other.csv --allow-mismatch")
    assert "Warning: This input does not look like" in said
    assert "would replace the input" in run("export fix --out fix", status=2)


def test_export_warns_that_a_cohort_is_biometric_data(tmp_path):
    fitted("cohortcal").save(tmp_path / "fix")
    assert "biometric data" in command_here(tmp_path, "export", "fix", "--out", "fix.onnx")
    assert (tmp_path / "fix.onnx").exists()
