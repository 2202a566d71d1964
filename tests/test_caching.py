"""What reruns, and what does not, in the real workflow."""

import json
import os
import random
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from inspect import CO_OPTIMIZED

import pandas as pd
import pytest
import torch

from faceparity import audit
from faceparity.data.drawn import Crowd, write_lfw
from faceparity.debface.networks import small
from faceparity.faces.torch_models import to_onnx
from faceparity.jobs import runner, stages
from faceparity.jobs.runner import read_job
from faceparity.jobs.stages import LIBRARY
from helpers import (
    build,
    change_config,
    dry_run,
    edit_code,
    faceparity,
    pending,
    prune_here,
    run_here,
    write_config,
    write_synthetic,
)

SHORT = {"episodes": 1, "identity_epochs": 1, "discriminator_epochs": 1, "episode_epochs": 1}
CHEAP = {"calibrate", "report", "tables.mine"}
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
            "mine": {
                "runs": {"mine": ["net"]},
                "methods": ["baseline", "faircal", "agenda"],
                "clusters": 3,
                "method_settings": {"agenda": SHORT},
            }
        },
    }
    write_config(folder, config)
    build(folder)
    return folder


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "copy", ignore=shutil.ignore_patterns(".snakemake"))


def change(folder, study=None, **top):
    change_config(folder, studies={"mine": study or {}}, **top)


def summary(folder, study="mine"):
    return (folder / "results" / study / "summary.csv").read_text()


def test_a_second_run_has_nothing_to_do_even_without_snakemakes_records(folder):
    assert not pending(folder)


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


def test_changing_k_reruns_clustering_onwards_and_prune_spares_what_either_config_uses(folder):
    before = summary(folder)
    (folder / "other.yaml").write_text("studies: {mine: {clusters: 2}}")
    assert pending(folder, "--configfile", "other.yaml").keys() == {"cluster", *CHEAP}
    build(folder, "--configfile", "other.yaml")
    assert summary(folder) != before
    assert pending(folder).keys() == CHEAP

    clusters = folder / "results/cache/studies/mine/mine/net/strict/clusters"
    prune_here(folder, "--configfile", "other.yaml")
    assert len(list(clusters.glob("kmeans-*"))) == 2
    faceparity(folder, "prune")
    assert {path.name.strip(".")[:8] for path in clusters.iterdir()} == {"kmeans-3"}
    assert pending(folder).keys() == CHEAP


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        ("metrics/roc.py", CHEAP),
        ("report/rendering.py", CHEAP - {"calibrate"}),
        ("calibration/learned.py", {"learn", *CHEAP}),
        ("calibration/clustering.py", {"cluster", *CHEAP}),
        ("cli/commands.py", set()),
    ],
)
def test_an_edit_plans_only_the_jobs_that_list_its_file(folder, checkout, module, expected):
    edit_code(checkout, module, new="\n\ndef unused() -> None:\n    pass\n")
    assert pending(folder, home=checkout).keys() == expected


@pytest.mark.parametrize(
    ("edit", "stage", "cause"),
    [
        (lambda f, home: edit_code(home, "calibration/learned.py"), "learn", "learned.py"),
        (lambda f, home: edit_code(home, "auditing/scoring.py"), "learn", "scoring.py"),
        (lambda f, home: change(f, models={"net": {"std": 2}}), "embed", "`std`"),
        (lambda f, home: change(f, models={"net": {"std": 2}}), "learn", "`std`"),
        (lambda f, home: change(f, max_lost_share=0.3), "learn", "`max_lost_share`"),
        (lambda f, home: change(f, shards=2), "detect", "`shards`"),
    ],
)
def test_a_run_names_what_makes_it_repeat_a_costly_job(folder, checkout, edit, stage, cause):
    edit(folder, checkout)
    lines = dry_run(folder, home=checkout).splitlines()
    (line,) = (line for line in lines if line.startswith(f"{stage} is out of date"))
    assert cause in line


def test_costly_jobs_find_their_work_done_after_an_edit_that_changes_no_number(folder, checkout):
    costly = [
        path
        for pattern in ("faces/0.parquet", "landmarks*/0.parquet", "kmeans-*", "agenda/*/pre*")
        for path in (folder / "results/cache").rglob(pattern)
    ]
    spares = [path.with_name(f".{path.name}.spare") for path in costly]
    files = [spare.stat().st_ino for spare in spares]
    before = summary(folder)
    edit_code(checkout, "data/reading.py")
    assert pending(folder, home=checkout).keys() >= {"detect", "embed", "cluster", "learn"}
    build(folder, home=checkout)
    assert len(files) == 4
    assert [path.stat().st_ino for path in costly] == files
    assert summary(folder) == before
    assert not pending(folder, home=checkout)


