"""The commands that people type."""

from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from faceparity.cli.audit import Texts, audit
from faceparity.cli.pairs import pairs
from faceparity.cli.shipping import apply, export, fit, transform
from faceparity.config.load import CONFIG, HOME
from faceparity.errors import FaceparityError

PHOTOGRAPHS = "Remove what audits of photographs keep, too."
app = typer.Typer(
    help="Measure and reduce the differences in face verification errors between groups.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # its colours are control characters
)


@app.callback(invoke_without_command=True)
def print_version(version: Annotated[bool, Option("--version")] = False) -> None:
    if version:
        print(f"faceparity {metadata.version('faceparity')}")
        raise typer.Exit


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run(context: typer.Context) -> None:
    """Run the workflow in this folder. Arguments go to Snakemake: name studies before flags.

    With `enforce`, the exit status is 1 for fail and 3 for undecided. Bad input exits with 2, and
    a crash with 4.
    """
    from faceparity.cli.run import run_snakemake

    raise typer.Exit(run_snakemake(context.args))


@app.command()
def init() -> None:
    """Write a config.yaml to edit."""
    if CONFIG.exists():
        raise FaceparityError(f"{CONFIG} exists already. Edit it, or move it away first.")
    CONFIG.write_bytes((HOME / CONFIG).read_bytes())
    print(f"Wrote {CONFIG}.")


@app.command()
def prune(
    configfile: Annotated[list[Path] | None, Option(help="Further settings to keep to.")] = None,
    weights: Annotated[Texts, Option(help="A training whose unused weights go too.")] = None,
    photographs: Annotated[bool, Option("--photographs", help=PHOTOGRAPHS)] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list them.")] = False,
) -> None:
    """Remove the cache files that no study uses, in config.yaml or in a --configfile."""
    from faceparity.cli.prune import prune_cache

    prune_cache(configfile or [], weights or [], photographs=photographs, dry_run=dry_run)


@app.command()
def doctor(
    studies: Annotated[Texts, Argument(help="By default, those that `run` would build.")] = None,
    configfile: Annotated[Path, Option(help="The settings to use.")] = CONFIG,
) -> None:
    """Check the data, weights, GPU and disk before a long run."""
    from faceparity.cli.doctor import examine

    examine(configfile, studies or [])


for command in (audit, pairs, fit, apply, transform, export):
    app.command()(command)
