"""An insightface verification pack, such as lfw.bin: a pickle of aligned faces and pair labels."""

import pickle
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd

from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.table_files import reading
from faceparity.errors import FaceparityError

FOLDS = 10
NUMPY_GLOBALS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    *(
        (f"numpy.{core}.multiarray", name)
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
    *((f"numpy.{core}.numeric", "_frombuffer") for core in ("core", "_core")),
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in NUMPY_GLOBALS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def read(source: Source) -> Dataset:
    path = source.pair_file("*.bin")
    with reading(path):
        content = path.read_bytes()
    try:
        encoded, same = _ArraysOnly(BytesIO(content), encoding="bytes").load()
        labels = np.asarray(same, bool).ravel()
        if len(encoded) != 2 * len(labels):
            raise ValueError(f"{len(encoded)} images for {len(labels)} pairs")
        # The pickle holds each image's bytes as they are, so they can be read in place later.
        places, cursor = [], 0
        for image in encoded:
            data = memoryview(image).tobytes()
            found = content.find(data, cursor)
            cursor = max(cursor, found)
            places.append((content.index(data) if found < 0 else found, len(data)))
    except Exception as error:  # a damaged pickle can raise almost anything
        raise FaceparityError(
            f"{path} is not an insightface verification pack: {error}."
        ) from error
    names = [f"{number:05d}" for number in range(len(encoded))]
    rows = np.arange(len(labels))
    pairs = {
        "first": 2 * rows,
        "second": 2 * rows + 1,
        "label": labels,
        "fold": rows * FOLDS // len(rows) + 1,
    }
    return Dataset(
        pd.DataFrame({"image": names}).assign(identity=pd.Series(dtype="str")),
        pd.DataFrame(pairs),
        [path],
        places=pd.DataFrame(places, columns=["offset", "length"]).assign(
            image=names, file=str(path)
        ),
    )
