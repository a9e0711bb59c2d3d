"""How the ranks of a job find each other, within a stated time."""

import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

from tts_ds.distributed import World
from tts_ds.errors import ExplainedError, UserError
from tts_ds.placement import Placement, ranks_on_this_node
from tts_ds.recipe import ClusterConfig

_DEFAULTS = ClusterConfig()
_POLL_SECONDS = 0.1
_RANKS_SHOWN = 16


@contextmanager
def join_world(cluster: ClusterConfig = _DEFAULTS) -> Iterator[World]:
    """Meet the other ranks that a launcher started, or form a world of one."""
    place = Placement.of_this_process()
    # DeepSpeed reads this, whichever launcher there was.
    os.environ["LOCAL_RANK"] = str(place.local_rank)
    store = _meet(place, cluster.rendezvous_seconds) if place.size > 1 else dist.HashStore()
    device = _claim_device(place.local_rank)
    backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
    # Later than the watchdog, which can name the rank at fault.
    timeout = timedelta(seconds=max(cluster.stall_seconds, cluster.rendezvous_seconds) + 60)
    with _connecting(backend, place):
        dist.init_process_group(
            backend,
            rank=place.rank,
            world_size=place.size,
            store=dist.PrefixStore("group", store),
            timeout=timeout,
            device_id=device if backend == "nccl" else None,
        )
    with _connecting("gloo", place):
        hosts = dist.new_group(backend="gloo", timeout=timeout) if backend != "gloo" and place.size > 1 else None
    assert not isinstance(hosts, int), "every rank is a member"
    try:
        # A second connection, which the process group never holds up.
        yield World(place.rank, place.size, device, backend, store.clone(), hosts)
    except BaseException as error:
        # After a failure that the others know nothing of, leaving can wait for ranks that wait for this one.
        if place.size == 1 or getattr(error, "announced", False):
            dist.destroy_process_group()
        raise
    dist.destroy_process_group()


def ranks_named(ranks: Sequence[int]) -> str:
    shown = ", ".join(map(str, ranks[:_RANKS_SHOWN])) + (", ..." if len(ranks) > _RANKS_SHOWN else "")
    return f"rank {shown}" if len(ranks) == 1 else f"ranks {shown}"


@contextmanager
def _connecting(backend: str, place: Placement) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ExplainedError(
            f"The ranks met at {place.host}, but cannot reach each other ({error}). "
            f"Set {backend.upper()}_SOCKET_IFNAME to the network interface that joins the nodes."
        ) from error


def _meet(place: Placement, seconds: float) -> dist.Store:
    deadline = time.monotonic() + seconds
    address = f"{place.host}:{place.port}"
    # torchrun's agent serves a store at this address already.
    serves = place.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    if not serves and (cause := _unreachable(place, deadline)):
        raise ExplainedError(
            f"Rank {place.rank} could not reach rank 0 at {address} within cluster.rendezvous_seconds ({seconds:g}): "
            f"{cause}. Check MASTER_ADDR and MASTER_PORT, the firewall, and that the first node has started."
        )
    try:
        # A server reaches itself over loopback, so that a wrong MASTER_ADDR shows as ranks that never come.
        connection = dist.TCPStore(
            "127.0.0.1" if serves else place.host, place.port, is_master=serves,
            timeout=timedelta(seconds=seconds), wait_for_workers=False,
        )  # fmt: skip
        store = dist.PrefixStore(f"tts_ds/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", connection)
        missing = _roll_call(store, place, deadline)
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        fix = "Choose a free MASTER_PORT." if serves else "See the log of rank 0."
        raise ExplainedError(f"The rendezvous at {address} failed on rank {place.rank}: {cause} {fix}") from error
    if missing:
        raise ExplainedError(
            f"Only {place.size - len(missing)} of {place.size} ranks came to {address} within "
            f"cluster.rendezvous_seconds ({seconds:g}); {ranks_named(missing)} did not. Check that every node was "
            "started, with the same MASTER_ADDR and MASTER_PORT, and read the logs of those that are missing."
        )
    return store


def _unreachable(place: Placement, deadline: float) -> str | None:
    while True:
        try:
            socket.create_connection((place.host, place.port), timeout=max(1, deadline - time.monotonic())).close()
            return None
        except OSError as error:
            if time.monotonic() >= deadline:
                return str(error)
            time.sleep(_POLL_SECONDS)


def _roll_call(store: dist.Store, place: Placement, deadline: float) -> list[int]:
    """The ranks that are still missing at the deadline."""
    store.set(f"here/{place.rank}", "")
    store.add("arrived", 1)
    while store.add("arrived", 0) < place.size and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    if store.add("arrived", 0) >= place.size:
        return []
    return [rank for rank in range(place.size) if not store.check([f"here/{rank}"])]


def _claim_device(local_rank: int) -> torch.device:
    if not torch.cuda.is_available():
        _share_cores()
        return torch.device("cpu")
    if local_rank >= torch.cuda.device_count():
        raise UserError(
            f"Local rank {local_rank} has no GPU: this node shows {torch.cuda.device_count()}. "
            "Start one rank for each GPU, or check CUDA_VISIBLE_DEVICES."
        )
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def _share_cores() -> None:
    """Ranks that each take every core spend their time waiting for one another's threads."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // ranks_on_this_node()))
