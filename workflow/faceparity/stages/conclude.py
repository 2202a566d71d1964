import json
from pathlib import Path

from faceparity.errors import FaceparityError


def conclude(*, verdicts: list[Path], pages: list[Path]) -> None:
    """The verdicts come last. Those that fail the run are its error, which the workflow repeats."""
    endings = [json.loads(path.read_bytes()) for path in verdicts]
    lines = [line for ending in endings for line in ending["summary"]]
    lines += [f"Open {page}" for page in pages]
    refused: list[str] = []
    for ending in endings:
        (refused if ending["fails_run"] else lines).extend(ending["verdict"])
    print(*lines, sep="\n", flush=True)
    if refused:
        raise FaceparityError(
            "\n".join(["`enforce` is set, and the outcome is no pass.", *refused])
        )
