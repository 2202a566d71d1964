"""DebFace's networks and losses, and the loop that trains them."""

import itertools
import math
import multiprocessing
import os

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from torch import distributed
from torch.nn import functional

from faceparity.config.schema import Training
from faceparity.data.splits import folds_of_people, held_out_people
from faceparity.debface import training as loop
from faceparity.debface.losses import DebFaceObjective, Decoder, hard_triplet_loss
from faceparity.debface.networks import (
    Architecture,
    FaceModel,
    load_model,
    save_model,
    save_tensors,
)
from faceparity.debface.pools import BY_MODEL, TrainingRecord, probe
from faceparity.debface.training import Samples, Vectors, fit, usable_inputs
from faceparity.errors import FaceparityError
from faceparity.faces.devices import joined
from faceparity.faces.torch_models import to_onnx
from faceparity.storage import write_table

CPU = torch.device("cpu")
CLASSES = {"gender": ["f", "m"], "age": list("123456"), "race": list("abcd")}
BLOCKS = [*CLASSES, "identity"]


def people(count, seed):
    """Vectors that carry identity and three attributes, with the table that labels them."""
    random, person = np.random.default_rng(seed), np.repeat(np.arange(count), 6)
    table = pd.DataFrame({a: random.choice(names, count)[person] for a, names in CLASSES.items()})
    vectors = random.normal(size=(count, 48))[person] + 0.4 * random.normal(size=(len(person), 48))
    for place, (attribute, names) in enumerate(CLASSES.items()):
        vectors += (
            0.6
            * np.random.default_rng(place).normal(size=(len(names), 48))[
                pd.Index(names).get_indexer(table[attribute])
            ]
        )
    return vectors.astype(np.float32), table.assign(identity=person)


def trained(seed=0, checkpoint=None, **changes):
    """A frozen backbone's model and record."""
    settings = {"dataset": "x", "backbone": "frozen", "base": "x", "dimensions": 24}
    settings |= {"epochs": 12, "rate_drops": [9], "batch_size": 128, "learning_rate": 0.05}
    settings |= {"weight_decay": 0.01, "scale": 16, "margin": 0.2}
    vectors, table = people(300, 0)
    images = table.assign(image=table.index, dataset="x", person=table.identity)
    images[[attribute + BY_MODEL for attribute in CLASSES]] = False
    training = Training(**settings | changes)
    return fit(images, Vectors(vectors), training, seed, CPU, checkpoint=checkpoint)


def batch(model, count=12, identities=7):
    torch.manual_seed(0)
    labels = {a: torch.randint(len(names), (count,)) for a, names in CLASSES.items()}
    size = (model.architecture.inputs,) if model.architecture.inputs else (3, 112, 112)
    return 255 * torch.rand(count, *size), labels | {
        "identity": torch.randint(identities, (count,))
    }


@pytest.fixture
def objective():
    torch.manual_seed(0)
    return DebFaceObjective(
        FaceModel(Architecture("frozen", 5, BLOCKS, CLASSES, 9)),
        7,
        Training(dataset="x", mean_matching=30),
    )


@pytest.mark.parametrize(
    ("term", "updated"),
    [
        ("demographic", {"classifiers"}),
        ("identity", {"centres"}),
        ("distribution", {"distribution"}),
        ("adversarial", set()),
        ("factorisation", set()),
        ("mean_matching", set()),
    ],
)
def test_each_loss_reaches_only_what_it_may_update(objective, term, updated):
    objective(*batch(objective.model), 1.0)[term].backward()
    reached = {
        n.removeprefix("model.").split(".")[0]
        for n, p in objective.named_parameters()
        if p.grad is not None and p.grad.any()
    }
    assert reached == updated | {"encoder"}


