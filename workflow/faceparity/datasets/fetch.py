"""Downloads that survive a bad connection, and are checked before they are kept."""

import hashlib
import logging
import math
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import requests

from faceparity.datasets.archives import is_whole
from faceparity.errors import FaceparityError
from faceparity.progress import NOTICE, Progress
from faceparity.store.atomic import atomic, sha256
from faceparity.store.files import ARCHIVES

WAITS = (1, 2, 4, 8, 16, 32)
"""Seconds before each further try. The series starts again whenever the download gets further."""
RETRIES_WITHOUT_ANSWER = 2
"""A machine that is offline should soon be told so."""
LONGEST_WAIT = 120
TIMEOUT = 60
CHUNK_BYTES = 2**16
MEGABYTE = 10**6
RESUME = ".resume-"
log = logging.getLogger(__name__)


class _Failure(Exception):
    """This address will not give the file."""


class _Interruption(_Failure):
    """Another try may succeed."""

    def __init__(self, reason: object, wait: int = 0) -> None:
        super().__init__(reason)
        self.wait = wait


def download(addresses: Sequence[str], expected: str | None, by_hand: Path, target: Path) -> str:
    """Fetch from the first address that works, unless the user has put the file at `by_hand`.

    Returns the file's sha256. `expected` is None where none is published; the ending of `by_hand`
    then says what kind of file must arrive.
    """
    if by_hand.is_file():
        found = sha256(by_hand)
        if fault := _fault(by_hand, found, expected, by_hand.name):
            raise FaceparityError(f"{by_hand} {fault}. Replace or remove it.")
        with atomic(target) as scratch:
            shutil.copyfile(by_hand, scratch)
        return found
    target.parent.mkdir(parents=True, exist_ok=True)
    transfers = [_Transfer.beside(target, address, expected, by_hand.name) for address in addresses]
    failures = []
    for transfer in transfers:
        log.log(NOTICE, "Downloading %s", transfer.address)
        try:
            found = transfer.finish()
        except _Failure as error:
            failures.append(f"  {transfer.address}: {error}")
            continue
        transfer.file.replace(target)
        for other in transfers:
            other.discard()
        return found
    wanted = f"the file with sha256 {expected}" if expected else "the file"
    raise FaceparityError(
        "\n".join(["The download failed:", *failures])
        + f"\nRun again later. Or fetch {wanted} another way, save it as {by_hand}, and run again."
    )


def _fault(file: Path, found: str, expected: str | None, name: str) -> str:
    """Why this is not the wanted file, or "" if it is."""
    if found == expected:
        return ""
    with file.open("rb") as stream:
        start = stream.read(1024).lower()
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<") and b"html" in start:
        return f"is a web page, not {name}"
    if expected:
        return f"has the sha256 {found}, not {expected}"
    if not start:
        return "is empty"
    if name.lower().endswith(ARCHIVES) and not is_whole(file, name):
        return "is cut short, or is not an archive"
    return ""


def _version_of(response: requests.Response) -> str:
    """What If-Range accepts as proof that the file has not changed: never a weak ETag."""
    tag = response.headers.get("ETag", "")
    if tag and not tag.startswith("W/"):
        return tag
    return response.headers.get("Last-Modified", "")


