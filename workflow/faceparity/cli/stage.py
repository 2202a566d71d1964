"""`faceparity stage NAME --FLAG ...`: run one job, as a rule does. It needs no Snakemake."""

import argparse
import json
import logging
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from dataclasses import is_dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from faceparity.errors import FaceparityError, refusals_explained
from faceparity.files import ERROR_FILE, LINKS, remove_partial
from faceparity.jobs.records import Record, checksums_of, record_path, verify, write_record
from faceparity.runtime import NOTICE, has_gpu_driver, prepare_process
from faceparity.stages import CheckedOutput, Output

SHARED_FLAGS = ("settings", "device", "threads", "code")
NOT_FOR_THE_STAGE = ("fingerprints", "modules")


def _parameters(function: Any) -> dict[str, Any]:
    hints = get_type_hints(function, include_extras=True)
    return {name: hint for name, hint in hints.items() if name != "return"}


def _path(text: str) -> Path:
    path = Path(text)
    return path.parent / path.readlink() if path.parent.name == LINKS else path


def _parser(stage: str, flags: dict[str, Any]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"faceparity stage {stage}", allow_abbrev=False)
    parser.add_argument("--settings", default="{}", help="JSON, or - to read it from the input")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--code", default="", help="the code's digest, for the record")
    parser.add_argument("--label", default="", help="what to call the job in messages")
    parser.add_argument("--results", type=Path, help="where to leave the message of an error")
    parser.add_argument("--log", type=Path)
    for name, hint in flags.items():
        flag = "--" + name.replace("_", "-")
        if get_origin(hint) is list:
            parser.add_argument(flag, nargs="*", type=get_args(hint)[0], default=[])
        elif hint == Path | None:
            parser.add_argument(flag, nargs="?", type=lambda text: _path(text) if text else None)
        else:
            parser.add_argument(flag, type=_path, required=True)
    return parser


def run_stage(arguments: list[str]) -> None:
    is_worker = arguments[0].startswith("@")  # of a training, whose parent keeps the records
    if is_worker:
        arguments = json.loads(Path(arguments[0][1:]).read_bytes())
    stage = arguments[0]
    prepare_process()
    function = getattr(import_module(f"faceparity.stages.{stage}"), stage)
    flags: dict[str, Any] = {}
    for name, hint in _parameters(function).items():
        if name not in SHARED_FLAGS:
            flags |= _parameters(hint) if is_dataclass(hint) else {name: hint}
    given = _parser(stage, flags).parse_args(arguments[1:])
    given.settings = json.loads(sys.stdin.read() if given.settings == "-" else given.settings)
    where = f"{stage} {given.label}".strip()
    try:
        with refusals_explained():
            _start_logging(where, given.log, "a" if is_worker else "w")
            if is_worker:
                _call(function, given)
            else:
                _call_and_record(stage, function, flags, given)
    except FaceparityError as error:
        logging.info("Failed", exc_info=True)
        if given.results:
            with suppress(OSError):  # the disk may be what failed
                (given.results / ERROR_FILE).write_text(f"{where}: {error}", encoding="utf-8")
        raise FaceparityError(f"{where}: {error}") from error
    except Exception:
        logging.info("Failed", exc_info=True)
        raise


def _call(function: Callable[..., str | None], given: argparse.Namespace) -> str | None:
    values = {}
    for name, hint in _parameters(function).items():
        if name == "settings":
            own = {k: v for k, v in given.settings.items() if k not in NOT_FOR_THE_STAGE}
            values[name] = hint(**deepcopy(own))  # the record must hold them as they came
        elif is_dataclass(hint) and isinstance(hint, type):
            values[name] = hint(**{field: getattr(given, field) for field in _parameters(hint)})
        else:
            values[name] = getattr(given, name)
    with _gpus(values):
        return function(**values)


def _gpus(values: dict[str, Any]) -> AbstractContextManager[object]:
    if values.get("device", "cpu") == "cpu" or not has_gpu_driver():
        return nullcontext()
    from faceparity.faces.devices import own_gpus

    return own_gpus(getattr(values.get("settings"), "processes", 1))


def _call_and_record(
    stage: str, function: Any, flags: dict[str, Any], given: argparse.Namespace
) -> None:
    inputs: list[Path] = []
    outputs: dict[Path, Any] = {}
    for name, hint in flags.items():
        value = getattr(given, name)
        paths = [p for p in (value if isinstance(value, list) else [value]) if isinstance(p, Path)]
        if name.partition("_")[0] == "out":
            outputs |= dict.fromkeys(paths, hint)
        else:
            inputs += paths
    inputs = [path for path in inputs if path.name and record_path(path).exists()]
    recorded = [path for path, hint in outputs.items() if hint in (Output, CheckedOutput)]
    for path in inputs:
        verify(path)
    for path in outputs:
        remove_partial(path)
    for path in recorded:
        remove_partial(record_path(path))
        write_record(path, Record())
    code = _call(function, given) or given.code
    record = Record(stage, given.settings, code, list(map(str, inputs)))
    for path in reversed(recorded):
        checksums = checksums_of(path) if outputs[path] == CheckedOutput else {}
        write_record(path, replace(record, checksums=checksums))


def _start_logging(where: str, file: Path | None, mode: str) -> None:
    terminal = logging.StreamHandler()
    terminal.setFormatter(logging.Formatter(f"{where.replace('%', '%%')}: %(message)s"))
    handlers: list[logging.Handler] = [terminal]
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        terminal.setLevel(NOTICE)
        handlers.append(logging.FileHandler(file, mode, encoding="utf-8"))
    logging.raiseExceptions = False  # a log on a full disk must not bury the message about it
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", handlers=handlers)
