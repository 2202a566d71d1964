"""Downloads that survive a bad connection, and the archives that they bring."""

import gzip
import hashlib
import logging
import lzma
import math
import re
import tarfile
import time
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from http import HTTPStatus
from pathlib import Path, PureWindowsPath

import requests

from faceparity.errors import FaceparityError
from faceparity.files import ARCHIVES, atomic_folder, copy, list_files, sha256
from faceparity.runtime import NOTICE, Progress

WAITS = (1, 2, 4, 8, 16, 32)
"""Seconds before each further try. The series starts again whenever the download gets further."""
RETRIES_WITHOUT_ANSWER = 2
"""A machine that is offline should soon be told so."""
LONGEST_WAIT = 120
TIMEOUT = 60
CHUNK_BYTES = 2**16
MEGABYTE = 10**6
RESUME = ".resume-"
BUSY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
RANGE_ANSWERS = (HTTPStatus.PARTIAL_CONTENT, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)

MAX_UNPACKED_BYTES = 500 * 2**30
MAX_MEMBERS = 20_000_000
MAX_DEPTH = 3
"""How many archives may lie around a file."""
BAD_COMPRESSION = (gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError)
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, UnicodeError, *BAD_COMPRESSION)
MD5 = "(?P<digest>[0-9a-f]{32})"
MD5_LINES = (
    re.compile(rf"{MD5}(?:\s+\*?(?P<name>.+))?"),  # bare, or as md5sum writes it
    re.compile(rf"md5 ?\((?P<name>.+)\) ?= ?{MD5}"),  # as BSD and OpenSSL write it
)

log = logging.getLogger(__name__)


class _Failure(Exception):
    """This address will not give the file."""


class _Interruption(_Failure):
    """Another try may succeed."""


def download(addresses: Sequence[str], expected: str | None, by_hand: Path, target: Path) -> str:
    """Fetch from the first address that works, unless the user has put the file at `by_hand`.

    Returns the file's sha256. `expected` is None where none is published; the ending of `by_hand`
    then says what kind of file must arrive.
    """
    if by_hand.is_file():
        digest = sha256(by_hand)
        if fault := _fault(by_hand, digest, expected, by_hand.name):
            raise FaceparityError(f"{by_hand} {fault}. Replace or remove it.")
        copy(by_hand, target)
        return digest
    target.parent.mkdir(parents=True, exist_ok=True)
    transfers = [_Transfer(target, address, expected, by_hand.name) for address in addresses]
    failures = []
    for transfer in transfers:
        log.log(NOTICE, "Downloading %s", transfer.address)
        try:
            digest = transfer.finish()
        except _Failure as error:
            failures.append(f"  {transfer.address}: {error}")
            continue
        transfer.file.replace(target)
        for other in transfers:
            other.discard()
        return digest
    wanted = f"the file with sha256 {expected}" if expected else "the file"
    remedy = f"Run again later. Or fetch {wanted} another way, save it as {by_hand}, and run again."
    raise FaceparityError("The download failed:", *failures, remedy)


def _fault(file: Path, digest: str, expected: str | None, name: str) -> str:
    """Why this is not the wanted file, or "" if it is."""
    if digest == expected:
        return ""
    with file.open("rb") as stream:
        start = stream.read(1024).lower()
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<") and b"html" in start:
        return f"is a web page, not {name}"
    if expected:
        return f"has the sha256 {digest}, not {expected}"
    if not start:
        return "is empty"
    if name.lower().endswith(ARCHIVES) and not is_whole(file, name):
        return "is cut short, or is not an archive"
    return ""


