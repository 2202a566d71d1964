# A study's report, and the targets that people type.

from faceparity.config.load import CAPTIONS
from faceparity.jobs.project import PAGE, outdated_files, study_files
from faceparity.jobs.runner import VERDICT
from faceparity.jobs.calibration_study import CalibrationStudy, main_fit


def of_calibration(value_of: Callable[[Any], Any], otherwise: Any = ()) -> Callable:
    """An input or param that only a calibration study has."""

    def value(wildcards: Wildcards) -> Any:
        study = study_of(wildcards)
        return value_of(study) if isinstance(study, CalibrationStudy) else otherwise

    return value


def of_debface(value_of: Callable[[Any], Any], otherwise: Any = ()) -> Callable:
    def value(wildcards: Wildcards) -> Any:
        study = study_of(wildcards)
        return otherwise if isinstance(study, CalibrationStudy) else value_of(study)

    return value


def of_runs(pattern: str, study: CalibrationStudy, runs: Iterable[Run]) -> list[str]:
    return [file_of_run(pattern, study.name, run) for run in runs]


def if_part(pattern: str, part: str) -> Callable:
    return of_debface(lambda s: file_of(pattern, study=s.name) if part in s.parts else [])


def montages(study: CalibrationStudy) -> list[tuple[Run, Fit]]:
    """The run and the fit of each figure that shows faces."""
    shown = []
    for figure in study.figures():
        if figure.kind == "montage" and not figure.lacks:
            run = study.run(figure.dataset, figure.model, study.settings.protocol[0])
            shown.append((run, main_fit(run, figure.methods[0])))
    return shown


def timed_steps(study: CalibrationStudy) -> list[dict[str, Any]]:
    """The results whose records hold the seconds in FairCal's Table 1."""
    steps = []
    for run in study.plan.available_runs if study.settings.kind == "faircal" else []:
        results = {"scores": of_runs(rules.score.output.scores, study, [run])}
        for table in study.embeddings_of(run):
            if table.stage != "import_embeddings":
                faces = faces_of(run.dataset) if table.stage == "embed" else []
                results["embeddings"] = shards_of([table]) + faces
        for fit in run.fits:
            if fit.main and fit.clustering:
                results[fit.method] = [clusters_of_fit(study.name, run, fit)]
        for step, files in results.items():
            names = {"dataset": run.dataset, "model": run.model, "step": step}
            steps.append(names | {"results": list(map(str, files))})
    return steps


rule report:
    """A study's files of numbers, its paper's tables and figures, its page and its verdict."""
    name:
        rule_name_for("report")
    input:
        images=lambda w: image_tables(study_of(w).datasets),
        pairs=of_calibration(
            lambda s: expand(rules.read_dataset.output.pair_table, dataset=s.datasets)
        ),
        scores=of_calibration(
            lambda s: of_runs(rules.score.output.scores, s, s.plan.available_runs)
        ),
        measures=of_calibration(lambda s: of_runs(rules.calibrate.output.measures, s, s.runs)),
        clusters=of_calibration(
            lambda s: [clusters_of_fit(s.name, *shown) for shown in montages(s)]
        ),
        locations=of_calibration(
            lambda s: expand(
                rules.list_pictures.output.locations,
                dataset=[run.dataset for run, _ in montages(s)],
            )
        ),
        comparison=of_debface(lambda s: file_of(rule_of("compare").output.comparison, study=s.name)),
        probes=if_part(rules.probe.output.table, "probes"),
        decoded=if_part(rules.decode.output.table, "decoders"),
        histories=of_debface(lambda s: expand(rules.train.output.history, training=s.trainings)),
        changed=when_changed("report"),
    output:
        folder=directory(STUDIES / "{study}/report.files"),
    log:
        LOGS / "report/{study}.log",
    resources:
        mem_mb=8000,
        runtime=120,
    params:
        job=job("report"),
        plan=of_calibration(lambda study: study.plan, None),
        figures=of_calibration(lambda study: study.figures()),
        debface=of_debface(lambda study: study.plan, None),
        config=lambda w: project.config_used_by(study_of(w)),
        listings=lambda w: project.image_digests(study_of(w)),
        keep=sorted(project.keep),
        timed=untracked(of_calibration(timed_steps)),
        roots=untracked(
            of_calibration(lambda s: [image_root(run.dataset) for run, _ in montages(s)])
        ),
    shell:
        "{params.job}"


