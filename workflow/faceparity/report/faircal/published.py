"""The paper's printed values, and when a run may be judged against them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from faceparity.report.results import Run
from faceparity.report.table import BLANK, Cell, Mark, is_missing, number

ASSETS = ["../published/faircal*.csv"]
FOLDER = Path(__file__).parents[1] / "published"
SOURCES = {"authors": "Salvador et al.", "ours": "Don et al."}
"""By the reproduction paper's own headings, which the CSV files' columns keep."""
MODELS = {"vggface2": "FaceNet (VGGFace2)", "webface": "FaceNet (Webface)", "arcface": "ArcFace"}
PAPER_RUNS = {
    (dataset, model): f"{dataset.upper()}, {MODELS[model]}"
    for dataset, models in (("rfw", ("vggface2", "webface")), ("bfw", ("webface", "arcface")))
    for model in models
}
SOURCE_OF_PROTOCOL = {"reproduction": "ours", "original": "authors"}
OFFICIAL_PAIRS = {"rfw": 24_000, "bfw": 923_898}
PAIR_COUNT_TOLERANCE = 0.001
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 0.15, 0.03
FLAGS = {
    "typo": "is a typo",
    "ece-not-ks": "is ECE, printed as KS",
    "repeats-ks": "repeats Table 3's KS",
    "repeats-vggface2": "repeats the VGGFace2 block",
}
SOURCE_NOTES = {
    "authors": "Salvador et al. (2022) is the original FairCal paper, as Don et al. quote it.",
    "ours": "Don et al. (2023) is the paper that reproduced FairCal.",
}
JUDGING_NOTE = (
    "✓ within one printed standard deviation of {source} or, where none is printed, within "
    f"{RELATIVE_TOLERANCE:.0%} or {ABSOLUTE_TOLERANCE} points, whichever is more; ✗ outside."
)


@dataclass(frozen=True)
class Printed:
    value: float
    sd: float
    flag: str
    corrected: float
    corrected_sd: float

    def cell(self, digits: int = 2) -> Cell:
        text = number(self.value, self.sd, digits).text
        values: dict[str, Any] = {"": self.value} | (
            {} if is_missing(self.sd) else {"_sd": self.sd}
        )
        if not self.flag:
            return Cell(text, values)
        if not is_missing(self.corrected):
            fixed = (
                self.corrected_sd
                if self.corrected == self.value and self.flag == "typo"
                else self.corrected
            )
            text += f" [{'± ' * (fixed != self.corrected)}{fixed:.2f}]"
        values |= {"_flag": self.flag, "_corrected": self.corrected}
        if not is_missing(self.corrected_sd):
            values["_corrected_sd"] = self.corrected_sd
        return Cell(text, values, "flagged")

    def judge(self, value: float) -> Mark:
        if self.flag or is_missing(value):
            return ""
        loose = max(RELATIVE_TOLERANCE * self.value, ABSOLUTE_TOLERANCE)
        tolerance = loose if is_missing(self.sd) else self.sd
        return "reproduced" if abs(value - self.value) <= tolerance + 1e-9 else "differs"


@cache
def _printed() -> dict[tuple[Any, ...], Printed]:
    rows = pd.read_csv(FOLDER / "faircal.csv").fillna({"flag": ""}).itertuples(index=False)
    return {tuple(row[:6]): Printed(*row[6:]) for row in rows}


def printed(table: int, run: Run, method: str, metric: str, source: str) -> Printed | None:
    return _printed().get((table, run["format"], run["paper_model"], method, metric, source))


def printed_cell(value: Printed | None, digits: int = 2) -> Cell:
    return value.cell(digits) if value else Cell(BLANK, {"": None})


def printed_pairs(run: Run, source: str) -> int | None:
    """The pairs that the paper had left after preprocessing."""
    counts = pd.read_csv(FOLDER / "faircal_pairs.csv", index_col=[0, 1, 2]).pairs
    return counts.get((run["format"], run.get("paper_model"), source))


def paper_title(run: Run) -> str:
    """The data set and model of the paper's that a run stands for, or "" if there is none."""
    return PAPER_RUNS.get((run["format"], run.get("paper_model", "")), "")


def _has_other_pairs(run: Run) -> bool:
    official = OFFICIAL_PAIRS[run["format"]]
    return run["available"] and abs(run["pairs"] - official) > PAIR_COUNT_TOLERANCE * official


def is_stand_in(run: Run) -> bool:
    """Whether it takes the place of one of the paper's runs, with other data or another model."""
    if not paper_title(run):
        return False
    has_weights = run["available"] and run["weights_sha256"] == run["official_sha256"]
    is_same_model = has_weights or run["model_title"] == MODELS[run["paper_model"]]
    return run["synthetic"] or _has_other_pairs(run) or not is_same_model


def why_not_judged(run: Run, protocol: str) -> str | None:
    """Only the real data sets, with the official weights and a paper's own settings, are judged."""
    if not run["available"]:
        return "there is no data"
    if run["synthetic"]:
        return "the data is synthetic"
    if not paper_title(run):
        return "the paper has no such run"
    if _has_other_pairs(run):
        official = OFFICIAL_PAIRS[run["format"]]
        return f"it has {run['pairs']:,} pairs where the real data set has {official:,}"
    if run["kind"] in ("precomputed", "scores"):
        return "the origin of precomputed values cannot be checked"
    if run["weights_sha256"] != run["official_sha256"]:
        return "the weights are not the official file"
    if protocol not in SOURCE_OF_PROTOCOL:
        return f"neither paper used the {protocol} protocol"
    return "; ".join(run["departures"]) or None
