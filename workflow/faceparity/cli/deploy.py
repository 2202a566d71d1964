"""What `faceparity fit`, `apply`, `transform` and `export` do."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from faceparity.arrays import Bools, Floats, similarities
from faceparity.auditing.scoring import score_pairs
from faceparity.auditing.thresholds import threshold_for, threshold_within
from faceparity.calibration.calibrator import Calibrator
from faceparity.config.load import bins_from, columns_from
from faceparity.config.studies import Scoring
from faceparity.data.dataset import Dataset, Embeddings, Input, Source
from faceparity.data.reading import read_dataset, read_embeddings
from faceparity.data.splits import images_in
from faceparity.data.table_files import is_parquet
from faceparity.errors import FaceparityError, printable
from faceparity.files import atomic
from faceparity.inputs import Inputs, Options
from faceparity.metrics.pairs import GROUP, SCORE, SIDES, ScoredPairs, attributes_of, group_names
from faceparity.metrics.rates import Rate, Trials, each_group
from faceparity.privacy import as_private_as
from faceparity.report.audit.words import share, with_interval
from faceparity.storage import write_csv

SCORING_KEYS = ("column", "distance", "failed_score", "empty_is_rejection")
NO_PEOPLE = " (no people are named, so some may have been fitted on)"
PERSONAL = {
    "cohortcal": "The graph holds a cohort, which is biometric data: the mean embedding of each "
    "of its people. Protect it as you would their photographs.",
    "faircal": "The graph holds cluster centres. A cluster of one person is biometric data: that "
    "person's template.",
}


def source_of(
    pairs: Path | None,
    images: Path | None,
    embeddings: Path | None,
    score: str | None,
    columns: list[str] | None,
    missing: list[str] | None,
    bins: list[str] | None,
) -> Source:
    return Source(
        pairs=pairs,
        images=images,
        embeddings=[embeddings] if embeddings else [],
        scores=[score or "score"] if score or not embeddings else [],
        columns=columns_from(columns or []),
        missing=missing or [],
        bins=bins_from(bins or []),
    )


@dataclass(frozen=True)
class ModelData:
    """A data set with one model's embeddings, its column of scores, or both."""

    dataset: Dataset
    embeddings: Embeddings | None

    @classmethod
    def read(cls, source: Source) -> Self:
        """Pairs that need no labels."""
        dataset = read_dataset("scores", source, labels=False, folds=False)
        _warn(*dataset.warnings)
        embeddings = None
        if source.embeddings:
            embeddings = read_embeddings(source.embeddings[0], source).of(dataset.images.image)
            _warn(*embeddings.warnings)
        return cls(dataset, embeddings)

    def embedded(self, pairs: pd.DataFrame) -> Bools:
        """The pairs that lack no embedding."""
        if not self.embeddings:
            return np.ones(len(pairs), bool)
        return self.embeddings.present[pairs[["first", "second"]].to_numpy()].all(axis=1)

    def arguments(self, pairs: pd.DataFrame, scores: Floats | None) -> dict[str, Any]:
        """A `Calibrator`'s arguments for these pairs."""
        sides, identities = pairs[["first", "second"]].to_numpy(), self.dataset.images.identity
        people = identities.to_numpy(object) if identities.notna().all() else None
        groups = {
            name: pairs[[side + name for side in SIDES]].to_numpy(object)
            for name in attributes_of(pairs)
        }
        if not self.embeddings:
            people = None if people is None else people[sides]
            return {"X": scores, "identities": people, "groups": groups}
        vectors = self.embeddings.vectors
        return {
            "X": sides,
            "embeddings": vectors,
            "scores": scores,
            "identities": people,
            "groups": groups,
        }


