"""What `faceparity fit`, `apply`, `transform` and `export` do."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from faceparity.arrays import Bools, Ints
from faceparity.auditing.scoring import score_pairs
from faceparity.calibration.calibrator import Calibrator
from faceparity.config.load import bins_from, columns_from
from faceparity.config.registry import method_entry
from faceparity.config.studies import Scoring
from faceparity.data.dataset import Dataset, Embeddings, Input, Source
from faceparity.data.reading import read_dataset, read_embeddings
from faceparity.data.splits import inner_splits
from faceparity.data.table_files import is_parquet
from faceparity.errors import FaceparityError
from faceparity.files import atomic
from faceparity.metrics.pairs import SCORE, SIDES, ScoredPairs, attributes_of, has_both_classes
from faceparity.metrics.rates import RATES, Trials
from faceparity.report.audit.words import share
from faceparity.report.rendering import in_percent
from faceparity.storage import write_csv

WITH_EVERY_ATTRIBUTE = ("erase", "auto")
MOST_FAILED = 0.2
PARTS = 3
NO_PEOPLE = " (no people are named, so some may have been fitted on)"
PERSONAL = {
    "cohortcal": "The graph holds a cohort, which is biometric data: the mean embedding of each "
    "of its people. Protect it as you would their photographs.",
    "faircal": "The graph holds cluster centres. A cluster of one person is biometric data: that "
    "person's template.",
}


def source_of(
    pairs: Path,
    images: Path | None,
    embeddings: Path | None,
    score: str | None,
    columns: list[str] | None,
    missing: list[str] | None,
    bins: list[str] | None,
    impostors: Path | None = None,
) -> Source:
    return Source(
        pairs=pairs,
        images=images,
        impostors=impostors,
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
    column: str | None

    @classmethod
    def read(cls, source: Source, *, labels: bool) -> Self:
        dataset = read_dataset("scores", source, labels=labels, folds=False)
        _warn(*dataset.warnings)
        embeddings = None
        if source.embeddings:
            embeddings = read_embeddings(source.embeddings[0], source).of(dataset.images.image)
            _warn(*embeddings.warnings)
        return cls(dataset, embeddings, source.scores[0] if source.scores else None)

    def comparable(self, most_failed: float = 1) -> Bools:
        """The pairs that have all that the model gives."""
        pairs = self.dataset.pairs
        usable = np.ones(len(pairs), bool)
        if self.embeddings:
            usable &= self.embeddings.present[pairs[["first", "second"]].to_numpy()].all(axis=1)
        if self.column:
            usable &= np.isfinite(pairs[SCORE + self.column].to_numpy())
        failed = f"{(~usable).sum():,} of {len(usable):,} pairs"
        if not usable.any() or 1 - usable.mean() > most_failed:
            raise FaceparityError(
                f"{failed} have no score or lack an embedding. Check that both files name the "
                "images alike."
            )
        if not usable.all():
            _warn(f"{failed} could not be compared.")
        return usable

    def arguments(self, rows: Ints) -> dict[str, Any]:
        """A `Calibrator`'s arguments for these pairs."""
        pairs, identities = self.dataset.pairs.iloc[rows], self.dataset.images.identity
        scores = pairs[SCORE + self.column].to_numpy() if self.column else None
        groups = {
            name: pairs[[side + name for side in SIDES]].to_numpy(object)
            for name in attributes_of(pairs)
        }
        if not self.embeddings:
            return {"X": scores, "groups": groups}
        return {
            "X": pairs[["first", "second"]].to_numpy(),
            "embeddings": self.embeddings.vectors,
            "scores": scores,
            "identities": identities if identities.notna().all() else None,
            "groups": groups,
        }


def fit(
    source: Source,
    out: Path,
    *,
    method: str,
    attributes: list[str],
    match_covariance: bool,
    **parameters: Any,
) -> None:
    """`parameters` are the rest of the `Calibrator`'s."""
    if len(attributes) > 1 and method not in WITH_EVERY_ATTRIBUTE:
        raise FaceparityError(
            f"Only erase and auto take several attributes, and {method} does not."
        )
    if match_covariance and method != "erase":
        raise FaceparityError("--match-covariance is a setting of --method erase.")
    if attributes or method not in WITH_EVERY_ATTRIBUTE:
        source = replace(source, attributes=attributes)
    settings = {"match_covariance": True} if match_covariance else None
    calibrator = Calibrator(method, settings=settings, **parameters)

    with _running(out, source.pairs, source.images, source.impostors, *(source.embeddings or [])):
        data = ModelData.read(source, labels=True)
        scored = _pairs_to_fit(data, calibrator.distance)
        calibrator.fit(y=scored.labels, **data.arguments(scored.pairs.row.to_numpy()))
        profile = calibrator.embedding_profile_
        if calibrator.needs_embeddings and not (profile and profile.is_distinctive):
            _warn(
                "These embeddings are too few, or too evenly spread, for `apply` to tell another "
                "model's from them."
            )
        try:
            held_out = _held_out_lines(calibrator, data, scored)
        except FaceparityError as why:
            held_out = [f"The FMR and FNMR on held-out {scored.unit} could not be measured. {why}"]
        calibrator.save(out)
    if calibrator.choice_:
        print(calibrator.choice_)
    if calibrator.chosen_ == "erase":
        print(f"Erased: {', '.join(attributes_of(data.dataset.pairs))}.")
    scale = "the `score` that `apply` writes"
    if calibrator.distance and calibrator.chosen_ == "baseline":
        scale += ", which is minus the distance"
    print(
        f"Threshold: {calibrator.threshold_:.6g}, on {scale}. It gives an FMR of "
        f"{share(calibrator.fitted_fmr_)} on the fitted pairs."
    )
    print(*held_out, f"Wrote {out}.", sep="\n")


