rule download:
    """One file from the network, checked against its sha256."""
    input:
        changed=when_changed("download"),
    output:
        file=CACHE / "downloads/{source}/{file}",
    log:
        LOGS / "download/{source}/{file}.log",
    wildcard_constraints:
        source=one_of({source for source, _ in project.downloads}),
        file="[^/]+",
    localrule: True  # compute nodes often have no network
    resources:
        mem_mb=500,
        runtime=120,
    params:
        job=job("download"),
        sha256=lambda w: download_of(w).sha256,
        address=lambda w: None if download_of(w).sha256 else download_of(w).addresses,
        addresses=untracked(lambda w: download_of(w).addresses),
        by_hand=untracked(lambda w: download_of(w).by_hand),
    shell:
        "{params.job}"


rule unpack:
    """A data set's archives and downloads, in one folder."""
    input:
        downloads=downloads_of_dataset,
        changed=when_changed("unpack"),
    output:
        folder=directory(CACHE / "{dataset}/unpacked"),
    log:
        LOGS / "unpack/{dataset}.log",
    resources:
        mem_mb=500,
        runtime=120,
    params:
        job=job("unpack"),
        archives=lambda w: list(data.archives(w.dataset)),
        contents=lambda w: data.generated_from(w.dataset),
        root=ROOT,
    shell:
        "{params.job}"


rule draw:
    """Synthetic faces in a real data set's layout."""
    input:
        changed=when_changed("draw"),
    output:
        folder=directory(CACHE / "{dataset}/drawn"),
    log:
        LOGS / "draw/{dataset}.log",
    priority: 3  # or the jobs that follow would be left to run one by one
    resources:
        mem_mb=1000,
        runtime=30,
    params:
        job=job("draw"),
        drawing=lambda w: data.drawing(w.dataset),
    shell:
        "{params.job}"


rule read_dataset:
    """A data set's image and pair tables."""
    input:
        folder=lambda w: folder_of_images(w) if data.has_generated_tables(w.dataset) else [],
        images=named_table("images"),
        pairs=named_table("pairs"),
        impostors=named_table("impostors"),
        people=named_table("people"),
        reviewed=named_table("reviewed"),
        changed=when_changed("read_dataset"),
    output:
        image_table=CACHE / "{dataset}/images.parquet",
        pair_table=CACHE / "{dataset}/pairs.parquet",
    log:
        LOGS / "read_dataset/{dataset}.log",
    priority: 3
    resources:
        mem_mb=3000,
        runtime=30,
    params:
        job=job("read_dataset"),
        format=lambda w: data.entry(w.dataset).format,
        options=lambda w: data.reader_options(w.dataset),
        tables=lambda w: data.tables_key(w.dataset),
        root=untracked(lambda w: data.table_root(w.dataset)),
    shell:
        "{params.job}"


rule list_pictures:
    """The file of each image. It is apart from the tables, so new attributes repeat no detection."""
    input:
        folder=folder_of_images,
        changed=when_changed("list_pictures"),
    output:
        locations=CACHE / "{dataset}/locations.parquet",
    log:
        LOGS / "list_pictures/{dataset}.log",
    priority: 3
    resources:
        mem_mb=3000,
        runtime=30,
    params:
        job=job("list_pictures"),
        has_generated_tables=lambda w: data.has_generated_tables(w.dataset),
        images=lambda w: data.images_key(w.dataset),
        format=untracked(lambda w: data.entry(w.dataset).format),  # `images` stands for these
        tables=untracked(lambda w: data.image_tables(w.dataset)),
        columns=untracked(lambda w: data.entry(w.dataset).columns),
        listing=untracked(lambda w: data.listing_to_note(w.dataset)),
        root=untracked(lambda w: data.table_root(w.dataset)),
    shell:
        "{params.job}"


rule write_pairs:
    """A data set's pairs as CSV, in the generic format."""
    input:
        images=rules.read_dataset.output.image_table,
        pairs=rules.read_dataset.output.pair_table,
        changed=when_changed("write_pairs"),
    output:
        file=RESULTS / "pairs/{dataset}.csv",
    log:
        LOGS / "write_pairs/{dataset}.log",
    resources:
        mem_mb=3000,
        runtime=30,
    params:
        job=job("write_pairs"),
    shell:
        "{params.job}"