def public_files(study: str) -> list[str]:
    return [str(RESULTS / study / name) for name in study_files(project.config.studies[study])]


def with_caption(study: str, path: str) -> str:
    """For `snakemake --report`, which shows the page, each table as CSV and each figure as PNG."""
    file = Path(path)
    folders = (project.config.studies[study].kind, "outputs")
    captions = [CAPTIONS / folder / f"{file.stem}.rst" for folder in folders]
    captions = [str(caption) for caption in captions if caption.exists()]
    if not (captions and file.suffix in (".csv", ".png", ".html")):
        return path
    return report(path, caption=captions[0], category=study, labels={"file": file.name})


def default_studies() -> list[str]:
    for line in project.outlook():
        say(line)
    return project.default_studies()


def files_until(target: str, names: Iterable[str]) -> list[str]:
    """The files that these studies need of a stage."""
    files = []
    for name in names:
        with exit_on_error():
            study = project.study(name)
        is_calibration = isinstance(study, CalibrationStudy)
        for line in study.skipped:
            say(f"{name}: {line}")
        if target == "faces":
            bases = [models.base_of(t) if t.stage == "project" else t for t in study.embeddings]
            for dataset in dict.fromkeys(t.dataset for t in bases if t.stage == "embed"):
                files += faces_of(dataset) or expand(rules.list_pictures.output, dataset=dataset)
        elif target == "scores" and is_calibration:
            files += of_runs(rules.score.output.scores, study, study.runs)
        elif target == "predictions" and is_calibration:
            files += of_runs(rules.calibrate.output.measures, study, study.runs)
        elif target in ("tables", "figures"):
            datasets = study.datasets if is_calibration else []
            files += public_files(name) + expand(rules.write_pairs.output.file, dataset=datasets)
        else:
            files += shards_of(study.embeddings)
    return list(dict.fromkeys(files))


def everything_of(names: list[str]) -> dict[str, Files]:
    return {
        "files": files_until("tables", names),
        "verdicts": [str(STUDIES / name / VERDICT) for name in names],
        "pages": [str(RESULTS / name / PAGE) for name in names],
    }


for name, settings in project.config.studies.items():

    rule:
        name:
            f"tables.{name}"
        input:
            sources=[file_of(rule_of("report").output.folder, study=name)],
            changed=when_changed("publish", f"tables.{name}"),
        output:
            files=[
                STUDIES / name / VERDICT,
                *(with_caption(name, f) for f in public_files(name)),
            ],
        log:
            LOGS / f"publish/tables.{name}.log",
        localrule: True
        params:
            job=job("publish", f"tables.{name}"),
            outdated=[str(project.results / name / f) for f in outdated_files(settings)],
        shell:
            "{params.job}"

    # It has no output, so that every run ends on its verdict.
    rule:
        name:
            name
        input:
            unpack(lambda wildcards, name=name: everything_of([name])),
        log:
            LOGS / f"conclude/{name}.log",
        localrule: True
        params:
            job=job("conclude", name),
        shell:
            "{params.job}"


for name in project.config.trainings:

    rule:
        name:
            f"model.{name}"
        input:
            sources=expand([*rules.train.output, *rules.export_onnx.output], training=name),
            changed=when_changed("publish", f"model.{name}"),
        output:
            files=multiext(
                str(RESULTS / "models" / name), ".safetensors", ".history.parquet", ".onnx"
            ),
        log:
            LOGS / f"publish/model.{name}.log",
        localrule: True
        params:
            job=job("publish", f"model.{name}"),
        shell:
            "{params.job}"


for name in project.config.datasets:

    rule:
        name:
            f"pairs.{name}"
        input:
            file_of(rules.write_pairs.output.file, dataset=name),


for name in ("faces", "embeddings", "scores", "predictions", "tables", "figures"):
    if name not in project.config.studies:

        rule:
            name:
                name
            input:
                lambda wildcards, name=name: files_until(name, default_studies()),
