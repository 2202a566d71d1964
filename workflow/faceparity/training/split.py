"""Holding out whole people."""

from itertools import pairwise

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Ints


def person_codes(person: pd.Series) -> Ints:
    """An image of nobody known is its own person."""
    codes = person.factorize()[0]
    return np.where(codes < 0, codes.max(initial=0) + 1 + np.arange(len(codes)), codes)


def folds_of_people(person: pd.Series, share: float, folds: int, seed: int) -> list[Bools]:
    """For each fold, the images of another random share of the people."""
    codes = person_codes(person)
    people = np.random.default_rng(seed).permutation(np.unique(codes))
    ends = [round(fold * share * len(people)) for fold in range(folds + 1)]
    return [np.isin(codes, people[start:end]) for start, end in pairwise(ends)]


def held_out_people(person: pd.Series, share: float, seed: int) -> Bools:
    return folds_of_people(person, share, 1, seed)[0]
