"""Data sets whose labels are in the names of their files and folders."""

import re

import numpy as np
import pandas as pd

from faceparity.datasets.dataset import Dataset, Source
from faceparity.datasets.demographics import age_groups
from faceparity.datasets.nesting import outermost
from faceparity.errors import FaceparityError
from faceparity.store.columns import GROUP
from faceparity.store.files import IMAGE_ENDINGS, list_files

GENDERS = {"0": "male", "1": "female", "m": "male", "f": "female"}
UTKFACE_RACES = {"0": "White", "1": "Black", "2": "East Asian", "3": "Indian"}
CACD_VS_FOLDS = 10


def _parse(source: Source, pattern: str, example: str) -> pd.DataFrame:
    """Each image's path, and the pattern's named groups in the end of that path."""
    top = source.image_root
    names = pd.Series(outermost(list_files(top, IMAGE_ENDINGS)), dtype="str")
    if names.empty:
        raise FaceparityError(f"{top} holds no images. Unpack them there.")
    fields = names.str.extract(f"^(?P<prefix>|.*/){pattern}$", flags=re.IGNORECASE)
    if (odd := names[fields.prefix.isna()]).size:
        raise FaceparityError(
            f"{top / odd.iloc[0]} is not named like {example} ({len(odd):,} files in all). "
            "Move such files out of the data set."
        )
    return fields.assign(image=names)


def _in_one_folder(source: Source, fields: pd.DataFrame) -> pd.DataFrame:
    folders = fields.prefix.unique()
    if len(folders) > 1:
        first, second = (source.image_root / folder for folder in folders[:2])
        raise FaceparityError(
            f"Both {first} and {second} hold this format's images. Make one of them the root."
        )
    return fields


def _dataset(fields: pd.DataFrame, **attributes: pd.Series) -> Dataset:
    images = fields[["image"]].assign(identity=fields.get("identity", pd.Series(dtype="str")))
    return Dataset(
        images.assign(**{GROUP + n: v.astype("category") for n, v in attributes.items()})
    )


def read_folders(source: Source) -> Dataset:
    return _dataset(
        _in_one_folder(source, _parse(source, "(?P<identity>[^/]+)/[^/]+", "<person>/<image>"))
    )


def read_bupt(source: Source) -> Dataset:
    pattern = "(?P<race>[^/]+)/(?P<identity>[^/]+)/[^/]+"
    fields = _in_one_folder(source, _parse(source, pattern, "<Race>/<person>/<image>"))
    return _dataset(fields, race=fields.race)


def read_fgnet(source: Source) -> Dataset:
    pattern = r"(?P<identity>[0-9]{3})A(?P<age>[0-9]{2})[a-z]?\.\w+"
    fields = _in_one_folder(source, _parse(source, pattern, "001A02.JPG"))
    return _dataset(fields, age=age_groups(fields.age))


def read_agedb(source: Source) -> Dataset:
    pattern = r"[0-9]+_(?P<identity>[^/]+)_(?P<age>[0-9]{1,3})_(?P<gender>[mf])\.\w+"
    fields = _in_one_folder(source, _parse(source, pattern, "0_SomeName_35_f.jpg"))
    return _dataset(
        fields, gender=fields.gender.str.lower().map(GENDERS), age=age_groups(fields.age)
    )


def read_utkface(source: Source) -> Dataset:
    """A few names lack a field, and one race is "other". Those labels are unknown."""
    pattern = r"(?P<age>[0-9]{1,3})_(?P<gender>[0-9]?)_(?:(?P<race>[0-9]?)_)?[0-9]{2}[^/]*"
    fields = _parse(source, pattern, "25_0_1_20170116174525125.jpg.chip.jpg")
    # A well-known archive holds every image twice, in different folders.
    fields = fields[~fields.image.str.rpartition("/")[2].duplicated()].reset_index(drop=True)
    gender, race = fields.gender.map(GENDERS), fields.race.map(UTKFACE_RACES)
    return _dataset(fields, gender=gender, age=age_groups(fields.age), race=race)


def _one_file_each(source: Source, fields: pd.DataFrame) -> pd.DataFrame:
    """The original .jpg of each image, or else its one copy in another format."""
    is_original = fields.ending.str.lower() == "jpg"
    fields = fields[is_original | ~fields.stem.isin(fields.stem[is_original])]
    rivals = fields.image[fields.stem.duplicated(keep=False)]
    if len(rivals):
        first, second = (source.image_root / name for name in rivals.iloc[:2])
        raise FaceparityError(f"Both {first} and {second} could be the same image. Remove one.")
    return fields.reset_index(drop=True)


def read_cacd_vs(source: Source) -> Dataset:
    """Ten consecutive folds, each with its genuine pairs and then as many impostors."""
    pattern = r"(?P<stem>(?P<pair>[0-9]{4})_[01])\.(?P<ending>\w+)"
    fields = _one_file_each(source, _in_one_folder(source, _parse(source, pattern, "0000_0.jpg")))
    count = int(fields.pair.astype(int).max()) + 1
    if count % (2 * CACD_VS_FOLDS) or len(fields) != 2 * count:
        raise FaceparityError(
            f"{source.image_root} holds {len(fields):,} images, not two for each pair of ten "
            "equal folds (8,000 in the real set). Labels follow from the numbering, so restore "
            "the missing files."
        )
    rows = np.arange(count)
    fold, place = np.divmod(rows, count // CACD_VS_FOLDS)
    pairs = {
        "first": 2 * rows,
        "second": 2 * rows + 1,
        "label": place < count // (2 * CACD_VS_FOLDS),
    }
    return Dataset(_dataset(fields).images, pd.DataFrame(pairs | {"fold": fold + 1}))
