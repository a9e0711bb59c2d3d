"""Connects the ranks of a job to each other, within a time limit."""

import dataclasses
import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import torch
import torch.distributed as dist

from tts_ds.config.schema import ClusterConfig
from tts_ds.distributed import launch_notes
from tts_ds.distributed.cores import share_cores
from tts_ds.distributed.devices import claim_device
from tts_ds.distributed.env import DistributedEnv
from tts_ds.distributed.roll_call import Answer, objection, ranks_named, unfit_nodes
from tts_ds.distributed.world import World
from tts_ds.errors import ExplainedError
from tts_ds.utils.console import log
from tts_ds.utils.torch_private import set_default_group_timeout

_DEFAULTS = ClusterConfig()
_POLL_SECONDS = 0.1


@contextmanager
def join_world(cluster: ClusterConfig = _DEFAULTS, failure: ExplainedError | None = None) -> Iterator[World]:
    """Meet the other ranks that a launcher started, or form a world of one.

    A rank that has already had a `failure` joins too, so that all end with one message and none waits for it.
    """
    env = DistributedEnv.of_this_process()
    device, local_answer = _answer(cluster, env, failure)
    launch_notes.note_arrival()
    store, answers = (
        _meet(env, local_answer, cluster.rendezvous_seconds) if env.size > 1 else (dist.HashStore(), [local_answer])
    )
    if error := objection(answers):
        launch_notes.note_suspects(unfit_nodes(answers))
        raise _logged(error, store, env) if env.size > 1 else error
    share_cores(local_answer.cores, [answer.cores for answer in answers if answer.host == local_answer.host])
    # DeepSpeed reads this, whichever launcher there was, and takes it for the number of the GPU.
    os.environ["LOCAL_RANK"] = str(device.index if device.type == "cuda" else env.local_rank)
    backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
    # Collectives time out later than the watchdog does, because the watchdog can name the rank at fault.
    timeout = timedelta(seconds=max(cluster.stall_seconds, cluster.rendezvous_seconds) + 60)
    # DeepSpeed makes its groups without a timeout, and torch then gives them its own instead of the world's.
    set_default_group_timeout(timeout)
    with _connecting(backend, env):
        dist.init_process_group(
            backend,
            rank=env.rank,
            world_size=env.size,
            store=dist.PrefixStore("group", store),
            timeout=timeout,
            device_id=device if backend == "nccl" else None,
        )
    with _connecting("gloo", env):
        hosts = dist.new_group(backend="gloo", timeout=timeout) if backend != "gloo" and env.size > 1 else None
    assert not isinstance(hosts, int), "every rank is a member"
    try:
        # The world gets a second connection to the store, which the process group never holds up.
        yield World(env.rank, env.size, device, backend, store.clone(), hosts, [answer.node for answer in answers])
    except BaseException as error:
        # After a failure that the others know nothing of, leaving can wait for ranks that wait for this one.
        if env.size == 1 or getattr(error, "announced", False):
            dist.destroy_process_group()
        raise
    dist.destroy_process_group()


def _answer(cluster: ClusterConfig, env: DistributedEnv, failure: ExplainedError | None) -> tuple[torch.device, Answer]:
    """Claim this rank's device, and return it with what the rank will tell the others at the rendezvous."""
    try:
        if failure:
            raise failure
        device = claim_device(cluster.device, env.local_rank)
    except ExplainedError as error:
        return torch.device("cpu"), Answer(failure=str(error), status=error.exit_status, is_unfit=not failure)
    return device, Answer(gpu=str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else "")


def _logged(error: ExplainedError, store: dist.Store, env: DistributedEnv) -> ExplainedError:
    """Print an error that all ranks are about to raise: once, and before a launcher can kill the printer."""
    # The error is raised even if another rank has gone meanwhile.
    with suppress(RuntimeError):
        if env.rank == 0:
            log.error(f"{error.label}: {error}")
            error.logged = True
            store.set("announced", "")
            # This rank serves the store, from which the others may still be reading.
            store.wait([f"heard/{rank}" for rank in range(1, env.size)])
        else:
            store.wait(["announced"])
            error.logged = True
            store.set(f"heard/{env.rank}", "")
    return error


@contextmanager
def _connecting(backend: str, env: DistributedEnv) -> Iterator[None]:
    """Explain a failure to form a process group, which usually means the wrong network interface."""
    try:
        yield
    except RuntimeError as error:
        raise ExplainedError(
            f"The ranks met at {env.host}, but cannot reach each other ({error}). "
            f"Set {backend.upper()}_SOCKET_IFNAME to the network interface that joins the nodes."
        ) from error


def _meet(env: DistributedEnv, local_answer: Answer, seconds: float) -> tuple[dist.Store, list[Answer]]:
    """Connect to the store that rank 0 serves, and return it with every rank's report once all have come."""
    deadline = time.monotonic() + seconds
    address = f"{env.host}:{env.port}"
    # torchrun's agent serves a store at this address already.
    serves = env.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    if not serves and (cause := _unreachable(env, deadline)):
        raise ExplainedError(
            f"Rank {env.rank} could not reach rank 0 at {address} within cluster.rendezvous_seconds ({seconds:g}): "
            f"{cause}. Check MASTER_ADDR and MASTER_PORT, the firewall, and that the first node has started."
        )
    try:
        # A server reaches itself over loopback, so that a wrong MASTER_ADDR shows as ranks that never come.
        connection = dist.TCPStore(
            "127.0.0.1" if serves else env.host, env.port, is_master=serves,
            timeout=timedelta(seconds=seconds), wait_for_workers=False,
        )  # fmt: skip
        store = dist.PrefixStore(f"tts_ds/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", connection)
        missing = _roll_call(store, env, local_answer, deadline)
        answers = [] if missing else store.multi_get([f"here/{rank}" for rank in range(env.size)])
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        fix = "Choose a free MASTER_PORT." if serves else "See the log of rank 0."
        raise ExplainedError(f"The rendezvous at {address} failed on rank {env.rank}: {cause} {fix}") from error
    if missing:
        raise ExplainedError(
            f"Only {env.size - len(missing)} of {env.size} ranks came to {address} within "
            f"cluster.rendezvous_seconds ({seconds:g}); {ranks_named(missing)} did not. Check that every node was "
            "started, with the same MASTER_ADDR and MASTER_PORT, and read the logs of those that are missing."
        )
    return store, [Answer(**json.loads(answer)) for answer in answers]


def _unreachable(env: DistributedEnv, deadline: float) -> str | None:
    """Try to reach rank 0 until the deadline. Return None on success, or else the last error."""
    while True:
        try:
            socket.create_connection((env.host, env.port), timeout=max(1, deadline - time.monotonic())).close()
            return None
        except OSError as error:
            if time.monotonic() >= deadline:
                return str(error)
            time.sleep(_POLL_SECONDS)


def _roll_call(store: dist.Store, env: DistributedEnv, local_answer: Answer, deadline: float) -> list[int]:
    """Post this rank's report at the rendezvous, and return the ranks that are still missing at the deadline."""
    store.set(f"here/{env.rank}", json.dumps(dataclasses.asdict(local_answer)))
    store.add("arrived", 1)
    while store.add("arrived", 0) < env.size and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    if store.add("arrived", 0) >= env.size:
        return []
    return [rank for rank in range(env.size) if not store.check([f"here/{rank}"])]
