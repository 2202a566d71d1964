"""Seconds an image inside the networks, on every core, with their inputs made beforehand.

python -m benchmarks.networks_alone OUT WEIGHTS IMAGES...
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import Mock

from benchmarks.processes import seconds_on_all_cores
from faceparity.runtime import prepare_process

TRIES = 3


def main(out: str, weights: str, *files: str) -> None:
    prepare_process()  # as in a job, and so before these imports
    import numpy as np
    import torch
    from PIL import Image

    from faceparity.faces.mtcnn import Detector
    from faceparity.faces.torch_models import FaceNet

    detector = Detector(torch.device("cpu"))
    networks: list[Callable[..., object]] = [detector.pnet, detector.rnet, detector.onet]
    watched = [Mock(wraps=network) for network in networks]
    detector.pnet, detector.rnet, detector.onet = watched
    detector.detect([Image.open(file).convert("RGB") for file in files])
    detecting: list[Callable[[], object]] = []
    for network, mock in zip(networks, watched, strict=True):
        detecting += [partial(network, *call.args) for call in mock.call_args_list]

    facenet = FaceNet(weights=Path(weights), device="cpu", face="centre", margin=0, pixels="unit")
    crops = np.random.default_rng(0).integers(0, 256, (len(files), 160, 160, 3), np.uint8)
    seconds = {
        "detect": seconds_on_all_cores(detecting, TRIES),
        "embed": seconds_on_all_cores([partial(facenet.embed, crops)], TRIES),
    }
    Path(out).write_text(json.dumps({stage: s / len(files) for stage, s in seconds.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
