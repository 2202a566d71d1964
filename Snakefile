from snakemake.utils import min_version

min_version("9.27")

from pathlib import Path

from faceparity.runtime import collect_garbage_seldom
from faceparity.jobs import session
from faceparity.jobs.upgrade import Adoption

if Path("config.yaml").exists():

    configfile: "config.yaml"


IS_MODULE = workflow.snakefile != workflow.main_snakefile
if not IS_MODULE:
    collect_garbage_seldom()


include: "workflow/rules/common.smk"
include: "workflow/rules/inputs.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/faces.smk"
include: "workflow/rules/training.smk"
include: "workflow/rules/calibration.smk"
include: "workflow/rules/debface.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/collect.smk"


rule all:
    """The user's studies and each paper whose data is on disk, or else the demos."""
    default_target: True
    input:
        unpack(lambda wildcards: everything_of(default_studies())),
    log:
        LOGS / "conclude/all.log",
    localrule: True
    params:
        command=command_of("conclude"),
    shell:
        "{params.command} --verdicts {input.verdicts:q} --pages {input.pages:q} --log {log:q}"


onstart:
    with exit_on_error():
        session.begin(project.results)
    if workflow.local_exec:
        # The limit is for clusters, and no flag lifts it. Its timers multiply with each job, and
        # come to take up a core.
        workflow.scheduler.job_rate_limiter = None


onerror:
    with exit_on_error():
        session.repeat_error(project.results)


if workflow.is_main_process:
    with exit_on_error():
        Adoption(project, outputs_of).run()
        reruns.set_clock()

shown = workflow.output_settings
if not (
    IS_MODULE or project.config.full_log or shown.dryrun or shown.verbose or shown.printshellcmds
):
    console.shorten(logger, targets=["all", *project.config.studies])