class _Transfer:
    """The download from one address, into a hidden file that a later run can continue."""

    def __init__(self, target: Path, address: str, expected: str | None, name: str) -> None:
        self.address, self.expected, self.name = address, expected, name
        key = hashlib.sha256(f"{address} {expected} {target.name}".encode()).hexdigest()[:16]
        self.file = target.with_name(f"{RESUME}{key}.part")
        self.version_file = self.file.with_suffix(".version")  # only if `file` can be continued
        self.was_answered = self.was_resumed = False
        self.asked_wait = 0

    @property
    def resumable_bytes(self) -> int:
        return self.file.stat().st_size if self.file.exists() and self.version_file.exists() else 0

    def discard(self) -> None:
        self.version_file.unlink(missing_ok=True)
        self.file.unlink(missing_ok=True)

    def finish(self) -> str:
        """Fetch the rest of the file, check it, and return its sha256."""
        retries, furthest = 0, self.resumable_bytes
        while True:
            try:
                return self._try()
            except _Interruption as error:
                if self.resumable_bytes > furthest:
                    retries, furthest = 0, self.resumable_bytes
                if retries >= (len(WAITS) if self.was_answered else RETRIES_WITHOUT_ANSWER):
                    if not self.resumable_bytes:
                        self.discard()
                    raise
                wait = max(WAITS[retries], min(self.asked_wait, LONGEST_WAIT))
                log.log(NOTICE, "Trying again in %d s: %s", wait, error)
                time.sleep(wait)
                retries += 1

    def _try(self) -> str:
        start, self.asked_wait = self.resumable_bytes, 0
        # Ranges count the bytes as they are sent.
        headers = {"Accept-Encoding": "identity", "Range": f"bytes={start}-" if start else None}
        try:
            with requests.get(self.address, headers=headers, stream=True, timeout=TIMEOUT) as reply:
                self._check_status(reply)
                self._receive(reply, start if self.was_resumed else 0)
        except requests.exceptions.ChunkedEncodingError as error:
            raise _Interruption("the connection broke before the end of the file") from error
        except (requests.ConnectionError, requests.Timeout) as error:
            raise _Interruption(error) from error
        except requests.RequestException as error:
            raise _Failure(error) from error
        digest = sha256(self.file)
        if fault := _fault(self.file, digest, self.expected, self.name):
            self.discard()
            # Parts may not have fitted together, so a download in one piece is worth a try.
            raise (_Interruption if self.was_resumed else _Failure)(f"what arrived {fault}")
        return digest

    def _check_status(self, reply: requests.Response) -> None:
        status, asked = reply.status_code, reply.headers.get("Retry-After", "")
        self.was_answered, self.was_resumed = True, status in RANGE_ANSWERS
        self.asked_wait = int(asked) if asked.isdecimal() else 0
        if status != HTTPStatus.OK and not self.was_resumed:
            kind = _Interruption if status >= 500 or status in BUSY else _Failure
            raise kind(f"the server answered {status} {reply.reason}")

    def _receive(self, reply: requests.Response, start: int) -> None:
        header = reply.headers.get
        tag, span = header("ETag", ""), header("Content-Range", "")
        # A weak tag is no proof that the file has not changed.
        version = tag if tag and not tag.startswith("W/") else header("Last-Modified", "")
        has_changed = start and version != self.version_file.read_text("utf-8")
        if self.was_resumed and (has_changed or not span.startswith(f"bytes {start}-")):
            self.discard()
            raise _Interruption("the server cannot continue where the download stopped")
        is_plain = header("Content-Encoding", "identity") == "identity"
        length = span.rpartition("/")[2] if self.was_resumed else header("Content-Length", "")
        size = int(length) if is_plain and length.isdecimal() else 0
        if not start:
            self.discard()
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


class _Unreadable(FaceparityError):
    """An archive cannot be unpacked."""


def unpack_all(files: Mapping[str, Path], folder: Path) -> None:
    """Unpack the archives into `folder`, and copy the other files to its top.

    The keys are the files' names, whatever the paths are called. An archive inside an archive
    becomes a folder of its own name, so that it overwrites nothing. Nothing is written outside.
    """
    folder.mkdir(parents=True, exist_ok=True)
    unpacker = _Unpacker()
    archives = {name: path for name, path in files.items() if name.lower().endswith(ARCHIVES)}
    for name, path in archives.items():
        beside = {Path(n).name: files[n] for n in files if Path(n).parent == Path(name).parent}
        _check_md5(path, Path(name).name, beside)
        unpacker.unpack(path, name, folder)
    unpacker.unpack_inner(folder, depth=2)
    for name, path in files.items():
        if name not in archives:
            copy(path, folder / Path(name).name)  # it replaces a link, and never writes through it


