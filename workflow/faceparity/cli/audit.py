"""`faceparity audit`: a one-study plan, run through the workflow's own stages."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from faceparity.cli.runner import build, usable_cores
from faceparity.config.plan import make_plan
from faceparity.config.planning.graph import upstream_of
from faceparity.config.planning.publication import Publication
from faceparity.config.registry import METHODS
from faceparity.datasets.score_files import score_columns
from faceparity.errors import FaceparityError
from faceparity.metrics.release import overall
from faceparity.report.audit.view import read_audits
from faceparity.report.audit.words import conclusions
from faceparity.report.results import Results, run_title
from faceparity.report.study_page import warnings_of
from faceparity.stages import publish
from faceparity.store.atomic import PARTIAL, remove_partial
from faceparity.store.job import Job
from faceparity.store.tables import read_notes

EXIT_STATUS = {"pass": 0, "fail": 1, "undecided": 3}
STUDY = "audit"
MAX_WORKERS = 4
PAIRS_AT_ONCE = 8_000_000


@dataclass(frozen=True)
class Inputs:
    pairs: Path
    images: Path | None
    embeddings: Path | None
    scores: list[str] | None
    distance: bool
    attributes: list[str] | None


def _name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text).strip("-_")[:40] or "data"


def audit_config(inputs: Inputs, study: dict[str, Any]) -> dict[str, Any]:
    for path in (inputs.pairs, inputs.images, inputs.embeddings):
        if path and not path.is_file():
            raise FaceparityError(f"There is no file {path}.")
    embeddings = inputs.embeddings and str(inputs.embeddings.absolute())
    if inputs.embeddings and not inputs.scores:
        if inputs.distance:
            raise FaceparityError("--distance describes a column of scores. Name it with --score.")
        models = {_name(inputs.embeddings.stem): {"kind": "precomputed", "embeddings": embeddings}}
    else:
        columns = inputs.scores or score_columns(inputs.pairs)
        scores = {"kind": "scores", "distance": inputs.distance, "embeddings": embeddings}
        models = {_name(column): scores | {"column": column} for column in columns}  # type: ignore[misc]
        if len(models) < len(columns):
            raise FaceparityError(
                f"The score columns {', '.join(columns)} need more distinct names."
            )
    dataset = {
        "format": "scores",
        "pairs": str(inputs.pairs.absolute()),
        "images": inputs.images and str(inputs.images.absolute()),
        "attributes": inputs.attributes,
        "clusters": study.pop("clusters_from"),
    }
    if study["methods"] is None:
        study["methods"] = [name for name, method in METHODS.items() if not method.learned]
    study["methods"] = list(dict.fromkeys(["baseline", *study["methods"]]))
    name = _name(inputs.pairs.stem)
    return {
        "datasets": {name: dataset},
        "models": models,
        "studies": {STUDY: study | {"runs": {name: list(models)}}},
    }


def _workers(study: Publication) -> int:
    """Each job holds all the pairs in memory, so a large audit runs one at a time."""
    (read,) = (step for step in upstream_of(study.sources) if step.stage == "read_dataset")
    build([read["pairs"]], 1)
    pairs = read_notes(read["pairs"].path)["pairs"]
    return max(1, min(usable_cores(), MAX_WORKERS, PAIRS_AT_ONCE // pairs))


def audit(config: dict[str, Any], out: Path) -> int:
    """Write the outputs, print the conclusions, and return the exit status."""
    out.mkdir(parents=True, exist_ok=True)
    remove_partial(out)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=out) as scratch:
        study: Publication = make_plan(config | {"results": scratch}, alone=True).study(STUDY)
        build(study.sources, _workers(study))
        public = replace(study, folder=out, stamps=out / ".faceparity-stamps")
        publish.run(Job.from_json(public.as_json(), device="auto", threads=1))
        folder = study.copies["summary.csv"][0].path
        results = Results.read(folder)
        audits = read_audits(results, folder)
    for found in audits:
        print(f"{run_title(found.run)}:", *(f"  {line}" for line in conclusions(found)), sep="\n")
    print(*warnings_of(results), f"Wrote {out / 'report.html'}", sep="\n")
    return EXIT_STATUS[overall([check.outcome for found in audits for *_, check in found.checks()])]
