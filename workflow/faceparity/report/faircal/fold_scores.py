"""One test fold's scores under each method, as Figures 1 and 2 show them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats
from faceparity.metrics.predictions import HeldOut
from faceparity.store.columns import attributes_of, pair_groups

RAW = "Cosine"


def nearest_fold(folds: Collection[int], wanted: int) -> int:
    return int(min(folds, key=lambda fold: abs(fold - wanted)))


@dataclass(frozen=True)
class FoldScores:
    title: str
    labels: Bools
    attribute: str
    """The one whose groups are shown, or "" if the data has none."""
    groups: dict[str, Bools]
    panels: dict[str, Floats]
    """The cosine, and then each method's probability."""

    @classmethod
    def of(
        cls, subject: str, scored: pd.DataFrame, methods: Mapping[str, HeldOut], wanted: int
    ) -> Self:
        """For methods by their titles, in the fold nearest the wanted one."""
        tested = scored[scored.tested]
        fold = nearest_fold(tested.fold.unique(), wanted)
        rows = (tested.fold == fold).to_numpy()
        panels = {RAW: tested.score.to_numpy()[rows]}
        for title, held_out in methods.items():
            if held_out.predictions:
                panels[title] = held_out.predictions[held_out.variant()].probability[rows]
        groups = {"all": np.ones(rows.sum(), bool)}
        if attribute := next(iter(attributes_of(tested)), ""):
            codes, names = pair_groups(tested[rows], attribute)
            groups = {name: codes == code for code, name in enumerate(names) if code in codes}
        labels = tested.label.to_numpy()[rows]
        return cls(f"{subject}, fold {fold}", labels, attribute, groups, panels)
