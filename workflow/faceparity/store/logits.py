"""Reading a model's logits back as labels."""

from pathlib import Path

import numpy as np
import pandas as pd

from faceparity.arrays import Floats
from faceparity.errors import FaceparityError
from faceparity.store.tables import read_notes


def predicted_labels(logits: Floats, shard: Path, attribute: str) -> pd.Series:
    """Named by the classes noted in one of the logits' shards; missing where there was no face."""
    start = 0
    for name, classes in read_notes(shard)["architecture"]["classes"].items():
        if name == attribute:
            labels = pd.Series(
                np.array(classes)[logits[:, start : start + len(classes)].argmax(axis=1)]
            )
            return labels.astype("str").where(logits.any(axis=1))
        start += len(classes)
    raise FaceparityError(
        f"The model behind {shard.name} does not classify {attribute}. Name one that does."
    )
