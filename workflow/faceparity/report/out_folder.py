"""An audit's files, and its --out: one audit at a time, and no result but that of the last.

It imports no numerical library, so that it still works where those are broken.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from filelock import FileLock, Timeout

from faceparity.errors import FaceparityError
from faceparity.files import PARTIAL, move_aside, remove

if TYPE_CHECKING:
    from faceparity.config.schema import Study

ANSWERS = ["comparison", "cross_groups", "one_threshold", "equal_error", "identification"]
ANSWERS += ["quality", "ungrouped", "lookalikes"]
TABLES = ["options", "worst_pairs", "image_problems"]
TABLES += ["groups", "checks", "fairness", "gains", "pooled", "suspects", "losses", *ANSWERS]
TABLES += ["summary", "folds", "thresholds", "verdicts", "seeds", "protocols", "sweep", "libraries"]
LOCK = ".faceparity-lock"
VERDICTS = ("checks.csv", "audit.json", "report.html")
RESULTS = (*VERDICTS, *(f"{name}.csv" for name in TABLES), "predictions.parquet")
PEEK = 2**16


def table_names(study: "Study") -> list[str]:
    """The CSV files that a study's settings call for, without their ending."""
    wanted = {
        "seeds": study.seeds > 1,
        "protocols": len(study.protocol) > 1,
        "sweep": study.kind == "faircal",
        "libraries": study.kind == "faircal",
        "checks": bool(study.limits),
        "comparison": any(len(models) > 1 for models in study.runs.values()),
    }
    return [name for name in TABLES if wanted.get(name, True)]


class OutFolder(NamedTuple):
    path: Path
    inputs: Sequence[Path]

    def clear(self) -> None:
        """Remove earlier results. A user's own file stays, but not under a verdict's name."""
        for name in RESULTS:
            file = self.path / name
            if not file.is_file() or self._is_input(file):
                continue
            if _is_ours(file):
                file.unlink()
            elif name in VERDICTS:
                move_aside(file)

    @contextmanager
    def writing(self, names: Sequence[str]) -> Iterator[Path]:
        """A scratch folder, from which these files are moved here if the block succeeds."""
        for name in names:
            if self._is_input(file := self.path / name):
                raise FaceparityError(f"The results would replace the input {file}. Change --out.")
        remove(scratch := self.path / f"{PARTIAL}audit")
        scratch.mkdir()
        try:
            yield scratch
            for name in sorted(names, key=lambda name: name in VERDICTS):
                if (self.path / name).exists():
                    move_aside(self.path / name)
                (scratch / name).replace(self.path / name)
        finally:
            remove(scratch)

    def _is_input(self, file: Path) -> bool:
        for path in self.inputs:
            with suppress(OSError):  # either may be absent, or no path at all
                if file.samefile(path):
                    return True
        return False


@contextmanager
def claimed(path: Path, inputs: Sequence[Path]) -> Iterator[OutFolder]:
    """Earlier results go at the start, since a killed process cannot tidy up."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / LOCK).acquire(timeout=0)
    except Timeout:
        remedy = "Wait for it, or choose another --out."
        raise FaceparityError(f"Another audit is using {path}. {remedy}") from None
    folder = OutFolder(path, inputs)
    with lock, ExitStack() as on_failure:
        on_failure.callback(folder.clear)
        folder.clear()
        yield folder
        on_failure.pop_all()


def clear_before_parsing(arguments: Sequence[str]) -> None:
    """A mistyped option must not leave an earlier pass behind either."""
    words: list[str] = []
    for argument in arguments:
        words += argument.split("=", 1) if argument.startswith("--") else [argument]
    places = [value for option, value in pairwise(words) if option == "--out"]
    if places and Path(places[-1]).is_dir() and "--help" not in words:
        with claimed(Path(places[-1]), [Path(word) for word in words]):
            pass


def _is_ours(file: Path) -> bool:
    with file.open("rb") as opened:
        start = opened.read(PEEK)
        opened.seek(max(file.stat().st_size - PEEK, 0))
        end = opened.read()
    if file.suffix == ".json":
        return b'"program": "faceparity"' in start
    if file.suffix == ".csv":
        header = start.partition(b"\n")[0]
        return header.startswith(b"dataset,model,") and header.endswith(b",note")
    if file.suffix == ".html":
        is_earlier = b" protocol)</title>" in start and b'<a href="#section-1">' in start
        return is_earlier or b'<meta name="generator" content="faceparity">' in start
    return end.endswith(b"PAR1") and b"faceparity" in end
