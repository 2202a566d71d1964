"""The GPU is a stand-in, and the kernels run on the CPU."""

import re

import onnxruntime
import pytest
import torch

from benchmarks import gpu
from faceparity.cli import doctor
from faceparity.cli.doctor import check_gpu
from faceparity.errors import FaceparityError
from faceparity.faces import embedders
from stand_in_gpu import stand_in_gpus
from test_embedders import onnx_model
from test_faces import face

cuda_builds = pytest.mark.skipif(
    not torch.version.cuda or embedders.CUDA not in onnxruntime.get_available_providers(),
    reason="the builds have no CUDA",
)


@pytest.mark.parametrize(
    ("wanted", "level"), [("cpu", "ok"), ("auto", "note"), ("cuda", "problem")]
)
def test_without_a_gpu_the_kernels_run_on_the_cpu(wanted, level):
    assert [found for found, _ in check_gpu(wanted)] == ["ok", "ok", level, "ok", "ok"]


@pytest.mark.parametrize(("wanted", "level"), [("auto", "note"), ("cuda", "problem")])
def test_a_gpu_without_kernels_counts_as_none(wanted, level):
    with stand_in_gpus((7, 0)):
        assert [found for found, _ in check_gpu(wanted)] == ["ok", "ok", level, "ok", "ok"]


def test_the_benchmark_fails_where_it_cannot_measure(tmp_path):
    def without_cuda_libraries(device, face):
        if device == "cuda":
            raise FaceparityError("onnxruntime cannot use a GPU here")
        return onnx_model(tmp_path)

    (refused,) = gpu._embedding("ONNX", without_cuda_libraries, [face(0)], "cuda")
    (absent,) = gpu.gpu(tmp_path, None, rehearse=False, is_required=True)
    assert (refused.holds, absent.holds) == (False, False)


@cuda_builds
def test_the_needs_of_both_builds_are_named():
    for_torch, for_onnx, *_ = (message for _, message in check_gpu("cpu"))
    oldest = min(map(int, re.findall(r"sm_(\d+)", torch._C._cuda_getArchFlags())))
    assert f"compute capability {oldest // 10}.{oldest % 10} or higher" in for_torch
    assert re.search(r"driver \d{3} or newer and compute capability \d+\.\d", for_onnx)


def test_a_wrong_result_and_a_crash_are_problems(monkeypatch):
    def crash(*_):
        raise RuntimeError("no kernel image is available")

    convolve = torch.conv2d
    monkeypatch.setattr(torch, "conv2d", lambda image, kernel: convolve(image, kernel.flip(1)))
    monkeypatch.setattr(doctor, "open_session", crash)
    assert list(check_gpu("cpu"))[-2:] == [
        ("problem", "torch gives a wrong result for a convolution on cpu."),
        ("problem", "onnxruntime cannot run a convolution on cpu: no kernel image is available"),
    ]


@cuda_builds
def test_libraries_are_preloaded_and_a_quiet_fall_back_to_the_cpu_is_seen(monkeypatch):
    calls, session = [], onnxruntime.InferenceSession

    def on_the_cpu(model, options, providers):
        calls.append(providers[0][0])
        return session(model, options, [embedders.CPU])

    monkeypatch.setattr(embedders, "has_gpu_driver", lambda: True)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append("preload"))
    monkeypatch.setattr(onnxruntime, "InferenceSession", on_the_cpu)
    with stand_in_gpus((8, 0)):
        level, message = list(check_gpu("cuda"))[-1]
    assert (level, calls) == ("problem", ["preload", embedders.CUDA])
    assert "would run on the CPU" in message
