rule download:
    """One file from the network, checked against its sha256."""
    input:
        unpack(plan.inputs("download")),
    output:
        file=CACHE / "download/{job}.download",
    log:
        LOGS / "download/{job}.log",
    benchmark:
        BENCHMARKS / "download/{job}.tsv"
    localrule: True  # compute nodes often have no network
    threads: 1
    resources:
        mem_mb=500,
        runtime=120,
    params:
        job=plan.as_json("download"),
    shell:
        stage("download")


rule unpack:
    """A data set's archives and downloads, in one folder."""
    input:
        unpack(plan.inputs("unpack")),
    output:
        folder=directory(CACHE / "unpack/{job}"),
    log:
        LOGS / "unpack/{job}.log",
    benchmark:
        BENCHMARKS / "unpack/{job}.tsv"
    threads: 1
    resources:
        mem_mb=500,
        runtime=120,
    params:
        job=plan.as_json("unpack"),
    shell:
        stage("unpack")


rule draw:
    """Synthetic faces in a real data set's layout."""
    input:
        unpack(plan.inputs("draw")),
    output:
        folder=directory(CACHE / "draw/{job}"),
    log:
        LOGS / "draw/{job}.log",
    benchmark:
        BENCHMARKS / "draw/{job}.tsv"
    threads: 1
    resources:
        mem_mb=1000,
        runtime=30,
    params:
        job=plan.as_json("draw"),
    shell:
        stage("draw")


rule read_dataset:
    """A data set's image and pair tables."""
    input:
        unpack(plan.inputs("read_dataset")),
    output:
        pairs=CACHE / "read_dataset/{job}.parquet",
        images=CACHE / "read_dataset/{job}.images.parquet",
    log:
        LOGS / "read_dataset/{job}.log",
    benchmark:
        BENCHMARKS / "read_dataset/{job}.tsv"
    threads: 1
    resources:
        mem_mb=3000,
        runtime=30,
    params:
        job=plan.as_json("read_dataset"),
    shell:
        stage("read_dataset")


rule list_pictures:
    """Where each image of a data set is."""
    input:
        unpack(plan.inputs("list_pictures")),
    output:
        table=CACHE / "list_pictures/{job}.parquet",
    log:
        LOGS / "list_pictures/{job}.log",
    benchmark:
        BENCHMARKS / "list_pictures/{job}.tsv"
    threads: 1
    resources:
        mem_mb=3000,
        runtime=30,
    params:
        job=plan.as_json("list_pictures"),
    shell:
        stage("list_pictures")


rule write_pairs:
    """A data set's pairs as CSV."""
    input:
        unpack(plan.inputs("write_pairs")),
    output:
        file=CACHE / "write_pairs/{job}.csv",
    log:
        LOGS / "write_pairs/{job}.log",
    benchmark:
        BENCHMARKS / "write_pairs/{job}.tsv"
    threads: 1
    resources:
        mem_mb=3000,
        runtime=30,
    params:
        job=plan.as_json("write_pairs"),
    shell:
        stage("write_pairs")
