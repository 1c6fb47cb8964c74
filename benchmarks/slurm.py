"""A sweep under a real Slurm, which its time limit cuts off. It needs root, and Slurm and MUNGE.

python -m benchmarks.slurm

Two one-core nodes get namespaces of their own, so nothing of this machine's is reached or left.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.chaos import SEEDS, check
from benchmarks.commands import COMMAND

SCRIPT = Path(__file__).parents[1] / "cluster/slurm.sbatch"
NODES = {"node1": "192.0.2.1", "node2": "192.0.2.2"}
ISOLATED = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
CONFIG = """
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthInfo=socket={0}/munge,cred_expire=5
CommunicationParameters=NoAddrCache
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool-%n
SlurmctldPidFile={0}/controller.pid
SlurmdPidFile={0}/%n.pid
SlurmctldLogFile={0}/controller.log
SlurmdLogFile={0}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
KillWait=2
SchedulerParameters=sched_interval=2
SlurmdParameters=config_overrides
NodeName=node[1-2] CPUs=1 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES
"""


def run(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def start_slurm(folder):
    """This process becomes node1. The daemons end with its namespace."""
    hosts = {"localhost": "127.0.0.1"} | NODES
    (folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in hosts.items()))
    (folder / "slurm.conf").write_text(CONFIG.format(folder))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    os.environ["PATH"] = f"{Path(COMMAND).parent}:{os.environ['PATH']}:/usr/sbin"
    folder.chmod(0o755)
    run(f"""set -e; cd {folder}
        mount --bind hosts /etc/hosts; mount -t tmpfs none /run; hostname node1
        ip netns add node2
        ip link add name link0 type veth peer name link0 netns node2
        ip address add {NODES["node1"]}/24 dev link0
        ip -n node2 address add {NODES["node2"]}/24 dev link0
        for device in lo link0; do ip link set $device up; ip -n node2 link set $device up; done
        mungekey --keyfile key
        munged --force --socket {folder}/munge --key-file {folder}/key \\
            --log-file {folder}/munge.log --pid-file {folder}/munge.pid --seed-file {folder}/seed
        mkdir state; slurmctld; slurmd
        nsenter --net=/run/netns/node2 unshare --uts sh -c 'hostname node2; slurmd'""")


def ray_options():
    """Returns what each node's Ray was started with, and whether it wants a token."""
    found = {}
    for process in psutil.process_iter(["name", "cmdline", "environ"]):
        if process.info["name"] == "raylet":
            variables, command = process.info["environ"], " ".join(process.info["cmdline"])
            cpus = re.search(r"CPU,(\d+)", command)[1]
            found[variables["SLURMD_NODENAME"]] = int(cpus), variables["RAY_AUTH_MODE"]
    return found


def get_worker_homes():
    """Return the values of HOME in Ray's actor processes."""
    homes = set()
    for process in psutil.process_iter(["cmdline", "environ"]):
        if "Trainable" in " ".join(process.info["cmdline"] or ()):
            homes.add(process.info["environ"]["HOME"])
    return homes


def sweep(folder, waits_for_limit):
    """Unless it `waits_for_limit`, it sends the signal that Slurm would send before the limit."""
    start_slurm(folder)
    trials, epochs = (6, 30) if waits_for_limit else (2, 4)
    spec = {"methods": ["gcm-cf", "tf-vaegan"], "params": {"epochs": epochs, "hidden_size": 32}}
    spec |= {"search": {"gp_lambda": {"low": 1, "high": 100}}, "folds": 1, "pruning": "none"}
    (folder / "a spec.yaml").write_text(json.dumps(spec | {"trials": trials, "seeds": SEEDS}))
    minutes = 2 if waits_for_limit else 10
    size = f"--cpus-per-task=1 --mem-per-cpu=2G --time={minutes} --signal=B:USR1@20"
    job = run(
        f"cd {folder}; sbatch --parsable {size} --output=job.log {SCRIPT} 'a spec.yaml' --out run"
    ).strip()
    log, nodes, deadline = folder / "job.log", {}, time.monotonic() + 400 + 30 * trials
    while run(f"squeue --noheader --jobs {job}"):
        if not nodes and any((folder / "run/records/trials").glob("*.parquet")):
            nodes = ray_options()
            worker_homes = get_worker_homes()
            if not waits_for_limit:
                run(f"scancel --batch --signal=USR1 {job}")
        assert time.monotonic() < deadline, log.read_text()
        time.sleep(0.5)
    state = dict(re.findall(r"(\w+)=(\S+)", run(f"scontrol show job {job}")))
    assert (state["JobState"], "Continuing" in log.read_text()) == ("COMPLETED", True), (
        log.read_text()
    )
    assert nodes == dict.fromkeys(NODES, (1, "token"))
    assert worker_homes == {str(Path.home())}, worker_homes
    assert "Ray runtime started" in log.read_text(), "srun's output is not in the job's log"
    check(folder / "run", trials)
    print(log.read_text())
    print(f"Requeued {state['Restarts']} times. Both studies have exactly {trials} trials.")


def main(*arguments):
    with tempfile.TemporaryDirectory() as scratch:
        own = [sys.executable, "-m", "benchmarks.slurm", "--inside", scratch, *arguments]
        # A shell comes first in the namespace, to reap the daemons' orphans.
        command = [*ISOLATED, "bash", "-c", '"$@"; exit $?', "first", *own]
        subprocess.run(command, check=True, cwd=SCRIPT.parents[1])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        sweep(Path(sys.argv[2]), waits_for_limit="--signal" not in sys.argv)
    else:
        main(*sys.argv[1:])
