# Input functions, for where the config decides which output a job takes.

from faceparity.jobs.agenda_time import agenda_notice
from faceparity.jobs.calibration_study import Fit, Run
from faceparity.jobs.models import Embeddings, Labels
from faceparity.config.registry import method_entry

# Data sets


def download_of(wildcards: Wildcards) -> dict[str, Any]:
    return project.downloads()[wildcards.source, wildcards.file]


def downloads_of_dataset(wildcards: Wildcards) -> list[str]:
    name = wildcards.dataset
    files = data.downloads(name) if data.origin(name) == "downloads" else []
    return expand(rules.download.output.file, source=name, file=files)


def generated_folder(dataset: str) -> list[str]:
    """Empty if the images are in the data set's own root."""
    if data.origin(dataset) in ("root", None):
        return []
    maker = rules.draw if data.origin(dataset) == "drawn" else rules.unpack
    return expand(maker.output.folder, dataset=dataset)


def folder_of_images(wildcards: Wildcards) -> list[str]:
    return generated_folder(wildcards.dataset)


def folder_of_tables(wildcards: Wildcards) -> list[str]:
    return folder_of_images(wildcards) if data.has_generated_tables(wildcards.dataset) else []


def named_table(key: str) -> InputFunction:
    return lambda wildcards: users_file(data.named_files(wildcards.dataset).get(key))


def image_table(key: str) -> Callable:
    return untracked(lambda wildcards: data.image_tables(wildcards.dataset).get(key, ""))


def columns_of_dataset(wildcards: Wildcards) -> list[str]:
    return [f"{ours}={theirs}" for ours, theirs in data.entry(wildcards.dataset).columns.items()]


def root_of_tables(wildcards: Wildcards, input: InputFiles) -> str | Path:
    is_drawn = data.entry(wildcards.dataset).drawn and input.get("folder")
    return input.folder if is_drawn else data.root(wildcards.dataset)


def root_of(dataset: str) -> Path:
    folder = generated_folder(dataset)
    return real_path(folder[0]) if folder else data.root(dataset)


def root_of_images(wildcards: Wildcards, input: InputFiles) -> str | Path:
    return input.get("folder") or root_of(wildcards.dataset)


# Faces and embeddings


def image_threads(wildcards: Wildcards) -> int:
    if data.origin(wildcards.dataset) == "drawn":
        return 1  # such a job spends most of its time on starting, while further cores would idle
    return thread_counts.image_threads(project.config, data.shards(wildcards.dataset), CORES)


def faces_of(dataset: str) -> list[str]:
    maker = rules.detect if data.needs_detection(dataset) else rules.take_faces
    return expand(maker.output.faces, dataset=dataset, shard=range(data.shards(dataset)))


def faces_of_shard(wildcards: Wildcards) -> str:
    return faces_of(wildcards.dataset)[int(wildcards.shard)]


def weights_of_model(wildcards: Wildcards) -> Files:
    model = models.entry(wildcards.model)
    if model.training:
        maker = rules.export_onnx if model.kind == "onnx" else rules.train
        return file_of(maker.output.weights, training=model.training)
    if model.addresses:
        return file_of(rules.download.output.file, models.download(wildcards.model))
    return own_file_of_model(wildcards)


def own_file_of_model(wildcards: Wildcards) -> Files:
    return users_file(models.own_file(wildcards.model, wildcards.dataset))


def shards_of(tables: Iterable[Embeddings]) -> list[str]:
    files = []
    for table in tables:
        pattern = getattr(rules, table.stage).output.embeddings
        files += expand(pattern, **table._asdict(), shard=range(models.shards(table)))
    return files


def shard_of_base(wildcards: Wildcards) -> str:
    base = models.base_of(Embeddings(wildcards.dataset, wildcards.model, wildcards.crop))
    return shards_of([base])[int(wildcards.shard)]


# Training


def logits_of_labellers(wildcards: Wildcards) -> list[str]:
    return shards_of(models.logits(Labels(**wildcards)))


