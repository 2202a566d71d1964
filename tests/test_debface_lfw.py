"""The study that tests DebFace's claims on one data set, and the erasure beside it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from faceparity.stages.fit_erasure import Settings, fit_erasure, with_erased
from sklearn.metrics import roc_auc_score

from faceparity.config.load import load_config
from faceparity.data.embeddings import Embeddings
from faceparity.debface.measures import biasness_errors, cohort_measures
from faceparity.errors import FaceparityError
from faceparity.jobs.project import Project
from faceparity.report.debface import page as claims
from faceparity.report.debface.findings import EMPTY, Findings
from faceparity.storage import read_notes, write_table
from helpers import faceparity, pending, write_config


def crowd(people, seed, shots=4, noise=0.7):
    """A table of images, and vectors whose first axes hold gender and race."""
    random, person = np.random.default_rng(seed), np.repeat(np.arange(people), shots)
    gender, race = person % 2, person // 2 % 3
    vectors = random.normal(size=(people, 16))[person]
    vectors += noise * random.normal(size=vectors.shape)
    vectors[:, 0] += 5 * (gender - 0.5)
    vectors[:, 1:4] += 4 * np.eye(3)[race]
    images = pd.DataFrame(
        {
            "image": [f"{n}.jpg" for n in range(len(person))],
            "identity": [f"p{p}" for p in person],
            "gender": np.array(["female", "male"])[gender],
            "race": np.array(list("abc"))[race],
        }
    )
    return images, vectors.astype(np.float32)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The packaged study's tables, from precomputed embeddings of synthetic people."""
    folder, (images, vectors) = tmp_path_factory.mktemp("lfw"), crowd(240, 0)
    images[["image", "identity"]].to_csv(folder / "images.csv", index=False)
    images.drop(columns="image").drop_duplicates().to_csv(folder / "people.csv", index=False)
    images[["image"]].assign(embedding=list(vectors)).to_parquet(folder / "vectors.parquet")
    lfw = {"format": "table", "images": "images.csv", "people": "people.csv"}
    webface = {"kind": "precomputed", "embeddings": "vectors.parquet"}
    write_config(folder, {"datasets": {"lfw": lfw}, "models": {"webface": webface}})
    faceparity(folder, "run", "tables.debface-lfw")
    return folder / "results"


def test_nobody_is_both_trained_on_and_tested(study):
    cache = study / "cache/studies/debface-lfw"
    tested = set(pd.read_parquet(cache / "pools/test.parquet").person)
    assert tested == set(pd.read_parquet(cache / "pools/probes.parquet").person)
    assert (len(tested), read_notes(cache / "pools/test.parquet")["in_training"]) == (120, 0)
    for training in ("lfw-baseface", "lfw-debface"):
        notes = read_notes(study / f"cache/trainings/{training}/history.parquet")
        assert (notes["images"], set(notes["held_out"])) == (480, tested)
    assert read_notes(cache / "erasure.parquet")["people"] == 120


def test_erasure_hides_the_attributes_from_a_linear_probe_and_is_marked(study):
    table = pd.read_csv(study / "debface-lfw/tables/table_2.csv").set_index("row")
    before = table.loc["BaseFace, linear probe, balanced accuracy"]
    after = table.loc["BaseFace with erasure, linear probe, balanced accuracy"]
    assert min(before.gender, before.race) > 90
    assert (after.gender < 70, after.race < 55, after.note) == (True, True, "extension")
    assert set(pd.read_csv(study / "debface-lfw/probes.csv").images) == {480}


def test_lfw_is_downloaded_only_when_the_study_is_named_and_has_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "{lfw: {people: people.csv}}" in str(Project(load_config({})).obstacle("debface-lfw"))
    (tmp_path / "people.csv").write_text("identity,gender,race\nA_B,female,\n")
    config = {"datasets": {"lfw": {"people": "people.csv"}}}
    assert Project(load_config(config)).default_studies() == ["demo-faircal", "demo-debface"]
    write_config(tmp_path, config)
    jobs = pending(tmp_path, "debface-lfw")
    assert [jobs[rule] for rule in ("download", "train", "fit_erasure", "decode")] == [3, 2, 1, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trainings": {"lfw-debface": {"holdout": 0}}}, "lfw-debface trains on all of lfw"),
        ({"studies": {"debface-lfw": {"benchmarks": {"lfw": "lfw"}}}}, "tests all of lfw"),
    ],
)
def test_settings_that_would_test_training_people_are_refused(change, message):
    with pytest.raises(FaceparityError, match=message):
        Project(load_config(change)).study("debface-lfw")


def fitted(folder, images, vectors, tested, benchmark=()):
    files = {name: folder / f"{name}.parquet" for name in ("labels", "vectors", "pool", "bench")}
    write_table(files["labels"], images)
    about = images.assign(problem="", width=0, height=0)
    Embeddings(about, vectors).save(files["vectors"])
    write_table(files["pool"], tested, held_out={"train": ["p3"]})
    write_table(files["bench"], pd.DataFrame({"identity": pd.Series(benchmark, dtype="str")}))
    fit_erasure(
        labels=[files["labels"]],
        embeddings=[files["vectors"]],
        pools=[files["pool"]],
        benchmarks=[files["bench"]],
        settings=Settings(["train"], ["gender", "race"], 0),
        out=folder / "erasure.parquet",
    )
    return folder / "erasure.parquet"


