"""Print the graph in architecture.md, from Snakemake's own graph of the rules."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from faceparity.config.load import SNAKEFILE
from faceparity.jobs.stages import STAGES

# With the demos and LFW's download, these bring in the remaining rules and arrows.
CONFIG = {
    "datasets": {"demo-test": {"drawn": {"people": 40}}},
    "models": {"stored": {"kind": "precomputed", "embeddings": "config.yaml"}},
    "trainings": {"head": {"dataset": "demo-bupt", "backbone": "frozen", "base": "stored"}},
    "studies": {"other": {"runs": {"demo-bfw": ["head"]}, "clustering": "pycave"}},
}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.yaml").write_text(json.dumps(CONFIG))
        targets = ["lfw", "demo-faircal", "demo-debface", "other"]
        command = [sys.executable, "-m", "snakemake", *targets, "-s", str(SNAKEFILE), "--rulegraph"]
        dot = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    names = dict(re.findall(r'(\d+)\[label = "([^"]+)"', dot))
    edges = {
        (names[source], names[target]) for source, target in re.findall(r"(\d+) -> (\d+)", dot)
    }
    implied = set()
    for source, target in sorted(edges):  # an arrow that two others imply only clutters
        between = set(STAGES) - {source, target}
        if any((source, stage) in edges and (stage, target) in edges for stage in between):
            implied.add((source, target))
    print("graph LR")
    for stage in sorted(STAGES):
        if targets := [target for target in sorted(STAGES) if (stage, target) in edges - implied]:
            print(f"  {stage} --> {' & '.join(targets)}")


if __name__ == "__main__":
    main()
