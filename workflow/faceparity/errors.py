"""The project's own errors."""

import difflib
import errno
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

DISK_FULL = "The disk is full. Free some space and run again."
WRONG_PLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST)
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
"""What moves a terminal's cursor, starts its commands or turns the direction of its text."""


class FaceparityError(Exception):
    """Something the user can mend. The message names the file, the place and the fix."""


def printable(text: str) -> str:
    """One line of users' text, with its control characters spelt out, such as `\\x1b` and `\\n`."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest valid choice, or else all of them."""
    known = list(choices)
    nearest = difflib.get_close_matches(name, known, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none to choose from."


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End on one message and status 2, instead of a traceback."""
    try:
        with refusals_explained():
            yield
    except FaceparityError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


@contextmanager
def refusals_explained() -> Iterator[None]:
    """Turn a full disk or a forbidden path into a `FaceparityError`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise FaceparityError(DISK_FULL) from error
        if error.errno in WRONG_PLACE and (path := error.filename2 or error.filename):
            raise FaceparityError(
                f"{path} cannot be used: {error.strerror}. Mend that, or choose another place."
            ) from error
        raise
