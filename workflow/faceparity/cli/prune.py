"""`faceparity prune`."""

from pathlib import Path

from faceparity.config.home import CONFIG
from faceparity.config.load import read_yaml
from faceparity.config.plan import Plan, make_plan
from faceparity.config.session import begin
from faceparity.config.stages import STAGES
from faceparity.errors import FaceparityError
from faceparity.store.atomic import remove


def plan_from(configfile: Path) -> Plan:
    """Without a config.yaml, the defaults apply."""
    return make_plan({} if configfile == CONFIG and not CONFIG.exists() else read_yaml(configfile))


def prune_cache(configfile: Path, *, dry_run: bool) -> None:
    plan = plan_from(configfile)
    for name, obstacle in plan.obstacles.items():
        # Its results may only look unused, because a disk is not mounted or a file has moved.
        if (plan.graph.cache / "publish" / name).exists():
            raise FaceparityError(
                f"Nothing was removed, since the study {name} has results but cannot be planned. "
                f"{obstacle} Mend that, or remove the study from the config."
            )
    begin(plan)
    used = {(step.stage, step.name) for step in plan.graph.steps.values()}
    unused = [
        path
        for stage in STAGES
        for path in sorted((plan.graph.cache / stage).glob("[!.]*"))
        if (stage, path.name.partition(".")[0]) not in used
    ]
    for path in unused:
        print(path)
        if not dry_run:
            remove(path)
    print(f"{len(unused)} unused cache files{'' if dry_run else ' removed'}.")
