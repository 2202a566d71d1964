"""The files in the results folder that users open, and may have edited or put there themselves.

A ledger lists all that runs have written outside the cache. No other file there is ever deleted.
"""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from faceparity.errors import FaceparityError
from faceparity.files import move_aside
from faceparity.jobs.records import CACHE, checksum
from faceparity.report.out_folder import VERDICTS

LEDGER = ".written"
"""In the results folder: a line for each file, with its name below that folder and its checksum."""


class PublicFiles:
    def __init__(self, results: Path) -> None:
        self.results, self.ledger = results, results / LEDGER
        self.lines = set(self.ledger.read_text().splitlines()) if self.ledger.exists() else set()

    def _line(self, file: Path, content: Path) -> str:
        return f"{file.relative_to(self.results).as_posix()} {checksum(content)}"

    def note(self, contents: Mapping[Path, Path]) -> None:
        """Takes each file with one that has its content, so that it is noted before it appears."""
        lines = {self._line(file, content) for file, content in contents.items()}
        self.results.mkdir(parents=True, exist_ok=True)
        with self.ledger.open("a") as ledger:
            ledger.write("".join(f"{line}\n" for line in sorted(lines - self.lines)))

    def is_ours(self, file: Path) -> bool:
        return file.is_file() and self._line(file, file) in self.lines

    def remove(self, files: Iterable[Path]) -> None:
        for file in filter(self.is_ours, files):
            file.unlink()

    def withdraw_verdicts(self, studies: Iterable[str]) -> None:
        self.remove(self.results / study / name for study in studies for name in VERDICTS)

    def judged_studies(self) -> list[str]:
        """Those that have been checked against a limit."""
        return sorted({line.partition("/")[0] for line in self.lines if "/checks.csv " in line})

    def make_room(self, outputs: Iterable[Path]) -> None:
        """Snakemake deletes a job's outputs, so any other file of such a name gets a new one."""
        for file in outputs:
            is_public = not file.is_relative_to(self.results / CACHE)
            if is_public and file.exists() and not self.is_ours(file):
                move_aside(file)


def refuse_to_replace(inputs: Collection[Path], outputs: Iterable[Path]) -> None:
    """The `inputs` are resolved paths."""
    for output in outputs:
        if holds_any(output, inputs):
            raise FaceparityError(
                f"The run would replace {output}, which the config takes as input. Move the input "
                "out of the results folder, and correct its path."
            )


def holds_any(path: Path, inputs: Collection[Path]) -> bool:
    return any(file.is_relative_to(path.resolve()) for file in inputs)
