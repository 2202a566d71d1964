"""facenet-pytorch's three MTCNN networks, on batches whose channels come last."""

from importlib.resources import files
from pathlib import Path

import torch
from facenet_pytorch import ONet, PNet, RNet
from torch import Tensor

from faceparity.faces.quick_layers import RowMaxPool, RowPReLU
from faceparity.store.state_dicts import read_state_dict

CLASSES = {"pnet": PNet, "rnet": RNet, "onet": ONet}


class _ChannelsLast(torch.nn.Module):
    """Applies a function to the channels of each pixel."""

    def __init__(self, function: torch.nn.Module) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x.movedim(1, -1)).movedim(-1, 1)


def _as_linear(convolution: torch.nn.Conv2d) -> torch.nn.Linear:
    linear = torch.nn.Linear(convolution.in_channels, convolution.out_channels)
    state = {"weight": convolution.weight.flatten(1).contiguous(), "bias": convolution.bias}
    linear.load_state_dict(state, assign=True)
    return linear


class Network:
    """Gives the two classes' probabilities, the box's correction and, for ONet, the landmarks.

    PNet gives logits instead, since few of its many cells need a probability.
    """

    def __init__(self, name: str, device: torch.device) -> None:
        # The classes' own way to load the weights in their wheel fails from torch 2.16 on.
        self.module = CLASSES[name](pretrained=False)
        weights = Path(str(files("facenet_pytorch")), "data", f"{name}.pt")
        # Assigned, not copied: how the weights lie in memory decides how sums are rounded.
        self.module.load_state_dict(read_state_dict(weights), assign=True)
        if name == "pnet":
            # The same sums as its 1x1 heads, in the order that earlier results were rounded in.
            # A change in the last bit moves a few crops, and with them every trained number.
            self.module.conv4_1 = _ChannelsLast(_as_linear(self.module.conv4_1))
            self.module.conv4_2 = _ChannelsLast(_as_linear(self.module.conv4_2))
            self.module.softmax4_1 = torch.nn.Identity()
            self.module.prelu1 = RowPReLU(self.module.prelu1)
        self.module.pool1 = RowMaxPool(self.module.pool1.kernel_size)
        self.module.eval().requires_grad_(False).to(device, memory_format=torch.channels_last)

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """For pixels of shape (count, height, width, 3), scaled to [-1, 1]."""
        if not len(pixels):  # RNet and ONet cannot flatten an empty batch
            return [output[:0] for output in self(pixels.new_zeros(1, *pixels.shape[1:]))]
        *regressions, classes = self.module(pixels.permute(0, 3, 1, 2))
        return [values.movedim(1, -1) for values in (classes, *regressions)]
