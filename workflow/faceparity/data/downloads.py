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

    def __init__(self, reason: object, wait: int = 0) -> None:
        super().__init__(reason)
        self.wait = wait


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
    raise FaceparityError(
        "The download failed:",
        *failures,
        f"Run again later. Or fetch {wanted} another way, save it as {by_hand}, and run again.",
    )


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


def _version_of(response: requests.Response) -> str:
    """What If-Range accepts as proof that the file has not changed: never a weak ETag."""
    tag = response.headers.get("ETag", "")
    return tag if tag and not tag.startswith("W/") else response.headers.get("Last-Modified", "")


class _Transfer:
    """The download from one address, into a hidden file that a later run can continue."""

    def __init__(self, target: Path, address: str, expected: str | None, name: str) -> None:
        self.address, self.expected, self.name = address, expected, name
        key = hashlib.sha256(f"{address} {expected} {target.name}".encode()).hexdigest()[:16]
        self.file = target.with_name(f"{RESUME}{key}.part")
        self.version_file = self.file.with_suffix(".version")  # only if `file` can be continued
        self.was_answered = self.was_resumed = False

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
                self._request()
                digest = sha256(self.file)
                if fault := _fault(self.file, digest, self.expected, self.name):
                    self.discard()
                    # Parts may not have fitted together, so a download in one piece is worth a try.
                    kind = _Interruption if self.was_resumed else _Failure
                    raise kind(f"what arrived {fault}")
                return digest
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
        neighbours = _files_beside(path)
        for other, other_path in files.items():
            if Path(other).parent == Path(name).parent:
                neighbours[Path(other).name] = other_path
        check_md5(path, Path(name).name, neighbours)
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


def _files_beside(path: Path) -> dict[str, Path]:
    return {file.name: file for file in sorted(path.parent.iterdir()) if file.is_file()}


class _Unpacker:
    """Unpacks a data set's archives, within the limits for all of them together."""

    members = size = 0

    def count(self, name: str, members: int, size: int) -> None:
        self.members += members
        self.size += size
        if self.members > MAX_MEMBERS or self.size > MAX_UNPACKED_BYTES:
            raise FaceparityError(
                f"With {name}, the data set is over the limit of {MAX_MEMBERS:,} files or "
                f"{MAX_UNPACKED_BYTES >> 30} GiB. If you trust it, unpack it yourself."
            )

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
            check_md5(archive, archive.name, _files_beside(archive))
        for archive in archives:
            try:
                with atomic_folder(archive) as scratch:
                    self.unpack(archive, archive.name, scratch)
            except _Unreadable as error:  # if it is needed, the reader says what is missing
                log.warning("Going on without an inner archive: %s", error)
            else:
                self.unpack_inner(archive, depth + 1)


def check_md5(archive: Path, name: str, neighbours: Mapping[str, Path]) -> None:
    """Check an archive against the `.md5` files among its `neighbours`, which are by name."""
    lower = name.lower()
    stem = next(lower.removesuffix(ending) for ending in ARCHIVES if lower.endswith(ending))
    present = {neighbour.lower() for neighbour in neighbours}
    for neighbour, file in neighbours.items():
        if not neighbour.lower().endswith(".md5") or neighbour.startswith("."):
            continue
        digests = _read_digests(file)
        expected = digests.get(lower)
        is_its_own = neighbour.lower() in (f"{lower}.md5", f"{stem}.md5")
        if expected is None and is_its_own and len(digests) == 1:
            ((listed, digest),) = digests.items()
            was_renamed = listed.endswith(ARCHIVES) and listed not in present
            if listed in ("", "-") or was_renamed:
                expected = digest
        if not expected:
            if is_its_own:
                log.warning("%s holds no md5 of %s, so that is not checked", neighbour, name)
            continue
        with archive.open("rb") as content:
            md5 = hashlib.file_digest(content, partial(hashlib.md5, usedforsecurity=False))
        if md5.hexdigest() != expected:
            raise FaceparityError(
                f"{name} has the md5 {md5.hexdigest()}, but {neighbour} says {expected}. It is "
                "damaged, or is another version. Fetch it again."
            )
        log.info("%s has the md5 that %s gives", name, neighbour)


def _read_digests(file: Path) -> dict[str, str]:
    """By lower-case file name, which is "" for a bare one."""
    digests = {}
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        for line in lines:
            for form in MD5_LINES:
                if match := form.fullmatch(line.strip().lower()):
                    digests[PureWindowsPath(match["name"] or "").name] = match["digest"]
    return digests
