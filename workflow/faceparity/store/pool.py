"""Images from several data sets in one table, and their embeddings."""

import numpy as np
import pandas as pd

from faceparity.arrays import Floats
from faceparity.store.embeddings import read_embeddings
from faceparity.store.job import Job

BY_MODEL = ":model-labelled"
"""Added to an attribute's name for the column that marks the labels a model gave."""


def pool_vectors(job: Job, role: str, pool: pd.DataFrame) -> Floats:
    """From the job's inputs named `ROLE:DATASET`. An image without a face has a row of zeros."""
    parts = [
        read_embeddings(job.inputs[f"{role}:{dataset}"], images.image)[1]
        for dataset, images in pool.groupby("dataset", sort=False)
    ]
    return np.concatenate(parts)


def people_of(pool: pd.DataFrame) -> pd.Series:
    """An id for each person that is unique across the data sets."""
    return pool.dataset + "/" + pool.identity
