"""Jobs and their keys.

A key has three parts of eight characters: the job's own settings, the settings of everything
upstream, and the code of the job and everything upstream. The first two find the result that
`keep` reuses, and the part that differs says why a result is out of date.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from faceparity.config.planning.code import code_digest
from faceparity.config.stages import STAGES

PART = 8


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:PART]


@dataclass(frozen=True, eq=False)
class Step:
    """A planned job."""

    stage: str
    label: str
    key: str
    settings: Mapping[str, Any]
    inputs: Mapping[str, Sequence["File"]]
    folder: Path
    kept: bool = False

    @property
    def name(self) -> str:
        return f"{self.label}-{self.key}"

    @property
    def outputs(self) -> dict[str, Path]:
        endings = STAGES[self.stage].outputs
        return {output: self.folder / (self.name + ending) for output, ending in endings.items()}

    def __getitem__(self, output: str) -> "File":
        return File(self, self.folder / (self.name + STAGES[self.stage].outputs[output]))

    @property
    def benchmark(self) -> Path:
        return self.folder.parents[1] / "benchmarks" / self.stage / f"{self.name}.tsv"

    def is_done(self) -> bool:
        return all(path.exists() for path in self.outputs.values())

    def earlier_keys(self) -> list[str]:
        """The keys of finished results with this label, newest first."""
        ending = next(iter(STAGES[self.stage].outputs.values()))
        found = self.folder.glob(f"{self.label}-{'[0-9a-f]' * 3 * PART}{ending}")
        start = len(self.label) + 1
        keys = [
            path.name[start : start + 3 * PART]
            for path in sorted(found, key=lambda path: -path.stat().st_mtime_ns)
        ]
        return [key for key in keys if replace(self, key=key).is_done()]

    def input_paths(self) -> dict[str, list[str]]:
        return {name: [str(file.path) for file in files] for name, files in self.inputs.items()}

    def as_json(self) -> str:
        outputs = {name: str(path) for name, path in self.outputs.items()}
        job = {"name": self.name, "settings": self.settings, "inputs": self.input_paths()}
        return json.dumps(job | {"outputs": outputs})


@dataclass(frozen=True)
class File:
    step: Step
    path: Path


@cache
def _stage_code(stage: str, plugins: tuple[str, ...]) -> str:
    if not STAGES[stage].keyed_by_code:
        return ""
    return code_digest([f"faceparity.stages.{stage}", *(p.partition(":")[0] for p in plugins)])


@dataclass
class Graph:
    cache: Path
    keep: Sequence[str] = ()
    steps: dict[tuple[str, str], Step] = field(default_factory=dict)

    def add(
        self,
        stage: str,
        label: str,
        settings: Mapping[str, Any],
        /,
        **given: File | Sequence[File] | None,
    ) -> Step:
        """Plan a job, or find it if another study already has."""
        inputs = {
            name: [files] if isinstance(files, File) else list(files)
            for name, files in given.items()
            if files is not None
        }
        upstream = {name: [file.step.key for file in files] for name, files in inputs.items()}
        plugins = tuple(settings[key] for key in ("plugin", "network") if key in settings)
        key = (
            digest(settings)
            + digest({name: [k[: 2 * PART] for k in keys] for name, keys in upstream.items()})
            + digest(
                [_stage_code(stage, plugins), [k[-PART:] for v in upstream.values() for k in v]]
            )
        )
        step = Step(stage, label, key, settings, inputs, self.cache / stage)
        if stage in self.keep and not step.is_done():
            reusable = [k for k in step.earlier_keys() if k[: 2 * PART] == key[: 2 * PART]]
            if reusable:
                step = replace(step, key=reusable[0], kept=True)
        return self.steps.setdefault((stage, step.name), step)


def upstream_of(files: Iterable[File], *, only_missing: bool = False) -> list[Step]:
    """The steps behind some files, in no particular order, stopping at kept ones."""
    found: dict[Step, None] = {}
    pending = [file.step for file in files]
    while pending:
        step = pending.pop()
        if step in found or (only_missing and step.is_done()):
            continue
        found[step] = None
        if not step.kept:
            pending += [file.step for inputs in step.inputs.values() for file in inputs]
    return list(found)


def why_out_of_date(step: Step) -> str | None:
    """What changed since the nearest earlier result; None if there is none."""
    earlier = step.earlier_keys()
    if any(key[: 2 * PART] == step.key[: 2 * PART] for key in earlier):
        return f"its code or code upstream changed; `keep: [{step.stage}]` reuses the last result"
    if any(key[:PART] == step.key[:PART] for key in earlier):
        return "its input files or settings upstream changed"
    return "its settings or weights changed" if earlier else None
