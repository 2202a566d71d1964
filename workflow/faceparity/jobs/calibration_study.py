"""A study that compares calibration methods: its runs, and the fits of each."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from faceparity.config.load import defaults
from faceparity.config.registry import METHODS, PRESETS, Protocol, method_entry, method_options
from faceparity.config.schema import Study
from faceparity.errors import FaceparityError
from faceparity.jobs.datasets import NoData, find_file
from faceparity.jobs.models import Embeddings, Models

# A study that compares calibration methods: its runs, and the fits of each.

FAIRCALS = ("faircal", "faircal-gmm")
SWEPT_MODELS = 2
USUAL_FMR_LIMIT = 0.001


class Run(NamedTuple):
    """The wildcards of one model on one data set, under one protocol."""

    study: str
    dataset: str
    model: str
    protocol: str


@dataclass(frozen=True)
class Fit:
    """One method on one run."""

    run: Run
    method: str
    clusters: int | str
    seed: int
    library: str = ""
    """The paper's library that stands in for a default: `betacal` or `pycave`."""


class CalibrationStudy:
    def __init__(self, name: str, settings: Study, models: Models, *, has_conda: bool) -> None:
        self.name, self.settings, self.models, self.data = name, settings, models, models.data
        self.seed, self.has_conda = models.config.seed, has_conda
        for dataset in settings.runs:
            if self.data.format(dataset).has_templates:
                raise FaceparityError(
                    f"{dataset} compares templates, which only a `debface` study can do."
                )
        self.datasets = [dataset for dataset in settings.runs if self.data.is_available(dataset)]
        self.skipped = [self.data.absence(d) for d in settings.runs if d not in self.datasets]
        self.listed = [
            Run(name, dataset, model, settings.protocol[0])
            for dataset, names in settings.runs.items()
            for model in names
        ]
        self.runs = [run for run in self.listed if run.dataset in self.datasets]
        if not self.runs:
            raise NoData(" ".join(self.skipped) or "Its `runs` names no model.")
        self.fits = list(dict.fromkeys(self._fits()))
        self.about = self._about()

    def _fits(self) -> list[Fit]:
        """Every method under every protocol; under the first, the seeds, sweep and libraries."""
        study, fits = self.settings, []
        for run in self.runs:
            for protocol in study.protocol:
                fits += [self.fit(run._replace(protocol=protocol), m) for m in study.methods]
            seeded = [m for m in study.methods if method_entry(m).clustering or m == "cohortcal"]
            for seed in range(self.seed + 1, self.seed + study.seeds):
                fits += [replace(self.fit(run, method), seed=seed) for method in seeded]
        if study.kind != "faircal":
            return fits
        bfw = [run for run in self.listed if self.data.entry(run.dataset).format == "bfw"]
        faircals = [self.fit(run, m) for run in self.runs for m in FAIRCALS if m in study.methods]
        for fit in faircals:
            if fit.run in (bfw or self.listed)[:SWEPT_MODELS]:
                fits += [replace(fit, clusters=clusters) for clusters in study.sweep]
        for fit in faircals:
            if "betacal" in study.libraries and study.calibrator == "beta":
                fits.append(replace(fit, library="betacal"))
            is_possible = self.has_conda and self.algorithm(fit) and study.clustering == "builtin"
            if "pycave" in study.libraries and is_possible:
                fits.append(replace(fit, library="pycave"))
        return fits

    def fit(self, run: Run, method: str) -> Fit:
        """With the study's own K and seed."""
        return Fit(run, method, self.settings.clusters, self.seed)

    def protocol(self, run: Run) -> Protocol:
        return self.settings.settings_of(run.protocol)

    def embeddings_of(self, run: Run) -> list[Embeddings]:
        """Empty for a model that only has scores."""
        model = self.models.entry(run.model)
        if model.kind == "scores" and not model.embeddings:
            return []
        return [self.models.embeddings(run.dataset, run.model, self.protocol(run))]

    @property
    def embeddings(self) -> list[Embeddings]:
        runs = dict.fromkeys(fit.run for fit in self.fits)
        return [embeddings for run in runs for embeddings in self.embeddings_of(run)]

    def has_given_clusters(self, fit: Fit) -> bool:
        is_kmeans = method_entry(fit.method).clustering == "kmeans"
        return is_kmeans and self.data.entry(fit.run.dataset).clusters is not None

    def algorithm(self, fit: Fit) -> str | None:
        """How the images are clustered for this fit, if they are."""
        if self.has_given_clusters(fit) or not self.embeddings_of(fit.run):
            return None
        return method_entry(fit.method).clustering

    def uses_pycave(self, fit: Fit) -> bool:
        return bool(self.algorithm(fit)) and "pycave" in (fit.library, self.settings.clustering)

    def calibrator(self, fit: Fit) -> str:
        return "betacal" if fit.library == "betacal" else self.settings.calibrator

    def wildcards(self, fit: Fit) -> dict[str, str]:
        """`variant` spells only what the fit depends on, such as `k100-seed0-beta`."""
        entry, is_clustered = method_entry(fit.method), self.algorithm(fit) is not None
        parts = [f"k{fit.clusters}"] if is_clustered else []
        parts += [f"seed{fit.seed}"] if is_clustered or entry.learned or entry.seeded else []
        parts += [self.calibrator(fit), *(["pycave"] if self.uses_pycave(fit) else [])]
        method = fit.method.replace(":", ".")
        return fit.run._asdict() | {"method": method, "variant": "-".join(parts)}

    def scoring(self, run: Run) -> dict[str, Any]:
        model, dataset = self.models.entry(run.model), self.data.entry(run.dataset)
        protocol = self.protocol(run)
        selection: dict[str, Any] = {"max_lost_share": self.models.config.max_lost_share}
        if protocol.drop_unusual_sizes and model.kind == "facenet" and not dataset.drawn:
            selection["usual_size"] = self.data.format(run.dataset).usual_size
        if dataset.format == "rfw":
            selection |= protocol.pick("drop_rfw_identities", "rfw_folds")
        is_given = model.kind == "scores"
        column = model.column if is_given else None
        return {"selection": selection, "column": column, "distance": is_given and model.distance}

    def clustering(self, run: Run, algorithm: str, clusters: str, seed: int) -> dict[str, Any]:
        ridge = ["gmm_regularisation"] if algorithm == "gmm" else []
        count = clusters if clusters == "auto" else int(clusters)
        chosen = self.protocol(run).pick("normalise_embeddings", *ridge)
        return {"algorithm": algorithm, "clusters": count, "seed": seed} | chosen

    def fitting(self, fit: Fit) -> dict[str, Any]:
        protocol = self.protocol(fit.run)
        if self.data.entry(fit.run.dataset).format != "bfw":
            protocol = protocol.model_copy(update={"agenda_bfw_identity": "person"})
        own = self.settings.method_settings.get(fit.method, {})
        return {
            "method": fit.method,
            "calibrator": self.calibrator(fit),
            "options": method_options(fit.method, protocol, own, fit.seed),
            "given_clusters": self.has_given_clusters(fit),
        }

    def conventions(self, run: Run) -> dict[str, Any]:
        bins = self.settings.ece_bins or self.data.format(run.dataset).ece_bins
        return self.protocol(run).conventions() | {"ece_bins": bins}

    def measuring(self) -> dict[str, Any]:
        own = self.settings.model_dump(include={"compare_with", "threshold", "fmr"})
        return own | {"seed": self.seed}

    @property
    def saved_calibrator(self) -> Path | None:
        file = self.settings.saved_calibrator
        return find_file(file, f"studies.{self.name}.saved_calibrator") if file else None

    def asking(self) -> dict[str, Any]:
        limit = self.settings.limits.get("max_fmr", USUAL_FMR_LIMIT)
        return {"fmr_limit": limit, "gallery": self.settings.gallery, "seed": self.seed}

    def chosen_face(self, run: Run) -> dict[str, Any] | None:
        """Which of the detected faces this run embeds, if it detects any."""
        for embeddings in self.embeddings_of(run):
            if embeddings.stage == "embed" and self.data.needs_detection(run.dataset):
                face = self.models.embedder(embeddings)["options"]["face"]
                return {"face": face, "aligned": self.models.entry(run.model).kind != "facenet"}
        return None

    def runs_on(self, dataset: str) -> list[Run]:
        return [run for run in self.runs if run.dataset == dataset]

    @property
    def compared(self) -> list[str]:
        """The data sets with several models."""
        return [dataset for dataset in self.datasets if len(self.runs_on(dataset)) > 1]

    def describe(self, fit: Fit) -> dict[str, Any]:
        run = fit.run
        about = {"dataset": run.dataset, "model": run.model, "method": fit.method}
        main = self.fit(run._replace(protocol=self.settings.protocol[0]), fit.method)
        settings = {"clusters": fit.clusters, "seed": fit.seed, "library": fit.library}
        return about | settings | {"protocol": run.protocol, "main": fit == main}

    def _about(self) -> dict[str, Any]:
        """What the report says of the study and its runs."""
        study = self.settings
        unasked = [method.title for name, method in METHODS.items() if name not in study.methods]
        lacks_pycave = "pycave" in study.libraries and study.clustering == "builtin"
        shown = {"clusters", "threshold", "fmr", "gallery", "standard", "enforce"}
        return study.model_dump(include=shown) | {
            "name": self.name,
            "limits": study.limits,
            "protocols": {name: study.settings_of(name).model_dump() for name in study.protocol},
            "seed": self.seed,
            "unasked": unasked if study.all_methods else [],
            "lacks_pycave": study.kind == "faircal" and lacks_pycave and not self.has_conda,
            "methods": {method: method_entry(method).title for method in study.methods},
            "runs": [self._describe_run(run) for run in self.listed],
        }

    def _describe_run(self, run: Run) -> dict[str, Any]:
        model, dataset = self.models.entry(run.model), self.data.entry(run.dataset)
        return {
            "dataset": run.dataset,
            "model": run.model,
            "model_title": model.title or run.model,
            "kind": model.kind,
            "format": dataset.format,
            "synthetic": dataset.is_synthetic,
            "available": run in self.runs,
        }


