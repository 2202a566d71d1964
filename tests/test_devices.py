"""Sharing GPUs and cores. The GPUs and their memory errors are stand-ins."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from ctypes.util import find_library
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml

from faceparity.errors import FaceparityError
from faceparity.faces import devices
from faceparity.faces.devices import Inference, choose_device
from faceparity.faces.mtcnn import Detector
from faceparity.jobs.project import Project
from faceparity.jobs.stages import STAGES
from helpers import REPOSITORY, dry_run, write_config
from test_embedders import CROPS, no_gpu, onnx_model
from test_faces import face

CPU = torch.device("cpu")


@pytest.fixture
def three_gpus(monkeypatch, tmp_path):
    current = [0]
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(devices, "SECONDS_BETWEEN_TRIES", 0.01)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    for name, stand_in in {
        "is_available": lambda: True,
        "device_count": lambda: 3,
        "get_device_properties": lambda number: SimpleNamespace(uuid="abc"[number]),
        "set_device": current.append,
        "current_device": lambda: current[-1],
        "empty_cache": lambda: None,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)


def test_jobs_take_different_gpus_and_the_next_waits_for_one(three_gpus, monkeypatch):
    taken, waiting = [], threading.Event()
    monkeypatch.setattr(devices.log, "log", lambda *_: waiting.set())

    def last():
        with devices.own_gpus(1):
            taken.append(choose_device("auto").index)

    with devices.own_gpus(1), devices.own_gpus(1):
        taken.append(choose_device("auto").index)
        with devices.own_gpus(1):
            taken.append(choose_device("auto").index)
            (thread := threading.Thread(target=last)).start()
            assert waiting.wait(60)
            assert taken == [1, 2]
        thread.join()
    assert taken == [1, 2, 2]


def test_a_training_shows_its_processes_only_its_own_gpus(three_gpus):
    with devices.own_gpus(1), devices.own_gpus(2):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "5,7"
    with pytest.raises(FaceparityError, match="there are 3 GPUs"), devices.own_gpus(4):
        pass


@no_gpu
@pytest.mark.skipif(bool(find_library("cuda")), reason="this machine has the driver")
@pytest.mark.parametrize("has_driver", [False, True])
def test_an_onnx_job_asks_torch_for_a_gpu_only_where_there_is_a_driver(tmp_path, has_driver):
    onnx_model(tmp_path)
    if has_driver:  # any library will do, as it only has to load
        shutil.copy(yaml._yaml.__file__, tmp_path / "libcuda.so.1")
    script = (
        "import sys, pathlib; from faceparity.jobs import face_jobs, runner\n"
        "from faceparity.faces.embedders import open_session\n"
        "job = runner.Job('embed', untracked={'device': 'auto'})\n"
        "with runner._gpus(job): print('torch' in sys.modules)\n"
        "open_session(pathlib.Path('net.onnx').read_bytes(), 'auto'); print('torch' in sys.modules)"
    )
    variables = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=variables)
    assert said.decode().split() == [str(has_driver)] * 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_job_frees_its_gpu(tmp_path):
    processes = multiprocessing.get_context("fork")
    has_gpu = processes.Event()

    def hold():
        with devices.take_gpus("ab", 1, tmp_path):
            has_gpu.set()
            signal.pause()

    job = processes.Process(target=hold, daemon=True)
    job.start()
    assert has_gpu.wait(60)
    with ExitStack() as held:
        assert held.enter_context(devices.take_gpus("ab", 1, tmp_path)) == [1]
        job.kill()
        assert held.enter_context(devices.take_gpus("ab", 1, tmp_path)) == [0]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
@pytest.mark.parametrize("older_mode", [None, 0o644])
def test_two_users_share_the_gpus(older_mode):
    @contextmanager
    def as_user(uid):
        os.seteuid(uid)
        umask = os.umask(0o077)
        try:
            yield
        finally:
            os.umask(umask)
            os.seteuid(0)

    # Not tmp_path, which only its owner can enter.
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as name,
        ExitStack() as first,
        ExitStack() as second,
    ):
        (folder := Path(name)).chmod(0o1777)
        with as_user(60001):
            assert first.enter_context(devices.take_gpus("ab", 1, folder)) == [0]
            if older_mode:
                (folder / "faceparity-gpu-a.lock").chmod(older_mode)
        with as_user(60002):
            assert second.enter_context(devices.take_gpus("ab", 1, folder)) == [1]
            first.close()
            assert second.enter_context(devices.take_gpus("ab", 1, folder)) == [0]


def test_torch_batches_shrink_for_good():
    sizes = []

    def doubled(batch):
        sizes.append(len(batch))
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return 2 * batch

    inference = Inference(CPU)
    for _ in range(2):
        assert inference.run(doubled, torch.arange(8), 64).tolist() == list(range(0, 16, 2))
    assert sizes == [8, 4] + [2] * 8


def test_onnx_batches_shrink(tmp_path):
    model = onnx_model(tmp_path, ("n", 3, 8, 8))
    expected, session = model.embed(CROPS), model._session

    def run(outputs, feed):
        if len(feed["data"]) > 2:
            raise RuntimeError("Failed to allocate memory for requested buffer of size 9")
        return session.run(outputs, feed)

    model._session = SimpleNamespace(run=run)
    np.testing.assert_allclose(model.embed(CROPS), expected, atol=0.01)


def test_detection_batches_shrink():
    pictures, detector = [face(n) for n in range(3)], Detector(CPU)
    expected, cascade = detector.detect(pictures), detector._cascade

    def one_at_most(pixels):
        if len(pixels) > 1:
            raise torch.OutOfMemoryError
        return cascade(pixels)

    detector._cascade = one_at_most
    np.testing.assert_allclose(detector.detect(pictures), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("device", "count", "each"), [("auto", 0, 4), ("auto", 2, 16), ("cpu", 2, 4)]
)
def test_the_cores_go_to_the_shards_that_can_run(monkeypatch, device, count, each):
    monkeypatch.setattr("faceparity.jobs.project.likely_gpus", lambda: count)
    data = SimpleNamespace(origin=lambda _: "folder", shards=lambda _: 8)
    project = SimpleNamespace(config=SimpleNamespace(device=device), data=data)
    assert Project.image_threads(project, "photos", 32) == each


def test_every_job_declares_its_needs_and_asks_for_a_gpu_if_it_takes_one(tmp_path):
    write_config(tmp_path, {"device": "cuda"})
    jobs = dry_run(tmp_path).split("rule ")[1:]
    needs = {
        job.partition(":")[0]: job.partition("resources: ")[2].partition("\n")[0] for job in jobs
    }
    stages = needs.keys() & STAGES
    assert all("mem_mb=" in needs[stage] and "runtime=" in needs[stage] for stage in stages)
    assert {s for s in stages if "gpu=1" in needs[s]} == {
        "detect",
        "embed",
        "train",
        "learn",
        "decode",
    }


def test_the_slurm_profile_keeps_the_default_ones_settings():
    usual, slurm = (
        yaml.safe_load((REPOSITORY / "profiles" / name / "config.yaml").read_text())
        for name in ("default", "slurm")
    )
    assert usual.items() <= slurm.items()
    assert slurm["set-threads"].keys() <= set(STAGES)
