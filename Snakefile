from snakemake.utils import min_version

min_version("9.27")

from pathlib import Path

from faceparity.jobs import runner
from faceparity.jobs.photographs import STANDS_ALONE
from faceparity.jobs.reruns import Reruns
from faceparity.jobs.upgrade import upgrade_cache

if not config.pop(STANDS_ALONE, False) and Path("config.yaml").exists():

    configfile: "config.yaml"


IS_MODULE = workflow.snakefile != workflow.main_snakefile


include: "workflow/rules/common.smk"
include: "workflow/rules/inputs.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/faces.smk"
include: "workflow/rules/calibration.smk"
include: "workflow/rules/debface.smk"
include: "workflow/rules/report.smk"


rule all:
    """The user's studies and each paper whose data is on disk, or else the demos."""
    default_target: True
    input:
        unpack(lambda wildcards: everything_of(default_studies())),
    log:
        LOGS / "conclude/all.log",
    localrule: True
    params:
        job=job("conclude", "all"),
    shell:
        "{params.job}"


onstart:
    with exit_on_error():
        runner.lock(project.results)
        runner.note_forced(project.results, forced())
    lift_job_rate_limit()


onerror:
    with exit_on_error():
        runner.repeat_error(project.results)


with exit_on_error():
    if IS_MAIN_PROCESS:
        upgrade_cache(project, lambda stage, names: describe(stage, Wildcards(fromdict=names)))
    reruns = Reruns(project.results, project.keep, say)
    if IS_MAIN_PROCESS:
        reruns.set_times()

if not (IS_MODULE or project.config.full_log or WANTS_FULL_LOG):
    runner.shorten_log(logger, targets=["all", *project.config.studies])
