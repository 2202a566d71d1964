"""The paper's tables, figures and page."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markupsafe import Markup
from PIL import Image

from benchmarks.plain import metrics as reference
from faceparity.config.load import defaults
from faceparity.report.faircal import figures as sweep
from faceparity.report.faircal import tables as published
from faceparity.report.faircal.figures import fit_line, fpr_curves, nearest_threshold
from faceparity.report.faircal.page import opening, pair_counts
from faceparity.report.faircal.tables import as_shown, build, metric_table
from faceparity.report.results import Results
from faceparity.report.summary import Summary
from faceparity.report.tables import (
    Row,
    Table,
    as_frame,
    as_html,
    as_latex,
    as_markdown,
    columns,
    read_caption,
    words,
    write_formats,
)
from faceparity.report.verdicts import verdicts
from helpers import SHARED, faceparity, needs_shared, pending, write_config, write_synthetic

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
PRINTED = pd.read_csv(published.FOLDER / "faircal.csv", dtype=str, keep_default_na=False)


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


def test_table_1_sums_snakemakes_benchmarks(study):
    seconds = pd.read_csv(study / "tables/table_1.csv").set_index(["dataset", "step"]).seconds

    def total(*patterns):
        files = [f for pattern in patterns for f in (study.parent / "benchmarks").glob(pattern)]
        return sum(pd.read_csv(file, sep="\t").s.sum() for file in files)

    assert seconds["demo-bfw", "embeddings"] == pytest.approx(
        total("detect/demo-bfw/*", "embed/demo-bfw/demo-c/*/*")
    )
    assert seconds["demo-rfw", "fsn"] == pytest.approx(
        total("*/*/demo-rfw/demo-b/*/fsn/*", "cluster/*/demo-rfw/demo-b/*/kmeans-*")
    )


def test_the_demo_makes_everything_and_says_that_it_is_synthetic(smoke, study):
    assert "Skipping faircal. There is no rfw in data/rfw" in (smoke / "output.txt").read_text()
    assert not pending(smoke)
    tables = list((study / "tables").iterdir())
    assert len(tables) == 30
    assert all("synthetic" in path.read_text() for path in [*tables, *study.glob("summary.*")])
    for number in range(1, 6):
        assert (study / f"figures/figure_{number}.pdf").read_bytes().startswith(b"%PDF")
        assert Image.open(study / f"figures/figure_{number}.png").height > 600
    page = (study / "report.html").read_text()
    headings = re.findall("<h2.*?>(.*?)<", page)
    assert (headings[0], headings[-1]) == ("Verdicts", "Provenance")
    assert not re.search(r'(src|href)="(?!data:|#|tables/)', page)


def test_one_cluster_in_the_sweep_is_the_baseline(study):
    sweep = pd.read_csv(study / "sweep.csv").query("clusters == 1 and metric == 'auroc'")
    baseline = pd.read_csv(study / "summary.csv").query(
        "dataset == 'demo-bfw' and model == 'demo-c' and method == 'baseline' and metric == 'auroc'"
    )
    assert len(sweep) == 2
    assert sweep["mean"].tolist() == pytest.approx(2 * baseline["mean"].tolist())


def test_snakemakes_own_report_has_the_captions(smoke):
    faceparity(smoke, "run", "--report", "snakemake.html")
    page = (smoke / "snakemake.html").read_text()
    assert "Kolmogorov-Smirnov" in page
    assert read_caption("faircal", "figure_3")[1][:30] in page


def test_betacal_is_compared_with_the_default_fit(study):
    found = pd.read_csv(study / "libraries.csv").set_index(["dataset", "method"])
    assert (len(found), set(found.library)) == (4, {"betacal"})
    fits = study.parent / "cache/studies/demo-faircal/demo-bfw/demo-c/reproduction/faircal"
    default, library = (
        pd.read_parquet(fits / f"k3-seed0-{name}/metrics.parquet")
        .groupby(["attribute", "metric"], dropna=False)
        .value.mean()
        for name in ("beta", "betacal")
    )
    largest = (library - default).abs().max()
    assert abs(found.difference["demo-bfw", "faircal"]) == pytest.approx(largest)
    assert largest > 0
    assert "PyCave was not run" in (study / "report.html").read_text()


def compile_latex(folder, tables):
    body = "\\clearpage\n".join(tables)
    preamble = (
        r"\documentclass{article}\usepackage[a4paper,margin=15mm]{geometry}\usepackage{booktabs}"
    )
    (folder / "all.tex").write_text(preamble + r"\begin{document}" + body + r"\end{document}")
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "all.tex"],
        cwd=folder,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout


@needs_latex
def test_the_latex_tables_compile_and_fit_the_page(smoke, tmp_path):
    log = compile_latex(
        tmp_path, [path.read_text() for path in smoke.glob("results/*/tables/*.tex")]
    )
    assert "Overfull" not in log


def test_users_text_stays_text(tmp_path):
    text = r"=1+1 <b>a|b</b> 50% & $x_1$ \input{y}"
    table = Table("T.", text, columns("c"), [Row(text, text, [words(text)])], [text])
    write_formats(table, tmp_path / "t")
    assert pd.read_csv(tmp_path / "t.csv").c[0] == "'" + text
    assert "<b>" not in as_html(table)
    assert r"\<b\>a\|b" in as_markdown(table)
    assert r"50\% \& \$x\_1\$ \textbackslash{}input\{y\}" in as_latex(table)


def test_with_one_data_set_the_other_half_is_marked_as_having_no_data(tmp_path):
    config = write_synthetic(tmp_path)
    study = {"runs": {"rfw": ["webface"], "mine": ["vendor"]}, "methods": ["baseline"]}
    write_config(tmp_path, config | {"studies": {"faircal": study}})
    faceparity(tmp_path, "run")
    table = pd.read_csv(tmp_path / "results/faircal/tables/table_2.csv", index_col="dataset")
    assert table.loc["rfw", ["note", "auroc_ours"]].tolist() == ["no data", 84.46]
    assert np.isnan(table.auroc["rfw"])
    assert table.auroc["mine"] > 80
    agenda = pd.read_csv(tmp_path / "results/faircal/tables/table_5.csv").query(
        "method == 'agenda'"
    )
    assert (agenda.note.tolist(), agenda.auroc.count()) == (["no data", "not run"], 0)
    assert "| not run |" in (tmp_path / "results/faircal/tables/table_5.md").read_text()


def results_of(values, protocol="reproduction", **run):
    """Results on the real RFW with the official weights, with the given values by fold."""
    official = defaults()["models"]["webface"]["sha256"]
    real = {
        "dataset": "rfw",
        "model": "webface",
        "model_title": "W",
        "kind": "facenet",
        "format": "rfw",
    }
    real |= {
        "synthetic": False,
        "available": True,
        "paper_model": "webface",
        "departures": [],
        "pairs": 24000,
    }
    real |= {
        "weights_sha256": official,
        "official_sha256": official,
        "attributes": ["e"],
        "groups": {"e": 4},
        "folds": 5,
    }
    folds = (
        pd.DataFrame(
            {
                "method": method,
                "metric": metric,
                "attribute": "e" if "_" in metric else None,
                "fold": fold,
                "value": value,
                "groups": 4,
            }
            for (method, metric), by_fold in values.items()
            for fold, value in enumerate(np.broadcast_to(by_fold, 5))
        )
        .astype({"attribute": "str"})
        .assign(dataset="rfw", model="webface", protocol=protocol, seed=0, clusters=100, library="")
    )
    about = {"runs": [real | run], "seed": 0, "clusters": 100, "methods": {m: m for m, _ in values}}
    about["protocols"] = {protocol: {"fold_ddof": 1, "calibration_groups": "main"}}
    return Results(about, folds, pd.DataFrame())


def test_cells_are_judged_against_the_protocols_own_column():
    # Printed AUROC: 83.95 ± 0.22 by the authors, 84.46 ± 0.47 by the reproduction. Mean KS: 5.55.
    values = {
        ("baseline", "auroc"): 84.9,
        ("baseline", "ks_mean"): 6.3,
        ("baseline", "ks_aad"): 2.7,
        ("fsn", "ks_mean"): 3.9,
    }
    verdict = {
        p: as_frame(metric_table(results_of(values, p), 2)).auroc_verdict[0]
        for p in ("reproduction", "original", "strict")
    }
    assert verdict == {"reproduction": "reproduced", "original": "differs", "strict": ""}
    table = as_frame(metric_table(results_of(values), 3)).set_index("method")
    assert table.loc["baseline", ["mean_verdict", "aad_verdict"]].tolist() == [
        "reproduced",
        "differs",
    ]
    assert table.loc["fsn", ["mean_ours", "mean_ours_flag", "mean_verdict"]].tolist() == [
        3.9,
        "ece-not-ks",
        "",
    ]


@pytest.mark.parametrize(
    "difference",
    [
        {"synthetic": True},
        {"pairs": 2400},
        {"weights_sha256": "0"},
        {"kind": "precomputed"},
        {"departures": ["K is not 100"]},
    ],
)
def test_only_the_real_thing_is_judged(difference):
    table = metric_table(results_of({("baseline", "auroc"): 84.46}, **difference), 2)
    assert as_frame(table).auroc_verdict[0] == ""
    assert any(note.startswith("Not judged") for note in table.notes)


@pytest.mark.parametrize(
    ("gain", "rival", "verdict"),
    [
        ([2, 3, 2, 3, 2], 0, "supported"),
        ([2, -3, 2, -1, 2], 0, "inconclusive"),
        ([-2, -3, -2, -3, -2], 0, "contradicted"),
        ([2, 3, 2, 3, 2], 9, "mixed"),
        # With t = 3.2 these are clear alone, but not as one of two comparisons.
        ([0.5, 3, 1, 4, 2], 0, "inconclusive"),
        ([-0.5, -3, -1, -4, -2], -9, "inconclusive"),
        ([2, 3, 2, 3, 2], np.array([2.5, 6, 3, 7, 4]), "inconclusive"),
    ],
)
def test_verdicts_follow_the_paired_t_interval(gain, rival, verdict):
    from scipy.stats import ttest_rel

    base = np.array([70.0, 80, 60, 75, 65])
    values = {
        ("baseline", "auroc"): base,
        ("faircal", "auroc"): base + gain,
        ("fsn", "auroc"): base + rival,
    }
    values |= {("baseline", "fpr@0.01_aad"): base, ("faircal", "fpr@0.01_aad"): base - gain}
    alone = ttest_rel(base + gain, base).confidence_interval()
    results = results_of(values)
    found = verdicts(results).groupby("claim").first()
    assert found.verdict.to_dict() == {
        "accuracy": verdict,
        "equal_fpr": (
            "supported" if alone.low > 0 else "contradicted" if alone.high < 0 else "inconclusive"
        ),
        "calibration": "not tested",
        "gmm": "not tested",
    }
    assert found.loc["accuracy", ["low", "high"]].tolist() == pytest.approx(
        list(ttest_rel(base + gain, base).confidence_interval(0.975))
    )
    gmm = results.all_folds.query("method == 'faircal'").assign(method="faircal-gmm")
    same = replace(results, all_folds=pd.concat([results.all_folds, gmm]))
    assert set(verdicts(same).query("claim == 'gmm'").verdict) == {"supported"}


@pytest.mark.parametrize(
    "stand_in",
    [
        {"synthetic": True, "model_title": "Demo"},
        {"model_title": "Demo", "weights_sha256": "0"},
        {"model_title": "Demo", "available": False},
        {"model_title": "Demo", "pairs": 2400},
    ],
)
def test_published_values_are_never_under_a_stand_ins_name(stand_in):
    results = results_of({("baseline", "auroc"): 70.25}, **stand_in)
    table = metric_table(results, 2)
    own, printed = as_shown(table, results)
    for render in (as_html, as_markdown, as_latex):
        assert "Demo" in render(own)
        assert not re.search(r"84\.46|83\.95", render(own))
        assert re.search(r"RFW, FaceNet \(Webface\).*83\.95.*84\.46", render(printed), re.DOTALL)
        assert not re.search(r"Demo|70\.25|Ours|Authors", render(printed))
    assert [column.label for column in printed.columns[:2]] == ["Salvador et al.", "Don et al."]
    row = as_frame(table).iloc[0]
    assert (row.auroc_ours, row.published_for) == (84.46, "RFW, FaceNet (Webface)")
    counted = [row.label for row in pair_counts(results).rows if row.cells[1].text == "23,903"]
    assert counted == ["RFW, FaceNet (Webface)"]


def test_the_papers_own_run_stands_beside_its_published_values():
    results = results_of({("baseline", "auroc"): 84.9})
    (table,) = as_shown(metric_table(results, 2), results)
    assert "| 83.95 ± 0.22 | 84.46 ± 0.47 | 84.90 ± 0.00 ✓ |" in as_markdown(table)


def opening_of(*runs):
    """The text for runs, each given as FairCal's gain in AUROC and what sets it apart."""
    about, folds, base = [], [], np.array([84.0, 85, 84, 85, 84.5])
    for gain, run in runs:
        results = results_of(
            {("baseline", "auroc"): base, ("faircal", "auroc"): base + gain}, **run
        )
        about += results.runs
        if about[-1]["available"]:
            folds.append(
                results.all_folds.assign(**{k: about[-1][k] for k in ("dataset", "model")})
            )
    results = Results(results.about | {"runs": about}, pd.concat(folds), pd.DataFrame())
    shown = {name: as_shown(table, results)[0] for name, table in build(results, {}).items()}
    return Markup(" ").join(opening(Summary(results, {}), shown)).striptags()


