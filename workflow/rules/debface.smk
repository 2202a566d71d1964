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


def embeddings_of_parts(wildcards: Wildcards, *names: str) -> list[str]:
    parts = study_of(wildcards).parts
    return shards_of(table for name in names for table in parts[name].embeddings)


def embeddings_compared(wildcards: Wildcards) -> list[str]:
    names = [name for name in study_of(wildcards).parts if name not in ("probes", "decoders")]
    return embeddings_of_parts(wildcards, *names)


def pairs_of_benchmarks(wildcards: Wildcards) -> list[str]:
    datasets = study_of(wildcards).benchmarks.values()
    return expand(rules.read_dataset.output.pair_table, dataset=datasets)


def histories_of_split(wildcards: Wildcards) -> list[str]:
    """The trainings' histories, which say who was held out."""
    study = study_of(wildcards)
    trainings = study.compared_trainings.values() if study.split else []
    return expand(rules.train.output.history, training=trainings)


rule compare:
    """The pooled test sets, BaseFace's erasure, and each model's results on them and the benchmarks."""
    name:
        rule_name_for("compare")
    input:
        images=lambda w: image_tables(study_of(w).datasets),
        pairs=pairs_of_benchmarks,
        logits=lambda w: shards_of(study_of(w).logits),
        embeddings=embeddings_compared,
        histories=histories_of_split,
        changed=when_changed("compare"),
    output:
        comparison=directory(STUDIES / "{study}/comparison.files"),
        test_pool=STUDIES / "{study}/pools/test.parquet",
        probe_pool=STUDIES / "{study}/pools/probes.parquet",
        erasure=STUDIES / "{study}/erasure.safetensors",
    log:
        LOGS / "compare/{study}.log",
    resources:
        mem_mb=8000,
        runtime=240,
    params:
        job=job("compare"),
        parts=lambda w: study_of(w).parts,
        benchmarks=lambda w: list(study_of(w).benchmarks),
        labels=lambda w: study_of(w).labels,
        trained_on=lambda w: study_of(w).trained_on,
        split=lambda w: study_of(w).split,
        attributes=lambda w: study_of(w).settings.attributes,
        people_limit=lambda w: study_of(w).settings.people_limit,
        pooling=lambda w: study_of(w).settings.pooling,
        max_lost_share=project.config.max_lost_share,
        seed=project.config.seed,
    shell:
        "{params.job}"


rule probe:
    """Fresh probes for each attribute, on each model's identity features."""
    input:
        pool=rule_of("compare").output.probe_pool,
        erasure=rule_of("compare").output.erasure,
        embeddings=lambda w: embeddings_of_parts(w, "probes"),
        changed=when_changed("probe"),
    output:
        table=STUDIES / "{study}/probes.parquet",
    log:
        LOGS / "probe/{study}.log",
    resources:
        mem_mb=32000,
        runtime=720,
    params:
        job=job("probe"),
        part=lambda w: study_of(w).parts["probes"],
        attributes=lambda w: study_of(w).settings.attributes,
        probe_folds=lambda w: study_of(w).settings.probe_folds,
        seed=project.config.seed,
    shell:
        "{params.job}"


rule decode:
    """A decoder for each block, and its reconstructions of people it has not seen."""
    input:
        pool=rule_of("compare").output.test_pool,
        features=lambda w: embeddings_of_parts(w, "decoders"),
        samples=lambda w: places_of_faces(study_of(w).parts["decoders"].datasets),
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
        job=job("decode"),
        part=lambda w: study_of(w).parts["decoders"],
        decoders=lambda w: study_of(w).settings.decoders,
        seed=project.config.seed,
        roots=untracked(
            lambda w: {d: image_root(d) for d in study_of(w).parts["decoders"].datasets}
        ),
        device=DEVICE,
    shell:
        "{params.job}"