# A calibration study that also gives the FairCal reproduction's tables and figures.

PAPER_CLUSTERS = 100
PANELS = ("baseline", "fsn", "oracle", "faircal", "faircal-gmm")
TIMED = ("baseline", "fsn", "faircal", "faircal-gmm")
FIGURES = {
    "figure_1": ("violins", "webface", PANELS, 5),
    "figure_2": ("group_curves", "webface", PANELS, 5),
    "figure_3": ("montage", "webface", ("faircal",), 1),
    "figure_4": ("montage", "vggface2", ("faircal-gmm",), 5),
}
"""Each one's kind, and the model on RFW, the methods and the fold that the paper shows."""


class FairCalStudy(CalibrationStudy):
    def _role(self, run: Run) -> str:
        return self.settings.stands_for.get(run.model, run.model)

    def _describe_run(self, run: Run) -> dict[str, Any]:
        """With what it stands for in the paper, and how its settings depart from the paper's."""
        study, model = self.settings, self.models.entry(run.model)
        usual_bins = self.data.format(run.dataset).ece_bins
        departures = {
            "the protocol is overridden": self.protocol(run) != PRESETS[run.protocol],
            "K is not 100": study.clusters != PAPER_CLUSTERS,
            "the ECE bins differ": study.ece_bins not in (None, usual_bins),
            "the calibrator is not beta": study.calibrator not in ("beta", "betacal"),
            "a method's settings differ": any(study.method_settings.values()),
            "the attributes differ": self.data.entry(run.dataset).attributes is not None,
            "the model's input differs": (model.channels, model.mean, model.std) != (None, 0, 1),
            "the model runs in bfloat16": model.precision != "float32",
        }
        return super()._describe_run(run) | {
            "paper_model": self._role(run),
            "official_sha256": defaults()["models"].get(self._role(run), {}).get("sha256"),
            "departures": [departure for departure, applies in departures.items() if applies],
        }

    def timed_fits(self, run: Run) -> list[Fit]:
        return [self.fit(run, method) for method in TIMED if method in self.settings.methods]

    def figure(self, name: str) -> tuple[dict[str, Any], Run, list[Fit]]:
        """Its settings, and the listed run nearest the paper's with the fits that it shows."""
        settings: dict[str, Any] = {"paper": "faircal", "figure": name}
        if name not in FIGURES:
            return settings | {"kind": "sweep"}, self.runs[0], []
        kind, role, methods, fold = FIGURES[name]
        run = max(
            self.listed,
            key=lambda r: (self.data.entry(r.dataset).format == "rfw", self._role(r) == role),
        )
        fits = [self.fit(run, method) for method in methods if method in self.settings.methods]
        lacks = ""
        if run not in self.runs:
            lacks = f"No data: {run.dataset} is not on disk."
        elif kind == "montage" and not fits:
            lacks = f"The study does not run {METHODS[methods[0]].title}."
        elif kind == "montage" and not self.data.origin(run.dataset):
            lacks = f"No data: {run.dataset} has no images on disk."
        elif kind == "montage" and not self.algorithm(fits[0]):
            lacks = "No data: the model has no embeddings to cluster."
        settings |= {
            "kind": kind,
            "lacks": lacks,
            "subject": f"{run.dataset}, {self.models.entry(run.model).title or run.model}",
            "synthetic": self.data.entry(run.dataset).is_synthetic,
            "fold": fold,
            "names": [METHODS[fit.method].title for fit in fits],
            "fingerprints": {"fits": [self.wildcards(fit) for fit in fits if not lacks]},
        }
        return settings, run, fits
