rule summarise:
    """A study's results, gathered into its CSV files and predictions."""
    input:
        unpack(plan.inputs("summarise")),
    output:
        folder=directory(CACHE / "summarise/{job}"),
    log:
        LOGS / "summarise/{job}.log",
    benchmark:
        BENCHMARKS / "summarise/{job}.tsv"
    threads: 1
    resources:
        mem_mb=3000,
        runtime=15,
    params:
        job=plan.as_json("summarise"),
    shell:
        stage("summarise")


rule tabulate:
    """A paper's tables, beside the published values."""
    input:
        unpack(plan.inputs("tabulate")),
    output:
        folder=directory(CACHE / "tabulate/{job}"),
    log:
        LOGS / "tabulate/{job}.log",
    benchmark:
        BENCHMARKS / "tabulate/{job}.tsv"
    threads: 1
    resources:
        mem_mb=1000,
        runtime=15,
    params:
        job=plan.as_json("tabulate"),
    shell:
        stage("tabulate")


rule plot:
    """One figure."""
    input:
        unpack(plan.inputs("plot")),
    output:
        folder=directory(CACHE / "plot/{job}"),
    log:
        LOGS / "plot/{job}.log",
    benchmark:
        BENCHMARKS / "plot/{job}.tsv"
    threads: 1
    resources:
        mem_mb=2000,
        runtime=30,
    params:
        job=plan.as_json("plot"),
    shell:
        stage("plot")


rule write_page:
    """A study's report.html."""
    input:
        unpack(plan.inputs("write_page")),
    output:
        file=CACHE / "write_page/{job}.html",
    log:
        LOGS / "write_page/{job}.log",
    benchmark:
        BENCHMARKS / "write_page/{job}.tsv"
    threads: 1
    resources:
        mem_mb=2000,
        runtime=15,
    params:
        job=plan.as_json("write_page"),
    shell:
        stage("write_page")


def with_caption(publication, path):
    caption = publication.caption(path)
    if caption is None:
        return path
    labels = {"file": Path(path).name}
    return report(path, caption=str(caption), category=publication.name, labels=labels)


for publication in plan.publications:

    rule:
        name:
            publication.name
        input:
            lambda wildcards, publication=publication: targets.inputs(publication),
        output:
            [with_caption(publication, path) for path in publication.outputs],
        log:
            LOGS / f"publish/{publication.name}.log",
        localrule: True
        threads: 1
        resources:
            mem_mb=500,
            runtime=15,
        params:
            job=lambda wildcards, publication=publication: publication.as_json(),
        shell:
            stage("publish")


for unbuildable in plan.obstacles:

    rule:
        name:
            unbuildable
        input:
            lambda wildcards, name=unbuildable: targets.refuse(name),
