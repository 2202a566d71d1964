"""The commands that people type."""

import logging
import os
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from faceparity.cli import deploy_commands
from faceparity.cli.options import (
    Clusters,
    Distance,
    Embeddings,
    Images,
    PairFile,
    Score,
    Seed,
    listed,
)
from faceparity.cli.out_folder import claimed
from faceparity.cli.process import prepare_process
from faceparity.config.home import CONFIG, HOME, SNAKEFILE
from faceparity.errors import FaceparityError
from faceparity.progress import NOTICE

ConfigFile = Annotated[Path, typer.Option("--configfile", help="The settings to use.")]
app = typer.Typer(
    help="Measure and reduce the differences in face verification errors between groups.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run(context: typer.Context) -> None:
    """Run the workflow in this folder. Arguments go to Snakemake: name studies before flags."""
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(SNAKEFILE)]
    # On a cluster, `--cores all` would limit all the jobs together to this machine's cores.
    on_slurm = re.search(r"--(workflow-profile|executor)[ =]slurm\b", " ".join(context.args))
    cores = [] if on_slurm else ["--cores", "all"]
    os.execv(sys.executable, [*command, *cores, "--rerun-incomplete", *context.args])


@app.command()
def init() -> None:
    """Write a config.yaml to edit."""
    if CONFIG.exists():
        raise FaceparityError(f"{CONFIG} exists already. Edit it, or move it away first.")
    CONFIG.write_bytes((HOME / CONFIG).read_bytes())
    print(f"Wrote {CONFIG}.")


@app.command()
def prune(
    configfile: Annotated[
        list[Path] | None, typer.Option(help="Further settings whose results to keep.")
    ] = None,
    weights: Annotated[
        list[str] | None, typer.Option(help="A training whose unused weights to remove too.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
) -> None:
    """Remove the cache files that no study uses, in config.yaml or in a --configfile."""
    from faceparity.cli.prune import prune_cache

    prune_cache(configfile or [], weights or [], dry_run=dry_run)


@app.command()
def doctor(configfile: ConfigFile = CONFIG) -> None:
    """Check the data, weights, GPU and disk before a long run."""
    from faceparity.cli.doctor import examine

    examine(configfile)


@app.command()
def audit(
    pairs: PairFile,
    out: Annotated[Path, typer.Option(help="The folder to write to.")],
    images: Images = None,
    embeddings: Embeddings = None,
    score: Score = None,
    distance: Distance = False,
    attributes: Annotated[str | None, typer.Option(help="Such as race,gender,race+gender.")] = None,
    methods: Annotated[
        str | None, typer.Option(help="By default all that train no network.")
    ] = None,
    protocol: str = "strict",
    clusters: Clusters = None,
    clusters_from: Annotated[
        str | None, typer.Option(help="A column of --images with given clusters.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="A deployed threshold on the raw scores.")
    ] = None,
    max_fmr: Annotated[
        float | None, typer.Option(help="The limit on any group's FMR, such as 0.002.")
    ] = None,
    max_ratio: Annotated[
        float | None, typer.Option(help="The limit on the highest FMR over the lowest.")
    ] = None,
    max_fnmr: Annotated[
        float | None, typer.Option(help="The limit on the FNMR, overall and in every group.")
    ] = None,
    max_excess: Annotated[
        float | None,
        typer.Option(
            help="How much worse than overall a group's FMR or FNMR may be, such as 0.25."
        ),
    ] = None,
    max_failed: Annotated[
        float | None,
        typer.Option(
            help="The limit on each group's share of failed acquisitions and comparisons."
        ),
    ] = None,
    max_unknown: Annotated[
        float | None,
        typer.Option(
            help="With a larger share of people in no group (by default 0.5), it is undecided."
        ),
    ] = None,
    standard: Annotated[
        str | None, typer.Option(help="Take the limits of a publication: nist-800-63a.")
    ] = None,
    compare_with: Annotated[
        str, typer.Option(help="The methods to measure gains against.")
    ] = "baseline",
    max_lost_share: Annotated[
        float, typer.Option(help="The share of images that may lack an embedding.")
    ] = 0.2,
    seed: Seed = 0,
) -> None:
    """Measure a model's errors by group, and how far calibration evens them out.

    With a limit, the exit status is 0 for pass, 1 for fail and 3 for undecided.
    Bad input exits with 2, and a crash with 4.
    """
    prepare_process()  # as in the workflow, so that both give the same numbers
    logging.basicConfig(level=NOTICE, format="%(message)s")
    study = {"methods": listed(methods), "protocol": protocol, "clusters": clusters or "auto"}
    study |= {"clusters_from": clusters_from, "compare_with": listed(compare_with)}
    limits = {"threshold": threshold, "max_fmr": max_fmr, "max_ratio": max_ratio}
    limits |= {"max_fnmr": max_fnmr, "max_excess": max_excess}
    limits |= {"max_failed": max_failed, "max_unknown": max_unknown}
    try:
        with claimed(out, [path for path in (pairs, images, embeddings) if path]) as folder:
            from faceparity.cli import audit as command

            if clusters and clusters_from:
                raise FaceparityError("Give --clusters or --clusters-from, not both.")
            inputs = command.Inputs(
                pairs, images, embeddings, listed(score), distance, listed(attributes)
            )
            config = command.audit_config(inputs, {**study, **limits, "standard": standard})
            status = command.audit(
                config | {"seed": seed, "max_lost_share": max_lost_share}, folder
            )
    except (EOFError, BrokenPipeError, SystemExit) as error:
        # typer would end the first two with the status of a fail, and a plugin's exit has any.
        raise RuntimeError("The audit stopped before it had an outcome.") from error
    raise typer.Exit(status)


for deploy_command in deploy_commands.COMMANDS:
    app.command()(deploy_command)