def files_of_labels(tables: Iterable[Labels]) -> list[str]:
    return [file_of(rules.label.output.labels, table._asdict()) for table in tables]


def aligned_faces(datasets: Iterable[str]) -> dict[str, Files]:
    """The tables of where each data set's aligned faces are, and the packs that hold them."""
    samples, crops = [], []
    for dataset in datasets:
        if data.is_aligned(dataset):
            samples += expand(rules.list_pictures.output.locations, dataset=dataset)
        else:
            shards = range(data.shards(dataset))
            samples += expand(rules.pack.output.table, dataset=dataset, shard=shards)
            crops += expand(rules.pack.output.crops, dataset=dataset, shard=shards)
    return {"samples": samples, "crops": crops}


def is_forced(*stages: str) -> bool:
    wanted = workflow.dag_settings
    return wanted.forceall or any(getattr(rules, s).rule.name in wanted.forcerun for s in stages)


def inputs_of_training(wildcards: Wildcards) -> dict[str, Files]:
    name, clock = wildcards.training, str(CACHE / CLOCK)
    is_done = is_current("train", wildcards) and all(
        map(Path.exists, outputs_of("train", wildcards))
    )
    is_planning = workflow.is_main_process and is_a_run()
    if is_done and is_planning and not is_forced("train", "pack", "label"):
        # Snakemake takes a file as given if its job lacks an input, so nothing upstream can redo
        # days of work. With `ancient` inputs it would overlook changes downstream of the job.
        return {"nothing": str(CACHE / f"trainings/{name}/is-already-trained")}
    if is_forced("train"):
        os.environ.update({TRAIN_AGAIN: "1"})
    if is_forced("train") or not is_done:
        say(f"Training is needed for {name}.")
    training, labels = models.training(name), models.training_labels(name)
    inputs = {"samples": shards_of(models.training_embeddings(name)), "crops": []}
    if not training.takes_embeddings:
        inputs = aligned_faces(table.dataset for table in labels)
    # A cluster's node may run any job of the rule that it is sent, and must not redo the base.
    base = weights_of_base(wildcards) if workflow.is_main_process else []
    return inputs | {
        "labels": files_of_labels(labels),
        "base": base,
        "changed": ancient(clock) if is_done else clock,
    }


def weights_of_base(wildcards: Wildcards) -> list[str]:
    training = models.training(wildcards.training)
    bases = [training.base] if training.objective == "demoid" else []
    return expand(rules.train.output.weights, training=bases)


def base_of_training(wildcards: Wildcards, input: InputFiles) -> Files:
    return input.get("base") or [str(real_path(file)) for file in weights_of_base(wildcards)]


def roots_of_training(wildcards: Wildcards) -> list[Path]:
    return [root_of(table.dataset) for table in models.training_labels(wildcards.training)]


def trained_weights(wildcards: Wildcards) -> str:
    """Not `rules.train.output`, which would bind the file to a job even when it is given."""
    return file_of(rules.train.output.weights, wildcards)


# Calibration


def embeddings_of_run(wildcards: Wildcards) -> list[str]:
    run = Run(*(wildcards[name] for name in Run._fields))
    return shards_of(study_of(run.study).embeddings_of(run))


def clusters_file(fit: Fit) -> list[str]:
    study = study_of(fit.run.study)
    if not study.algorithm(fit):
        return []
    maker = rules.cluster_pycave if study.uses_pycave(fit) else rules.cluster
    how = {"algorithm": study.algorithm(fit), "clusters": fit.clusters, "seed": fit.seed}
    return expand(maker.output.clusters, **fit.run._asdict(), **how)


def clusters_of_fit(wildcards: Wildcards) -> list[str]:
    with exit_on_error():
        return clusters_file(settings.fit_of(dict(wildcards)))


def points_for_pycave(wildcards: Wildcards) -> str:
    if is_a_run() and not (has_conda or is_current("cluster_pycave", wildcards)):
        with exit_on_error():
            raise FaceparityError(
                "`clustering: pycave` runs in an environment of its own. Install conda and add "
                "`--sdm conda`, or remove the setting."
            )
    return file_of(rules.prepare_pycave.output.points, wildcards)


