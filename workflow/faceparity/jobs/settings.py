"""Each stage's settings, from a job's wildcards: what decides its numbers, and nothing else.

A method has its stage's name, and a stage without one has no settings. Two keys are not passed on
to the stage: `fingerprints` stand for its data, and `modules` for code that it loads by name.
"""

from collections.abc import Mapping
from typing import Any

from faceparity.config.load import PYCAVE_ENVIRONMENT, PYCAVE_SCRIPT
from faceparity.config.registry import is_plugin
from faceparity.errors import FaceparityError
from faceparity.jobs.calibration_study import CalibrationStudy, FairCalStudy, Fit, Run
from faceparity.jobs.debface_study import DebFaceStudy
from faceparity.jobs.models import IMPORTED, Embeddings, Labels
from faceparity.jobs.project import Project

Json = dict[str, Any]


class StageSettings:
    def __init__(self, project: Project) -> None:
        self._project, self._config = project, project.config
        self._data, self._models = project.data, project.models
        self._fits: dict[tuple[str, ...], Fit] = {}

    def of(self, stage: str, wildcards: Mapping[str, Any]) -> Json:
        return getattr(self, stage)(**wildcards) if hasattr(self, stage) else {}

    def download(self, source: str, file: str) -> Json:
        download = self._project.downloads()[source, file]
        address = None if download["sha256"] else download["addresses"]
        return {"sha256": download["sha256"], "fingerprints": {"address": address}}

    def unpack(self, dataset: str) -> Json:
        archives = self._data.archives(dataset)
        files = self._data.generated_from(dataset)
        return {"archives": list(archives), "fingerprints": {"archives": files}}

    def draw(self, dataset: str) -> Json:
        return self._data.drawing(dataset)

    def read_dataset(self, dataset: str) -> Json:
        return {
            "format": self._data.entry(dataset).format,
            "options": self._data.reader_options(dataset),
            "fingerprints": {"tables": self._data.tables_key(dataset)},
        }

    def list_pictures(self, dataset: str) -> Json:
        form, listing = self._data.format(dataset), self._data.image_listing(dataset)
        may_have_strays = self._data.origin(dataset) == "root" and not form.from_names
        return {
            "format": self._data.entry(dataset).format,
            "has_generated_tables": self._data.has_generated_tables(dataset),
            "listing": listing if may_have_strays else None,
            "fingerprints": {"images": self._data.images_key(dataset)},
        }

    def detect(self, dataset: str, shard: str) -> Json:
        shards = {"shard": int(shard), "shards": self._data.shards(dataset)}
        return shards | {"fingerprints": {"images": self._data.images_key(dataset)}}

    take_faces = detect

    def pack(self, dataset: str, shard: str) -> Json:
        images, shards = self._data.images_key(dataset), self._data.shards(dataset)
        return {"fingerprints": {"images": images, "number of shards": shards}}

    def embed(self, dataset: str, model: str, crop: str, shard: str = "0") -> Json:
        embeddings = Embeddings(dataset, model, crop)
        settings = self._models.job_settings(embeddings)
        settings["fingerprints"]["number of shards"] = self._models.shards(embeddings)
        return settings

    project = embed

    def import_embeddings(self, dataset: str, model: str) -> Json:
        return self.embed(dataset, model, IMPORTED)

    def label(self, dataset: str, attributes: str) -> Json:
        labels = Labels(dataset, attributes)
        return {
            "attributes": list(labels.labellers),
            "model_labelled": [name for name, model in labels.labellers.items() if model],
            "fingerprints": {"labels": self._models.labels_key(labels)},
        }

    def train(self, training: str) -> Json:
        return self._models.training_settings(training)

    def _calibration(self, study: str) -> CalibrationStudy:
        found = self._project.study(study)
        assert isinstance(found, CalibrationStudy)
        return found

    def fit_of(self, wildcards: Mapping[str, str]) -> Fit:
        key = tuple(wildcards[name] for name in (*Run._fields, "method", "variant"))
        if key not in self._fits:
            study = self._calibration(key[0])
            self._fits |= {tuple(study.wildcards(fit).values()): fit for fit in study.fits}
        if key not in self._fits:
            raise FaceparityError(f"The config asks for no {'/'.join(key)}.")
        return self._fits[key]

    def score(self, **wildcards: str) -> Json:
        study, run = self._calibration(wildcards["study"]), Run(**wildcards)
        keys = [self._models.key(embeddings) for embeddings in study.embeddings_of(run)]
        return study.scoring(run) | {"fingerprints": {"embeddings": keys}}

    def cluster(self, algorithm: str, clusters: str, seed: str, **run: str) -> Json:
        study = self._calibration(run["study"])
        return study.clustering(Run(**run), algorithm, clusters, int(seed))

    def prepare_pycave(self, clusters: str, **run: str) -> Json:
        protocol = self._calibration(run["study"]).protocol(Run(**run))
        return {"clusters": int(clusters)} | protocol.pick("normalise_embeddings")

    def cluster_pycave(self, **wildcards: str) -> Json:
        script = [self._data.content_of(file) for file in (PYCAVE_SCRIPT, PYCAVE_ENVIRONMENT)]
        return self.cluster(**wildcards) | {"fingerprints": {"script": script}}

    def calibrate(self, **wildcards: str) -> Json:
        return self._calibration(wildcards["study"]).fitting(self.fit_of(wildcards))

    def learn(self, **wildcards: str) -> Json:
        run = {name: wildcards[name] for name in Run._fields}
        scores = [self.score(**run), self.read_dataset(run["dataset"])]
        return self.calibrate(**wildcards) | {"fingerprints": {"scores": scores}}

    def evaluate(self, method: str, variant: str, **run: str) -> Json:
        return self._calibration(run["study"]).conventions(Run(**run))

    def measure(self, **run: str) -> Json:
        study = self._calibration(run["study"])
        methods = study.settings.methods
        variants = [study.wildcards(study.fit(Run(**run), m))["variant"] for m in methods]
        calibrator = study.saved_calibrator and self._data.content_of(study.saved_calibrator)
        fingerprints = {"fits": variants, "calibrator": calibrator}
        return study.measuring() | {"methods": methods, "fingerprints": fingerprints}

    def answer_questions(self, **run: str) -> Json:
        study = self._calibration(run["study"])
        return {"asked": study.asking(), "chosen_face": study.chosen_face(Run(**run))}

    def compare_models(self, study: str, dataset: str) -> Json:
        found = self._calibration(study)
        models = [run.model for run in found.runs_on(dataset)]
        own = {"models": models, "fmr": found.settings.fmr, "seed": found.seed}
        return own | {"fingerprints": {"protocol": found.settings.protocol[0]}}

    def summarise(self, study: str) -> Json:
        found = self._calibration(study)
        variants = [found.wildcards(fit)["variant"] for fit in found.fits]
        fits = [found.describe(fit) for fit in found.fits]
        own = {"about": found.about, "fits": fits, "compared": found.compared}
        return own | {"fingerprints": {"fits": variants}}

    def _debface(self, study: str) -> DebFaceStudy:
        found = self._project.study(study)
        assert isinstance(found, DebFaceStudy)
        return found

    def assemble(self, study: str, part: str) -> Json:
        found = self._debface(study)
        return found.settings.model_dump(include={"attributes", "people_limit"}) | {
            "datasets": found.parts[part].datasets,
            "seed": self._config.seed,
            "trained_on": found.trained_on,
            "split": found.split,
            "fingerprints": {"labels": found.parts[part].labels},
        }

    def fit_erasure(self, study: str) -> Json:
        found = self._debface(study)
        part = found.parts["erasure"]
        tested = {name: other.datasets for name, other in found.parts.items()}
        fingerprints = found.analysis("erasure")["fingerprints"]
        return {
            "datasets": part.datasets,
            "attributes": found.settings.attributes,
            "seed": self._config.seed,
            "fingerprints": fingerprints | {"labels": part.labels, "tested": tested},
        }

    def _comparison(self, study: str, part: str) -> Json:
        found = self._debface(study)
        settings = found.analysis(part)
        settings["fingerprints"]["erasure"] = found.erases(part)
        return settings

    def estimate(self, study: str) -> Json:
        found = self._debface(study)
        return found.analysis("estimation") | {"attributes": found.settings.attributes}

    def probe(self, study: str) -> Json:
        own = self._debface(study).settings.model_dump(include={"attributes", "probe_folds"})
        return self._comparison(study, "probes") | own | {"seed": self._config.seed}

    def compare_cohorts(self, study: str) -> Json:
        own = self._debface(study).settings.model_dump(include={"attributes"})
        own |= self._config.model_dump(include={"seed", "max_lost_share"})
        return self._comparison(study, "test") | own

    def run_benchmark(self, study: str, benchmark: str) -> Json:
        found = self._debface(study)
        settings = self._comparison(study, benchmark)
        settings["fingerprints"]["datasets"] = found.parts[benchmark].datasets
        limit = {"max_lost_share": self._config.max_lost_share}
        return settings | limit | {"benchmark": benchmark, "pooling": found.settings.pooling}

    def decode(self, study: str) -> Json:
        found = self._debface(study)
        decoders = found.settings.decoders.model_dump()
        return found.analysis("decoders") | decoders | {"seed": self._config.seed}

    def tabulate(self, study: str) -> Json:
        found = self._project.study(study)
        return {"debface": found.about if isinstance(found, DebFaceStudy) else None}

    def plot(self, study: str, figure: str) -> Json:
        found = self._project.study(study)
        if isinstance(found, FairCalStudy):
            return found.figure(figure)[0]
        return self._debface(study).figure(figure)

    def write_page(self, study: str) -> Json:
        found = self._project.study(study)
        embedded = {e.dataset for e in found.embeddings if e.stage == "embed"}
        config = self._project.config_used_by(found)
        plugins = [model["kind"] for model in config["models"].values()]
        plugins += config["studies"][study].get("methods", [])
        return self.tabulate(study) | {
            "config": config,
            "listings": {name: self._data.images_key(name) for name in sorted(embedded)},
            "modules": list(filter(is_plugin, plugins)),
        }
