"""A stand-in for a GPU. Everything is computed on the CPU, but each tensor has a place.

Every call into torch is held to CUDA's rules of placement, and its results inherit the place of its
arguments. It says nothing of real kernels, memory or speed.
"""

import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

GPU = torch.device("cuda", 0)
BUILT_FOR = ["sm_75", "sm_80", "sm_90", "compute_120"]
FOR_HOST_ONLY = {"numpy", "__array__", "pin_memory"}
TAKE_ANY_PLACES = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


def is_on_gpu(tensor):
    return getattr(tensor, "is_on_gpu", False)


def placed(tensor, on_gpu):
    tensor.is_on_gpu = on_gpu
    return tensor


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return placed(super().__new__(cls), str(device).startswith("cuda"))


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    is_container = isinstance(value, list | tuple)
    return [tensor for part in value for tensor in tensors_in(part)] if is_container else []


def destination(name, arguments, options):
    """Whether a call asks for its result on the GPU, or None if it names no place."""
    if name in ("cpu", "cuda"):
        return name == "cuda"
    for wanted in (options.get("device"), *(arguments[1:2] if name == "to" else ())):
        if isinstance(wanted, Tensor):
            return is_on_gpu(wanted)
        if isinstance(wanted, str | torch.device):
            return str(wanted).startswith("cuda")
    return None


def check_places(name, arguments, options):
    tensors = tensors_in([arguments, list(options.values())])
    generator = options.get("generator")
    if generator and is_on_gpu(generator) != any(map(is_on_gpu, tensors)):
        raise RuntimeError(f"{name} needs its generator and its tensor both on or off the GPU")
    if not any(map(is_on_gpu, tensors)) or name in TAKE_ANY_PLACES:
        return
    if name in FOR_HOST_ONLY and not options.get("force"):
        raise TypeError(f"{name} needs a tensor on the CPU, and was given one on the GPU")
    if name in ("__getitem__", "__setitem__") and is_on_gpu(arguments[0]):
        tensors = tensors_in([arguments[0], arguments[2:]])  # an index may be on the CPU
    if any(tensor.ndim and not is_on_gpu(tensor) for tensor in tensors):  # and so may a scalar
        raise RuntimeError(f"{name} was given tensors on both the GPU and the CPU")


class Placement(TorchFunctionMode):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = options or {}, function.__name__
        attribute = function.__self__.__name__ if name in ("__get__", "__set__") else None
        if attribute in ("device", "is_cuda", "is_cpu") and is_on_gpu(arguments[0]):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[attribute]
        if name in ("device", "_parse_to"):
            return function(*arguments, **options)
        if (to_gpu := destination(name, arguments, options)) is not None:
            return self.moved(function, arguments, options, to_gpu)

        check_places(name, arguments, options)
        result = arguments[0].clone() if name == "pin_memory" else function(*arguments, **options)
        if (name, attribute) == ("__set__", "data"):  # how a module moves its parameters
            placed(arguments[0], is_on_gpu(arguments[1]))
        elif name != "copy_" and any(map(is_on_gpu, tensors_in([arguments, [*options.values()]]))):
            self.calls[name] += 1
            for tensor in tensors_in(result):
                placed(tensor, True)
        return result

    @staticmethod
    def moved(function, arguments, options, to_gpu):
        if function is Tensor.cuda:
            function = Tensor.cpu
        elif "device" in options and to_gpu:
            options = options | {"device": "cpu"}
        elif to_gpu and not isinstance(arguments[1], Tensor):
            arguments = (arguments[0], "cpu", *arguments[2:])
        result = function(*arguments, **options)
        source = arguments[0] if arguments else None
        stays = isinstance(source, Tensor) and is_on_gpu(source) == to_gpu
        if stays or not (to_gpu or isinstance(source, Tensor)):
            return placed(result, to_gpu)
        return placed(result.clone(), to_gpu)  # two places share no memory


@contextmanager
def stand_in_gpus(*capabilities):
    """What torch.cuda says of a machine with GPUs of these compute capabilities."""
    current = [0]
    with mock.patch.multiple(
        torch.cuda,
        is_available=lambda: True,
        device_count=lambda: len(capabilities),
        get_arch_list=lambda: BUILT_FOR,
        get_device_capability=lambda number: capabilities[number],
        get_device_name=lambda _: "stand-in",
        get_device_properties=lambda number: SimpleNamespace(uuid=f"stand-in-{number}"),
        set_device=current.append,
        current_device=lambda: current[-1],
        is_bf16_supported=lambda *_, **__: True,
        is_current_stream_capturing=lambda: False,
    ):
        yield


@contextmanager
def stand_in_gpu():
    """One GPU, in this thread and in those that it starts. Yields a count of its calls."""
    calls, run, autocast = Counter(), threading.Thread.run, torch.autocast

    def run_placed(thread):
        with Placement(calls):
            run(thread)

    def autocast_on_gpu(device_type, *arguments, **options):
        return autocast("cpu", *arguments, **options) if device_type == "cuda" else nullcontext()

    with ExitStack() as stack:
        stack.enter_context(stand_in_gpus((9, 0)))
        stack.enter_context(mock.patch.object(threading.Thread, "run", run_placed))
        stack.enter_context(mock.patch.object(torch, "autocast", autocast_on_gpu))
        stack.enter_context(mock.patch.object(torch, "Generator", Generator))
        stream = SimpleNamespace(is_capturing=lambda: False)  # Adam asks at each step
        stack.enter_context(mock.patch.object(torch.accelerator, "current_stream", lambda: stream))
        stack.enter_context(Placement(calls))
        yield calls
