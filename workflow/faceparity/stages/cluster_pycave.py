import json
import logging
import subprocess
from dataclasses import asdict
from pathlib import Path

from faceparity.calibration.clustering import Clustering
from faceparity.errors import FaceparityError
from faceparity.files import atomic
from faceparity.stages import Output


def cluster_pycave(*, script: Path, points: Path, settings: Clustering, out: Output) -> None:
    with atomic(out) as scratch:
        # Snakemake has put the Python of PyCave's environment first on the PATH.
        command = ["python", str(script), str(points), json.dumps(asdict(settings)), str(scratch)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        logging.info(done.stderr)
        if done.returncode:
            raise FaceparityError(f"PyCave failed:\n{done.stderr[-2000:]}")
