SCORES, MEASURES = rules.score.output.scores, rules.calibrate.output.measures


rule report:
    """A study's files of numbers, its paper's tables and figures, its page and its verdict."""
    name:
        rule_name_for("report")
    input:
        images=lambda w: image_tables(study_of(w).datasets),
        pairs=of_calibration(lambda s: pair_tables(s.datasets)),
        scores=of_calibration(lambda s: of_runs(SCORES, s, s.plan.available_runs)),
        measures=of_calibration(lambda s: of_runs(MEASURES, s, s.runs)),
        clusters=of_calibration(lambda s: [clusters_of_fit(s, *m) for m in s.montages()]),
        locations=of_calibration(lambda s: locations_of(run.dataset for run, _ in s.montages())),
        comparison=of_debface(lambda s: file_of(rule_of("compare").output.comparison, study=s.name)),
        probes=if_part(rules.probe.output.table, "probes"),
        decoded=if_part(rules.decode.output.table, "decoders"),
        histories=of_debface(lambda s: histories_of(s.trainings)),
        changed=when_changed("report"),
    output:
        folder=directory(STUDIES / "{study}/report.files"),
    log:
        LOGS / "report/{study}.log",
    priority: -1  # nothing waits for it
    resources:
        mem_mb=8000,
        runtime=120,
    params:
        job=job("report"),
        plan=of_calibration(lambda study: study.plan, None),
        figures=of_calibration(lambda study: study.figures()),
        debface=of_debface(lambda study: study.plan, None),
        config=lambda w: project.config_used_by(study_of(w)),
        listings=lambda w: project.image_digests(study_of(w)),
        keep=sorted(project.keep),
        timed=untracked(of_calibration(timed_steps)),
        roots=untracked(of_calibration(lambda s: [image_root(r.dataset) for r, _ in s.montages()])),
    shell:
        "{params.job}"


for name, settings in project.config.studies.items():

    rule:
        name:
            f"tables.{name}"
        input:
            sources=[file_of(rule_of("report").output.folder, study=name)],
            changed=when_changed("publish", f"tables.{name}"),
        output:
            files=[STUDIES / name / VERDICT, *captioned_files(name)],
        log:
            LOGS / f"publish/tables.{name}.log",
        localrule: True
        params:
            job=job("publish", f"tables.{name}"),
            outdated=without_inputs(project.results / name / f for f in outdated_files(settings)),
        shell:
            "{params.job}"

    # It has no output, so that every run ends on its verdict.
    rule:
        name:
            name
        input:
            unpack(lambda wildcards, name=name: everything_of([name])),
        log:
            LOGS / f"conclude/{name}.log",
        localrule: True
        params:
            job=job("conclude", name),
            is_demo=project.are_demos([name]),
            enforces=ENFORCES,
        shell:
            "{params.job}"


for name in project.config.trainings:

    rule:
        name:
            f"model.{name}"
        input:
            sources=expand([*rules.train.output, *rules.export_onnx.output], training=name),
            changed=when_changed("publish", f"model.{name}"),
        output:
            files=list(map(str, model_files(RESULTS, name))),
        log:
            LOGS / f"publish/model.{name}.log",
        localrule: True
        params:
            job=job("publish", f"model.{name}"),
        shell:
            "{params.job}"


for name in project.config.datasets:

    rule:
        name:
            f"pairs.{name}"
        input:
            file_of(rules.write_pairs.output.file, dataset=name),


for name in ("faces", "embeddings", "scores", "predictions", "tables", "figures"):
    if name not in project.config.studies:

        rule:
            name:
                name
            input:
                lambda wildcards, name=name: files_until(name, default_studies()),
