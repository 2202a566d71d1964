"""Names of people, images and groups that were typed in two ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

WHOLE_NUMBER = re.compile(r"(-?)0*([0-9]+)(?:\.0*)?")
INVISIBLE = re.compile(r"[\x00\xad\u200b\u200e\u200f\u2060\ufeff]")
RETYPABLE = r"-?(0[0-9]+|[0-9]+\.0+)"
"""The whole numbers that a spreadsheet or pandas writes in another way than it read them."""

Respelt = dict[str, str]


def spelling(name: str) -> str:
    """What is left of a name without its case, Unicode form, underscores and a number's padding."""
    name = " ".join(unicodedata.normalize("NFKC", INVISIBLE.sub("", name)).casefold().split())
    if number := WHOLE_NUMBER.fullmatch(name):
        return number[1] + number[2]
    return name.replace("_", " ").rstrip(".")


def by_spelling(names: Iterable[str]) -> dict[str, list[str]]:
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[spelling(name)].append(name)
    return alike


def clashes(names: Iterable[str]) -> list[list[str]]:
    """Each set of names that differ only in their spelling."""
    return [alike for alike in by_spelling(names).values() if len(alike) > 1]


def respellings(names: pd.Index, listed: pd.Index) -> Respelt:
    """The listed name for each name that is spelt otherwise there, where that is one to one."""
    if names.difference(listed, sort=False).empty or listed.difference(names, sort=False).empty:
        return {}
    theirs = by_spelling(listed.tolist())
    return {
        ours[0]: theirs[key][0]
        for key, ours in by_spelling(names.tolist()).items()
        if len(ours) == len(theirs.get(key, ())) == 1 and ours != theirs[key]
    }


def as_listed(names: pd.Series, listed: pd.Series, place: object) -> tuple[pd.Series, list[str]]:
    """The names as another table spells them, and a warning if that changes any."""
    respelt = respellings(pd.Index(names.dropna().unique(), "str"), pd.Index(listed, "str"))
    return renamed(names, respelt), matched(respelt, place)


def retyped_numbers(first: pd.Index, second: pd.Index) -> Respelt:
    """One spelling for each number that two columns have in two ways: the one nearer the original,
    which has the leading zeros and no decimal point."""
    if not any(names.str.fullmatch(RETYPABLE).any() for names in (first, second)):
        return {}
    first, second = (names[names.str.fullmatch(WHOLE_NUMBER.pattern)] for names in (first, second))
    respelt = {}
    for both in respellings(first, second).items():
        retyped, original = sorted(both, key=lambda name: ("." not in name, len(name)))
        respelt[retyped] = original
    return respelt


def renamed(names: pd.Series, respelt: Respelt) -> pd.Series:
    if not respelt:
        return names
    return names.map(lambda name: respelt.get(name, name), na_action="ignore")


def matched(respelt: Respelt, place: object) -> list[str]:
    found = f"{place}: {len(respelt):,} names are matched one to one with another spelling"
    return [f"{found}, such as {name!r} with {respelt[name]!r}." for name in list(respelt)[:1]]


def some(names: Iterable[str]) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:3]) + (" and others" if len(shown) > 3 else "")
