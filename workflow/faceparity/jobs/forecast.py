"""What a run can say before any work: how long it will take, and what the paper will judge.

The costs are seconds on one AMD EPYC core with AVX2. One with AVX-512 takes about half as long.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from faceparity.config.studies import OFFICIAL_PAIRS, Fit, Run, obstacle_to_judging
from faceparity.files import files_of
from faceparity.jobs.project import Project
from faceparity.jobs.studies import FOLDS, CalibrationStudy
from faceparity.runtime import likely_gpus

TIME = "Estimated time: "
PER_JOB = 2
PER_IMAGE = {"draw": 2e-3, "unpack": 3e-4, "pack": 2e-3, "detect": 0.025, "compare": 1e-3}
PER_IMAGE |= {"probe": 5e-3, "kmeans": 3e-4, "gmm": 2e-3, "cluster_pycave": 1e-2, "calibrate": 2e-3}
STRICT_MIXTURE = 8
"""A factor, as its wider ridge leaves fewer densities to skip."""
DRAWN_DETECTION = 0.2
"""A factor, as drawn images are small."""
DECODING, PER_GFLOP = 6e-4, 1 / 65
GFLOP = {"debface50": 12, "ir50": 12.7, "resnet18": 1, "resnet34": 1.9}
FACENET_GFLOP, DECODER_GFLOP = 2.84, 0.2
"""Of one image's pass. A small or frozen backbone costs less than decoding the image."""
GFLOP_PER_MB, ARCFACE_MB = 0.09, 261
"""A user's network is taken to do as much with each weight as ArcFace's."""
PER_PASS, PER_PASS_AND_CLASS = 1.8e-5, 2.4e-8
"""Of one embedding through the network of a learned method."""
TRAINED_SHARE = 0.8
BYTES_PER_IMAGE = 2048
"""Of its embedding, and much the same of its place in a pack or of its pairs' scores."""
ASSUMED_IMAGES, PAIRS_PER_IMAGE, MOST_DRAWN_PAIRS = 10_000, 30, 625_000
UNITS = (("years", 365 * 86400), ("days", 86400), ("hours", 3600), ("minutes", 60))
Wildcards = dict[str, str]


def estimate(
    project: Project, jobs: Sequence[tuple[str, Wildcards, int]], cores: int | None
) -> str:
    """Takes each job's stage, wildcards and threads. `cores` is None on a cluster."""
    by_work: dict[str, float] = defaultdict(float)
    longest = 0.0
    for stage, names, threads in jobs:
        cost = PER_JOB + _seconds(project, stage, names)
        by_work[names.get("method", stage)] += cost
        longest = max(longest, cost / threads)
    total, device = sum(by_work.values()), project.config.device
    if cores:
        line = f"{_duration(max(total / cores, longest))} with --cores {cores}"
    else:
        line = f"{_duration(total)} on one core, which the cluster divides"
    largest, cost = max(by_work.items(), key=lambda work: work[1])
    is_dominant = cost > max(600, total / 2)
    line += f", most of it in {largest}." if is_dominant else "."
    if device == "cuda" or (device == "auto" and likely_gpus()):
        line += " That is without a GPU, which has never been timed."
    if "download" in by_work:
        line += " Downloads come on top."
    if is_dominant and largest == "agenda":
        line += ' To leave it out, set the study\'s `methods`. Its cells then read "not run".'
    return TIME + line


def _duration(seconds: float) -> str:
    """To two figures at most, since it is a guess."""
    for unit, length in UNITS:
        if seconds >= 1.5 * length:
            return f"roughly {float(f'{seconds / length:.2g}'):,.0f} {unit}"
    return "a minute or less"


def _seconds(project: Project, stage: str, names: Wildcards) -> float:
    if stage == "train":
        return _training(project, names["training"])
    study = project.study(names["study"]) if "study" in names else None
    if isinstance(study, CalibrationStudy):
        if stage == "learn":
            run = study.run(names["dataset"], names["model"], names["protocol"])
            return _learning(project, run, study.fit(run, names))
    elif study and stage == "decode":
        decoders, blocks = study.settings.decoders, len(study.settings.attributes) + 2
        per_image = _learning_from_image(DECODER_GFLOP * (decoders.width / 256) ** 2)
        return blocks * decoders.steps * decoders.batch_size * per_image
    per_image = PER_IMAGE.get(names["algorithm"] if stage == "cluster" else stage, 0)
    if stage == "embed":
        per_image = DECODING + PER_GFLOP * _gflop(project, names["model"])
    elif stage == "detect" and project.data.entry(names["dataset"]).drawn:
        per_image *= DRAWN_DETECTION
    elif stage == "cluster" and (names["algorithm"], names["protocol"]) == ("gmm", "strict"):
        per_image *= STRICT_MIXTURE
    if not per_image:
        return 0
    datasets = study.datasets if study and "dataset" not in names else [names["dataset"]]
    images = sum(_images(project, dataset, names.get("model")) for dataset in datasets)
    return per_image * images / (project.data.shards(names["dataset"]) if "shard" in names else 1)


