"""The paper's tables, figures and page."""

import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import ttest_rel

from benchmarks.plain import metrics as reference
from faceparity import Method, Options, Prediction
from faceparity.auditing.folds import FoldMetrics
from faceparity.auditing.measures import Measures, MethodResult, Origin
from faceparity.calibration.method import cross_validate
from faceparity.config.load import load_config
from faceparity.config.registry import method_titles
from faceparity.config.studies import obstacle_to_judging, plan_study
from faceparity.metrics.predictions import FitNotes
from faceparity.report import fold_tables
from faceparity.report.faircal_page import (
    FoldScores,
    draw_sweep,
    draw_violins,
    fit_line,
    fpr_curves,
    nearest_threshold,
    terminal_lines,
)
from faceparity.report.faircal_tables import PUBLISHED, agreement, kept_pairs, paper_tables
from faceparity.report.rendering import read_caption, table_block
from faceparity.report.typesetting import as_latex, as_markdown
from helpers import (
    FIGURE_DPI,
    REPOSITORY,
    SHARED,
    build,
    comparisons,
    needs_shared,
    pending,
    snakemake_here,
    synthetic_people,
    write_config,
)

LOSSES = ["attribute", "group", "reason", "images", "pairs"]
OWN = "my_method:CentreDamping"
PRINTED = pd.read_csv(PUBLISHED / "faircal.csv", dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def study(smoke):
    return smoke / "results/demo-faircal"


@pytest.fixture(scope="module")
def expected(study):
    """Every metric by fold, from the published predictions and pair files alone."""
    found = {}
    for (dataset, method), predictions in pd.read_parquet(study / "predictions.parquet").groupby(
        ["dataset", "method"]
    ):
        pairs = pd.read_csv(study.parent / f"pairs/{dataset}.csv").drop(columns="fold")
        attributes, bins = (
            (["intersection", "ethnicity", "gender"], 25)
            if "bfw" in dataset
            else (["ethnicity"], 10)
        )
        folds = []
        for _, fold in predictions.join(pairs, on="row").groupby("fold"):
            views = {a: fold[fold.attribute.isna() | (fold.attribute == a)] for a in attributes}
            groups = {
                a: [g for _, g in v[v[f"{a}1"] == v[f"{a}2"]].groupby(f"{a}1")]
                for a, v in views.items()
            }
            main = attributes[0]
            errors = [reference.calibration(g, bins) for a in attributes for g in groups[a]]
            rates = [reference.group_rates(reference.curve(views[main]), g) for g in groups[main]]
            folds.append(
                reference.accuracy(views[main]) | reference.spread(errors) | reference.spread(rates)
            )
        found[dataset, method] = 100 * pd.DataFrame(folds)
    return found


@pytest.mark.parametrize(
    ("number", "measure", "methods"),
    [
        (2, "", 4),
        (3, "ks", 4),
        (4, "fpr", 4),
        (5, "", 6),
        (6, "ks", 6),
        (7, "fpr", 6),
        (8, "ece", 3),
        (9, "brier", 3),
        (10, "fnr", 3),
    ],
)
def test_every_cell_matches_an_independent_calculation(study, expected, number, measure, methods):
    table = pd.read_csv(study / f"tables/table_{number}.csv")
    is_rate = measure in ("fpr", "fnr")
    assert len(table) == 2 * methods * (1 + is_rate)
    for row in table.to_dict("records"):
        folds = expected[row["dataset"], row["method"]]
        stem = f"{measure}@{row[f'global_{measure}']}" if is_rate else measure
        for key in (
            ["mean", "aad", "mad", "std"][is_rate:]
            if measure
            else ["auroc", "tpr@0.001", "tpr@0.01"]
        ):
            values = folds[f"{stem}_{key}" if measure else key]
            assert row[key] == pytest.approx(values.mean(), abs=1e-8)
            assert measure or row[f"{key}_sd"] == pytest.approx(values.std(), abs=1e-8)
            assert pd.isna(row[f"{key}_verdict"])
            assert f"{values.mean():.2f}" in (study / f"tables/table_{number}.tex").read_text()


def test_table_1_has_the_time_of_every_step(study):
    seconds = pd.read_csv(study / "tables/table_1.csv").seconds
    assert (seconds > 0).tolist() == [True] * 12


def test_the_demo_makes_everything_and_says_that_it_is_synthetic(smoke, study):
    assert "Skipping faircal. There is no rfw in data/rfw" in (smoke / "output.txt").read_text()
    assert not pending(smoke)
    tables = list((study / "tables").iterdir())
    assert len(tables) == 30
    assert all("synthetic" in path.read_text() for path in [*tables, *study.glob("summary.*")])
    for number in range(1, 6):
        assert (study / f"figures/figure_{number}.pdf").read_bytes().startswith(b"%PDF")
        assert Image.open(study / f"figures/figure_{number}.png").height > FIGURE_DPI
    page = (study / "report.html").read_text()
    headings = re.findall("<h2.*?>(.*?)<", page)
    assert (headings[0], headings[-1]) == ("Verdicts", "Provenance")
    assert "Audit" not in headings
    said = (smoke / "output.txt").read_text()
    assert said.index("demo-faircal (synthetic): what was found") < said.index("AUROC")
    assert not re.search(r'(src|href)="(?!data:|#|tables/)', page)


def test_the_page_counts_the_pairs_that_were_tested(smoke, study):
    """The reproduction tests only half of RFW's blocks."""
    tested = pd.read_parquet(study / "predictions.parquet").query("dataset == 'demo-rfw'")
    tested, listed = tested.row.nunique(), len(pd.read_csv(smoke / "results/pairs/demo-rfw.csv"))
    assert tested <= listed / 2
    assert f"{tested} of the {listed} pairs were tested" in (study / "report.html").read_text()


def test_one_cluster_in_the_sweep_is_the_baseline(study):
    sweep = pd.read_csv(study / "sweep.csv").query("clusters == 1 and metric == 'auroc'")
    baseline = pd.read_csv(study / "summary.csv").query(
        "dataset == 'demo-bfw' and model == 'demo-c' and method == 'baseline' and metric == 'auroc'"
    )
    assert len(sweep) == 2
    assert sweep["mean"].tolist() == pytest.approx(2 * baseline["mean"].tolist())


def test_snakemakes_own_report_has_the_captions(smoke):
    assert snakemake_here(smoke, "--report", "snakemake.html")[0] == 0
    page = (smoke / "snakemake.html").read_text()
    assert "Kolmogorov-Smirnov" in page
    assert read_caption("faircal", "figure_3")[1][:30] in page


def test_betacal_is_compared_with_the_default_fit(study):
    libraries = pd.read_csv(study / "libraries.csv").set_index(["dataset", "method"])
    assert (len(libraries), set(libraries.library)) == (4, {"betacal"})
    (folder,) = study.parent.glob("cache/studies/demo-faircal/demo-bfw/demo-c/*/measures.files")
    means = {
        result.fit.library: result.metrics.groupby(
            ["attribute", "metric"], dropna=False
        ).value.mean()
        for result in Measures.load(folder).methods
        if (result.fit.method, result.fit.clusters) == ("faircal", 3)
    }
    largest = (means["betacal"] - means[""]).abs().max()
    assert abs(libraries.difference["demo-bfw", "faircal"]) == pytest.approx(largest)
    assert largest > 0
    assert "PyCave was not run" in (study / "report.html").read_text()


@pytest.fixture(scope="module")
def lfw(tmp_path_factory):
    """`faircal-lfw` on made-up people in LFW's layout, with one image lost and the example's own
    method; and a study that lacks one data set, and has a limit."""
    folder = tmp_path_factory.mktemp("lfw")
    images, vectors, _ = synthetic_people(people=90, shots=4)
    names = [f"{who}/{who}_{n % 4 + 1:04}.jpg" for n, who in enumerate(images.identity)]
    for name, site in zip(names, images.site, strict=True):
        (folder / "data/lfw" / name).parent.mkdir(parents=True, exist_ok=True)
        colour = {"a": "red", "b": "green", "c": "blue"}[site]
        Image.new("RGB", (16, 16), colour).save(folder / "data/lfw" / name)
    (folder / "data/lfw/pairs.txt").write_text("1\t1\np0\t1\t2\np0\t1\tp1\t1\n")
    images[["identity", "site"]].drop_duplicates().to_csv(folder / "people.csv", index=False)
    pd.DataFrame({"image": names, "embedding": list(vectors)})[1:].to_parquet(folder / "v.parquet")
    shutil.copy(REPOSITORY / "examples/my_method.py", folder)
    runs = {"lfw-people": ["vendor"]}
    methods = ["baseline", "fsn", "oracle", "faircal", "faircal-gmm", OWN]
    few = {"clusters": 3, "sweep": [1], "libraries": []}
    limited = {"methods": ["baseline"], "max_fmr": 0.5}
    config = {
        "datasets": {"lfw": {"people": "people.csv"}},
        "models": {"vendor": {"kind": "precomputed", "embeddings": "v.parquet"}},
        "studies": {
            "faircal-lfw": {"runs": runs, "methods": methods, **few},
            "faircal": {"runs": {"rfw": ["webface"], **runs}, **limited},
        },
    }
    write_config(folder, config)
    (folder / "output.txt").write_text(build(folder, "faircal-lfw", "faircal", figures=True))
    return folder / "results"


def test_faircal_lfw_fills_every_table_and_figure_as_a_stand_in(lfw):
    study = lfw / "faircal-lfw"
    pairs = pd.read_csv(lfw / "pairs/lfw-people.csv")
    assert pairs.image1.str.split("/").str[0].nunique() == 90
    for number in range(2, 11):
        table = pd.read_csv(study / f"tables/table_{number}.csv")
        assert table.filter(regex="_(ours|authors|verdict)|published_for").isna().all(axis=None)
        ran = table.method != "agenda"
        assert (
            table[ran].filter(regex="^(auroc|tpr@[0-9.]+|mean|aad|mad|std)$").notna().all(axis=None)
        )
        assert set(table.note[ran]) == {"stand-in"}
        assert table.note[~ran].tolist() == {5: 1, 6: 1, 7: 2}.get(number, 0) * [
            "stand-in, not run"
        ]
    for file in [*study.glob("tables/*.md"), *study.glob("tables/*.tex")]:
        assert "A stand-in" in file.read_text()
        assert "Don et al." not in file.read_text()
    for number in range(1, 6):
        assert Image.open(study / f"figures/figure_{number}.png").height > FIGURE_DPI
    page = (study / "report.html").read_text()
    assert len(re.findall('alt="Figure [^"]*a stand-in', page)) == 5
    assert '<p class="banner">A stand-in' in page
    verdicts = pd.read_csv(study / "verdicts.csv").groupby("claim").verdict.first()
    assert "not tested" not in set(verdicts)
    assert all(f">{verdict}" in page for verdict in verdicts)


def test_an_own_method_is_in_every_table_and_comparing_figure_and_has_verdicts(lfw):
    study = lfw / "faircal-lfw"
    assert pd.read_csv(study / "tables/table_1.csv", index_col="step").seconds[OWN] > 0
    for number in range(2, 11):
        assert OWN in set(pd.read_csv(study / f"tables/table_{number}.csv").method)
        assert "\nCentre damping &" in (study / f"tables/table_{number}.tex").read_text()
    page = (study / "report.html").read_text()
    assert re.findall(r'alt="Figure (\d)[^"]*Centre damping', page) == ["1", "2", "5"]

    own = pd.read_csv(study / "verdicts.csv").query("method == @OWN").set_index("metric")
    assert set(own.claim) == {"own_accuracy", "own_calibration", "own_equal_fpr"}
    assert set(own.against) == {"faircal"}
    auroc = pd.read_csv(study / "folds.csv").query("metric == 'auroc'").set_index("method").value
    expected = ttest_rel(auroc[OWN], auroc["faircal"]).confidence_interval(1 - 0.05 / 3)
    assert own.loc["auroc", ["low", "high"]].tolist() == pytest.approx(list(expected))
    for text in (page, (lfw.parent / "output.txt").read_text()):
        assert len(re.findall("Centre damping was .* than FairCal", text.replace("<", "\n"))) == 3


def test_a_method_never_meets_a_lost_image():
    images, vectors, pairs = synthetic_people(people=30, shots=3)
    lost = images.image[[0, 40]]
    pairs = pairs[~pairs.image1.isin(lost) & ~pairs.image2.isin(lost)]
    data = comparisons(images, pairs, vectors, clusters=vectors.argmax(axis=1))
    sites = pd.factorize(images.site)[0]
    vectors[:, 0], vectors[lost.index] = 1 + sites, 0

    class Checking(Method):
        @classmethod
        def fit(cls, pairs, labels, options):
            assert (np.equal(*pairs.people()) == labels).all()
            return cls()

        def predict(self, pairs):
            known = pairs.images
            assert (known.embeddings[:, 0] == 1 + known.attributes["site"]).all()
            assert (known.cluster == np.delete(data.clusters[1], lost.index)).all()
            score = known.embeddings[pairs.first, 1] - known.embeddings[pairs.second, 2]
            return Prediction(score, np.zeros(len(score)))

    found = cross_validate(Checking, data.scored_pairs(), Options(), vectors, data.clusters).of()
    assert (found.score == vectors[data.scored["first"], 1] - vectors[data.scored.second, 2]).all()


def test_own_methods_have_titles_that_tell_them_apart(tmp_path, monkeypatch):
    code = "class A: title = 'Same'\nclass B(A): pass\nclass C: title = 'Same'\n"
    (tmp_path / "titled.py").write_text(code + "class D: title = 'FairCal'\n")
    monkeypatch.syspath_prepend(tmp_path)
    titles = method_titles(["faircal", *(f"titled:{name}" for name in "ABCD")]).values()
    apart = ["Same (titled:A)", "B (titled)", "Same (titled:C)", "FairCal (titled:D)"]
    assert list(titles) == ["FairCal", *apart]


def test_only_a_study_with_a_limit_has_an_audit_section(lfw):
    assert "<h2>Audit</h2>" in (lfw / "faircal/report.html").read_text()
    assert "<h2>Audit</h2>" not in (lfw / "faircal-lfw/report.html").read_text()


def test_with_one_data_set_the_other_half_is_marked_as_having_no_data(lfw):
    tables = lfw / "faircal/tables"
    table = pd.read_csv(tables / "table_2.csv", index_col="dataset")
    assert table.loc["rfw", ["note", "auroc_ours"]].tolist() == ["no data", 84.46]
    assert np.isnan(table.auroc["rfw"])
    assert table.auroc["lfw-people"] > 80
    agenda = pd.read_csv(tables / "table_5.csv").query("method == 'agenda'")
    assert (agenda.note.tolist(), agenda.auroc.count()) == (["no data", "not run"], 0)
    assert "| not run |" in (tables / "table_5.md").read_text()


def by_fold(values, method):
    rows = [
        ("e", metric, fold, value, 4) if "_" in metric else (None, metric, fold, value, None)
        for (name, metric), folds in values.items()
        if name == method
        for fold, value in enumerate(np.broadcast_to(folds, 5))
    ]
    table = pd.DataFrame(rows, columns=["attribute", "metric", "fold", "value", "groups"])
    return table.astype({"attribute": "str", "value": float})


def measured(run, values, pairs=None, weights=None, shift=lambda fit: 0):
    """A run with these values by method and metric, by default on the real data and weights."""
    pairs = pairs or {"rfw": 24_000, "bfw": 923_898}[run.format]
    account = SimpleNamespace(
        pairs=pairs, kept_pairs=pairs, attributes=["e"], groups={"e": 4}, folds=5
    )
    results = []
    for fit in run.fits:
        folds = by_fold(values, fit.method)
        results.append(
            MethodResult(fit, folds.assign(value=folds.value + shift(fit)), None, FitNotes(), 2)
        )
    losses = pd.DataFrame([("", "all", "", 10, pairs)], columns=LOSSES)
    origin = Origin({}, weights or run.official_sha256)
    return Measures(run, account, origin, results, losses, None, "")


def plan_of(values, runs, **settings):
    study = {"kind": "faircal", "protocol": "reproduction", "libraries": [], "runs": runs}
    study["methods"] = list(dict.fromkeys(method for method, _ in values))
    return plan_study("s", load_config({"studies": {"s": study | settings}}))


def metrics_of(*runs, **settings):
    """A study whose runs are each given as their values, and what sets them apart from FaceNet
    (Webface) on RFW: the `pairs`, the `weights` or fields of a `Run`."""
    plan = plan_of(runs[0][0], {"rfw": ["webface"]}, **settings)
    planned, measures = [], []
    for values, changes in runs:
        data = {key: changes[key] for key in ("pairs", "weights") if key in changes}
        run = replace(plan.runs[0], **{key: changes[key] for key in changes.keys() - data})
        if run.paper_model != "webface":
            run = replace(run, model=run.paper_model)
        planned.append(run)
        measures += [measured(run, values, **data)] if run.available else []
    return FoldMetrics.of(replace(plan, runs=planned), measures)


def table_of(metrics, number):
    return paper_tables(metrics, {})[f"table_{number}"]


BFW = {"dataset": "bfw", "format": "bfw"}
VGGFACE2, ARCFACE = ({"paper_model": model} for model in ("vggface2", "arcface"))


def test_table_1_adds_a_methods_clustering_to_its_own_time():
    metrics = metrics_of(({("baseline", "auroc"): 80, ("faircal", "auroc"): 81}, {}))
    seconds = {("rfw", "webface", "scores"): 3, ("rfw", "webface", "faircal"): 10}
    table = paper_tables(metrics, seconds)["table_1"].data.set_index("step")
    assert table.seconds.dropna().to_dict() == {"scores": 3, "baseline": 2, "faircal": 12}
    assert table.seconds_ours.tolist() == [2198, 11, 1, 54]


@pytest.mark.parametrize(
    ("protocol", "verdicts"),
    [
        ("reproduction", {"auroc": "reproduced", "ks_mean": "reproduced", "ks_aad": "differs"}),
        ("original", {"auroc": "differs", "ks_mean": "reproduced", "ks_aad": "reproduced"}),
        ("strict", {}),
    ],
)
def test_values_are_judged_against_the_protocols_own_paper(protocol, verdicts):
    # The authors print 83.95 ± 0.22, 5.55 and 2.48; the reproduction 84.46 ± 0.47, 5.55 and 2.31.
    values = {"auroc": 84.9, "ks_mean": 6.3, "ks_aad": 2.7}
    metrics = metrics_of(({("baseline", m): v for m, v in values.items()}, {}), protocol=protocol)
    judged = agreement(metrics, metrics.plan.runs[0])
    assert {metric: v for (table, _, metric), v in judged.items() if table < 5} == verdicts
    tables = paper_tables(metrics, {})
    assert tables["table_2"].data.auroc_verdict[0] == verdicts.get("auroc", "")
    assert tables["table_3"].data.aad_verdict[0] == verdicts.get("ks_aad", "")


def test_a_printed_value_that_is_known_to_be_wrong_is_not_judged():
    row = table_of(metrics_of(({("fsn", "ks_mean"): 3.9}, {})), 3).data.iloc[0]
    assert (row.mean_ours, row.mean_ours_flag, row.mean_verdict) == (3.9, "ece-not-ks", "")


@pytest.mark.parametrize(
    "difference",
    [
        {"synthetic": True},
        {"pairs": 2400},
        {"weights": "0"},
        {"kind": "precomputed"},
        {"departures": ["K is not 100"]},
    ],
)
def test_only_the_real_thing_is_judged(difference):
    table = table_of(metrics_of(({("baseline", "auroc"): 84.46}, difference)), 2)
    assert table.data.auroc_verdict[0] == ""
    assert any(note.startswith("Not judged") for note in table.shown[0].notes)


BASE, STEADY = np.array([70.0, 80, 60, 75, 65]), np.array([2, 3, 2, 3, 2])


@pytest.mark.parametrize(
    ("gain", "rival", "verdict", "standings"),
    [
        (STEADY, 0, "supported", ["better", "better"]),
        (STEADY, np.array([3, 2, 1, 3, 2]), "partly supported", ["better", "unclear"]),
        ([2, -3, 2, -1, 2], 0, "inconclusive", ["unclear", "unclear"]),
        (-STEADY, 0, "contradicted", ["worse", "worse"]),
        (STEADY, 9, "mixed", ["better", "worse"]),
        # With t = 3.5 these are clear alone, but not as one of three comparisons.
        ([0.5, 3, 1, 4, 2], 0, "inconclusive", ["unclear", "unclear"]),
        ([-0.5, -3, -1, -4, -2], -9, "inconclusive", ["unclear", "better"]),
    ],
)
def test_verdicts_follow_the_paired_t_interval(gain, rival, verdict, standings):
    aurocs = {"baseline": BASE, "faircal": BASE + gain, "fsn": BASE + rival, "agenda": BASE - 20}
    values = {(method, "auroc"): auroc for method, auroc in aurocs.items()}
    values |= {("baseline", "fpr@0.01_aad"): BASE, ("faircal", "fpr@0.01_aad"): BASE - gain}
    alone = ttest_rel(BASE + gain, BASE).confidence_interval()
    rows = metrics_of((values, {})).verdicts
    claims = rows.groupby("claim").first()
    assert claims.verdict.to_dict() == {
        "accuracy": verdict,
        "equal_fpr": (
            "supported" if alone.low > 0 else "contradicted" if alone.high < 0 else "inconclusive"
        ),
        "calibration": "not tested",
        "gmm": "not tested",
    }
    assert rows.query("claim == 'accuracy'").standing.tolist() == [*standings, "better"]
    assert claims.loc["accuracy", ["low", "high"]].tolist() == pytest.approx(
        list(ttest_rel(BASE + gain, BASE).confidence_interval(1 - 0.05 / 3))
    )


def test_a_loss_that_only_the_plain_interval_shows_keeps_a_gain_from_counting():
    values = {("baseline", "fpr@0.01_aad"): BASE, ("faircal", "fpr@0.01_aad"): BASE - STEADY}
    values["baseline", "fpr@0.001_aad"] = BASE
    values["faircal", "fpr@0.001_aad"] = BASE + np.array([0.5, 3, 1, 4, 2])
    rows = metrics_of((values, {})).verdicts.query("claim == 'equal_fpr'")
    assert list(rows.shows) == ["clear gain", "likely loss"]
    assert set(rows.verdict) == {"inconclusive"}


@pytest.mark.parametrize(
    ("difference", "verdict"),
    [
        (0, "supported"),
        ([0.2, -0.3, 0.1, -0.2, 0], "supported"),
        # Far less than FairCal's own deviation between folds, but more than a point.
        ([2, -3, 1, -2, 0], "inconclusive"),
        (-STEADY, "contradicted"),
    ],
)
def test_the_mixture_is_as_good_only_within_a_fixed_margin(difference, verdict):
    values = {("faircal", "tpr@0.01"): BASE, ("faircal-gmm", "tpr@0.01"): BASE + difference}
    assert metrics_of((values, {})).verdicts.query("claim == 'gmm'").verdict.item() == verdict


@pytest.mark.parametrize(
    "settings",
    [
        {"datasets": {"rfw": {"people": "people.csv"}}},
        {"datasets": {"rfw": {"rename": {"Indian": "Asian"}}}},
        {"datasets": {"rfw": {"reviewed": "reviewed.csv"}}},
        {"datasets": {"rfw": {"aligned": True}}},
        {"models": {"webface": {"distance": True}}},
    ],
)
def test_a_run_with_other_groups_people_faces_or_scores_is_not_the_papers(settings):
    def is_judged(user):
        run = next(r for r in plan_study("faircal", load_config(user)).runs if r.model == "webface")
        return not obstacle_to_judging(run, 24_000, run.official_sha256)

    assert is_judged({}) and not is_judged(settings)


def test_an_own_methods_settings_do_not_keep_a_run_from_being_judged():
    values = {("baseline", "auroc"): 84.46, (OWN, "auroc"): 85}
    for method, departures in ((OWN, 0), ("agenda", 1)):
        plan = plan_of(values, {"rfw": ["webface"]}, method_settings={method: {"episodes": 1}})
        assert len(plan.runs[0].departures) == departures


@pytest.mark.parametrize(
    "stand_in",
    [
        {"synthetic": True, "model_title": "Demo"},
        {"model_title": "Demo", "weights": "0"},
        {"model_title": "Demo", "available": False},
        {"model_title": "Demo", "pairs": 2400},
    ],
)
def test_published_values_are_never_under_a_stand_ins_name(stand_in):
    values = {("baseline", "auroc"): 70.25}
    metrics = metrics_of((values, stand_in), (values, BFW | {"paper_model": "vggface2"}))
    table = table_of(metrics, 2)
    own, printed = table.shown
    for render in (table_block, as_markdown, lambda table: as_latex(table, "label")):
        assert "Demo" in render(own)
        assert not re.search(r"84\.46|83\.95", render(own))
        assert re.search(r"RFW, FaceNet \(Webface\).*83\.95.*84\.46", render(printed), re.DOTALL)
        assert not re.search(r"Demo|70\.25|Ours|Authors", render(printed))
    assert [column.label for column in printed.columns[:2]] == ["Salvador et al.", "Don et al."]
    row = table.data.iloc[0]
    assert (row.auroc_ours, row.published_for) == (84.46, "RFW, FaceNet (Webface)")
    run = metrics.plan.runs[0]
    assert not run.available or "23,903" not in kept_pairs(metrics, run)


def test_the_papers_own_run_stands_beside_its_published_values():
    metrics = metrics_of(({("baseline", "auroc"): 84.9}, {}))
    counts = re.findall(r"\d+,\d+", kept_pairs(metrics, metrics.plan.runs[0]))
    assert counts == ["24,000", "23,541", "23,903"]
    (table,) = table_of(metrics, 2).shown
    assert "| 83.95 ± 0.22 | 84.46 ± 0.47 | 84.90 ± 0.00 ✓ |" in as_markdown(table)


def opening_of(*runs):
    """The text for runs, each given as FairCal's gain in AUROC and what sets it apart."""
    base = np.array([84.0, 85, 84, 85, 84.5])
    runs = [
        ({("baseline", "auroc"): base, ("faircal", "auroc"): base + gain}, run)
        for gain, run in runs
    ]
    return " ".join(terminal_lines(metrics_of(*runs)))


@pytest.mark.parametrize(
    ("runs", "said"),
    [
        (
            [(2, {"synthetic": True})],
            ["nothing about the paper follows", "baseline; not compared with FSN and AGENDA."],
        ),
        (
            [(2, VGGFACE2), (2, {}), (2, BFW), (-2, BFW | ARCFACE)],
            ["All four", "better than the baseline (3 of 4 runs)", "worse than the baseline (1 of"],
        ),
        (
            [(0, {"available": False}), (2, BFW)],
            ["for RFW, FaceNet (VGGFace2); RFW, FaceNet (Webface); BFW, ArcFace.", "the baseline;"],
        ),
        # Published AUROC: 84.46 ± 0.47 for the baseline and 86.97 ± 0.72 for FairCal.
        ([(1, {}), (0, BFW | {"available": False})], ["reproduces 1 of 2 values"]),
        ([(2, {"weights": "0"})], ["neither confirms nor refutes"]),
        (
            [(-2, {}), (2, BFW | {"synthetic": True})],
            ["synthetic runs are not counted", "was clearly worse than the baseline;"],
        ),
    ],
)
def test_the_opening_says_what_follows_for_the_paper(runs, said):
    text = opening_of(*runs)
    assert [sentence for sentence in said if sentence not in text] == [], text


def test_figure_5_leaves_out_a_run_that_was_not_swept():
    values = {("faircal", "auroc"): 90, ("faircal", "ks_mean"): 2}
    plan = plan_of(values, {"rfw": ["webface"], "bfw": ["webface"]}, sweep=[5])
    measures = [measured(run, values, shift=lambda fit: -10 * (not fit.main)) for run in plan.runs]
    figure = draw_sweep(FoldMetrics.of(plan, measures))
    assert len(figure.axes) == 3
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[5, 80], [100, 90]]


