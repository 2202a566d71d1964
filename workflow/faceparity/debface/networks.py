"""The networks that are trained, their weight files, and embedding with them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceparity.arrays import Floats, Pixels
from faceparity.errors import FaceparityError, suggest
from faceparity.faces.devices import Inference, Precision, choose_device
from faceparity.faces.images import Choice, Crop, LandmarkWarp
from faceparity.storage import ArrayFormat

IDENTITY = "identity"
STAGES = ((64, 3), (128, 4), (256, 14), (512, 3))
"""The width and the number of units of each stage of the 50-layer network."""
WEIGHTS = ArrayFormat(
    version=1,
    complaint="{path} is damaged, or is not a safetensors file that faceparity wrote ({error}). "
    "Replace it, or delete it if it is in the cache.",
)


def _convolution(inputs: int, width: int, size: int, stride: int, padding: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, width, size, stride, padding, bias=False), nn.BatchNorm2d(width)]


def _dense(inputs: int, width: int) -> list[nn.Module]:
    return [nn.Linear(inputs, width), nn.BatchNorm1d(width)]


def small(outputs: int) -> nn.Module:
    """Three strided convolutions: enough for drawn faces, on one core."""
    layers = [*_convolution(3, 16, 4, 4, 0), nn.ReLU()]
    for inputs, width in pairwise((16, 32, 48)):
        layers += [*_convolution(inputs, width, 3, 2, 1), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), *_dense(48 * 7 * 7, outputs))


class _Unit(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, *, activated: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.BatchNorm2d(inputs),
            *_convolution(inputs, width, 3, 1, 1),
            nn.PReLU(width),
            *_convolution(width, width, 3, stride, 1),
        )
        self.shortcut: nn.Module = nn.Identity()
        if inputs != width or stride > 1:
            self.shortcut = nn.Sequential(*_convolution(inputs, width, 1, stride, 0))
        self.activation = nn.PReLU(width) if activated else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.body(x) + self.shortcut(x))


def fifty_layers(outputs: int, *, standard: bool) -> nn.Module:
    """ArcFace's IR-50, or DebFace's variant: it pools in the stem and activates after each sum."""
    layers = [*_convolution(3, 64, 3, 1, 1), nn.PReLU(64)]
    layers += [] if standard else [nn.MaxPool2d(2)]
    inputs = 64
    for stage, (width, units) in enumerate(STAGES):
        for unit in range(units):
            stride = 2 if unit == 0 and (stage or standard) else 1
            layers.append(_Unit(inputs, width, stride, activated=not standard))
            inputs = width
    layers += [nn.BatchNorm2d(inputs), nn.Dropout(0.4), nn.Flatten()]
    network = nn.Sequential(*layers, *_dense(inputs * 7 * 7, outputs))
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_normal_(layer.weight)
    return network


def resnet(name: str, outputs: int) -> nn.Module:
    import torchvision  # slow to import

    return torchvision.models.get_model(name, weights=None, num_classes=outputs)


BACKBONES: dict[str, Callable[[int], nn.Module]] = {
    "debface50": partial(fifty_layers, standard=False),
    "ir50": partial(fifty_layers, standard=True),
    "resnet18": partial(resnet, "resnet18"),
    "resnet34": partial(resnet, "resnet34"),
    "small": small,
}
"""Each maps a 112 x 112 face, scaled to [-1, 1], to a vector of the given size."""


class ResidualUnit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*_dense(width, width), nn.PReLU(width), *_dense(width, width))
        self.activation = nn.PReLU(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(x + self.body(x))


@dataclass(frozen=True)
class Architecture:
    """The shape of a network, which its weight file notes."""

    backbone: str
    dimensions: int
    """The size of each block."""
    blocks: Sequence[str] = (IDENTITY,)
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The classes of each attribute's block."""
    inputs: int = 0
    """For the `frozen` backbone, the size of the embeddings that it takes."""
    aggregated: bool = False
    """Whether it has DemoID, which fuses the identity block with the demographic ones."""

    @property
    def fused_blocks(self) -> list[str]:
        """Age says nothing of who someone is, so DemoID leaves it out."""
        return [block for block in self.blocks if block != "age"]

    @property
    def outputs(self) -> list[str]:
        """What the model can give, the usual one first."""
        offered = ["demoid"] if self.aggregated else []
        offered += [IDENTITY] if IDENTITY in self.blocks else []
        offered += ["logits"] if self.classes else []
        return [*offered, "features"]


