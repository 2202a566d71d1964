rule download:
    """One file from the network, checked against its sha256."""
    input:
        changed=when_changed("download"),
    output:
        file=CACHE / "downloads/{source}/{file}",
    log:
        LOGS / "download/{source}/{file}.log",
    wildcard_constraints:
        source=one_of({source for source, _ in project.downloads()}),
        file="[^/]+",
    localrule: True  # compute nodes often have no network
    resources:
        mem_mb=500,
        runtime=120,
    params:
        command=command_of("download"),
        settings=settings_of("download"),
        addresses=untracked(lambda wildcards: download_of(wildcards)["addresses"]),
        by_hand=untracked(lambda wildcards: download_of(wildcards)["by_hand"]),
    shell:
        "{params.command} --addresses {params.addresses:q} --by-hand {params.by_hand:q}"
        " --out {output.file:q} --log {log:q} --settings {params.settings:q}"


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
        command=command_of("unpack"),
        settings=settings_of("unpack"),
        root=root_of_tables,
    shell:
        "{params.command} --downloads {input.downloads:q} --root {params.root:q}"
        " --out {output.folder:q} --log {log:q} --settings {params.settings:q}"


rule draw:
    """Synthetic faces in a real data set's layout."""
    input:
        changed=when_changed("draw"),
    output:
        folder=directory(CACHE / "{dataset}/drawn"),
    log:
        LOGS / "draw/{dataset}.log",
    resources:
        mem_mb=1000,
        runtime=30,
    params:
        command=command_of("draw"),
        settings=settings_of("draw"),
    shell:
        "{params.command} --out {output.folder:q} --log {log:q} --settings {params.settings:q}"


rule read_dataset:
    """A data set's image and pair tables."""
    input:
        folder=folder_of_tables,
        images=named_table("images"),
        pairs=named_table("pairs"),
        impostors=named_table("impostors"),
        people=named_table("people"),
        changed=when_changed("read_dataset"),
    output:
        images=CACHE / "{dataset}/images.parquet",
        pairs=CACHE / "{dataset}/pairs.parquet",
    log:
        LOGS / "read_dataset/{dataset}.log",
    resources:
        mem_mb=3000,
        runtime=30,
    params:
        command=command_of("read_dataset"),
        settings=settings_of("read_dataset"),
        root=root_of_tables,
    shell:
        "{params.command} --root {params.root:q} --folder {input.folder:q}"
        " --images {input.images:q} --pairs {input.pairs:q} --people {input.people:q}"
        " --impostors {input.impostors:q} --out-images {output.images:q}"
        " --out-pairs {output.pairs:q} --log {log:q} --settings {params.settings:q}"


rule list_pictures:
    """The file of each image. It is apart from the tables, so new attributes repeat no detection."""
    input:
        folder=folder_of_images,
        changed=when_changed("list_pictures"),
    output:
        locations=CACHE / "{dataset}/locations.parquet",
    log:
        LOGS / "list_pictures/{dataset}.log",
    resources:
        mem_mb=3000,
        runtime=30,
    params:
        command=command_of("list_pictures"),
        settings=settings_of("list_pictures"),
        root=root_of_tables,
        images=image_table("images"),
        pairs=image_table("pairs"),
        impostors=image_table("impostors"),
        columns=untracked(columns_of_dataset),
    shell:
        "{params.command} --root {params.root:q} --folder {input.folder:q}"
        " --images {params.images:q} --pairs {params.pairs:q} --impostors {params.impostors:q}"
        " --columns {params.columns:q} --out {output.locations:q} --log {log:q}"
        " --settings {params.settings:q}"


rule write_pairs:
    """A data set's pairs as CSV, in the generic format."""
    input:
        images=rules.read_dataset.output.images,
        pairs=rules.read_dataset.output.pairs,
        changed=when_changed("write_pairs"),
    output:
        file=RESULTS / "pairs/{dataset}.csv",
    log:
        LOGS / "write_pairs/{dataset}.log",
    resources:
        mem_mb=3000,
        runtime=30,
    params:
        command=command_of("write_pairs"),
    shell:
        "{params.command} --images {input.images:q} --pairs {input.pairs:q}"
        " --out {output.file:q} --log {log:q}"
