rule summarise:
    """A calibration study's results, gathered into its CSV files and predictions."""
    input:
        scores=of_each_run(rules.score.output.scores),
        losses=of_each_run(rules.score.output.losses),
        measures=of_each_run(rules.measure.output.folder),
        answers=of_each_run(rules.answer_questions.output.folder),
        comparisons=comparisons_of_study,
        metrics=of_each_fit("metrics"),
        thresholds=of_each_fit("thresholds"),
        predictions=of_each_fit("predictions"),
        changed=when_changed("summarise"),
    output:
        folder=directory(STUDIES / "{study}/summary.files"),
    log:
        LOGS / "summarise/{study}.log",
    resources:
        mem_mb=3000,
        runtime=15,
    params:
        command=command_of("summarise"),
        settings=settings_of("summarise"),
    shell:
        "{params.command} --scores {input.scores:q} --losses {input.losses:q}"
        " --measures {input.measures:q} --answers {input.answers:q}"
        " --comparisons {input.comparisons:q} --metrics {input.metrics:q}"
        " --thresholds {input.thresholds:q} --predictions {input.predictions:q}"
        " --out {output.folder:q} --log {log:q} --settings - <<< {params.settings:q}"


rule tabulate:
    """A paper's tables, beside the published values."""
    input:
        unpack(results_of_study),
        changed=when_changed("tabulate"),
    output:
        folder=directory(STUDIES / "{study}/tables.files"),
    log:
        LOGS / "tabulate/{study}.log",
    resources:
        mem_mb=2000,
        runtime=15,
    params:
        command=command_of("tabulate"),
        settings=settings_of("tabulate"),
        files=results_as_flags,
        timings=untracked(timings_of_study),
    shell:
        "{params.command} {params.files:q} --timings {params.timings:q} --out {output.folder:q}"
        " --log {log:q} --settings {params.settings:q}"


rule plot:
    """One of a paper's figures, and a block that shows it on the page."""
    input:
        sources=sources_of_figure,
        changed=when_changed("plot"),
    output:
        block=STUDIES / "{study}/figures/{figure}.html",
        pdf=RESULTS / "{study}/figures/{figure}.pdf",
        png=report(
            RESULTS / "{study}/figures/{figure}.png",
            caption=str(home.CAPTIONS / "outputs/figure.rst"),
            category="{study}",
            labels={"file": "{figure}.png"},
        ),
    log:
        LOGS / "plot/{study}/{figure}.log",
    wildcard_constraints:
        figure=r"figure_\w+",
    resources:
        mem_mb=2000,
        runtime=30,
    params:
        command=command_of("plot"),
        settings=settings_of("plot"),
        root=untracked(root_of_figure),
        caption=untracked(caption_of_figure),
    shell:
        "{params.command} --sources {input.sources:q} --root {params.root:q}"
        " --out-block {output.block:q} --out-pdf {output.pdf:q} --out-png {output.png:q}"
        " --log {log:q} --settings {params.settings:q}"


rule write_page:
    """A study's report, and the verdict that a run ends on."""
    input:
        unpack(results_of_study),
        figures=lambda wildcards: figures_of(rules.plot.output.block, wildcards.study),
        changed=when_changed("write_page"),
    output:
        verdict=STUDIES / "{study}/verdict.json",
        page=report(
            RESULTS / "{study}/report.html",
            caption=str(home.CAPTIONS / "outputs/report.rst"),
            category="{study}",
            labels={"file": "report.html"},
        ),
    log:
        LOGS / "write_page/{study}.log",
    resources:
        mem_mb=2000,
        runtime=15,
    params:
        command=command_of("write_page"),
        settings=settings_of("write_page"),
        files=results_as_flags,
        timings=untracked(timings_of_study),
    shell:
        "{params.command} {params.files:q} --timings {params.timings:q}"
        " --out-verdict {output.verdict:q} --out-page {output.page:q} --log {log:q}"
        " --settings {params.settings:q}"
