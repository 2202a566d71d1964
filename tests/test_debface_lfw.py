"""The study that tests DebFace's claims on one data set, and the erasure beside it."""

import re
from dataclasses import replace
from unittest import mock

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from faceparity.config.load import load_config
from faceparity.config.studies import DebFacePlan
from faceparity.data.dataset import Embeddings
from faceparity.debface.measures import biasness_errors, cohort_measures
from faceparity.debface.networks import load_model
from faceparity.debface.pools import Pool, TrainingRecord
from faceparity.debface.study import (
    ErasureSummary,
    PaperClaim,
    StudyData,
    StudyMeasures,
    StudyResult,
)
from faceparity.errors import FaceparityError
from faceparity.jobs.project import Project
from faceparity.report.debface_page import findings
from faceparity.storage import write_table
from helpers import build, pending, warm_python, write_config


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
    config = {"device": "cpu", "datasets": {"lfw": lfw}, "models": {"webface": webface}}
    write_config(folder, config | {"trainings": {"lfw-debface": {"processes": 2}}})
    with mock.patch("sys.executable", warm_python()):
        build(folder, "tables.debface-lfw", "model.lfw-debface")
    return folder / "results"


def test_nobody_is_both_trained_on_and_tested(study):
    cache = study / "cache/studies/debface-lfw"
    tested = set(pd.read_parquet(cache / "pools/test.parquet").person)
    assert tested == set(pd.read_parquet(cache / "pools/probes.parquet").person)
    measures = StudyMeasures.load(cache / "comparison.files")
    assert (len(tested), measures.test_set.in_training, measures.erasure.people) == (120, 0, 120)
    for training in ("lfw-baseface", "lfw-debface"):
        record = TrainingRecord.load(study / f"cache/trainings/{training}/history.parquet")
        assert (record.images, set(record.held_out)) == (480, tested)


def test_the_published_weights_of_a_training_on_two_processes_embed_alike(study):
    vectors = np.stack(pd.read_parquet(study.parent / "vectors.parquet").embedding)
    exported = study / "models/lfw-debface.onnx"
    session = onnxruntime.InferenceSession(exported, providers=["CPUExecutionProvider"])
    embedded = pd.read_parquet(study / "cache/lfw/embeddings/lfw-debface/projected/0.parquet")
    np.testing.assert_allclose(
        session.run(None, {"data": vectors})[0], np.stack(embedded.embedding), atol=1e-4
    )
    blocks = load_model(exported.with_suffix(".safetensors")).architecture.blocks
    assert blocks == ["gender", "race", "identity"]


def test_the_page_judges_claims_and_says_what_it_lacks(study):
    page = (study / "debface-lfw/report.html").read_text()
    outcomes = re.findall(r'data-label="Outcome"><a[^>]*>([^<]*)', page)
    assert [outcome == "Not tested" for outcome in outcomes] == [False] * 5 + [True] * 2 + [
        False
    ] + [True] * 4
    assert "No data. The study names no training steps for the decoders" in page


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
    assert [jobs[rule] for rule in ("download", "train", "probe", "decode")] == [3, 2, 1, 0]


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


def study_data(folder, images, vectors):
    """A split data set to fit the erasure on, whose p3 is held out, beside the tested ones."""
    tables = {
        "train": images.rename(columns={a: f"group:{a}" for a in ("gender", "race")}),
        "test": pd.DataFrame({"image": ["x"], "identity": ["some one"]}),
        "bench": pd.DataFrame({"image": ["x"], "identity": ["OTHER ONE"]}),
    }
    for name, table in tables.items():
        write_table(folder / name, table)
    details = images[["image"]].assign(problem="", width=0, height=0)
    Embeddings(details, vectors).save(folder / "vectors")
    notes = {"device": "", "images": 0, "lost_images": 0, "model_labelled": [], "classes": []}
    held_out = ["train/p0", "train/p3"]
    write_table(folder / "history", pd.DataFrame(), **notes, datasets=["train"], held_out=held_out)
    parts = {"erasure": "train", "test": "test", "lfw": "bench"}
    return StudyData(
        ["gender", "race"],
        0,
        images={name: folder / name for name in tables},
        parts={part: {"baseface": {name: [folder / "vectors"]}} for part, name in parts.items()},
        benchmarks={"lfw": folder / "pairs"},
        split=["train"],
        histories=[folder / "history"],
    )


def test_the_erasure_is_blind_to_everybody_who_is_tested_and_keeps_lost_images_lost(tmp_path):
    images, vectors = crowd(60, 1)
    images["identity"] = images.identity.replace({"p1": "Some_One", "p2": "Other_One"})

    def erased(changed_rows):
        changed = vectors.copy()
        changed[:changed_rows] *= -1
        data = study_data(tmp_path, images, changed)
        new = pd.DataFrame({"dataset": "train", "image": ["lost.jpg", *images.image[-8:]]})
        return dict(Pool(new, data.parts["erasure"]).features(data.erasure[0]))["erased"]

    assert erased(0).any(axis=1).tolist() == [False] + [True] * 8
    np.testing.assert_array_equal(erased(16), erased(0))
    assert not np.allclose(erased(17), erased(0))


def test_the_erasure_is_left_out_if_everybody_is_tested_or_it_cannot_be_fitted(tmp_path):
    images, vectors = crowd(12, 1)
    data = study_data(tmp_path, images.assign(gender="male", race="a"), vectors)
    erasure, summary = data.erasure
    assert (erasure, summary.problem) == (None, "it needs an attribute with two or more groups")
    data = replace(data, parts=data.parts | {"test": data.parts["erasure"]}, split=[])
    erasure, summary = data.erasure
    assert (erasure, summary.problem) == (None, "all the people of its data sets are tested")
    assert list(dict(data.pooled["test"].features(erasure))) == ["baseface"]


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
    for seed in range(30):
        images, base = crowd(40, seed, noise=1.2)
        noise = np.random.default_rng([seed, 1]).normal(size=base.shape)
        base = base + 2.5 * noise * (images.gender == "male").to_numpy()[:, None]
        models = {"baseface": base, "debface": base - 0.5 * noise}
        table, replicates = cohort_measures(
            images.assign(person=images.identity), ["gender"], models, 0
        )
        spread = table.query("scope == 'gender'").groupby("model").auc.std(ddof=0)
        changes.append(spread.debface - spread.baseface)
        errors.append(biasness_errors(table, replicates)["gender"])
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
    assert PaperClaim("", "", "", [100, 75], [80, measured], margin).judge() == outcome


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
    plan = DebFacePlan("mine", ["gender", "race"])
    measures = StudyMeasures(pd.DataFrame(), ErasureSummary())

    def outcomes(plan, **changes):
        result = StudyResult(plan, replace(measures, **changes), {}, probes)
        return [result.outcome(claim) for claim in result.claims]

    assert outcomes(plan) == ["Did not hold", "Held"] + ["Not tested"] * 10
    drawn = StudyResult(replace(plan, synthetic=True), measures, {}, probes)
    (found,) = findings(drawn)
    assert "did not clearly change for gender (from 95.00 to 94.00)" in found
    assert "clearly fell for race (from 90.00 to 40.00)" in found
    assert set(outcomes(replace(plan, synthetic=True))) == {"Not tested"}
    assert set(outcomes(plan, ranks={"baseface": 30, "debface": 2})) == {"Not tested"}
    assert set(outcomes(plan, alarms={"debface": "its scores barely separate"})) == {"Not tested"}
