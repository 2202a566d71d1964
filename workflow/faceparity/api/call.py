"""`faceparity.audit`: its options, as the config of one study."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from faceparity.api.inputs import Given, numbered, private_files
from faceparity.api.out_folder import claimed
from faceparity.api.result import Audit
from faceparity.api.routes import from_photographs, from_tables
from faceparity.api.running import run_study
from faceparity.config.load import bins_from, columns_from, load_config, names_from, numbers_from
from faceparity.config.registry import METHODS
from faceparity.errors import FaceparityError, refusals_explained
from faceparity.jobs.calibration_study import CalibrationStudy
from faceparity.jobs.outputs import table_files
from faceparity.jobs.project import Project
from faceparity.report.page import Provenance

STUDY = "audit"
Names = str | Sequence[str]
Numbers = float | str | Sequence[float]
Place = str | PathLike[str]


def audit(
    pairs: Given | None = None,
    *,
    images: Given | None = None,
    embeddings: Given | Sequence[Given] | Mapping[str, Given] | None = None,
    model: Place | Sequence[Place] | None = None,
    impostors: Given | None = None,
    score: Names | None = None,
    distance: bool = False,
    attributes: Names | None = None,
    columns: Names | Mapping[str, str] | None = None,
    missing: Names | None = None,
    bins: Names | Mapping[str, Sequence[float]] | None = None,
    quality: Names | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    channels: str | None = None,
    threshold: float | None = None,
    calibrator: Place | None = None,
    fmr: Numbers | None = None,
    gallery: int | None = None,
    max_fmr: float | None = None,
    max_fnmr: float | None = None,
    max_ratio: float | None = None,
    max_excess: float | None = None,
    max_failed: float | None = None,
    max_unknown: float | None = None,
    standard: str | None = None,
    methods: Names | None = None,
    compare_with: Names = "baseline",
    protocol: str = "strict",
    clusters: int | None = None,
    clusters_from: str | None = None,
    max_lost_share: float = 0.2,
    seed: int = 0,
    out: Place | None = None,
) -> Audit:
    """Measure each group's error rates, judge them against limits, and try the fixes.

    The keywords are the options of `faceparity audit`, and docs/audit.md explains each. A list may
    be a Python list, or text with commas as the command takes it.

    Args:
        pairs: The pairs or scores, as a data frame or a path; an array of two images and perhaps
            a label; or a folder of photographs. Without it, pairs are drawn from `images`.
        images: Attributes by `image` or by `identity`, as a data frame or a path.
        embeddings: A path, a data frame, or an array in the order of `images`. For several
            models, a list of those, or a dict by the models' names.
        model: For photographs: known names, or files of weights.
        out: A folder to save the results in. Without it, nothing is written until `Audit.save`.

    Raises:
        FaceparityError: For bad input. A fail is no error, but the result's `outcome`.
    """
    given = [pairs, images, impostors, calibrator, *_each(embeddings), *_each(model)]
    inputs = [Path(one) for one in given if isinstance(one, str | PathLike)]
    with refusals_explained(), ExitStack() as held:
        folder = None if out is None else held.enter_context(claimed(Path(out), inputs))
        files = held.enter_context(private_files())
        if clusters and clusters_from:
            raise FaceparityError("Give --clusters or --clusters-from, not both.")
        dataset = _reading(attributes, columns, bins, missing, quality)
        dataset["clusters"] = clusters_from
        pixels = _pixels(mean, std, channels)
        place = files.table(pairs, "pairs")
        if place and place.is_dir():
            if score or distance or _each(embeddings) or impostors is not None:
                raise FaceparityError(
                    "Photographs are scored by --model, so leave out --embeddings, --score, "
                    "--distance and --impostors."
                )
            table, models = files.table(images, "images"), [str(one) for one in _each(model)]
            route = from_photographs(place, table, models, pixels, dataset, protocol, files)
        elif model or pixels:
            raise FaceparityError(
                "--model embeds photographs. Give their folder in place of PAIRS."
            )
        else:
            if "image" not in dataset["columns"]:
                images = numbered(images, embeddings)
            tables = {"pairs": place, "images": files.table(images, "images")}
            tables["impostors"] = files.table(impostors, "impostors")
            scores = names_from(score or [])
            route = from_tables(tables, files.embeddings(embeddings), scores, distance, dataset)

        settings = {
            "runs": {route.name: list(route.models)},
            "methods": _methods(methods),
            "compare_with": names_from(compare_with),
            "protocol": protocol,
            "clusters": clusters or "auto",
            "threshold": threshold,
            "saved_calibrator": calibrator and str(files.table(calibrator, "calibrator")),
            "fmr": _numbers(fmr, "--fmr"),
            "gallery": gallery,
            "max_fmr": max_fmr,
            "max_fnmr": max_fnmr,
            "max_ratio": max_ratio,
            "max_excess": max_excess,
            "max_failed": max_failed,
            "max_unknown": max_unknown,
            "standard": standard,
        }
        if calibrator and len(route.models) > 1:
            raise FaceparityError("A calibrator is fitted for one model. Audit that one with it.")
        config: dict[str, Any] = {"datasets": {route.name: route.dataset}, "models": route.models}
        config |= {"studies": {STUDY: settings}, "seed": seed, "max_lost_share": max_lost_share}
        project = Project(load_config(config, alone=True))
        study = project.study(STUDY)
        assert isinstance(study, CalibrationStudy)

        predictions = TemporaryFile(dir=out)  # noqa: SIM115  # the result keeps it open
        found = run_study(study, route, predictions, files.retitled)
        provenance = Provenance(route.shown(project.config_used_by(study), files))
        result = Audit(found, provenance, predictions, table_files(study.settings), inputs)
        if folder:
            result._write(folder)
        return result


def _reading(
    attributes: Names | None,
    columns: Names | Mapping[str, str] | None,
    bins: Names | Mapping[str, Sequence[float]] | None,
    missing: Names | None,
    quality: Names | None,
) -> dict[str, Any]:
    return {
        "attributes": None if attributes is None else names_from(attributes),
        "columns": columns if isinstance(columns, Mapping) else columns_from(_each(columns)),
        "bins": bins if isinstance(bins, Mapping) else bins_from(_each(bins)),
        "missing": _each(missing),
        "quality": names_from(quality or []),
    }


def _pixels(mean: Numbers | None, std: Numbers | None, channels: str | None) -> dict[str, Any]:
    pixels: dict[str, Any] = {"channels": channels} if channels else {}
    for key, given in (("mean", mean), ("std", std)):
        if numbers := _numbers(given, f"--{key}"):
            pixels[key] = numbers[0] if len(numbers) == 1 else numbers
    return pixels


def _methods(named: Names | None) -> list[str]:
    usual = [name for name, method in METHODS.items() if not method.learned]
    return list(dict.fromkeys(["baseline", *(usual if named is None else names_from(named))]))


def _each(given: Any) -> list[Any]:
    if isinstance(given, Mapping):
        return list(given.values())
    if isinstance(given, list | tuple):
        return list(given)
    return [] if given is None else [given]


def _numbers(given: Numbers | None, option: str) -> list[float]:
    parts = [] if given is None else np.atleast_1d(given).tolist()
    return [number for part in parts for number in numbers_from(str(part), option)]