def shuffle_times(folder, seed):
    chance = random.Random(seed)
    for path in sorted((folder / "results").rglob("*")):
        os.utime(path, (when := chance.uniform(1e9, 2e9), when))


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_file_times_reruns_nothing(folder, seed):
    shuffle_times(folder, seed)
    assert not pending(folder)


def test_a_copied_folder_gives_no_stale_pass(tmp_path):
    config = write_synthetic(tmp_path)
    limits = {"methods": ["baseline"], "threshold": 0.5, "max_fmr": 0.9, "enforce": True}
    config["studies"]["mine"] |= limits
    write_config(tmp_path, config)
    build(tmp_path)
    outcome = tmp_path / "results/mine/audit.json"
    assert json.loads(outcome.read_text())["outcome"] == "pass"

    # Only the impostors that it accepts stay. The new table is read, and nothing more.
    pairs = pd.read_csv(tmp_path / "pairs.csv")
    scores = pd.read_parquet(tmp_path / "results/mine/predictions.parquet").set_index("row").score
    pairs[(pairs.label == 1) | (scores.sort_index() > 0.5)].to_csv(
        tmp_path / "pairs.csv", index=False
    )
    build(tmp_path, "--until", "read_dataset")
    shutil.rmtree(tmp_path / ".snakemake")
    for path in (tmp_path / "results").rglob("*"):
        os.utime(path, (1e9, 1e9))
    run_here(tmp_path, status=1)
    assert json.loads(outcome.read_text())["outcome"] == "fail"


def test_the_command_that_a_dry_run_prints_runs_without_snakemake(folder):
    (shard,) = folder.glob("results/cache/mine/embeddings/net/*/0.parquet")
    expected = pd.read_parquet(shard)
    shutil.rmtree(shard.parent)
    lines = dry_run(folder, shard.relative_to(folder), "-p").splitlines()
    (command,) = (
        line.removeprefix("Shell command: ") for line in lines if "faceparity job" in line
    )
    *program, _, description = shlex.split(command)
    subprocess.run(program, input=description, text=True, cwd=folder, check=True)
    pd.testing.assert_frame_equal(pd.read_parquet(shard), expected)
    assert not pending(folder)


def test_comments_and_docstrings_rerun_nothing(folder, checkout):
    edit_code(checkout, "faces/images.py", new='\n\n# A remark.\n"""More words."""\n')
    assert not pending(folder, home=checkout)


@pytest.mark.parametrize("keep", [["embed"], ["label", "take_faces", "plot"]])
def test_editing_the_aligner_reruns_embedding_unless_it_is_kept(folder, checkout, keep):
    edit_code(checkout, "faces/images.py")
    assert pending(folder, home=checkout)["embed"] == 1
    change(folder, keep=keep)
    assert not pending(folder, home=checkout).keys() & IMAGE_STAGES


def test_replacing_an_image_reruns_embedding_but_new_attributes_do_not(folder):
    people = folder / "my photos/people.csv"
    people.write_text(people.read_text().replace(",b", ",c"))
    jobs = pending(folder)
    assert jobs["score"] == 1
    assert not jobs.keys() & IMAGE_STAGES
    shutil.copyfile(*sorted((folder / "my photos").rglob("*.jpg"))[-2:])
    assert pending(folder).keys() >= IMAGE_STAGES


@pytest.mark.parametrize("rule", ["detect", "embed", "score", "cluster", "learn", "calibrate"])
def test_any_stage_can_be_forced(folder, rule):
    jobs = pending(folder, "-R", rule)
    assert jobs[rule] >= 1
    assert jobs["report"] == 1
    assert "read_dataset" not in jobs


