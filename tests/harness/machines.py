"""Several nodes on this machine: network namespaces with ssh between them, and a Slurm of its own."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pytest

from tests.harness.ranks import ROOT, command, environment
from tests.support.servers import wait_until
from tts_ds.distributed.launcher import free_port

LAUNCH = ROOT / "launch"


def require(*programs, root=False):
    """Skip the test without them, except in CI, where a skip would hide that nothing was tested."""
    missing = [name for name in programs if not shutil.which(name)]
    if root and os.geteuid() != 0:
        missing.append("root")
    if missing:
        give_up(f"needs {', '.join(missing)}; see .ci/install-tools")


def give_up(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def checked(*words, **options):
    done = command(*words, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


@dataclass
class Node:
    namespace: str
    address: str
    # The processes that belong to the node, and not to a job.
    daemons: set[int] = field(default_factory=set)
    interface = "wire"

    @property
    def prefix(self):
        return ["ip", "netns", "exec", self.namespace]

    def processes(self):
        return set(map(int, checked("ip", "netns", "pids", self.namespace).split())) - self.daemons

    def set_link(self, state):
        checked("ip", "-n", self.namespace, "link", "set", self.interface, state)

    def throttle(self, megabits):
        limit = ["tbf", "rate", f"{megabits}mbit", "burst", "32kb", "latency", "200ms"]
        checked(*self.prefix, "tc", "qdisc", "replace", "dev", self.interface, "root", *limit)

    def remove(self):
        _kill(self.processes())
        checked("ip", "netns", "delete", self.namespace)


@contextmanager
def two_nodes():
    """Joined by a veth pair, and to nothing else."""
    require("ip", "pgrep", root=True)
    nodes = [Node(f"tts-ds-{os.getpid()}-{number}", f"10.77.0.{number + 1}") for number in range(2)]
    with ExitStack() as stack:
        for node in nodes:
            if (done := command("ip", "netns", "add", node.namespace)).returncode:
                give_up(f"needs network namespaces: {done.stderr}")
            stack.callback(node.remove)
        ends = [["name", node.interface, "netns", node.namespace] for node in nodes]
        checked("ip", "link", "add", *ends[0], "type", "veth", "peer", *ends[1])
        for node in nodes:
            checked("ip", "-n", node.namespace, "address", "add", f"{node.address}/24", "dev", node.interface)
            checked("ip", "-n", node.namespace, "link", "set", "lo", "up")
            node.set_link("up")
        yield nodes


@contextmanager
def ssh_between(nodes, folder):
    """Run an sshd on each node, and yield a PATH whose `ssh` logs in to them. No file of this user's is read."""
    require("ssh", "sshd", "ssh-keygen", root=True)
    folder.mkdir()
    for key in ("host", "user"):
        checked("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    (folder / "known_hosts").write_text(f"* {(folder / 'host.pub').read_text()}")
    server = [f"HostKey {folder}/host", f"AuthorizedKeysFile {folder}/user.pub", f"SetEnv HOME={folder}"]
    server += ["AuthenticationMethods publickey", "StrictModes no", "PermitUserRC no", "PidFile none"]
    client = [f"IdentityFile {folder}/user", "IdentitiesOnly yes", f"UserKnownHostsFile {folder}/known_hosts"]
    (folder / "sshd_config").write_text("\n".join(server) + "\n")
    (folder / "ssh_config").write_text("\n".join(client) + "\n")
    # Launchers call it by this name, with no way to name a configuration.
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n')
    (folder / "ssh").chmod(0o755)
    # sshd's own empty folder, which its service would make.
    Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    with ExitStack() as stack:
        for node in nodes:
            log = folder / f"{node.address}.log"
            options = ["-D", "-f", folder / "sshd_config", "-E", log, "-o", f"ListenAddress={node.address}"]
            log.touch()
            daemon = subprocess.Popen([*node.prefix, shutil.which("sshd"), *options])
            stack.callback(daemon.wait)
            stack.callback(daemon.kill)
            node.daemons.add(daemon.pid)
            wait_until(lambda log=log, daemon=daemon: "listening" in log.read_text() or daemon.poll() is not None, 30)
            assert daemon.poll() is None, log.read_text()
        yield f"{folder}{os.pathsep}{environment()['PATH']}"


@dataclass
class Slurm:
    folder: Path

    @property
    def variables(self):
        return {"SLURM_CONF": str(self.folder / "slurm.conf")}

    def run(self, *words, **options):
        return checked(*words, **self.variables, **options).strip()

    def submit(self, *words, **options):
        return self.run("sbatch", "--parsable", *words, **options)

    def field(self, job, name):
        return re.search(rf"\b{name}=(\S+)", self.run("scontrol", "show", "job", job))[1]

    def update(self, job, *settings):
        self.run("scontrol", "update", f"JobId={job}", *settings)

    def state(self, job):
        """Empty once it has left the queue."""
        return self.run("squeue", "--noheader", "--format=%T", f"--jobs={job}")

    def wait_for(self, job, state=""):
        wait_until(lambda: self.state(job) in (state, ""), 240)


@contextmanager
def three_node_slurm(folder):
    require("munged", "mungekey", "slurmctld", "slurmd", "sbatch", root=True)
    slurm = Slurm(folder)
    (folder / "slurm.conf").write_text(_slurm_conf(folder))
    checked("mungekey", "--create", f"--keyfile={folder}/munge.key")
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munged = ["munged", "--foreground", "--force", *(f"--{flag}={folder}/munge.{end}" for flag, end in files.items())]
    with ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))
        stack.callback(_kill_users_of, slurm)

        def start(*words):
            daemon = subprocess.Popen(words, env=os.environ | slurm.variables, stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.kill)

        start(*munged)
        wait_until((folder / "munge.socket").exists, 30)
        start("slurmctld", "-D")
        for name in ("node0", "node1", "node2"):
            start("slurmd", "-D", "-N", name)
        wait_until(lambda: command("sinfo", "-h", "-o", "%D %T", **slurm.variables).stdout == "3 idle\n", 60)
        yield slurm


def _slurm_conf(folder):
    host = socket.gethostname().partition(".")[0]
    nodes = [f"NodeName=node{n} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} CPUs=1" for n in range(3)]
    lines = [
        "ClusterName=test",
        f"SlurmctldHost={host}(127.0.0.1)",
        f"SlurmctldPort={free_port()}",
        f"AuthInfo=socket={folder}/munge.socket",
        f"StateSaveLocation={folder}/state",
        f"SlurmdSpoolDir={folder}/%n",
        f"SlurmctldPidFile={folder}/slurmctld.pid",
        f"SlurmdPidFile={folder}/%n.pid",
        "SlurmUser=root",
        "ProctrackType=proctrack/linuxproc",
        "TaskPlugin=task/none",
        "MpiDefault=none",
        "SlurmdParameters=config_overrides",
        "SchedulerParameters=sched_interval=1,batch_sched_delay=0",
        *nodes,
        "PartitionName=all Nodes=ALL Default=YES MaxTime=INFINITE State=UP",
    ]
    return "\n".join(lines) + "\n"


def _kill_users_of(slurm):
    """Steps leave their daemon's family, but still carry the path of this Slurm's configuration."""
    processes = psutil.process_iter(["environ"])
    _kill([each.pid for each in processes if slurm.variables.items() <= (each.info["environ"] or {}).items()])


def _kill(pids):
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).kill()
