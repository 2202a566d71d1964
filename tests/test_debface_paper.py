"""DebFace's tables, recomputed from the smoke run's cached embeddings."""

import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score, roc_curve

from faceparity.auditing.audit import Provenance
from faceparity.config.load import load_config
from faceparity.config.studies import DebFacePlan
from faceparity.debface.study import StudyData, StudyMeasures, StudyResult, measure_study, published
from faceparity.jobs.project import Project
from faceparity.report.debface_page import write_report
from helpers import FIGURE_DPI, SHARED, needs_shared


def cached(smoke, name):
    return pd.read_parquet(smoke / f"results/cache/{name}.parquet")


def embeddings(smoke, dataset, model, names, crop="landmarks-centre"):
    table = cached(smoke, f"{dataset}/embeddings/{model}/{crop}/0")
    return np.stack(table.set_index("image").embedding[names])


def unit(smoke, dataset, model, names):
    vectors = embeddings(smoke, dataset, model, names)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)


def this_run(smoke, table):
    rows = pd.read_csv(smoke / f"results/demo-debface/tables/table_{table}.csv")
    return rows[rows.source == "this run"].set_index("row")


def test_everything_is_built_and_labelled(smoke):
    study = smoke / "results/demo-debface"
    tables = list((study / "tables").iterdir())
    assert len(tables) == 27
    assert all("synthetic" in path.read_text().lower() for path in tables)
    heights = [Image.open(path).height for path in (study / "figures").glob("*.png")]
    assert len(heights) == 8
    assert min(heights) > FIGURE_DPI
    assert (
        "Model-labelled in the test set, wholly or in part: race"
        in (study / "tables/table_1.md").read_text()
    )
    assert "no model for base\\_race" in (study / "tables/table_1.md").read_text()
    assert "Model-labelled in training: gender, race" in (study / "report.html").read_text()


def test_the_page_opens_on_its_findings_and_its_links_and_figures_can_be_followed(smoke):
    page = (smoke / "results/demo-debface/report.html").read_text()
    opening = page[page.index("<main>") : page.index("<nav")]
    assert "Here DebFace is demo-debface: a network of three convolutions" in page
    assert "The data is synthetic, so nothing about the paper follows." in opening
    assert "240 images of 60 people of demo-ms1mv2" in page
    before, after = this_run(smoke, 1).gender[["baseface", "debface"]]
    said = (smoke / "output.txt").read_text().partition("demo-debface (synthetic): what was")[2]
    assert all(f"gender (from {before:.2f} to {after:.2f})" in text for text in (opening, said))
    assert set(re.findall(r'data-label="Outcome"><a[^>]*>([^<]*)', page)) == {"Not tested"}
    links = set(re.findall(r'href="#([^"]*)"', page))
    assert {"table_1", "table_2", "table_4"} <= links <= set(re.findall(r' id="([^"]*)"', page))


def test_each_block_is_decoded_and_baseface_is_embedded_only_once(smoke):
    decoded = cached(smoke, "studies/demo-debface/decoded")
    assert sorted(zip(decoded.model, decoded.block, strict=True)) == [
        ("", "original"),
        ("baseface", "identity"),
        *(("debface", block) for block in ("gender", "identity", "race")),
    ]
    assert decoded.pixels.is_unique
    crops = (smoke / "results/cache/demo-agedb/embeddings/demo-b").iterdir()
    assert [crop.name for crop in crops] == ["landmarks-centre"]


def test_table_1(smoke):
    pool = cached(smoke, "studies/demo-debface/pools/test")
    vectors, person = (
        unit(smoke, "demo-agedb", "demo-debface", pool.image),
        pool.identity.to_numpy(),
    )

    def aucs(keys):
        for rows in pool.groupby(keys).indices.values():
            first, second = (rows[side] for side in np.triu_indices(len(rows), 1))
            same = person[first] == person[second]
            if same.sum() >= 50 and not same.all():
                yield 100 * roc_auc_score(same, (vectors[first] * vectors[second]).sum(axis=1))

    logits = embeddings(smoke, "demo-agedb", "demo-debface", pool.image, "landmarks-centre-logits")
    right = (pool.gender == np.array(["X", "Y"])[logits[:, :2].argmax(axis=1)]).groupby(pool.race)
    row = this_run(smoke, 1).loc["debface"]
    assert [row["all"], row.gender] == pytest.approx(
        [np.std(list(aucs(k))) for k in (["gender", "race"], "gender")], abs=0.01
    )
    assert row.estimation_gender == pytest.approx(
        100 * right.mean()[right.size() >= 10].std(ddof=0)
    )
    assert this_run(smoke, 2).loc["debface"].auc == pytest.approx(next(aucs("dataset")), abs=0.01)


def scored(smoke, dataset, model):
    images, pairs = (cached(smoke, f"{dataset}/{name}") for name in ("images", "pairs"))
    vectors = unit(smoke, dataset, model, images.image)
    if "template" in images:
        pooled = (
            pd.DataFrame(vectors)
            .groupby([images.template, images.medium])
            .mean()
            .groupby(level=0)
            .mean()
            .to_numpy()
        )
        vectors = pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
    return pairs.assign(score=(vectors[pairs["first"]] * vectors[pairs["second"]]).sum(axis=1))


