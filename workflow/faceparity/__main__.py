"""The `faceparity` command."""

import io
import os
import sys
import threading
import traceback
from pathlib import Path

from faceparity.errors import CRASHED, exit_on_error, printable_output
from faceparity.runtime import prepare_process, quick_exit


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal may lack the letters of a user's names.
        sys.stdout.reconfigure(errors="backslashreplace")
    with printable_output():
        try:
            with exit_on_error():
                _run(sys.argv[1:])
        except Exception:
            traceback.print_exc()
            sys.exit(CRASHED)


def _run(arguments: list[str]) -> None:
    # A run starts many jobs, so they skip the import of the other commands.
    if len(arguments) == 2 and arguments[0] == "job":
        from faceparity.jobs.runner import read_job, run_job

        threading.excepthook = _crash_in_thread
        prepare_process()
        file = arguments[1]
        with quick_exit():
            run_job(read_job(sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()))
        return
    if arguments[:1] == ["audit"]:
        from faceparity.report.out_folder import clear_before_parsing

        threading.excepthook = _crash_in_thread
        clear_before_parsing(arguments[1:])
    from faceparity.cli.commands import app

    app(prog_name="faceparity")


def _crash_in_thread(crash: threading.ExceptHookArgs) -> None:
    """Python would go on without the thread's work, perhaps to a pass."""
    traceback.print_exception(crash.exc_value)
    sys.stderr.flush()
    os._exit(CRASHED)


if __name__ == "__main__":
    main()
