# The rules' functions, for where the config decides which files a job takes.

from faceparity.config.load import CAPTIONS, PYCAVE_ENVIRONMENT, PYCAVE_SCRIPT
from faceparity.config.registry import METHODS
from faceparity.config.studies import Fit, Run
from faceparity.jobs.models import EmbeddingTable
from faceparity.jobs.project import PAGE, model_files, outdated_files, study_files
from faceparity.jobs.studies import CalibrationStudy, DebFaceParts
from faceparity.jobs.studies import clustering_names, fit_names, is_learned

# Data sets


def image_tables(datasets: Iterable[str]) -> list[str]:
    return expand(rules.read_dataset.output.image_table, dataset=list(dict.fromkeys(datasets)))


def pair_tables(datasets: Iterable[str]) -> list[str]:
    return expand(rules.read_dataset.output.pair_table, dataset=list(datasets))


def locations_of(datasets: Iterable[str]) -> list[str]:
    return expand(rules.list_pictures.output.locations, dataset=list(datasets))


def generated_folder(dataset: str) -> Files:
    """Empty if the images are in the data set's own root."""
    if data.origin(dataset) in ("root", None):
        return []
    maker = rules.draw if data.origin(dataset) == "drawn" else rules.unpack
    return file_of(maker.output.folder, dataset=dataset)


def folder_of_images(wildcards: Wildcards) -> Files:
    return generated_folder(wildcards.dataset)


def image_root(dataset: str) -> Path:
    return Path(generated_folder(dataset) or data.root(dataset))


def image_roots(datasets: Iterable[str]) -> dict[str, Path]:
    return {dataset: image_root(dataset) for dataset in datasets}


def named_table(key: str) -> Callable[[Wildcards], Files]:
    return explained(lambda wildcards: users_file(data.named_files(wildcards.dataset).get(key)))


def downloads_of_dataset(wildcards: Wildcards) -> list[str]:
    name = wildcards.dataset
    files = data.downloads(name) if data.origin(name) == "downloads" else []
    return expand(rules.download.output.file, source=name, file=files)


def download_of(wildcards: Wildcards) -> Any:
    return project.downloads[wildcards.source, wildcards.file]


ROOT = untracked(lambda wildcards: data.root(wildcards.dataset))


# Faces and embeddings


def table_of(wildcards: Wildcards) -> EmbeddingTable:
    return EmbeddingTable(wildcards.dataset, wildcards.model, wildcards.crop)


def shards_of(tables: Iterable[EmbeddingTable]) -> list[str]:
    files = []
    for table in dict.fromkeys(tables):
        pattern = getattr(rules, table.stage).output[0]
        files += expand(pattern, **table._asdict(), shard=range(models.shards(table)))
    return files


def faces_of(dataset: str) -> list[str]:
    """Empty if its faces are aligned already, or it gives its own landmarks."""
    shards = range(data.shards(dataset) if data.needs_detection(dataset) else 0)
    return expand(rules.detect.output.faces, dataset=dataset, shard=shards)


def faces_of_shard(wildcards: Wildcards) -> Files:
    is_detected = data.needs_detection(wildcards.dataset)
    names = {"dataset": wildcards.dataset, "shard": wildcards.shard}
    return file_of(rules.detect.output.faces, names) if is_detected else []


def weights_of_model(wildcards: Wildcards) -> Files:
    model = project.config.model(wildcards.model)
    if model.training:
        maker = rules.export_onnx if model.kind == "onnx" else rules.train
        return file_of(maker.output.weights, training=model.training)
    if model.addresses:
        return file_of(rules.download.output.file, models.download(wildcards.model))
    return own_file_of_model(wildcards)


def own_file_of_model(wildcards: Wildcards) -> Files:
    return users_file(models.own_file(wildcards.model, wildcards.dataset))


def shard_of(wildcards: Wildcards) -> dict[str, int]:
    return {"number": int(wildcards.shard), "shards": data.shards(wildcards.dataset)}


