"""What an embedder is, and the one for ONNX files. Only that one imports onnx and its runtime."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
import pyarrow as pa

from faceparity.arrays import Floats, Pixels, slices
from faceparity.errors import FaceparityError
from faceparity.faces.images import CHUNK, TEMPLATE_SIZE, Choice, Crop, LandmarkWarp
from faceparity.files import files_of
from faceparity.runtime import has_gpu_driver
from faceparity.storage import vector_column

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
TRIAL_RANGES = ((0, 256), (120, 136), (0, 40), (170, 256))
"""Of pixels. They differ, so that whatever a network measures over a whole batch differs too."""
ROUNDING = 1e-4
log = logging.getLogger(__name__)


class Embedder(Protocol):
    """A face model. It is made with `weights`, `device` and its own options, all by keyword."""

    crop: Crop
    device: str
    """The device that really runs it."""

    def embed(self, crops: Pixels) -> Floats:
        """One row per RGB crop of shape (size, width, 3). On the CPU, threads call it at once."""


def embed_chunk(embedder: Embedder, dimensions: int, chunk: list[Pixels | str]) -> pa.Table:
    """Each image's `problem` ("" for none) and `embedding` (zeros where it has a problem)."""
    problems = [crop if isinstance(crop, str) else "" for crop in chunk]
    vectors = np.zeros((len(chunk), dimensions), np.float32)
    if crops := [crop for crop in chunk if not isinstance(crop, str)]:
        embedded = embedder.embed(np.stack(crops))
        if not (np.isfinite(embedded).all() and embedded.any(axis=1).all()):
            raise FaceparityError(
                "The model gave an embedding with NaN, or of all zeros. Check its weights and the "
                "scale of its input."
            )
        vectors[[not problem for problem in problems]] = embedded
    return pa.table({"problem": problems, "embedding": vector_column(vectors)})


def trial_crops(crop: Crop) -> Pixels:
    random, shape = np.random.default_rng(0), (crop.size, crop.width, 3)
    return np.stack([random.integers(low, high, shape, np.uint8) for low, high in TRIAL_RANGES])


def can_batch(embed: Callable[[Pixels], Floats], crops: Pixels, alone: Floats) -> bool:
    """Whether these crops in one batch get the vectors that each got alone, but for rounding."""
    try:
        gaps = np.abs(embed(crops) - alone).max(axis=1)
    except Exception:  # a network that cannot take a batch fails in its own way
        return False
    return bool((gaps <= ROUNDING * np.abs(alone).max(axis=1)).all())