BFW = {"dataset": "bfw", "format": "bfw", "pairs": 923_898}
VGGFACE2, ARCFACE = ({"model": model, "paper_model": model} for model in ("vggface2", "arcface"))


@pytest.mark.parametrize(
    ("runs", "said"),
    [
        ([(2, {"synthetic": True})], ["nothing about the paper follows", "No run is the paper's"]),
        (
            [(2, VGGFACE2), (2, {}), (2, BFW), (-2, BFW | ARCFACE)],
            ["All four of the paper's runs", "rivals held in 3 and failed in 1 of the 4 runs"],
        ),
        (
            [(0, {"available": False}), (2, BFW)],
            [
                "rfw is not on disk",
                "Only part of the paper was repeated: BFW, FaceNet (Webface).",
                "its results for RFW, FaceNet (VGGFace2); RFW, FaceNet (Webface); BFW, ArcFace.",
                "rivals held (Table 2",
            ],
        ),
        # Published AUROC: 84.46 ± 0.47 for the baseline and 86.97 ± 0.72 for FairCal.
        ([(1, {}), (0, BFW | {"available": False})], ["bfw is not on disk", "W: 1 of 2 values"]),
        (
            [(2, {"weights_sha256": "0", "model_title": "<b>"})],
            ["<b> on rfw only stands in for RFW", "neither confirms nor refutes", "AGENDA has no"],
        ),
        (
            [(-2, {}), (2, BFW | {"synthetic": True})],
            ["Nothing follows from the synthetic runs", "rivals failed (Table 2"],
        ),
    ],
)
def test_the_opening_says_what_follows_for_the_paper(runs, said):
    text = opening_of(*runs)
    assert [sentence for sentence in said if sentence not in text] == [], text


def test_figure_5_leaves_out_a_run_that_was_not_swept():
    results = results_of({("faircal", "auroc"): 90, ("faircal", "ks_mean"): 2})
    main = results.all_folds
    by_gender = main.query("metric == 'ks_mean'").assign(attribute="gender")
    unswept = pd.concat([main, by_gender]).assign(model="third")
    folds = pd.concat([main, main.assign(clusters=5, value=80), unswept])
    runs = [*results.runs, results.runs[0] | {"model": "third"}]
    figure = sweep.draw_sweep(Results(results.about | {"runs": runs}, folds, pd.DataFrame()))
    assert len(figure.axes) == 3
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[5, 80], [100, 90]]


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
    counts = pd.read_csv(published.FOLDER / "faircal_pairs.csv").pairs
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
