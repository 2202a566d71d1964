rule label:
    """A data set's demographic labels. Those of an `attribute@model` are model-labelled."""
    input:
        images=rules.read_dataset.output.images,
        logits=logits_of_labellers,
        changed=when_changed("label"),
    output:
        labels=CACHE / "{dataset}/labels/{attributes}.parquet",
    log:
        LOGS / "label/{dataset}/{attributes}.log",
    wildcard_constraints:
        attributes="identity[^/]*",
    resources:
        mem_mb=6000,
        runtime=30,
    params:
        command=command_of("label"),
        settings=settings_of("label"),
    shell:
        "{params.command} --images {input.images:q} --logits {input.logits:q}"
        " --out {output.labels:q} --log {log:q} --settings {params.settings:q}"


rule pack:
    """One shard of a training set, aligned once into a file that training reads at random."""
    input:
        faces=faces_of_shard,
        folder=folder_of_images,
        changed=when_changed("pack"),
    output:
        table=CACHE / "{dataset}/packs/{shard}.parquet",
        crops=CACHE / "{dataset}/packs/{shard}.pack",
    log:
        LOGS / "pack/{dataset}/{shard}.log",
    threads: image_threads
    resources:
        mem_mb=2000,
        runtime=720,
    params:
        command=command_of("pack"),
        settings=settings_of("pack"),
        root=root_of_images,
    shell:
        "{params.command} --faces {input.faces:q} --root {params.root:q}"
        " --out-table {output.table:q} --out-crops {output.crops:q} --threads {threads}"
        " --log {log:q} --settings {params.settings:q}"


rule train:
    """One network. A killed job resumes from its last checkpoint."""
    input:
        unpack(inputs_of_training),
    output:
        weights=CACHE / "trainings/{training}/weights.safetensors",
        history=CACHE / "trainings/{training}/history.parquet",
    log:
        LOGS / "train/{training}.log",
    benchmark:
        BENCHMARKS / "train/{training}.tsv"
    threads: lambda wildcards: thread_counts.training_threads(models.training(wildcards.training))
    resources:
        mem_mb=16000,
        runtime=2880,
        gpu=lambda wildcards: GPUS * models.training(wildcards.training).processes,
    params:
        command=command_of("train"),
        settings=settings_of("train"),
        base=base_of_training,
        roots=untracked(roots_of_training),
        device=ON_DEVICE,
    shell:
        "{params.command} --labels {input.labels:q} --samples {input.samples:q}"
        " --crops {input.crops:q} --base {params.base:q} --roots {params.roots:q}"
        " --out-weights {output.weights:q} --out-history {output.history:q}"
        " --device {params.device} --threads {threads} --log {log:q}"
        " --settings {params.settings:q}"


rule export_onnx:
    """A trained network as ONNX."""
    input:
        weights=trained_weights,
        changed=when_changed("export_onnx"),
    output:
        weights=CACHE / "trainings/{training}/weights.onnx",
    log:
        LOGS / "export_onnx/{training}.log",
    resources:
        mem_mb=3000,
        runtime=15,
    params:
        command=command_of("export_onnx"),
    shell:
        "{params.command} --weights {input.weights:q} --out {output.weights:q} --log {log:q}"
