"""Check an archive against the `.md5` files that its makers put beside it."""

import hashlib
import logging
import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from faceparity.errors import FaceparityError
from faceparity.store.files import ARCHIVES

DIGEST = "(?P<digest>[0-9a-f]{32})"
FORMS = (
    re.compile(rf"{DIGEST}(?:\s+\*?(?P<name>.+))?"),  # bare, or as md5sum writes it
    re.compile(rf"md5 ?\((?P<name>.+)\) ?= ?{DIGEST}"),  # as BSD and OpenSSL write it
)
log = logging.getLogger(__name__)


def check_md5(archive: Path, name: str, neighbours: Mapping[str, Path]) -> None:
    """`neighbours` has the files beside the archive, by name."""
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
            ((about, digest),) = digests.items()
            was_renamed = about.endswith(ARCHIVES) and about not in present
            if about in ("", "-") or was_renamed:
                expected = digest
        if expected:
            _compare(archive, name, expected, neighbour)
        elif is_its_own:
            log.warning("%s holds no md5 of %s, which is therefore not checked", neighbour, name)


def _read_digests(file: Path) -> dict[str, str]:
    """By lower-case file name, which is "" for a bare one."""
    digests = {}
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        for line in lines:
            for form in FORMS:
                if match := form.fullmatch(line.strip().lower()):
                    digests[PureWindowsPath(match["name"] or "").name] = match["digest"]
    return digests


def _compare(archive: Path, name: str, expected: str, source: str) -> None:
    with archive.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if found != expected:
        raise FaceparityError(
            f"{name} has the md5 {found}, but {source} says {expected}. It is damaged, or is "
            "another version. Fetch it again."
        )
    log.info("%s has the md5 that %s gives", name, source)
