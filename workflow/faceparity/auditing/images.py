"""The images behind an audit's errors: the worst pairs, the odd images, and their faces."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import ImageDraw

from faceparity.arrays import Bools, Floats
from faceparity.auditing.accounting import NO_FAILURES, Ledger, used_images
from faceparity.auditing.measures import PAIR_COLUMNS, Measures
from faceparity.faces import images as faces
from faceparity.metrics.pairs import ScoredPairs
from faceparity.metrics.rates import ERROR_NAMES, RATES, Trials, errs
from faceparity.storage import read_table

LISTED = 50
"""Of each kind of error."""
SHOWN = 12
"""With their faces: of each kind of error and of problem, and of a cluster."""
SEVERAL_FACES, COPY = "several faces", "copy of another image"
UNLIKE = "unlike its owner's other images"
QUALITIES = ["face size", "detector confidence"]
THUMBNAIL = 160


@dataclass(frozen=True)
class Photographs:
    """What is known of the pictures behind some embeddings. Both tables are indexed by image."""

    detections: pd.DataFrame | None = None
    """As `read_detections` gives them."""
    locations: pd.DataFrame | None = None
    """If faces are to be shown: each one's `file`, `offset` and `length`."""


def read_detections(shards: Sequence[Path], face: faces.Choice, aligned: bool) -> pd.DataFrame:
    """From the detector's tables, for each image with a face: how many `faces` it has, and the
    `box` and the QUALITIES of the one that was embedded."""
    table = pd.concat(read_table(shard, ["image", "width", "height", "faces"]) for shard in shards)
    min_confidence, rows = (faces.LandmarkWarp if aligned else faces.BoxCrop).min_confidence, []
    for row in table.itertuples():
        detected = np.reshape(row.faces, (-1, faces.FIELDS))
        detected = detected[detected[:, 4] > min_confidence]
        if len(detected):
            chosen = faces.choose_face(detected, (row.width, row.height), face)
            size = float(np.sqrt(np.prod(chosen[2:4] - chosen[:2])))
            rows.append((row.image, len(detected), chosen[:4].tolist(), size, float(chosen[4])))
    return pd.DataFrame(rows, columns=["image", "faces", "box", *QUALITIES]).set_index("image")


def worst_pairs(scored: ScoredPairs, scores: Floats, threshold: float, sign: int) -> pd.DataFrame:
    """The false matches with the highest scores, and the false non-matches with the lowest."""
    parts = []
    for name in RATES:
        wrong = np.flatnonzero(scored.behind(name) & errs(name, scores, threshold))
        severity = pd.Series(scores[wrong] * (1 if name == "fmr" else -1), wrong)
        rows = severity.nlargest(LISTED).index
        is_given = scored.lowest is None or scored.scores[rows] >= scored.lowest
        score = np.where(is_given, sign * scores[rows], np.nan)
        part: dict[str, Any] = {"error": ERROR_NAMES[name], "score": score}
        for number, side in enumerate(("first", "second"), 1):
            images = scored.images.iloc[scored.pairs[side].to_numpy()[rows]]
            part |= {f"image{number}": images.image.array, f"id{number}": images.identity.array}
        parts.append(pd.DataFrame(part))
    return pd.concat(parts, ignore_index=True)[list(PAIR_COLUMNS)].astype(PAIR_COLUMNS)


def image_problems(ledger: Ledger, scored: ScoredPairs, photographs: Photographs) -> pd.DataFrame:
    """A row for each problem of each image."""
    names = scored.images.image
    is_failure = used_images(ledger.dataset) & ~ledger.problems.isin(NO_FAILURES)
    problems = [ledger.problems.where(is_failure)]
    flags = {UNLIKE: _unlike_their_owners(scored), COPY: ledger.is_copy}
    if photographs.detections is not None:
        flags[SEVERAL_FACES] = photographs.detections.faces.reindex(names).to_numpy() > 1
    problems += [pd.Series(problem, names.index).where(flag) for problem, flag in flags.items()]
    table = pd.concat(pd.DataFrame({"image": names, "problem": each}) for each in problems)
    return table.dropna().astype("str").reset_index(drop=True)


def _unlike_their_owners(scored: ScoredPairs) -> Bools:
    """The images whose scores with most of their owner's others are like an impostor's, and far
    under the usual genuine ones.

    Of two images, either may be the odd one, so their score must be lower still.
    """
    is_odd, genuine = np.zeros(len(scored.images), bool), scored.behind("fnmr")
    impostors = Trials.of(replace(scored, weight="pairs"), "fmr")
    images = scored.pairs[["first", "second"]].to_numpy()[genuine].ravel()
    pairs = np.bincount(images, minlength=len(is_odd))
    if not genuine.any():
        return is_odd
    lower, median = np.quantile(scored.scores[genuine], [0.25, 0.5])
    for fewest, fmr in ((1, 0.1), (2, 0.02)):
        cut = min(impostors.highest_rejected(scored.scores, fmr), median - 3 * (median - lower))
        is_low = scored.scores[genuine] < cut
        low = np.bincount(images, is_low.repeat(2), len(is_odd))
        is_odd |= (pairs >= fewest) & (2 * low > pairs)
    return is_odd


def thumbnails(measures: Measures, photographs: Photographs) -> pd.DataFrame:
    """The images to show that can be read, small, with the box of the face that was embedded."""
    locations, detections, rows = photographs.locations, photographs.detections, []
    assert locations is not None
    names = (name for cards in to_show(measures).values() for shown, _ in cards for name in shown)
    for row in locations.loc[list(dict.fromkeys(names))].itertuples():
        image = faces.load_row(row)
        if isinstance(image, faces.Unreadable):
            continue
        width = image.width
        image.thumbnail((THUMBNAIL, THUMBNAIL))
        if detections is not None and row.Index in detections.index:
            box = [edge * image.width / width for edge in detections.box[row.Index]]
            ImageDraw.Draw(image).rectangle(box, outline="#ffd400", width=2)
        image.save(jpeg := BytesIO(), "JPEG", quality=85)
        rows.append((row.Index, row.file, jpeg.getvalue()))
    return pd.DataFrame(rows, columns=["image", "file", "jpeg"])


def shown_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """The worst of each couple or person, as their other pairs look much the same."""
    people = ["id1", "id2"] if pairs.id1.notna().all() else None
    return pairs.drop_duplicates(people).groupby("error").head(SHOWN)


def to_show(measures: Measures) -> dict[str, list[tuple[list[str], str]]]:
    """Under each heading, the images to show together, each time with a note."""
    cards = defaultdict(list)
    for row in shown_pairs(measures.worst_pairs).itertuples():
        cards[row.error].append(([row.image1, row.image2], f"Score {row.score:.4g}"))
    for row in measures.image_problems.groupby("problem").head(SHOWN).itertuples():
        cards[row.problem].append(([row.image], ""))
    members = measures.lookalikes
    worst = members[members.finding & members.cluster.isin(members.cluster[:1])]
    for row in worst.sample(min(len(worst), SHOWN), random_state=0).itertuples():
        cards[f"look-alikes of {row.cluster}"].append(([row.image], ""))
    return cards
