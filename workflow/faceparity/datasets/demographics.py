"""DebFace's gender, age and race labels, spelt one way across data sets."""

import pandas as pd

from faceparity.errors import FaceparityError
from faceparity.store.columns import GROUP

AGE_GROUPS = ("0-12", "13-18", "19-34", "35-44", "45-54", "55-100")
AGE_STARTS = (0, 13, 19, 35, 45, 55, float("inf"))
OTHER_COLUMNS = {"race": "ethnicity", "gender": "sex"}
SPELLINGS = {
    "gender": dict.fromkeys(("m", "male", "man"), "male")
    | dict.fromkeys(("f", "female", "woman"), "female"),
    "race": dict.fromkeys(("white", "caucasian"), "White")
    | dict.fromkeys(("black", "african"), "Black")
    | dict.fromkeys(("asian", "east asian"), "East Asian")
    | {"indian": "Indian"},
}


def age_groups(years: pd.Series) -> pd.Series:
    return pd.cut(years.astype(float), AGE_STARTS, right=False, labels=AGE_GROUPS).astype("str")


def given_labels(images: pd.DataFrame, attribute: str) -> pd.Series:
    """Each image's label as the data set gives it; missing where it gives none."""
    names = [GROUP + name for name in (attribute, OTHER_COLUMNS.get(attribute, attribute))]
    column = next((name for name in names if name in images), None)
    if column is None:
        return pd.Series(index=images.index, dtype="str")
    values = images[column].astype("str")
    if attribute != "age":
        return values.str.lower().map(SPELLINGS.get(attribute, {})).astype("str").fillna(values)
    labels = values.where(
        values.isin(AGE_GROUPS), age_groups(pd.to_numeric(values, errors="coerce"))
    )
    if (odd := values[values.notna() & labels.isna()]).size:
        raise FaceparityError(
            f"The age {odd.iloc[0]!r} is neither in years nor one of {', '.join(AGE_GROUPS)}. "
            "Correct it, or map it with the data set's `rename`."
        )
    return labels
