from faceparity.config.load import PYCAVE_ENVIRONMENT, PYCAVE_SCRIPT
from faceparity.config.registry import METHODS
from faceparity.config.studies import Fit, Run
from faceparity.jobs.calibration_study import clustering_names, fit_names, is_learned

RUN = "{study}/{dataset}/{model}/{protocol}"
CLUSTERS = "{algorithm}-{clusters}-seed{seed}"


def run_of(wildcards: Wildcards) -> Run:
    with exit_on_error():
        return study_of(wildcards).run(wildcards.dataset, wildcards.model, wildcards.protocol)


def fit_of(wildcards: Wildcards) -> Fit:
    """The run's first fit that these wildcards name, by its method or by its clusters."""
    with exit_on_error():
        return study_of(wildcards).fit(run_of(wildcards), dict(wildcards))


def file_of_run(pattern: str, study: str, run: Run, **others: object) -> str:
    names = {"study": study, "dataset": run.dataset, "model": run.model, "protocol": run.protocol}
    return file_of(pattern, names, **others)


def embeddings_of_run(wildcards: Wildcards) -> list[str]:
    return shards_of(study_of(wildcards).embeddings_of(run_of(wildcards)))


def clusters_of_fit(study: str, run: Run, fit: Fit) -> str:
    maker = rules.cluster_pycave if fit.pycave else rules.cluster
    return file_of_run(maker.output.clusters, study, run, **clustering_names(fit))


def clusters_of_run(wildcards: Wildcards) -> list[str]:
    """One file for each fit that is clustered."""
    run = run_of(wildcards)
    return [clusters_of_fit(wildcards.study, run, fit) for fit in run.fits if fit.clustering]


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


def learn_with_notice(wildcards: Wildcards) -> str:
    if wildcards.method == "agenda" and not is_current("learn", wildcards):
        say(study_of(wildcards).agenda_notice())
    return when_changed("learn")(wildcards)


def faces_of_run(wildcards: Wildcards) -> list[str]:
    is_detected = study_of(wildcards).chosen_face(run_of(wildcards))
    return faces_of(wildcards.dataset) if is_detected else []


rule score:
    """The score of each pair that the protocol keeps, and the count of those it drops."""
    input:
        images=rules.read_dataset.output.image_table,
        pairs=rules.read_dataset.output.pair_table,
        embeddings=embeddings_of_run,
        changed=when_changed("score"),
    output:
        scores=STUDIES / RUN / "scores.parquet",
        losses=STUDIES / RUN / "losses.parquet",
    log:
        LOGS / f"score/{RUN}.log",
    benchmark:
        BENCHMARKS / f"score/{RUN}.tsv"
    resources:
        mem_mb=2000,
        runtime=15,
    params:
        job=job("score"),
        scoring=lambda w: run_of(w).scoring,
    shell:
        "{params.job}"


rule cluster:
    """k-means or a Gaussian mixture on each fold's calibration images."""
    input:
        images=rules.read_dataset.output.image_table,
        embeddings=embeddings_of_run,
        scores=rules.score.output.scores,
        changed=when_changed("cluster"),
    output:
        clusters=STUDIES / RUN / f"clusters/{CLUSTERS}.parquet",
    log:
        LOGS / f"cluster/{RUN}/{CLUSTERS}.log",
    benchmark:
        BENCHMARKS / f"cluster/{RUN}/{CLUSTERS}.tsv"
    priority: 1  # it is long, and other jobs wait for it
    threads: lambda w: project.fold_threads(cores())
    resources:
        mem_mb=3000,
        runtime=240,
    params:
        job=job("cluster"),
        clustering=lambda w: fit_of(w).clustering,
    shell:
        "{params.job}"


rule cluster_pycave:
    """The same clusters by PyCave, in its own environment."""
    input:
        images=rules.read_dataset.output.image_table,
        embeddings=embeddings_of_run,
        scores=rules.score.output.scores,
        changed=explained(pycave_if_it_can_run),
    output:
        clusters=STUDIES / RUN / f"pycave/{CLUSTERS}.parquet",
    log:
        LOGS / f"cluster_pycave/{RUN}/{CLUSTERS}.log",
    benchmark:
        BENCHMARKS / f"cluster_pycave/{RUN}/{CLUSTERS}.tsv"
    conda:
        str(PYCAVE_ENVIRONMENT)
    resources:
        mem_mb=8000,
        runtime=720,
    params:
        job=job("cluster_pycave"),
        clustering=lambda w: fit_of(w).clustering,
        pycave=lambda w: [data.content_of(f) for f in (PYCAVE_SCRIPT, PYCAVE_ENVIRONMENT)],
    shell:
        "{params.job}"


rule learn:
    """The held-out predictions of a method that trains a network, on a GPU if there is one."""
    input:
        images=rules.read_dataset.output.image_table,
        embeddings=embeddings_of_run,
        scores=rules.score.output.scores,
        changed=learn_with_notice,
    output:
        predictions=STUDIES / RUN / "{method}/{variant}/predictions.parquet",
        thresholds=STUDIES / RUN / "{method}/{variant}/thresholds.parquet",
    log:
        LOGS / f"learn/{RUN}/{{method}}/{{variant}}.log",
    benchmark:
        BENCHMARKS / f"learn/{RUN}/{{method}}/{{variant}}.tsv"
    wildcard_constraints:
        method=one_of(name for name, method in METHODS.items() if method.learned),
    resources:
        mem_mb=3000,
        runtime=1440,
        gpu=GPUS,
    params:
        job=job("learn"),
        fitting=lambda w: fit_of(w).fitting,
        device=DEVICE,
    shell:
        "{params.job}"


rule calibrate:
    """One run's other fits, the metrics of them all, and its rates by group with their intervals."""
    input:
        images=rules.read_dataset.output.image_table,
        pairs=rules.read_dataset.output.pair_table,
        embeddings=embeddings_of_run,
        faces=faces_of_run,
        scores=rules.score.output.scores,
        losses=rules.score.output.losses,
        clusters=clusters_of_run,
        learned_predictions=learned_of_run("predictions"),
        learned_thresholds=learned_of_run("thresholds"),
        calibrator=explained(lambda w: users_file(study_of(w).saved_calibrator)),
        changed=when_changed("calibrate"),
    output:
        measures=directory(STUDIES / RUN / "measures.files"),
    log:
        LOGS / f"calibrate/{RUN}.log",
    benchmark:
        BENCHMARKS / f"calibrate/{RUN}.tsv"
    threads: lambda w: study_of(w).method_threads(cores())
    resources:
        mem_mb=4000,
        runtime=240,
    params:
        job=job("calibrate"),
        run=run_of,
        measuring=lambda w: study_of(w).measuring(run_of(w)),
        chosen_face=lambda w: study_of(w).chosen_face(run_of(w)),
        saved_calibrator=lambda w: study_of(w).calibrator_key,
        plugins=untracked(lambda w: study_of(w).settings.methods),
    shell:
        "{params.job}"