def test_the_erasure_is_blind_to_everybody_who_is_tested_and_keeps_lost_images_lost(tmp_path):
    images, vectors = crowd(60, 1)
    images["identity"] = images.identity.replace({"p1": "Some_One", "p2": "Other_One"})
    tested = pd.DataFrame({"dataset": ["train", "test"], "identity": ["p0", "some one"]})
    tested, new = tested.assign(image="x"), np.vstack([np.zeros(16), crowd(2, 2)[1]])

    def erased(vectors):
        path = fitted(tmp_path, images, vectors, tested, ["OTHER ONE"])
        return dict(with_erased([], lambda role: new.copy(), path))["erased"]

    def with_other_faces(rows):
        changed = vectors.copy()
        changed[rows] *= -1
        return erased(changed)

    assert erased(vectors).any(axis=1).tolist() == [False] + [True] * 8
    np.testing.assert_array_equal(with_other_faces(slice(16)), erased(vectors))
    assert not np.allclose(with_other_faces(slice(17)), erased(vectors))


def test_the_erasure_is_left_out_if_everybody_is_tested(tmp_path):
    images, vectors = crowd(12, 1)
    path = fitted(tmp_path, images, vectors, images.assign(dataset="train"))
    assert read_notes(path)["problem"] == "all the people of its data sets are tested"
    assert list(dict(with_erased(["baseface"], lambda role: vectors, path))) == ["baseface"]


def test_groups_error_rates_are_counted_at_everybodys_threshold():
    images, vectors = crowd(40, 3, noise=1.2)
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    pool = images.assign(person=images.identity)
    table = cohort_measures(pool, ["race"], {"baseface": unit}, 0)[0].query("scope == 'race'")
    first, second = np.triu_indices(len(pool), 1)
    scores, same = (unit[first] * unit[second]).sum(axis=1), first // 4 == second // 4
    accepted = scores > np.sort(scores[~same])[::-1][(~same).sum() // 100]
    race = pool.race.to_numpy()
    for row in table.itertuples():
        own = (race[first] == row.race) & (race[second] == row.race)
        assert row.fmr == pytest.approx(100 * accepted[own & ~same].mean())
        assert row.fnmr == pytest.approx(100 - 100 * accepted[own & same].mean())
        assert row.auc == pytest.approx(100 * roc_auc_score(same[own], scores[own]))
    assert len(table) == 3


def test_the_error_of_a_change_in_biasness_is_its_spread_over_new_people():
    changes, errors = [], []
    for seed in range(60):
        images, base = crowd(60, seed, noise=1.2)
        noise = np.random.default_rng([seed, 1]).normal(size=base.shape)
        base = base + 2.5 * noise * (images.gender == "male").to_numpy()[:, None]
        models = {"baseface": base, "debface": base - 0.5 * noise}
        table, replicates = cohort_measures(
            images.assign(person=images.identity), ["gender"], models, 0
        )
        spread = table.query("scope == 'gender'").groupby("model").auc.std(ddof=0)
        changes.append(spread.debface - spread.baseface)
        errors.append(biasness_errors(table, replicates)["debface"]["gender"])
    assert np.mean(errors) == pytest.approx(np.std(changes), rel=0.3)


@pytest.mark.parametrize(
    ("measured", "margin", "outcome"),
    [
        (61, 2, "Held"),
        (75, 2, "Held, but weaker"),
        (79, 2, "Did not hold"),
        (95, 2, "Did not hold"),
        (70, 12, "Too little data"),
        (79, np.nan, "Same direction"),
        (80, np.nan, "Not that direction"),
        (np.nan, np.nan, "Not tested"),
    ],
)
def test_a_claim_holds_only_beyond_its_interval(measured, margin, outcome):
    """The paper's fall of a quarter would take 80 to 60."""
    assert claims.Claim("", "", "", [100, 75], [80, measured], margin).outcome == outcome


def test_a_claim_follows_the_better_probe_and_is_void_for_synthetic_or_collapsed_models():
    probes = pd.DataFrame(
        [
            (model, attribute, probe, balanced, 1.0)
            for model, attribute, scores in (
                ("baseface", "gender", (95, 94)),
                ("debface", "gender", (55, 94)),
                ("baseface", "race", (90, 90)),
                ("debface", "race", (40, 38)),
            )
            for probe, balanced in zip(("mlp", "linear"), scores, strict=True)
        ],
        columns=["model", "attribute", "probe", "balanced", "balanced_se"],
    )
    tables = {name: pd.DataFrame(columns=c) for name, c in EMPTY.items()} | {"probes": probes}
    found = Findings("mine", ["gender", "race"], False, {}, tables, {}, {}, {}, {}, {})
    assert [outcome for _, outcome in claims.judged(found)[:2]] == ["Did not hold", "Held"]
    assert "1 held, 1 did not hold and 10 went untested" in claims.tally(found)
    collapsed = replace(found, cohorts={"ranks": {"baseface": 30, "debface": 2}})
    for void in (replace(found, synthetic=True), collapsed):
        assert {outcome for _, outcome in claims.judged(void)} == {"Not tested"}
