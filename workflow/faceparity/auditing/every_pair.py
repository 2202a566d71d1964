"""Every pair of a data set's images, from blocks of the matrix product.

Every pair is scored, but few are kept: all the genuine ones, and the highest impostors, which are
the errors and the near misses. Of the lower impostors every so-manyth stands for the rest. How many
pairs there are follows from each person's images.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from faceparity.arrays import Floats, Ints, similarities, slices, unit_length
from faceparity.auditing.scoring import by_second_image
from faceparity.config.studies import Measuring
from faceparity.data.dataset import SIDE, Dataset
from faceparity.data.splits import meeting
from faceparity.metrics import pairs as pair_tables
from faceparity.metrics.pairs import FIRST, GROUP, MEETS, QUALITY, SECOND, SIDES, ScoredPairs
from faceparity.runtime import Progress, in_order

FEWEST_KEPT, KEPT_SHARE, MOST_KEPT = 1_000_000, 0.02, 6_500_000
"""Of the highest impostors."""
SAMPLED = 250_000
"""From each band of lower scores, which has at most BAND_GROWTH times the pairs above it."""
BAND_GROWTH = 8
MOST_GENUINE = 6_000_000
PILOT_IMAGES = 2000
BLOCK = 2048
ROWS = 512


class Band(NamedTuple):
    """Of the scores over `low` and up to `high`, every `step`th is kept."""

    low: float
    high: float
    step: int


def genuine_pairs(dataset: Dataset, seed: int) -> pd.DataFrame:
    """All that a drawn data set has, whether or not they can be compared. Past MOST_GENUINE, the
    people with most have a sample."""
    images = dataset.images
    if dataset.lists_genuine:
        return by_second_image(dataset.pairs[dataset.pairs.label], images).assign(stands_for=1.0)
    side, random = images[SIDE].to_numpy(), np.random.default_rng(seed)
    rows = np.flatnonzero(side)
    person = images.identity.factorize()[0][rows]
    counts = np.bincount(person)
    counts = counts * (counts - 1) // 2
    most = int(counts.max())
    if counts.sum() > MOST_GENUINE:
        most = MOST_GENUINE // int(np.count_nonzero(counts))
    samples = [(counts[person] <= most, MOST_GENUINE, 1.0)]
    samples += [(person == one, most, counts[one] / most) for one in np.flatnonzero(counts > most)]
    parts = []
    for theirs, limit, stands_for in samples:
        drawn = pair_tables.draw_pairs(person[theirs], limit, 0, random)
        first, second = rows[theirs][np.stack(drawn)]
        parts.append(meeting(first, second, side).assign(label=True, stands_for=stands_for))
    return by_second_image(with_groups(pd.concat(parts, ignore_index=True), images), images)


def every_pair(
    drawn: ScoredPairs, genuine: pd.DataFrame, vectors: Floats, measuring: Measuring, threads: int
) -> ScoredPairs:
    """The `drawn` pairs' images, all against all, with the `genuine` pairs that count."""
    side, person, threshold = drawn.side, drawn.person, measuring.threshold
    assert side is not None
    rows = np.flatnonzero(side)
    rows = rows[np.lexsort((person[rows], side[rows]))]
    if threshold is not None and drawn.distance:
        threshold = -(threshold**2)
    scan = _Scan(*_factors(vectors[rows], drawn.distance), person[rows], side[rows], measuring.seed)
    first, second, steps = scan.impostors(drawn.couples().pairs, threshold, threads)
    del scan
    first, second = rows.astype(np.int32)[first], rows.astype(np.int32)[second]
    # In order of couple, which makes every count by couple quick.
    order = np.argsort(pair_tables.couple_keys(person[first], person[second]), kind="stable")
    impostors = meeting(first[order], second[order], side)
    impostors = impostors.assign(label=False, stands_for=1.0 * steps[order])
    del first, second, steps, order
    pairs = pd.concat([genuine, with_groups(impostors, drawn.images)], ignore_index=True)
    del impostors

    def scores_of(part: slice) -> Floats:
        """The product is in float32, and how that rounds differs between machines."""
        first, second = (pairs[side].to_numpy()[part] for side in ("first", "second"))
        return similarities(vectors, first, second, distance=drawn.distance)

    parts = in_order(scores_of, slices(len(pairs), FEWEST_KEPT), threads)
    pairs["score"] = np.concatenate(list(parts))
    return replace(drawn, pairs=pairs.assign(counted=True), is_every=True)


