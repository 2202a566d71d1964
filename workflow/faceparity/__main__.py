"""The `faceparity` command."""

import sys

from faceparity.errors import FaceparityError


def main() -> None:
    try:
        # A run starts hundreds of stages, so they skip the import of the other commands.
        if sys.argv[1:2] == ["stage"]:
            from faceparity.cli.stage import run_stage

            run_stage(sys.argv[2:])
        else:
            from faceparity.cli.commands import app

            app(prog_name="faceparity")
    except FaceparityError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