class FaceModel(nn.Module):
    """The network that training produces and embedding uses.

    It takes RGB faces with pixels from 0 to 255, channels first, as ArcFace's ONNX file does. With
    the `frozen` backbone, it takes another model's embeddings.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        size = architecture.dimensions
        width = size * len(architecture.blocks)
        if architecture.inputs:
            self.encoder: nn.Module = nn.Sequential(*_dense(architecture.inputs, width))
        else:
            self.encoder = BACKBONES[architecture.backbone](width)
        # A list, since an attribute's name could clash with a method of ModuleDict.
        heads = [nn.Linear(size, len(classes)) for classes in architecture.classes.values()]
        self.classifiers = nn.ModuleList(heads)
        if architecture.aggregated:
            fused = size * len(architecture.fused_blocks)
            units = ResidualUnit(fused), ResidualUnit(fused)
            self.aggregator = nn.Sequential(*units, *_dense(fused, size))
        self.output = architecture.outputs[0]

    def encode(self, inputs: Tensor) -> Tensor:
        """All the blocks, side by side."""
        if self.architecture.inputs:
            return self.encoder(functional.normalize(inputs))
        return self.encoder(inputs.to(torch.float32, copy=True).mul_(1 / 127.5).sub_(1))

    def split(self, features: Tensor) -> dict[str, Tensor]:
        size = self.architecture.dimensions
        blocks = enumerate(self.architecture.blocks)
        return {name: features[:, n * size : (n + 1) * size] for n, name in blocks}

    def heads(self) -> dict[str, nn.Module]:
        return dict(zip(self.architecture.classes, self.classifiers, strict=True))

    def fuse(self, features: Tensor) -> Tensor:
        blocks = self.split(features)
        joined = torch.cat([blocks[name] for name in self.architecture.fused_blocks], dim=1)
        return functional.normalize(self.aggregator(joined).float())

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.encode(inputs)
        if self.output == "demoid":
            return self.fuse(features)
        blocks = self.split(features)
        if self.output == "logits":
            return torch.cat([head(blocks[name]) for name, head in self.heads().items()], dim=1)
        return blocks[IDENTITY] if self.output == IDENTITY else features


def save_tensors(path: Path, tensors: Mapping[str, Tensor], **header: Any) -> None:
    arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
    WEIGHTS.write(path, arrays, **header)


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    arrays, header = WEIGHTS.read(path)
    return {name: torch.from_numpy(array) for name, array in arrays.items()}, header


def save_model(path: Path, model: FaceModel, **notes: Any) -> None:
    save_tensors(path, model.state_dict(), architecture=asdict(model.architecture), **notes)


def load_model(path: Path) -> FaceModel:
    tensors, header = load_tensors(path)
    if "architecture" not in header:
        raise FaceparityError(f"{path} holds no face model. Use a finished training's weights.")
    model = FaceModel(Architecture(**header["architecture"]))
    model.load_state_dict(tensors)
    return model.eval()


class DebFace:
    """A network trained by this workflow, as an embedder."""

    def __init__(
        self,
        *,
        weights: Path,
        device: str,
        face: Choice = "centre",
        output: str | None = None,
        precision: Precision = "float32",
    ) -> None:
        self._weights, self._inference = weights, Inference(choose_device(device), precision)
        self._model = load_model(weights).to(self._inference.device)
        self._architecture = self._model.architecture
        if output and output not in self._architecture.outputs:
            others = suggest(output, self._architecture.outputs)
            raise FaceparityError(f"This model has no output {output!r}. {others}")
        self._model.output = output or self._model.output
        self.crop: Crop = LandmarkWarp(face)
        self.device = str(self._inference)
        self.notes = {"architecture": asdict(self._architecture)}

    def embed(self, crops: Pixels) -> Floats:
        if self._architecture.inputs:
            problem = f"{self._weights} was trained on a frozen embedder"
            raise FaceparityError(f"{problem}. Name that model as its `base`.")
        return self._inference.run(self._model, torch.from_numpy(crops).permute(0, 3, 1, 2), 64)

    def project(self, embeddings: Floats) -> Floats:
        """The outputs of a `frozen` backbone, from its base's embeddings."""
        expected, found = self._architecture.inputs, embeddings.shape[1]
        if found != expected:
            takes = f"embeddings of size {expected}" if expected else "images"
            problem = f"{self._weights} takes {takes}, but its `base` gives size {found}"
            raise FaceparityError(f"{problem}. Name the model that it was trained on, if any.")
        return self._inference.run(self._model, torch.tensor(embeddings), 4096)
