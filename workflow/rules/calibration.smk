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
    threads: lambda w: study_of(w).clustering_threads(cores())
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
        changed=when_changed("learn"),
    output:
        predictions=STUDIES / RUN / "{method}/{variant}/predictions.parquet",
        thresholds=STUDIES / RUN / "{method}/{variant}/thresholds.parquet",
    log:
        LOGS / f"learn/{RUN}/{{method}}/{{variant}}.log",
    benchmark:
        BENCHMARKS / f"learn/{RUN}/{{method}}/{{variant}}.tsv"
    wildcard_constraints:
        method=one_of(name for name, method in METHODS.items() if method.learned),
    priority: 2  # it is the longest
    threads: lambda w: 1 if GPUS else study_of(w).learning_threads(cores())
    resources:
        mem_mb=lambda w, threads: 2500 + 500 * threads,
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
        faces=lambda w: faces_of(w.dataset) if study_of(w).chosen_face(run_of(w)) else [],
        scores=rules.score.output.scores,
        losses=rules.score.output.losses,
        clusters=clusters_of_run,
        learned_predictions=learned_of_run("predictions"),
        learned_thresholds=learned_of_run("thresholds"),
        calibrator=explained(lambda w: users_file(study_of(w).saved_calibrator)),
        locations=locations_to_show,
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
        is_compared=lambda w: len(study_of(w).settings.runs[w.dataset]) > 1,
        root=untracked(lambda w: image_root(w.dataset) if locations_to_show(w) else None),
        saved_calibrator=lambda w: study_of(w).calibrator_key,
        plugins=untracked(lambda w: study_of(w).settings.methods),
    shell:
        "{params.job}"
