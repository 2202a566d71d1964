"""`faceparity.audit`: one study, planned and run in this process."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, TypeAlias

import pandas as pd
import pyarrow.parquet as pq
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from faceparity.arrays import Ints
from faceparity.auditing.audit import Audit, Provenance
from faceparity.auditing.groups import compare_models, to_compare
from faceparity.auditing.measures import Measures, open_predictions
from faceparity.auditing.measuring import measure
from faceparity.auditing.scoring import given_clusters, predict, score_pairs
from faceparity.calibration.clustering import cluster_folds
from faceparity.config import load
from faceparity.config.registry import METHODS, method_entry
from faceparity.config.schema import LIMITS, Config
from faceparity.config.studies import Clustering, Fit, Plan, Run, plan_study
from faceparity.data.dataset import Dataset
from faceparity.errors import FaceparityError, refusals_explained
from faceparity.inputs import Inputs, as_input, each, names_of, numbers_of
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
Function: TypeAlias = Callable[..., Any] | Mapping[str, Callable[..., Any]]
"""One, or several by name."""
IN_A_CONFIG = re.compile(r" \(`\w+` in a config\)|In the config, (\w+\.[\w-]+\.)?")


def audit(
    pairs: Table | None = None,
    *,
    images: Table | None = None,
    embeddings: Vectors | None = None,
    model: Place | Sequence[Place] | Function | None = None,
    impostors: Table | None = None,
    score: Names | Function | None = None,
    budget: int | None = None,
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
    name: Names | None = None,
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
        model: For photographs: known names, or files of weights. Or a function from an image's
            path to its vector, or to None if it has no face.
        score: Columns of the pairs. Or a function from two images' paths to their score, or to
            None if it has none.
        budget: How many pairs such a function scores, if none are listed. By default 10,000.
        out: A folder to save the results in. Without it, nothing is written until `Audit.save`.

    Raises:
        FaceparityError: For bad input. A fail is no error, but the result's `outcome`.
    """
    options = dict(locals())
    tables = [pairs, images, impostors, reviewed, calibrator, *each(embeddings), *each(model)]
    paths = [Path(table) for table in tables if isinstance(table, str | PathLike)]
    with _without_a_config(), refusals_explained(), ExitStack() as held:
        if not isinstance(out, str | PathLike | None):
            raise FaceparityError("`out` takes the path of a folder.")
        folder = None if out is None else held.enter_context(claimed(Path(out), paths))
        # Bad options are refused before any work.
        _config({"given": {"kind": "scores"}}, {"format": "table"}, "given", options)
        inputs = Inputs.of(options)
        if show_faces and not (inputs.folder or inputs.functions):
            raise FaceparityError("--show-faces needs photographs. Give their folder as PAIRS.")
        if calibrator and len(inputs.models) > 1:
            raise FaceparityError("A calibrator is fitted for one model. Audit that one with it.")
        if each(name) and len(each(name)) != len(inputs.models):
            raise FaceparityError(f"Give one --name for each of {', '.join(inputs.models)}.")
        for entry, text in zip(inputs.models.values(), each(name), strict=False):
            entry["title"] = text
        config = _config(inputs.models, inputs.dataset_entry(), inputs.name, options)
        plan = plan_study(STUDY, config)
        # The config has checked these, and made plain numbers of them.
        source = replace(inputs.source, bins=config.datasets[inputs.name].bins, seed=config.seed)

        predictions = TemporaryFile(dir=out)  # noqa: SIM115  # the result keeps it open
        measures, comparisons = _run_study(plan, replace(inputs, source=source), predictions)
        shown = config.model_dump(include={"seed", "max_lost_share"})
        shown |= config.model_dump(mode="json", exclude_defaults=True)
        fit_inputs = {one: inputs.fit_arguments(options, one) for one in inputs.models}
        provenance = Provenance(shown, fit_inputs=fit_inputs)
        result = Audit.of(plan, measures, comparisons, provenance, predictions, paths)
        if folder:
            publish(result, folder)
        return result


