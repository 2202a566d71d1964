"""A calibration study that also gives the FairCal reproduction's tables and figures."""

from typing import Any

from faceparity.config.calibration_study import CalibrationStudy, Fit, Run
from faceparity.config.load import defaults
from faceparity.config.protocols import PRESETS
from faceparity.config.registry import METHODS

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
