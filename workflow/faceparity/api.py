"""`faceparity.audit`: one study, planned and run in this process."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from faceparity.arrays import Ints
from faceparity.auditing.audit import Audit, Provenance
from faceparity.auditing.groups import compare_models, scores_by_row
from faceparity.auditing.measures import Measures, open_predictions
from faceparity.auditing.measuring import measure
from faceparity.auditing.questions import detected_qualities
from faceparity.auditing.scoring import given_clusters, predict, score_pairs
from faceparity.calibration.clustering import cluster_folds
from faceparity.config import load
from faceparity.config.registry import METHODS, method_entry
from faceparity.config.schema import LIMITS
from faceparity.config.studies import Clustering, Fit, Plan, Run, plan_study
from faceparity.data.dataset import (
    Dataset,
    Embeddings,
    InMemory,
    Input,
    Source,
    embeddings_input,
    sha256_of,
    table_input,
)
from faceparity.data.image_files import image_table
from faceparity.data.reading import read_dataset, read_embeddings
from faceparity.data.tables import score_columns
from faceparity.errors import FaceparityError, refusals_explained
from faceparity.jobs.photographs import Photographed, embed_photographs
from faceparity.metrics.pairs import ScoredPairs
from faceparity.metrics.predictions import Predictions
from faceparity.report.audit.outputs import publish
from faceparity.report.out_folder import claimed
from faceparity.runtime import usable_cores

STUDY = "audit"
STUDY_KEYS: tuple[str, ...] = ("protocol", "threshold", "gallery", "standard", *LIMITS)
STUDY_KEYS += ("independent", "weight", "title", "show_faces")
"""The options that are a study's keys as they stand."""
MAX_THREADS = 4
Names = str | Sequence[str]
Numbers = float | str | Sequence[float]
Place = str | PathLike[str]
Table: TypeAlias = str | PathLike[str] | pd.DataFrame | NDArray[Any]
Vectors: TypeAlias = Table | Sequence[Table] | Mapping[str, Table]
"""The embeddings of one model, or of several."""


@dataclass(frozen=True)
class Inputs:
    """What is to be audited, before any of it is read."""

    name: str
    source: Source
    models: dict[str, dict[str, Any]]
    """Their entries in a config."""
    embeddings: Mapping[str, Input] = field(default_factory=dict)
    """The user's, by model."""
    photographed: Mapping[str, Photographed] = field(default_factory=dict)
    """What the workflow made of photographs, by model."""
    warnings: Sequence[str] = ()
    sha256: Mapping[str, str] = field(default_factory=dict)

    def dataset_entry(self) -> dict[str, Any]:
        """The data set as a config would describe it."""
        source = self.source
        entry = {"format": "scores" if source.pairs else "table"}
        for key in ("pairs", "images", "impostors", "reviewed"):
            if table := getattr(source, key):
                entry[key] = str(table)
        keys = ("attributes", "columns", "missing", "bins", "quality", "clusters", "between")
        return entry | {key: getattr(source, key) for key in keys}


