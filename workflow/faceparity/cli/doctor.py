"""`faceparity doctor`: find what would stop a long run, without starting it."""

import mmap
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnx.parser import parse_model

from faceparity.arrays import Floats
from faceparity.config.load import CONFIG, load_config, read_configs
from faceparity.data.dataset import Source
from faceparity.data.image_files import locate
from faceparity.data.reading import read_dataset
from faceparity.errors import FaceparityError, printable, suggest
from faceparity.faces.devices import choose_device, describe, usable_gpus
from faceparity.faces.embedders import CUDA, open_session
from faceparity.files import sha256
from faceparity.jobs.forecast import TIME, judging
from faceparity.jobs.models import EmbeddingTable
from faceparity.jobs.project import PAPERS, AnyStudy, Project
from faceparity.jobs.studies import CalibrationStudy

Finding = tuple[str, str]
"""`ok`, `note` or `problem`, and what was found."""
GIB = 2**30
LOW_DISK = 5 * GIB


def examine(configfile: Path, named: Sequence[str]) -> None:
    project = Project(load_config(read_configs(configfile)))
    for name in named:
        if name not in project.config.studies:
            hint = suggest(name, project.config.studies)
            raise FaceparityError(f"There is no study {name!r}. {hint}")
    wanted = named or project.default_studies()
    papers = [] if named else [name for name in PAPERS if name in project.config.studies]
    studies = [project.study(name) for name in wanted if not project.obstacle(name)]
    pairs: dict[str, int] = {}
    findings = [
        *_studies(project, wanted, papers),
        *_inputs(project, studies, pairs),
        *(("note", line) for s in studies for line in judging(project, s.name, pairs)),
        *check_gpu(project.config.device),
        _disk(project.results),
    ]
    if all(level != "problem" for level, _ in findings):
        findings.append(_time(configfile, studies))
    for level, message in dict.fromkeys(findings):
        print(f"{level:8}{printable(message)}")
    if problems := sum(level == "problem" for level, _ in set(findings)):
        raise FaceparityError(f"{problems} of these would stop a run.")


def _studies(project: Project, wanted: Sequence[str], others: Sequence[str]) -> Iterator[Finding]:
    for name in dict.fromkeys([*wanted, *others]):
        if obstacle := project.obstacle(name):
            yield "problem" if name in wanted else "note", str(obstacle)
            continue
        study = project.study(name)
        yield "ok", f"{name} can be built."
        yield from (("note", f"{name}: {reason}") for reason in study.skipped)
        if _needs_conda(study) and not shutil.which("conda"):
            yield "problem", "`clustering: pycave` needs conda on the PATH."


def _needs_conda(study: AnyStudy) -> bool:
    return isinstance(study, CalibrationStudy) and study.settings.clustering == "pycave"


def _time(configfile: Path, studies: Sequence[AnyStudy]) -> Finding:
    """From a dry run, since only Snakemake knows which jobs are left."""
    command = [sys.executable, "-m", "faceparity", "run", *(study.name for study in studies)]
    command += ["--dry-run", "--quiet", "rules"]
    command += ["--configfile", str(configfile)] if configfile != CONFIG else []
    command += ["--sdm", "conda"] if any(map(_needs_conda, studies)) else []
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        return "problem", " ".join((done.stderr or done.stdout).split())[-500:]
    estimates = (line for line in done.stdout.splitlines() if line.startswith(TIME))
    return "ok", next(estimates, "The results are up to date.")


