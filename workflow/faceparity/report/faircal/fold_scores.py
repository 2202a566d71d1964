"""One test fold's scores under each method, as Figures 1 and 2 show them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from faceparity.arrays import Bools, Floats
from faceparity.metrics.predictions import HeldOut
from faceparity.store.columns import attributes_of, pair_groups
from faceparity.store.job import Job
from faceparity.store.tables import read_table

RAW = "Cosine"


def nearest_fold(folds: Collection[int], wanted: int) -> int:
    return int(min(folds, key=lambda fold: abs(fold - wanted)))


@dataclass(frozen=True)
class FoldScores:
    title: str
    labels: Bools
    groups: dict[str, Bools]
    panels: dict[str, Floats]
    """The cosine, and then each method's probability."""

    @classmethod
    def read(cls, job: Job) -> Self:
        tested = read_table(job.input("scores")).query("tested")
        fold = nearest_fold(tested.fold.unique(), job.settings["fold"])
        rows = (tested.fold == fold).to_numpy()
        panels = {RAW: tested.score.to_numpy()[rows]}
        files = zip(job.inputs["predictions"], job.inputs["thresholds"], strict=True)
        for title, paths in zip(job.settings["methods"].values(), files, strict=True):
            held_out = HeldOut.read(*paths)
            if held_out.predictions:
                panels[title] = held_out.predictions[held_out.variant()].probability[rows]
        groups = {"all": np.ones(rows.sum(), bool)}
        if attributes := attributes_of(tested):
            codes, names = pair_groups(tested[rows], attributes[0])
            groups = {name: codes == code for code, name in enumerate(names) if code in codes}
        return cls(
            f"{job.settings['subject']}, fold {fold}", tested.label.to_numpy()[rows], groups, panels
        )