def audit(
    pairs: Table | None = None,
    *,
    images: Table | None = None,
    embeddings: Vectors | None = None,
    model: Place | Sequence[Place] | None = None,
    impostors: Table | None = None,
    score: Names | None = None,
    distance: bool = False,
    failed_score: Numbers | None = None,
    empty_is_rejection: bool = False,
    reviewed: Table | None = None,
    between: Names | Mapping[str, Sequence[str]] | None = None,
    weight: str | None = None,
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
    independent: bool = False,
    methods: Names | None = None,
    compare_with: Names = "baseline",
    protocol: str = "strict",
    clusters: int | None = None,
    clusters_from: str | None = None,
    max_lost_share: float = 0.2,
    seed: int = 0,
    title: str | None = None,
    show_faces: bool = False,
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
    options = dict(locals())
    tables = [pairs, images, impostors, reviewed, calibrator, *_each(embeddings), *_each(model)]
    paths = [Path(table) for table in tables if isinstance(table, str | PathLike)]
    with refusals_explained(), ExitStack() as held:
        folder = None if out is None else held.enter_context(claimed(Path(out), paths))
        if clusters and clusters_from:
            raise FaceparityError("Give --clusters or --clusters-from, not both.")
        source = Source(
            pairs=_as_input(pairs, "pairs"),
            impostors=_as_input(impostors, "impostors"),
            attributes=None if attributes is None else load.names_from(attributes),
            columns=columns if isinstance(columns, Mapping) else load.columns_from(_each(columns)),
            missing=_each(missing),
            bins=bins if isinstance(bins, Mapping) else load.bins_from(_each(bins)),
            quality=load.names_from(quality or []),
            clusters=clusters_from,
            reviewed=_as_input(reviewed, "reviewed"),
            between=between if isinstance(between, Mapping) else load.between_from(_each(between)),
            scores=load.names_from(score or []),
        )
        pixels = _pixels(mean, std, channels)
        scale: dict[str, Any] = {"distance": distance, "empty_is_rejection": empty_is_rejection}
        scale |= {"failed_score": _numbers(failed_score, "--failed-score")}
        if isinstance(source.pairs, Path) and source.pairs.is_dir():
            if score or any(scale.values()) or _each(embeddings) or source.impostors:
                raise FaceparityError(
                    "Photographs are scored by --model, so leave out --embeddings, --impostors "
                    "and the options that describe a column of scores."
                )
            table, models = _as_input(images, "images"), [str(one) for one in _each(model)]
            inputs = _from_photographs(source.pairs, source, table, models, pixels, protocol)
        elif model or pixels:
            raise FaceparityError(
                "--model embeds photographs. Give their folder in place of PAIRS."
            )
        else:
            inputs = _from_tables(source, images, embeddings, scale)
        if calibrator and len(inputs.models) > 1:
            raise FaceparityError("A calibrator is fitted for one model. Audit that one with it.")

        if methods is None:
            methods = [name for name, method in METHODS.items() if not method.learned]
        study = {key: options[key] for key in STUDY_KEYS} | {
            "runs": {inputs.name: list(inputs.models)},
            "methods": list(dict.fromkeys(["baseline", *load.names_from(methods)])),
            "compare_with": load.names_from(compare_with),
            "clusters": clusters or "auto",
            "saved_calibrator": calibrator and str(_as_input(calibrator, "calibrator")),
            "fmr": _numbers(fmr, "--fmr"),
        }
        settings: dict[str, Any] = {"seed": seed, "max_lost_share": max_lost_share}
        settings |= {"datasets": {inputs.name: inputs.dataset_entry()}, "models": inputs.models}
        config = load.load_config(settings | {"studies": {STUDY: study}}, alone=True).config
        plan = plan_study(STUDY, config)
        # The config has checked these, and made plain numbers of them.
        source = replace(inputs.source, bins=config.datasets[inputs.name].bins, seed=config.seed)

        predictions = TemporaryFile(dir=out)  # noqa: SIM115  # the result keeps it open
        measures, comparisons = _run_study(plan, replace(inputs, source=source), predictions)
        shown = config.model_dump(include={"seed", "max_lost_share"})
        provenance = Provenance(shown | config.model_dump(mode="json", exclude_defaults=True))
        result = Audit.of(plan, measures, comparisons, provenance, predictions, paths)
        if folder:
            publish(result, folder)
        return result


def _run_study(
    plan: Plan, inputs: Inputs, predictions: IO[bytes]
) -> tuple[list[Measures], dict[str, pd.DataFrame]]:
    """Each model's measures, and their comparison by data set if there are several."""
    dataset = read_dataset(plan.runs[0].format, inputs.source)
    pa.default_memory_pool().release_unused()  # the file's text, which can be gigabytes
    warnings, hashes = [*inputs.warnings, *dataset.warnings], {**dataset.sha256, **inputs.sha256}
    dataset = replace(dataset, warnings=warnings, sha256=hashes)
    measures, scores = [], {}
    with open_predictions(predictions) as writer, ExitStack() as held:
        if any(method_entry(method).learned for method in plan.settings.methods):
            from faceparity.faces.devices import own_gpus

            held.enter_context(own_gpus(1))
        # A library that splits one sum between its threads rounds it differently for each number.
        held.enter_context(threadpool_limits(1))
        for run in plan.runs:
            measured, scored = _measure(plan, run, inputs, dataset, writer)
            measures.append(measured)
            if len(plan.runs) > 1:
                scores[run.model] = scores_by_row(scored, dataset)
            del scored  # before the next model's are made
        if not scores:
            return measures, {}
        return measures, {inputs.name: compare_models(dataset, scores, plan.measuring)}


def _measure(
    plan: Plan, run: Run, inputs: Inputs, dataset: Dataset, writer: pq.ParquetWriter
) -> tuple[Measures, ScoredPairs]:
    embeddings, names = None, dataset.images.image
    photos = inputs.photographed.get(run.model)
    if photos:
        embeddings = Embeddings.load(photos.embeddings, names)
    elif run.model in inputs.embeddings:
        embeddings = read_embeddings(inputs.embeddings[run.model], inputs.source).of(names)
    scored = score_pairs(dataset, embeddings, run.scoring)

    threads = min(usable_cores(), MAX_THREADS)
    clusters: dict[Clustering | None, dict[int, Ints]] = {}
    for how in dict.fromkeys(fit.clustering for fit in run.fits):
        if how and embeddings:
            clusters[how] = cluster_folds(scored.pairs, embeddings.vectors, how, threads)

    def predict_fit(fit: Fit) -> Predictions:
        by_fold = given_clusters(scored) if fit.given_clusters else clusters.get(fit.clustering, {})
        return predict(scored, embeddings, fit.fitting, by_fold)

    detected, saved = {}, plan.settings.saved_calibrator
    if photos and photos.chosen_face:
        detected = detected_qualities(scored, photos.faces, **asdict(photos.chosen_face))
    measured = measure(
        run,
        plan.measuring,
        dataset,
        embeddings,
        scored,
        predict_fit=predict_fit,
        writer=writer,
        calibrator=Path(saved) if saved else None,
        detected=detected,
        threads=threads,
    )
    return measured, scored


def _pixels(mean: Numbers | None, std: Numbers | None, channels: str | None) -> dict[str, Any]:
    pixels: dict[str, Any] = {"channels": channels} if channels else {}
    for key, value in (("mean", mean), ("std", std)):
        if numbers := _numbers(value, f"--{key}"):
            pixels[key] = numbers[0] if len(numbers) == 1 else numbers
    return pixels


def _each(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def _numbers(value: Numbers | None, option: str) -> list[float]:
    parts = [] if value is None else np.atleast_1d(value).tolist()
    return [number for part in parts for number in load.numbers_from(str(part), option)]


def _as_input(table: Table | None, name: str) -> Input | None:
    return None if table is None else _absolute(table_input(table, name))


def _from_tables(
    source: Source, images: Table | None, vectors: Vectors | None, scale: dict[str, Any]
) -> Inputs:
    """The source has the pairs, and the names of any columns of scores."""
    if "image" not in source.columns:
        images = _numbered(images, vectors)
    source = replace(source, images=_as_input(images, "images"))
    embeddings, main = _by_model(vectors), source.pairs or source.images
    if not main or (not source.pairs and (source.scores or source.impostors or not embeddings)):
        raise FaceparityError(
            "Give a file of pairs or scores, or a folder of photographs, or else both --images "
            "and --embeddings to have the pairs drawn."
        )
    if source.clusters and not source.images:
        raise FaceparityError("Given clusters are a column of a table of images. Add --images.")
    source = replace(source, embeddings=list(embeddings.values()), draw_pairs=not source.pairs)
    name = load.name_from(Path(main.name).stem)
    if embeddings and not source.scores:
        for key in (key for key, value in scale.items() if value):
            option = key.replace("_", "-")
            raise FaceparityError(f"--{option} describes a column of scores. Name it with --score.")
        models = {m: {"kind": "precomputed", "embeddings": str(e)} for m, e in embeddings.items()}
        return Inputs(name, source, models, embeddings)

    if len(embeddings) > 1:
        raise FaceparityError("Compare several --embeddings, or several --score columns, not both.")
    columns = source.scores or score_columns(main, source.columns)
    by_model = {load.name_from(column): column for column in columns}
    if len(by_model) < len(columns):
        raise FaceparityError(f"The score columns {', '.join(columns)} need more distinct names.")
    entry: dict[str, Any] = {"kind": "scores", **scale}
    if embeddings:
        (shared,) = embeddings.values()
        entry["embeddings"] = str(shared)
        embeddings = dict.fromkeys(by_model, shared)
    entries = {model: entry | {"column": column} for model, column in by_model.items()}
    return Inputs(name, replace(source, scores=sorted(columns)), entries, embeddings)


def _from_photographs(
    folder: Path,
    source: Source,
    table: Input | None,
    models: Sequence[str],
    pixels: Mapping[str, Any],
    protocol: str,
) -> Inputs:
    """The workflow detects and embeds the faces, and keeps them for the next audit."""
    if not models:
        raise FaceparityError(
            f"{folder} is a folder. To audit its photographs, name a --model, such as webface."
        )
    images, warnings = image_table(folder, table, source.columns, source.missing)
    matched = InMemory(images, "photographs", f"{table or folder}, by photograph")
    source = replace(source, pairs=None, images=matched, columns={}, draw_pairs=True)
    photographed = embed_photographs(folder, images.image, models, pixels, protocol)
    entries = {
        name: model.entry.model_dump(exclude_defaults=True) for name, model in photographed.items()
    }
    hashes = {table.name: sha256_of(table)} if table else {}
    name = load.name_from(folder.resolve().name)
    return Inputs(name, source, entries, {}, photographed, warnings, hashes)


def _by_model(vectors: Any) -> dict[str, Input]:
    if not isinstance(vectors, Mapping):
        several, inputs = _as_several(vectors), []
        for number, one in enumerate(several, 1):
            title = f"embeddings{number}" if len(several) > 1 else "embeddings"
            inputs.append(_absolute(embeddings_input(one, title)))
        names = load.by_name([one if isinstance(one, Path) else Path(one.name) for one in inputs])
        return dict(zip(names, inputs, strict=True))
    if any(not isinstance(one, str | PathLike) and np.ndim(one) < 2 for one in vectors.values()):
        by_image = pd.DataFrame({"image": list(vectors), "embedding": list(vectors.values())})
        return _by_model(by_image)
    named = {load.name_from(name): one for name, one in vectors.items()}
    if len(named) < len(vectors):
        raise FaceparityError(f"The models {', '.join(vectors)} need more distinct names.")
    return {m: _absolute(embeddings_input(one, f"embeddings-{m}")) for m, one in named.items()}


def _absolute(table: Input) -> Input:
    return table.absolute() if isinstance(table, Path) else table


def _numbered(images: Table | None, vectors: Any) -> Table | None:
    """Where arrays of embeddings come with no names, an image is called by its row number."""
    several = vectors.values() if isinstance(vectors, Mapping) else _as_several(vectors)
    arrays = [one for one in several if not isinstance(one, pd.DataFrame) and np.ndim(one) == 2]
    if arrays and images is None:
        return pd.DataFrame({"image": np.arange(len(arrays[0]))})
    if arrays and isinstance(images, pd.DataFrame) and len(images) == len(arrays[0]):
        headers = [str(name).casefold() for name in (*images, *images.index.names)]
        if "image" not in headers:
            return images.assign(image=np.arange(len(images)))
    return images


def _as_several(vectors: Any) -> list[Any]:
    """A list of rows of numbers is one model's embeddings."""
    if not isinstance(vectors, list | tuple):
        return [] if vectors is None else [vectors]
    return [vectors] if vectors and np.ndim(vectors[0]) == 1 else list(vectors)
