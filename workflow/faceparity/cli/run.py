"""`faceparity run`: Snakemake in this process, so that it gets the signals."""

import io
import logging
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, suppress
from pathlib import Path

from snakemake.cli import args_to_api, parse_args
from snakemake.logging import logger

from faceparity.config.load import CONFIG, SNAKEFILE, read_configs
from faceparity.errors import BAD_INPUT, CRASHED, FaceparityError
from faceparity.jobs.session import results_folders, withdraw_verdicts
from faceparity.runtime import usable_cores

FLAGS = ["--rerun-triggers", "mtime", "--rerun-incomplete", "--snakefile", str(SNAKEFILE)]
"""As in the default profile, which one in the working folder would replace."""
USERS_MISTAKES = ("WorkflowError", "MissingRuleException", "MissingInputException", "CliException")
"""What Snakemake raises for an unknown target, a wrong flag or a malformed --configfile."""


def run_snakemake(arguments: Sequence[str]) -> int:
    """The exit status. The workflow exits by itself with an audit's; Snakemake's is always 1."""
    remarks = io.StringIO()
    try:
        with redirect_stderr(remarks):
            parser, options = parse_args([*FLAGS, *arguments])
    finally:
        sys.stderr.write(re.sub(r"\AUsing workflow specific .*\n", "", remarks.getvalue()))
    # On a cluster, the cores of this machine would be a limit on all the jobs together.
    if options.executor in (None, "local"):
        options.cores = options.cores or options.jobs or usable_cores()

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
