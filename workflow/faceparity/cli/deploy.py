"""What the commands that write one file do: `pairs`, and those of a calibrator."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from faceparity.arrays import Floats, similarities
from faceparity.auditing.options import threshold_for, threshold_within
from faceparity.auditing.scoring import are_embedded, calibrator_arguments, score_pairs
from faceparity.calibration.calibrator import Calibrator
from faceparity.config.studies import Scoring
from faceparity.data.budget import pairs_within_budget
from faceparity.data.dataset import Dataset, Embeddings, Source, table_input
from faceparity.data.reading import read_dataset, read_embeddings
from faceparity.data.splits import images_in
from faceparity.data.table_files import is_parquet
from faceparity.data.user_tables import PAIRS, column_names
from faceparity.errors import FaceparityError, printable
from faceparity.files import as_private_as, atomic
from faceparity.inputs import Inputs, Options, names_of, source_of
from faceparity.metrics.pairs import GROUP, SCORE, SIDES, ScoredPairs, attributes_of, group_names
from faceparity.metrics.rates import Rate, Trials, each_group
from faceparity.report.audit.words import share, with_interval
from faceparity.storage import write_csv

INPUT_FILES = ("calibrator", "pairs", "images", "impostors", "reviewed", "embeddings")
SCORING_KEYS = ("column", "distance", "failed_score", "empty_is_rejection")
NO_PEOPLE = " (no people are named, so some may have been fitted on)"
PERSONAL = {
    "cohortcal": "The graph holds a cohort, which is biometric data: the mean embedding of each "
    "of its people. Protect it as you would their photographs.",
    "faircal": "The graph holds cluster centres. A cluster of one person is biometric data: that "
    "person's template.",
}


def pairs(options: Options) -> None:
    out, budget = options["out"], options["budget"]
    if out.suffix.lower() != ".csv":
        raise FaceparityError(f"{out} must end in .csv.")
    with _running(options):
        images = table_input(options["images"], "images")
        dataset = read_dataset("table", replace(source_of(options), images=images, embeddings=[]))
        _warn(*dataset.warnings)
        if dataset.images.identity.isna().any():
            raise FaceparityError(
                f"{images} has no column `identity`. Add it, or if each image shows another "
                "person, add --columns identity=image."
            )
        table = pairs_within_budget(dataset.images, budget, options["seed"])
        if table.empty:
            raise FaceparityError(f"No two images of {images} make a pair.")
        _refuse_to_replace(out, table)
        write_csv(out, table)
    short = " The images make no more." if len(table) < budget else ""
    print(
        f"Wrote {out}: {table.label.sum():,} genuine and {(table.label == 0).sum():,} impostor "
        f"pairs of {len({*table.id1, *table.id2}):,} people.{short}\nAdd each pair's `score` as a "
        "column, and give the file to `faceparity audit`."
    )


def _refuse_to_replace(out: Path, drawn: pd.DataFrame) -> None:
    """Only an earlier draw is replaced: any further column may hold scores that were paid for."""
    if not out.is_file() or not out.stat().st_size:
        return
    header: list[str] = []
    with suppress(FaceparityError):
        header = column_names(out, PAIRS, Source()) or []
    if header[:1] != ["image1"] or not set(header) <= {*drawn, "fold"}:
        raise FaceparityError(f"{out} has columns that this draw lacks. Choose another --out.")


def fit(options: Options) -> None:
    calibrator, max_fmr = _unfitted(options), options["max_fmr"]
    named = [options["attribute"], *names_of(options, "attributes")]
    attributes = list(dict.fromkeys(filter(None, named)))
    with _running(options):
        inputs = Inputs.of({**options, "attributes": attributes or None})
        # It holds out people of its own, and so has no use for folds.
        dataset = inputs.read(folds=False)
        dataset = replace(dataset, pairs=dataset.pairs.drop(columns="fold", errors="ignore"))
        embeddings, scale = _model(inputs, dataset)
        dataset = dataset if attributes else _without_blank_attributes(dataset)
        scored = _pairs_to_fit(dataset, embeddings, Scoring(options["max_lost_share"], **scale))
        scored = scored.weighted(options["weight"])
        given = scored.sign * scored.scores if "column" in scale or scored.distance else None
        arguments = calibrator_arguments(scored, embeddings, given, scored.attributes)
        calibrator.fit(y=scored.labels, names=_names(dataset, scored), **arguments)
        profile = calibrator.embedding_profile_
        if calibrator.needs_embeddings and not (profile and profile.is_distinctive):
            _warn(
                "These embeddings are too few, or too evenly spread, for `apply` to tell another "
                "model's from them."
            )
        held_out = _rescored(scored, calibrator, calibrator.held_out_scores_)
        scores = calibrator.decision_function(**arguments, allow_mismatch=True)
        _set_threshold(calibrator, held_out, _rescored(scored, calibrator, scores), max_fmr)
        lines = list(_summary(calibrator, held_out, max_fmr))
        calibrator.save(options["out"])
    print(*map(printable, [*lines, f"Wrote {options['out']}."]), sep="\n")


def _unfitted(options: Options) -> Calibrator:
    max_fmr, target_fmr = options["max_fmr"], options["target_fmr"]
    if options["weight"] not in (None, "pairs", "people"):
        raise FaceparityError("--weight takes pairs or people.")
    if options["match_covariance"] and options["method"] != "erase":
        raise FaceparityError("--match-covariance is a setting of --method erase.")
    if max_fmr is not None and not 0 < max_fmr < 1:
        raise FaceparityError(f"--max-fmr is {max_fmr}, but must be a share, such as 0.002.")
    return Calibrator(
        **{key: options[key] for key in ("method", "clusters", "distance")},
        target_fmr=(max_fmr or 1e-3) if target_fmr is None else target_fmr,
        settings={"match_covariance": True} if options["match_covariance"] else None,
        random_state=options["seed"],
    )


def _model(inputs: Inputs, dataset: Dataset) -> tuple[Embeddings | None, dict[str, Any]]:
    """The one model's embeddings, and the keywords of its `Scoring`."""
    (model, entry), *others = inputs.models.items()
    if others:
        names = ", ".join(inputs.models)
        raise FaceparityError(f"A calibrator is for one of {names}. Name it with --score.")
    embeddings = inputs.embeddings_of(model, dataset)
    _warn(*dataset.warnings, *(embeddings.warnings if embeddings else ()))
    return embeddings, {key: entry[key] for key in SCORING_KEYS if key in entry}


