"""A stand-in for `python -m faceparity` and `python -m snakemake` that has their imports done.

Nine tenths of a test's job is its start. So a server imports the libraries once, and forks a
process for each command, which takes the caller's files, folder, environment and process group.
The tests of an install and of signals keep to the real interpreter.
"""

import marshal
import os
import socket
import sys
import time
from contextlib import suppress

MODULES = (["-m", "faceparity"], ["-m", "snakemake"], ["-m", "torch.distributed.run"])
JOBS = ("calibration_jobs", "face_jobs", "report_jobs", "training_jobs", "upgrade")
PRELOADED = [f"faceparity.jobs.{name}" for name in JOBS]
PRELOADED += ["faceparity.cli.short_log"]
PRELOADED += ["faceparity.cli.commands", "faceparity.cli.run", "faceparity.auditing.measuring"]
PRELOADED += ["faiss", "onnx", "onnxruntime", "torch._dynamo"]
PRELOADED += ["scipy.spatial", "scipy.sparse.csgraph", "smart_open", "snakemake.report"]
LINGER = "FACEPARITY_TEST_LINGER"
"""Seconds by which a job outlives its work, so that a test has time to kill it."""


def call(address):
    arguments = sys.argv[1 + (sys.argv[1] == "-u") :]
    if arguments[:2] not in MODULES:
        os.execv(sys.executable, [sys.executable, *arguments])
    request = arguments[1:], os.path.realpath("."), dict(os.environ), os.getpgid(0), os.umask(0)
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(marshal.dumps(request))
        server.shutdown(socket.SHUT_WR)
        status = server.makefile("rb").read()
    time.sleep(float(os.environ.get(LINGER, 0)))
    sys.exit(int(status or 137))


def serve(descriptor, program):
    """Until whoever started it closes its input."""
    import gc
    import importlib
    import select
    import signal

    from faceparity.jobs.stages import code_of

    for name in PRELOADED:
        importlib.import_module(name)
    code_of("report")  # which leaves the digest of each source
    gc.freeze()
    sys.executable = program
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=int(descriptor)) as listener:
        while listener in select.select([listener, 0], [], [])[0]:
            with listener.accept()[0] as caller:
                if not os.fork():
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    try:
                        caller.sendall(b"%d" % _run(caller))
                    finally:
                        os._exit(0)
    os._exit(0)


def _run(caller):
    import runpy
    import traceback

    for number, file in enumerate(socket.recv_fds(caller, 1, 3)[1]):
        os.dup2(file, number)
    sys.argv, folder, environment, group, umask = marshal.loads(caller.makefile("rb").read())
    with suppress(PermissionError):  # torchrun gives each worker a session of its own
        os.setpgid(0, group)
    os.umask(umask)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[0], status = folder, 0
    try:
        runpy.run_module(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    return status


if __name__ == "__main__":
    serve(*sys.argv[1:])
