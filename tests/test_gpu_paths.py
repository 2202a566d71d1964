"""Every torch path, on a stand-in for a GPU, gives what it gives on the CPU."""

import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from facenet_pytorch import InceptionResnetV1

from faceparity.calibration.learned import Agenda, Ftc, Pass
from faceparity.calibration.method import Options
from faceparity.config.registry import PRESETS
from faceparity.config.schema import Decoders, Training
from faceparity.debface import training
from faceparity.debface.networks import Architecture, DebFace, FaceModel, save_model
from faceparity.debface.pools import BY_MODEL, Pool
from faceparity.debface.training import PackedFaces, Vectors, fit, reconstruct
from faceparity.faces import mtcnn
from faceparity.faces.devices import choose_device
from faceparity.faces.embedders import trial_crops
from faceparity.faces.mtcnn import Detector
from faceparity.faces.torch_models import FaceNet, TorchModel
from helpers import comparisons, synthetic_people
from stand_in_gpu import GPU, stand_in_gpu
from test_faces import face
from test_own_models import OPTIONS, Network
from test_training import BLOCKS, CLASSES, people

SHORT = {"episodes": 2, "identity_epochs": 1, "discriminator_epochs": 1, "episode_epochs": 1}


def assert_same_on_both(compute, kernel, atol=1e-5):
    """`kernel` is a call that must have been made on the GPU."""
    with stand_in_gpu() as calls:
        on_gpu = compute("auto")
    assert calls[kernel]
    np.testing.assert_allclose(on_gpu, compute("cpu"), atol=atol)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda gpu: gpu + torch.ones(2),
        lambda gpu: torch.cat([gpu * 2, torch.ones(2)]),
        lambda gpu: torch.nn.Linear(2, 2)(gpu),
        lambda gpu: torch.nn.Linear(2, 2).to(GPU)(gpu.cpu()),
        lambda gpu: torch.ones(2)[gpu.long()],
        lambda gpu: gpu.exp().numpy(),
        lambda gpu: np.asarray(gpu),
        lambda gpu: gpu.pin_memory(),
        lambda gpu: gpu.bernoulli_(0.5, generator=torch.Generator()),
    ],
)
def test_the_stand_in_refuses_what_cuda_refuses(mistake):
    with stand_in_gpu(), pytest.raises((RuntimeError, TypeError), match="GPU"):
        mistake(torch.ones(2, device=GPU))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Six faces, no two of the same size."""
    folder = tmp_path_factory.mktemp("faces")
    names = [str(folder / f"{number}.png") for number in range(6)]
    for number, name in enumerate(names):
        face(number, (54 + number, 62)).save(name)
    return pd.DataFrame({"file": names, "offset": 0, "length": 0})


def detected(files, device):
    tables = Detector(choose_device(device)).tables(files, threads=1)
    return [faces for table in tables for faces in table["faces"].to_pylist()]


def test_detection(files):
    assert_same_on_both(partial(detected, files), "conv2d")


def test_a_planted_fault_in_the_detectors_threads_is_caught(files, monkeypatch):
    def on_the_cpu(*arguments, edges=mtcnn._Resampler._edges):
        return [edge.cpu() for edge in edges(*arguments)]

    monkeypatch.setattr(mtcnn._Resampler, "_edges", on_the_cpu)
    assert len(detected(files, "cpu")) == 6
    with stand_in_gpu(), pytest.raises(RuntimeError, match="both the GPU and the CPU"):
        detected(files, "auto")


def test_a_gpu_has_several_batches_in_flight_and_fewer_once_its_memory_ends(files, monkeypatch):
    monkeypatch.setattr("faceparity.faces.images.CHUNK", 1)
    expected, cascade = detected(files, "cpu"), Detector._cascade
    all_four, failures = threading.Barrier(4, timeout=60), []

    def too_many_at_first(self, pixels):
        if len(failures) < 4:
            failures.append(all_four.wait())
            all_four.wait()
            raise torch.OutOfMemoryError
        return cascade(self, pixels)

    monkeypatch.setattr(Detector, "_cascade", too_many_at_first)
    with stand_in_gpu():
        np.testing.assert_allclose(detected(files, "auto"), expected, atol=1e-5)


def facenet(folder):
    torch.save(InceptionResnetV1().state_dict(), folder / "w.pt")
    return partial(FaceNet, weights=folder / "w.pt", face="centre", margin=0, pixels="unit")


def debface(folder):
    save_model(folder / "w", FaceModel(Architecture("small", 8, BLOCKS, CLASSES, aggregated=True)))
    return partial(DebFace, weights=folder / "w")


def own_network(folder):
    torch.save(Network().state_dict(), folder / "w.pt")
    network = {"network": "test_own_models:Network", "arguments": {}, "size": 16}
    return partial(TorchModel, weights=folder / "w.pt", **network, **OPTIONS)


@pytest.mark.parametrize("kind", [facenet, debface, own_network])
def test_embedders(tmp_path, kind):
    torch.manual_seed(0)
    make = kind(tmp_path)

    def embed(device, **options):
        embedder = make(device=device, **options)
        return embedder.embed(trial_crops(embedder.crop)[:1])

    assert_same_on_both(embed, "conv2d", atol=1e-4)
    if kind is not facenet:  # which is slow in bfloat16 on most CPUs
        with stand_in_gpu():
            reduced = embed("cuda", precision="bfloat16")
        assert 0 < np.abs(reduced - embed("cpu")).max() < 0.05


def training_set(files, takes_faces):
    vectors, table = people(12, 0)
    images = table.assign(image=table.index, dataset="x", person=table.identity)
    images[[attribute + BY_MODEL for attribute in CLASSES]] = False
    whole = np.zeros(len(images), int)
    faces = PackedFaces(pd.Index(files.file), np.arange(len(images)) % len(files), whole, whole)
    return images, faces if takes_faces else Vectors(vectors)


@pytest.mark.parametrize(
    "changes",
    [
        {"mean_matching": 30, "margin_kind": "angular"},
        {"objective": "baseface", "backbone": "frozen", "base": "x"},
        {"objective": "classifier", "attributes": "gender", "holdout": 0.3},
        {"objective": "demoid", "base": "x"},
    ],
    ids=["debface", "baseface", "classifier", "demoid"],
)
def test_trainings_with_a_resumption(files, tmp_path, monkeypatch, changes):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    settings = {"dataset": "x", "backbone": "small", "dimensions": 12, "batch_size": 8} | changes
    save_model(base := tmp_path / "base", FaceModel(Architecture("small", 12, BLOCKS, CLASSES)))
    data = training_set(files, takes_faces="base" not in changes)

    def weights(device):
        for steps in (1, 2):
            schedule = Training(**settings, steps=steps, precision="float32")
            model, _ = fit(*data, schedule, 0, choose_device(device), base, tmp_path / device)
        save_model(tmp_path / "trained", model)
        return torch.nn.utils.parameters_to_vector(model.parameters()).numpy(force=True)

    assert_same_on_both(weights, "backward")
    with stand_in_gpu():
        _, mixed = fit(*data, Training(**settings, steps=1), 0, choose_device("cuda"), base)
    assert mixed.device == "cuda (stand-in)"


def test_decoders(files, monkeypatch):
    images, faces = training_set(files, takes_faces=True)
    monkeypatch.setattr(Pool, "blocks", lambda *_: [("identity", people(12, 0)[0])])
    pool, settings = Pool(images, {"debface": {}}), Decoders(width=8, steps=2, batch_size=4)

    def drawn(device):
        table = reconstruct(pool, faces, settings, 0, device, workers=0)
        return np.frombuffer(table.pixels[1], np.uint8).astype(int)

    assert_same_on_both(drawn, "backward", atol=4)  # a GPU trains them in bfloat16


@pytest.mark.parametrize(
    ("method", "settings"), [(Agenda, SHORT), (Pass, SHORT), (Ftc, {"epochs": 1})]
)
def test_learned_methods(monkeypatch, method, settings):
    images, vectors, table = synthetic_people(people=30, shots=3, dimensions=4)
    data = comparisons(images, table, vectors)
    pairs, labels = data.pairs(), data.scored_pairs().labels

    def scores(device):
        options = Options(protocol=PRESETS["strict"].model_dump(), settings=settings, device=device)
        return method.fit(pairs, labels, options).predict(pairs).score

    monkeypatch.setattr(
        "faceparity.calibration.learned.DROPOUT", 0
    )  # each device has its own masks
    assert_same_on_both(scores, "backward")
