"""The start and end of a Snakemake run: what it says, and what stops it."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from faceparity.config.plan import PAPERS, Plan
from faceparity.config.planning.graph import upstream_of, why_out_of_date
from faceparity.config.planning.publication import Publication
from faceparity.config.stages import STAGES
from faceparity.errors import DISK_FULL, FaceparityError, mistakes_exit
from faceparity.store.atomic import remove, remove_partial
from faceparity.store.files import MISTAKE_FILE

FULL_BELOW = 2**20
"""With fewer bytes free, a job may have had no room for its message."""

_held_locks: list[object] = []


@dataclass
class Targets:
    """The inputs of the target rules. Snakemake asks for them only if the target is wanted, which
    makes it the moment to say what will be built, skipped or redone."""

    plan: Plan
    say: Callable[[str], None]
    has_conda: bool
    _said: set[str] = field(default_factory=set)

    def default_inputs(self) -> list[str]:
        with mistakes_exit():
            outputs = [
                path for name in self.plan.defaults for path in self.plan.study(name).outputs
            ]
        self._say_once(f"Studies to build: {', '.join(self.plan.defaults)}.")
        for name in PAPERS:
            if name in self.plan.obstacles:
                self._say_once(f"Skipping {name}. {self.plan.obstacles[name]}")
        return outputs

    def inputs(self, publication: Publication) -> list[str]:
        with mistakes_exit():
            for line in _outlook(publication, has_conda=self.has_conda):
                self._say_once(f"{publication.name}: {line}")
        return publication.inputs

    def refuse(self, study: str) -> None:
        with mistakes_exit():
            self.plan.study(study)

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self.say(line)


def _outlook(study: Publication, *, has_conda: bool) -> Iterator[str]:
    yield from study.skipped
    missing = [] if study.stamp.exists() else upstream_of(study.sources, only_missing=True)
    if not has_conda and any(step.stage == "cluster_pycave" for step in missing):
        raise FaceparityError(
            "`clustering: pycave` runs in an environment of its own. Install conda and add "
            "`--sdm conda`, or remove the setting."
        )
    if trainings := sorted(step.label for step in missing if step.stage == "train"):
        yield f"training is needed for {', '.join(trainings)}."
    outdated: dict[tuple[str, str], set[str]] = {}
    for step in missing:
        if STAGES[step.stage].costly and (reason := why_out_of_date(step)):
            outdated.setdefault((step.stage, reason), set()).add(step.label)
    for (stage, reason), labels in sorted(outdated.items()):
        shown = ", ".join(sorted(labels)[:3]) + (", ..." if len(labels) > 3 else "")
        yield f"{stage} is out of date ({shown}): {reason}."
    if kept := sorted({step.stage for step in upstream_of(study.sources) if step.kept}):
        yield f"keeping results made by earlier code: {', '.join(kept)}."


def begin(plan: Plan) -> None:
    """Take the results folder for this process, and clear what a killed run left.

    The system drops this lock when its holder dies, so unlike Snakemake's it is never stale.
    """
    from filelock import FileLock, Timeout

    results = Path(plan.config.results)
    lock = FileLock(results / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise FaceparityError(f"Another run is using {results}. Wait for it, or stop it.") from None
    _held_locks.append(lock)
    remove(results / MISTAKE_FILE)
    published = {Path(path).parent for study in plan.publications for path in study.outputs}
    for folder in [*plan.graph.cache.glob("*/"), *published]:
        remove_partial(folder)


def repeat_mistake(plan: Plan) -> None:
    """Raise a failed job's message again, so that it is the last thing on the screen."""
    message = Path(plan.config.results, MISTAKE_FILE)
    if message.exists() and (text := message.read_text(encoding="utf-8")):
        raise FaceparityError(text)
    if shutil.disk_usage(plan.config.results).free < FULL_BELOW:
        raise FaceparityError(DISK_FULL)