def test_seeds_and_protocols_are_compared_with_the_first():
    values = {("faircal", "auroc"): [88, 89, 90, 91, 92]}
    plan = plan_of(values, {"rfw": ["webface"]}, seeds=3, protocol=["reproduction", "strict"])
    first = measured(plan.runs[0], values, shift=lambda fit: 2 * fit.seed)
    metrics = FoldMetrics.of(
        plan, [first, measured(plan.further_runs[0], values, shift=lambda _: -3)]
    )
    assert "| AUROC | 92.00 | 1.58 | 2.00 |" in as_markdown(fold_tables.seeds_table(metrics))
    shown = as_markdown(fold_tables.protocols_table(metrics))
    assert re.search(r"\| reproduction \| strict \|\n.*\n.*\n\| AUROC \| 90.00 \| 87.00 \|", shown)


def test_what_was_dropped_is_counted_out_of_its_whole_group():
    metrics = metrics_of(({("baseline", "auroc"): 80}, {}))
    rows = [("e", "a", "", 7, 50), ("e", "a", "no face", 2, 9), ("e", "a", "damaged", 1, 1)]
    losses = pd.DataFrame([*rows, ("e", "b", "", 5, 5)], columns=LOSSES)
    measures = {key: replace(of_run, losses=losses) for key, of_run in metrics.measures.items()}
    assert [
        r.texts for r in fold_tables.losses_table(replace(metrics, measures=measures)).rows
    ] == [
        ["e: a", "2 of 10", "9 of 60", "no face"],
        ["e: a", "1 of 10", "1 of 60", "damaged"],
    ]


