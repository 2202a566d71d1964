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
import onnxruntime
import pytest
import torch
import yaml

from faceparity.errors import FaceparityError
from faceparity.faces import devices, embedders
from faceparity.faces.devices import Inference, choose_device
from faceparity.faces.mtcnn import Detector
from faceparity.jobs.project import Project
from faceparity.jobs.stages import STAGES
from helpers import REPOSITORY, dry_run, environment, write_config
from stand_in_gpu import stand_in_gpus
from test_embedders import CROPS, MATRIX, onnx_model
from test_faces import face

CPU = torch.device("cpu")
V100 = (7, 0)


@pytest.fixture
def locks(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(devices, "SECONDS_BETWEEN_TRIES", 0.01)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    devices._warn_once.cache_clear()


@pytest.fixture
def three_gpus(locks):
    with stand_in_gpus(*[(8, 0)] * 3):
        yield


def test_a_gpu_is_usable_if_torch_has_machine_code_of_its_generation_or_older_ptx():
    with stand_in_gpus((6, 1), (7, 0), (7, 5), (8, 9), (10, 0), (12, 0), (13, 0)):
        assert devices.usable_gpus() == [2, 3, 5, 6]


def test_auto_passes_over_a_v100_and_says_so_once(locks, tmp_path, caplog):
    with stand_in_gpus(V100):
        with devices.own_gpus(1):
            assert choose_device("auto") == CPU
            assert onnx_model(tmp_path, device="auto").device == "cpu (onnxruntime)"
        (warning,) = caplog.messages
        assert "7.0" in warning
        with pytest.raises(FaceparityError, match=r"`device` is cuda.*7\.0"):
            choose_device("cuda")


def test_jobs_take_only_the_usable_of_mixed_gpus(locks):
    with stand_in_gpus(V100, (8, 0), (9, 0)):
        assert choose_device("auto").index == 1
        with devices.own_gpus(1), devices.own_gpus(1):
            assert choose_device("auto").index == 2
        with devices.own_gpus(2):
            assert os.environ["CUDA_VISIBLE_DEVICES"] == "5,7"


def test_the_tests_and_their_jobs_see_no_real_gpu():
    assert environment()["CUDA_VISIBLE_DEVICES"] == ""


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
    with pytest.raises(FaceparityError, match="only 3 GPUs"), devices.own_gpus(4):
        pass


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


@pytest.mark.parametrize(("on_gpu", "batches"), [([True, True], {64}), ([True, False], {1})])
def test_onnx_batches_keep_one_shape_and_stay_on_the_gpu(tmp_path, monkeypatch, on_gpu, batches):
    """The file has a fixed batch of one, so a second session is opened to free it."""
    places, runs = iter(on_gpu), []

    def open_session(model, device):
        real = onnxruntime.InferenceSession(model, providers=[embedders.CPU])
        providers = [embedders.CUDA, embedders.CPU] if next(places) else [embedders.CPU]

        def run(outputs, feed):
            runs.append((providers[0], len(feed["data"])))
            return real.run(outputs, feed)

        ends = {"get_inputs": real.get_inputs, "get_outputs": real.get_outputs}
        return SimpleNamespace(run=run, get_providers=lambda: providers, **ends)

    monkeypatch.setattr(embedders, "open_session", open_session)
    model = onnx_model(tmp_path, device="cuda")
    runs.clear()
    for crops in (CROPS, CROPS[:2]):
        expected = crops.transpose(0, 3, 1, 2).reshape(len(crops), -1) @ MATRIX
        np.testing.assert_allclose(model.embed(crops), expected, atol=0.01)
    assert model.device.startswith("cuda")
    assert set(runs) == {(embedders.CUDA, size) for size in batches}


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
