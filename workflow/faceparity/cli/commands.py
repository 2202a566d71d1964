"""The commands that people type."""

from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from faceparity.cli.audit import audit
from faceparity.cli.pairs import pairs
from faceparity.cli.shipping import COMMANDS
from faceparity.config.load import CONFIG, HOME
from faceparity.errors import FaceparityError

ConfigFile = Annotated[Path, typer.Option("--configfile", help="The settings to use.")]
app = typer.Typer(
    help="Measure and reduce the differences in face verification errors between groups.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # its colours are control characters
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"faceparity {metadata.version('faceparity')}")
        raise typer.Exit


@app.callback()
def before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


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
    configfile: Annotated[
        list[Path] | None, typer.Option(help="Further settings whose results to keep.")
    ] = None,
    weights: Annotated[
        list[str] | None, typer.Option(help="A training whose unused weights to remove too.")
    ] = None,
    photographs: Annotated[
        bool, typer.Option("--photographs", help="Remove what audits of photographs keep, too.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
) -> None:
    """Remove the cache files that no study uses, in config.yaml or in a --configfile."""
    from faceparity.cli.prune import prune_cache

    prune_cache(configfile or [], weights or [], photographs=photographs, dry_run=dry_run)


@app.command()
def doctor(
    studies: Annotated[
        list[str] | None, typer.Argument(help="By default, those that `run` would build.")
    ] = None,
    configfile: ConfigFile = CONFIG,
) -> None:
    """Check the data, weights, GPU and disk before a long run."""
    from faceparity.cli.doctor import examine

    examine(configfile, studies or [])


for command in (audit, pairs, *COMMANDS):
    app.command()(command)
