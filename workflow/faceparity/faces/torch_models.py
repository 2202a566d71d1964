"""torch's weight files, read without running code from them, and the embedders that use them."""

import pickle
import sys
import warnings
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.metadata import distribution
from io import BytesIO
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, Literal

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.utils import fuse_conv_bn_eval

from faceparity.arrays import Floats, Pixels, slices
from faceparity.errors import FaceparityError
from faceparity.faces.devices import Inference, Precision, choose_device
from faceparity.faces.embedders import PerChannel, can_batch, open_session, trial_crops
from faceparity.faces.images import BoxCrop, Choice, Crop, LandmarkWarp
from faceparity.runtime import load_plugin

PIXEL_SCALES = {"standardised": (127.5, 128.0), "unit": (0.0, 255.0)}
TORCH_BATCH = {"cpu": 16, "cuda": 64}
ONNX_BATCH = 4

ZIP_START = b"PK\x03\x04"
MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
LEGACY_VERSION = 1001
STORAGE_TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
}


def to_onnx(network: torch.nn.Module, shape: tuple[int, ...]) -> bytes:
    """The network as a graph that takes `data` of shape [batch, *shape] and gives `embedding`."""
    file = BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but it is many times quicker and needs no onnxscript.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            network.eval(),
            (torch.zeros(2, *shape),),
            file,  # type: ignore[arg-type]
            input_names=["data"],
            output_names=["embedding"],
            dynamic_axes={"data": {0: "batch"}, "embedding": {0: "batch"}},
            dynamo=False,
        )
    return file.getvalue()


def load_facenet(weights: Path) -> torch.nn.Module:
    """facenet-pytorch's InceptionResnetV1 with these weights, for inference."""
    # Its folder of models under another name, so that the package's own imports do not run.
    package = sys.modules.setdefault("_facenet_models", ModuleType("_facenet_models"))
    package.__path__ = [str(facenet_folder() / "models")]
    layers = import_module("_facenet_models.inception_resnet_v1")
    with torch.device("meta"):  # so that no random weights are drawn
        network = layers.InceptionResnetV1().eval().requires_grad_(False)
    try:
        # Not strict, as the official files also hold the classifier that they were trained with.
        state = read_state_dict(weights)
        missing = network.load_state_dict(state, strict=False, assign=True).missing_keys
        if missing:
            raise ValueError(f"it lacks {missing[0]}")
    except Exception as error:  # a file of another kind can fail in many ways
        raise FaceparityError(
            f"{weights} is not a state dict of facenet-pytorch's InceptionResnetV1 "
            f"({str(error)[:200]}). Use one of its weight files."
        ) from error
    for block in list(network.float().modules()):
        if isinstance(block, layers.BasicConv2d):  # the same function, in fewer passes
            block.conv = fuse_conv_bn_eval(block.conv, block.bn)
            block.bn = torch.nn.Identity()
            block.relu.inplace = True
    # Scaled to unit length in bfloat16, an embedding would miss it by up to 0.4%.
    network.last_bn.register_forward_hook(lambda _layer, _inputs, output: output.float())
    return network


class FaceNet:
    """FaceNet, from facenet-pytorch's weight files, on box crops."""

    def __init__(
        self,
        *,
        weights: Path,
        device: str,
        face: Choice,
        margin: int,
        pixels: Literal["standardised", "unit"],
        precision: Precision = "float32",
    ) -> None:
        self.crop: Crop = BoxCrop(face, margin)
        self._inference = Inference(choose_device(device), precision)
        network, (mean, std) = load_facenet(weights), PIXEL_SCALES[pixels]
        network.register_forward_pre_hook(lambda _network, inputs: (inputs[0] - mean) / std)
        self._network = None
        if self._inference.device.type == "cpu" and precision == "float32":
            # It takes a quarter less time than torch, which soon repays the export.
            size = self.crop.size
            self._session = open_session(to_onnx(network, (3, size, size)), "cpu")
            self.device = "cpu (onnxruntime)"
        else:
            layout: dict[str, Any] = {"memory_format": torch.channels_last}
            self._network = network.to(self._inference.device, **layout)
            self.device = str(self._inference)

    def embed(self, crops: Pixels) -> Floats:
        planes = crops.transpose(0, 3, 1, 2)
        if self._network is not None:
            batch = TORCH_BATCH[self._inference.device.type]
            return self._inference.run(self._network, torch.from_numpy(planes), batch)
        vectors = []
        for part in slices(len(planes), ONNX_BATCH):
            feed = {"data": np.ascontiguousarray(planes[part], np.float32)}
            vectors += self._session.run(None, feed)
        return np.concatenate(vectors)


