def image_tables(datasets: Iterable[str]) -> list[str]:
    return expand(rules.read_dataset.output.image_table, dataset=list(dict.fromkeys(datasets)))


def places_of_faces(datasets: Iterable[str]) -> list[str]:
    """The tables of where each data set's aligned faces are, and the packs that hold them."""
    files = []
    for dataset in dict.fromkeys(datasets):
        if data.is_aligned(dataset):
            files += expand(rules.list_pictures.output.locations, dataset=dataset)
        else:
            shards = range(data.shards(dataset))
            files += expand(list(rules.pack.output), dataset=dataset, shard=shards)
    return files


def samples_of_training(name: str) -> list[str]:
    embeddings = shards_of(models.training_embeddings(name))
    return embeddings or places_of_faces(models.training_sets(name))


def logits_of_training(name: str) -> list[str]:
    return shards_of(t for labels in models.training_labels(name) for t in labels.logits.values())


def base_of_training(name: str) -> Files:
    training = project.config.training(name)
    is_demoid = training.objective == "demoid"
    return file_of(rules.train.output.weights, training=training.base) if is_demoid else []


def until_trained(files_of: Callable[[str], Files]) -> Callable[[Wildcards], Files]:
    """A finished training takes no input, so that days of work upstream are not redone for it.

    In a module it does: there Snakemake would run it again for the change of its inputs.
    """

    def files(wildcards: Wildcards) -> Files:
        is_forced = any(name in ("train", "pack") or "/trainings/" in name for name in forced())
        outputs = fill(rules.train.output, wildcards)
        is_done = is_current("train", wildcards) and all(map(Path.exists, outputs))
        if is_done and is_planning_a_run() and not (is_forced or IS_MODULE):
            return []
        if not is_done:
            say(f"Training is needed for {wildcards.training}.")
        return files_of(wildcards.training)

    return explained(files)


rule train:
    """One network. A killed job resumes from its last checkpoint."""
    input:
        images=until_trained(lambda name: image_tables(models.training_sets(name))),
        logits=until_trained(logits_of_training),
        samples=until_trained(samples_of_training),
        # A cluster's node forces every job of the rule that it is sent, and must not redo the base.
        base=until_trained(base_of_training) if IS_MAIN_PROCESS else [],
        changed=when_changed("train"),
    output:
        weights=CACHE / "trainings/{training}/weights.safetensors",
        history=CACHE / "trainings/{training}/history.parquet",
    log:
        LOGS / "train/{training}.log",
    benchmark:
        BENCHMARKS / "train/{training}.tsv"
    threads: lambda w: project.training_threads(w.training)
    resources:
        mem_mb=16000,
        runtime=2880,
        gpu=lambda w: GPUS * project.config.training(w.training).processes,
    params:
        job=job("train"),
        recipe=lambda w: models.recipe(w.training),
        version=lambda w: models.version(w.training),  # a digest of the recipe, data and all
        training=untracked(lambda w: project.config.training(w.training)),
        seed=untracked(lambda w: project.config.seed),
        labels=untracked(lambda w: models.training_labels(w.training)),
        base_weights=untracked(lambda w: str(base_of_training(w.training) or "") or None),
        roots=untracked(lambda w: {d: image_root(d) for d in models.training_sets(w.training)}),
        gpus=untracked(lambda w: project.config.training(w.training).processes),
        device=DEVICE,
    shell:
        "{params.job}"


rule export_onnx:
    """A trained network as ONNX."""
    input:
        network=rules.train.output.weights,
        changed=when_changed("export_onnx"),
    output:
        weights=CACHE / "trainings/{training}/weights.onnx",
    log:
        LOGS / "export_onnx/{training}.log",
    resources:
        mem_mb=3000,
        runtime=15,
    params:
        job=job("export_onnx"),
    shell:
        "{params.job}"