def _without_blank_attributes(dataset: Dataset) -> Dataset:
    images, pairs = dataset.images, dataset.pairs
    for name in attributes_of(pairs):
        if not group_names(pairs, name):
            _warn(f"The attribute {name!r} is empty for every pair, and is left out.")
            images = images.drop(columns=GROUP + name)
            pairs = pairs.drop(columns=[side + name for side in SIDES])
    return replace(dataset, images=images, pairs=pairs)


def _pairs_to_fit(dataset: Dataset, embeddings: Embeddings | None, scoring: Scoring) -> ScoredPairs:
    """Those that would count in an audit."""
    scored = score_pairs(dataset, embeddings, scoring)
    if not scored.behind("fnmr").any():
        raise FaceparityError("Nobody has two images, and a calibrator needs genuine pairs.")
    doubts = [f"The rates are in doubt, as {doubt}." for doubt in (*dataset.doubts, *scored.doubts)]
    _warn(*scored.warnings, *doubts)
    usable, listed = are_embedded(scored.pairs, embeddings), len(dataset.pairs)
    if lost := listed - usable.sum():
        _warn(f"{lost:,} of {listed:,} pairs failed or were dropped, and are in no rate.")
    return replace(scored, pairs=scored.pairs[scored.counted & usable])


def _names(dataset: Dataset, scored: ScoredPairs) -> list[str]:
    """All that these pairs' people may go by in a later audit, which may have other tables."""
    images = dataset.images[images_in(scored.pairs, len(dataset.images))]
    people = set(images.identity.dropna())
    names = [*people, *(name for name, _, into in dataset.reviews if into in people)]
    if dataset.has_images:
        # An image's number could be taken for the id of another person.
        names += images.image[images.identity.isna() | ~images.image.str.isdigit()].tolist()
    return names


def _rescored(scored: ScoredPairs, calibrator: Calibrator, scores: Floats) -> ScoredPairs:
    """The pairs that have one of these decision scores."""
    if calibrator.chosen_ != "baseline":  # these describe the raw scores
        scored = replace(scored, lowest=None, precision="float64")
    return replace(scored, pairs=scored.pairs.assign(score=scores)[~np.isnan(scores)])