def fit(calibrator: Calibrator, options: Options, max_fmr: float | None, out: Path) -> None:
    """The `options` name the inputs as an audit's do."""
    tables = (options[key] for key in ("pairs", "images", "impostors", "reviewed", "embeddings"))
    with _running(out, *tables):
        inputs = Inputs.of(options)
        if len(inputs.models) > 1:
            raise FaceparityError(
                f"A calibrator is for one of {', '.join(inputs.models)}. Name it with --score."
            )
        ((model, entry),) = inputs.models.items()
        scale = {key: entry[key] for key in SCORING_KEYS if key in entry}
        scoring = Scoring(options["max_lost_share"], **scale)
        dataset = inputs.read(folds=False)
        data = ModelData(dataset, inputs.embeddings_of(model, dataset))
        _warn(*dataset.warnings, *(data.embeddings.warnings if data.embeddings else ()))
        if options["attributes"] is None:
            data = replace(data, dataset=_without_blank_attributes(data.dataset))
        scored = _pairs_to_fit(data, scoring)
        if options["weight"] == "people" and scored.unit != "people":
            raise FaceparityError("--weight people needs identities, and the data names none.")
        scored = replace(scored, weight=options["weight"] or scored.weight)
        given = scored.sign * scored.scores if scoring.column or scoring.distance else None
        arguments = data.arguments(scored.pairs, given)
        calibrator.fit(y=scored.labels, names=_names(data.dataset, scored), **arguments)
        profile = calibrator.embedding_profile_
        if calibrator.needs_embeddings and not (profile and profile.is_distinctive):
            _warn(
                "These embeddings are too few, or too evenly spread, for `apply` to tell another "
                "model's from them."
            )
        held_out = _rescored(scored, calibrator, calibrator.held_out_scores_)
        scores = calibrator.decision_function(**arguments, allow_mismatch=True)
        _set_threshold(calibrator, held_out, _rescored(scored, calibrator, scores), max_fmr)
        rates = _rate_lines(held_out, calibrator.threshold_, max_fmr) if len(held_out.pairs) else []
        calibrator.save(out)
    lines = [calibrator.choice_] if calibrator.choice_ else []
    if calibrator.chosen_ == "erase":
        lines.append(f"Erased: {', '.join(scored.attributes)}.")
    if calibrator.attribute_:
        lines.append(f"It must be given the groups by {calibrator.attribute_}.")
    on = "the `score` that `apply` writes"
    if calibrator.distance and calibrator.chosen_ == "baseline":
        on += ", which is minus the distance"
    lines.append(
        f"Threshold: {calibrator.threshold_:.6g}, on {on}. It gives an FMR of "
        f"{share(calibrator.fitted_fmr_)} on the fitted pairs."
    )
    print(*map(printable, [*lines, *rates, f"Wrote {out}."]), sep="\n")


def _without_blank_attributes(dataset: Dataset) -> Dataset:
    images, pairs = dataset.images, dataset.pairs
    for name in attributes_of(pairs):
        if not group_names(pairs, name):
            _warn(f"The attribute {name!r} is empty for every pair, and is left out.")
            images = images.drop(columns=GROUP + name)
            pairs = pairs.drop(columns=[side + name for side in SIDES])
    return replace(dataset, images=images, pairs=pairs)


def _pairs_to_fit(data: ModelData, scoring: Scoring) -> ScoredPairs:
    """Those that would count in an audit."""
    dataset = data.dataset
    # It holds out people of its own, and so has no use for folds.
    dataset = replace(dataset, pairs=dataset.pairs.drop(columns="fold", errors="ignore"))
    scored = score_pairs(dataset, data.embeddings, scoring)
    doubts = dict.fromkeys([*dataset.doubts, *scored.doubts])
    _warn(*scored.warnings, *(f"The rates are in doubt, as {doubt}." for doubt in doubts))
    usable = data.embedded(scored.pairs)
    if lost := len(dataset.pairs) - usable.sum():
        _warn(
            f"{lost:,} of {len(dataset.pairs):,} pairs failed or were dropped, and are in no rate."
        )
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
        has_impostors = not scored.labels.all()
        if has_impostors:
            impostors = Trials.of(scored, "fmr")
            thresholds += [threshold_for(calibrator.target_fmr, impostors, scored, scored.scores)]
        if max_fmr:
            within = threshold_within(scored, scored.scores, max_fmr) if has_impostors else None
            if within is None:
                raise _too_few(scored, max_fmr)
            thresholds.append(within)
    calibrator.threshold_ = max(thresholds)
    calibrator.fitted_fmr_ = impostors.rate(fitted.scores, calibrator.threshold_).value


def _too_few(scored: ScoredPairs, limit: float) -> FaceparityError:
    least = [
        f"{attribute} {group} {share(high)}".lstrip()
        for attribute, group, impostors, _ in each_group(scored)
        if (high := impostors.rate(scored.scores, np.inf).interval()[1]) > limit
    ]
    return FaceparityError(
        f"The held-out pairs are too few to show that every group's FMR is within {share(limit)}. "
        f"The least that they could show is: {printable(', '.join(least)) or 'nothing'}. Add "
        "people, raise --max-fmr, name fewer --attributes, or give --target-fmr alone."
    )


def _rate_lines(held_out: ScoredPairs, threshold: float, max_fmr: float | None) -> list[str]:
    caution = "" if held_out.unit == "people" else NO_PEOPLE
    lines = [f"On held-out {held_out.unit}{caution}, with 95% intervals:"]
    for attribute, group, *both in each_group(held_out):
        fmr, fnmr = (trials.rate(held_out.scores, threshold) for trials in both)
        title = f"{attribute} {group}".lstrip()
        lines.append(f"  {title}: FMR {_in_words(fmr)}; FNMR {_in_words(fnmr)}")
        if max_fmr and not fmr.interval()[1] <= max_fmr:
            _warn(f"--max-fmr is not shown to hold for {title}, which has too few people.")
    return lines


