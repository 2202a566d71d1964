rule assemble:
    """Labelled data sets, pooled into one test set."""
    input:
        labels=labels_of_part,
        trained_on=images_trained_on,
        histories=histories_of_split,
        changed=when_changed("assemble"),
    output:
        pool=STUDIES / "{study}/pools/{part}.parquet",
    log:
        LOGS / "assemble/{study}/{part}.log",
    wildcard_constraints:
        part="[a-z]+",
    resources:
        mem_mb=6000,
        runtime=30,
    params:
        command=command_of("assemble"),
        settings=settings_of("assemble"),
    shell:
        "{params.command} --labels {input.labels:q} --trained-on {input.trained_on:q}"
        " --histories {input.histories:q} --out {output.pool:q} --log {log:q}"
        " --settings {params.settings:q}"


rule fit_erasure:
    """This project's extension: an erasure of the attributes from BaseFace's features."""
    input:
        labels=lambda wildcards: files_of_labels(study_of(wildcards.study).parts["erasure"].labels),
        embeddings=embeddings_of_part("erasure"),
        pools=pools_tested,
        benchmarks=images_of_benchmarks,
        changed=when_changed("fit_erasure"),
    output:
        erasure=STUDIES / "{study}/erasure.parquet",
    log:
        LOGS / "fit_erasure/{study}.log",
    resources:
        mem_mb=8000,
        runtime=60,
    params:
        command=command_of("fit_erasure"),
        settings=settings_of("fit_erasure"),
    shell:
        "{params.command} --labels {input.labels:q} --embeddings {input.embeddings:q}"
        " --pools {input.pools:q} --benchmarks {input.benchmarks:q} --out {output.erasure:q}"
        " --log {log:q} --settings {params.settings:q}"


rule compare_cohorts:
    """Each model's AUC by cohort, and its false accepts between groups."""
    input:
        pool=pool_of("test"),
        embeddings=embeddings_of_part("test"),
        erasure=erasure_for("test"),
        changed=when_changed("compare_cohorts"),
    output:
        cohorts=STUDIES / "{study}/cohorts.parquet",
        false_accepts=STUDIES / "{study}/false_accepts.parquet",
        impostors=STUDIES / "{study}/impostors.parquet",
    log:
        LOGS / "compare_cohorts/{study}.log",
    resources:
        mem_mb=8000,
        runtime=120,
    params:
        command=command_of("compare_cohorts"),
        settings=settings_of("compare_cohorts"),
    shell:
        "{params.command} --pool {input.pool:q} --embeddings {input.embeddings:q}"
        " --erasure {input.erasure:q} --out-cohorts {output.cohorts:q}"
        " --out-false-accepts {output.false_accepts:q} --out-impostors {output.impostors:q}"
        " --log {log:q} --settings {params.settings:q}"


rule estimate:
    """The accuracy of demographic estimates by cohort."""
    input:
        pool=pool_of("estimation"),
        logits=embeddings_of_part("estimation"),
        changed=when_changed("estimate"),
    output:
        table=STUDIES / "{study}/estimation.parquet",
    log:
        LOGS / "estimate/{study}.log",
    resources:
        mem_mb=4000,
        runtime=30,
    params:
        command=command_of("estimate"),
        settings=settings_of("estimate"),
    shell:
        "{params.command} --pool {input.pool:q} --logits {input.logits:q} --out {output.table:q}"
        " --log {log:q} --settings {params.settings:q}"


rule probe:
    """Fresh probes for each attribute, on each model's identity features."""
    input:
        pool=pool_of("probes"),
        embeddings=embeddings_of_part("probes"),
        erasure=erasure_for("probes"),
        changed=when_changed("probe"),
    output:
        table=STUDIES / "{study}/probes.parquet",
    log:
        LOGS / "probe/{study}.log",
    resources:
        mem_mb=32000,
        runtime=720,
    params:
        command=command_of("probe"),
        settings=settings_of("probe"),
    shell:
        "{params.command} --pool {input.pool:q} --embeddings {input.embeddings:q}"
        " --erasure {input.erasure:q} --out {output.table:q} --log {log:q}"
        " --settings {params.settings:q}"


rule run_benchmark:
    """One benchmark's protocol, for each model."""
    input:
        images=table_of_benchmark(rules.read_dataset.output.images),
        pairs=table_of_benchmark(rules.read_dataset.output.pairs),
        embeddings=embeddings_of_benchmark,
        erasure=lambda wildcards: erasure_for(wildcards.benchmark)(wildcards),
        changed=when_changed("run_benchmark"),
    output:
        table=STUDIES / "{study}/benchmarks/{benchmark}.parquet",
    log:
        LOGS / "run_benchmark/{study}/{benchmark}.log",
    wildcard_constraints:
        benchmark="[a-z_]+",
    resources:
        mem_mb=8000,
        runtime=60,
    params:
        command=command_of("run_benchmark"),
        settings=settings_of("run_benchmark"),
    shell:
        "{params.command} --images {input.images:q} --pairs {input.pairs:q}"
        " --embeddings {input.embeddings:q} --erasure {input.erasure:q} --out {output.table:q}"
        " --log {log:q} --settings {params.settings:q}"


rule decode:
    """A decoder for each block, and its reconstructions of people it has not seen."""
    input:
        unpack(lambda wildcards: aligned_faces(decoded_datasets(wildcards))),
        pool=pool_of("test"),
        features=embeddings_of_part("decoders"),
        changed=when_changed("decode"),
    output:
        table=STUDIES / "{study}/decoded.parquet",
    log:
        LOGS / "decode/{study}.log",
    threads: 1
    resources:
        mem_mb=16000,
        runtime=720,
        gpu=GPUS,
    params:
        command=command_of("decode"),
        settings=settings_of("decode"),
        roots=untracked(lambda wildcards: list(map(root_of, decoded_datasets(wildcards)))),
        device=ON_DEVICE,
    shell:
        "{params.command} --pool {input.pool:q} --features {input.features:q}"
        " --samples {input.samples:q} --crops {input.crops:q} --roots {params.roots:q}"
        " --out {output.table:q} --device {params.device} --threads {threads} --log {log:q}"
        " --settings {params.settings:q}"
