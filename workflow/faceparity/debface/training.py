"""Training: the inputs, the one loop and its checkpoints, and the networks that it fits.

Every random choice follows from the seed and the step, so on a CPU a resumed run is the same as an
uninterrupted one.
"""

import logging
import pickle
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor, distributed, nn
from torch.optim import Adam
from torch.optim.sgd import sgd
from torch.utils.data import DataLoader, Dataset

from faceparity.arrays import Bools, Floats, Ints, Pixels, slices
from faceparity.config.schema import Decoders, Training
from faceparity.data.splits import held_out_people
from faceparity.debface import networks
from faceparity.debface.losses import DebFaceObjective, Decoder, DemoIdObjective
from faceparity.debface.networks import IDENTITY, Architecture, FaceModel
from faceparity.debface.pools import Pool, Shards, TrainingRecord, model_labelled
from faceparity.errors import FaceparityError
from faceparity.faces.devices import Inference, choose_device, describe, send
from faceparity.faces.images import TEMPLATE_SIZE, Unreadable, load_image, resized
from faceparity.files import atomic
from faceparity.runtime import NOTICE, Progress
from faceparity.storage import column_vectors, read_arrow

KEPT_DECODED = 10_000
"""A set of this many faces, or fewer, is decoded only once."""
IMAGES_PER_PERSON = 4
LOG_EVERY = 50
CHECKPOINT_SECONDS = 300.0
MOMENTUM = 0.9
AT_ONCE = 256
UNSEEN_SHARE = 0.2
SHOWN_PEOPLE = 8
Inputs: TypeAlias = "PackedFaces | Vectors"
Batch = tuple[Tensor, dict[str, Tensor]]
"""Inputs, and their labels by name."""
History = list[dict[str, float]]
"""For every logged step, its number, its rate, its speed and the mean of each loss."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PackedFaces:
    """Aligned faces that stay on disk, with only their places in memory."""

    files: pd.Index
    file: Ints
    """-1 for an image without a face."""
    offset: Ints
    length: Ints
    mirrors: bool = True
    _decoded: dict[int, Pixels] = field(default_factory=dict)

    @classmethod
    def of(cls, images: pd.DataFrame, locations: Mapping[str, pd.DataFrame]) -> Self:
        """The faces of some data sets' images, from each data set's table of locations."""
        places = pd.concat(
            locations[str(dataset)].set_index("image").reindex(names)
            for dataset, names in images.groupby("dataset", sort=False).image
        )
        file, files = places.file.where(places.file != "").factorize()
        return cls(files, file, places.offset.to_numpy(), places.length.to_numpy())

    def usable(self) -> Bools:
        return self.file >= 0

    def load(self, rows: Ints, random: np.random.Generator | None = None) -> Tensor:
        """A batch, of which `random` mirrors about half."""
        faces = torch.from_numpy(np.stack([self._face(row) for row in rows.tolist()]))
        if random and self.mirrors:
            mirrored = torch.from_numpy(random.random(len(rows)) < 0.5)
            faces[mirrored] = faces[mirrored].flip(2)
        return faces.permute(0, 3, 1, 2)

    def _face(self, row: int) -> Pixels:
        if row in self._decoded:
            return self._decoded[row]
        path = self.files[self.file[row]]
        face = load_image(path, int(self.offset[row]), int(self.length[row]))
        if isinstance(face, Unreadable):
            problem = f"{path} has no readable image at byte {self.offset[row]}"
            raise FaceparityError(f"{problem}. Replace or remove it.")
        pixels = resized(face, TEMPLATE_SIZE)
        if len(self.file) <= KEPT_DECODED:
            self._decoded[row] = pixels
        return pixels


@dataclass(frozen=True)
class Vectors:
    """Another model's embeddings, as inputs."""

    vectors: Floats

    @classmethod
    def mapped(cls, images: pd.DataFrame, shards: Shards, path: Path) -> Self:
        """Those of some data sets' images, gathered once into the memory-mapped file `path`."""
        if not path.exists():
            with atomic(path) as scratch:
                _gather(images, shards, scratch)
        return cls(np.load(path, mmap_mode="r"))

    def usable(self) -> Bools:
        return np.asarray(self.vectors.any(axis=1))

    def load(self, rows: Ints, random: np.random.Generator | None = None) -> Tensor:
        return torch.from_numpy(np.array(self.vectors[rows]))