@contextmanager
def _without_a_config() -> Iterator[None]:
    """An audit has options, so its errors speak of no config."""
    try:
        yield
    except FaceparityError as error:
        if "config.yaml" not in str(error):
            error.args = (IN_A_CONFIG.sub("", str(error)),)
        raise


def _config(
    models: Mapping[str, Any], dataset: Mapping[str, Any], name: str, options: Mapping[str, Any]
) -> Config:
    """With the one study that the options describe."""
    if options["clusters"] and options["clusters_from"]:
        raise FaceparityError("Give --clusters or --clusters-from, not both.")
    if not isinstance(saved := options["calibrator"], str | PathLike | None):
        raise FaceparityError("`calibrator` takes the path of a file. Write one with its `save`.")
    against = names_of(options, "compare_with")
    methods = names_of(options, "methods")
    if options["methods"] is None:
        # Clusters are asked for only to try the methods that use them.
        methods = ["all"] if options["clusters"] or options["clusters_from"] else ["auto", *against]
    methods += [method for method in METHODS if "all" in methods and not METHODS[method].learned]
    study = {key: options[key] for key in STUDY_KEYS} | {
        "runs": {name: list(models)},
        "methods": [method for method in dict.fromkeys(["baseline", *methods]) if method != "all"],
        "compare_with": against,
        "clusters": options["clusters"] or "auto",
        "saved_calibrator": str(as_input(saved, "calibrator")) if saved else None,
        "fmr": numbers_of(options, "fmr"),
    }
    settings = {key: options[key] for key in ("seed", "max_lost_share")}
    settings |= {"datasets": {name: dataset}, "models": models, "studies": {STUDY: study}}
    return load.load_config(settings, alone=True)


def _run_study(
    plan: Plan, inputs: Inputs, predictions: IO[bytes]
) -> tuple[list[Measures], dict[str, pd.DataFrame]]:
    """Each model's measures, and their comparison by data set if there are several."""
    dataset, measures, scores = inputs.read(), [], {}
    with open_predictions(predictions) as writer, ExitStack() as held:
        if any(method_entry(method).learned for method in plan.settings.methods):
            from faceparity.faces.devices import own_gpus

            held.enter_context(own_gpus(1))
        for run in plan.runs:
            measured, judged = _measure(plan, run, inputs, dataset, writer)
            measures.append(measured)
            if len(plan.runs) > 1:
                scores[run.model] = to_compare(judged, dataset)
            del judged  # before the next model's are made
        if not scores:
            return measures, {}
        return measures, {inputs.name: compare_models(dataset, scores, plan.measuring)}


def _measure(
    plan: Plan, run: Run, inputs: Inputs, dataset: Dataset, writer: pq.ParquetWriter
) -> tuple[Measures, ScoredPairs]:
    embeddings, saved = inputs.embeddings_of(run.model, dataset), plan.settings.saved_calibrator
    threads = min(usable_cores(), MAX_THREADS)
    clusters: dict[Clustering | None, dict[int, Ints]] = {}

    def predict_fit(fit: Fit) -> Predictions:
        by_fold = given_clusters(scored) if fit.given_clusters else clusters.get(fit.clustering, {})
        cores = None if method_entry(fit.method).learned else threads
        return predict(scored, embeddings, fit.fitting, by_fold, threads=cores)

    # A library that splits one sum between its threads rounds it differently for each number.
    with threadpool_limits(1):
        scored = score_pairs(dataset, embeddings, run.scoring)
        for how in dict.fromkeys(fit.clustering for fit in run.fits):
            if how and embeddings:
                clusters[how] = cluster_folds(scored.pairs, embeddings.vectors, how, threads)
        return measure(
            run,
            plan.measuring,
            dataset,
            embeddings,
            scored,
            predict_fit=predict_fit,
            writer=writer,
            calibrator=Path(saved) if saved else None,
            photographs=inputs.photographs_of(run.model, dataset, shown=plan.settings.show_faces),
            threads=threads,
        )
