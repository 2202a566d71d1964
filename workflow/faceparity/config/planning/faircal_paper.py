"""The jobs behind the FairCal reproduction's tables and figures."""

from dataclasses import dataclass
from typing import Any, ClassVar

from faceparity.config.load import defaults
from faceparity.config.planning.calibration import Result, Run
from faceparity.config.planning.graph import File, Step
from faceparity.config.protocols import PRESETS
from faceparity.config.registry import FORMATS, METHODS

PAPER_CLUSTERS = 100
PANELS = ("baseline", "fsn", "oracle", "faircal", "faircal-gmm")
TIMED = ("baseline", "fsn", "faircal", "faircal-gmm")
SWEPT = ("faircal", "faircal-gmm")
SWEPT_MODELS = 2
FIGURES = "faceparity.report.faircal."


@dataclass(frozen=True)
class FairCalPaper:
    name: str
    listed: list[Run]
    runs: list[Run]
    """The listed runs whose data is there."""

    TABLES: ClassVar = [f"table_{number}" for number in range(1, 11)]

    def describe(self, run: Run) -> dict[str, Any]:
        """What the run stands for in the paper, and how its settings depart from the paper's."""
        study, model = run.study, run.models.entry(run.model)
        role = study.stands_for.get(run.model, run.model)
        departures = {
            "the protocol is overridden": run.protocol != PRESETS[run.protocol_name],
            "K is not 100": study.clusters != PAPER_CLUSTERS,
            "the ECE bins differ": study.ece_bins not in (None, FORMATS[run.format].ece_bins),
            "the calibrator is not beta": study.calibrator not in ("beta", "betacal"),
            "a method's settings differ": any(study.method_settings.values()),
            "the attributes differ": run.models.data.entry(run.dataset).attributes is not None,
            "the model's input differs": (model.channels, model.mean, model.std) != (None, 0, 1),
            "the model runs in bfloat16": model.precision != "float32",
        }
        return {
            "paper_model": role,
            "official_sha256": defaults()["models"].get(role, {}).get("sha256"),
            "departures": [departure for departure, applies in departures.items() if applies],
        }

    def sweep(self) -> list[Result]:
        bfw = [run for run in self.listed if run.format == "bfw"] or self.listed
        return [
            self._result(run, method, clusters)
            for run in bfw[:SWEPT_MODELS]
            if run in self.runs
            for method in SWEPT
            if method in run.study.methods
            for clusters in run.study.sweep
        ]

    def tables(self, summary: File) -> File:
        timings = [
            {"dataset": run.dataset, "model": run.model, "step": step, "benchmarks": benchmarks}
            for run in self.runs
            for step, benchmarks in self._timed_jobs(run).items()
        ]
        settings = {"plugin": FIGURES + "tables:build", "timings": timings}
        return self._add("tabulate", self.name, settings, summary=summary)

    def figures(self, summary: File) -> dict[str, File]:
        webface, vggface2 = self._run_for("rfw", "webface"), self._run_for("rfw", "vggface2")
        planned = {
            "figure_1": ("violins", *self._panels(webface)),
            "figure_2": ("group_curves", *self._panels(webface)),
            "figure_3": ("montage", *self._montage(webface, "faircal", fold=1)),
            "figure_4": ("montage", *self._montage(vggface2, "faircal-gmm", fold=5)),
            "figure_5": ("sweep", {}, {"summary": summary}),
        }
        return {
            figure: self._add(
                "plot",
                f"{self.name}-{figure}",
                {"plugin": f"{FIGURES}{module}:draw", "name": figure, "paper": "faircal"}
                | settings,
                **inputs,
            )
            for figure, (module, settings, inputs) in planned.items()
        }

    def _add(self, stage: str, label: str, settings: dict[str, Any], **inputs: Any) -> File:
        return self.runs[0].models.data.graph.add(stage, label, settings, **inputs)["folder"]

    def _result(self, run: Run, method: str, clusters: int | None = None) -> Result:
        return run.result(method, clusters or run.study.clusters, run.models.data.config.seed)

    def _run_for(self, dataset: str, model: str) -> Run:
        """The run that the paper shows, or else the nearest one that the study lists."""
        return max(
            self.listed,
            key=lambda run: (run.format == dataset, self.describe(run)["paper_model"] == model),
        )

    def _subject(self, run: Run) -> dict[str, Any]:
        return {
            "subject": f"{run.dataset}, {run.models.entry(run.model).title or run.model}",
            "synthetic": run.models.data.entry(run.dataset).is_synthetic,
        } | ({} if run in self.runs else {"lacks": f"No data: {run.dataset} is not on disk."})

    def _panels(self, run: Run) -> tuple[dict[str, Any], dict[str, Any]]:
        methods = [method for method in PANELS if method in run.study.methods]
        settings = self._subject(run) | {
            "methods": {m: METHODS[m].title for m in methods},
            "fold": 5,
        }
        if "lacks" in settings:
            return settings, {}
        fitted = [self._result(run, method).calibrated for method in methods]
        inputs = {name: [step[name] for step in fitted] for name in ("predictions", "thresholds")}
        return settings, inputs | {"scores": run.score()["scores"]}

    def _montage(self, run: Run, method: str, fold: int) -> tuple[dict[str, Any], dict[str, Any]]:
        settings, data = self._subject(run) | {"fold": fold}, run.models.data
        if method not in run.study.methods:
            settings.setdefault("lacks", f"The study does not run {METHODS[method].title}.")
        if "lacks" not in settings and not data.has_pictures(run.dataset):
            settings["lacks"] = f"No data: {run.dataset} has no images on disk."
        if "lacks" in settings:
            return settings, {}
        clustered = self._result(run, method).clustered
        if clustered is None:
            return settings | {"lacks": "No data: the model has no embeddings to cluster."}, {}
        return settings, {
            "clusters": clustered["table"],
            "scores": run.score()["scores"],
            "images": data.tables(run.dataset)["images"],
            "pictures": data.pictures(run.dataset),
        }

    def _timed_jobs(self, run: Run) -> dict[str, list[str]]:
        jobs: dict[str, list[Step | None]] = {"scores": [run.score()]}
        if run.models.entry(run.model).kind not in ("precomputed", "scores"):
            embedded = run.models.embeddings(run.dataset, run.model, run.protocol)
            jobs["embeddings"] = [file.step for file in run.models.faces(run.dataset) + embedded]
        for method in set(TIMED) & set(run.study.methods):
            result = self._result(run, method)
            jobs[method] = [result.clustered, result.calibrated, result.evaluated]
        return {name: [str(s.benchmark) for s in jobs[name] if s] for name in sorted(jobs)}
