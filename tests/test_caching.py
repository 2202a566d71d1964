"""What reruns, and what does not, in the real workflow."""

import shutil

import pandas as pd
import pytest
import torch
import yaml

from faceparity.datasets.drawn.crowd import Crowd
from faceparity.datasets.drawn.layouts import write_lfw
from faceparity.models.export import to_onnx
from faceparity.networks.backbones import small
from helpers import faceparity, pending, write_config, write_synthetic

IMAGE_STAGES = {"list_pictures", "detect", "embed"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    write_lfw(Crowd(40, 3, [1] * 4, [0]), folder / "my photos")
    first, second, *_ = sorted((folder / "my photos").rglob("*.jpg"))
    first.write_bytes(b"not a picture")
    second.unlink()
    pd.DataFrame({"identity": [f"m.0_{n}" for n in range(40)], "site": list("ab") * 20}).to_csv(
        folder / "my photos/people.csv", index=False
    )
    torch.manual_seed(0)
    (folder / "net.onnx").write_bytes(to_onnx(small(8), (3, 112, 112)))
    config = {
        "shards": 1,
        "datasets": {"mine": {"format": "lfw", "root": "my photos", "people": "people.csv"}},
        "models": {"net": {"kind": "onnx", "weights": "net.onnx"}},
        "studies": {
            "mine": {"runs": {"mine": ["net"]}, "methods": ["baseline", "faircal"], "clusters": 3}
        },
    }
    write_config(folder, config)
    faceparity(folder, "run")
    return folder


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "copy", ignore=shutil.ignore_patterns(".snakemake"))


def change(folder, study=None, **top):
    config = yaml.safe_load((folder / "config.yaml").read_text()) | top
    config["studies"]["mine"] |= study or {}
    write_config(folder, config)


def edit(checkout, module, addition="\nEDITED = True\n"):
    with (checkout / "workflow/faceparity" / module).open("a") as file:
        file.write(addition)


def summary(folder, study="mine"):
    return (folder / "results" / study / "summary.csv").read_text()


def test_a_second_run_has_nothing_to_do_even_without_snakemakes_records(folder):
    assert "Nothing to be done" in faceparity(folder, "run")


def test_lost_images_are_recorded_with_their_reasons(built):
    losses = (
        pd.read_csv(built / "results/mine/losses.csv")
        .query("attribute.isna()")
        .dropna(subset="reason")
    )
    assert dict(zip(losses.reason, losses.images, strict=True)) == {
        "missing file": 1,
        "unreadable file": 1,
    }
    assert (
        "Device: cpu" in next((built / "results/logs/embed").iterdir()).read_text()
        or torch.cuda.is_available()
    )


def test_changing_k_reruns_clustering_onwards_and_going_back_restores_the_files(folder):
    before = summary(folder)
    change(folder, {"clusters": 2})
    jobs = pending(folder)
    assert [jobs[rule] for rule in ("cluster", "calibrate", "evaluate", "summarise", "mine")] == [
        1
    ] * 5
    assert not jobs.keys() & {*IMAGE_STAGES, "score"}
    faceparity(folder, "run")
    assert summary(folder) != before
    change(folder, {"clusters": 3})
    assert pending(folder).keys() == {"mine", "all"}
    faceparity(folder, "run")
    assert summary(folder) == before

    removed = faceparity(folder, "prune")
    assert removed.count("cache/cluster/") == 1
    assert "cache/embed" not in removed
    assert not pending(folder)


def test_editing_the_metrics_reruns_no_embedding(folder, checkout):
    edit(checkout, "metrics/calibration_error.py")
    jobs = pending(folder, home=checkout)
    assert jobs["evaluate"] == 2
    assert not jobs.keys() & {*IMAGE_STAGES, "cluster", "calibrate"}


def test_comments_and_docstrings_rerun_nothing(folder, checkout):
    edit(checkout, "faces/align.py", '\n\n# A remark.\n"""More words."""\n')
    assert not pending(folder, home=checkout)


