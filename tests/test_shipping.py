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

pytestmark = pytest.mark.usefixtures("few_draws")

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


def counts_in(said):
    """By group, the false matches, impostor pairs, false non-matches and genuine pairs."""
    lines = re.findall(r"^  (.+): (FMR .*)", said.replace(",", ""), re.M)
    return {
        group: np.array(re.findall(r"(\d+) of (\d+) pairs", rates), int).ravel().tolist()
        for group, rates in lines
    }


def fit_scores(folder, pairs, *options):
    """The fitted threshold, the held-out counts, and all that `fit` said."""
    pairs.to_csv(folder / "scores.csv", index=False)
    IMAGES.to_csv(folder / "images.csv", index=False)
    options = "--images=images.csv", "--out=fix", *(options or ["--target-fmr=0.01"])
    said = command_here(folder, "fit", "scores.csv", *options)
    return Calibrator.load(folder / "fix").threshold_, counts_in(said), said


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
    command_here(tmp_path, "fit", "s.csv", "--target-fmr=0.01", "--out=fix")
    assert Calibrator.load(tmp_path / "fix").chosen_ == "baseline"


@pytest.mark.parametrize("method", ["auto", "faircal", "gst"])
def test_fit_agrees_with_the_library_and_counts_each_group(method, tmp_path):
    write_synthetic(tmp_path)
    files = "pairs.csv", "--images=images.csv", "--embeddings=vectors.parquet", "--out=fix"
    options = f"--method={method}", "--attributes=site", "--target-fmr=0.01"
    counts = counts_in(command_here(tmp_path, "fit", *files, *options))
    calibrator = Calibrator(method, target_fmr=0.01).fit(ROWS, LABELS, **given(slice(None)))
    assert Calibrator.load(tmp_path / "fix").threshold_ == pytest.approx(calibrator.threshold_)
    accepted, sites = calibrator.held_out_scores_ >= calibrator.threshold_, given(...)["groups"]
    groups = {"all": True} | {f"site {name}": (sites == name).all(axis=1) for name in "abc"}
    assert counts.keys() == groups.keys()
    for name, inside in groups.items():
        impostors, genuine = (accepted[inside & (label == LABELS)] for label in (0, 1))
        assert counts[name] == [impostors.sum(), len(impostors), (~genuine).sum(), len(genuine)]


def test_max_fmr_holds_every_group_or_refuses(tmp_path):
    pairs = PAIRS.assign(score=COSINES)
    _, overall, _ = fit_scores(tmp_path, pairs, "--target-fmr=0.05")
    assert overall["site c"][0] > 0.05 * overall["site c"][1]
    threshold, counts, said = fit_scores(tmp_path, pairs, "--max-fmr=0.05")
    highs = [float(high) for high in re.findall(r": FMR \S+ \(\S+ to (\S+)%", said)]
    assert len(highs) == 4
    assert 4 < max(highs) <= 5
    impostors = COSINES[LABELS == 0] >= threshold
    assert counts["all"][:2] == [impostors.sum(), len(impostors)]
    assert Calibrator.load(tmp_path / "fix").fitted_fmr_ == impostors.mean()
    assert fit_scores(tmp_path, pairs, "--max-fmr=0.05", "--target-fmr=0.0001")[0] > threshold
    files = "scores.csv", "--images=images.csv", "--out=other"
    said = command_here(tmp_path, "fit", *files, "--max-fmr=0.0001", status=2)
    assert re.findall(r"site (\w) [\d.]+%", said) == ["a", "b", "c"]
    assert not (tmp_path / "other").exists()


def test_max_fmr_names_a_group_that_it_cannot_hold(tmp_path):
    PAIRS.assign(score=COSINES).to_csv(tmp_path / "scores.csv", index=False)
    sites = IMAGES.site.mask(IMAGES.identity.isin(["p0", "p1"]), "rare\x1b")
    IMAGES.assign(site=sites).to_csv(tmp_path / "images.csv", index=False)
    options = "--images=images.csv", "--max-fmr=0.05", "--out=fix"
    said = command_here(tmp_path, "fit", "scores.csv", *options)
    assert re.findall(r"Warning: --max-fmr .* (site \S+),", said) == ["site rare\\x1b"]


@pytest.mark.parametrize("people", [["--images=images.csv"], []])
def test_fit_records_the_people_and_images_of_its_pairs(people, tmp_path):
    write_synthetic(tmp_path)
    PAIRS.assign(score=COSINES)[~NEW].to_csv(tmp_path / "s.csv", index=False)
    command_here(tmp_path, "fit", "s.csv", *people, "--target-fmr=0.01", "--out=fix")
    calibrator, used = Calibrator.load(tmp_path / "fix"), IMAGES.iloc[np.unique(ROWS[~NEW])]
    assert calibrator.fitted_among(IMAGES.image) == sorted(used.image)
    assert calibrator.fitted_among(IMAGES.identity) == sorted({*used.identity} if people else ())


