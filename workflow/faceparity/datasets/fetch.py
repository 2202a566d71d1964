"""Downloads checked against their hash, and archives unpacked safely."""

import logging
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import pooch

from faceparity.errors import FaceparityError, refusals_explained
from faceparity.store.atomic import PARTIAL, atomic, sha256

MAX_UNPACKED_BYTES = 500 * 2**30
MAX_MEMBERS = 20_000_000
log = logging.getLogger(__name__)


def download(addresses: Sequence[str], expected: str, by_hand: Path, target: Path) -> None:
    """Fetch from the first address that works, unless the user has put the file at `by_hand`."""
    with atomic(target) as scratch:
        if by_hand.is_file():
            if (found := sha256(by_hand)) != expected:
                raise FaceparityError(
                    f"{by_hand} has the sha256 {found}, not {expected}. Replace or remove it."
                )
            shutil.copyfile(by_hand, scratch)
            return
        failures = []
        for address in addresses:
            log.info("Downloading %s", address)
            fetch = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=60)
            with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=target.parent) as folder:
                try:
                    with refusals_explained():
                        fetch(address, str(file := Path(folder, "file")), None)
                except OSError as error:
                    failures.append(f"  {address}: {error}")
                    continue
                if (found := sha256(file)) == expected:
                    file.replace(scratch)
                    return
                failures.append(f"  {address}: its sha256 is {found}")
        raise FaceparityError(
            "\n".join(["The download failed:", *failures])
            + f"\nFetch the file with sha256 {expected} another way, save it as {by_hand}, "
            "and run again."
        )


def unpack(archive: Path, name: str, folder: Path) -> None:
    """Unpack the zip or tar file called `name`. Nothing is written outside `folder`."""
    try:
        if name.lower().endswith(".zip"):
            with zipfile.ZipFile(archive) as zipped:
                members = zipped.infolist()
                _check_size(name, len(members), sum(member.file_size for member in members))
                zipped.extractall(folder)
            return
        with tarfile.open(archive) as tar:
            size = 0
            for count, member in enumerate(tar, 1):
                size += member.size
                _check_size(name, count, size)
                tar.extract(member, folder, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise FaceparityError(f"{name} cannot be unpacked: {error}. Fetch it again.") from error
    except RuntimeError as error:  # a password, or a compression that Python lacks
        raise FaceparityError(f"{name} cannot be unpacked: {error}. Unpack it yourself.") from error


def _check_size(name: str, members: int, size: int) -> None:
    if members > MAX_MEMBERS or size > MAX_UNPACKED_BYTES:
        raise FaceparityError(
            f"{name} is over the limit of {MAX_MEMBERS:,} files or {MAX_UNPACKED_BYTES >> 30} GiB. "
            "If you trust it, unpack it yourself."
        )
