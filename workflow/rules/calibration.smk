rule score:
    """The cosine of each pair that the protocol keeps, and the count of those it drops."""
    input:
        images=rules.read_dataset.output.images,
        pairs=rules.read_dataset.output.pairs,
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
        command=command_of("score"),
        settings=settings_of("score"),
    shell:
        "{params.command} --images {input.images:q} --pairs {input.pairs:q}"
        " --embeddings {input.embeddings:q} --out-scores {output.scores:q}"
        " --out-losses {output.losses:q} --log {log:q} --settings {params.settings:q}"


rule cluster:
    """k-means or a Gaussian mixture on each fold's calibration images."""
    input:
        images=rules.read_dataset.output.images,
        embeddings=embeddings_of_run,
        scores=rules.score.output.scores,
        changed=when_changed("cluster"),
    output:
        clusters=STUDIES / RUN / "clusters/{algorithm}-{clusters}-seed{seed}.parquet",
    log:
        LOGS / f"cluster/{RUN}/{{algorithm}}-{{clusters}}-seed{{seed}}.log",
    benchmark:
        BENCHMARKS / f"cluster/{RUN}/{{algorithm}}-{{clusters}}-seed{{seed}}.tsv"
    wildcard_constraints:
        algorithm="kmeans|gmm",
    priority: 1  # it is long, and other jobs wait for it
    threads: thread_counts.fold_threads(CORES)
    resources:
        mem_mb=3000,
        runtime=240,
    params:
        command=command_of("cluster"),
        settings=settings_of("cluster"),
    shell:
        "{params.command} --images {input.images:q} --embeddings {input.embeddings:q}"
        " --scores {input.scores:q} --out {output.clusters:q} --threads {threads} --log {log:q}"
        " --settings {params.settings:q}"


rule prepare_pycave:
    """The points to cluster, and which of them each fold fits on."""
    input:
        images=rules.read_dataset.output.images,
        embeddings=embeddings_of_run,
        scores=rules.score.output.scores,
        changed=when_changed("prepare_pycave"),
    output:
        points=STUDIES / RUN / "pycave/points-{clusters}.parquet",
    log:
        LOGS / f"prepare_pycave/{RUN}/{{clusters}}.log",
    resources:
        mem_mb=2000,
        runtime=15,
    params:
        command=command_of("prepare_pycave"),
        settings=settings_of("prepare_pycave"),
    shell:
        "{params.command} --images {input.images:q} --embeddings {input.embeddings:q}"
        " --scores {input.scores:q} --out {output.points:q} --log {log:q}"
        " --settings {params.settings:q}"


rule cluster_pycave:
    """The same clusters by PyCave, in its own environment."""
    input:
        points=points_for_pycave,
        changed=when_changed("cluster_pycave"),
    output:
        clusters=STUDIES / RUN / "pycave/{algorithm}-{clusters}-seed{seed}.parquet",
    log:
        LOGS / f"cluster_pycave/{RUN}/{{algorithm}}-{{clusters}}-seed{{seed}}.log",
    benchmark:
        BENCHMARKS / f"cluster_pycave/{RUN}/{{algorithm}}-{{clusters}}-seed{{seed}}.tsv"
    wildcard_constraints:
        algorithm="kmeans|gmm",
    conda:
        str(home.PYCAVE_ENVIRONMENT)
    resources:
        mem_mb=8000,
        runtime=720,
    params:
        command=command_of("cluster_pycave"),
        settings=settings_of("cluster_pycave"),
        script=untracked(lambda wildcards: home.PYCAVE_SCRIPT),
    shell:
        "{params.command} --script {params.script:q} --points {input.points:q}"
        " --out {output.clusters:q} --log {log:q} --settings {params.settings:q}"


rule calibrate:
    """Held-out probabilities and thresholds of one method, for every fold."""
    input:
        images=rules.read_dataset.output.images,
        embeddings=embeddings_of_run,
        scores=rules.score.output.scores,
        clusters=clusters_of_fit,
        changed=when_changed("calibrate"),
    output:
        predictions=STUDIES / FIT / "predictions.parquet",
        thresholds=STUDIES / FIT / "thresholds.parquet",
    log:
        LOGS / f"calibrate/{FIT}.log",
    benchmark:
        BENCHMARKS / f"calibrate/{FIT}.tsv"
    wildcard_constraints:
        method=rf"(?!(?:{LEARNED})/)[\w.-]+",
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        command=command_of("calibrate"),
        settings=settings_of("calibrate"),
    shell:
        "{params.command} --images {input.images:q} --embeddings {input.embeddings:q}"
        " --scores {input.scores:q} --clusters {input.clusters:q}"
        " --out-predictions {output.predictions:q} --out-thresholds {output.thresholds:q}"
        " --log {log:q} --settings {params.settings:q}"


