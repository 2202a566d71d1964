"""Studies as users run them: one that is built afresh for each measurement, and FairCal's whole."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd
import psutil
import yaml

from benchmarks import synthetic
from benchmarks.findings import Check, Finding
from benchmarks.processes import Cost, python, watched
from faceparity.config.registry import AgendaSettings

STUDY = "bench"
GIGABYTES_A_JOB = 4


@dataclass(frozen=True)
class Study:
    folder: Path

    @classmethod
    def write(
        cls,
        folder: Path,
        dataset: Mapping[str, Any],
        models: Mapping[str, Any],
        device: str = "cpu",
        **settings: Any,
    ) -> Self:
        study = {"runs": {"data": list(models)}, "protocol": "reproduction"} | settings
        config = {"datasets": {"data": dataset}, "models": models, "studies": {STUDY: study}}
        place = {"results": str(folder / "results"), "device": device}
        (folder / "config.yaml").write_text(yaml.safe_dump(config | place))
        return cls(folder)

    def run(self, last_stage: str) -> Cost:
        """As a user would, through Snakemake."""
        return self.build(STUDY, "--until", last_stage)

    def build(self, *arguments: object) -> Cost:
        shutil.rmtree(self.folder / "results", ignore_errors=True)
        return python(self.folder, "faceparity", "run", *arguments)

    def cached(self, pattern: str) -> list[Path]:
        return sorted((self.folder / "results/cache").glob(pattern))


def full_size(folder: Path) -> Iterator[Finding]:
    """The `faircal` study at the paper's sizes, one job at a time. AGENDA makes two passes."""
    agenda = dict.fromkeys(AgendaSettings.model_fields, 1)
    studies = {"faircal": {"method_settings": {"agenda": agenda}, "libraries": ["betacal"]}}
    synthetic.write_papers_data(folder, studies=studies, device="cpu")
    before = os.times()
    samples = pd.DataFrame(_job_samples(folder), columns=["log", "seconds", "gigabytes"])
    after = os.times()
    jobs = samples.groupby("log", sort=False).max()
    jobs.to_csv(folder / "jobs.csv")
    stage = jobs.index.str.split("/").str[0]
    algorithm = jobs.index.str.extract(r"/(kmeans|gmm)-", expand=False).fillna("")
    for name, of_stage in jobs.groupby((stage + " " + algorithm).str.strip(), sort=False):
        yield (
            f"{name}: {len(of_stage)} jobs, {of_stage.seconds.sum():.0f} CPU seconds, "
            f"{of_stage.seconds.max():.0f} s and {of_stage.gigabytes.max():.2f} GB at most."
        )
    total = after.children_user + after.children_system
    total -= before.children_user + before.children_system
    yield f"The whole study, with Snakemake: {total:.0f} CPU seconds."
    yield Check("The largest job of the whole study, in GB", jobs.gigabytes.max(), GIGABYTES_A_JOB)


def _job_samples(folder: Path) -> Iterator[tuple[str, float, float]]:
    """A running job's log, CPU seconds and resident gigabytes, four times a second.

    Snakemake's own benchmarks sample a long job only every 30 seconds.
    """
    logs = (folder / "results/logs").resolve()
    for run in watched(folder, "-m", "faceparity", "run", "faircal", "--cores", 1):
        with suppress(psutil.Error):
            for process in run.children(recursive=True):
                seconds, size = sum(process.cpu_times()[:2]), process.memory_info().rss
                for file in (Path(opened.path) for opened in process.open_files()):
                    if file.is_relative_to(logs):
                        yield file.relative_to(logs).as_posix(), seconds, size / 1e9