def best_cut(pairs):
    scores = np.sort(pairs.score)[::-1]
    return max(
        (scores[1:] + scores[:-1]) / 2, key=lambda cut: ((pairs.score >= cut) == pairs.label).sum()
    )


def ten_folds(pairs, column="fold"):
    folds = [(test, best_cut(pairs[pairs[column] != fold])) for fold, test in pairs.groupby(column)]
    assert len(folds) == 10
    return 100 * np.mean([((test.score >= cut) == test.label).mean() for test, cut in folds])


def test_table_3(smoke):
    groups = dict(iter(scored(smoke, "demo-rfw", "demo-debface").groupby("group1:ethnicity")))
    table = this_run(smoke, 3)[[*groups, "biasness"]]
    best = [
        100 * ((pairs.score >= best_cut(pairs)) == pairs.label).mean() for pairs in groups.values()
    ]
    folded = [ten_folds(pairs, "block") for pairs in groups.values()]
    np.testing.assert_allclose(table, [[*best, np.std(best)], [*folded, np.std(folded)]])


def test_tables_4_and_s5(smoke):
    table, ijbc = this_run(smoke, 4), scored(smoke, "demo-ijbc", "demo-demoid")
    assert table.lfw["baseface"] == pytest.approx(ten_folds(scored(smoke, "demo-lfw", "demo-b")))
    assert table["ijbc_0.001"]["demoid"] == pytest.approx(
        100 * np.interp(1e-3, *roc_curve(ijbc.label, ijbc.score)[:2])
    )
    assert np.isnan(table["ijbc_0.0001"]["demoid"])

    images = cached(smoke, "demo-fgnet/images")
    vectors, person = (
        unit(smoke, "demo-fgnet", "demo-debface", images.image),
        images.identity.to_numpy(),
    )
    rank_one = 100 * np.mean(person[np.argsort(vectors @ vectors.T)[:, -2]] == person)
    expected = [rank_one, ten_folds(scored(smoke, "demo-cacd-vs", "demo-debface"))]
    assert this_run(smoke, "s5").loc["debface", ["fgnet", "cacd_vs"]].tolist() == pytest.approx(
        expected
    )


def test_counts_and_false_accepts(smoke):
    assert this_run(smoke, "s1").loc["demo-ms1mv2", ["images", "people"]].tolist() == [240, 60]
    assert this_run(smoke, "s2")[["X", "Y"]].sum(axis=1).tolist() == [108, 12]
    accepts = pd.read_csv(smoke / "results/demo-debface/false_accepts.csv").groupby(
        ["model", "attribute"]
    )
    impostors = 320 * 319 // 2 - 40 * 28
    assert (
        accepts[["pairs", "false_accepts", "share"]].sum().round(6).to_numpy().tolist()
        == [[impostors, impostors // 100, 100]] * 6
    )


def test_a_study_of_one_benchmark_writes_every_file_and_says_what_it_lacks(smoke, tmp_path):
    cache = smoke / "results/cache/demo-lfw"
    shards = {"demo-lfw": [cache / "embeddings/demo-b/landmarks-centre/0.parquet"]}
    data = StudyData(
        ["race"],
        0,
        {"demo-lfw": cache / "images.parquet"},
        {"lfw": {"baseface": shards}},
        benchmarks={"lfw": cache / "pairs.parquet"},
    )
    measure_study(data).save(tmp_path / "measures")
    plan = DebFacePlan("mine", ["race"], parts=["lfw"], lacking={"test": ["There is no cacd."]})
    result = StudyResult(plan, StudyMeasures.load(tmp_path / "measures"), {})
    page, _ = write_report(result, tmp_path / "out", Provenance({}), [])

    def files(folder):
        return {
            path.relative_to(folder) for path in folder.rglob("[!.]*.*") if path.suffix != ".html"
        }

    assert files(tmp_path / "out") == files(smoke / "results/demo-debface")
    accuracy = pd.read_csv(tmp_path / "out/benchmarks.csv").value[0]
    assert accuracy == this_run(smoke, 4).lfw["baseface"]
    assert page.count("No data. There is no cacd.") == 8


def test_the_real_study_builds_what_its_data_allows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (
        "bupt/race_per_7000/Asian/m.1/0.jpg",
        "rfw/data/Asian/a/a_0001.jpg",
        "rfw/Asian_pairs.txt",
    ):
        (path := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    project = Project(load_config({}))
    assert project.default_studies() == ["faircal", "debface"]
    assert "There is no ijbc in data/ijbc." in project.study("debface").skipped


@needs_shared
@pytest.mark.parametrize(
    "table", [f"table_{n}" for n in (1, 2, 3, 4, "s1", "s2", "s3", "s4", "s5")]
)
def test_each_published_row_is_a_line_of_the_paper(table):
    lines = [
        [float(n.replace(",", "")) for n in re.findall(r"\d[\d,]*\.?\d*", line)]
        for line in (SHARED / "papers/debface.txt").read_text().splitlines()
    ]
    for name, row in published(table).items():
        numbers = [
            n
            for value in row.values()
            if value and not isinstance(value, str)
            for n in np.ravel(value)
        ]
        assert numbers
        assert any(
            [n for n in line if n in numbers][-len(numbers) :] == numbers for line in lines
        ), name
