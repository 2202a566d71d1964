rule score:
    """The cosine of each pair that the protocol keeps, and the count of those it drops."""
    input:
        unpack(plan.inputs("score")),
    output:
        scores=CACHE / "score/{job}.parquet",
        losses=CACHE / "score/{job}.losses.parquet",
    log:
        LOGS / "score/{job}.log",
    benchmark:
        BENCHMARKS / "score/{job}.tsv"
    threads: 1
    resources:
        mem_mb=2000,
        runtime=15,
    params:
        job=plan.as_json("score"),
    shell:
        stage("score")


rule cluster:
    """k-means or a Gaussian mixture on each fold's calibration images."""
    input:
        unpack(plan.inputs("cluster")),
    output:
        table=CACHE / "cluster/{job}.parquet",
    log:
        LOGS / "cluster/{job}.log",
    benchmark:
        BENCHMARKS / "cluster/{job}.tsv"
    threads: FOLD_THREADS
    resources:
        mem_mb=3000,
        runtime=240,
    params:
        job=plan.as_json("cluster"),
    shell:
        stage("cluster")


rule prepare_pycave:
    """The points and folds for PyCave."""
    input:
        unpack(plan.inputs("prepare_pycave")),
    output:
        table=CACHE / "prepare_pycave/{job}.parquet",
    log:
        LOGS / "prepare_pycave/{job}.log",
    benchmark:
        BENCHMARKS / "prepare_pycave/{job}.tsv"
    threads: 1
    resources:
        mem_mb=2000,
        runtime=15,
    params:
        job=plan.as_json("prepare_pycave"),
    shell:
        stage("prepare_pycave")


rule cluster_pycave:
    """The same clusters by PyCave, in its own environment."""
    input:
        unpack(plan.inputs("cluster_pycave")),
    output:
        table=CACHE / "cluster_pycave/{job}.parquet",
    log:
        LOGS / "cluster_pycave/{job}.log",
    benchmark:
        BENCHMARKS / "cluster_pycave/{job}.tsv"
    conda:
        str(home.PYCAVE_ENVIRONMENT)
    threads: 1
    resources:
        mem_mb=8000,
        runtime=720,
    params:
        script=home.PYCAVE_SCRIPT,
        job=plan.as_json("cluster_pycave"),
    shell:
        "python {params.script:q} <<< {params.job:q} > {log:q} 2>&1"


rule calibrate:
    """Held-out probabilities and thresholds of one method, for every fold."""
    input:
        unpack(plan.inputs("calibrate")),
    output:
        predictions=CACHE / "calibrate/{job}.parquet",
        thresholds=CACHE / "calibrate/{job}.thresholds.parquet",
    log:
        LOGS / "calibrate/{job}.log",
    benchmark:
        BENCHMARKS / "calibrate/{job}.tsv"
    threads: 1
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        job=plan.as_json("calibrate"),
    shell:
        stage("calibrate")


rule learn:
    """The same for a method that trains a network."""
    input:
        unpack(plan.inputs("learn")),
    output:
        predictions=CACHE / "learn/{job}.parquet",
        thresholds=CACHE / "learn/{job}.thresholds.parquet",
    log:
        LOGS / "learn/{job}.log",
    benchmark:
        BENCHMARKS / "learn/{job}.tsv"
    threads: 1
    resources:
        mem_mb=3000,
        runtime=1440,
        gpu=GPUS,
    params:
        job=plan.as_json("learn"),
    shell:
        stage("learn")


rule evaluate:
    """Every metric of one method, on each test fold."""
    input:
        unpack(plan.inputs("evaluate")),
    output:
        metrics=CACHE / "evaluate/{job}.parquet",
        groups=CACHE / "evaluate/{job}.groups.parquet",
    log:
        LOGS / "evaluate/{job}.log",
    benchmark:
        BENCHMARKS / "evaluate/{job}.tsv"
    threads: 1
    resources:
        mem_mb=2000,
        runtime=15,
    params:
        job=plan.as_json("evaluate"),
    shell:
        stage("evaluate")


rule measure:
    """Rates by group, fairness measures and gains, with intervals that respect identity."""
    input:
        unpack(plan.inputs("measure")),
    output:
        groups=CACHE / "measure/{job}.parquet",
        fairness=CACHE / "measure/{job}.fairness.parquet",
        gains=CACHE / "measure/{job}.gains.parquet",
        curves=CACHE / "measure/{job}.curves.parquet",
    log:
        LOGS / "measure/{job}.log",
    benchmark:
        BENCHMARKS / "measure/{job}.tsv"
    threads: 1
    resources:
        mem_mb=4000,
        runtime=60,
    params:
        job=plan.as_json("measure"),
    shell:
        stage("measure")
