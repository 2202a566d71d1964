"""Export a trained network to ONNX."""

from faceparity.faces.align import TEMPLATE_SIZE
from faceparity.models.export import to_onnx
from faceparity.models.weights import load_model
from faceparity.store.atomic import atomic
from faceparity.store.job import Job


def run(job: Job) -> None:
    model = load_model(job.input("weights"))
    shape = (
        (model.architecture.inputs,)
        if model.architecture.inputs
        else (3, TEMPLATE_SIZE, TEMPLATE_SIZE)
    )
    with atomic(job.outputs["weights"]) as scratch:
        scratch.write_bytes(to_onnx(model, shape))