def _inputs(
    project: Project, studies: Sequence[AnyStudy], pairs: dict[str, int]
) -> Iterator[Finding]:
    """It notes in `pairs` how many each data set has, as it reads them."""
    models = project.models
    embeddings = [table for study in studies for table in study.embeddings]
    trainings = models.trainings_behind(list(dict.fromkeys(e.model for e in embeddings)))
    embeddings += [table for name in trainings for table in models.training_embeddings(name)]
    embeddings += [models.base_of(table) for table in embeddings if table.stage == "project"]
    on_images = [name for name in trainings if not project.config.training(name).base]
    trained_on = [dataset for name in on_images for dataset in models.training_sets(name)]
    with_images = [*(table.dataset for table in embeddings if table.stage == "embed"), *trained_on]
    for name in dict.fromkeys([*(d for study in studies for d in study.datasets), *trained_on]):
        try:
            for level, message in _dataset(project, name, pairs, needs_images=name in with_images):
                yield level, f"{name}: {message}"
        except FaceparityError as error:
            yield "problem", f"{name}: {error}"
        if name in with_images and project.data.origin(name) == "downloads":
            for file in project.data.downloads(name):
                yield from _download(project, name, file)
    for table in {table.model: table for table in embeddings}.values():
        yield from _weights(project, table)


def _dataset(
    project: Project, name: str, pairs: dict[str, int], *, needs_images: bool
) -> Iterator[Finding]:
    data, unpacked = project.data, project.cache / name / "unpacked"
    if data.entry(name).drawn:
        return
    is_generated = data.origin(name) in ("archives", "downloads")
    if data.has_generated_tables(name) and not unpacked.exists():
        yield "note", "not checked, as a run has yet to unpack it."
        return
    given = {"root": data.root(name), **data.named_files(name), **data.reader_options(name)}
    source = Source(**given, folder=unpacked if is_generated and unpacked.exists() else None)
    dataset = read_dataset(data.entry(name).format, source)
    pairs[name] = len(dataset.pairs)
    yield "ok", f"{len(dataset.images):,} images and {len(dataset.pairs):,} pairs."
    yield from (("note", warning) for warning in dataset.warnings)
    if not needs_images or dataset.places is not None:
        return
    if is_generated and not unpacked.exists():
        yield "note", "its images are not checked, as a run has yet to unpack them."
        return
    files = locate(dataset.images.image.tolist(), source.image_root, dataset.image_folder)
    if missing := files.count(""):
        level = "problem" if missing > project.config.max_lost_share * len(files) else "note"
        yield level, f"{missing:,} images have no file."


def _weights(project: Project, embeddings: EmbeddingTable) -> Iterator[Finding]:
    model = project.config.model(embeddings.model)
    if model.addresses:
        yield from _download(project, **project.models.download(embeddings.model))
    elif file := project.models.own_file(embeddings.model, embeddings.dataset):
        yield _checked(file, model.sha256)


def _download(project: Project, source: str, file: str) -> Iterator[Finding]:
    download = project.downloads[source, file]
    if (project.cache / "downloads" / source / file).exists():
        return
    if (by_hand := download.by_hand).exists():
        yield _checked(by_hand, download.sha256)
    else:
        address = download.addresses[0]
        yield "note", f"{address} will be downloaded, unless you save it as {by_hand}."


def _checked(path: Path, expected: str | None) -> Finding:
    if expected and sha256(path) != expected:
        return "problem", f"{path} does not have the sha256 {expected}. Replace the file."
    return "ok", f"{path} is there."


def _disk(results: Path) -> Finding:
    nearest = next(path for path in (results, *results.absolute().parents) if path.exists())
    free = shutil.disk_usage(nearest).free
    return "ok" if free > LOW_DISK else "note", f"{free / GIB:.1f} GiB are free for {results}."


OLDEST_DRIVERS = {"11": 450, "12": 525, "13": 580}
"""By CUDA's major version, from NVIDIA's release notes."""
# A convolution, because it needs cuDNN as well as CUDA. Small whole numbers make it exact.
IMAGE = np.arange(48, dtype=np.float32).reshape(1, 3, 4, 4)
KERNEL = np.arange(27, dtype=np.float32).reshape(1, 3, 3, 3)
GRAPH = """<ir_version: 8, opset_import: ["": 17]>
check (float[1,3,4,4] image, float[1,3,3,3] kernel) => (float[1,1,2,2] result)
{ result = Conv(image, kernel) }"""