def _set_threshold(
    calibrator: Calibrator, held_out: ScoredPairs, fitted: ScoredPairs, max_fmr: float | None
) -> None:
    """As the calibrator's own, but with an audit's weights, and within any limit on the groups."""
    thresholds = []
    for scored in (held_out, fitted):
        if max_fmr:
            thresholds.append(_within(scored, max_fmr))
        if not scored.labels.all():
            impostors = Trials.of(scored, "fmr")
            thresholds += [threshold_for(calibrator.target_fmr, impostors, scored, scored.scores)]
    calibrator.threshold_ = max(thresholds)
    calibrator.fitted_fmr_ = impostors.rate(fitted.scores, calibrator.threshold_).value


def _within(scored: ScoredPairs, limit: float) -> float:
    threshold = None if scored.labels.all() else threshold_within(scored, scored.scores, limit)
    if threshold is not None:
        return threshold
    least = [
        f"{attribute} {group} {share(high)}".lstrip()
        for attribute, group, impostors, _ in each_group(scored)
        if (high := impostors.rate(scored.scores, np.inf).interval()[1]) > limit
    ]
    raise FaceparityError(
        f"The held-out pairs are too few to show that every group's FMR is within {share(limit)}. "
        f"The least that they could show is: {printable(', '.join(least)) or 'nothing'}. Add "
        "people, raise --max-fmr, name fewer --attributes, or give --target-fmr alone."
    )


def _summary(calibrator: Calibrator, held_out: ScoredPairs, max_fmr: float | None) -> Iterator[str]:
    if calibrator.choice_:
        yield calibrator.choice_
    if calibrator.chosen_ == "erase":
        yield f"Erased: {', '.join(held_out.attributes)}."
    if calibrator.attribute_:
        yield f"It must be given the groups by {calibrator.attribute_}."
    on = "the `score` that `apply` writes"
    if calibrator.distance and calibrator.chosen_ == "baseline":
        on += ", which is minus the distance"
    threshold, overall = calibrator.threshold_, share(calibrator.fitted_fmr_)
    yield f"Threshold: {threshold:.6g}, on {on}. It gives an FMR of {overall} on the fitted pairs."
    if held_out.pairs.empty:
        return
    caution = "" if held_out.unit == "people" else NO_PEOPLE
    yield f"On held-out {held_out.unit}{caution}, with 95% intervals:"
    for attribute, group, *both in each_group(held_out):
        fmr, fnmr = (trials.rate(held_out.scores, threshold) for trials in both)
        title = f"{attribute} {group}".lstrip()
        yield f"  {title}: FMR {_in_words(fmr)}; FNMR {_in_words(fnmr)}"
        if max_fmr and not fmr.interval()[1] <= max_fmr:
            _warn(f"--max-fmr is not shown to hold for {title}, which has too few people.")


def _in_words(rate: Rate) -> str:
    counts = f", {rate.errors:,} of {rate.pairs:,} pairs" if rate.pairs else ""
    return with_interval(rate) + counts


def apply(options: Options) -> None:
    with _running(options):
        calibrator, inputs = _load(options["calibrator"]), Inputs.of(options)
        # The column may have another name here than in fitting.
        attribute = calibrator.attribute_ = options["attribute"] or calibrator.attribute_
        source = replace(inputs.source, attributes=[attribute] if attribute else [])
        dataset = read_dataset("scores", source, labels=False, folds=False)
        embeddings, scale = _model(inputs, dataset)
        usable, scores = are_embedded(dataset.pairs, embeddings), None
        if "column" in scale:
            scores = dataset.pairs[SCORE + scale["column"]].to_numpy()
            # In float32, which may be all the precision that the scores had.
            is_failure = np.isin(scores.astype(np.float32), np.float32(scale["failed_score"]))
            usable &= np.isfinite(scores) & ~is_failure
            scores = scores[usable]
        elif options["distance"] and embeddings:
            first, second = dataset.pairs[["first", "second"]].to_numpy()[usable].T
            scores = -similarities(embeddings.vectors, first, second, distance=True)
        failed = f"{(~usable).sum():,} of {len(usable):,} pairs"
        if not usable.any():
            raise FaceparityError(
                f"{failed} have no score or lack an embedding. Check that both files name the "
                "images alike."
            )
        if not usable.all():
            _warn(f"{failed} could not be compared.")
        pairs = ScoredPairs(dataset.pairs[usable], dataset.images)
        arguments = calibrator_arguments(pairs, embeddings, scores, pairs.attributes)
        arguments["allow_mismatch"] = options["allow_mismatch"]
        prediction = calibrator.score_and_probability(**arguments)

        table = pd.DataFrame({"row": np.arange(len(usable))})
        if dataset.has_images:
            for name, side in (("image1", "first"), ("image2", "second")):
                table[name] = dataset.images.image.array[dataset.pairs[side]]
        table = table.assign(score=np.nan, probability=np.nan)
        table.loc[usable, ["score", "probability"]] = np.column_stack(prediction)
        table["match"] = (table.score >= calibrator.threshold_).astype(int)
        _write(options["out"], table)
    print(f"Wrote {options['out']}: {table.match.sum():,} of {len(table):,} pairs match.")


