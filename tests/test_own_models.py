"""A user's network is run as it is deployed: on one image, in the crop that it takes."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from PIL import Image
from scipy.ndimage import map_coordinates
from torch import nn

from faceparity.config.load import load_config
from faceparity.errors import FaceparityError
from faceparity.faces.embedders import OnnxModel
from faceparity.faces.images import resized
from faceparity.faces.torch_models import TorchModel, to_onnx
from faceparity.jobs.project import Project
from test_faces import face

OPTIONS = {"device": "cpu", "face": "centre", "channels": "rgb", "mean": 127.5, "std": 128}
FACES = np.stack([np.asarray(face(n).resize((16, 16))) // (1 + n % 3) for n in range(7)])


class Network(nn.Sequential):
    def __init__(self, height=16, width=16, by_batch=False):
        torch.manual_seed(0)
        features = 4 * (height // 4) * (width // 4)
        super().__init__(nn.Conv2d(3, 4, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(features, 8))
        self.by_batch = by_batch

    def forward(self, pixels):
        return super().forward(pixels - pixels.mean() if self.by_batch else pixels)


def planes(crops):
    return (crops.transpose(0, 3, 1, 2).astype(np.float32) - 127.5) / 128


def one_by_one(network, crops):
    with torch.no_grad():
        return torch.cat([network(one[None]) for one in torch.from_numpy(planes(crops))]).numpy()


def exported(folder, shape=(16, 16), **arguments):
    (folder / "net.onnx").write_bytes(to_onnx(Network(*shape, **arguments), (3, *shape)))
    return folder / "net.onnx"


def as_torch_model(folder, size, **arguments):
    torch.save(Network(**arguments).state_dict(), folder / "net.pt")
    network = {"network": f"{__name__}:Network", "arguments": arguments, "size": size}
    return TorchModel(weights=folder / "net.pt", **network, **OPTIONS)


def fix_batch(file, batch):
    model = onnx.load(file)
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_value = batch
    onnx.save(model, file)


@pytest.mark.parametrize("batch", [None, 1, 3])
def test_a_quantised_model_gives_what_onnxruntime_gives_for_each_image_alone(tmp_path, batch):
    file = tmp_path / "quantised.onnx"
    quantize_dynamic(exported(tmp_path), file, weight_type=QuantType.QUInt8)
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    alone = np.concatenate([session.run(None, {"data": one[None]})[0] for one in planes(FACES)])
    assert np.abs(session.run(None, {"data": planes(FACES)})[0] - alone).max() > 1e-3
    if batch:
        fix_batch(file, batch)
    np.testing.assert_allclose(OnnxModel(weights=file, **OPTIONS).embed(FACES), alone, atol=1e-6)


@pytest.mark.parametrize("by_batch", [False, True])
@pytest.mark.parametrize("batch", [None, 1, 3])
def test_any_dependence_on_the_batch_is_found_by_trial(tmp_path, batch, by_batch):
    file = exported(tmp_path, by_batch=by_batch)
    if batch:
        fix_batch(file, batch)
    model = OnnxModel(weights=file, **OPTIONS)
    assert model.batch == (1 if by_batch else 64)
    expected = one_by_one(Network(by_batch=by_batch), FACES)
    for embedder in (model, as_torch_model(tmp_path, 16, by_batch=by_batch)):
        np.testing.assert_allclose(embedder.embed(FACES), expected, atol=1e-5)


def test_of_several_outputs_the_config_must_choose(tmp_path):
    model = onnx.load(file := exported(tmp_path))
    model.graph.node.append(helper.make_node("Abs", ["embedding"], ["logits"]))
    model.graph.output.insert(0, helper.make_tensor_value_info("logits", 1, ["batch", 8]))
    onnx.save(model, file)

    def embed(**entry):
        entry |= {"kind": "onnx", "weights": str(file), "mean": 127.5, "std": 128}
        models = Project(load_config({"models": {"net": entry}})).models
        options = models.embedder_arguments(models.embeddings("lfw", "net"))
        return OnnxModel(weights=file, device="cpu", **options).embed(FACES)

    for unclear in ({}, {"output": "features"}, {"output": 2}):
        with pytest.raises(FaceparityError, match="'logits'.*'embedding'"):
            embed(**unclear)
    vectors = one_by_one(Network(), FACES)
    for output, expected in (("embedding", vectors), (1, vectors), (0, np.abs(vectors))):
        np.testing.assert_allclose(embed(output=output), expected, atol=1e-5)


def test_choosing_the_first_output_keeps_what_was_trained_on_it(tmp_path):
    def version(**entry):
        config = {
            "models": {"net": {"kind": "onnx", "weights": str(exported(tmp_path))} | entry},
            "trainings": {"head": {"dataset": "demo-bfw", "backbone": "frozen", "base": "net"}},
        }
        return Project(load_config(config)).models.version("head")

    assert version() == version(output=0) != version(output=1)


def test_a_model_of_112_by_96_pixels_gets_spherefaces_crop(tmp_path):
    published = [[30.2946, 51.6963], [65.5318, 51.5014], [48.0252, 71.7366]]
    published += [[33.5493, 92.3655], [62.7299, 92.2041]]
    picture, landmarks = face(0, (200, 200)), 1.5 * np.array(published) + [20, 10]
    rows, columns = 1.5 * np.mgrid[:112, :96]
    red = np.asarray(picture)[..., 0].astype(float)
    expected = map_coordinates(red, [rows + 10, columns + 20], order=1)
    for model in (
        OnnxModel(weights=exported(tmp_path, (112, 96)), **OPTIONS),
        as_torch_model(tmp_path, [112, 96], height=112, width=96),
    ):
        crop = model.crop.cut(picture, np.r_[np.zeros(5), landmarks.ravel()])
        assert np.abs(crop[..., 0] - expected).max() <= 1
        vector = one_by_one(Network(112, 96), crop[None])
        np.testing.assert_allclose(model.embed(np.stack([crop])), vector, atol=1e-5)


def test_an_aligned_face_is_not_squeezed_into_the_narrow_crop():
    square = np.asarray(face(0, (112, 112)))
    for aligned in (square, square[:, 8:104]):
        np.testing.assert_array_equal(resized(Image.fromarray(aligned), 112, 96), square[:, 8:104])


def test_another_shape_is_refused_by_its_height_and_width(tmp_path):
    with pytest.raises(FaceparityError, match="96 pixels high and 112 wide"):
        OnnxModel(weights=exported(tmp_path, (96, 112)), **OPTIONS)
    with pytest.raises(FaceparityError, match=r"112 pixels high and 112 wide.*\[112, 96\]"):
        as_torch_model(tmp_path, 112, height=112, width=96)
