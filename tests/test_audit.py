"""`faceparity audit`, from each kind of file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from helpers import (
    CONFORMANCE,
    REPOSITORY,
    SHARED,
    build,
    command_here,
    comparisons,
    needs_shared,
    pending,
    synthetic_people,
    write_config,
    write_synthetic,
)

pytestmark = pytest.mark.usefixtures("few_draws")

IMAGES, VECTORS, BARE = synthetic_people()
PAIRS = BARE.assign(score=(1000 * comparisons(IMAGES, BARE, VECTORS).scored.score + 1500).round())
for side in "12":
    about = IMAGES.set_index("image").loc[PAIRS[f"image{side}"]]
    PAIRS[f"id{side}"], PAIRS[f"site{side}"] = about.identity.array, about.site.array


@pytest.fixture
def audit(tmp_path, monkeypatch):
    """Runs the command, and returns what it printed and the raw scores' groups."""
    monkeypatch.chdir(tmp_path)

    def run(pairs, *arguments, status=0, page=False, **saving):
        if isinstance(pairs, pd.DataFrame):
            pairs.to_csv("scores.txt", index=False, **saving)
            pairs = "scores.txt"
        said = command_here(".", "audit", pairs, "--out=out", *arguments, status=status, page=page)
        if status == 2:
            return said, None
        return said, pd.read_csv("out/groups.csv").query("method == 'baseline'")

    return run


def warnings():
    return json.loads(Path("out/audit.json").read_text())["findings"][0]["warnings"]


def has_warning(text):
    return any(text in warning for warning in warnings())


def counted(pairs, threshold):
    inside = pairs[pairs.site1 == pairs.site2].dropna(subset="score")
    wrong = (inside.score >= threshold) != inside.label
    return (
        wrong.groupby([inside.site1, inside.label])
        .agg(["size", "sum"])
        .to_numpy()
        .reshape(-1, 4)
        .tolist()
    )


def counts(groups, point="threshold"):
    rows = groups[(groups.operating_point == point) & groups.attribute.notna()]
    return rows[["impostors", "false_matches", "genuine", "false_non_matches"]].to_numpy().tolist()


def test_integer_scores_with_ties_and_failures(audit):
    pairs = PAIRS.assign(score=PAIRS.score.mask(PAIRS.index % 50 == 0))
    said, groups = audit(pairs, "--threshold", 2100, "--methods=all", page=True)
    assert counts(groups) == counted(pairs, 2100)
    failed = pairs[pairs.score.isna() & (pairs.site1 == pairs.site2)].groupby("site1").size()
    assert groups.query("operating_point == 'threshold'").failed_comparisons.tolist() == [
        pairs.score.isna().sum(),
        *failed,
    ]
    assert "Wrongly accepted, by site: c fares worst." in said
    assert "FSN, FairCal" in " ".join(json.loads(Path("out/audit.json").read_text())["warnings"])
    assert (
        pd.read_parquet("out/predictions.parquet").query("method == 'baseline'").row.tolist()
        == pairs.dropna().index.tolist()
    )
    gain = pd.read_csv("out/gains.csv").query(
        "method == 'gst' and attribute == 'site' and operating_point == 'fmr@0.01'"
    )
    assert 0 < gain.low.item() < gain.value.item() < gain.high.item()
    assert set(pd.read_csv("out/fairness.csv").operating_point) == {
        "fmr@0.01",
        "fmr@0.001",
        "threshold",
    }


def test_distances_on_another_scale_give_the_same_results(audit):
    audit(PAIRS, "--threshold", 2100)
    summary = pd.read_csv("out/summary.csv")
    distances = PAIRS.assign(score=(3000 - PAIRS.score) / 4)
    assert "add --distance" in audit(distances, status=2)[0]
    _, groups = audit(distances, "--distance", "--threshold", 225)
    assert counts(groups) == counted(PAIRS, 2100)
    assert (groups.threshold > 0).all()
    np.testing.assert_allclose(pd.read_csv("out/summary.csv")["mean"], summary["mean"], atol=1e-5)


