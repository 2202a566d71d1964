rule pack:
    """One shard of a training set, aligned once and for all."""
    input:
        unpack(plan.inputs("pack")),
    output:
        table=CACHE / "pack/{job}.parquet",
        crops=CACHE / "pack/{job}.pack",
    log:
        LOGS / "pack/{job}.log",
    benchmark:
        BENCHMARKS / "pack/{job}.tsv"
    threads: IMAGE_THREADS
    resources:
        mem_mb=2000,
        runtime=720,
    params:
        job=plan.as_json("pack"),
    shell:
        stage("pack")


rule train:
    """One network. A killed job resumes from its last checkpoint."""
    input:
        unpack(plan.inputs("train")),
    output:
        weights=CACHE / "train/{job}.safetensors",
        history=CACHE / "train/{job}.parquet",
    log:
        LOGS / "train/{job}.log",
    benchmark:
        BENCHMARKS / "train/{job}.tsv"
    threads: plan.per_job("train", training_threads)
    resources:
        mem_mb=16000,
        runtime=2880,
        gpu=plan.per_job("train", lambda step: GPUS * step.settings["processes"]),
    params:
        job=plan.as_json("train"),
    shell:
        stage("train")


rule export_onnx:
    """A trained network as ONNX."""
    input:
        unpack(plan.inputs("export_onnx")),
    output:
        weights=CACHE / "export_onnx/{job}.onnx",
    log:
        LOGS / "export_onnx/{job}.log",
    benchmark:
        BENCHMARKS / "export_onnx/{job}.tsv"
    threads: 1
    resources:
        mem_mb=3000,
        runtime=15,
    params:
        job=plan.as_json("export_onnx"),
    shell:
        stage("export_onnx")


rule label:
    """A data set's demographic labels, with the missing ones model-labelled."""
    input:
        unpack(plan.inputs("label")),
    output:
        table=CACHE / "label/{job}.parquet",
    log:
        LOGS / "label/{job}.log",
    benchmark:
        BENCHMARKS / "label/{job}.tsv"
    threads: 1
    resources:
        mem_mb=6000,
        runtime=30,
    params:
        job=plan.as_json("label"),
    shell:
        stage("label")