def test_editing_the_aligner_reruns_embedding_unless_it_is_kept(folder, checkout):
    edit(checkout, "faces/align.py")
    assert pending(folder, home=checkout)["embed"] == 1
    said = faceparity(folder, "run", "--dry-run", home=checkout)
    assert "embed is out of date (mine-net-0): its code or code upstream changed" in said
    change(folder, keep=["embed"])
    assert not pending(folder, home=checkout).keys() & IMAGE_STAGES
    faceparity(folder, "run", home=checkout)
    assert "by the `keep` setting: embed" in (folder / "results/mine/report.html").read_text()


def test_replacing_an_image_reruns_embedding_but_new_attributes_do_not(folder):
    people = folder / "my photos/people.csv"
    people.write_text(people.read_text().replace(",b", ",c"))
    jobs = pending(folder)
    assert jobs["evaluate"] == 2
    assert not jobs.keys() & IMAGE_STAGES
    shutil.copyfile(*sorted((folder / "my photos").rglob("*.jpg"))[-2:])
    assert pending(folder).keys() >= IMAGE_STAGES


@pytest.mark.parametrize("rule", ["detect", "embed", "score", "cluster", "calibrate", "evaluate"])
def test_any_stage_can_be_forced(folder, rule):
    jobs = pending(folder, "-R", rule)
    assert jobs[rule] >= 1
    assert jobs["mine"] == 1
    assert "read_dataset" not in jobs


def test_shards_and_cores_do_not_change_the_numbers(folder):
    before = pd.read_parquet(folder / "results/mine/predictions.parquet")
    for arguments in (["--cores", "10", "-R", "detect"], ["--config", "shards=3"]):
        faceparity(folder, "run", *arguments)
        after = pd.read_parquet(folder / "results/mine/predictions.parquet")
        pd.testing.assert_frame_equal(before, after, check_exact=True)


def test_protocols_side_by_side_give_what_each_gives_alone(tmp_path):
    config = write_synthetic(tmp_path)
    study = config["studies"].pop("mine") | {"methods": ["faircal", "oracle"]}
    alone = {"paper": study | {"protocol": "reproduction"}, "sound": study}
    both = study | {"protocol": ["strict", "reproduction"], "seeds": 2}
    write_config(tmp_path, config | {"studies": alone | {"both": both}})
    faceparity(tmp_path, "run")
    write_config(tmp_path, config | {"studies": {"paper": alone["paper"]}, "results": "apart"})
    faceparity(tmp_path, "run")
    assert summary(tmp_path, "paper") == (tmp_path / "apart/paper/summary.csv").read_text()
    assert summary(tmp_path, "both") == summary(tmp_path, "sound") != summary(tmp_path, "paper")

    compared = pd.read_csv(tmp_path / "results/both/protocols.csv").query(
        "protocol == 'reproduction'"
    )
    assert (
        compared["mean"].tolist()
        == pd.read_csv(tmp_path / "apart/paper/summary.csv")["mean"].tolist()
    )

    write_config(tmp_path, config | {"studies": {"next": study}, "seed": 1})
    faceparity(tmp_path, "run")
    row = "method == 'faircal' and metric == 'auroc'"
    seeds = pd.concat(
        pd.read_csv(tmp_path / f"results/{n}/summary.csv").query(row) for n in ("sound", "next")
    )
    spread = pd.read_csv(tmp_path / "results/both/seeds.csv").query(row)
    expected = [seeds["mean"].mean(), seeds.sd.mean(), seeds["mean"].std(), 2]
    assert spread[["mean", "sd_folds", "sd_seeds", "seeds"]].iloc[0].tolist() == pytest.approx(
        expected
    )
    assert expected[2] > 0


@pytest.mark.parametrize(
    ("study", "target", "message"),
    [
        ({"clusters": 5000}, "mine", "5000 clusters are more than the 480 calibration images"),
        ({"clustering": "pycave"}, "mine", "add `--sdm conda`"),
        ({"cluster": 2}, "mine", "Did you mean 'clusters'?"),
        ({"runs": {"mine": ["vendr"]}}, "mine", "Did you mean 'vendor'?"),
        ({}, "faircal", "There is no rfw in data/rfw"),
    ],
)
def test_a_mistake_ends_on_one_message_and_status_2(tmp_path, study, target, message):
    write_config(tmp_path, write_synthetic(tmp_path))
    change(tmp_path, study)
    output = faceparity(tmp_path, "run", target, status=2)
    assert message in output.strip().splitlines()[-1]
    assert "Traceback" not in output