def test_figure_1_still_shows_genuine_pairs_and_groups_that_are_few():
    labels = np.arange(2000) % 100 < 5
    probabilities = 1 / (1 + np.exp(-np.random.default_rng(0).normal(np.where(labels, 3, -9))))
    groups = {"large": np.arange(2000) >= 100, "small": np.arange(2000) < 100}
    (axes,) = draw_violins(FoldScores(1, labels, "", groups, {"M": probabilities})).axes
    halves = [half.get_paths()[0].vertices for half in axes.collections]
    assert [np.ptp(half[:, 0]) for half in halves] == pytest.approx([0.45] * 4)
    assert np.median(halves[0][:, 1]) == pytest.approx(-9, abs=1)


def test_figure_thresholds_and_sse():
    random = np.random.default_rng(0)
    pairs = pd.DataFrame({"label": random.random(3000) < 0.5, "group": random.integers(0, 3, 3000)})
    pairs["score"] = np.tanh(random.normal(pairs.label + 0.2 * pairs.group))
    fpr, _, thresholds = reference.curve(pairs)
    scores, labels = pairs.score.to_numpy(), pairs.label.to_numpy()
    assert nearest_threshold(scores, labels) == thresholds[abs(fpr - 0.05).argmin()]
    own = [reference.curve(group) for _, group in pairs.groupby("group")]
    x = np.concatenate([np.interp(t, thresholds[::-1], fpr[::-1]) for _, _, t in own])
    y = np.concatenate([rates for rates, _, _ in own])
    line, (sse,), *_ = np.polyfit(x[x < 0.1], y[x < 0.1], 1, full=True)
    groups = {g: (pairs.group == g).to_numpy() for g in range(3)}
    assert fit_line(fpr_curves(scores, labels, groups)) == pytest.approx((*line, sse))