def scores_to_learn_from(wildcards: Wildcards) -> str:
    if wildcards.method == "agenda" and not is_current("learn", wildcards):
        say(agenda_notice(study_of(wildcards.study)))
    return file_of(rules.score.output.scores, wildcards)


def rule_of_fit(fit: Fit) -> Any:
    return rules.learn if method_entry(fit.method).learned else rules.calibrate


def files_of_fits(output: str, fits: Iterable[Fit]) -> list[str]:
    files = []
    for fit in fits:
        maker = rules.evaluate if output == "metrics" else rule_of_fit(fit)
        files.append(file_of(maker.output[output], study_of(fit.run.study).wildcards(fit)))
    return files


def of_fit(output: str) -> InputFunction:
    return lambda wildcards: files_of_fits(output, [settings.fit_of(dict(wildcards))])


def of_each_method(output: str) -> InputFunction:
    def files(wildcards: Wildcards) -> list[str]:
        study, run = study_of(wildcards.study), Run(**wildcards)
        return files_of_fits(output, [study.fit(run, method) for method in study.settings.methods])

    return files


def of_each_fit(output: str) -> InputFunction:
    return lambda wildcards: files_of_fits(output, study_of(wildcards.study).fits)


def of_each_run(pattern: str) -> InputFunction:
    return lambda wildcards: [
        file_of(pattern, run._asdict()) for run in study_of(wildcards.study).runs
    ]


def saved_calibrator(wildcards: Wildcards) -> Files:
    with exit_on_error():
        return users_file(study_of(wildcards.study).saved_calibrator)


def embeddings_to_calibrate(wildcards: Wildcards) -> list[str]:
    return embeddings_of_run(wildcards) if saved_calibrator(wildcards) else []


def faces_of_run(wildcards: Wildcards) -> list[str]:
    is_detected = study_of(wildcards.study).chosen_face(Run(**wildcards))
    return faces_of(wildcards.dataset) if is_detected else []


def scores_of_each_model(wildcards: Wildcards) -> list[str]:
    runs = study_of(wildcards.study).runs_on(wildcards.dataset)
    return [file_of(rules.score.output.scores, run._asdict()) for run in runs]


def comparisons_of_study(wildcards: Wildcards) -> list[str]:
    datasets = study_of(wildcards.study).compared
    return expand(rules.compare_models.output.table, study=wildcards.study, dataset=datasets)


# DebFace


def labels_of_part(wildcards: Wildcards) -> list[str]:
    return files_of_labels(study_of(wildcards.study).parts[wildcards.part].labels)


def images_trained_on(wildcards: Wildcards) -> list[str]:
    return expand(rules.read_dataset.output.images, dataset=study_of(wildcards.study).trained_on)


def pool_of(part: str) -> InputFunction:
    return lambda wildcards: file_of(rules.assemble.output.pool, wildcards, part=part)


def histories_of_split(wildcards: Wildcards) -> list[str]:
    """They say who was held out."""
    study = study_of(wildcards.study)
    trainings = study.compared_trainings if study.split else []
    return expand(rules.train.output.history, training=trainings)


def pools_tested(wildcards: Wildcards) -> list[str]:
    parts = [part for part in ("test", "probes") if part in study_of(wildcards.study).parts]
    return [pool_of(part)(wildcards) for part in parts]


def images_of_benchmarks(wildcards: Wildcards) -> list[str]:
    study = study_of(wildcards.study)
    datasets = [study.parts[benchmark].datasets[0] for benchmark in study.benchmarks]
    return expand(rules.read_dataset.output.images, dataset=datasets)


def erasure_for(part: str) -> InputFunction:
    def files(wildcards: Wildcards) -> Files:
        erases = study_of(wildcards.study).erases(part)
        return file_of(rules.fit_erasure.output.erasure, study=wildcards.study) if erases else []

    return files


def embeddings_of_part(part: str) -> InputFunction:
    return lambda wildcards: shards_of(study_of(wildcards.study).parts[part].embeddings)


