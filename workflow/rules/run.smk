# What happens once a run's jobs are planned, and once they are done.

from faceparity.jobs import forecast
from faceparity.jobs.records import PublicFiles, holds_any, refuse_to_replace
from faceparity.jobs.records import FORCED, write_json
from faceparity.jobs.reruns import DIGESTS
from faceparity.jobs.runner import VERDICT
from faceparity.jobs.stages import known_digests


def stage_of(job: Any) -> str:
    """By its log, since a module's rules have other names. "" for a job that is not ours."""
    logs = project.results / "logs"
    own = [Path(log) for log in job.log if Path(log).is_relative_to(logs)]
    return own[0].relative_to(logs).parts[0] if own and hasattr(job.rule.params, "job") else ""


def verdicts_of(jobs: Iterable[Any]) -> list[Path]:
    published = [Path(job.output[0]) for job in jobs if stage_of(job) == "publish"]
    return [file for file in published if file.name == VERDICT]


def announce(jobs: list[Any]) -> None:
    jobs = [job for job in jobs if stage_of(job) != "conclude"]
    work = [(stage_of(job), job.wildcards_dict, job.threads) for job in jobs]
    if trainings := sorted(names["training"] for stage, names, _ in work if stage == "train"):
        say(f"Networks to train: {', '.join(trainings)}.")
    for study in sorted(names["study"] for stage, names, _ in work if stage == "report"):
        for line in forecast.judging(project, study, pairs={}):
            say(line)
    if work:
        say(forecast.estimate(project, work, cores() if workflow.local_exec else None))


def begin() -> None:
    """Before Snakemake starts a job, and so before it deletes any output."""
    jobs = [job for job in workflow.dag.needrun_jobs() if stage_of(job)]
    outputs = [Path(file) for job in jobs for file in job.output]
    with stopping():
        logs = [Path(file) for job in jobs for file in job.log]
        refuse_to_replace(project.inputs_in_results, outputs + logs)
        announce(jobs)
        if IS_DRY_RUN:
            return
        if not IS_MODULE:  # there, the lock is that of the user's workflow
            session.lock(project.results)
        if not workflow.local_exec:
            (project.results / session.ON_SLURM).touch()
        write_json(project.results / FORCED, forced())  # so that no job reuses their earlier work
        write_json(project.cache / DIGESTS, known_digests)
        public = PublicFiles(project.results)
        public.withdraw_verdicts(verdict.parent.name for verdict in verdicts_of(jobs))
        public.make_room(outputs)
    if workflow.local_exec and not IS_MODULE:
        # It is meant for clusters. Its timers multiply with each job, and come to take up a core.
        workflow.scheduler.job_rate_limiter = None


def finish() -> None:
    """Every study of which a target needed a file is enforced, whether or not a job ran."""
    if not (IS_DRY_RUN or IS_MODULE):
        with stopping():
            runner.enforce([file for file in verdicts_of(workflow.dag.jobs) if file.exists()])
