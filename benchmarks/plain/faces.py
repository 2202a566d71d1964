"""facenet-pytorch's own route from images to embeddings, once for each file of weights.

python -m benchmarks.plain.faces IMAGES OUT WEIGHTS...
"""

import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from facenet_pytorch import MTCNN, InceptionResnetV1
from PIL import Image

from faceparity.faces.torch_models import read_state_dict

BATCH = 32


def library_mtcnn() -> MTCNN:
    """From torch 2.16 on, it can only load the files in its own wheel as trusted ones."""
    with patch("torch.load", partial(torch.load, weights_only=False)):
        return MTCNN()


@torch.inference_mode()
def embed(files: list[Path], weights: str) -> np.ndarray:
    """A row of zeros for an image without a face."""
    detector, network = library_mtcnn(), InceptionResnetV1().eval()
    network.load_state_dict(read_state_dict(Path(weights)), strict=False)
    vectors = np.zeros((len(files), 512), np.float32)
    for start in range(0, len(files), BATCH):
        crops = detector([Image.open(file).convert("RGB") for file in files[start : start + BATCH]])
        found = {start + n: crop for n, crop in enumerate(crops) if crop is not None}
        vectors[list(found)] = network(torch.stack(list(found.values()))).numpy()
    return vectors


if __name__ == "__main__":
    images, out, *models = sys.argv[1:]
    np.save(out, [embed(sorted(Path(images).rglob("*.jpg")), weights) for weights in models])
