"""Options that people type as one piece of text, as the values of their config keys."""

import re
from collections.abc import Iterable

from faceparity.errors import FaceparityError


def names_from(texts: str | Iterable[str]) -> list[str]:
    parts = ",".join([texts] if isinstance(texts, str) else texts).split(",")
    return [part.strip() for part in parts if part.strip()]


def numbers_from(text: str, option: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise FaceparityError(
            f"{option} takes numbers with commas between them, not {text!r}."
        ) from None


def _assignments(texts: Iterable[str], option: str, example: str) -> dict[str, str]:
    """A comma starts the next `name=value` only where one follows, so a value may hold commas."""
    found: dict[str, str] = {}
    for text in texts:
        for part in re.split(r",(?=[^,=]*=)", text):
            name, _, value = (piece.strip() for piece in part.partition("="))
            if not (name and value):
                raise FaceparityError(f"{option} cannot read {part!r}. Write it as {example}.")
            if name in found:
                raise FaceparityError(f"{option} names {name} twice.")
            found[name] = value
    return found


def columns_from(texts: Iterable[str]) -> dict[str, str]:
    return _assignments(texts, "--columns", "ours=theirs, such as score=Similarity")


def bins_from(texts: Iterable[str]) -> dict[str, list[float]]:
    edges = _assignments(texts, "--bins", "age=30,60")
    return {name: numbers_from(text, f"--bins {name}") for name, text in edges.items()}