@needs_shared
def test_published_values_are_the_papers_in_the_papers_order():
    text = (SHARED / "papers/faircal-reproduction.txt").read_text()
    names = {
        "Cosine sims": "scores",
        "FairCal - GMM": "faircal-gmm",
        "FairCal-GMM-full": "faircal-gmm",
    }
    for number, block in enumerate(re.split(r"\nTable \d+\. ", text)[:10], 1):
        printed = [
            (names.get(fields[1], fields[1].lower()), cell)
            for fields in (line.split("\t") for line in block.splitlines())
            for cell in fields[2:]
            if re.fullmatch(r"[\d.±]+", cell)
        ]
        rows = PRINTED[PRINTED.table == str(number)]
        assert printed == list(
            zip(rows.method, (rows.value + "±" + rows.sd).str.rstrip("±"), strict=True)
        )
    counts = pd.read_csv(PUBLISHED / "faircal_pairs.csv").pairs
    assert all(f"{count:,}" in text for count in counts)


def test_flags_agree_with_the_faults_that_they_name():
    cells = PRINTED.assign(statistic=PRINTED.metric.str.split("_").str[-1])
    cells = cells.set_index(["table", "dataset", "model", "method", "statistic", "source"]).query(
        "metric.str.match('ks|ece|brier')"
    )
    for (_, dataset, model, *rest), cell in cells.iterrows():
        if cell.flag == "repeats-ks":
            assert cell.value == cells.value["3", dataset, model, *rest]
        if cell.flag == "repeats-vggface2":
            assert cell.value == cells.value["6", dataset, "vggface2", *rest]
    counts = {"repeats-ks": 96, "ece-not-ks": 16 + 60, "repeats-vggface2": 40, "typo": 9}
    assert PRINTED.flag[PRINTED.flag != ""].value_counts().to_dict() == counts
    assert PRINTED.query(
        "table == '2' and dataset == 'bfw' and model == 'arcface' and method == 'faircal' and "
        "metric == 'tpr@0.001'"
    ).value.tolist() == ["86.28", "84.95"]