def _pairs_to_fit(data: ModelData, distance: bool) -> ScoredPairs:
    """Those that would count in an audit."""
    usable = data.comparable(MOST_FAILED if data.embeddings else 1)
    # No rate is by group here, so an attribute that is empty does no harm.
    pairs = data.dataset.pairs
    dataset = replace(data.dataset, pairs=pairs.loc[:, ~pairs.columns.str.startswith(SIDES)])
    scored = score_pairs(dataset, data.embeddings, Scoring(1, data.column, distance))
    if self_pairs := scored.not_counted.self_pairs:
        _warn(f"{self_pairs:,} self-pairs, of an image against itself, are left out.")
    if repeats := scored.not_counted.repeats:
        _warn(f"{repeats:,} rows repeat a pair of images, which counts once.")
    return replace(scored, pairs=scored.pairs[scored.counted & usable[scored.pairs.row]])


def _held_out_lines(calibrator: Calibrator, data: ModelData, scored: ScoredPairs) -> list[str]:
    """The FMR and the FNMR over each third of the people, with the method and its threshold
    fitted on the other two. A method that trains a network is tested on one third only."""
    rows, labels = scored.pairs.row.to_numpy(), scored.labels
    splits = inner_splits(*scored.people, labels, PARTS, calibrator.random_state)
    margin = np.full(len(labels), np.nan)
    for seen, test in splits[: 1 if method_entry(calibrator.method).learned else PARTS]:
        if not (has_both_classes(labels[seen]) and has_both_classes(labels[test])):
            raise FaceparityError("There are too few people to leave a third of them out.")
        # Whatever there is to warn of, the fit on all the pairs has done so.
        with warnings.catch_warnings(action="ignore"):
            fitted = clone(calibrator).fit(y=labels[seen], **data.arguments(rows[seen]))
            scores = fitted.decision_function(**data.arguments(rows[test]), allow_mismatch=True)
        margin[test] = scores - fitted.threshold_

    caution = "" if scored.unit == "people" else NO_PEOPLE
    lines = [f"On held-out {scored.unit}{caution}, when fitted on the other two thirds:"]
    for name, kind in zip(RATES, ("impostor", "genuine"), strict=True):
        rate = Trials.of(scored, name, ~np.isnan(margin)).rate(margin, 0)
        low, high = map(in_percent, rate.interval())
        lines.append(
            f"  {name.upper()} {share(rate.value)} (95% interval {low} to {high}; "
            f"{rate.errors:,} of {rate.pairs:,} {kind} pairs)"
        )
    return lines


def apply(
    saved: Path, source: Source, attribute: str | None, out: Path, *, allow_mismatch: bool
) -> None:
    with _running(out, saved, source.pairs, source.images, *(source.embeddings or [])):
        calibrator = _load(saved)
        attribute = attribute or calibrator.attribute_
        data = ModelData.read(
            replace(source, attributes=[attribute] if attribute else []), labels=False
        )
        dataset, usable = data.dataset, data.comparable()
        arguments = data.arguments(np.flatnonzero(usable))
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
    print(
        f"Wrote {out}. It takes {', '.join(exported.inputs)} and gives "
        f"{', '.join(exported.outputs)}.\nOn {writing.TRIAL_PAIRS:,} made-up pairs, its "
        f"probabilities are within {exported.difference:.1e} of `apply`'s. Unlike `apply`, it "
        "does not notice another model's input."
    )


@contextmanager
def _running(out: Path, *inputs: Input | None) -> Iterator[None]:
    """Keep the output off the inputs, and print warnings plainly."""
    for path in [file for file in inputs if isinstance(file, Path)]:
        if not path.exists():
            raise FaceparityError(f"There is no file {path}.")
        if out.exists() and out.samefile(path):
            raise FaceparityError(f"--out would replace the input {path}. Name another file.")
    if out.is_dir():
        raise FaceparityError(f"{out} is a folder. Give --out the name of a file.")
    with warnings.catch_warnings(record=True) as caught:
        try:
            yield
        finally:
            for message in dict.fromkeys(str(warning.message) for warning in caught):
                print(f"Warning: {message}", file=sys.stderr)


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