def embeddings_of_benchmark(wildcards: Wildcards) -> list[str]:
    return embeddings_of_part(wildcards.benchmark)(wildcards)


def table_of_benchmark(pattern: str) -> InputFunction:
    return lambda wildcards: expand(
        pattern, dataset=study_of(wildcards.study).parts[wildcards.benchmark].datasets
    )


def decoded_datasets(wildcards: Wildcards) -> list[str]:
    return study_of(wildcards.study).parts["decoders"].datasets


# Tables, figures and pages


def results_of_study(wildcards: Wildcards) -> dict[str, Files]:
    study, name = study_of(wildcards.study), wildcards.study
    if not isinstance(study, DebFaceStudy):
        return {"summary": file_of(rules.summarise.output.folder, study=name)}
    files = {
        "benchmarks": expand(
            rules.run_benchmark.output.table, study=name, benchmark=study.benchmarks
        ),
        "datasets": expand(rules.read_dataset.output.images, dataset=study.datasets),
        "histories": expand(rules.train.output.history, training=study.trainings),
    }
    for key, part, pattern in (
        ("test", "test", rules.assemble.output.pool),
        ("cohorts", "test", rules.compare_cohorts.output.cohorts),
        ("false_accepts", "test", rules.compare_cohorts.output.false_accepts),
        ("estimation", "estimation", rules.estimate.output.table),
        ("probes", "probes", rules.probe.output.table),
    ):
        files[key] = expand(pattern, study=name, part=part) if part in study.parts else []
    return files


def results_as_flags(wildcards: Wildcards, input: InputFiles) -> list[str]:
    flags = []
    for name, files in input.items():
        if name != "changed":
            flags += [
                f"--{name.replace('_', '-')}",
                *([files] if isinstance(files, str) else files),
            ]
    return flags


def timings_of_study(wildcards: Wildcards) -> list[str]:
    """The benchmark files behind each row of FairCal's Table 1."""
    study, rows = study_of(wildcards.study), []
    for run in study.runs if study.settings.kind == "faircal" else []:
        steps = {"scores": [file_of(rules.score.benchmark, run._asdict())]}
        for table in study.embeddings_of(run):
            if table.stage != "import_embeddings":
                own = {"shard": range(models.shards(table)), **table._asdict()}
                steps["embeddings"] = expand(getattr(rules, table.stage).benchmark, **own)
                if table.stage == "embed" and data.needs_detection(run.dataset):
                    steps["embeddings"] += expand(rules.detect.benchmark, **own)
        for fit in study.timed_fits(run):
            own = study.wildcards(fit)
            steps[fit.method] = [
                file_of(r.benchmark, own) for r in (rules.calibrate, rules.evaluate)
            ]
            if algorithm := study.algorithm(fit):
                maker = rules.cluster_pycave if study.uses_pycave(fit) else rules.cluster
                how = {"algorithm": algorithm, "clusters": fit.clusters, "seed": fit.seed}
                steps[fit.method] += expand(maker.benchmark, **own, **how)
        for step, files in steps.items():
            rows.append(
                json.dumps([run.dataset, run.model, step, [str(real_path(f)) for f in files]])
            )
    return rows


def sources_of_figure(wildcards: Wildcards) -> list[str]:
    study, figure = study_of(wildcards.study), settings_as_dict("plot", wildcards)
    if figure.get("lacks"):
        return []
    if isinstance(study, DebFaceStudy):
        return sources_of_debface_figure(wildcards, figure["kind"])
    if figure["kind"] == "sweep":
        return expand(rules.summarise.output.folder, study=study.name)
    _, run, fits = study.figure(wildcards.figure)
    scores = expand(rules.score.output.scores, **run._asdict())
    if figure["kind"] != "montage":
        return scores + files_of_fits("predictions", fits) + files_of_fits("thresholds", fits)
    tables = (rules.read_dataset.output.images, rules.list_pictures.output.locations)
    return scores + clusters_file(fits[0]) + [file_of(t, dataset=run.dataset) for t in tables]


