"""Which runs FairCal's paper can judge. It imports no numerical library, so a plan can ask too."""

from faceparity.config.studies import Run

SOURCE_OF_PROTOCOL = {"reproduction": "ours", "original": "authors"}
MODELS = {"vggface2": "FaceNet (VGGFace2)", "webface": "FaceNet (Webface)", "arcface": "ArcFace"}
RUNS = (("rfw", "vggface2"), ("rfw", "webface"), ("bfw", "webface"), ("bfw", "arcface"))
PAPER_RUNS = {(dataset, model): f"{dataset.upper()}, {MODELS[model]}" for dataset, model in RUNS}
OFFICIAL_PAIRS = {"rfw": 24_000, "bfw": 923_898}
PAIR_COUNT_TOLERANCE = 0.001


def paper_title(run: Run) -> str:
    """The data set and model of the paper's that a run stands for, or "" if there is none."""
    return PAPER_RUNS.get((run.format, run.paper_model), "")


def has_other_pairs(run: Run, pairs: int) -> bool:
    official = OFFICIAL_PAIRS[run.format]
    return abs(pairs - official) > PAIR_COUNT_TOLERANCE * official


def obstacle_to_judging(run: Run, pairs: int | None, weights_sha256: str | None) -> str:
    """The reason, or "" for a run with the real data, official weights and a paper's settings.

    `pairs` is None until the data set has been read.
    """
    if not run.available:
        return "there is no data"
    if run.synthetic:
        return "the data is synthetic"
    if not paper_title(run):
        return "the paper has no such run"
    if pairs is not None and has_other_pairs(run, pairs):
        return f"it has {pairs:,} pairs where the real data set has {OFFICIAL_PAIRS[run.format]:,}"
    if run.kind in ("precomputed", "scores"):
        return "the origin of precomputed values cannot be checked"
    if weights_sha256 != run.official_sha256:
        return "the weights are not the official file"
    if run.protocol not in SOURCE_OF_PROTOCOL:
        return f"neither paper used the {run.protocol} protocol"
    return "; ".join(run.departures)
