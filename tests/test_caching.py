"""What reruns, and what does not, in the real workflow."""

import os
import shutil
from importlib import metadata

import pandas as pd
import pytest
import torch

from faceparity.data.drawn import Crowd, write_lfw
from faceparity.debface.networks import small
from faceparity.faces.torch_models import to_onnx
from helpers import change_config, edit_code, faceparity, pending, write_config, write_synthetic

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
    change_config(folder, studies={"mine": study or {}}, **top)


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
        "Device: cpu" in next((built / "results/logs/embed").rglob("*.log")).read_text()
        or torch.cuda.is_available()
    )


def test_changing_k_reruns_clustering_onwards_and_going_back_restores_the_files(folder):
    before = summary(folder)
    change(folder, {"clusters": 2})
    jobs = pending(folder)
    assert [
        jobs[rule] for rule in ("cluster", "calibrate", "evaluate", "summarise", "write_page")
    ] == [1] * 5
    assert not jobs.keys() & {*IMAGE_STAGES, "score"}
    faceparity(folder, "run")
    assert summary(folder) != before
    change(folder, {"clusters": 3})
    assert not pending(folder).keys() & {"cluster", "calibrate", "evaluate"}
    faceparity(folder, "run")
    assert summary(folder) == before

    removed = faceparity(folder, "prune")
    assert removed.count("/clusters/") == 1
    assert "/embeddings/" not in removed
    assert not pending(folder)


def test_editing_the_metrics_reruns_no_embedding(folder, checkout):
    edit_code(checkout, "metrics/calibration_error.py")
    jobs = pending(folder, home=checkout)
    assert jobs["evaluate"] == 2
    assert not jobs.keys() & {*IMAGE_STAGES, "cluster", "calibrate"}


def test_comments_and_docstrings_rerun_nothing(folder, checkout):
    edit_code(checkout, "faces/align.py", new='\n\n# A remark.\n"""More words."""\n')
    assert not pending(folder, home=checkout)


def test_editing_the_aligner_reruns_embedding_unless_it_is_kept(folder, checkout):
    edit_code(checkout, "faces/align.py")
    assert pending(folder, home=checkout)["embed"] == 1
    said = faceparity(folder, "run", "--dry-run", home=checkout)
    assert (
        "embed is out of date (mine/net/landmarks-centre-rgb): its code or code upstream changed"
        in said
    )
    change(folder, keep=["embed"])
    assert not pending(folder, home=checkout).keys() & IMAGE_STAGES
    faceparity(folder, "run", home=checkout)
    assert (
        "by the `keep` setting: detect, embed" in (folder / "results/mine/report.html").read_text()
    )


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
    assert jobs["write_page"] == 1
    assert "read_dataset" not in jobs


def test_shards_and_cores_do_not_change_the_numbers(folder):
    before = pd.read_parquet(folder / "results/mine/predictions.parquet")
    for arguments in (["--cores", "10", "-R", "detect"], ["--config", "shards=3"]):
        faceparity(folder, "run", *arguments)
        after = pd.read_parquet(folder / "results/mine/predictions.parquet")
        pd.testing.assert_frame_equal(before, after, check_exact=True)


def test_what_changes_no_number_reruns_nothing_under_snakemakes_own_triggers(built, tmp_path):
    folder = shutil.copytree(built, tmp_path / "with its records")
    (folder / "my photos/NOTES.txt").write_text("Taken in May.")
    shutil.copy(next((folder / "my photos").rglob("*_0002.jpg")), folder / "my photos/cover.jpg")
    for name in ("net.onnx", "my photos/pairs.txt", "my photos/people.csv"):
        (folder / name).touch()
    assert not pending(folder)
    (folder / "link").symlink_to("my photos")
    for root in (folder / "my photos", "./link/"):
        change_config(
            folder,
            datasets={"mine": {"root": str(root)}},
            models={"net": {"weights": str(folder / "net.onnx")}},
        )
        assert pending(folder).keys() <= {"write_page"}  # which shows the config


def test_a_data_set_that_has_moved_keeps_its_faces_for_a_new_model(folder):
    before = summary(folder)
    (folder / "my photos").rename(folder / "elsewhere")
    change_config(folder, datasets={"mine": {"root": "elsewhere"}})
    assert not pending(folder).keys() & IMAGE_STAGES
    faceparity(folder, "run", "-R", "embed")
    assert summary(folder) == before


def test_an_image_that_was_missing_is_noticed_when_it_comes(folder):
    first, *_, last = sorted((folder / "my photos").rglob("*.jpg"))
    shutil.copy(last, first.with_name(first.name.replace("0001.jpg", "0002.png")))
    assert pending(folder).keys() >= IMAGE_STAGES


@pytest.mark.parametrize(
    ("name", "old", "new", "rule"),
    [("my photos/people.csv", b",b", b",c", "score"), ("net.onnx", b"data", b"date", "embed")],
)
def test_an_edit_that_keeps_the_size_and_time_is_noticed(folder, name, old, new, rule):
    status = (folder / name).stat()
    (folder / name).write_bytes((folder / name).read_bytes().replace(old, new))
    os.utime(folder / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert pending(folder, "--rerun-triggers", "mtime")[rule] == 1


def test_a_result_from_the_future_does_not_hide_a_change(folder):
    (scores,) = folder.glob("results/cache/studies/**/scores.parquet")
    for path in scores.parent.glob("*.parquet"):
        os.utime(path, (2**32, 2**32))
    change(folder, max_lost_share=0.3)
    assert pending(folder, "--rerun-triggers", "mtime")["score"] == 1


@pytest.mark.parametrize(("version", "reruns"), [("99.0.0", 1), (None, 0)])
def test_a_new_minor_version_of_a_library_reruns_what_uses_it(folder, checkout, version, reruns):
    version = version or ".".join([*metadata.version("faiss-cpu").split(".")[:2], "99"])
    (info := checkout / f"workflow/faiss_cpu-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: faiss-cpu\nVersion: {version}\n")
    jobs = pending(folder, home=checkout)
    assert (jobs["cluster"], jobs["embed"]) == (reruns, 0)


def test_rewording_messages_reruns_nothing(folder, checkout):
    for module, old in (
        ("models/embedder.py", "Check its weights"),
        ("datasets/locate.py", "None of the images"),
        ("datasets/user_tables.py", "Keep one row for it"),
        ("datasets/user_tables.py", "is not a label"),
        ("stages/detect.py", "Device: "),
        ("errors.py", "The disk is full"),
    ):
        edit_code(checkout, module, old, "Other words")
    assert not pending(folder, home=checkout)


def test_prune_spares_what_either_config_uses(folder):
    (folder / "other.yaml").write_text("studies: {mine: {clusters: 2}}")
    faceparity(folder, "run", "--configfile", "other.yaml")
    assert "\n0 unused" in "\n" + faceparity(folder, "prune", "--configfile", "other.yaml")
    (folder / "other.yaml").write_text("studies: {mine: null}")
    removed = faceparity(folder, "prune", "--configfile", "other.yaml")
    assert "kmeans-2-" in removed
    assert not pending(folder).keys() & {*IMAGE_STAGES, "score", "cluster", "calibrate"}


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
def test_bad_input_ends_on_one_message_and_status_2(tmp_path, study, target, message):
    write_config(tmp_path, write_synthetic(tmp_path))
    change(tmp_path, study)
    output = faceparity(tmp_path, "run", target, status=2)
    assert message in output.strip().splitlines()[-1]
    assert "Traceback" not in output
