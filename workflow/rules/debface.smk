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