def _learning_from_image(gflop: float) -> float:
    """A pass forwards and two backwards."""
    return DECODING + 3 * PER_GFLOP * gflop


def _training(project: Project, name: str) -> float:
    training = project.config.training(name)
    images = sum(_images(project, dataset) for dataset in project.models.training_sets(name))
    seen = training.steps * training.batch_size if training.steps else training.epochs * images
    if training.takes_embeddings:
        return seen * PER_PASS
    return seen * _learning_from_image(GFLOP.get(training.backbone, 0))


def _learning(project: Project, run: Run, fit: Fit) -> float:
    schedule, images = fit.fitting.settings, _images(project, run.dataset, run.model)
    if "episodes" not in schedule:  # FTC, which trains on pairs
        pairs = min(PAIRS_PER_IMAGE * images, OFFICIAL_PAIRS.get(run.format, MOST_DRAWN_PAIRS))
        return (FOLDS - 1) * schedule.get("epochs", 1) * pairs * PER_PASS
    passes = schedule["identity_epochs"] + schedule["episodes"] * schedule["episode_epochs"]
    classes = images * (FOLDS - 1) / FOLDS
    if fit.fitting.protocol.get("agenda_bfw_identity") != "image":
        classes /= project.data.format(run.dataset).images_per_person
    return (FOLDS - 1) * passes * TRAINED_SHARE * images * (PER_PASS + PER_PASS_AND_CLASS * classes)


def _gflop(project: Project, name: str) -> float:
    model = project.config.model(name)
    if model.training:
        return GFLOP.get(project.config.training(model.training).backbone, 0)
    if model.kind == "facenet":
        return FACENET_GFLOP
    file = project.models.own_file(name, "")
    return GFLOP_PER_MB * (_size([file, *files_of(file)]) / 1e6 if file else ARCFACE_MB)


def _images(project: Project, dataset: str, model: str | None = None) -> float:
    """From the number or size of its files, since nothing has read it yet."""
    data = project.data
    entry, form = data.entry(dataset), data.format(dataset)
    if entry.drawn:
        return entry.drawn.people * entry.drawn.images
    if model and project.config.model(model).embeddings:
        return _size([project.models.own_file(model, dataset)]) / BYTES_PER_IMAGE
    if form.packed or entry.format == "scores":
        found = [data.root(dataset) / file for file in data.found_tables(dataset)]
        size = _size([*data.named_files(dataset).values(), *found])
        return size / BYTES_PER_IMAGE or ASSUMED_IMAGES
    listed = len(data.listing(dataset).images)
    return min(filter(None, [listed, form.images]), default=ASSUMED_IMAGES)


def _size(files: Sequence[Path | None]) -> int:
    return sum(file.stat().st_size for file in files if file and file.exists())


def judging(project: Project, name: str, pairs: Mapping[str, int]) -> Iterator[str]:
    """Which runs of a study FairCal's paper will judge. `pairs` is by data set, if read."""
    study = project.study(name)
    if not (isinstance(study, CalibrationStudy) and study.settings.kind == "faircal"):
        return
    by_ending: dict[str, list[str]] = {}
    for run in study.plan.available_runs:
        count, weights = pairs.get(run.dataset), None
        if run.kind not in ("precomputed", "scores"):
            key = project.models.weights_key(run.model)
            weights = key[0] if isinstance(key, list) else key
        ending = "will be judged against the paper"
        if obstacle := obstacle_to_judging(run, count, weights):
            ending = f"will not be judged against the paper, since {obstacle}"
        elif count is None:
            ending += f", if the data has the real set's {OFFICIAL_PAIRS[run.format]:,} pairs"
        by_ending.setdefault(ending, []).append("/".join(run.key))
    for ending, runs in by_ending.items():
        yield f"{name}: {', '.join(runs)} {ending}."
