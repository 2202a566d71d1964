from pathlib import Path

from snakemake.utils import min_version

min_version("9.20")

if Path("config.yaml").exists():

    configfile: "config.yaml"


include: "workflow/rules/common.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/faces.smk"
include: "workflow/rules/training.smk"
include: "workflow/rules/calibration.smk"
include: "workflow/rules/debface.smk"
include: "workflow/rules/report.smk"


rule all:
    """The user's studies and each paper whose data is on disk, or else the demos."""
    default_target: True
    input:
        lambda wildcards: targets.default_inputs(),
