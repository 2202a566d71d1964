"""The project's own errors."""

import difflib
import errno
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

EXIT_STATUS = {"not judged": 0, "pass": 0, "fail": 1, "undecided": 3}
BAD_INPUT, CRASHED = 2, 4
"""Python's own status for a crash is 1, which is that of a fail."""
DISK_FULL = "The disk is full. Free some space and run again."
NOT_IN_LIGHT = ("snakemake", "torch", "torchvision", "facenet_pytorch", "onnx", "onnxruntime")
"""What an install from envs/light goes without."""
WRONG_PLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST)
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
"""What moves a terminal's cursor, starts its commands or turns the direction of its text."""


class FaceparityError(Exception):
    """Something the user can mend. The message names the file, the place and the fix.

    Each argument is one line of the message.
    """

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))


def printable(text: str) -> str:
    """One line of users' text, with its control characters spelt out, such as `\\x1b` and `\\n`."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


class _Printable:
    """A text stream that passes on no control character but tabs and the ends of lines."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(re.sub(r"[^\t\n]+", lambda line: printable(line[0]), text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def isatty(self) -> bool:
        return False  # so that no library tries colours

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def printable_output() -> Iterator[None]:
    """Whatever is printed, by any library, cannot command the terminal.

    Only the maker of a line can tell a line break in a name from its own, so it calls `printable`.
    """
    with redirect_stdout(_Printable(sys.stdout)), redirect_stderr(_Printable(sys.stderr)):
        yield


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
        print("Error:", "\n".join(printable(str(line)) for line in error.args), file=sys.stderr)
        sys.exit(BAD_INPUT)


@contextmanager
def refusals_explained() -> Iterator[None]:
    """Turn a full disk, a forbidden path or a light install into a `FaceparityError`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in NOT_IN_LIGHT:
            raise
        raise FaceparityError(
            f"This needs {error.name}, which the light install leaves out. Add the rest with "
            "`pip install PATH` or `pip install git+URL`, for the whole of faceparity's repository."
        ) from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise FaceparityError(DISK_FULL) from error
        if error.errno in WRONG_PLACE and (path := error.filename2 or error.filename):
            raise FaceparityError(
                f"{path} cannot be used: {error.strerror}. Mend that, or choose another place."
            ) from error
        raise
