import shlex
import sys

from snakemake.settings.types import DeploymentMethod

from faceparity.config import home, session
from faceparity.config.plan import make_plan
from faceparity.config.threads import fold_threads, image_threads, training_threads
from faceparity.errors import mistakes_exit

with mistakes_exit():
    plan = make_plan(config)

targets = session.Targets(
    plan,
    say=logger.info,
    has_conda=DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method,
)
RESULTS = Path(plan.config.results)
CACHE = RESULTS / "cache"
LOGS = RESULTS / "logs"
BENCHMARKS = RESULTS / "benchmarks"
PYTHON = shlex.quote(sys.executable)
OPTIONS = shlex.join(["--results", str(RESULTS), "--device", plan.config.device])
IMAGE_THREADS = image_threads(plan.config, workflow._cores or 1)
FOLD_THREADS = fold_threads(workflow._cores or 1)
GPUS = int(plan.config.device == "cuda")


def stage(name):
    """The command that runs a stage. Its job arrives on standard input, which has no size limit."""
    return (
        f"{PYTHON} -m faceparity stage {name} {OPTIONS}"
        " --threads {threads} --log {log:q} <<< {params.job:q}"
    )


wildcard_constraints:
    job=plan.job_pattern,


onstart:
    with mistakes_exit():
        session.begin(plan)
    if workflow.local_exec:
        # The limit is for clusters. Its timers multiply with each job, and come to take up a core.
        workflow.scheduler.job_rate_limiter = None


onerror:
    with mistakes_exit():
        session.repeat_mistake(plan)
