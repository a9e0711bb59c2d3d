"""Compares the devices of all ranks before they form a group, and decides whether they can work together."""

import socket
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tts_ds.distributed.cores import allowed_cores
from tts_ds.distributed.devices import ASK_FOR_CPU
from tts_ds.distributed.env import node_name
from tts_ds.errors import ExplainedError, UserError

_RANKS_SHOWN = 16


@dataclass(frozen=True)
class Answer:
    """The report that a rank gives at the rendezvous: its node, its cores, its GPU, and any failure that it had."""

    host: str = field(default_factory=socket.gethostname)
    node: str = field(default_factory=node_name)
    cores: int = field(default_factory=allowed_cores)
    # The UUID of the rank's GPU, or nothing on a CPU.
    gpu: str = ""
    # Why the rank cannot take part, and the status to exit with.
    failure: str = ""
    status: int = 0
    # True if the failure is that of the rank's device, and not a mistake in the recipe.
    is_unfit: bool = False


def ranks_named(ranks: Sequence[int]) -> str:
    """Name some ranks for a message, as in `ranks 0, 3`. A long list is cut short."""
    shown = ", ".join(map(str, ranks[:_RANKS_SHOWN])) + (", ..." if len(ranks) > _RANKS_SHOWN else "")
    return f"rank {shown}" if len(ranks) == 1 else f"ranks {shown}"


def unfit_nodes(answers: Sequence[Answer]) -> set[str]:
    """Return the nodes whose device fails, or that lack the GPU that others have. If all do, none is returned."""
    has_gpus = any(answer.gpu for answer in answers)
    unfit = {answer.node for answer in answers if answer.is_unfit or (has_gpus and not (answer.gpu or answer.failure))}
    return unfit if unfit < {answer.node for answer in answers} else set()


def objection(answers: Sequence[Answer]) -> ExplainedError | None:
    """Return the error that says why these ranks cannot form one job, or None if they can."""

    def named(ranks: Sequence[int]) -> str:
        hosts = list(dict.fromkeys(answers[rank].host for rank in ranks[:_RANKS_SHOWN]))
        return f"{ranks_named(ranks)} ({', '.join(hosts)})"

    if first := next((answer for answer in answers if answer.failure), None):
        alike = [rank for rank, answer in enumerate(answers) if answer.failure == first.failure]
        where = "" if len(alike) == len(answers) else f"on {named(alike)}: "
        return (UserError if first.status == UserError.exit_status else ExplainedError)(where + first.failure)
    users = defaultdict(list)
    for rank, answer in enumerate(answers):
        users[answer.gpu and (answer.host, answer.gpu)].append(rank)
    on_cpu = users.pop("", [])
    if on_cpu and users:
        return UserError(
            f"The job has GPUs, but {named(on_cpu)} would compute on the CPU. Check the driver (nvidia-smi), "
            f"CUDA_VISIBLE_DEVICES and cluster.device there, or leave that node out. {ASK_FOR_CPU}"
        )
    if sharing := next((ranks for ranks in users.values() if len(ranks) > 1), None):
        return UserError(
            f"One GPU is all that {named(sharing)} have between them. "
            "Start one rank for each GPU, or check CUDA_VISIBLE_DEVICES."
        )
    return None