# Calibration

RUN = "{study}/{dataset}/{model}/{protocol}"
CLUSTERS = "{algorithm}-{clusters}-seed{seed}"


@explained
def run_of(wildcards: Wildcards) -> Run:
    return study_of(wildcards).run(wildcards.dataset, wildcards.model, wildcards.protocol)


@explained
def fit_of(wildcards: Wildcards) -> Fit:
    """The run's first fit that these wildcards name, by its method or by its clusters."""
    return study_of(wildcards).fit(run_of(wildcards), dict(wildcards))


def of_runs(pattern: str, study: CalibrationStudy, runs: Iterable[Run], **others: str) -> list[str]:
    names = ({"dataset": r.dataset, "model": r.model, "protocol": r.protocol} for r in runs)
    return [file_of(pattern, of_run, study=study.name, **others) for of_run in names]


def embeddings_of_run(wildcards: Wildcards) -> list[str]:
    return shards_of(study_of(wildcards).embeddings_of(run_of(wildcards)))


def clusters_of_fit(study: CalibrationStudy, run: Run, fit: Fit) -> str:
    maker = rules.cluster_pycave if fit.pycave else rules.cluster
    return of_runs(maker.output.clusters, study, [run], **clustering_names(fit))[0]


def clusters_of_run(wildcards: Wildcards) -> list[str]:
    """One file for each fit that is clustered."""
    run = run_of(wildcards)
    return [clusters_of_fit(study_of(wildcards), run, fit) for fit in run.fits if fit.clustering]


def learned_of_run(output: str) -> Callable[[Wildcards], list[str]]:
    """One file for each fit that trains a network."""

    def files(wildcards: Wildcards) -> list[str]:
        fits = filter(is_learned, run_of(wildcards).fits)
        return [file_of(rules.learn.output[output], wildcards, **fit_names(fit)) for fit in fits]

    return files


def pycave_if_it_can_run(wildcards: Wildcards) -> str:
    if is_planning_a_run() and not (HAS_CONDA or is_current("cluster_pycave", wildcards)):
        raise FaceparityError(
            "`clustering: pycave` runs in an environment of its own. Install conda and add "
            "`--sdm conda`, or remove the setting."
        )
    return when_changed("cluster_pycave")(wildcards)


def locations_to_show(wildcards: Wildcards) -> Files:
    is_shown = study_of(wildcards).settings.show_faces and data.origin(wildcards.dataset)
    return locations_of([wildcards.dataset])[0] if is_shown else []


# Training, and DebFace's study


def places_of_faces(datasets: Iterable[str]) -> list[str]:
    """The tables of where each data set's aligned faces are, and the packs that hold them."""
    files = []
    for dataset in dict.fromkeys(datasets):
        if data.is_aligned(dataset):
            files += locations_of([dataset])
        else:
            shards = range(data.shards(dataset))
            files += expand(list(rules.pack.output), dataset=dataset, shard=shards)
    return files


def samples_of_training(name: str) -> list[str]:
    embeddings = shards_of(models.training_embeddings(name))
    return embeddings or places_of_faces(models.training_sets(name))


def base_of_training(name: str) -> Files:
    training = project.config.training(name)
    is_demoid = training.objective == "demoid"
    return file_of(rules.train.output.weights, training=training.base) if is_demoid else []


def until_trained(files_of: Callable[[str], Files]) -> Callable[[Wildcards], Files]:
    """A finished training takes no input, so that days of work upstream are not redone for it.

    In a module it does: there Snakemake would run it again for the change of its inputs.
    """

    def files(wildcards: Wildcards) -> Files:
        is_forced = any(name in ("train", "pack") or "/trainings/" in name for name in forced())
        outputs = fill(rules.train.output, wildcards)
        is_done = is_current("train", wildcards) and all(map(Path.exists, outputs))
        if is_done and is_planning_a_run() and not (is_forced or IS_MODULE):
            return []
        return files_of(wildcards.training)

    return explained(files)


