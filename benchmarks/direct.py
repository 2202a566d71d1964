"""The jobs of config.yaml up to one stage, started as an audit starts them: without Snakemake.

python -m benchmarks.direct STAGE
"""

import sys
from importlib import import_module
from pathlib import Path

from faceparity.cli.process import prepare_process
from faceparity.cli.runner import build, usable_cores
from faceparity.config.load import read_yaml
from faceparity.config.plan import make_plan
from faceparity.config.planning.graph import File, upstream_of

STUDY = "bench"


def outputs_of(stage: str, config: Path) -> list[File]:
    study = make_plan(read_yaml(config), alone=True).study(STUDY)
    steps = sorted(upstream_of(study.sources), key=lambda step: step.label)
    return [step[next(iter(step.outputs))] for step in steps if step.stage == stage]


if __name__ == "__main__":
    prepare_process()
    import_module(f"faceparity.stages.{sys.argv[1]}")  # so that the workers share its libraries
    build(outputs_of(sys.argv[1], Path("config.yaml")), usable_cores(), "cpu")
