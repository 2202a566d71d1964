rule assemble:
    """Labelled data sets, pooled into one test set."""
    input:
        unpack(plan.inputs("assemble")),
    output:
        table=CACHE / "assemble/{job}.parquet",
    log:
        LOGS / "assemble/{job}.log",
    benchmark:
        BENCHMARKS / "assemble/{job}.tsv"
    threads: 1
    resources:
        mem_mb=6000,
        runtime=30,
    params:
        job=plan.as_json("assemble"),
    shell:
        stage("assemble")


rule compare_cohorts:
    """Each model's AUC by cohort, and its false accepts between groups."""
    input:
        unpack(plan.inputs("compare_cohorts")),
    output:
        aucs=CACHE / "compare_cohorts/{job}.parquet",
        false_accepts=CACHE / "compare_cohorts/{job}.false_accepts.parquet",
        impostors=CACHE / "compare_cohorts/{job}.impostors.parquet",
    log:
        LOGS / "compare_cohorts/{job}.log",
    benchmark:
        BENCHMARKS / "compare_cohorts/{job}.tsv"
    threads: 1
    resources:
        mem_mb=8000,
        runtime=120,
    params:
        job=plan.as_json("compare_cohorts"),
    shell:
        stage("compare_cohorts")


rule estimate:
    """The accuracy of demographic estimates by cohort."""
    input:
        unpack(plan.inputs("estimate")),
    output:
        table=CACHE / "estimate/{job}.parquet",
    log:
        LOGS / "estimate/{job}.log",
    benchmark:
        BENCHMARKS / "estimate/{job}.tsv"
    threads: 1
    resources:
        mem_mb=4000,
        runtime=30,
    params:
        job=plan.as_json("estimate"),
    shell:
        stage("estimate")


rule probe:
    """Fresh probes on each model's identity features."""
    input:
        unpack(plan.inputs("probe")),
    output:
        table=CACHE / "probe/{job}.parquet",
    log:
        LOGS / "probe/{job}.log",
    benchmark:
        BENCHMARKS / "probe/{job}.tsv"
    threads: 1
    resources:
        mem_mb=32000,
        runtime=720,
    params:
        job=plan.as_json("probe"),
    shell:
        stage("probe")


rule run_benchmark:
    """One benchmark's protocol, for each model."""
    input:
        unpack(plan.inputs("run_benchmark")),
    output:
        table=CACHE / "run_benchmark/{job}.parquet",
    log:
        LOGS / "run_benchmark/{job}.log",
    benchmark:
        BENCHMARKS / "run_benchmark/{job}.tsv"
    threads: 1
    resources:
        mem_mb=8000,
        runtime=60,
    params:
        job=plan.as_json("run_benchmark"),
    shell:
        stage("run_benchmark")


rule decode:
    """Faces reconstructed from each block."""
    input:
        unpack(plan.inputs("decode")),
    output:
        table=CACHE / "decode/{job}.parquet",
    log:
        LOGS / "decode/{job}.log",
    benchmark:
        BENCHMARKS / "decode/{job}.tsv"
    threads: 1
    resources:
        mem_mb=16000,
        runtime=720,
        gpu=GPUS,
    params:
        job=plan.as_json("decode"),
    shell:
        stage("decode")
