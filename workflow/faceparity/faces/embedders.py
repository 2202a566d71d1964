"""What an embedder is, and the one for ONNX files. Only that one imports onnx and its runtime."""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from faceparity.arrays import Floats, Pixels, slices
from faceparity.errors import FaceparityError
from faceparity.faces.images import CHUNK, TEMPLATE_SIZE, Choice, Crop, LandmarkWarp
from faceparity.files import files_of
from faceparity.runtime import Progress, has_gpu_driver, in_order

if TYPE_CHECKING:
    from onnx import ModelProto
    from onnxruntime import InferenceSession

PerChannel = float | Sequence[float]
"""One number, or one for each channel in the order in which the network is given them."""
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
OUT_OF_MEMORY = re.compile("out of memory|failed to allocate|ALLOC_FAILED", re.IGNORECASE)
INPUT_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(uint8)": np.uint8,
}
log = logging.getLogger(__name__)


class Embedder(Protocol):
    """A face model. It is made with `weights`, `device` and its own options, all by keyword."""

    crop: Crop
    device: str
    """The device that really runs it."""

    def embed(self, crops: Pixels) -> Floats:
        """One row per RGB crop of shape (size, size, 3). On the CPU, threads call it at once."""


def embed_chunks(
    embedder: Embedder, chunks: Iterable[list[Pixels | str]], count: int, threads: int
) -> tuple[list[str], Floats]:
    """Each image's problem ("" for none) and its vector (zeros where it has a problem)."""
    size = embedder.crop.size
    dimensions = embedder.embed(np.full((1, size, size, 3), 128, np.uint8)).shape[1]
    problems: list[str] = []
    vectors = np.zeros((count, dimensions), np.float32)

    def embed(chunk: list[Pixels | str]) -> tuple[list[str], Floats]:
        crops = [crop for crop in chunk if not isinstance(crop, str)]
        rows = embedder.embed(np.stack(crops)) if crops else vectors[:0]
        return [crop if isinstance(crop, str) else "" for crop in chunk], rows

    progress = Progress(count, "images")
    for reasons, rows in in_order(embed, chunks, threads):
        if not (np.isfinite(rows).all() and rows.any(axis=1).all()):
            raise FaceparityError(
                "The model gave an embedding with NaN, or of all zeros. Check its weights and the "
                "scale of its input."
            )
        vectors[[len(problems) + n for n, reason in enumerate(reasons) if not reason]] = rows
        problems += reasons
        progress.advance(len(reasons))
    return problems, vectors


def per_channel(name: str, value: PerChannel) -> Floats:
    values = np.array(value, np.float32)
    if values.shape not in ((), (3,)):
        raise FaceparityError(f"`{name}` is {value}. Give one number, or three: one per channel.")
    return np.full(3, values)


