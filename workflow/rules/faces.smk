rule detect:
    """Every face in one shard of images, by MTCNN."""
    input:
        locations=rules.list_pictures.output.locations,
        changed=when_changed("detect"),
    output:
        faces=CACHE / "{dataset}/faces/{shard}.parquet",
    log:
        LOGS / "detect/{dataset}/{shard}.log",
    benchmark:
        BENCHMARKS / "detect/{dataset}/{shard}.tsv"
    wildcard_constraints:
        dataset=one_of(filter(data.needs_detection, project.config.datasets)),
    priority: 1  # or a short job on one core would keep it waiting
    threads: image_threads
    resources:
        mem_mb=lambda wildcards, threads: 2000 + 1000 * threads,
        runtime=720,
        gpu=GPUS,
    params:
        command=command_of("detect"),
        settings=settings_of("detect"),
        root=root_of_images,
        device=ON_DEVICE,
    shell:
        "{params.command} --locations {input.locations:q} --root {params.root:q}"
        " --out {output.faces:q} --device {params.device} --threads {threads} --log {log:q}"
        " --settings {params.settings:q}"


rule take_faces:
    """One shard of a data set that is aligned already, or gives its own landmarks."""
    input:
        locations=rules.list_pictures.output.locations,
        changed=when_changed("take_faces"),
    output:
        faces=CACHE / "{dataset}/faces/{shard}.parquet",
    log:
        LOGS / "take_faces/{dataset}/{shard}.log",
    wildcard_constraints:
        dataset=one_of(name for name in project.config.datasets if not data.needs_detection(name)),
    resources:
        mem_mb=3000,
        runtime=15,
    params:
        command=command_of("take_faces"),
        settings=settings_of("take_faces"),
        root=root_of_images,
    shell:
        "{params.command} --locations {input.locations:q} --root {params.root:q}"
        " --out {output.faces:q} --log {log:q} --settings {params.settings:q}"


rule embed:
    """One embedding per face, on a GPU if there is one."""
    input:
        faces=faces_of_shard,
        weights=weights_of_model,
        folder=folder_of_images,
        changed=when_changed("embed"),
    output:
        embeddings=CACHE / "{dataset}/embeddings/{model}/{crop}/{shard}.parquet",
    log:
        LOGS / "embed/{dataset}/{model}/{crop}/{shard}.log",
    benchmark:
        BENCHMARKS / "embed/{dataset}/{model}/{crop}/{shard}.tsv"
    wildcard_constraints:
        crop=r"(?!projected|imported)[\w-]+",
    priority: 1  # or a short job on one core would keep it waiting
    threads: image_threads
    resources:
        mem_mb=lambda wildcards, threads: 2000 + 1000 * threads,
        runtime=720,
        gpu=GPUS,
    params:
        command=command_of("embed"),
        settings=settings_of("embed"),
        root=root_of_images,
        device=ON_DEVICE,
    shell:
        "{params.command} --faces {input.faces:q} --weights {input.weights:q}"
        " --root {params.root:q} --out {output.embeddings:q} --device {params.device}"
        " --threads {threads} --log {log:q} --settings {params.settings:q}"


rule project:
    """Another model's embeddings, through a network trained on them."""
    input:
        embeddings=shard_of_base,
        weights=weights_of_model,
        changed=when_changed("project"),
    output:
        embeddings=CACHE / "{dataset}/embeddings/{model}/{crop}/{shard}.parquet",
    log:
        LOGS / "project/{dataset}/{model}/{crop}/{shard}.log",
    benchmark:
        BENCHMARKS / "project/{dataset}/{model}/{crop}/{shard}.tsv"
    wildcard_constraints:
        crop=r"projected[\w-]*",
    resources:
        mem_mb=3000,
        runtime=60,
    params:
        command=command_of("project"),
        settings=settings_of("project"),
    shell:
        "{params.command} --embeddings {input.embeddings:q} --weights {input.weights:q}"
        " --out {output.embeddings:q} --log {log:q} --settings {params.settings:q}"


rule import_embeddings:
    """A user's own table of embeddings, checked."""
    input:
        embeddings=own_file_of_model,
        changed=when_changed("import_embeddings"),
    output:
        embeddings=CACHE / "{dataset}/embeddings/{model}/imported/0.parquet",
    log:
        LOGS / "import_embeddings/{dataset}/{model}.log",
    resources:
        mem_mb=3000,
        runtime=30,
    params:
        command=command_of("import_embeddings"),
        settings=settings_of("import_embeddings"),
    shell:
        "{params.command} --embeddings {input.embeddings:q} --out {output.embeddings:q}"
        " --log {log:q} --settings {params.settings:q}"