def _in_words(rate: Rate) -> str:
    return with_interval(rate) + (
        f", {rate.errors:,} of {rate.pairs:,} pairs" if rate.pairs else ""
    )


def apply(
    saved: Path,
    source: Source,
    attribute: str | None,
    failed_scores: Sequence[float],
    out: Path,
    *,
    distance: bool,
    allow_mismatch: bool,
) -> None:
    if failed_scores and not source.scores:
        raise FaceparityError("--failed-score describes a column of scores. Name it with --score.")
    with _running(out, saved, source.pairs, source.images, *(source.embeddings or [])):
        calibrator = _load(saved)
        attribute = attribute or calibrator.attribute_
        data = ModelData.read(replace(source, attributes=[attribute] if attribute else []))
        dataset, usable, scores = data.dataset, data.embedded(data.dataset.pairs), None
        if source.scores:
            scores = dataset.pairs[SCORE + source.scores[0]].to_numpy()
            # In float32, which may be all the precision that the scores had.
            is_failure = np.isin(scores.astype(np.float32), np.array(failed_scores, np.float32))
            usable &= np.isfinite(scores) & ~is_failure
            scores = scores[usable]
        elif distance and data.embeddings:
            first, second = dataset.pairs[["first", "second"]].to_numpy()[usable].T
            scores = -similarities(data.embeddings.vectors, first, second, distance=True)
        failed = f"{(~usable).sum():,} of {len(usable):,} pairs"
        if not usable.any():
            raise FaceparityError(
                f"{failed} have no score or lack an embedding. Check that both files name the "
                "images alike."
            )
        if not usable.all():
            _warn(f"{failed} could not be compared.")
        arguments = data.arguments(dataset.pairs[usable], scores)
        # The column may have another name here than in fitting.
        arguments["groups"] = next(iter(arguments["groups"].values()), None)
        prediction = calibrator.score_and_probability(**arguments, allow_mismatch=allow_mismatch)

        table = pd.DataFrame({"row": np.arange(len(usable))})
        if dataset.has_images:
            for name, side in (("image1", "first"), ("image2", "second")):
                table[name] = dataset.images.image.array[dataset.pairs[side]]
        table = table.assign(score=np.nan, probability=np.nan)
        table.loc[usable, ["score", "probability"]] = np.column_stack(prediction)
        table["match"] = (table.score >= calibrator.threshold_).astype(int)
        _write(out, table)
    print(f"Wrote {out}: {table.match.sum():,} of {len(table):,} pairs match.")


def transform(
    saved: Path, path: Path, columns: dict[str, str], out: Path, *, allow_mismatch: bool
) -> None:
    if not (is_parquet(out) or out.suffix.lower() == ".csv"):
        raise FaceparityError(f"{out} must end in .parquet or .csv.")
    with _running(out, saved, path):
        calibrator = _load(saved)
        embeddings = read_embeddings(path, Source(columns=columns))
        _warn(*embeddings.warnings)
        present = np.flatnonzero(embeddings.present)
        erased = calibrator.transform(embeddings.vectors[present], allow_mismatch=allow_mismatch)
        cells: list[Any] = [None] * len(embeddings.names)
        for row, vector in zip(present, erased, strict=True):
            cells[row] = vector if is_parquet(out) else f"[{' '.join(vector.astype(str))}]"
        _write(out, pd.DataFrame({"image": embeddings.names.array, "embedding": cells}))
    written = f"{len(present):,} embeddings"
    if empty := len(cells) - len(present):
        written += f", and {empty:,} left empty"
    print(f"Wrote {out}: {written}. Two match at a cosine of {calibrator.threshold_:.6g} or more.")


def export(saved: Path, out: Path) -> None:
    from faceparity.calibration import export as writing

    with _running(out, saved):
        calibrator = Calibrator.load(saved)
        exported = writing.export(calibrator, out)
        if calibrator.chosen_ in PERSONAL:
            _warn(PERSONAL[calibrator.chosen_])
        if calibrator.needs_identities:
            _warn(
                f"{saved} is from an earlier version, so the graph can score the people whom it "
                "was fitted on lower than others. Fit it again."
            )
    print(
        f"Wrote {out}. It takes {', '.join(exported.inputs)} and gives "
        f"{', '.join(exported.outputs)}.\nOn {writing.TRIAL_PAIRS:,} made-up pairs, its "
        f"probabilities are within {exported.difference:.1e} of `apply`'s. Unlike `apply`, it "
        "does not notice another model's input."
    )


@contextmanager
def _running(out: Path, *inputs: Input | None) -> Iterator[None]:
    """Keep the output off the inputs and as private as they are, and print warnings plainly."""
    paths = [file for file in inputs if isinstance(file, Path)]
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