def embeddings_of_parts(wildcards: Wildcards, *names: str) -> list[str]:
    parts = study_of(wildcards).parts
    return shards_of(table for name in names for table in parts[name].embeddings)


def histories_of(trainings: Iterable[str]) -> list[str]:
    return expand(rules.train.output.history, training=list(trainings))


# Reports and targets


def of_kind(kind: type, value_of: Callable[[Any], Any], otherwise: Any = ()) -> Callable:
    """An input or param that only one kind of study has."""

    def value(wildcards: Wildcards) -> Any:
        study = study_of(wildcards)
        return value_of(study) if isinstance(study, kind) else otherwise

    return value


of_calibration, of_debface = partial(of_kind, CalibrationStudy), partial(of_kind, DebFaceParts)


def if_part(pattern: str, part: str) -> Callable:
    return of_debface(lambda s: file_of(pattern, study=s.name) if part in s.parts else [])


def timed_steps(study: CalibrationStudy) -> list[tuple]:
    """The results whose records hold the seconds in FairCal's Table 1."""
    steps = []
    for run in study.plan.available_runs if study.settings.kind == "faircal" else []:
        results = {"scores": of_runs(SCORES, study, [run])}
        for table in study.embeddings_of(run):
            if table.stage != "import_embeddings":
                faces = faces_of(run.dataset) if table.stage == "embed" else []
                results["embeddings"] = shards_of([table]) + faces
        for fit in run.fits:
            if fit.main and fit.clustering:
                results[fit.method] = [clusters_of_fit(study, run, fit)]
        for step, files in results.items():
            steps.append(((run.dataset, run.model, step), list(map(str, files))))
    return steps


def without_inputs(files: Iterable[Path | str]) -> list[str]:
    return [str(file) for file in files if not holds_any(Path(file), project.inputs_in_results)]


def public_files(study: str) -> list[str]:
    return [str(RESULTS / study / name) for name in study_files(project.config.studies[study])]


def captioned_files(study: str) -> Iterator[str]:
    """For `snakemake --report`, which shows the page, each table as CSV and each figure as PNG."""
    folders = [CAPTIONS / project.config.studies[study].kind, CAPTIONS / "outputs"]
    for path in public_files(study):
        file = Path(path)
        caption = next(filter(Path.exists, (f / f"{file.stem}.rst" for f in folders)), None)
        if caption and file.suffix in (".csv", ".png", ".html"):
            path = report(path, caption=str(caption), category=study, labels={"file": file.name})
        yield path


def default_studies() -> list[str]:
    for line in project.outlook():
        say(line)
    return project.default_studies()


def files_until(target: str, names: Iterable[str]) -> list[str]:
    """The files that these studies need of a stage."""
    files = []
    for name in names:
        with stopping():
            study = project.study(name)
        is_calibration = isinstance(study, CalibrationStudy)
        for line in study.skipped:
            say(f"{name}: {line}")
        if target == "faces":
            bases = [models.base_of(t) if t.stage == "project" else t for t in study.embeddings]
            for dataset in dict.fromkeys(t.dataset for t in bases if t.stage == "embed"):
                files += faces_of(dataset) or locations_of([dataset])
        elif target == "scores" and is_calibration:
            files += of_runs(SCORES, study, study.runs)
        elif target == "predictions" and is_calibration:
            files += of_runs(MEASURES, study, study.runs)
        elif target in ("tables", "figures"):
            datasets = study.datasets if is_calibration else []
            pairs = expand(rules.write_pairs.output.file, dataset=datasets)
            files += public_files(name) + without_inputs(pairs)
        else:
            files += shards_of(study.embeddings)
    return list(dict.fromkeys(files))


def everything_of(names: list[str]) -> dict[str, Files]:
    return {
        "files": files_until("tables", names),
        "verdicts": [str(STUDIES / name / VERDICT) for name in names],
        "pages": [str(RESULTS / name / PAGE) for name in names],
    }
