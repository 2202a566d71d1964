"""The attributes to report on: from a table of people, renamed, intersected, and on both tables."""

from dataclasses import replace

import numpy as np
import pandas as pd

from faceparity.datasets.dataset import INTERSECTION, Dataset, Source
from faceparity.datasets.table import with_people
from faceparity.datasets.table_files import read_user_table
from faceparity.datasets.user_tables import spelling
from faceparity.errors import FaceparityError, suggest
from faceparity.store.columns import GROUP, SIDES, attributes_of

MAX_GROUPS = 1000


def with_attributes(dataset: Dataset, source: Source) -> Dataset:
    if source.people:
        dataset = with_people(dataset, read_user_table(source.people), source.attributes)
    images, pairs, present = dataset.images, dataset.pairs, attributes_of(dataset.images)
    for name in source.attributes or ():
        if name not in present:
            raise FaceparityError(
                f"{source.pairs or source.root} has no attribute {name!r}. {suggest(name, present)}"
            )
    new_images, new_pairs = (
        t.drop(columns=[c for c in t if c.startswith((GROUP, *SIDES))]) for t in (images, pairs)
    )
    for name in present if source.reported is None else source.reported:
        parts = [name] if name in present else name.split(INTERSECTION)
        new_images[GROUP + name] = _joined([images[GROUP + part] for part in parts], source)
        for prefix, side in zip(SIDES, ("first", "second"), strict=True):
            columns = [
                pairs[prefix + part]
                if prefix + part in pairs
                else pd.Series(images[GROUP + part].astype("category").array[pairs[side]])
                for part in parts
            ]
            new_pairs[prefix + name] = groups = _joined(columns, source)
            if len(groups.cat.categories) > MAX_GROUPS:
                raise FaceparityError(
                    f"The attribute {name} has over {MAX_GROUPS:,} groups. Merge some, or choose "
                    "another."
                )
        _refuse_two_spellings(name, [new_pairs[prefix + name] for prefix in SIDES], source)
    return replace(dataset, images=new_images, pairs=new_pairs)


def _refuse_two_spellings(attribute: str, sides: list[pd.Series], source: Source) -> None:
    spelt: dict[str, str] = {}
    for name in (name for side in sides for name in side.cat.categories):
        if (other := spelt.setdefault(spelling(name), name)) != name:
            raise FaceparityError(
                f"{source.pairs or source.root}: {attribute} is spelt as both {other!r} and "
                f"{name!r}. Use one spelling."
            )


def _joined(columns: list[pd.Series], source: Source) -> pd.Series:
    """One column of groups, renamed; for several, their intersections, unknown where any is."""
    codes, names = np.zeros(len(columns[0]), np.int64), [""]
    for place, column in enumerate(columns):
        own = column.astype("category").cat
        labels = [
            INTERSECTION * bool(place) + source.rename.get(name, name) for name in own.categories
        ]
        combined = np.where((codes < 0) | (own.codes < 0), -1, codes * len(labels) + own.codes)
        used = np.unique(pd.unique(combined[combined >= 0]))
        names = [names[code // len(labels)] + labels[code % len(labels)] for code in used]
        codes = np.where(combined < 0, -1, np.searchsorted(used, combined))
    merged, categories = pd.factorize(pd.array(names, "str"), sort=True)
    return pd.Series(pd.Categorical.from_codes(np.r_[merged, -1][codes], categories))
