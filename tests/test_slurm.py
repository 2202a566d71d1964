"""The Slurm profile on a real Slurm of two nodes, which `make test-slurm` gives its own network."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from faceparity.data.drawn import Crowd, write_lfw
from faceparity.jobs.stages import STAGES
from helpers import build, change_config, environment, faceparity, write_config, write_synthetic
from killing import differing_tables

pytestmark = pytest.mark.slurm

# The nodes claim more than this machine has, and their GPUs are only counted.
SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmctldPidFile={home}/controller.pid
SlurmdSpoolDir={home}/%n
SlurmdPidFile={home}/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MpiDefault=none
MinJobAge=7200
GresTypes=gpu
NodeName=DEFAULT CPUs=6 RealMemory=64000 Gres=gpu:2
NodeName=one NodeHostname={host} NodeAddr=127.0.0.1 Port=6821
NodeName=two NodeHostname={host} NodeAddr=127.0.0.1 Port=6822
PartitionName=main Nodes=ALL Default=YES LLN=YES
PartitionName=closed Nodes=ALL State=DOWN
"""
ON_SLURM = ["--workflow-profile", "slurm", "--slurm-status-command", "squeue"]
ON_SLURM += ["--slurm-init-seconds-before-status-checks", "1"]
ON_SLURM += ["--seconds-between-status-checks", "1"]
TRAINING = {"dataset": "drawn", "holdout": 0.5, "dimensions": 8, "epochs": 1, "batch_size": 16}
TRAINING |= {"learning_rate": 0.01}
SHORT = {"episodes": 1, "identity_epochs": 1, "discriminator_epochs": 1, "episode_epochs": 1}


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def queue(field, *options):
    return slurm("squeue", "--noheader", f"--format={field}", *options).splitlines()


def wait_until(condition, seconds=1200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


@pytest.fixture(scope="module", autouse=True)
def cluster():
    is_apart = os.getpid() == 1 and [name for _, name in socket.if_nameindex()] == ["lo"]
    assert is_apart, "Use `make test-slurm`."
    # Slurm's lookups fail unless there is an address beside 127.0.0.1.
    subprocess.run("ip link set lo up && ip address add 127.0.0.2/8 dev lo", shell=True, check=True)
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # The executor drops SLURM_CONF. Only this process and its children see the mount.
        subprocess.run(["mount", "--bind", home, "/etc/slurm"], check=True)
        stack.callback(slurm, "umount", "/etc/slurm")
        (home / "slurm.conf").write_text(SETTINGS.format(home=home, host=socket.gethostname()))
        (home / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        (home / "key").touch(0o600)
        (home / "key").write_bytes(os.urandom(128))

        def start(*command):
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)

        files = [f"--{kind}-file={home / kind}" for kind in ("key", "pid", "seed", "log")]
        start("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        wait_until((home / "munge.socket").exists, 60)
        start("slurmctld", "-D")
        for node in ("one", "two"):
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: slurm("sinfo", "-hNp", "main", "-o", "%T").split() == ["idle"] * 2, 60)
        yield


@pytest.fixture
def folder(tmp_path):
    """The smallest studies that send every kind of job."""
    write_lfw(Crowd(20, 2, [1] * 4, [0]), tmp_path / "source")
    shutil.make_archive(tmp_path / "zipped/all", "zip", tmp_path / "source")
    write_config(tmp_path, write_synthetic(tmp_path))
    change_config(
        tmp_path,
        shards=1,
        device="cpu",
        datasets={
            "drawn": {"format": "agedb", "drawn": {"people": 40, "images": 4}},
            "zipped": {"format": "lfw", "root": "zipped"},
        },
        trainings={
            "net": TRAINING | {"backbone": "small", "attributes": "gender", "processes": 2},
            "top": TRAINING | {"backbone": "frozen", "base": "net", "objective": "baseface"},
        },
        studies={
            "mine": {"methods": ["faircal", "agenda"], "method_settings": {"agenda": SHORT}},
            "both": {
                "kind": "debface",
                "attributes": ["gender"],
                "models": {"baseface": "top", "debface": "net"},
                "test": ["drawn"],
                "decoders": {"width": 8, "steps": 2, "batch_size": 4},
            },
        },
    )
    return tmp_path


def hang_up_when(condition, folder, *arguments):
    """Start a run, and end it as a dropped SSH session does."""
    command = [sys.executable, "-m", "faceparity", "run", *arguments]
    with subprocess.Popen(command, cwd=folder, env=environment(), start_new_session=True) as run:
        wait_until(lambda: run.poll() is not None or condition())
        assert run.poll() is None
        os.killpg(run.pid, signal.SIGHUP)


def test_a_training_on_two_gpus_asks_for_one_node_and_is_not_sent_twice(folder):
    change_config(folder, datasets={"drawn": {"aligned": True}})
    build(folder, "model.net", "--until", "read_dataset", "list_pictures")
    change_config(folder, device="cuda")
    arguments = "model.net", *ON_SLURM, "--set-resources", "train:slurm_partition=closed"
    hang_up_when(lambda: queue("%i"), folder, *arguments)
    (number,) = queue("%i")
    try:
        asked = dict(re.findall(r"(\w+)=(\S+)", slurm("scontrol", "show", "job", number)))
        assert (asked["NumNodes"], asked["MinMemoryNode"]) == ("1-1", "32000M")
        assert asked["TresPerJob"].endswith("gpu:2")
        for again in (arguments, ["model.net"]):
            assert f"scancel {number}" in faceparity(folder, "run", *again, status=2)
        assert queue("%i") == [number]
    finally:
        slurm("scancel", number)


def test_every_kind_of_job_runs_and_a_training_outlives_its_session(folder):
    arguments = "mine", "both", "model.net", "results/cache/zipped/unpacked", *ON_SLURM
    hang_up_when(lambda: "rule_train_wildcards_net" in queue("%k"), folder, *arguments)
    wait_until(lambda: not queue("%i"))
    (weights,) = folder.glob("results/cache/trainings/net/versions/*/weights.safetensors")
    trained = weights.stat().st_ino
    print(faceparity(folder, "run", *arguments))
    assert weights.stat().st_ino == trained

    finished = "--states", "COMPLETED"
    rules = {re.sub("^rule_|_wildcards_.*", "", comment) for comment in queue("%k", *finished)}
    assert rules == STAGES.keys() - {"download", "cluster_pycave"}
    assert set(queue("%N", *finished)) == {"one", "two"}
    assert not queue("%k", "--states", "FAILED")
    assert "Nothing to be done" in faceparity(folder, "run", *arguments)
    faceparity(folder, "run", "mine", "--config", "results=here")
    assert differing_tables(folder / "results/mine", folder / "here/mine") == []