def test_the_losses_have_the_papers_values(objective):
    inputs, labels = batch(objective.model)
    labels["race"][:3] = -1
    torch.manual_seed(1)
    terms = objective(inputs, labels, 0.25)
    blocks = dict(zip(BLOCKS, objective.model.encode(inputs).split(5, dim=1), strict=True))
    heads = dict(zip(CLASSES, objective.model.classifiers, strict=True))
    heads["identity"] = lambda f: (
        64 * functional.cosine_similarity(f[:, None], objective.centres, dim=2)
    )

    def against_uniform(logits):
        return functional.cross_entropy(logits, torch.full_like(logits, 1 / logits.shape[1]))

    torch.manual_seed(1)
    rows = torch.cat(
        [
            torch.cat(list(blocks.values()), 1),
            torch.cat([b[torch.randperm(12)] for b in blocks.values()], 1),
        ]
    )
    unit, margin = (
        functional.normalize(blocks["identity"]),
        64 * 0.35 * functional.one_hot(labels["identity"], 7),
    )
    groups = [labels[a] == g for a in CLASSES for g in labels[a].unique() if g >= 0]
    expected = {
        "demographic": sum(
            functional.cross_entropy(heads[a](blocks[a]), labels[a], ignore_index=-1)
            for a in CLASSES
        ),
        "identity": functional.cross_entropy(
            heads["identity"](blocks["identity"]) - margin, labels["identity"]
        ),
        "adversarial": sum(
            against_uniform(heads[t](blocks[u])) for t, u in itertools.permutations(BLOCKS, 2)
        )
        - 3 * math.log(2 * 6 * 4 * 7),
        "distribution": functional.cross_entropy(
            objective.distribution(rows), torch.tensor([1] * 12 + [0] * 12)
        ),
        "factorisation": against_uniform(objective.distribution(rows)) - math.log(2),
        "mean_matching": sum(
            g.float().mean() * (unit[g].mean(0) - unit.mean(0)).square().sum() for g in groups
        ),
    }
    expected["loss"] = sum(expected.values()) + (15 - 1) * expected["mean_matching"]
    torch.testing.assert_close(terms, expected, rtol=1e-4, atol=1e-4)


def test_the_angular_margin_adds_to_the_angle(objective):
    objective.settings = Training(dataset="x", scale=1, margin=0.5, margin_kind="angular")
    loss = objective._margin_loss(torch.tensor([[math.cos(1), 0.2]]), torch.tensor([0]))
    assert loss.item() == pytest.approx(math.log(1 + math.exp(0.2 - math.cos(1.5))))


def test_the_triplet_loss_is_the_mean_over_hard_triplets():
    torch.manual_seed(0)
    unit, person = functional.normalize(torch.randn(9, 3)), torch.arange(9) // 3
    triplets = [
        (a, p, n)
        for a, p, n in itertools.permutations(range(9), 3)
        if person[a] == person[p] != person[n]
    ]
    losses = torch.stack(
        [unit[a].dist(unit[p]) ** 2 - unit[a].dist(unit[n]) ** 2 + 1 for a, p, n in triplets]
    )
    torch.testing.assert_close(hard_triplet_loss(unit, person), losses[losses > 0].mean())
    assert hard_triplet_loss(torch.eye(3)[person], person) == 0


def test_the_adversarial_loss_beats_a_control_without_it():
    def confidence_on_foreign_blocks(model):
        with torch.no_grad():
            blocks = model.split(model.encode(torch.from_numpy(people(200, 1)[0])))
            logits = [
                head(blocks[u]) for t, head in model.heads().items() for u in blocks if u != t
            ]
        return sum(-z.log_softmax(1).mean() - math.log(z.shape[1]) for z in logits)

    (debface, record), (control, _) = trained(), trained(adversarial_weight=0)
    assert confidence_on_foreign_blocks(debface) < min(
        0.3, confidence_on_foreign_blocks(control) / 4
    )
    assert record.history.identity.iloc[-1] < record.history.identity[0] / 3


