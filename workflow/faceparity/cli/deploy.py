"""`faceparity fit`, `apply`, `transform` and `export`."""

import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from faceparity.calibration.calibrator import Calibrator, held_out_rates
from faceparity.calibration.selection import check_direction
from faceparity.cli.deploy_files import Files, Read, read_pairs, read_vectors
from faceparity.data.dataset import Source
from faceparity.data.table_files import is_parquet
from faceparity.errors import FaceparityError
from faceparity.files import atomic
from faceparity.metrics.pairs import units_of
from faceparity.report.audit.words import in_percent, share
from faceparity.storage import write_csv

HELD_OUT = {
    "people": "people",
    "images": "images (no people are named, so some may have been fitted on)",
    "pairs": "pairs (no people are named, so some may have been fitted on)",
}
PERSONAL = {
    "cohortcal": "The graph holds a cohort, which is biometric data: the mean embedding of each "
    "of its people. Protect it as you would their photographs.",
    "faircal": "The graph holds cluster centres. A cluster of one person is biometric data: that "
    "person's template.",
}


@contextmanager
def _running(out: Path, inputs: Iterable[Path]) -> Iterator[None]:
    """Keep the output off the inputs, and print warnings plainly."""
    for path in inputs:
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


def _load(saved: Path) -> Calibrator:
    calibrator = Calibrator.load(saved)
    if calibrator.score_profile_ is None:
        warnings.warn(
            f"{saved} is from a version that kept no record of its model, so another model's "
            "input would go unnoticed. Fit it again to get that check.",
            stacklevel=1,
        )
    return calibrator


def _write(out: Path, table: pd.DataFrame) -> None:
    if is_parquet(out):
        with atomic(out) as scratch:
            table.to_parquet(scratch)
    else:
        write_csv(out, table)


def fit(files: Files, calibrator: Calibrator, out: Path) -> None:
    with _running(out, files.paths.values()):
        read = read_pairs(files, labelled=True)
        given, labels = read.given, read.dataset.pairs.label.to_numpy()[read.usable]
        if (scores := given.get("scores", None if files.embeddings else given["X"])) is not None:
            sign = -1 if calibrator.distance else 1
            check_direction(sign * scores, labels, distance=calibrator.distance)
        calibrator.fit(y=labels, **given)
        profile = calibrator.embedding_profile_
        if calibrator.needs_embeddings and not (profile and profile.is_distinctive):
            warnings.warn(
                "These embeddings are too few, or too evenly spread, for `apply` to tell another "
                "model's from them.",
                stacklevel=1,
            )
        held_out = _held_out_line(calibrator, read)
        calibrator.save(out)
    if calibrator.choice_:
        print(calibrator.choice_)
    if calibrator.chosen_ == "erase":
        print(f"Erased: {', '.join(given['groups'])}.")
    is_distance = calibrator.distance and calibrator.chosen_ == "baseline"
    print(
        f"Threshold: {calibrator.threshold_:.6g}, on the `score` that `apply` writes"
        f"{', which is minus the distance' * is_distance}. It gives an FMR of "
        f"{share(calibrator.fitted_fmr_)} on the fitted pairs.",
        held_out,
        f"Wrote {out}.",
        sep="\n",
    )


def _held_out_line(calibrator: Calibrator, read: Read) -> str:
    pairs = read.dataset.pairs[read.usable]
    first, second, unit = units_of(pairs, read.dataset.images)
    try:
        rates = held_out_rates(calibrator, pairs.label.to_numpy(), (first, second), read.given)
    except FaceparityError as error:
        return f"The FMR and FNMR on held-out {unit} could not be measured. {error}"
    lines = [f"On held-out {HELD_OUT[unit]}, when fitted on the other two thirds:"]
    for name, kind, rate in zip(("FMR", "FNMR"), ("impostor", "genuine"), rates, strict=True):
        low, high = rate.interval()
        lines.append(
            f"  {name} {share(rate.value)} (95% interval {in_percent(low)} to {in_percent(high)}; "
            f"{rate.errors:,} of {rate.pairs:,} {kind} pairs)"
        )
    return "\n".join(lines)


def apply(saved: Path, files: Files, out: Path, *, allow_mismatch: bool) -> None:
    with _running(out, [saved, *files.paths.values()]):
        calibrator = _load(saved)
        if calibrator.attribute_ and not files.attributes:
            files = replace(files, attributes=[calibrator.attribute_])
        dataset, usable, given = read_pairs(files, labelled=False)
        # The column may have another name here than in fitting.
        given["groups"] = next(iter(given["groups"].values()), None)
        table = pd.DataFrame({"row": np.arange(len(usable))})
        if dataset.has_images:
            for name, side in (("image1", "first"), ("image2", "second")):
                table[name] = dataset.images.image.array[dataset.pairs[side]]
        table = table.assign(score=np.nan, probability=np.nan)
        prediction = calibrator.score_and_probability(**given, allow_mismatch=allow_mismatch)
        table.loc[usable, ["score", "probability"]] = np.column_stack(prediction)
        table["match"] = (table.score >= calibrator.threshold_).astype(int)
        _write(out, table)
    print(f"Wrote {out}: {table.match.sum():,} of {len(table):,} pairs match.")


def transform(
    saved: Path, embeddings: Path, columns: Mapping[str, str], out: Path, *, allow_mismatch: bool
) -> None:
    if not (is_parquet(out) or out.suffix.lower() == ".csv"):
        raise FaceparityError(f"{out} must end in .parquet or .csv.")
    with _running(out, [saved, embeddings]):
        calibrator = _load(saved)
        about, vectors = read_vectors(embeddings, Source(Path(), columns=columns))
        present = np.flatnonzero(about.problem == "")
        erased = calibrator.transform(vectors[present], allow_mismatch=allow_mismatch)
        cells: list[Any] = [None] * len(about)
        for row, vector in zip(present, erased, strict=True):
            cells[row] = vector if is_parquet(out) else f"[{' '.join(vector.astype(str))}]"
        _write(out, pd.DataFrame({"image": about.image.array, "embedding": cells}))
    empty = len(about) - len(present)
    print(
        f"Wrote {out}: {len(present):,} embeddings{f', and {empty:,} left empty' * bool(empty)}. "
        f"Two match at a cosine of {calibrator.threshold_:.6g} or more."
    )


def export(saved: Path, out: Path) -> None:
    from faceparity.calibration import export as writing

    with _running(out, [saved]):
        calibrator = Calibrator.load(saved)
        exported = writing.export(calibrator, out)
        if calibrator.chosen_ in PERSONAL:
            warnings.warn(PERSONAL[calibrator.chosen_], stacklevel=1)
    print(
        f"Wrote {out}. It takes {', '.join(exported.inputs)} and gives "
        f"{', '.join(exported.outputs)}.\nOn {writing.TRIAL_PAIRS:,} made-up pairs, its "
        f"probabilities are within {exported.difference:.1e} of `apply`'s. Unlike `apply`, it "
        "does not notice another model's input."
    )
