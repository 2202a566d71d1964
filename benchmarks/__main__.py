"""Time faceparity beside plain code, and check that both give the same answers."""

import argparse
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import coverage, every_pair, gpu, images, pairs, study
from benchmarks.findings import HEADER, Check, Finding, Timing
from benchmarks.material import Material
from faceparity.runtime import usable_cores

Case = Callable[[Path], Iterator[Finding]]


def cases(material: Material, named: list[str]) -> dict[str, Case]:
    return {
        "calibration": pairs.calibration,
        "mixture": pairs.mixture,
        "faces": partial(images.faces, material=material),
        "study": partial(images.whole_study, material=material),
        "full-size": study.full_size,
        "demos": images.demos,
        "precision": partial(images.precision, material=material),
        "more-pairs": pairs.more_pairs,
        "more-images": partial(images.more_images, material=material),
        "cohort": pairs.cohort,
        "planning": images.planning,
        "audit": pairs.large_audit,
        "every-pair": every_pair.every_pair,
        "coverage": partial(coverage.coverage, lfw=material.lfw),
        "gpu": partial(gpu.gpu, material=material, rehearse=False, is_required="gpu" in named),
        "gpu-workflow": partial(images.on_gpu, material=material),
        "gpu-rehearsal": partial(gpu.gpu, material=material, rehearse=True),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="by default all but gpu-rehearsal")
    parser.add_argument("--lfw", type=Path, help="a folder with LFW's images or their archive")
    parser.add_argument("--weights", type=Path, help="a FaceNet of facenet-pytorch's")
    given = parser.parse_args()
    findings: list[Finding] = []
    with tempfile.TemporaryDirectory() as scratch:
        known = cases(Material(Path(scratch), given.lfw, given.weights), given.names)
        if unknown := set(given.names) - set(known):
            parser.error(f"there is no {min(unknown)}. Choose from: {', '.join(known)}")
        for name in given.names or [name for name in known if name != "gpu-rehearsal"]:
            with tempfile.TemporaryDirectory() as folder:
                for finding in known[name](Path(folder)):
                    print(finding, file=sys.stderr, flush=True)
                    findings.append(finding)
    print(f"\n{usable_cores()} cores, {platform.system()} {platform.machine()}\n\n{HEADER}")
    print(*(f for f in findings if isinstance(f, Timing)), "", sep="\n")
    print(*(f for f in findings if not isinstance(f, Timing)), sep="\n")
    sys.exit(any(isinstance(f, Check) and not f.holds for f in findings))


if __name__ == "__main__":
    main()
