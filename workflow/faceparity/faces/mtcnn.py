"""MTCNN (Zhang et al., 2016) over images of any sizes.

It finds the same faces as facenet-pytorch's MTCNN(), whose weights and conventions it uses. That
one resamples candidates one at a time, and raises on tiny images and on boxes outside them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from faceparity.arrays import Floats, Ints
from faceparity.faces.images import DETECTED, FIELDS, Unreadable, load_ahead
from faceparity.faces.torch_models import facenet_folder, read_state_dict
from faceparity.runtime import in_order

MIN_FACE = 20
CELL, STRIDE = 12, 2
PYRAMID_FACTOR = 0.709
# ArcFace's last threshold is 0.8. Suppression goes by confidence, so filtering the faces found
# at 0.7 gives the same ones, and one detection serves every model.
PROPOSAL_THRESHOLD, REFINED_THRESHOLD = 0.6, 0.7
# On a CPU, small batches stay in the cache.
BATCH_PIXELS = {"cpu": 500_000, "cuda": 16_000_000}
CROP_PIXELS = {"cpu": 40_000, "cuda": 2_000_000}
IN_FLIGHT_ON_GPU = 4
"""The cascade often waits for a GPU's answer, most of all on images that each have their own size.
Other batches fill those waits."""
NO_FACES = np.empty((0, FIELDS), np.float32)


class Detector:
    """The cascade of three networks. A box is a row of left, top, right and bottom."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.pnet, self.rnet, self.onet = PNet(device), RNet(device), ONet(device)
        self.batch_pixels = BATCH_PIXELS[device.type]

    def tables(self, images: pd.DataFrame, threads: int) -> Iterator[pa.Table]:
        """A `DETECTED` row for each row of a table of images, batch by batch."""
        done, at_once = 0, threads if self.device.type == "cpu" else IN_FLIGHT_ON_GPU
        while done < len(images):
            try:
                batches = load_ahead(images.iloc[done:], threads)
                for table in in_order(self._table, batches, at_once):
                    done += len(table)
                    yield table
            except torch.OutOfMemoryError:  # on one image, which may fit without the other batches
                if at_once == 1:
                    raise
                at_once //= 2

    def _table(self, batch: Sequence[Image.Image | Unreadable]) -> pa.Table:
        detected = iter(self.detect([one for one in batch if not isinstance(one, Unreadable)]))
        rows = []
        for image in batch:
            if isinstance(image, Unreadable):
                values = (image.reason, 0, 0, list[float]())
            else:
                values = ("", *image.size, next(detected).ravel().tolist())
            rows.append(dict(zip(DETECTED.names, values, strict=True)))
        return pa.Table.from_pylist(rows, DETECTED)

    def detect(self, images: Sequence[Image.Image]) -> list[Floats]:
        """Every face of each image, as rows of `FIELDS` numbers."""
        detected: list[Floats] = [NO_FACES] * len(images)
        by_size = defaultdict(list)
        for index, image in enumerate(images):
            if min(image.size) >= MIN_FACE:
                by_size[image.size].append(index)
        for (width, height), waiting in by_size.items():
            while waiting:
                batch = waiting[: max(1, self.batch_pixels // (width * height))]
                try:
                    faces, owner = self._cascade(np.stack([np.asarray(images[n]) for n in batch]))
                except torch.OutOfMemoryError:
                    if len(batch) == 1:
                        raise
                    self.batch_pixels = len(batch) // 2 * width * height
                    continue
                for place, index in enumerate(batch):
                    detected[index] = faces[owner == place]
                del waiting[: len(batch)]
        return detected

    @torch.inference_mode()
    def _cascade(self, pixels: Ints) -> tuple[Floats, Ints]:
        """The faces, and the image that each is in."""
        resampler = _Resampler(torch.from_numpy(pixels).to(self.device))
        proposals = zip(*self._proposals(resampler), strict=True)
        boxes, owner, level, confidence, shifts = map(np.concatenate, proposals)
        keep = _suppress(boxes, confidence, owner * (level.max(initial=0) + 1) + level, 0.5)
        keep = keep[_suppress(boxes[keep], confidence[keep], owner[keep], 0.7)]
        boxes, owner = _squared(_corrected(boxes[keep], shifts[keep], 0)), owner[keep]

        boxes, owner, confidence, shifts = self._refine(self.rnet, 24, resampler, boxes, owner)
        keep = _suppress(boxes, confidence, owner, 0.7)
        boxes, owner = _squared(_corrected(boxes[keep], shifts[keep], 1)), owner[keep]

        refined = self._refine(self.onet, 48, resampler, boxes, owner)
        boxes, owner, confidence, shifts, points = refined
        corner, sides = boxes[:, None, :2], boxes[:, None, 2:] - boxes[:, None, :2] + 1
        landmarks = sides * points.reshape(-1, 2, 5).transpose(0, 2, 1) + corner - 1
        boxes = _corrected(boxes, shifts, 1)
        keep = _suppress(boxes, confidence, owner, 0.7, nested=True)
        return np.c_[boxes, confidence, landmarks.reshape(-1, 10)][keep], owner[keep]

    def _proposals(
        self, resampler: "_Resampler"
    ) -> Iterator[tuple[Floats, Ints, Ints, Floats, Floats]]:
        scale, level = CELL / MIN_FACE, 0
        while level == 0 or min(resampler.height, resampler.width) * scale >= CELL:
            shape = int(resampler.height * scale + 1), int(resampler.width * scale + 1)
            logits, shifts = self.pnet(resampler.whole(*shape))
            possible = (logits[..., 1] > logits[..., 0]).nonzero()
            confidence = logits[possible.unbind(1)].softmax(-1)[:, 1]
            likely = confidence >= PROPOSAL_THRESHOLD
            cells = possible[likely]
            outputs = confidence[likely].cpu().numpy(), shifts[cells.unbind(1)].cpu().numpy()
            image, row, column = cells.cpu().numpy().T
            corner = STRIDE * np.column_stack([column, row]).astype(np.float32)
            boxes = np.floor(np.hstack([corner + 1, corner + CELL]) / np.float32(scale))
            yield boxes, image, np.full(len(image), level), *outputs
            scale, level = scale * PYRAMID_FACTOR, level + 1

    def _refine(
        self, network: "RNet | ONet", size: int, resampler: "_Resampler", boxes: Floats, owner: Ints
    ) -> list[np.ndarray]:
        """The boxes that pass, their images, and the network's outputs for them."""
        corners: Ints = boxes.astype(np.int64) - np.array([1, 1, 0, 0])
        corners = corners.clip(0, [resampler.width, resampler.height] * 2)
        inside = np.flatnonzero((corners[:, 2:] > corners[:, :2]).all(axis=1))
        step = CROP_PIXELS[self.device.type] // size**2
        parts = [
            network(resampler.windows(owner[rows], corners[rows], size))
            for rows in np.split(inside, range(step, len(inside), step))
        ]
        classes, *regressions = (torch.cat(o).cpu().numpy() for o in zip(*parts, strict=True))
        columns = boxes[inside], owner[inside], classes[:, 1], *regressions
        return [values[classes[:, 1] > REFINED_THRESHOLD] for values in columns]


def _suppress(
    boxes: Floats, confidence: Floats, batch: Ints, limit: float, *, nested: bool = False
) -> Ints:
    """The boxes that no more confident one of the same batch overlaps by more than the limit.

    Overlap is over the union or, with `nested`, over the smaller box, counting edges as pixels.
    """
    # Confidences near 1 often tie. facenet-pytorch's last step then keeps the later box.
    order = np.lexsort((np.arange(len(boxes)) * (-1 if nested else 1), -confidence, batch))
    low, high = boxes[order, :2].T, boxes[order, 2:].T + nested
    table = np.vstack([low, high, (high - low).prod(axis=0)])
    waiting, kept = order, np.zeros(len(boxes), bool)
    # Each round keeps the best waiting box of every batch, and drops those that it overlaps.
    while len(waiting):
        is_best = np.diff(batch[waiting], prepend=-1) > 0
        kept[waiting[is_best]] = True
        best = table.compress(is_best, axis=1).take(is_best.cumsum() - 1, axis=1)
        sides = np.minimum(best[2:4], table[2:4]) - np.maximum(best[:2], table[:2])
        shared = np.maximum(sides, 0).prod(axis=0)
        whole = np.minimum(best[4], table[4]) if nested else best[4] + table[4] - shared
        stays = (shared <= limit * whole) & ~is_best
        waiting, table = waiting[stays], table.compress(stays, axis=1)
    return order[kept[order]]


def _corrected(boxes: Floats, shifts: Floats, edge: int) -> Floats:
    return boxes + shifts * np.tile(boxes[:, 2:] - boxes[:, :2] + edge, 2)


def _squared(boxes: Floats) -> Floats:
    sides = boxes[:, 2:] - boxes[:, :2]
    longer = sides.max(axis=1, keepdims=True)
    corner = boxes[:, :2] + sides * 0.5 - longer * 0.5
    return np.hstack([corner, corner + longer])


class _Resampler:
    """Area resampling of any window of a batch, from its running sums."""

    def __init__(self, pixels: Tensor) -> None:
        self.count, self.height, self.width, _ = pixels.shape
        # A sum may wrap round in 32 bits; the differences between sums are right all the same.
        shape = self.count, self.height + 1, self.width + 1, 3
        self.sums = pixels.new_zeros(shape, dtype=torch.int32)
        self.sums[:, 1:, 1:] = pixels.cumsum(2, dtype=torch.int32)
        if pixels.is_cuda:
            self.sums = self.sums.cumsum(1, dtype=torch.int32)
        else:
            rows = self.sums.numpy()
            for row in range(1, self.height):  # many times quicker than cumsum across strides
                rows[:, row + 1] += rows[:, row]

    def _edges(self, start: Ints | int, length: Ints | int, size: int) -> tuple[Tensor, Tensor]:
        steps = np.arange(size + 1) * length
        low, high = start + steps[..., :-1] // size, start - (-steps[..., 1:] // size)
        device = self.sums.device
        return torch.as_tensor(low, device=device), torch.as_tensor(high, device=device)

    @staticmethod
    def _scaled(totals: Tensor, areas: Tensor) -> Tensor:
        return totals.float().div_(areas.float()[..., None]).sub_(127.5).div_(128)

    def whole(self, height: int, width: int) -> Tensor:
        top, bottom = self._edges(0, self.height, height)
        left, right = self._edges(0, self.width, width)
        rows = (self.sums.index_select(1, bottom) - self.sums.index_select(1, top)).flatten(2)
        channels = torch.arange(3, device=rows.device)
        right3, left3 = ((3 * edge[:, None] + channels).flatten() for edge in (right, left))
        wanted = (self.count, height, -1)
        totals = rows.gather(2, right3.expand(wanted)) - rows.gather(2, left3.expand(wanted))
        areas = (bottom - top)[:, None] * (right - left)
        return self._scaled(totals.unflatten(2, (width, 3)), areas)

    def windows(self, image: Ints, corners: Ints, size: int) -> Tensor:
        left, right = self._edges(corners[:, :1], corners[:, 2:3] - corners[:, :1], size)
        top, bottom = self._edges(corners[:, 1:2], corners[:, 3:] - corners[:, 1:2], size)
        first_row = torch.as_tensor(image[:, None] * (self.height + 1), device=left.device)
        flat = self.sums.view(-1, 3)

        def at(rows: Tensor, columns: Tensor) -> Tensor:
            places = ((first_row + rows) * (self.width + 1))[:, :, None] + columns[:, None]
            return flat.index_select(0, places.flatten())

        totals = at(bottom, right) - at(bottom, left) - at(top, right) + at(top, left)
        areas = (bottom - top)[:, :, None] * (right - left)[:, None]
        return self._scaled(totals.view(-1, size, size, 3), areas)


class _Network:
    """Takes pixels of shape (count, height, width, 3), scaled to [-1, 1]."""

    def __init__(self, device: torch.device) -> None:
        name = type(self).__name__.lower()
        self.weights: dict[str, Tensor] = {}
        # How the weights lie in memory decides how sums are rounded. A change in the last bit
        # moves a few crops, and with them every trained number.
        for key, weights in read_state_dict(facenet_folder() / f"data/{name}.pt").items():
            if weights.shape[2:] == (1, 1):
                weights = weights.flatten(1).contiguous()  # a dense layer over each pixel
            layout = torch.channels_last if weights.ndim == 4 else torch.preserve_format
            self.weights[key] = weights.to(device, memory_format=layout)

    def conv(self, number: int, x: Tensor) -> Tensor:
        """A convolution and its PReLU."""
        return self.prelu(number, torch.conv2d(x, *self._layer(f"conv{number}")))

    def dense(self, layer: str, x: Tensor) -> Tensor:
        return functional.linear(x, *self._layer(layer))

    def prelu(self, number: int, x: Tensor) -> Tensor:
        return torch.prelu(x, self.weights[f"prelu{number}.weight"])

    def _layer(self, layer: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"]


def _pool(x: Tensor, size: int) -> Tensor:
    return functional.max_pool2d(x, size, stride=2, ceil_mode=True)


def _flat(x: Tensor) -> Tensor:
    """Column by column, as the dense layers were trained."""
    return x.permute(0, 3, 2, 1).flatten(1)


class PNet(_Network):
    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """Each cell's two logits and its box's correction. Few cells need a probability."""
        x = torch.conv2d(pixels.movedim(-1, 1), *self._layer("conv1"))
        x = row_max_pool(row_prelu(x, self.weights["prelu1.weight"]), 2)
        cells = self.conv(3, self.conv(2, x)).movedim(1, -1)
        return [self.dense("conv4_1", cells), self.dense("conv4_2", cells)]


class RNet(_Network):
    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """The two classes' probabilities, and the box's correction."""
        x = row_max_pool(self.conv(1, pixels.movedim(-1, 1)), 3)
        x = _pool(self.conv(2, x), 3)
        x = self.prelu(4, self.dense("dense4", _flat(self.conv(3, x))))
        return [self.dense("dense5_1", x).softmax(1), self.dense("dense5_2", x)]


class ONet(_Network):
    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """The two classes' probabilities, the box's correction, and the landmarks."""
        x = row_max_pool(self.conv(1, pixels.movedim(-1, 1)), 3)
        x = _pool(self.conv(2, x), 3)
        x = _pool(self.conv(3, x), 2)
        x = self.prelu(5, self.dense("dense5", _flat(self.conv(4, x))))
        classes = self.dense("dense6_1", x).softmax(1)
        return [classes, self.dense("dense6_2", x), self.dense("dense6_3", x)]


def row_prelu(x: Tensor, slopes: Tensor) -> Tensor:
    """torch's own result to the last bit, in a fraction of its time on a CPU.

    Where the channels come last, torch vectorises over those of one pixel, and MTCNN has too few.
    """
    count, channels, height, width = x.shape
    rows = x.movedim(1, -1).reshape(count * height, width * channels)
    activated = torch.prelu(rows, slopes.repeat(width))
    return activated.view(count, height, width, channels).movedim(-1, 1)


def row_max_pool(x: Tensor, size: int) -> Tensor:
    """By whole rows, as `row_prelu`, with a stride of 2 and a last window that may overhang."""
    x = x.movedim(1, -1)
    for axis in (1, 2):
        x = x.movedim(axis, 0)
        end = len(x) - size + 2
        largest = x[:end:2].clone()
        for offset in range(1, size):
            shifted = x[offset : offset + end : 2]
            covered = largest[: len(shifted)]
            torch.maximum(covered, shifted, out=covered)
        x = largest.movedim(0, axis)
    return x.movedim(-1, 1)
