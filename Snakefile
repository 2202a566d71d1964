from snakemake.utils import min_version

min_version("9.27")

from faceparity.cli.short_log import Milestones, shorten_log
from faceparity.jobs.reruns import Reruns
from faceparity.jobs.upgrade import upgrade_cache

IS_MODULE = workflow.snakefile != workflow.main_snakefile


include: "workflow/rules/common.smk"
include: "workflow/rules/run.smk"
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
        is_demo=untracked(lambda wildcards: project.are_demos(default_studies())),
        enforces=ENFORCES,
    shell:
        "{params.job}"


onsuccess:
    finish()


onerror:
    with exit_on_error():
        session.end_on_failure(project.results)


with stopping():
    if IS_MAIN_PROCESS:
        upgrade_cache(project, lambda stage, names: describe(stage, Wildcards(fromdict=names)))
    reruns = Reruns(project.results, project.keep, say)
    if IS_MAIN_PROCESS:
        reruns.set_times()
        logger.addHandler(Milestones(planned=begin, up_to_date=finish))

if IS_MAIN_PROCESS and not (IS_MODULE or project.config.full_log or WANTS_FULL_LOG):
    shorten_log(targets=["all", *project.config.studies])
