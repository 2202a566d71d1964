from pathlib import Path

from faceparity.faces.align import TEMPLATE_SIZE
from faceparity.models.export import to_onnx
from faceparity.models.weights import load_model
from faceparity.stages import CheckedOutput
from faceparity.store.atomic import atomic


def export_onnx(*, weights: Path, out: CheckedOutput) -> None:
    model = load_model(weights)
    inputs = model.architecture.inputs
    shape = (inputs,) if inputs else (3, TEMPLATE_SIZE, TEMPLATE_SIZE)
    with atomic(out) as scratch:
        scratch.write_bytes(to_onnx(model, shape))
