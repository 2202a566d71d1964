"""What a run can say before any work: how long it will take, and what the paper will judge.

The costs are seconds on one core of the machine in docs/performance.md.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from faceparity.config.schema import Study
from faceparity.config.studies import Fit, Run
from faceparity.errors import FaceparityError
from faceparity.files import files_of
from faceparity.jobs.project import AnyStudy, Project
from faceparity.jobs.studies import FOLDS, CalibrationStudy
from faceparity.report.judging import OFFICIAL_PAIRS, obstacle_to_judging
from faceparity.runtime import likely_gpus

TIME = "Estimated time: "
START = {"report": 10, "compare": 3, "probe": 3, "calibrate": 2, "export_onnx": 5}
START |= dict.fromkeys(["detect", "embed", "project", "pack", "train", "learn", "decode"], 3)
"""What a job takes whatever its size, where that is over a second."""
PER_IMAGE = {"draw": 2e-3, "unpack": 3e-4, "pack": 2e-3, "detect": 0.025, "compare": 1e-3}
PER_IMAGE |= {"probe": 5e-3, "kmeans": 3e-4, "gmm": 2.5e-3, "cluster_pycave": 1e-2}
DRAWN_DETECTION, STRICT_MIXTURE = 0.2, 7
"""Factors: drawn images are small, and a wider ridge lets the mixture skip less."""
PER_PAIR = {"read_dataset": 4e-6, "score": 2e-6, "write_pairs": 3e-6, "calibrate": 3e-6}
"""In `calibrate`, for each fit."""
DECODING, PER_GFLOP = 6e-4, 1 / 65
GFLOP = {"facenet": 2.84, "debface50": 12, "ir50": 12.7, "resnet18": 1, "resnet34": 1.9}
GFLOP |= {"decoder": 0.2}
"""Of one image's pass. A small or frozen backbone costs less than decoding the image."""
GFLOP_PER_MB, ARCFACE_MB = 0.09, 261
"""A user's network is taken to do as much with each weight as ArcFace's."""
PER_PASS, PER_PASS_AND_CLASS = 1.8e-5, 2.4e-8
"""Of one embedding through the network of a learned method."""
TRAINED_SHARE = 0.8
BYTES = {"pair": 50, "embedding": 2048, "packed image": 3000}
ASSUMED_IMAGES, PAIRS_PER_IMAGE, MOST_DRAWN_PAIRS = 10_000, 30, 625_000
UNITS = (("years", 365 * 86400), ("days", 86400), ("hours", 3600), ("minutes", 60))


@dataclass(frozen=True)
class PlannedJob:
    stage: str
    names: Mapping[str, str]
    """Its wildcards."""
    threads: int


def duration(seconds: float) -> str:
    """To two figures at most, since it is a guess."""
    for unit, length in UNITS:
        if seconds >= 1.5 * length:
            return f"roughly {float(f'{seconds / length:.2g}'):,.0f} {unit}"
    return "a minute or less"