def is_whole(archive: Path, name: str) -> bool:
    """Whether the file is an archive of the kind that `name` says, and runs to its end."""
    try:
        if name.lower().endswith(".zip"):
            with zipfile.ZipFile(archive) as zipped:
                # A zip that is cut just after a zip inside it opens as the inner one.
                return any(member.header_offset == 0 for member in zipped.infolist())
        with tarfile.open(archive) as tar:
            tar.getmembers()
            # tarfile takes a cut between two members for the end, which is really a zero block.
            tar.fileobj.seek(tar.offset)
            return tar.fileobj.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
    except DAMAGE:
        return False


class _Unpacker:
    """Unpacks a data set's archives, within the limits for all of them together."""

    members = size = 0

    def count(self, name: str, members: int, size: int) -> None:
        self.members += members
        self.size += size
        if self.members > MAX_MEMBERS or self.size > MAX_UNPACKED_BYTES:
            limit = f"the limit of {MAX_MEMBERS:,} files or {MAX_UNPACKED_BYTES >> 30} GiB"
            remedy = "If you trust it, unpack it yourself."
            raise FaceparityError(f"With {name}, the data set is over {limit}. {remedy}")

    def unpack(self, archive: Path, name: str, folder: Path) -> None:
        try:
            if name.lower().endswith(".zip"):
                with zipfile.ZipFile(archive) as zipped:
                    members = zipped.infolist()
                    self.count(name, len(members), sum(member.file_size for member in members))
                    zipped.extractall(folder)
                return
            with tarfile.open(archive) as tar:
                for member in tar:
                    self.count(name, 1, member.size)
                    tar.extract(member, folder, filter="data")
        except DAMAGE as error:
            raise _Unreadable(f"{name} cannot be unpacked: {error}. Fetch it again.") from error
        except RuntimeError as error:  # a password, or a compression that Python lacks
            raise _Unreadable(f"{name} cannot be unpacked: {error}. Unpack it yourself.") from error

    def unpack_inner(self, folder: Path, depth: int) -> None:
        # Through a link, one archive can be listed twice.
        archives = sorted({(folder / name).resolve() for name in list_files(folder, ARCHIVES)})
        if depth > MAX_DEPTH:
            for archive in archives:
                log.warning("%s is left packed, inside %d archives", archive.name, MAX_DEPTH)
            return
        for archive in archives:
            _check_md5(archive, archive.name, {})
        for archive in archives:
            try:
                with atomic_folder(archive) as scratch:
                    self.unpack(archive, archive.name, scratch)
            except _Unreadable as error:  # if it is needed, the reader says what is missing
                log.warning("Going on without an inner archive: %s", error)
            else:
                self.unpack_inner(archive, depth + 1)


def _check_md5(archive: Path, name: str, beside: Mapping[str, Path]) -> None:
    """Check an archive against the `.md5` files in its folder, and those `beside` it by name."""
    neighbours = {file.name: file for file in sorted(archive.parent.iterdir())} | dict(beside)
    lower, present = name.lower(), set(map(str.lower, neighbours))
    stem = next(lower.removesuffix(ending) for ending in ARCHIVES if lower.endswith(ending))
    for neighbour, file in neighbours.items():
        if not re.fullmatch(r"[^.].*\.md5", neighbour, re.I) or not file.is_file():
            continue
        digests = _read_digests(file)
        is_its_own = neighbour.lower() in (f"{lower}.md5", f"{stem}.md5")
        if is_its_own and len(digests) == 1:
            ((listed, digest),) = digests.items()
            if listed in ("", "-") or (listed.endswith(ARCHIVES) and listed not in present):
                digests[lower] = digest  # the sum is bare, or the archive was renamed
        if lower in digests:
            with archive.open("rb") as content:
                md5 = hashlib.file_digest(content, partial(hashlib.md5, usedforsecurity=False))
            if md5.hexdigest() != digests[lower]:
                raise FaceparityError(
                    f"{name} has the md5 {md5.hexdigest()}, but {neighbour} says {digests[lower]}. "
                    "It is damaged, or is another version. Fetch it again."
                )
            log.info("%s has the md5 that %s gives", name, neighbour)
        elif is_its_own:
            log.warning("%s holds no md5 of %s, so that is not checked", neighbour, name)


def _read_digests(file: Path) -> dict[str, str]:
    """By lower-case file name, which is "" for a bare one."""
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        matches = (form.fullmatch(line.strip().lower()) for line in lines for form in MD5_LINES)
        return {PureWindowsPath(m["name"] or "").name: m["digest"] for m in matches if m}
