from pathlib import Path

from faceparity.debface.networks import load_model
from faceparity.faces.images import TEMPLATE_SIZE
from faceparity.faces.torch_models import to_onnx
from faceparity.files import atomic
from faceparity.stages import CheckedOutput


def export_onnx(*, weights: Path, out: CheckedOutput) -> None:
    model = load_model(weights)
    inputs = model.architecture.inputs
    shape = (inputs,) if inputs else (3, TEMPLATE_SIZE, TEMPLATE_SIZE)
    with atomic(out) as scratch:
        scratch.write_bytes(to_onnx(model, shape))
