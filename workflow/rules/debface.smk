rule train:
    """One network. A killed job resumes from its last checkpoint."""
    input:
        images=until_trained(lambda name: image_tables(models.training_sets(name))),
        logits=until_trained(lambda name: shards_of(models.training_logits(name))),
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
    priority: 2
    threads: lambda w: project.training_threads(w.training)
    resources:
        mem_mb=lambda w: 16000 * project.config.training(w.training).processes,
        nodes=1,  # its processes meet on the loopback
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
        roots=untracked(lambda w: image_roots(models.training_sets(w.training))),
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


rule compare:
    """The pooled test sets, BaseFace's erasure, and each model's results on them and the benchmarks."""
    name:
        rule_name_for("compare")
    input:
        images=lambda w: image_tables(study_of(w).datasets),
        pairs=lambda w: pair_tables(study_of(w).benchmarks.values()),
        logits=lambda w: shards_of(study_of(w).logits),
        embeddings=lambda w: embeddings_of_parts(w, *study_of(w).compared_parts),
        histories=lambda w: histories_of(study_of(w).splitting_trainings),
        changed=when_changed("compare"),
    output:
        comparison=directory(STUDIES / "{study}/comparison.files"),
        test_pool=STUDIES / "{study}/pools/test.parquet",
        probe_pool=STUDIES / "{study}/pools/probes.parquet",
        erasure=STUDIES / "{study}/erasure.safetensors",
    log:
        LOGS / "compare/{study}.log",
    priority: 1  # it is long, and other jobs wait for it
    resources:
        mem_mb=8000,
        runtime=240,
    params:
        job=job("compare"),
        parts=lambda w: study_of(w).parts,
        benchmarks=lambda w: list(study_of(w).benchmarks),
        labels=lambda w: study_of(w).labels,
        settings=lambda w: study_of(w).measuring,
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
    priority: 1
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
    priority: 1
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
        roots=untracked(lambda w: image_roots(study_of(w).parts["decoders"].datasets)),
        device=DEVICE,
    shell:
        "{params.job}"
