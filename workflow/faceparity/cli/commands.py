"""The commands that people type."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from faceparity.config.home import HOME
from faceparity.errors import FaceparityError

CONFIG = Path("config.yaml")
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
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(HOME / "Snakefile")]
    os.execv(sys.executable, [*command, "--cores", "all", "--rerun-incomplete", *context.args])


@app.command()
def init() -> None:
    """Write a config.yaml to edit."""
    if CONFIG.exists():
        raise FaceparityError(f"{CONFIG} exists already. Edit it, or move it away first.")
    CONFIG.write_bytes((HOME / CONFIG).read_bytes())
    print(f"Wrote {CONFIG}.")


@app.command()
def prune(
    configfile: ConfigFile = CONFIG,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
) -> None:
    """Remove the cache files that no study in the config uses."""
    from faceparity.cli.prune import prune_cache

    prune_cache(configfile, dry_run=dry_run)