class Forecast:
    def __init__(self, project: Project) -> None:
        self.project, self.data, self.config = project, project.data, project.config
        self.images, self.pairs = cache(self._images), cache(self._pairs)

    def time(self, jobs: Sequence[PlannedJob], cores: int | None) -> str:
        """`cores` is None on a cluster."""
        costs = [START.get(job.stage, 1) + self._seconds(job) for job in jobs]
        by_work: dict[str, float] = defaultdict(float)
        for job, cost in zip(jobs, costs, strict=True):
            by_work[job.names.get("method", job.stage)] += cost
        if cores:
            longest = max(cost / job.threads for job, cost in zip(jobs, costs, strict=True))
            line = f"{duration(max(sum(costs) / cores, longest))} with --cores {cores}"
        else:
            line = f"{duration(sum(costs))} on one core, which the cluster divides"
        largest, cost = max(by_work.items(), key=lambda work: work[1])
        is_dominant = cost > max(600, sum(costs) / 2)
        line += f", most of it in {largest}." if is_dominant else "."
        if self.config.device == "cuda" or (self.config.device == "auto" and likely_gpus()):
            line += " That is without a GPU, which has never been timed."
        if any(job.stage == "download" for job in jobs):
            line += " Downloads come on top."
        if is_dominant and largest == "agenda":
            line += ' To leave it out, set the study\'s `methods`. Its cells then read "not run".'
        return TIME + line

    def _seconds(self, job: PlannedJob) -> float:
        stage, names = job.stage, job.names
        if stage == "train":
            return self._training(names["training"])
        study = self.project.study(names["study"]) if "study" in names else None
        if stage == "decode":
            return self._decoding(study)
        if "dataset" not in names:
            return PER_IMAGE.get(stage, 0) * sum(map(self.images, study.datasets if study else []))
        dataset = names["dataset"]
        images = self.images(dataset) / (self.data.shards(dataset) if "shard" in names else 1)
        per_image, per_pair = PER_IMAGE.get(stage, 0), PER_PAIR.get(stage, 0)
        if stage == "detect" and self.data.entry(dataset).drawn:
            per_image *= DRAWN_DETECTION
        elif stage == "embed":
            per_image = DECODING + PER_GFLOP * self._gflop(names["model"])
        elif isinstance(study, CalibrationStudy):
            run = study.run(dataset, names["model"], names["protocol"])
            if stage == "learn":
                return self._learning(run, study.fit(run, dict(names)))
            if stage == "calibrate":
                per_pair *= len(run.fits)
            elif stage == "cluster" and (how := study.fit(run, dict(names)).clustering):
                is_strict = how.algorithm == "gmm" and how.gmm_regularisation > 1e-6
                per_image = PER_IMAGE[how.algorithm] * (STRICT_MIXTURE if is_strict else 1)
        return per_image * images + per_pair * self.pairs(dataset)

    def _training(self, name: str) -> float:
        """A step is a pass forwards and two backwards."""
        training = self.config.training(name)
        images = sum(map(self.images, self.project.models.training_sets(name)))
        seen = training.steps * training.batch_size if training.steps else training.epochs * images
        if training.takes_embeddings:
            return PER_PASS * seen
        return seen * (DECODING + 3 * PER_GFLOP * GFLOP.get(training.backbone, 0))

    def _decoding(self, study: AnyStudy | None) -> float:
        assert study and not isinstance(study, CalibrationStudy)
        decoders, blocks = study.settings.decoders, len(study.settings.attributes) + 2
        gflop = GFLOP["decoder"] * (decoders.width / 256) ** 2
        return blocks * decoders.steps * decoders.batch_size * (DECODING + 3 * PER_GFLOP * gflop)

    def _learning(self, run: Run, fit: Fit) -> float:
        schedule, share = fit.fitting.settings, (FOLDS - 1) / FOLDS
        if "episodes" not in schedule:  # FTC, which trains on pairs
            return FOLDS * schedule.get("epochs", 1) * share * self.pairs(run.dataset) * PER_PASS
        passes = schedule["identity_epochs"] + schedule["episodes"] * schedule["episode_epochs"]
        classes = images = share * self.images(run.dataset)
        if fit.fitting.protocol.get("agenda_bfw_identity") != "image":
            classes /= self.data.format(run.dataset).images_per_person
        return FOLDS * passes * TRAINED_SHARE * images * (PER_PASS + PER_PASS_AND_CLASS * classes)

    def _gflop(self, name: str) -> float:
        model = self.config.model(name)
        if model.training:
            return GFLOP.get(self.config.training(model.training).backbone, 0)
        if model.kind == "facenet":
            return GFLOP["facenet"]
        file = self.project.models.own_file(name, "")
        return GFLOP_PER_MB * (_size(file, *files_of(file)) / 1e6 if file else ARCFACE_MB)

    def _images(self, name: str) -> float:
        """From the number or size of its files, since nothing has read it yet."""
        entry, form = self.data.entry(name), self.data.format(name)
        if entry.drawn:
            return entry.drawn.people * entry.drawn.images
        studies = [study for study in self.config.studies.values() if isinstance(study, Study)]
        for model in (model for study in studies for model in study.runs.get(name, [])):
            if model in self.config.models and self.config.models[model].embeddings:
                with suppress(FaceparityError):  # another study's mistake
                    file = self.project.models.own_file(model, name)
                    return _size(*filter(None, [file])) / BYTES["embedding"]
        if entry.format == "scores":
            return 0
        if form.packed:
            return self._table_bytes(name) / BYTES["packed image"] or ASSUMED_IMAGES
        listed = len(self.data.listing(name).images)
        return min(filter(None, [listed, form.images]), default=ASSUMED_IMAGES)

    def _pairs(self, name: str) -> float:
        form = self.data.format(name)
        if form.packed:
            return 0
        if listed := self._table_bytes(name) / BYTES["pair"]:
            return min(listed, OFFICIAL_PAIRS.get(self.data.entry(name).format, listed))
        return min(PAIRS_PER_IMAGE * self.images(name), MOST_DRAWN_PAIRS)

    def _table_bytes(self, name: str) -> int:
        named = [file for key, file in self.data.named_files(name).items() if key != "images"]
        found = [self.data.root(name) / file for file in self.data.found_tables(name)]
        return _size(*(file for file in named + found if file.stem not in ("images", "people")))

    def judging(self, name: str, pairs: Mapping[str, int] | None = None) -> Iterator[str]:
        """Which runs of a study FairCal's paper will judge. `pairs` is by data set, if read."""
        study = self.project.study(name)
        if not (isinstance(study, CalibrationStudy) and study.settings.kind == "faircal"):
            return
        by_ending: dict[str, list[str]] = {}
        for run in study.plan.available_runs:
            count, weights = (pairs or {}).get(run.dataset), None
            if run.kind not in ("precomputed", "scores"):
                key = self.project.models.weights_key(run.model)
                weights = key[0] if isinstance(key, list) else key
            ending = "will be judged against the paper"
            if obstacle := obstacle_to_judging(run, count, weights):
                ending = f"will not be judged against the paper, since {obstacle}"
            elif count is None:
                ending += f", if the data has the real set's {OFFICIAL_PAIRS[run.format]:,} pairs"
            by_ending.setdefault(ending, []).append("/".join(run.key))
        for ending, runs in by_ending.items():
            yield f"{name}: {', '.join(runs)} {ending}."


def _size(*files: Path) -> int:
    return sum(file.stat().st_size for file in files if file.exists())