def transform(options: Options) -> None:
    out, source = options["out"], source_of(options)
    if not (is_parquet(out) or out.suffix.lower() == ".csv"):
        raise FaceparityError(f"{out} must end in .parquet or .csv.")
    with _running(options):
        calibrator = _load(options["calibrator"])
        embeddings = read_embeddings(options["embeddings"], source)
        _warn(*embeddings.warnings)
        vectors = embeddings.vectors[embeddings.present]
        erased = calibrator.transform(vectors, allow_mismatch=options["allow_mismatch"])
        cells: list[Any] = [None] * len(embeddings.names)
        for row, vector in zip(np.flatnonzero(embeddings.present), erased, strict=True):
            cells[row] = vector if is_parquet(out) else f"[{' '.join(vector.astype(str))}]"
        _write(out, pd.DataFrame({"image": embeddings.names.array, "embedding": cells}))
    written = f"{len(erased):,} embeddings"
    if empty := len(cells) - len(erased):
        written += f", and {empty:,} left empty"
    print(f"Wrote {out}: {written}. Two match at a cosine of {calibrator.threshold_:.6g} or more.")


def export(options: Options) -> None:
    from faceparity.calibration import export as writing

    with _running(options):
        calibrator = Calibrator.load(options["calibrator"])
        exported = writing.export(calibrator, options["out"])
        if calibrator.chosen_ in PERSONAL:
            _warn(PERSONAL[calibrator.chosen_])
        if calibrator.needs_identities:
            _warn(
                f"{options['calibrator']} is from an earlier version, so the graph can score the "
                "people whom it was fitted on lower than others. Fit it again."
            )
    print(
        f"Wrote {options['out']}. It takes {', '.join(exported.inputs)} and gives "
        f"{', '.join(exported.outputs)}.\nOn {writing.TRIAL_PAIRS:,} made-up pairs, its "
        f"probabilities are within {exported.difference:.1e} of `apply`'s. Unlike `apply`, it "
        "does not notice another model's input."
    )


@contextmanager
def _running(options: Options) -> Iterator[None]:
    """Keep the output off the inputs and as private as they are, and print warnings plainly."""
    out, paths = options["out"], [options[key] for key in INPUT_FILES if options.get(key)]
    for path in paths:
        if not path.exists():
            raise FaceparityError(f"There is no file {path}.")
        if out.exists() and out.samefile(path):
            raise FaceparityError(f"--out would replace the input {path}. Name another file.")
    if out.is_dir():
        raise FaceparityError(f"{out} is a folder. Give --out the name of a file.")
    with as_private_as(paths, [out]), warnings.catch_warnings(record=True) as caught:
        try:
            yield
        finally:
            for message in dict.fromkeys(str(warning.message) for warning in caught):
                print(f"Warning: {printable(message)}", file=sys.stderr)


def _warn(*messages: str) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=2)


def _load(saved: Path) -> Calibrator:
    calibrator = Calibrator.load(saved)
    if calibrator.score_profile_ is None:
        _warn(
            f"{saved} is from a version that kept no record of its model, so another model's "
            "input would go unnoticed. Fit it again to get that check."
        )
    return calibrator


def _write(out: Path, table: pd.DataFrame) -> None:
    if is_parquet(out):
        with atomic(out) as scratch:
            table.to_parquet(scratch)
    else:
        write_csv(out, table)
