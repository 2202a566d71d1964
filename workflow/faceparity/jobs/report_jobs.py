"""The job that writes a study's files, its page and its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faceparity.config.studies import Plan
from faceparity.jobs.calibration_study import FigurePlan
from faceparity.jobs.runner import Job


@dataclass(frozen=True)
class TimedStep:
    """A step of FairCal's Table 1: `embeddings`, `scores`, or a method's clustering."""

    dataset: str
    model: str
    step: str
    results: list[Path]
    """Its seconds are the sum of `read_record(result).seconds`, which may be None."""


def report(
    *,
    images: list[Path],
    pairs: Sequence[Path] = (),
    scores: Sequence[Path] = (),
    measures: Sequence[Path] = (),
    clusters: Sequence[Path] = (),
    locations: Sequence[Path] = (),
    roots: Sequence[Path] = (),
    plan: Plan | None,
    figures: Sequence[FigurePlan],
    timed: Sequence[TimedStep],
    config: dict[str, Any],
    listings: dict[str, str],
    keep: list[str],
    job: Job,
    folder: Path,
) -> None:
    """Writes all of `outputs.study_files` into the `atomic_folder`, and a `runner.Ending` as
    `outputs.VERDICT`. A DebFace study has no `plan`, and the rule's other inputs.

    `images` and `pairs` follow the data sets, `scores` the available runs, and `measures` those
    and then the further runs. `clusters`, `locations` and `roots` follow the montages that lack
    nothing. `reruns.kept_stages(job, keep)` names the stages that earlier code made.
    """
    raise NotImplementedError
