"""Reads which rank this process is from the variables of its launcher: deepspeed, torchrun, `--nproc` or srun."""

import os
import re
import socket
import subprocess
from dataclasses import dataclass
from typing import Self

from tts_ds.errors import UserError


@dataclass(frozen=True)
class DistributedEnv:
    """The rank of this process, the number of ranks, and the address at which they meet."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    host: str = "127.0.0.1"  # of rank 0
    port: int = 0

    @classmethod
    def of_this_process(cls) -> Self:
        """Read the launcher's variables. Without any, this process is the only rank."""
        names = _variable_names()
        if not names:
            return cls()
        try:
            rank, size, local_rank = (int(os.environ.get(name, 0)) for name in names)
            job = int(os.environ.get("SLURM_JOB_ID", 9500))
            port = int(os.environ.get("MASTER_PORT", 20_000 + job % 10_000))
        except ValueError as error:
            raise UserError(
                f"{', '.join(names)} and MASTER_PORT must be whole numbers ({error}). Fix the launch script."
            ) from None
        if not 0 <= rank < size:
            raise UserError(f"{names[0]} is {rank} and {names[1]} is {size}. Number the ranks from 0 to {size - 1}.")
        return cls(rank, size, local_rank, _first_host() if size > 1 else "127.0.0.1", port)


def started_by_a_launcher() -> bool:
    return bool(_variable_names())


def node_name() -> str:
    """Return this node's name as Slurm knows it, or else its host name."""
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def is_local_main() -> bool:
    """Return whether this process is the first rank on its node."""
    names = _variable_names()
    return not names or os.environ.get(names[2], "0") == "0"


def ranks_on_this_node() -> int:
    """Return how many of the job's ranks share this process's node."""
    if stated := os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE"):
        return int(stated)
    if not started_by_a_launcher():
        return 1
    # Slurm lists the tasks of every node, with "8(x2),4" for 8, 8 and 4.
    counts = []
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        counts += [int(tasks)] * int(nodes or 1)
    return counts[int(os.environ.get("SLURM_NODEID", 0))] if counts else 1


def _variable_names() -> tuple[str, ...]:
    """Return the variables that hold the rank, the number of ranks and the local rank, or () without a launcher."""
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return "RANK", "WORLD_SIZE", "LOCAL_RANK"
    # A batch script has SLURM_PROCID too, and is no rank. Only srun starts a step.
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        return "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"
    return ()


def _first_host() -> str:
    if host := os.environ.get("MASTER_ADDR"):
        return host
    try:
        listing = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
        return subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()[0]
    except (KeyError, IndexError, OSError, subprocess.CalledProcessError):
        raise UserError("MASTER_ADDR is not set. Set it, on every node, to the address of the first.") from None
