# The targets that people type.

for name in project.config.studies:

    rule:
        name:
            f"tables.{name}"
        input:
            folders=folders_of_tables(name),
        output:
            files=[with_caption(name, path) for path in public_tables(name)],
        log:
            LOGS / f"publish/tables.{name}.log",
        localrule: True
        params:
            command=command_of("publish"),
            outdated=outdated_files_of(name),
        shell:
            "{params.command} --sources {input.folders:q} --outdated {params.outdated:q}"
            " --out-files {output.files:q} --log {log:q}"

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
            command=command_of("conclude"),
        shell:
            "{params.command} --verdicts {input.verdicts:q} --pages {input.pages:q} --log {log:q}"


for name in project.config.trainings:

    rule:
        name:
            f"model.{name}"
        input:
            weights=file_of(rules.train.output.weights, training=name),
            onnx=file_of(rules.export_onnx.output.weights, training=name),
            history=file_of(rules.train.output.history, training=name),
        output:
            multiext(str(RESULTS / "models" / name), ".safetensors", ".onnx", ".history.parquet"),
        log:
            LOGS / f"publish/model.{name}.log",
        localrule: True
        params:
            command=command_of("publish"),
        shell:
            "{params.command} --sources {input.weights:q} {input.onnx:q} {input.history:q}"
            " --out-files {output:q} --log {log:q}"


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
