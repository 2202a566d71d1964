"""An audit of every pair, beside the bare matrix product and beside a plain count."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.findings import Check, Finding, Timing
from benchmarks.processes import python

SIZES, DIMENSIONS, SHOTS = (10_000, 100_000), 512, 10
THRESHOLD = 0.155
MOST_TIMES, MOST_GIGABYTES = 3, 3


def write_people(folder: Path, count: int) -> None:
    """In four groups, each of which shares a direction."""
    random, person = np.random.default_rng(0), np.arange(count) // SHOTS
    vectors = random.standard_normal((count, DIMENSIONS), np.float32)
    vectors += 0.6 * random.standard_normal((count // SHOTS, DIMENSIONS), np.float32)[person]
    vectors += 0.2 * random.standard_normal((4, DIMENSIONS), np.float32)[person % 4]
    np.save(folder / "vectors.npy", vectors)
    images = pd.DataFrame({"identity": person, "group": person % 4}).rename_axis("image")
    images.to_csv(folder / "images.csv")


def every_pair(folder: Path) -> Iterator[Finding]:
    peaks = []
    for count in SIZES:
        write_people(folder, count)
        files = "--images", "images.csv", "--embeddings", "vectors.npy", "--out", "audit"
        options = "--methods", "baseline", "--threshold", THRESHOLD, "--max-fnmr", 0.5
        ours = python(folder, "faceparity", "audit", *files, *options)
        product = python(folder, "benchmarks.plain.every_pair")
        yield Timing(f"Every pair of {count:,} images, against the bare product", ours, product)
        plain = python(folder, "benchmarks.plain.every_pair", THRESHOLD, SHOTS)
        yield Timing("The same, against a plain count of the false matches alone", ours, plain)

        groups = pd.read_csv(folder / "audit/groups.csv").query("operating_point == 'threshold'")
        counted = int((folder / "output.txt").read_text())
        # The plain count is in float32, which puts a few scores on the other side.
        gap = abs(groups.false_matches.iloc[0] / counted - 1)
        yield Check(f"Every pair, {counted:,} false matches against a plain count", gap, 1e-4)
        peaks.append(ours.gigabytes)
    yield Check("Every pair, times the bare product", ours.seconds / product.seconds, MOST_TIMES)
    yield Check("Every pair, GB", peaks[1], MOST_GIGABYTES)
    yield Check("Every pair, memory for ten times the images", peaks[1] / peaks[0], 10)
