"""Which pairs a protocol uses, in which folds, and what is lost on the way."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats
from faceparity.errors import FaceparityError
from faceparity.metrics.pairs import GROUP, NO_FOLD, attributes_of, pair_groups
from faceparity.metrics.roc import Roc

UNUSUAL_SIZE = "not of the usual size"
EXCLUDED = "identity excluded by the protocol"
FAILED = "failed comparison"
EXCLUDED_RFW_FOLDERS = ("African/m.0gc2xf9/", "African/m.05xpnv/", "Asian/m.0z08d8y/")
TESTED_RFW_BLOCKS = range(1, 6)


@dataclass(frozen=True)
class Selection:
    max_lost_share: float
    usual_size: tuple[int, int] | None = None
    drop_rfw_identities: bool = False
    rfw_folds: Literal["blocks", "five"] = "five"


def select_pairs(
    images: pd.DataFrame, pairs: pd.DataFrame, about: pd.DataFrame | None, selection: Selection
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The usable pairs with `row` and `tested`, and the losses per group.

    `about` gives each image's `problem`, `width` and `height`. Without it, the pairs have a
    `score`, which is NaN where the comparison failed.
    """
    problem = pd.Series("", images.index) if about is None else about.problem
    in_pairs = np.zeros(len(images), bool)
    if about is not None:
        if selection.usual_size:
            width, height = selection.usual_size
            unusual = (about.width > 0) & ((about.width != width) | (about.height != height))
            problem = problem.mask(unusual, UNUSUAL_SIZE)
        in_pairs[pairs["first"]] = in_pairs[pairs["second"]] = True
        refuse_heavy_loss(problem[in_pairs], images.image, selection.max_lost_share)

    reasons = pd.Categorical(
        problem, categories=list(dict.fromkeys(["", EXCLUDED, FAILED, *problem.unique()]))
    )
    first, second = reasons.codes[pairs["first"]], reasons.codes[pairs["second"]]
    codes = np.where(first > 0, first, second)
    if about is None:
        codes[pairs.score.isna()] = reasons.categories.get_loc(FAILED)
    if selection.drop_rfw_identities:
        excluded = images.image.str.startswith(EXCLUDED_RFW_FOLDERS).to_numpy()
        codes[excluded[pairs["first"]]] = reasons.categories.get_loc(EXCLUDED)
    pair_problem = pd.Series(pd.Categorical.from_codes(codes, reasons.categories))
    losses = count_losses(images[in_pairs], problem[in_pairs], pairs, pair_problem)

    pairs = pairs.assign(row=np.arange(len(pairs), dtype=np.int32), tested=pairs.fold != NO_FOLD)
    if selection.rfw_folds == "blocks":
        pairs = pairs.assign(fold=pairs.block, tested=pairs.block.isin(TESTED_RFW_BLOCKS))
    kept = pairs[codes == 0].reset_index(drop=True)
    if kept.label.all() or not kept.label.any():
        raise FaceparityError(
            f"Of the {len(kept):,} pairs that could be compared, {kept.label.sum():,} are "
            "genuine. Both genuine and impostor pairs are needed: check the labels."
        )
    return kept, losses.assign(failure=~losses.reason.isin(["", EXCLUDED, UNUSUAL_SIZE]))


def check_direction(scores: Floats, labels: Bools, *, distance: bool) -> None:
    """Refuse scores on which impostors clearly rank above genuine pairs."""
    roc = Roc.of(scores, labels)
    if not (roc.genuine and roc.impostors):
        return
    chance = np.sqrt((len(scores) + 1) / (12 * roc.genuine * roc.impostors))
    if roc.auroc() < max(0.5 - 2 * chance, 0.25):
        fix = "are similarities, leave out" if distance else "are distances, add"
        raise FaceparityError(
            f"The scores run the wrong way: their AUROC is {roc.auroc():.3f}. If they {fix} "
            "--distance (`distance` in a config). Otherwise check that 1 labels a genuine pair."
        )


def refuse_heavy_loss(problem: pd.Series, names: pd.Series, max_share: float) -> None:
    lost = problem[problem != ""]
    if len(lost) > max_share * len(problem):
        reasons = "; ".join(f"{n:,} {reason}" for reason, n in lost.value_counts().items())
        raise FaceparityError(
            f"{len(lost):,} of {len(problem):,} images were lost ({reasons}), such as "
            f"{names[lost.index[0]]!r}. Check the data, or raise `max_lost_share` above "
            f"{max_share}."
        )


def count_losses(
    images: pd.DataFrame, image_problem: pd.Series, pairs: pd.DataFrame, pair_problem: pd.Series
) -> pd.DataFrame:
    """Images and pairs by group and reason. The reason "" counts those that were kept, and the
    attribute "" the whole data set."""
    parts = [("", "", image_problem, pair_problem)]
    for attribute in attributes_of(pairs):
        codes, names = pair_groups(pairs, attribute)
        parts += [
            (
                attribute,
                name,
                image_problem[images[GROUP + attribute] == name],
                pair_problem.take(np.flatnonzero(codes == code)),
            )
            for code, name in enumerate(names)
        ]
    rows = []
    for attribute, group, of_images, of_pairs in parts:
        counts = pd.DataFrame(
            {"images": of_images.value_counts(), "pairs": of_pairs.value_counts()}
        )
        for reason, (n_images, n_pairs) in counts.fillna(0).astype(int).sort_index().iterrows():
            if n_images or n_pairs:
                rows.append((attribute, group, reason, n_images, n_pairs))
    return pd.DataFrame(rows, columns=["attribute", "group", "reason", "images", "pairs"])
