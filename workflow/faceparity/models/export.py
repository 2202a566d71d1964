"""A torch network as ONNX, with a free batch size."""

import warnings
from io import BytesIO

import torch


def to_onnx(network: torch.nn.Module, shape: tuple[int, ...]) -> bytes:
    """The graph takes `data` of shape [batch, *shape] and gives `embedding`."""
    file = BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but it is many times quicker and needs no onnxscript.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            network.eval(),
            (torch.zeros(2, *shape),),
            file,  # type: ignore[arg-type]
            input_names=["data"],
            output_names=["embedding"],
            dynamic_axes={"data": {0: "batch"}, "embedding": {0: "batch"}},
            dynamo=False,
        )
    return file.getvalue()
