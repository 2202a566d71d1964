from pathlib import Path


def conclude(*, verdicts: list[Path], pages: list[Path]) -> None:
    for verdict in verdicts:
        for line in verdict.read_text(encoding="utf-8").splitlines():
            print(line)
    for page in pages:
        print(f"Open {page}")