def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, monkeypatch):
    whole, _ = trained(epochs=6)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    trained(checkpoint=tmp_path / "resume", steps=23)
    resumed, record = trained(checkpoint=tmp_path / "resume", epochs=6)
    assert record.history.step.tolist() == [1, 23, 51, 84]
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_it_goes_on_from_a_checkpoint_of_torchs_own_sgd_as_that_would(tmp_path):
    class Squares(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.unused, self.layer = torch.nn.Linear(2, 2), torch.nn.Linear(3, 1)

        def forward(self, inputs, labels=None, share_done=0):
            return {"loss": (self.layer(inputs) - 1).square().mean()}

    vectors = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
    plain, resumed = Squares(), Squares()
    optimiser = torch.optim.SGD(plain.parameters(), 0.05, momentum=0.9, weight_decay=0.1)
    for step in range(6):
        if step == 2:
            stored = {f"model/{name}": tensor for name, tensor in plain.state_dict().items()}
            for index, state in optimiser.state_dict()["state"].items():
                stored |= {f"{index}/{name}": tensor for name, tensor in state.items()}
            save_tensors(tmp_path / "resume", stored, step=step, history=[])
        optimiser.zero_grad()
        plain(torch.from_numpy(vectors))["loss"].backward()
        optimiser.step()

    schedule = {"steps": 6, "learning_rate": 0.05, "weight_decay": 0.1, "rate_drops": []}
    settings = Training(dataset="x", batch_size=8, **schedule)
    samples = Samples(Vectors(vectors), {}, np.arange(8))
    loop.train(resumed, samples, settings, 0, CPU, tmp_path / "resume")
    torch.testing.assert_close(resumed.state_dict(), plain.state_dict())


def test_mixed_precision_trains():
    losses = trained(precision="bfloat16", epochs=8)[1].history.identity
    assert losses.iloc[-1] < losses[0] / 2


def test_a_classifier_is_tested_on_held_out_people_and_its_record_reads_back(tmp_path):
    model, record = trained(objective="classifier", attributes="race", holdout=0.2, epochs=2)
    record.save(tmp_path / "history", Training(dataset="x"), 0)
    record = TrainingRecord.load(tmp_path / "history")
    vectors, table = people(300, 0)
    guesses = np.array(CLASSES["race"])[model(torch.from_numpy(vectors)).argmax(dim=1)]
    tested = table.identity.isin(record.held_out)
    counts = {"training": ~tested, "testing": tested, "right": tested & (guesses == table.race)}
    expected = pd.DataFrame(counts).groupby(table.race).sum()
    assert record.classes.set_index("class").to_dict() == expected.to_dict()
    assert (record.images, len(record.held_out)) == (1440, 60)


def test_a_history_of_the_first_release_loads(tmp_path):
    notes = {"device": "cpu", "images": 8, "lost_images": 1, "model_labelled": [], "classes": []}
    write_table(tmp_path / "history", pd.DataFrame({"step": [1, 7]}), **notes)
    record = TrainingRecord.load(tmp_path / "history")
    assert (record.steps, record.images, record.held_out) == (7, 8, [])


def test_a_training_set_that_lost_too_many_faces_is_refused():
    inputs = Vectors(np.array([[1], [1], [1], [0]], np.float32))
    assert usable_inputs(inputs, 0.25).tolist() == [True] * 3 + [False]
    with pytest.raises(FaceparityError, match="1 of 4 training images"):
        usable_inputs(inputs, 0.2)


def train_as_rank(rank, folder):
    distributed.init_process_group("gloo", f"file://{folder}/group", world_size=2, rank=rank)
    try:
        model, _ = trained(seed=rank, steps=20)
    finally:
        distributed.destroy_process_group()
    torch.save(dict(model.named_parameters()), folder / str(rank))


def test_two_processes_stay_in_step(tmp_path):
    other = multiprocessing.get_context("spawn").Process(target=train_as_rank, args=(1, tmp_path))
    other.start()
    train_as_rank(0, tmp_path)
    other.join()
    first, second = (torch.load(tmp_path / rank) for rank in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert not torch.equal(first["encoder.0.weight"], trained(steps=1)[0].encoder[0].weight)


def fail_in_the_second_process(rank, folder, all_are_leaving):
    """Leaving a group is collective in NCCL, and is made so here for gloo."""
    join = distributed.init_process_group
    distributed.init_process_group = lambda backend: join(
        backend, f"file://{folder}/group", world_size=2, rank=rank
    )
    distributed.destroy_process_group = all_are_leaving.wait
    os.environ.update(LOCAL_RANK=str(rank), WORLD_SIZE="2")
    with joined("cpu"):
        distributed.barrier()
        if rank == 1:
            raise FaceparityError("An image cannot be read.")
        distributed.all_reduce(torch.ones(1))


def test_an_error_in_one_process_ends_both(tmp_path):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(2)
    processes = [
        context.Process(target=fail_in_the_second_process, args=(rank, tmp_path, barrier))
        for rank in range(2)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    statuses = [process.exitcode for process in processes]
    for process in processes:
        process.kill()
    assert statuses == [1, 1]


def test_workers_give_the_same_batches_without_shared_memory():
    faces = np.random.default_rng(0).random((20, 4, 4, 3)).transpose(0, 3, 1, 2)
    samples = Samples(Vectors(faces), {"row": np.arange(20)}, np.arange(20))
    batches = loop._Batches(samples, 4, seed=0, rank=0, processes=1)
    sent, own = (list(batches.load(range(2, 7), workers)) for workers in (2, 0))
    torch.testing.assert_close(sent, own, rtol=0, atol=0, check_stride=True)
    assert not any(inputs.is_shared() or labels["row"].is_shared() for inputs, labels in sent)


@pytest.mark.parametrize("aggregated", [False, True])
def test_saved_weights_and_the_onnx_export_match_torch(tmp_path, aggregated):
    model = FaceModel(Architecture("small", 8, BLOCKS, CLASSES, aggregated=aggregated))
    inputs, _ = batch(model, count=5)
    model(inputs)  # gives the batch norms statistics of their own
    expected = model.eval()(inputs).detach()
    save_model(tmp_path / "w", model)
    session = onnxruntime.InferenceSession(
        to_onnx(load_model(tmp_path / "w"), (3, 112, 112)), providers=["CPUExecutionProvider"]
    )
    np.testing.assert_allclose(session.run(None, {"data": inputs.numpy()})[0], expected, atol=1e-4)
    assert expected.shape == (5, 8)


def test_the_papers_network_has_its_size_and_a_narrow_one_learns_ms1mv2s_classes(monkeypatch):
    with torch.device("meta"):
        encoder = FaceModel(Architecture("debface50", 512, BLOCKS, CLASSES)).encoder
    assert round(sum(p.numel() for p in encoder.parameters()) / 1e6, 1) == 82.1
    monkeypatch.setattr("faceparity.debface.networks.STAGES", [(8, 2)] * 4)
    torch.manual_seed(0)
    model = FaceModel(Architecture("debface50", 16, BLOCKS, CLASSES))
    objective = DebFaceObjective(model, 85_742, Training(dataset="x"))
    inputs, labels = batch(model, count=4, identities=85_742)
    labels = {name: codes.numpy() for name, codes in labels.items()}
    samples = Samples(Vectors(inputs.numpy()), labels, np.arange(4))
    settings = Training(dataset="x", epochs=2, batch_size=4, learning_rate=1e-3)
    first, last = loop.train(objective, samples, settings, 0, CPU)
    assert last["identity"] < first["identity"]


@pytest.mark.parametrize("backbone", ["ir50", "resnet18", "resnet34"])
def test_the_other_backbones_give_one_vector_per_face(backbone):
    with torch.device("meta"):
        vectors = FaceModel(Architecture(backbone, 6)).eval()(torch.zeros(1, 3, 112, 112))
    assert vectors.shape == (1, 6)


def test_batches_are_balanced_or_hold_several_images_of_distinct_people():
    labels, random = np.repeat([0, 1, 2, 3], [80, 9, 7, 4]), np.random.default_rng(0)
    assert all(
        np.bincount(labels[rows]).tolist() == [3] * 4
        for rows in Samples(None, {"x": labels}, np.arange(100), balanced_by="x").epoch(12, random)
    )
    for rows in Samples(None, {"x": labels}, np.arange(100), grouped_by="x").epoch(12, random):
        assert (len(set(rows)), sorted(np.bincount(labels[rows], minlength=4))) == (
            12,
            [0, 4, 4, 4],
        )


def test_an_untrained_decoder_already_draws_what_the_features_hold_linearly():
    torch.manual_seed(0)
    features = torch.randn(600, 3) + 5
    faces = 127.5 + 20 * (features - 5)[:, :, None, None] * torch.rand(112, 112)
    decoder = Decoder(features, Vectors(faces.numpy()).load, np.arange(590), 8).eval()
    assert ((decoder.draw(features[590:]) + 1) * 127.5 - faces[590:]).abs().max() < 1


def test_probes_find_an_attribute_and_are_not_fooled_by_identity():
    vectors, table = people(300, 0)
    test = held_out_people(table.identity, 0.2, 0)
    assert (test.sum(), set(table.identity[test]) & set(table.identity[~test])) == (360, set())
    probed = probe(vectors, table.race, table.identity, [test], 0)
    assert [score.accuracy > 90 for score in probed] == [True] * 2
    arbitrary = pd.Series(np.random.default_rng(9).integers(2, size=300)[table.identity])
    probed = probe(vectors, arbitrary, table.identity, [test], 0)
    assert [score.balanced < 68 for score in probed] == [True] * 2


def test_probes_do_not_give_up_on_a_small_class(monkeypatch):
    monkeypatch.setattr("faceparity.debface.pools.HIDDEN_UNITS", 32)
    random = np.random.default_rng(0)
    rare, person = random.random(3000) < 0.05, pd.Series(range(3000))
    features = (random.normal(size=3000) + 1.5 * rare)[:, None]
    tests = folds_of_people(person, 0.2, 5, 0)
    assert (np.sum(tests, axis=0) == 1).all()
    # The best cut for equal classes lies halfway between the means.
    recalls = pd.Series((features[:, 0] > 0.75) == rare).groupby(rare).agg(["mean", "size"])
    binomial = 50 * math.sqrt((recalls["mean"] * (1 - recalls["mean"]) / recalls["size"]).sum())
    for score in probe(features, pd.Series(rare), person, tests, 0):
        assert score.balanced == pytest.approx(100 * recalls["mean"].mean(), abs=3)
        assert score.balanced_se == pytest.approx(binomial, rel=0.15)
