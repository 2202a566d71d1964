"""The project's own errors."""

import difflib
from collections.abc import Iterable


class FaceparityError(Exception):
    """Something the user can mend. The message names the file, the place and the fix."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest valid choice, or else all of them."""
    known = list(choices)
    nearest = difflib.get_close_matches(name, known, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none to choose from."