def sources_of_debface_figure(wildcards: Wildcards, kind: str) -> list[str]:
    if kind == "labellers":
        labellers = study_of(wildcards.study).labellers
        return expand(rules.train.output.history, training=labellers.values())
    if kind == "projection":
        return [pool_of("test")(wildcards), *embeddings_of_part("test")(wildcards)]
    compared = rules.compare_cohorts.output
    tables = {
        "estimation": rules.estimate.output.table,
        "reconstructions": rules.decode.output.table,
    }
    return expand(tables.get(kind) or compared.get(kind) or compared.cohorts, **wildcards)


def root_of_figure(wildcards: Wildcards) -> str | Path:
    if settings_as_dict("plot", wildcards)["kind"] != "montage":
        return ""
    return root_of(study_of(wildcards.study).figure(wildcards.figure)[1].dataset)


def caption_of_figure(wildcards: Wildcards) -> str:
    paper = project.config.studies[wildcards.study].kind
    return (home.CAPTIONS / paper / f"{wildcards.figure}.rst").read_text("utf-8")


def figures_of(pattern: str, study: str) -> list[str]:
    figures = outputs.FIGURES.get(project.config.studies[study].kind, [])
    return expand(pattern, study=study, figure=figures)


def folders_of_tables(study: str) -> list[str]:
    patterns = {
        "calibration": [rules.summarise.output.folder],
        "faircal": [rules.summarise.output.folder, rules.tabulate.output.folder],
        "debface": [rules.tabulate.output.folder],
    }
    return [
        file_of(pattern, study=study) for pattern in patterns[project.config.studies[study].kind]
    ]


def public_tables(study: str) -> list[str]:
    return [
        str(RESULTS / study / name) for name in outputs.table_files(project.config.studies[study])
    ]


def outdated_files_of(study: str) -> Callable:
    names = outputs.outdated_files(project.config.studies[study])
    return untracked(lambda wildcards: [project.results / study / name for name in names])


def with_caption(study: str, path: str) -> str:
    """For `snakemake --report`, which shows each table as CSV."""
    folders = (project.config.studies[study].kind, "outputs")
    captions = [home.CAPTIONS / folder / f"{Path(path).stem}.rst" for folder in folders]
    captions = [str(caption) for caption in captions if caption.exists()]
    if not (captions and path.endswith(".csv")):
        return path
    return report(path, caption=captions[0], category=study, labels={"file": Path(path).name})


# Targets


def default_studies() -> list[str]:
    for line in console.default_outlook(project):
        say(line)
    return project.default_studies()


def files_until(stage: str, names: Iterable[str]) -> list[str]:
    """The files that these studies need of a stage."""
    files = []
    for name in names:
        study = study_of(name)
        is_debface = isinstance(study, DebFaceStudy)
        for line in study.skipped:
            say(f"{name}: {line}")
        if stage == "faces":
            bases = [models.base_of(e) if e.stage == "project" else e for e in study.embeddings]
            files += [f for e in bases if e.stage == "embed" for f in faces_of(e.dataset)]
        elif stage == "embeddings" or (is_debface and stage in ("scores", "predictions")):
            files += shards_of(study.embeddings)
        elif stage == "scores":
            files += [file_of(rules.score.output.scores, fit.run._asdict()) for fit in study.fits]
        elif stage == "predictions":
            files += files_of_fits("predictions", study.fits)
        elif stage == "tables":
            pairs = expand(
                rules.write_pairs.output.file, dataset=[] if is_debface else study.datasets
            )
            files += public_tables(name) + pairs
        else:
            files += figures_of(rules.plot.output.png, name) + figures_of(
                rules.plot.output.pdf, name
            )
    return list(dict.fromkeys(files))


def everything_of(names: Iterable[str]) -> dict[str, Files]:
    return {
        "files": files_until("tables", names) + files_until("figures", names),
        "verdicts": expand(rules.write_page.output.verdict, study=names),
        "pages": expand(rules.write_page.output.page, study=names),
    }
