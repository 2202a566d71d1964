rule detect:
    """Every face in one shard of images, by MTCNN. It remembers each image by its content."""
    input:
        locations=rules.list_pictures.output.locations,
        folder=folder_of_images,
        changed=when_changed("detect"),
    output:
        faces=CACHE / "{dataset}/faces/{shard}.parquet",
    log:
        LOGS / "detect/{dataset}/{shard}.log",
    benchmark:
        BENCHMARKS / "detect/{dataset}/{shard}.tsv"
    priority: 1  # or a short job on one core would keep it waiting
    threads: lambda w: project.image_threads(w.dataset, cores())
    resources:
        mem_mb=lambda wildcards, threads: 2000 + 1000 * threads,
        runtime=720,
        gpu=GPUS,
    params:
        job=job("detect"),
        shard=shard_of,
        images=lambda w: data.images_key(w.dataset),
        root=ROOT,
        device=DEVICE,
    shell:
        "{params.job}"


rule pack:
    """One shard of a training set, aligned once into a file that training reads at random."""
    input:
        locations=rules.list_pictures.output.locations,
        faces=faces_of_shard,
        folder=folder_of_images,
        changed=when_changed("pack"),
    output:
        table=CACHE / "{dataset}/packs/{shard}.parquet",
        crops=CACHE / "{dataset}/packs/{shard}.pack",
    log:
        LOGS / "pack/{dataset}/{shard}.log",
    priority: 2  # a training waits for it
    threads: lambda w: project.image_threads(w.dataset, cores())
    resources:
        mem_mb=2000,
        runtime=720,
    params:
        job=job("pack"),
        shard=shard_of,
        images=lambda w: data.images_key(w.dataset),
        root=ROOT,
    shell:
        "{params.job}"


rule embed:
    """One embedding per face, on a GPU if there is one. It remembers each image by its content."""
    input:
        locations=rules.list_pictures.output.locations,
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
        crop=r"(landmarks|largest|centre|confident)-[\w-]+",
    priority: 1  # or a short job on one core would keep it waiting
    threads: lambda w: project.image_threads(w.dataset, cores())
    resources:
        mem_mb=lambda wildcards, threads: 2000 + 1000 * threads,
        runtime=720,
        gpu=GPUS,
    params:
        job=job("embed"),
        shard=shard_of,
        options=lambda w: models.embedder_arguments(table_of(w)),
        kind=lambda w: project.config.model(w.model).kind,
        sha256=lambda w: project.config.model(w.model).sha256,
        weights=lambda w: models.weights_key(w.model),
        images=lambda w: data.faces_key(w.dataset),
        plugins=untracked(lambda w: [project.config.model(w.model).kind]),
        root=ROOT,
        device=DEVICE,
    shell:
        "{params.job}"


rule project:
    """Another model's embeddings, through a network trained on them."""
    input:
        base=lambda w: shards_of([models.base_of(table_of(w))])[int(w.shard)],
        weights=weights_of_model,
        changed=when_changed("project"),
    output:
        embeddings=CACHE / "{dataset}/embeddings/{model}/{crop}/{shard}.parquet",
    log:
        LOGS / "project/{dataset}/{model}/{crop}/{shard}.log",
    wildcard_constraints:
        crop=r"projected[\w-]*",
    resources:
        mem_mb=3000,
        runtime=60,
    params:
        job=job("project"),
        output=lambda w: models.output_of(table_of(w)),
        sha256=lambda w: project.config.model(w.model).sha256,
        weights=lambda w: models.weights_key(w.model),
    shell:
        "{params.job}"


rule import_embeddings:
    """A user's own table of embeddings, checked."""
    input:
        embeddings=explained(own_file_of_model),
        changed=when_changed("import_embeddings"),
    output:
        table=CACHE / "{dataset}/embeddings/{model}/imported/0.parquet",
    log:
        LOGS / "import_embeddings/{dataset}/{model}.log",
    resources:
        mem_mb=3000,
        runtime=30,
    params:
        job=job("import_embeddings"),
        reading=lambda w: models.import_settings(w.model, w.dataset),
    shell:
        "{params.job}"
