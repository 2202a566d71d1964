"""FaceNet, from facenet-pytorch's weight files, on box crops."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch
from facenet_pytorch import InceptionResnetV1
from facenet_pytorch.models.inception_resnet_v1 import BasicConv2d
from torch.nn.utils import fuse_conv_bn_eval

from faceparity.arrays import Floats, Pixels
from faceparity.errors import FaceparityError
from faceparity.faces.align import BoxCrop, Choice, Crop
from faceparity.models.device import Inference, Precision, choose_device
from faceparity.models.export import to_onnx
from faceparity.models.onnx_model import device_of, open_session
from faceparity.store.state_dicts import read_state_dict

PIXEL_SCALES = {"standardised": (127.5, 128.0), "unit": (0.0, 255.0)}
BATCH = {"cpu": 16, "cuda": 64, "onnxruntime": 4}


def load_facenet(weights: Path) -> InceptionResnetV1:
    with torch.device("meta"):  # so that no random weights are drawn
        network = InceptionResnetV1().eval().requires_grad_(False)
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
        if isinstance(block, BasicConv2d):  # the same function, in fewer passes over memory
            block.conv = fuse_conv_bn_eval(block.conv, block.bn)
            block.bn = torch.nn.Identity()
            block.relu.inplace = True
    # Scaled to unit length in bfloat16, an embedding would miss it by up to 0.4%.
    network.last_bn.register_forward_hook(lambda _layer, _inputs, output: output.float())
    return network


class FaceNet:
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
        self._inference = Inference(choose_device(device), precision)
        self._mean, self._std = PIXEL_SCALES[pixels]
        self.crop: Crop = BoxCrop(face, margin)
        self._session, place = None, self._inference.device
        if place.type == "cpu" and precision == "float32":
            # It takes a quarter less time than torch, which soon repays the export.
            exported = to_onnx(load_facenet(weights), (3, self.crop.size, self.crop.size))
            self._session = open_session(exported, "cpu")
            self.device = device_of(self._session, "cpu")
        else:
            self._network = load_facenet(weights).to(place, memory_format=torch.channels_last)
            self.device = str(self._inference)

    def embed(self, crops: Pixels) -> Floats:
        planes = crops.transpose(0, 3, 1, 2)
        if not self._session:
            return self._inference.run(
                lambda pixels: self._network((pixels - self._mean) / self._std),
                torch.from_numpy(planes),
                BATCH[self._inference.device.type],
            )
        vectors, size = [], BATCH["onnxruntime"]
        for start in range(0, len(planes), size):
            pixels = np.ascontiguousarray(planes[start : start + size], np.float32)
            vectors += self._session.run(None, {"data": (pixels - self._mean) / self._std})
        return np.concatenate(vectors)
