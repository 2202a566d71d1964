"""A whole run, in Snakemake's own process: what keeps others out, and how it ends."""

import io
import logging
import re
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from faceparity.config.load import CONFIG, SNAKEFILE, read_configs
from faceparity.errors import BAD_INPUT, CRASHED, DISK_FULL, FaceparityError, exit_on_error
from faceparity.files import RESULTS_MARKER
from faceparity.jobs.public import PublicFiles
from faceparity.jobs.records import ERROR

FULL_BELOW = 2**20
"""With fewer bytes free, a job may have had no room for its message."""
EVERY_REPORT = {"all", "tables", "figures"}
"""The targets that stand for the default studies."""
USERS_MISTAKES = ("WorkflowError", "MissingRuleException", "MissingInputException", "CliException")
"""What Snakemake raises for an unknown target, a wrong flag or a malformed --configfile."""

_locks: dict[Path, FileLock] = {}


def lock(results: Path) -> None:
    """Take the results folder for this process.

    The system drops this lock when its holder dies, so unlike Snakemake's it is never stale.
    """
    try:
        _locks.setdefault(results.resolve(), FileLock(results / ".lock")).acquire(timeout=0)
    except Timeout:
        raise FaceparityError(f"Another run is using {results}. Wait for it, or stop it.") from None
    (results / ERROR).unlink(missing_ok=True)


def end_on_failure(results: Path) -> None:
    """Raise a failed job's message again, so that it comes last. A job without one has crashed."""
    message = results / ERROR
    if message.exists() and (text := message.read_text(encoding="utf-8")):
        raise FaceparityError(*text.splitlines())
    if shutil.disk_usage(results).free < FULL_BELOW:
        raise FaceparityError(DISK_FULL)
    print("Error: A job crashed or was stopped. Running again resumes the work.", file=sys.stderr)
    sys.exit(CRASHED)


def results_folders(config: Mapping[str, Any] | None) -> list[Path]:
    """Where the results of a config may be, when it is wrong or could not even be read."""
    results = None if config is None else config.get("results") or "results"
    if isinstance(results, str):
        return [Path(results)]
    return [marker.parent for marker in Path().glob(f"*/{RESULTS_MARKER}")]


def withdraw_verdicts(folders: Iterable[Path], targets: Collection[str]) -> None:
    """A run that cannot start must not leave an earlier pass of the studies that it was to build.

    The cache still has the reports, so the next run that finds them current brings them back.
    """
    for results in folders:
        with suppress(FaceparityError, OSError):  # they are another run's, or another user's
            public = PublicFiles(results)
            judged = [s for s in public.judged_studies() if _asks_for(targets, results / s)]
            if judged:
                lock(results)
                public.withdraw_verdicts(judged)


def _asks_for(targets: Collection[str], study: Path) -> bool:
    names = {*EVERY_REPORT, study.name, f"tables.{study.name}"}
    has_file = any(study.resolve() in Path(target).resolve().parents for target in targets)
    return has_file or not targets or not names.isdisjoint(targets)


@contextmanager
def stopping(tidy_up: Callable[[], None]) -> Iterator[None]:
    """End on the message of an error, which Snakemake would bury in a traceback."""
    with exit_on_error():
        try:
            yield
        except Exception:
            tidy_up()
            raise


def run_snakemake(arguments: Sequence[str]) -> int:
    """`faceparity run`, and its status. It is in this process, so Snakemake gets the signals.

    The workflow exits by itself with an audit's status. Snakemake's own is 1 for any error.
    """
    from snakemake.cli import args_to_api, parse_args
    from snakemake.logging import logger

    # On a cluster, `--cores all` would limit all the jobs together to this machine's cores.
    on_slurm = re.search(r"--(workflow-profile|executor)[ =]slurm\b", " ".join(arguments))
    cores = [] if on_slurm else ["--cores", "all"]
    # As in the default profile, which one in the working folder would replace.
    flags = ["--rerun-triggers", "mtime", "--rerun-incomplete", "--snakefile", str(SNAKEFILE)]
    remarks = io.StringIO()
    try:
        with redirect_stderr(remarks):
            parser, options = parse_args([*cores, *flags, *arguments])
    finally:
        sys.stderr.write(re.sub(r"\AUsing workflow specific .*\n", "", remarks.getvalue()))

    errors = []

    def note_error(record: logging.LogRecord) -> bool:
        errors.append(getattr(record, "exception", None))
        return True

    logger.addFilter(note_error)
    try:
        succeeded = args_to_api(options, parser)
    finally:
        logger.removeFilter(note_error)
    if succeeded or not any(errors):  # --lint fails without one
        return int(not succeeded)
    if not options.dryrun:
        config = None
        with suppress(FaceparityError):
            config = read_configs(Path([CONFIG, *(options.configfile or [])][-1]))
        withdraw_verdicts(results_folders(config), options.targets)
    return BAD_INPUT if set(errors) & set(USERS_MISTAKES) else CRASHED