rule learn:
    """The same for a method that trains a network, on a GPU if there is one."""
    input:
        images=rules.read_dataset.output.images,
        embeddings=embeddings_of_run,
        scores=scores_to_learn_from,
        clusters=clusters_of_fit,
        changed=when_changed("learn"),
    output:
        predictions=STUDIES / FIT / "predictions.parquet",
        thresholds=STUDIES / FIT / "thresholds.parquet",
    log:
        LOGS / f"learn/{FIT}.log",
    benchmark:
        BENCHMARKS / f"learn/{FIT}.tsv"
    wildcard_constraints:
        method=LEARNED,
    resources:
        mem_mb=3000,
        runtime=1440,
        gpu=GPUS,
    params:
        command=command_of("learn"),
        settings=settings_of("learn"),
        device=ON_DEVICE,
    shell:
        "{params.command} --images {input.images:q} --embeddings {input.embeddings:q}"
        " --scores {input.scores:q} --clusters {input.clusters:q}"
        " --out-predictions {output.predictions:q} --out-thresholds {output.thresholds:q}"
        " --device {params.device} --log {log:q} --settings {params.settings:q}"


rule evaluate:
    """Every metric of one method, on each test fold."""
    input:
        scores=rules.score.output.scores,
        predictions=of_fit("predictions"),
        thresholds=of_fit("thresholds"),
        changed=when_changed("evaluate"),
    output:
        metrics=STUDIES / FIT / "metrics.parquet",
        groups=STUDIES / FIT / "groups.parquet",
    log:
        LOGS / f"evaluate/{FIT}.log",
    benchmark:
        BENCHMARKS / f"evaluate/{FIT}.tsv"
    resources:
        mem_mb=2000,
        runtime=15,
    params:
        command=command_of("evaluate"),
        settings=settings_of("evaluate"),
    shell:
        "{params.command} --scores {input.scores:q} --predictions {input.predictions:q}"
        " --thresholds {input.thresholds:q} --out-metrics {output.metrics:q}"
        " --out-groups {output.groups:q} --log {log:q} --settings {params.settings:q}"


rule measure:
    """Rates by group, fairness measures and gains, with intervals that respect identity."""
    input:
        images=rules.read_dataset.output.images,
        scores=rules.score.output.scores,
        predictions=of_each_method("predictions"),
        thresholds=of_each_method("thresholds"),
        calibrator=saved_calibrator,
        embeddings=embeddings_to_calibrate,
        changed=when_changed("measure"),
    output:
        folder=directory(STUDIES / RUN / "measures.files"),
    log:
        LOGS / f"measure/{RUN}.log",
    resources:
        mem_mb=4000,
        runtime=60,
    params:
        command=command_of("measure"),
        settings=settings_of("measure"),
    shell:
        "{params.command} --images {input.images:q} --scores {input.scores:q}"
        " --predictions {input.predictions:q} --thresholds {input.thresholds:q}"
        " --calibrator {input.calibrator:q} --embeddings {input.embeddings:q}"
        " --out {output.folder:q} --log {log:q} --settings {params.settings:q}"


rule answer_questions:
    """Who is mistaken for whom, one threshold for all, the EER, searches and image quality."""
    input:
        images=rules.read_dataset.output.images,
        scores=rules.score.output.scores,
        measures=rules.measure.output.folder,
        embeddings=embeddings_of_run,
        faces=faces_of_run,
        changed=when_changed("answer_questions"),
    output:
        folder=directory(STUDIES / RUN / "answers.files"),
    log:
        LOGS / f"answer_questions/{RUN}.log",
    resources:
        mem_mb=4000,
        runtime=60,
    params:
        command=command_of("answer_questions"),
        settings=settings_of("answer_questions"),
    shell:
        "{params.command} --images {input.images:q} --scores {input.scores:q}"
        " --measures {input.measures:q} --embeddings {input.embeddings:q} --faces {input.faces:q}"
        " --out {output.folder:q} --log {log:q} --settings {params.settings:q}"


rule compare_models:
    """The differences between a data set's models, on the pairs that both scored."""
    input:
        images=rules.read_dataset.output.images,
        pairs=rules.read_dataset.output.pairs,
        scores=scores_of_each_model,
        changed=when_changed("compare_models"),
    output:
        table=STUDIES / "{study}/{dataset}/comparison.parquet",
    log:
        LOGS / "compare_models/{study}/{dataset}.log",
    resources:
        mem_mb=4000,
        runtime=60,
    params:
        command=command_of("compare_models"),
        settings=settings_of("compare_models"),
    shell:
        "{params.command} --images {input.images:q} --pairs {input.pairs:q}"
        " --scores {input.scores:q} --out {output.table:q} --log {log:q}"
        " --settings {params.settings:q}"