class TorchModel:
    """A researcher's own torch network, named as `package.module:Class`, on aligned faces."""

    def __init__(
        self,
        *,
        weights: Path,
        device: str,
        face: Choice,
        network: str,
        arguments: Mapping[str, Any],
        size: int | Sequence[int],
        channels: Literal["rgb", "bgr"],
        mean: PerChannel,
        std: PerChannel,
        precision: Precision = "float32",
    ) -> None:
        self._inference = Inference(choose_device(device))
        self._channels = channels
        self._mean, self._std = (
            torch.tensor(np.full(3, value, np.float32), device=self._inference.device).view(3, 1, 1)
            for value in (mean, std)
        )
        self._network = load_plugin(network)(**arguments)
        try:
            self._network.load_state_dict(read_state_dict(weights))
        except Exception as error:  # a file of another kind can fail in many ways
            raise FaceparityError(
                f"{weights} is not a state dict of {network}: {str(error)[:500]}"
            ) from error
        self._network.to(self._inference.device).eval()
        height, width = (size, size) if isinstance(size, int) else size
        self.crop: Crop = LandmarkWarp.for_network(network, face, height, width)
        crops = trial_crops(self.crop)
        try:
            alone = np.concatenate([self.embed(crop[None]) for crop in crops])
        except Exception as error:  # the user's own code
            raise FaceparityError(
                f"{network} gives no vector for a face {height} pixels high and {width} wide: "
                f"{error}. It must return one tensor. For SphereFace's crop, set `size: [112, 96]`."
            ) from error
        if not can_batch(self.embed, crops, alone):
            self._inference.largest_batch = 1
        self._inference.precision = precision  # only now, as its rounding would fail the trial
        self.device = str(self._inference)

    def embed(self, crops: Pixels) -> Floats:
        pixels = torch.from_numpy(crops).permute(0, 3, 1, 2).contiguous()
        pixels = pixels.flip(1) if self._channels == "bgr" else pixels
        return self._inference.run(
            lambda batch: self._network((batch - self._mean) / self._std).flatten(1), pixels, 32
        )


def facenet_folder() -> Path:
    """Where facenet-pytorch lies. Importing it brings torchvision, which doubles a job's start."""
    return Path(str(distribution("facenet-pytorch").locate_file("facenet_pytorch")))


def read_state_dict(path: Path) -> Mapping[str, Tensor]:
    """The tensors, on the CPU. A file of another kind can raise almost any error."""
    if path.suffix == ".safetensors":
        return load_file(path)
    with path.open("rb") as file:
        is_zip = file.read(len(ZIP_START)) == ZIP_START
    state = torch.load(path, "cpu", weights_only=True) if is_zip else _read_legacy(path)
    if not isinstance(state, Mapping):
        raise ValueError(f"it holds a {type(state).__name__}")
    return state


def _tensor(
    storage: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: object
) -> Tensor:
    # as_strided refuses to reach outside the storage.
    return storage.as_strided(size, stride, int(storage.storage_offset()) + offset)


ALLOWED = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch._utils", "_rebuild_tensor"): _tensor,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
}


class _TensorsOnly(pickle.Unpickler):
    """Makes the storages empty, as their content comes later in the file."""

    def __init__(self, file: BinaryIO, bytes_left: int = 0) -> None:
        super().__init__(file, encoding="utf-8")
        self.bytes_left = bytes_left
        self.storages: dict[str, Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in STORAGE_TYPES:
            return STORAGE_TYPES[name]
        if (module, name) not in ALLOWED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return ALLOWED[module, name]

    def persistent_load(self, saved: Any) -> Tensor:
        _kind, dtype, key, _device, length, view = saved
        if key not in self.storages:
            self.bytes_left -= length * dtype.itemsize
            if self.bytes_left < 0:
                raise ValueError("it is cut short")
            self.storages[key] = torch.empty(length, dtype=dtype)
        storage = self.storages[key]
        if view is None:
            return storage
        _view_key, start, view_length = view
        return storage[start : start + view_length]


def _read_legacy(path: Path) -> object:
    """The format that torch wrote before 1.6, and which torch 2.16 reads only by running its code.

    Five pickles follow each other: a magic number, a version, facts about the system, the object,
    and the keys of its storages. Then comes each storage: its length and little-endian elements.
    """
    with path.open("rb") as file:
        if any(_TensorsOnly(file).load() != part for part in (MAGIC_NUMBER, LEGACY_VERSION)):
            raise ValueError("torch did not write it")
        _TensorsOnly(file).load()
        reader = _TensorsOnly(file, path.stat().st_size)
        content = reader.load()
        keys = _TensorsOnly(file).load()
        if sorted(keys) != sorted(reader.storages):
            raise ValueError("its list of storages is damaged")
        for key in keys:
            storage = reader.storages[key]
            length = int.from_bytes(file.read(8), "little")
            filled = file.readinto(storage.view(torch.uint8).numpy().data)
            if length != len(storage) or filled != storage.nbytes:
                raise ValueError("it is cut short or damaged")
    return content
