"""The `faceparity` command."""

import sys

from faceparity.errors import exit_on_error


def main() -> None:
    with exit_on_error():
        # A run starts hundreds of stages, so they skip the import of the other commands.
        if sys.argv[1:2] == ["stage"]:
            from faceparity.cli.stage import run_stage

            run_stage(sys.argv[2:])
        else:
            from faceparity.cli.commands import app

            app(prog_name="faceparity")


if __name__ == "__main__":
    main()