def test_shards_cores_and_the_datas_place_do_not_change_the_numbers(folder):
    before = pd.read_parquet(folder / "results/mine/predictions.parquet")
    (folder / "my photos").rename(folder / "elsewhere")
    change_config(folder, datasets={"mine": {"root": "elsewhere"}})
    assert not pending(folder).keys() & IMAGE_STAGES
    faces = folder / "results/cache/mine/faces"
    spare = (faces / ".0.parquet.spare").stat().st_ino
    build(folder, "embeddings", "--cores", "10", "-R", "detect")
    assert (faces / "0.parquet").stat().st_ino != spare
    assert not pending(folder).keys() & {"embed", "score"}  # so they are the same to the last bit

    build(folder, "--config", "shards=2", "--cores", "10")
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
        assert pending(folder).keys() <= {"report", "tables.mine"}  # which shows the config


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
def test_a_new_minor_version_of_a_library_reruns_what_uses_it(folder, monkeypatch, version, reruns):
    version = version or ".".join([*metadata.version("faiss-cpu").split(".")[:2], "99"])
    (info := folder / f"packages/faiss_cpu-{version}.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: faiss-cpu\nVersion: {version}\n")
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setattr(stages, "_minor_version", stages._minor_version.__wrapped__)
    jobs = pending(folder)
    assert (jobs["cluster"], jobs["embed"]) == (reruns, 0)


def test_protocols_side_by_side_give_what_each_gives_alone(tmp_path):
    config = write_synthetic(tmp_path)
    study = config["studies"].pop("mine") | {"methods": ["faircal", "oracle"]}
    both = study | {"protocol": ["strict", "reproduction"], "seeds": 2}
    write_config(tmp_path, config | {"studies": {"both": both}})
    build(tmp_path)

    def alone(**options):
        files = {"images": tmp_path / "images.csv", "embeddings": tmp_path / "vectors.parquet"}
        result = audit(
            tmp_path / "pairs.csv", **files, methods=study["methods"], clusters=4, **options
        )
        return result.summary.query("method != 'baseline'")

    protocols = pd.read_csv(tmp_path / "results/both/protocols.csv", dtype={"mean": object})
    protocols["mean"] = protocols["mean"].map(float)  # pandas' own parser can miss the last bit
    strict, reproduction = alone(), alone(protocol="reproduction")
    assert strict["mean"].tolist() != reproduction["mean"].tolist()
    for name, expected in (("strict", strict), ("reproduction", reproduction)):
        assert protocols["mean"][protocols.protocol == name].tolist() == expected["mean"].tolist()
    assert len(pd.read_csv(tmp_path / "results/both/summary.csv")) == len(strict)

    row = "method == 'faircal' and metric == 'auroc'"
    seeds = pd.concat([strict.query(row), alone(seed=1).query(row)])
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
    if "clusters" in study:  # which only a job can find
        build(tmp_path, "--until", "score", "write_pairs")
        output = faceparity(tmp_path, "run", target, status=2)
    else:
        output = dry_run(tmp_path, target, status=2)
    assert message in output.strip().splitlines()[-1]
    assert "Traceback" not in output
    assert '"settings"' not in output


PLUMBING = ("errors.py", "files.py", "storage.py", "runtime.py", "config/", "jobs/r", "jobs/stages")
"""What moves bytes and names, and decides no number."""
ONLY_READS = ("data/dataset.py", "data/embeddings.py", "data/image_files.py")
ONLY_REFUSES = {"score": ("metrics/roc.py",)}


@pytest.mark.parametrize("stage", ["detect", "embed", "score", "cluster", "learn"])
def test_a_costly_stage_lists_all_the_code_that_it_runs(folder, monkeypatch, stage):
    lines = dry_run(folder, "-p", "-R", stage, "--until", stage).splitlines()
    (command,) = (line for line in lines if f'{{"stage":"{stage}"' in line)
    job, ran = read_job(shlex.split(command)[-1]), set()

    def note(frame, event, _):
        code = frame.f_code
        # Not what an import runs: a module, a class's body, or a comprehension in one.
        is_function = code.co_flags & CO_OPTIMIZED and not code.co_name.startswith("<")
        if event == "call" and is_function and code.co_filename.startswith(str(LIBRARY)):
            ran.add(code.co_filename.removeprefix(f"{LIBRARY}/"))

    monkeypatch.chdir(folder)
    runner._call(job)  # so that its imports are done
    sys.setprofile(note)
    try:
        runner._call(job)
    finally:
        sys.setprofile(None)
    assert len(ran & job.code.keys()) >= 2
    harmless = PLUMBING + ONLY_READS + ONLY_REFUSES.get(stage, ())
    assert {name for name in ran if not name.startswith(harmless)} <= job.code.keys()
