import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from facenet_pytorch import InceptionResnetV1
from onnx import TensorProto, helper, numpy_helper

from faceparity.data.reading import read_embeddings
from faceparity.errors import FaceparityError
from faceparity.faces.devices import choose_device
from faceparity.faces.embedders import OnnxModel
from faceparity.faces.torch_models import FaceNet, TorchModel
from faceparity.files import files_of
from legacy_weights import as_views, write_legacy

CROPS = np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), np.uint8)
MATRIX = np.random.default_rng(1).normal(size=(192, 4)).astype(np.float32)


def onnx_model(tmp_path, shape=(1, 3, 8, 8), flatten=(0, -1), spatial=None, data=None, **options):
    """A linear network. A `flatten` of (1, -1) ties it to batches of one."""
    constants = {"shape": np.array(flatten), "matrix": MATRIX, "ones": np.ones(3, np.float32)}
    nodes = [
        helper.make_node("Reshape", ["data", "shape"], ["flat"]),
        helper.make_node("MatMul", ["flat", "matrix"], ["fc1"]),
    ]
    if spatial is not None:
        nodes.append(
            helper.make_node(
                "BatchNormalization", ["data", *["ones"] * 4], ["normed"], spatial=spatial
            )
        )
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("data", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("fc1", TensorProto.FLOAT, [shape[0], 4])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    path = tmp_path / "net.onnx"
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 8)], ir_version=7)
    onnx.save(model, path, save_as_external_data=bool(data), location=data, size_threshold=0)
    usual = {
        "device": "cpu",
        "face": "centre",
        "channels": "rgb",
        "mean": 0,
        "std": 1,
    }
    return OnnxModel(weights=path, **usual | options)


@pytest.mark.parametrize(
    ("batch", "flatten", "used"),
    [(1, (0, -1), 64), (1, (1, -1), 1), (2, (2, -1), 2), ("n", (0, -1), 64), ("n", (1, -1), 1)],
)
def test_a_fixed_batch_is_freed_only_where_that_is_right(tmp_path, batch, flatten, used):
    model = onnx_model(tmp_path, (batch, 3, 8, 8), flatten)
    assert (model.batch, model.crop.size) == (used, 8)
    np.testing.assert_allclose(
        model.embed(CROPS), CROPS.transpose(0, 3, 1, 2).reshape(5, -1) @ MATRIX, atol=0.01
    )


def test_channel_order_scale_and_channels_last(tmp_path):
    model = onnx_model(tmp_path, (1, 8, 8, 3), channels="bgr", mean=127.5, std=127.5)
    np.testing.assert_allclose(
        model.embed(CROPS), (CROPS[..., ::-1] / 127.5 - 1).reshape(5, -1) @ MATRIX, atol=1e-4
    )


def torch_model(tmp_path, **options):
    state = {"weight": torch.tensor(MATRIX.T).reshape(4, 3, 8, 8)}
    return TorchModel(
        weights=write_legacy(tmp_path / "w.pt", as_views(state)),
        device="cpu",
        face="centre",
        network="torch.nn:Conv2d",
        arguments={"in_channels": 3, "out_channels": 4, "kernel_size": 8, "bias": False},
        size=8,
        **options,
    )


@pytest.mark.parametrize("make", [onnx_model, torch_model])
def test_mean_and_std_follow_the_networks_order_of_channels(tmp_path, make):
    model = make(tmp_path, channels="bgr", mean=[10, 100, 200], std=(2, 50, 80))
    red, green, blue = CROPS.transpose(3, 0, 1, 2).astype(float)
    planes = np.stack([(blue - 10) / 2, (green - 100) / 50, (red - 200) / 80], axis=1)
    np.testing.assert_allclose(model.embed(CROPS), planes.reshape(5, -1) @ MATRIX, atol=0.01)


@pytest.mark.parametrize(("flatten", "used"), [((0, -1), 64), ((1, -1), 1)])
def test_weights_in_a_second_file(tmp_path, monkeypatch, flatten, used):
    monkeypatch.chdir(tmp_path)
    (folder := Path("models")).mkdir()
    model = onnx_model(folder, flatten=flatten, data="net.data")
    expected = CROPS.transpose(0, 3, 1, 2).reshape(5, -1) @ MATRIX
    np.testing.assert_allclose(model.embed(CROPS), expected, atol=0.01)
    assert (model.batch, files_of(folder / "net.onnx")) == (used, [folder / "net.data"])
    options = {"device": "cpu", "face": "centre", "channels": "rgb", "mean": 0, "std": 1}
    os.truncate(folder / "net.data", 1000)
    with pytest.raises(FaceparityError, match="not a usable ONNX model"):
        OnnxModel(weights=folder / "net.onnx", **options)
    (folder / "net.data").unlink()
    with pytest.raises(FaceparityError, match="weights in models/net.data, which is missing"):
        OnnxModel(weights=folder / "net.onnx", **options)