@pytest.mark.parametrize("layout", ["bob", "four", "five", "bare", "excel"])
def test_other_tools_files(audit, layout):
    IMAGES[["identity", "site"]].drop_duplicates().to_csv("people.csv", index=False)
    names = {
        "id1": "bio_ref_subject_id",
        "id2": "probe_subject_id",
        "site1": "bio_ref_site",
        "site2": "probe_site",
        "image2": "probe_key",
    }
    plain = {"sep": " ", "header": False}
    table, arguments, saving = {
        "bob": (PAIRS[[*names, "score"]].rename(columns=names), [], {}),
        "four": (PAIRS[["id1", "id2", "image2", "score"]], ["--images", "people.csv"], plain),
        "five": (
            PAIRS[["id1", "image1", "id2", "image2", "score"]],
            ["--images", "people.csv"],
            plain,
        ),
        "bare": (PAIRS[["label", "site1", "site2", "score"]], [], {}),
        "excel": (
            PAIRS.rename(columns=str.upper),
            [],
            {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"},
        ),
    }[layout]
    said, groups = audit(table, "--threshold", 2100, "--methods", "baseline", *arguments, **saving)
    assert counts(groups) == counted(PAIRS, 2100)
    assert ("too narrow" in said) == (layout == "bare")


def test_with_one_fold_it_only_measures(audit):
    audit(PAIRS.assign(fold=1), page=True)
    summary = pd.read_csv("out/summary.csv").dropna(subset="mean")
    assert summary.set_index(["method", "metric"])["mean"]["baseline", "auroc"] == pytest.approx(
        100 * roc_auc_score(PAIRS.label, PAIRS.score)
    )
    assert set(summary.metric) == {"auroc", "tpr@0.001", "tpr@0.01"}
    assert has_warning("nothing is calibrated")


def test_raw_measures_use_the_pairs_that_made_folds_lose(audit):
    ring = (
        PAIRS.query("label == 0")
        .head(120)
        .assign(id1=[f"p{n}" for n in range(120)], id2=[f"p{(n + 1) % 120}" for n in range(120)])
    )
    pairs = pd.concat([PAIRS, ring]).drop(columns=["fold", "image1", "image2"])
    _, groups = audit(pairs, "--threshold", 2100, "--methods", "oracle")
    assert counts(groups) == counted(pairs.reset_index(), 2100)
    lost = len(pairs) - len(
        pd.read_parquet("out/predictions.parquet").query("method == 'baseline'")
    )
    assert has_warning(f"{lost:,} of {len(pairs):,} pairs span two of the folds")


@pytest.mark.parametrize(("limit", "status"), [(0.5, 0), (0.002, 1), (None, 3)])
def test_the_release_checks_exit_status(audit, limit, status):
    impostors, false_matches, *_ = counted(PAIRS, 2100)[2]
    limit = limit or 1.2 * false_matches / impostors
    audit(PAIRS, "--methods=baseline", "--threshold=2100", "--max-fmr", limit, status=status)
    assert pd.read_csv("out/checks.csv").more_data.notna().any() == (status == 3)


def test_attributes_intersect_and_hostile_names_stay_text(audit):
    pairs = PAIRS.assign(light=np.where(PAIRS.index % 2, "<script>$x^$", "=dim"))
    options = "--attributes=light+site", "--methods=baseline", "--threshold=2100"
    _, groups = audit(pairs, *options, page=True)
    assert counts(groups) == [
        row for _, part in pairs.groupby("light") for row in counted(part, 2100)
    ]
    assert "'=dim+a" in set(groups.group)
    assert "<script>" not in Path("out/report.html").read_text()


def test_the_conformance_case_through_the_command(audit):
    options = "--clusters-from=cluster", "--protocol=reproduction"
    audit(CONFORMANCE / "pairs.csv", "--images", CONFORMANCE / "images.csv", *options)
    expected = pd.read_csv(CONFORMANCE / "expected_metrics.csv", index_col=[0, 1])[["mean", "sd"]]
    found = pd.read_csv("out/summary.csv").set_index(["method", "metric"])
    np.testing.assert_allclose(
        found.loc[expected.index, ["mean", "sd"]], expected, rtol=0, atol=1e-4
    )


def test_with_embeddings_it_runs_every_quick_method(audit, tmp_path):
    write_synthetic(tmp_path)
    pd.read_parquet("vectors.parquet")[2:].to_parquet("vectors.parquet")
    files = "pairs.csv", "--images", "images.csv", "--embeddings", "vectors.parquet"
    audit(*files)
    assert set(pd.read_csv("out/summary.csv").method) == {"baseline", "auto"}
    _, groups = audit(*files, "--methods=all")
    quick = "baseline fsn faircal faircal-gmm erase auto oracle gst asnorm cohortcal"
    assert set(pd.read_csv("out/summary.csv").method) == set(quick.split())
    assert list(groups.query("operating_point == 'fmr@0.01'").failures_to_acquire) == [2, 2, 0, 0]


def test_what_the_reader_leaves_out_of_the_embeddings_is_reported(audit, tmp_path):
    write_synthetic(tmp_path)
    table = pd.DataFrame(VECTORS, pd.Index(IMAGES.image, name="image")).add_prefix("e")
    Path("vectors.csv").write_text(table.to_csv() + "\nExported on Monday\n")
    audit("pairs.csv", "--images=images.csv", "--embeddings=vectors.csv", "--methods=baseline")
    assert has_warning("Exported on Monday")


@needs_shared
def test_bfws_datatable_as_it_is(audit):
    audit(SHARED / "data/bfw/datatable-sample.csv", "--methods", "baseline", "--attributes", "e")
    assert pd.read_csv("out/pooled.csv").set_index("model").auroc.round(4).to_dict() == {
        "vgg16": 0.9210,
        "resnet50": 0.9850,
        "senet50": 0.9862,
    }


def test_a_researchers_own_method_and_network_on_drawn_pairs(tmp_path):
    for name in ("my_method.py", "my_network.py"):
        shutil.copy(REPOSITORY / "examples" / name, tmp_path)
    torch.save(
        {
            "layers.0.weight": torch.randn(4, 3, 8, 8, generator=torch.manual_seed(0)),
            "layers.0.bias": torch.zeros(4),
        },
        tmp_path / "w.pt",
    )
    own = "my_method:CentreDamping"
    config = {
        "shards": 1,
        "datasets": {
            "mine": {
                "format": "table",
                "drawn": {"people": 40, "images": 2},
                "attributes": ["race"],
            }
        },
        "models": {
            "net": {
                "kind": "my_network:Network",
                "weights": "w.pt",
                "arguments": {"width": 4},
                "mean": 127.5,
            }
        },
        "studies": {
            "mine": {
                "runs": {"mine": ["net"]},
                "methods": ["faircal", own],
                "compare_with": "faircal",
                "clusters": 2,
            }
        },
    }
    write_config(tmp_path, config)
    build(tmp_path)
    assert own in set(
        pd.read_csv(tmp_path / "results/mine/gains.csv").query("against == 'faircal'").method
    )
    pairs = pd.read_csv(tmp_path / "results/pairs/mine.csv")
    assert (len(pairs), pairs.label.sum()) == (5 * 16 * 15 // 2, 40)
    assert pairs.melt("fold", ["id1", "id2"]).groupby("value").fold.nunique().max() == 1
    for name, rerun in (("my_method.py", [0, 1]), ("my_network.py", [1, 1])):
        with (tmp_path / name).open("a") as file:
            file.write("\nEDITED = True\n")
        jobs = pending(tmp_path)
        assert [jobs["embed"], jobs["calibrate"]] == rerun
