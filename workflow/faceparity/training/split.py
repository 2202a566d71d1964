"""Holding out whole people."""

import numpy as np
import pandas as pd

from faceparity.arrays import Bools


def held_out_people(person: pd.Series, share: float, seed: int) -> Bools:
    """The images of a random share of the people. An image of nobody known is its own person."""
    codes = person.factorize()[0]
    codes = np.where(codes < 0, codes.max(initial=0) + 1 + np.arange(len(codes)), codes)
    people = np.random.default_rng(seed).permutation(np.unique(codes))
    return np.isin(codes, people[: round(share * len(people))])