def open_session(model: bytes, device: str) -> "InferenceSession":
    """A session on one thread, and on a GPU if `device` allows one and there is one."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    providers: list[Any] = [CPU]
    if device != "cpu" and CUDA in onnxruntime.get_available_providers() and has_gpu_driver():
        import torch  # first, so that both use the versions of the libraries that torch needs

        if torch.cuda.is_available():
            onnxruntime.preload_dlls()  # torch does not load all that onnxruntime needs
            providers.insert(0, (CUDA, {"use_tf32": 0, "device_id": torch.cuda.current_device()}))
    session = onnxruntime.InferenceSession(model, options, providers)
    session.disable_fallback()
    return session


class OnnxModel:
    """ArcFace, or any other ONNX network that takes aligned faces."""

    def __init__(
        self,
        *,
        weights: Path,
        device: str,
        face: Choice,
        channels: Literal["rgb", "bgr"],
        mean: PerChannel,
        std: PerChannel,
    ) -> None:
        import onnx

        self._weights, self._channels = weights, channels
        self._mean, self._std = per_channel("mean", mean), per_channel("std", std)
        self._largest_batch = CHUNK
        for file in files_of(weights):
            if not file.is_file():
                raise FaceparityError(
                    f"{weights} keeps its weights in {file}, which is missing. Put it there, "
                    "under that name."
                )
        try:
            model = onnx.load(weights, format="protobuf")
            self._refuse_old_batch_norm(model)
            self._session = open_session(model.SerializeToString(), device)
        except FaceparityError:
            raise
        except Exception as error:  # onnxruntime's errors share no base class
            raise FaceparityError(f"{weights} is not a usable ONNX model: {error}") from error
        # onnxruntime lists CUDA as available even where it cannot load it, so ask the session.
        is_on_gpu = CUDA in self._session.get_providers()
        if device == "cuda" and not is_on_gpu:
            raise FaceparityError(
                "`device` is cuda, but onnxruntime cannot use a GPU here. Set it to auto or cpu, "
                "or install its CUDA libraries: pip install 'onnxruntime-gpu[cuda,cudnn]'"
            )
        self.device = "cuda (onnxruntime)" if is_on_gpu else "cpu (onnxruntime)"
        self.crop: Crop = LandmarkWarp(face, self._read_input())
        if self.fixed_batch:
            self._try_batching(model, device)

    def embed(self, crops: Pixels) -> Floats:
        step = self.fixed_batch
        if step:
            padded = crops[np.arange(-(-len(crops) // step) * step) % len(crops)]
            return self._run(padded, step)[: len(crops)]
        # Batches are halved for good whenever memory runs out.
        while True:
            size = min(self._largest_batch, len(crops))
            try:
                return self._run(crops, size)
            except FaceparityError as error:
                if size == 1 or not OUT_OF_MEMORY.search(str(error.__cause__)):
                    raise
                self._largest_batch = size // 2
                log.warning("Out of memory: trying batches of %d", self._largest_batch)

    def _refuse_old_batch_norm(self, model: "ModelProto") -> None:
        norms = (node for node in model.graph.node if node.op_type == "BatchNormalization")
        if any(a.name == "spatial" and a.i == 0 for node in norms for a in node.attribute):
            raise FaceparityError(
                f"{self._weights} has BatchNormalization with spatial=0, which onnxruntime cannot "
                "run. The model zoo's older ArcFace file has this fault: download the current one."
            )

    def _read_input(self) -> int:
        """Learn the input's layout, and return the size of the crop."""
        inputs = self._session.get_inputs()
        shape = [n if isinstance(n, int) and n > 0 else None for n in inputs[0].shape]
        if len(inputs) == 1 and len(shape) == 4 and inputs[0].type in INPUT_TYPES:
            self._input, self.fixed_batch = inputs[0], shape[0]
            self._channels_first = shape[1] == 3
            channels, height, width = shape[1:] if self._channels_first else shape[:0:-1]
            if channels == 3 and height == width:
                return height or TEMPLATE_SIZE
        taken = ", ".join(f"{tensor.type} {tensor.shape}" for tensor in inputs)
        raise FaceparityError(
            f"{self._weights} takes {taken}, but an embedder takes one batch of square colour "
            "images, such as [N, 3, 112, 112]."
        )

    def _try_batching(self, model: "ModelProto", device: str) -> None:
        """Free the batch size, if the network then gives the same results as before."""
        size = self.crop.size
        probe = np.random.default_rng(0).integers(0, 256, (3, size, size, 3), np.uint8)
        expected = self.embed(probe)
        try:
            graph = model.graph
            constants = {initializer.name for initializer in graph.initializer}
            for value in [*graph.input, *graph.output]:
                if value.name not in constants and value.type.tensor_type.shape.dim:
                    value.type.tensor_type.shape.dim[0].dim_param = "batch"
            del graph.value_info[:]
            session = open_session(model.SerializeToString(), device)
            gap = np.abs(self._run_batch(session, probe) - expected).max()
            agrees = gap <= 1e-4 * np.abs(expected).max()
        except Exception:
            agrees = False
        if agrees:
            self._session, self.fixed_batch = session, None
        else:
            log.info("%s only works on batches of %d", self._weights, self.fixed_batch)

    def _run(self, crops: Pixels, size: int) -> Floats:
        batches = (crops[part] for part in slices(len(crops), size))
        return np.concatenate([self._run_batch(self._session, batch) for batch in batches])

    def _run_batch(self, session: "InferenceSession", crops: Pixels) -> Floats:
        pixels = crops[..., ::-1] if self._channels == "bgr" else crops
        scaled = (pixels.astype(np.float32) - self._mean) / self._std
        scaled = scaled.transpose(0, 3, 1, 2) if self._channels_first else scaled
        feed = {self._input.name: np.ascontiguousarray(scaled, INPUT_TYPES[self._input.type])}
        try:
            output = session.run(None, feed)[0]
        except Exception as error:
            raise FaceparityError(f"{self._weights} failed on {scaled.shape}: {error}") from error
        size = output[0].size if output.ndim > 1 else 0
        if size < 2 or output.shape[:2] != (len(crops), size):
            raise FaceparityError(
                f"{self._weights} gives an output of shape {list(output.shape)} for {len(crops)} "
                "images, but an embedder gives one vector per image."
            )
        return output.reshape(len(crops), -1).astype(np.float32)
