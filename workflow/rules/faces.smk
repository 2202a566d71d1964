rule detect:
    """Every face in one shard of images, by MTCNN."""
    input:
        unpack(plan.inputs("detect")),
    output:
        table=CACHE / "detect/{job}.parquet",
    log:
        LOGS / "detect/{job}.log",
    benchmark:
        BENCHMARKS / "detect/{job}.tsv"
    threads: IMAGE_THREADS
    resources:
        mem_mb=lambda wildcards, threads: 2000 + 1000 * threads,
        runtime=720,
        gpu=GPUS,
    params:
        job=plan.as_json("detect"),
    shell:
        stage("detect")


rule embed:
    """One model's embeddings of one shard of faces."""
    input:
        unpack(plan.inputs("embed")),
    output:
        table=CACHE / "embed/{job}.parquet",
    log:
        LOGS / "embed/{job}.log",
    benchmark:
        BENCHMARKS / "embed/{job}.tsv"
    threads: IMAGE_THREADS
    resources:
        mem_mb=lambda wildcards, threads: 2000 + 1000 * threads,
        runtime=720,
        gpu=GPUS,
    params:
        job=plan.as_json("embed"),
    shell:
        stage("embed")


rule import_embeddings:
    """A user's own table of embeddings, checked."""
    input:
        unpack(plan.inputs("import_embeddings")),
    output:
        table=CACHE / "import_embeddings/{job}.parquet",
    log:
        LOGS / "import_embeddings/{job}.log",
    benchmark:
        BENCHMARKS / "import_embeddings/{job}.tsv"
    threads: 1
    resources:
        mem_mb=3000,
        runtime=30,
    params:
        job=plan.as_json("import_embeddings"),
    shell:
        stage("import_embeddings")


rule take_faces:
    """One shard of a data set that is aligned already, or gives its own landmarks."""
    input:
        unpack(plan.inputs("take_faces")),
    output:
        table=CACHE / "take_faces/{job}.parquet",
    log:
        LOGS / "take_faces/{job}.log",
    benchmark:
        BENCHMARKS / "take_faces/{job}.tsv"
    threads: 1
    resources:
        mem_mb=3000,
        runtime=15,
    params:
        job=plan.as_json("take_faces"),
    shell:
        stage("take_faces")


rule project:
    """Another model's embeddings, through a network trained on them."""
    input:
        unpack(plan.inputs("project")),
    output:
        table=CACHE / "project/{job}.parquet",
    log:
        LOGS / "project/{job}.log",
    benchmark:
        BENCHMARKS / "project/{job}.tsv"
    threads: 1
    resources:
        mem_mb=3000,
        runtime=60,
    params:
        job=plan.as_json("project"),
    shell:
        stage("project")
