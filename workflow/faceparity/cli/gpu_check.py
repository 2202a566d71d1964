"""Whether torch and onnxruntime compute correctly here, and what their builds need of a GPU."""

import mmap
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper

from faceparity.arrays import Floats
from faceparity.faces.devices import choose_device, describe
from faceparity.faces.embedders import CUDA, open_session

Finding = tuple[str, str]
"""`ok`, `note` or `problem`, and what was found."""
OLDEST_DRIVERS = {"11": 450, "12": 525, "13": 580}
"""By CUDA's major version, from NVIDIA's release notes."""
# A convolution, because it needs cuDNN as well as CUDA. Small whole numbers make it exact.
IMAGE = np.arange(48, dtype=np.float32).reshape(1, 3, 4, 4)
KERNEL = np.arange(27, dtype=np.float32).reshape(1, 3, 3, 3)


def check_gpu(wanted: str) -> Iterator[Finding]:
    """`wanted` is the config's `device`."""
    yield "ok", _needs(f"torch {torch.__version__}", torch.version.cuda, _torch_capabilities())
    onnx_cuda = getattr(onnxruntime, "cuda_version", None)
    yield "ok", _needs(f"onnxruntime {onnxruntime.__version__}", onnx_cuda, _onnx_capabilities())

    missing = "problem" if wanted == "cuda" else "note"
    on_gpu = wanted != "cpu" and torch.cuda.is_available()
    if wanted == "cpu":
        yield "ok", "`device` is cpu."
    elif on_gpu:
        yield "ok", f"torch finds {torch.cuda.device_count()} GPUs."
    elif shutil.which("nvidia-smi"):
        yield missing, "torch finds no GPU, though nvidia-smi is there. Check its driver version."
    else:
        yield missing, "torch finds no GPU."

    device = "cuda" if on_gpu else "cpu"
    yield _try_kernel("torch", _run_torch, device, missing)
    yield _try_kernel("onnxruntime", _run_onnx, device, missing)


def _needs(build: str, cuda: str | None, capabilities: list[int]) -> str:
    if not cuda:
        return f"{build} is built without CUDA."
    oldest = OLDEST_DRIVERS.get(cuda.partition(".")[0])
    driver = f"NVIDIA driver {oldest} or newer" if oldest else f"an NVIDIA driver for CUDA {cuda}"
    gpu = f" and compute capability {min(capabilities) / 10} or higher" if capabilities else ""
    return f"{build} is built for CUDA {cuda}. On a GPU it needs {driver}{gpu}."


def _torch_capabilities() -> list[int]:
    # torch.cuda.get_arch_list() can be empty without a working GPU, which is when this matters.
    return [int(number) for number in re.findall(r"code=sm_(\d+)", torch.__config__.show())]


def _onnx_capabilities() -> list[int]:
    """onnxruntime has no call for this, but the compiler leaves its options in the library."""
    library = Path(onnxruntime.__file__).with_name("capi") / "libonnxruntime_providers_cuda.so"
    if not library.exists():
        return []
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as code:
        return [int(number) for number in re.findall(rb"-arch sm_(\d+)", code)]


def _try_kernel(
    library: str, run: Callable[[str], tuple[Floats, str]], device: str, missing: str
) -> Finding:
    try:
        result, place = run(device)
    except Exception as error:  # CUDA's errors have many classes
        reason = " ".join(str(error).split())[:300]
        return "problem", f"{library} cannot run a convolution on {device}: {reason}"
    windows = np.lib.stride_tricks.sliding_window_view(IMAGE[0], KERNEL.shape[1:])
    expected = (windows * KERNEL[0]).sum(axis=(-3, -2, -1))
    if not np.allclose(result, expected, rtol=1e-4):
        return "problem", f"{library} gives a wrong result for a convolution on {place}."
    if device == "cuda" and place == "cpu":
        return missing, f"{library} cannot load its CUDA libraries, so it would run on the CPU."
    return "ok", f"{library} ran a convolution correctly on {place}."


def _run_torch(wanted: str) -> tuple[Floats, str]:
    device = choose_device(wanted)
    result = torch.conv2d(torch.tensor(IMAGE, device=device), torch.tensor(KERNEL, device=device))
    return result.cpu().numpy(), describe(device)


def _run_onnx(wanted: str) -> tuple[Floats, str]:
    graph = helper.make_graph(
        [helper.make_node("Conv", ["image", "kernel"], ["result"])],
        "check",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, IMAGE.shape)],
        [helper.make_tensor_value_info("result", TensorProto.FLOAT, (1, 1, 2, 2))],
        [numpy_helper.from_array(KERNEL, "kernel")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = open_session(model.SerializeToString(), wanted)
    (result,) = session.run(None, {"image": IMAGE})
    return result, "cuda" if CUDA in session.get_providers() else "cpu"