def _gather(images: pd.DataFrame, shards: Shards, path: Path) -> None:
    """Write the embeddings to a .npy file, with one shard in memory at a time."""
    mapped = None
    for dataset, names in images.groupby("dataset", sort=False).image:
        index = pd.Index(names)
        for shard in shards[str(dataset)]:
            table = read_arrow(shard, ["image", "embedding"])
            vectors = column_vectors(table["embedding"])
            if mapped is None:
                shape = len(images), vectors.shape[1]
                mapped = np.lib.format.open_memmap(path, "w+", np.float32, shape)
            rows = index.get_indexer(table["image"].to_pandas())
            mapped[names.index[rows[rows >= 0]]] = vectors[rows >= 0]
    assert mapped is not None
    mapped.flush()


@dataclass(frozen=True)
class Samples:
    """Inputs with their labels, and how the `rows` to train on are put into batches."""

    inputs: Inputs
    labels: Mapping[str, Ints]
    rows: Ints
    balanced_by: str = ""
    """A label whose classes have the same number of rows in every batch."""
    grouped_by: str = ""
    """A label of which a batch has several rows each of a few values, so that it holds triplets."""

    def epoch(self, size: int, random: np.random.Generator) -> Ints:
        """One epoch's batches, as rows. Every epoch has the same number of them."""
        batches = max(1, len(self.rows) // size)
        if not (self.balanced_by or self.grouped_by):
            return random.permutation(self.rows)[: batches * size].reshape(batches, -1)
        labels = self.labels[self.balanced_by or self.grouped_by]
        rows = self.rows[np.argsort(labels[self.rows], kind="stable")]
        _, starts, counts = np.unique(labels[rows], return_index=True, return_counts=True)
        if self.balanced_by:
            classes = np.tile(np.arange(size) % len(counts), (batches, 1))
            return rows[starts[classes] + random.integers(counts[classes])]
        count = min(max(2, size // IMAGES_PER_PERSON), len(counts))
        draws = [random.choice(len(counts), count, replace=False) for _ in range(batches)]
        people = np.stack(draws)[..., None]
        shots = (random.integers(counts[people]) + np.arange(IMAGES_PER_PERSON)) % counts[people]
        return rows[starts[people] + shots].reshape(batches, -1)


class _Batches(Dataset[Batch]):
    """This process's share of each step's batch."""

    def __init__(self, samples: Samples, size: int, seed: int, rank: int, processes: int) -> None:
        self.samples, self.batch_size, self.seed = samples, size, seed
        self.rank, self.processes = rank, processes
        self.latest: tuple[int, Ints] | None = None
        self.per_epoch, self.size = self.epoch(0).shape

    def epoch(self, number: int) -> Ints:
        if self.latest is None or self.latest[0] != number:
            random = np.random.default_rng([self.seed, 0, number])
            self.latest = number, self.samples.epoch(self.batch_size, random)
        return self.latest[1]

    def __getitem__(self, step: int) -> Batch:
        epoch, position = divmod(step, self.per_epoch)
        rows = np.array_split(self.epoch(epoch)[position], self.processes)[self.rank]
        random = np.random.default_rng([self.seed, 1, step, self.rank])
        labels = {name: torch.as_tensor(v[rows]).long() for name, v in self.samples.labels.items()}
        return self.samples.inputs.load(rows, random), labels

    def load(self, steps: range, workers: int) -> Iterator[Batch]:
        """Workers send bytes. Tensors would need shared memory, of which Docker gives 64 MB."""
        if not workers:
            return (self[step] for step in steps)
        loader = DataLoader(self, None, sampler=steps, num_workers=workers, collate_fn=pickle.dumps)
        return map(pickle.loads, loader)


def train(
    objective: nn.Module,
    samples: Samples,
    settings: Training,
    seed: int,
    device: torch.device,
    checkpoint: Path | None = None,
    workers: int = 0,
    *,
    adam: bool = False,
) -> History:
    """Minimise `objective(inputs, labels, share_done)["loss"]`, from the checkpoint if it exists.

    Under torchrun, each batch is divided between the processes. `adam` takes neither a schedule
    nor a checkpoint.
    """
    parallel = distributed.is_initialized()
    rank, processes = (distributed.get_rank(), distributed.get_world_size()) if parallel else (0, 1)
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.backends.cudnn.benchmark = True
    mixed = settings.precision == "bfloat16"
    if settings.precision == "auto":
        mixed = on_gpu and torch.cuda.is_bf16_supported(False)
    trainable = [p for p in objective.to(device).train().parameters() if p.requires_grad]
    optimiser = Adam(trainable, settings.learning_rate) if adam else None
    momenta = [] if adam else list(map(torch.zeros_like, trainable))
    start, history = _restore_checkpoint(checkpoint, objective, momenta)
    model = nn.parallel.DistributedDataParallel(objective) if parallel else objective

    batches = _Batches(samples, settings.batch_size, seed, rank, processes)
    steps = settings.steps or settings.epochs * batches.per_epoch
    progress = Progress(steps * batches.size, "images", start * batches.size)
    pending: list[Tensor] = []
    saved = time.monotonic()
    for step, (inputs, labels) in enumerate(batches.load(range(start, steps), workers), start):
        torch.manual_seed(np.random.default_rng([seed, 2, step, rank]).integers(2**62))
        rate = _learning_rate(settings, step // batches.per_epoch, step / steps)
        on_device = {name: send(label, device) for name, label in labels.items()}
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            terms = model(send(inputs, device), on_device, step / steps)
        objective.zero_grad()
        terms["loss"].backward()
        if optimiser:
            optimiser.step()
        else:
            _descend(trainable, momenta, rate, settings.weight_decay)

        # Losses stay on the device between log lines, so that a GPU is not kept waiting.
        pending.append(torch.stack([term.detach().float() for term in terms.values()]))
        if step % LOG_EVERY and step + 1 < steps:
            continue
        means = dict(zip(terms, torch.stack(pending).mean(dim=0).tolist(), strict=True))
        if not np.isfinite(means["loss"]):
            raise FaceparityError(f"The loss is not finite at step {step}. Lower `learning_rate`.")
        if rank == 0:
            detail = ", ".join(f"{name} {value:.3g}" for name, value in means.items())
            progress.advance(len(pending) * batches.size, detail)
            line = {"step": step + 1, "learning_rate": rate, "images_per_second": progress.rate}
            history.append(line | means)
            if checkpoint and time.monotonic() - saved >= CHECKPOINT_SECONDS:
                _save_checkpoint(checkpoint, objective, momenta, step + 1, history)
                saved = time.monotonic()
        pending = []
    objective.eval()
    return history


@torch.no_grad()
def _descend(trained: Sequence[Tensor], momenta: list[Tensor], rate: float, decay: float) -> None:
    """A step of SGD. torch's class for it imports its compiler, which outlasts a small training."""
    used = [(p, p.grad, m) for p, m in zip(trained, momenta, strict=True) if p.grad is not None]
    weights, gradients, buffers = map(list, zip(*used, strict=True))
    plain: dict[str, Any] = {"dampening": 0, "nesterov": False, "maximize": False}
    sgd(weights, gradients, buffers, lr=rate, momentum=MOMENTUM, weight_decay=decay, **plain)


def _learning_rate(settings: Training, epoch: int, share_done: float) -> float:
    if settings.rate_drops == "cosine":
        return settings.learning_rate * float(1 + np.cos(np.pi * share_done)) / 2
    return settings.learning_rate * 0.1 ** sum(epoch >= drop for drop in settings.rate_drops)


def _save_checkpoint(
    path: Path, objective: nn.Module, momenta: list[Tensor], step: int, history: History
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in objective.state_dict().items()}
    tensors |= {f"{index}/momentum_buffer": tensor for index, tensor in enumerate(momenta)}
    networks.save_tensors(path, tensors, step=step, history=history)


def _restore_checkpoint(
    path: Path | None, objective: nn.Module, momenta: list[Tensor]
) -> tuple[int, History]:
    """The next step and the history so far: 0 and nothing if there is no checkpoint."""
    if path is None or not path.exists():
        return 0, []
    tensors, notes = networks.load_tensors(path)
    parts: dict[str, dict[str, Any]] = {}
    for key, tensor in tensors.items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = tensor
    objective.load_state_dict(parts.pop("model"))
    for index, state in parts.items():
        momenta[int(index)].copy_(state["momentum_buffer"])
    log.log(NOTICE, "Resuming at step %d", notes["step"])
    return notes["step"], notes["history"]


def usable_inputs(inputs: Inputs, max_lost_share: float) -> Bools:
    """Which images have a face or an embedding. Raises if too many have none."""
    usable = inputs.usable()
    if 1 - usable.mean() > max_lost_share:
        raise FaceparityError(
            f"{(~usable).sum():,} of {len(usable):,} training images have no face or cannot be "
            "read. If they are aligned already, set the data set's `aligned`; or raise the "
            "training's `max_lost_share`."
        )
    return usable


def fit(
    images: pd.DataFrame,
    inputs: Inputs,
    settings: Training,
    seed: int,
    device: torch.device,
    base: Path | None = None,
    checkpoint: Path | None = None,
    workers: int = 0,
) -> tuple[FaceModel, TrainingRecord]:
    """Train one network on labelled `images`. `base` holds the weights that DemoID builds on, and
    `workers` decode faces for a GPU."""
    usable = usable_inputs(inputs, settings.max_lost_share)
    held_out = held_out_people(images.person, settings.holdout, seed)
    tested = usable & ((images.dataset == settings.test_dataset).to_numpy() | held_out)
    trained = usable & ~tested
    log.info("Device: %s", describe(device))
    # Sums in the backward pass depend on the number of threads, so it is a setting.
    torch.set_num_threads(settings.threads)
    torch.manual_seed(seed)
    objective, samples = _recipe(images, inputs, trained, settings, base)
    workers = workers if device.type == "cuda" and not settings.takes_embeddings else 0
    losses = train(objective, samples, settings, seed, device, checkpoint, workers)
    classes = pd.DataFrame()
    if settings.objective == "classifier":
        classes = _class_counts(objective.model, samples, trained, tested, device)
    return objective.model, TrainingRecord(
        pd.DataFrame(losses),
        classes,
        describe(device),
        images=int(trained.sum()),
        lost_images=int((~usable).sum()),
        model_labelled=model_labelled(images, settings.attributes),
        datasets=images.dataset.unique().tolist(),
        held_out=images.person[held_out].dropna().unique().tolist(),
    )


def _recipe(
    images: pd.DataFrame, inputs: Inputs, trained: Bools, settings: Training, base: Path | None
) -> tuple[DebFaceObjective | DemoIdObjective, Samples]:
    labels, classes = {}, {}
    for attribute in settings.attributes:
        labels[attribute], names = images[attribute].factorize(sort=True)
        classes[attribute] = names.tolist()
        if images[attribute][trained].nunique() < 2:
            problem = f"The training set has fewer than two classes of {attribute}"
            fix = "Label it, name a labeller for it, or remove it from `attributes`."
            raise FaceparityError(f"{problem}. {fix}")
    if settings.objective == "classifier":
        (attribute,) = settings.attributes
        rows = np.flatnonzero(trained & (labels[attribute] >= 0))
        samples = Samples(inputs, labels, rows, attribute if settings.balanced else "")
        people = 0
    else:
        labels[IDENTITY], names = images.person.where(trained).factorize()
        people = len(names)
        if (labels[IDENTITY][trained] < 0).any() or people < 2:
            raise FaceparityError("Training needs every image's identity, and two or more people.")
        samples = Samples(inputs, labels, np.flatnonzero(trained))
    if settings.objective == "demoid":
        assert base
        debface = networks.load_model(base)
        if IDENTITY not in debface.architecture.blocks or not debface.architecture.classes:
            raise FaceparityError("The `base` of a DemoID training must be a DebFace model.")
        model = FaceModel(replace(debface.architecture, aggregated=True))
        model.encoder, model.classifiers = debface.encoder, debface.classifiers
        return DemoIdObjective(model), replace(samples, grouped_by=IDENTITY)
    size = inputs.vectors.shape[1] if isinstance(inputs, Vectors) else 0
    architecture = Architecture(settings.backbone, settings.dimensions, list(labels), classes, size)
    return DebFaceObjective(FaceModel(architecture), people, settings), samples


def _class_counts(
    model: FaceModel, samples: Samples, trained: Bools, tested: Bools, device: torch.device
) -> pd.DataFrame:
    """Each class's images in training and in the test, and how many of those were right."""
    ((attribute, classes),) = model.architecture.classes.items()
    labels = samples.labels[attribute]
    right = np.zeros(len(labels), bool)
    scored = np.flatnonzero(tested & (labels >= 0))
    for part in slices(len(scored), AT_ONCE):
        logits = Inference(device).run(model, samples.inputs.load(scored[part]), AT_ONCE)
        right[scored[part]] = logits.argmax(axis=1) == labels[scored[part]]
    counts = pd.DataFrame({"class": classes})
    for name, members in {"training": trained, "testing": tested, "right": right}.items():
        counts[name] = np.bincount(labels[members & (labels >= 0)], minlength=len(classes))
    return counts


def reconstruct(
    pool: Pool, faces: PackedFaces, settings: Decoders, seed: int, wanted_device: str, workers: int
) -> pd.DataFrame:
    """Train a decoder for each block of each model, and draw some people that they never saw.

    A row has the RGB bytes of one decoder's faces, side by side. The first has the originals.
    """
    images, device = pool.images, choose_device(wanted_device)
    log.info("Device: %s", describe(device))
    blocks = {(role, name): block for role in pool.shards for name, block in pool.blocks(role)}
    usable = faces.usable() & np.all([block.any(axis=1) for block in blocks.values()], axis=0)
    unseen = held_out_people(images.person, UNSEEN_SHARE, seed)
    people = images[usable & unseen].sample(frac=1, random_state=seed).drop_duplicates("person")
    shown = people.index[:SHOWN_PEOPLE].to_numpy(copy=True)
    rows = np.flatnonzero(usable & ~unseen)
    samples = Samples(replace(faces, mirrors=False), {"row": np.arange(len(images))}, rows)
    schedule = Training(dataset=["tested"], rate_drops=[], **settings.model_dump(exclude={"width"}))
    drawn = {("", "original"): faces.load(shown).numpy()}
    for key, block in blocks.items():
        torch.manual_seed(seed)
        features = torch.tensor(block)
        decoder = Decoder(features, faces.load, rows, settings.width)
        train(decoder, samples, schedule, seed, device, adam=True, workers=workers)
        scaled = Inference(device).run(decoder.draw, features[shown], SHOWN_PEOPLE)
        drawn[key] = (scaled.clip(-1, 1) + 1) * 127.5
    strips = [pixels.transpose(2, 0, 3, 1).astype(np.uint8).tobytes() for pixels in drawn.values()]
    return pd.DataFrame(list(drawn), columns=["model", "block"]).assign(pixels=strips)