def check_gpu(wanted: str) -> Iterator[Finding]:
    """Whether torch and onnxruntime compute correctly on the config's `device`, and their needs."""
    yield "ok", _needs(f"torch {torch.__version__}", torch.version.cuda, _torch_capabilities())
    onnx_cuda = getattr(onnxruntime, "cuda_version", None)
    yield "ok", _needs(f"onnxruntime {onnxruntime.__version__}", onnx_cuda, _onnx_capabilities())

    missing = "problem" if wanted == "cuda" else "note"
    gpus = [] if wanted == "cpu" else usable_gpus()
    if wanted == "cpu":
        yield "ok", "`device` is cpu."
    elif gpus:
        yield "ok", f"torch can use {len(gpus)} GPUs."
    elif torch.cuda.is_available():
        yield missing, "torch has no kernels for this machine's GPUs."
    elif shutil.which("nvidia-smi"):
        yield missing, "torch finds no GPU, though nvidia-smi is there. Check its driver version."
    else:
        yield missing, "torch finds no GPU."

    device = "cuda" if gpus else "cpu"
    yield _try_kernel("torch", _run_torch, device, missing)
    yield _try_kernel("onnxruntime", _run_onnx, device, missing)


def _needs(build: str, cuda: str | None, capabilities: list[int]) -> str:
    if not cuda:
        return f"{build} is built without CUDA."
    oldest = OLDEST_DRIVERS.get(cuda.partition(".")[0])
    driver = f"NVIDIA driver {oldest} or newer" if oldest else f"an NVIDIA driver for CUDA {cuda}"
    gpu = f" and compute capability {min(capabilities) / 10} or higher" if capabilities else ""
    return f"{build} is built for CUDA {cuda}. On a GPU it needs {driver}{gpu}."


def _torch_capabilities() -> list[int]:
    # torch.cuda.get_arch_list() can be empty without a working GPU, which is when this matters.
    return [int(number) for number in re.findall(r"code=sm_(\d+)", torch.__config__.show())]


def _onnx_capabilities() -> list[int]:
    """onnxruntime has no call for this, but the compiler leaves its options in the library."""
    library = Path(onnxruntime.__file__).with_name("capi") / "libonnxruntime_providers_cuda.so"
    if not library.exists():
        return []
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as code:
        return [int(number) for number in re.findall(rb"-arch sm_(\d+)", code)]


def _try_kernel(
    library: str, run: Callable[[str], tuple[Floats, str]], device: str, missing: str
) -> Finding:
    try:
        result, place = run(device)
    except Exception as error:  # CUDA's errors have many classes
        reason = " ".join(str(error).split())[:300]
        return "problem", f"{library} cannot run a convolution on {device}: {reason}"
    windows = np.lib.stride_tricks.sliding_window_view(IMAGE[0], KERNEL.shape[1:])
    expected = (windows * KERNEL[0]).sum(axis=(-3, -2, -1))
    if not np.allclose(result, expected, rtol=1e-4):
        return "problem", f"{library} gives a wrong result for a convolution on {place}."
    if device == "cuda" and place == "cpu":
        return missing, f"{library} cannot load its CUDA libraries, so it would run on the CPU."
    return "ok", f"{library} ran a convolution correctly on {place}."


def _run_torch(wanted: str) -> tuple[Floats, str]:
    device = choose_device(wanted)
    result = torch.conv2d(torch.tensor(IMAGE, device=device), torch.tensor(KERNEL, device=device))
    return result.cpu().numpy(), describe(device)


def _run_onnx(wanted: str) -> tuple[Floats, str]:
    session = open_session(parse_model(GRAPH).SerializeToString(), wanted)
    (result,) = session.run(None, {"image": IMAGE, "kernel": KERNEL})
    return result, "cuda" if CUDA in session.get_providers() else "cpu"