def open_session(model: bytes, device: str) -> "InferenceSession":
    """A session on one thread, and on a GPU if `device` allows one and there is one."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    providers: list[Any] = [CPU]
    if device != "cpu" and CUDA in onnxruntime.get_available_providers() and has_gpu_driver():
        # torch is imported first, so that both use the versions of the libraries that it needs.
        from faceparity.faces.devices import choose_device

        if (chosen := choose_device(device)).type == "cuda":
            onnxruntime.preload_dlls()  # torch does not load all that onnxruntime needs
            providers.insert(0, (CUDA, {"use_tf32": 0, "device_id": chosen.index}))
    session = onnxruntime.InferenceSession(model, options, providers)
    session.disable_fallback()
    return session


def _with_any_batch(model: "ModelProto") -> bytes:
    graph = model.graph
    constants = {initializer.name for initializer in graph.initializer}
    for value in [*graph.input, *graph.output]:
        if value.name not in constants and value.type.tensor_type.shape.dim:
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
    del graph.value_info[:]
    return model.SerializeToString()


class OnnxModel:
    """ArcFace, or any other ONNX network that takes aligned faces.

    Each image gets the vector that it would get alone, as it does where the model is deployed.
    """

    def __init__(
        self,
        *,
        weights: Path,
        device: str,
        face: Choice,
        channels: Literal["rgb", "bgr"],
        mean: PerChannel,
        std: PerChannel,
        output: str | int | None = None,
    ) -> None:
        import onnx

        self._weights, self._channels = weights, channels
        self._mean, self._std = np.full(3, mean, np.float32), np.full(3, std, np.float32)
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
        self._is_on_gpu = CUDA in self._session.get_providers()
        if device == "cuda" and not self._is_on_gpu:
            raise FaceparityError(
                "`device` is cuda, but onnxruntime cannot use a GPU here. Set it to auto or cpu, "
                "or install its CUDA libraries: pip install 'onnxruntime-gpu[cuda,cudnn]'"
            )
        self.device = "cuda (onnxruntime)" if self._is_on_gpu else "cpu (onnxruntime)"
        self.crop: Crop = LandmarkWarp.for_network(weights, face, *self._read_input())
        self._output = self._choose_output(output)
        self.batch = 1
        """How many different images it is given at once."""
        # Such a node scales its input by the range of the whole batch, which a trial might miss.
        if not any(node.op_type.startswith("DynamicQuantize") for node in model.graph.node):
            self._try_batching(model, device)
        log.info("%s runs in batches of %d", weights, self.batch)

    def embed(self, crops: Pixels) -> Floats:
        # Batches are halved for good whenever memory runs out.
        while True:
            size = self.batch
            try:
                return self._run(crops, size)
            except FaceparityError as error:
                if size == 1 or not OUT_OF_MEMORY.search(str(error.__cause__)):
                    raise
                self.batch = size // 2
                log.warning("Out of memory: trying batches of %d", self.batch)

    def _refuse_old_batch_norm(self, model: "ModelProto") -> None:
        norms = (node for node in model.graph.node if node.op_type == "BatchNormalization")
        if any(a.name == "spatial" and a.i == 0 for node in norms for a in node.attribute):
            raise FaceparityError(
                f"{self._weights} has BatchNormalization with spatial=0, which onnxruntime cannot "
                "run. The model zoo's older ArcFace file has this fault: download the current one."
            )

    def _read_input(self) -> tuple[int, int]:
        """Learn the input's layout, and return the height and width of the crop."""
        inputs = self._session.get_inputs()
        shape = [n if isinstance(n, int) and n > 0 else None for n in inputs[0].shape]
        if len(inputs) == 1 and len(shape) == 4 and inputs[0].type in INPUT_TYPES:
            self._input, self._fixed_batch = inputs[0], shape[0]
            self._channels_first = shape[1] == 3
            channels, height, width = shape[1:] if self._channels_first else (shape[3], *shape[1:3])
            if channels == 3:
                return height or width or TEMPLATE_SIZE, width or height or TEMPLATE_SIZE
        taken = ", ".join(f"{tensor.type} {tensor.shape}" for tensor in inputs)
        raise FaceparityError(
            f"{self._weights} takes {taken}, but an embedder takes one batch of colour images, "
            "such as [N, 3, 112, 112]."
        )

    def _choose_output(self, wanted: str | int | None) -> str:
        outputs = self._session.get_outputs()
        for place, output in enumerate(outputs):
            if wanted in (place, output.name) or (wanted is None and len(outputs) == 1):
                return output.name
        offered = ", ".join(f"{output.name!r} {output.shape}" for output in outputs)
        problem = "several outputs" if wanted is None else f"no output {wanted!r}, only"
        raise FaceparityError(
            f"{self._weights} has {problem}: {offered}. Name the embedding in config.yaml, as "
            "`models: {mine: {kind: onnx, weights: FILE, output: NAME}}`."
        )

    def _try_batching(self, model: "ModelProto", device: str) -> None:
        """Take batches that are as large as leave each image's vector as it is alone."""
        crops = trial_crops(self.crop)
        alone = self._run(crops, 1)
        if self._fixed_batch:
            with suppress(Exception):  # onnxruntime may refuse the rewritten graph
                freed = open_session(_with_any_batch(model), device)
                # A second session can fail to get the GPU, and then quietly takes the CPU.
                is_alike = freed.get_providers() == self._session.get_providers()
                if is_alike and can_batch(partial(self._run_batch, freed), crops, alone):
                    self._session, self._fixed_batch, self.batch = freed, None, CHUNK
                    return
        if can_batch(partial(self._run, size=self._fixed_batch or len(crops)), crops, alone):
            self.batch = self._fixed_batch or CHUNK

    def _run(self, crops: Pixels, size: int) -> Floats:
        """In batches of `size`, each filled up with its own copies where the shape is fixed.

        On a GPU it always is, since onnxruntime plans its convolutions anew for each shape.
        """
        vectors = []
        for part in slices(len(crops), size):
            batch = crops[part]
            rows = self._fixed_batch or (size if self._is_on_gpu else len(batch))
            filled = batch[np.arange(rows) % len(batch)]
            vectors.append(self._run_batch(self._session, filled)[: len(batch)])
        return np.concatenate(vectors)

    def _run_batch(self, session: "InferenceSession", crops: Pixels) -> Floats:
        pixels = crops[..., ::-1] if self._channels == "bgr" else crops
        scaled = (pixels.astype(np.float32) - self._mean) / self._std
        scaled = scaled.transpose(0, 3, 1, 2) if self._channels_first else scaled
        feed = {self._input.name: np.ascontiguousarray(scaled, INPUT_TYPES[self._input.type])}
        try:
            output = session.run([self._output], feed)[0]
        except Exception as error:
            raise FaceparityError(f"{self._weights} failed on {scaled.shape}: {error}") from error
        size = output[0].size if output.ndim > 1 else 0
        if size < 2 or output.shape[:2] != (len(crops), size):
            raise FaceparityError(
                f"{self._weights} gives an output of shape {list(output.shape)} for {len(crops)} "
                "images, but an embedder gives one vector per image."
            )
        return output.reshape(len(crops), -1).astype(np.float32)