def test_external_files_are_found_at_any_depth(tmp_path):
    def outside(file):
        tensor = TensorProto(data_location=TensorProto.EXTERNAL)
        tensor.external_data.add(key="location", value=file)
        return tensor

    branch = helper.make_graph([], "branch", [], [], [outside("sub/a")])
    nodes = [
        helper.make_node("Constant", [], ["x"], value=outside("c")),
        helper.make_node("If", ["x"], ["y"], then_branch=branch),
    ]
    graph = helper.make_graph(nodes, "net", [], [], [outside("b"), outside("b")])
    (path := tmp_path / "net.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    assert files_of(path) == [tmp_path / name for name in ("b", "c", "sub/a")]
    for content in (b"", b"PK\x03\x04 \x0a\x08location"):
        path.write_bytes(content)
        assert files_of(path) == []


def test_a_model_in_one_file_is_listed_without_numerical_libraries(tmp_path):
    onnx_model(tmp_path)
    script = (
        "import sys, pathlib; from faceparity.files import files_of\n"
        "print(files_of(pathlib.Path(sys.argv[1])), 'numpy' in sys.modules)"
    )
    command = [sys.executable, "-c", script, tmp_path / "net.onnx"]
    assert subprocess.check_output(command, text=True) == "[] False\n"


def test_unusable_onnx_files_are_named(tmp_path):
    with pytest.raises(FaceparityError, match="spatial=0"):
        onnx_model(tmp_path, spatial=0)
    with pytest.raises(FaceparityError, match=r"takes tensor\(float\) \[1, 192\]"):
        onnx_model(tmp_path, (1, 192))


def test_cuda_without_a_gpu_is_an_error_and_auto_says_cpu(tmp_path):
    for ask in (lambda: choose_device("cuda"), lambda: onnx_model(tmp_path, device="cuda")):
        with pytest.raises(FaceparityError, match="`device` is cuda"):
            ask()
    assert onnx_model(tmp_path, device="auto").device == "cpu (onnxruntime)"


def test_a_torch_embedder_starts_without_the_libraries_that_it_does_not_use(tmp_path):
    torch.save({}, tmp_path / "w.pt")
    script = """
import contextlib, pathlib, sys
from faceparity import FaceparityError
from faceparity.faces.torch_models import load_facenet
with contextlib.suppress(FaceparityError):
    load_facenet(pathlib.Path("w.pt"))
print(*{"onnx", "onnxruntime", "torchvision"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split() == []


def facenet(weights, pixels="standardised", **options):
    return FaceNet(weights=weights, device="cpu", face="centre", margin=0, pixels=pixels, **options)


def test_facenet_loads_the_official_layout_and_scales_pixels(tmp_path):
    torch.manual_seed(0)
    network = InceptionResnetV1(classify=True, num_classes=11)
    crops = np.random.default_rng(0).integers(0, 256, (3, 160, 160, 3), np.uint8)
    pixels = torch.from_numpy(crops).permute(0, 3, 1, 2).float()
    with torch.no_grad():
        # Batch norms with statistics and weights of their own, so that every layer counts.
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d | torch.nn.BatchNorm1d):
                layer.weight.uniform_(0.5, 1.5)
                layer.bias.normal_(0, 0.2)
        torch.optim.swa_utils.update_bn([pixels / 255], network)
        write_legacy(tmp_path / "w.pt", as_views(network.state_dict()), "cuda:0")
        network.eval().classify = False
        for name, scaled in (("standardised", (pixels - 127.5) / 128), ("unit", pixels / 255)):
            np.testing.assert_allclose(
                facenet(tmp_path / "w.pt", name).embed(crops), network(scaled), atol=1e-4
            )
        reduced = facenet(tmp_path / "w.pt", "unit", precision="bfloat16")
        cosine = reduced.embed(crops[:1])[0] @ network(pixels / 255)[0].numpy()
    assert 0.9 < cosine < 1 - 1e-6
    assert reduced.device == "cpu in bfloat16"


def test_weights_must_be_complete_and_run_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    whole = InceptionResnetV1().state_dict()
    lacking = {key: value for key, value in whole.items() if "repeat_2.3.branch1.2" not in key}
    for content in (lacking, whole | {"block8.conv2d.weight": torch.zeros(9, 9, 1, 1)}, Trap()):
        torch.save(content, tmp_path / "w.pt")
        with pytest.raises(FaceparityError, match="is not a state dict"):
            facenet(tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_precomputed_embeddings(tmp_path, ending):
    def read(vectors, images=("a", "b\\c", "007")):
        table, path = (
            pd.DataFrame({"image": images, "embedding": vectors}),
            tmp_path / f"e.{ending}",
        )
        table.to_csv(path) if ending == "csv" else table.to_parquet(path)
        embeddings = read_embeddings(path)
        return embeddings.images, embeddings.vectors

    about, vectors = read([[1.0, 2.5], None, [3.0, -4.0]])
    assert about[["image", "problem"]].to_numpy().tolist() == [
        ["a", ""],
        ["b/c", "empty embedding"],
        ["007", ""],
    ]
    assert vectors.tolist() == [[1, 2.5], [0, 0], [3, -4]]
    assert read([[1.0, 2.5], [0.0, 0.0], [3.0, -4.0]])[0].equals(about)
    for wrong, message in (([np.nan, 1.0], "NaN"), ([1.0], "another size")):
        with pytest.raises(FaceparityError, match=f"'007' .*{message}"):
            read([[1.0, 2.0], [1.0, 2.0], wrong])