def test_fit_draws_pairs_where_there_is_no_pair_file(tmp_path):
    write_synthetic(tmp_path)
    options = "--embeddings=vectors.parquet", "--method=faircal", "--target-fmr=0.01", "--out=fix"
    counts = counts_in(command_here(tmp_path, "fit", "--images=images.csv", *options))
    assert counts["all"][3] == 120 * 10
    assert len(Calibrator.load(tmp_path / "fix").fitted_among(IMAGES.identity)) == 120
    assert "--images" in command_here(tmp_path, "fit", *options, status=2)


@pytest.mark.parametrize("method", ["baseline", "oracle"])
def test_fit_tells_failures_from_rejections(method, tmp_path):
    scores, failed = 100 * COSINES, np.arange(len(PAIRS)) % 50 == 0
    options = f"--method={method}", "--max-fmr=0.05"
    clean = fit_scores(tmp_path, PAIRS.assign(score=scores)[~failed], *options)
    marked = PAIRS.assign(score=np.where(failed, -999, scores))
    assert "--failed-score=-999" in fit_scores(tmp_path, marked, *options)[2]
    assert fit_scores(tmp_path, marked, *options, "--failed-score=-999")[:2] == clean[:2]
    withheld = PAIRS.assign(score=np.where(scores < 30, np.nan, scores))
    _, counts, _ = fit_scores(tmp_path, withheld, *options, "--empty-is-rejection")
    _, impostors, rejected, genuine = counts["all"]
    assert (impostors, genuine) == ((LABELS == 0).sum(), LABELS.sum())
    assert rejected == pytest.approx(clean[1]["all"][2], rel=0.15)
    command_here(tmp_path, "apply", "fix", "scores.csv", "--images=images.csv", "--out=out.csv")
    assert (1 - pd.read_csv(tmp_path / "out.csv").match[LABELS == 1]).sum() <= rejected * 1.1


def test_fit_warns_of_labels_that_contradict_the_people(tmp_path):
    pairs = PAIRS.assign(score=COSINES, label=1 * (COSINES > 0.5))
    assert "in doubt" in fit_scores(tmp_path, pairs)[2]
    assert "in doubt" not in fit_scores(tmp_path, PAIRS.assign(score=COSINES))[2]


def test_weighed_by_people_the_target_is_a_mean_over_couples(tmp_path):
    """One site keeps a tenth of its pairs, which a count of pairs would let it hide behind."""
    kept = (IMAGES.site.to_numpy()[ROWS] != "c").any(axis=1) | (np.arange(len(ROWS)) % 10 == 0)
    options = "--target-fmr=0.02", "--weight=people"
    threshold, *_ = fit_scores(tmp_path, PAIRS.assign(score=COSINES)[kept], *options)
    impostors = kept & (LABELS == 0)
    accepted = pd.Series(COSINES[impostors] >= threshold)
    by_couple = accepted.groupby([side[impostors] for side in PEOPLE]).mean()
    assert accepted.mean() < 0.018 < by_couple.mean() <= 0.02


def test_apply_takes_a_failed_score_for_no_score(tmp_path):
    distances, failed = 1 - COSINES, np.arange(len(PAIRS)) % 50 == 0
    Calibrator(target_fmr=0.01, distance=True).fit(distances, LABELS).save(tmp_path / "fix")
    PAIRS.assign(score=np.where(failed, -0.1, distances).astype("f4")).to_parquet(
        tmp_path / "s.parquet"
    )
    command_here(tmp_path, "apply", "fix", "s.parquet", "--failed-score=-0.1", "--out=out.csv")
    decided = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_array_equal(decided.score.isna(), failed)
    assert decided.match[failed].sum() == 0 < decided.match.sum()


def test_only_erasure_makes_new_embeddings():
    with pytest.raises(FaceparityError, match="this calibrator uses faircal"):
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
    assert len(counts_in(said)) == 1 + 3 + 2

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


def test_a_fit_on_euclidean_distances_is_applied_to_them_and_not_to_cosines(tmp_path):
    write_synthetic(tmp_path)
    data = "pairs.csv", "--embeddings=vectors.parquet"
    options = "--method=baseline", "--target-fmr=0.01", "--out=fix"
    command_here(tmp_path, "fit", *data, "--images=images.csv", "--distance", *options)
    command_here(tmp_path, "apply", "fix", *data, "--out=out.csv", status=2)
    command_here(tmp_path, "apply", "fix", *data, "--distance", "--out=out.csv")
    decisions = pd.read_csv(tmp_path / "out.csv")
    vectors = pd.read_parquet(tmp_path / "vectors.parquet").set_index("image").embedding
    first, second = (np.stack(vectors[decisions[side]]) for side in ("image1", "image2"))
    assert -decisions.score.to_numpy() == pytest.approx(np.linalg.norm(first - second, axis=1))
    is_impostor = pd.read_csv(tmp_path / "pairs.csv").label == 0
    assert 0.009 < decisions.match[is_impostor].mean() <= 0.01