@dataclass
class _Transfer:
    """The download from one address, into a hidden file that a later run can continue."""

    address: str
    expected: str | None
    name: str
    file: Path
    version_file: Path
    """Is there only if `file` can be continued."""
    was_answered: bool = False
    was_resumed: bool = False

    @classmethod
    def beside(cls, target: Path, address: str, expected: str | None, name: str) -> "_Transfer":
        key = hashlib.sha256(f"{address} {expected} {target.name}".encode()).hexdigest()[:16]
        stem = target.with_name(RESUME + key)
        return cls(address, expected, name, stem.with_suffix(".part"), stem.with_suffix(".version"))

    @property
    def resumable_bytes(self) -> int:
        return self.file.stat().st_size if self.file.exists() and self.version_file.exists() else 0

    def discard(self) -> None:
        self.version_file.unlink(missing_ok=True)
        self.file.unlink(missing_ok=True)

    def finish(self) -> str:
        """Returns the sha256 of the whole, checked file."""
        retries, furthest = 0, self.resumable_bytes
        while True:
            try:
                self._request()
                return self._check()
            except _Interruption as error:
                if self.resumable_bytes > furthest:
                    retries, furthest = 0, self.resumable_bytes
                if retries >= (len(WAITS) if self.was_answered else RETRIES_WITHOUT_ANSWER):
                    if not self.resumable_bytes:
                        self.discard()
                    raise
                wait = max(WAITS[retries], min(error.wait, LONGEST_WAIT))
                log.log(NOTICE, "Trying again in %d s: %s", wait, error)
                time.sleep(wait)
                retries += 1

    def _check(self) -> str:
        found = sha256(self.file)
        if fault := _fault(self.file, found, self.expected, self.name):
            self.discard()
            # Parts may not have fitted together, so one download in one piece is worth trying.
            kind = _Interruption if self.was_resumed else _Failure
            raise kind(f"what arrived {fault}")
        return found

    def _request(self) -> None:
        start = self.resumable_bytes
        version = self.version_file.read_text("utf-8") if start else ""
        headers = {"Accept-Encoding": "identity"}  # ranges count the bytes as they are sent
        if start:
            headers["Range"] = f"bytes={start}-"
        if version:
            headers["If-Range"] = version
        try:
            with requests.get(self.address, headers=headers, stream=True, timeout=TIMEOUT) as reply:
                self.was_answered = True
                self._check_status(reply, start, version)
                self.was_resumed = reply.status_code == HTTPStatus.PARTIAL_CONTENT
                self._receive(reply, start if self.was_resumed else 0)
        except requests.exceptions.ChunkedEncodingError as error:
            raise _Interruption("the connection broke before the end of the file") from error
        except (requests.ConnectionError, requests.Timeout) as error:
            raise _Interruption(error) from error
        except requests.RequestException as error:
            raise _Failure(error) from error

    def _check_status(self, reply: requests.Response, start: int, version: str) -> None:
        status = reply.status_code
        answer = f"the server answered {status} {reply.reason}"
        if status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
            asked = reply.headers.get("Retry-After", "")
            raise _Interruption(answer, int(asked) if asked.isdecimal() else 0)
        if status == HTTPStatus.OK:
            return
        if status not in (HTTPStatus.PARTIAL_CONTENT, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
            raise _Failure(answer)
        # Some servers honour Range but not If-Range, so the version is compared here too.
        follows_on = reply.headers.get("Content-Range", "").startswith(f"bytes {start}-")
        if not follows_on or (start and _version_of(reply) != version):
            self.discard()
            raise _Interruption("the server cannot continue where the download stopped")

    def _receive(self, reply: requests.Response, start: int) -> None:
        is_plain = reply.headers.get("Content-Encoding", "identity") == "identity"
        length = reply.headers.get("Content-Length", "")
        if self.was_resumed:
            length = reply.headers["Content-Range"].rpartition("/")[2]
        size = int(length) if is_plain and length.isdecimal() else 0
        if not start:
            self.discard()
            version = _version_of(reply)
            # Without a version or a checksum, parts of two different files could be joined unseen.
            if is_plain and (version or self.expected):
                self.version_file.write_text(version, "utf-8")
        progress = Progress(math.ceil(size / MEGABYTE), "MB", math.ceil(start / MEGABYTE))
        with self.file.open("ab") as file:
            for chunk in reply.iter_content(CHUNK_BYTES):
                file.write(chunk)
                if more := math.ceil(file.tell() / MEGABYTE) - progress.done:
                    progress.advance(more)
            if file.tell() < size:
                raise _Interruption("the server sent only a part of the file")