def _factors(vectors: Floats, distance: bool) -> tuple[Floats, Floats]:
    """Two matrices whose product is the cosines, or else minus the squared distances."""
    if not distance:
        units = unit_length(vectors.astype(np.float32, copy=False))
        return units, units
    centred = (vectors - vectors.mean(axis=0)).astype(np.float32)  # or float32 loses the small ones
    squares, ones = np.vecdot(centred, centred), np.ones(len(centred), np.float32)
    return np.c_[2 * centred, -squares, -ones], np.c_[centred, ones, squares]


def with_groups(pairs: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
    """With their images' groups, and the lower of their qualities."""
    first, second, columns = pairs["first"].to_numpy(), pairs["second"].to_numpy(), {}
    for name, column in images.items():
        if name.startswith(GROUP):
            for prefix, rows in zip(SIDES, (first, second), strict=True):
                columns[prefix + name.removeprefix(GROUP)] = pd.Categorical(column)[rows]
        elif name.startswith(QUALITY):
            columns[name] = np.minimum(column.to_numpy()[first], column.to_numpy()[second])
    return pairs.assign(**columns)


class _Scan(NamedTuple):
    """The factors of the product, with each row's person and side."""

    left: Floats
    right: Floats
    person: Ints
    side: Ints
    seed: int

    def impostors(self, pairs: int, threshold: float | None, threads: int) -> Ints:
        """Those to keep of so many: the first image, the second, and the step of its band."""
        work, rows = partial(self._stripe, self._bands(pairs, threshold)), range(len(self.left))
        stripes, parts = list(slices(len(rows), ROWS)), []
        progress = Progress(len(rows) * (len(rows) + 1) // 2, "pairs of images")
        for stripe, part in zip(stripes, in_order(work, stripes, threads), strict=True):
            parts.append(part)
            progress.advance(sum(len(rows) - row for row in rows[stripe]), "Comparing every pair.")
        return np.concatenate(parts, axis=1)

    def _bands(self, pairs: int, threshold: float | None) -> list[Band]:
        """From the scores between two samples of the images. The first band is kept whole, and
        reaches under the user's threshold if it can."""
        if pairs <= FEWEST_KEPT:
            return [Band(-np.inf, np.inf, 1)]
        random = np.random.default_rng(self.seed)
        first = random.permutation(np.flatnonzero(self.side & FIRST))[:PILOT_IMAGES]
        second = random.permutation(np.flatnonzero(self.side & SECOND))[:PILOT_IMAGES]
        scores = self.left[first] @ self.right[second].T
        scores = np.sort(scores[self.person[first, None] != self.person[second]])[::-1]
        accepted = 0 if threshold is None else 1.5 * (scores >= threshold).mean()
        kept = np.clip(max(KEPT_SHARE, accepted) * pairs, FEWEST_KEPT, MOST_KEPT)
        shares = [min(kept / pairs, 1)]
        while shares[-1] < 1:
            shares.append(min(BAND_GROWTH * shares[-1], 1))
        cuts = [float(scores[int(s * len(scores))]) if s < 1 else -np.inf for s in shares]
        # An odd step meets every column of a block.
        steps = [int((more - fewer) * pairs / SAMPLED) | 1 for fewer, more in pairwise(shares)]
        return list(map(Band, cuts, [np.inf, *cuts], [1, *steps]))

    def _stripe(self, bands: list[Band], rows: slice) -> Ints:
        """Between these images and all later ones."""
        random, kept = np.random.default_rng([self.seed, rows.start]), [np.empty((3, 0), np.int32)]
        for start in range(rows.start, len(self.left), BLOCK):
            columns = slice(start, start + BLOCK)
            if not MEETS[np.ix_(np.unique(self.side[rows]), np.unique(self.side[columns]))].any():
                continue
            block = self.left[rows] @ self.right[columns].T
            for low, high, step in bands:
                offset = int(random.integers(step))
                scores = block.ravel()[offset::step]
                places = np.flatnonzero(scores > low)
                places = places[scores[places] <= high] * step + offset
                first, second = np.divmod(places, block.shape[1])
                first, second = first + rows.start, second + start
                is_pair = (first < second) & (self.person[first] != self.person[second])
                is_pair &= MEETS[self.side[first], self.side[second]]
                steps = np.full(len(first), step)
                kept.append(np.array([first, second, steps], np.int32)[:, is_pair])
        return np.concatenate(kept, axis=1)
