"""Ends the whole job when one rank fails or stalls, and prints the cause first.

Every rank leaves a heartbeat in the rendezvous store and looks there for a failure. The first to post one prints it.
"""

import faulthandler
import json
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn, Self, TypeVar

from tts_ds.config.schema import ClusterConfig
from tts_ds.distributed import launch_notes
from tts_ds.distributed.env import is_local_main, node_name, ranks_on_this_node
from tts_ds.distributed.roll_call import ranks_named
from tts_ds.distributed.world import World
from tts_ds.errors import ExplainedError
from tts_ds.utils.console import log

T = TypeVar("T")

_BEAT_SECONDS = 1.0
_ANSWER_SECONDS = 5.0
_SUSPENDED_SECONDS = 10
# In a large job, only the first so many ranks read all the heartbeats at once.
_DIAGNOSERS = 16
_LOST_PEER = re.compile(r"gloo|NCCL|Connection (closed|reset)|Broken pipe")
_WAITING_IN = re.compile(r"torch/distributed/|deepspeed/comm/|tts_ds/distributed")


class _Diagnosis(NamedTuple):
    """The cause of a job's end, as one rank sees it."""

    cause: str
    # The ranks that it points to.
    suspects: Sequence[int] = ()
    # True if it was read from the heartbeats. The other ranks then blame the same suspects.
    is_diagnosed: bool = False


class Watchdog:
    """Two background threads that post this rank's heartbeat, and end the process if the job fails or stalls."""

    def __init__(self, world: World, cluster: ClusterConfig) -> None:
        self._world = world
        self._cluster = cluster
        self._stopped = threading.Event()
        self._ending = threading.Lock()  # taken, for good, by the thread that ends the process

    def __enter__(self) -> Self:
        # `kill -s URG` prints the stacks of a rank, even of one whose Python is stuck.
        faulthandler.register(signal.SIGURG, file=2)
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._beat, self._wait_for_a_stall)]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(_ANSWER_SECONDS)

    def guard(self, work: Callable[[], None]) -> int:
        """Run `work` and return its exit status. A failure that only this rank knows of ends the whole job here."""
        who = f"rank {self._world.rank} on {node_name()}"
        try:
            work()
        except ExplainedError as error:
            if not error.logged:
                self._end(_Diagnosis(f"on {who}: {error}" if self._world.size > 1 else str(error)), error.exit_status)
            return error.exit_status
        except Exception as error:
            summary = f"{who} failed: {type(error).__name__}: {str(error).strip()}"
            lost_peer = self._world.size > 1 and _LOST_PEER.search(str(error))
            local = _Diagnosis(f"{summary}\n{traceback.format_exc()}", [] if lost_peer else [self._world.rank])
            self._end((self._silence(self._two_rounds()) if lost_peer else None) or local)
        return 0

    def _limit(self) -> float:
        """Return the seconds without progress that count as a stall. Starting up and shutting down get longer."""
        cluster = self._cluster
        return (
            cluster.stall_seconds
            if self._world.heartbeat.is_training
            else max(cluster.stall_seconds, cluster.rendezvous_seconds)
        )

    def _idle_seconds(self) -> float:
        return time.monotonic() - self._world.heartbeat.last_tick

    def _beat(self) -> None:
        """Post a heartbeat every second, and end this process once any rank has posted a failure."""
        store, count = self._world.store, 0
        # The store goes when rank 0 does. If that was no normal end, the other thread will say so.
        with suppress(RuntimeError):
            while not self._stopped.is_set():
                count += 1
                stack = _main_stack() if self._idle_seconds() > self._limit() / 2 else []
                beat = {
                    "count": count,
                    "ticks": self._world.heartbeat.ticks,
                    "host": node_name(),
                    "stack": stack,
                }
                store.set(f"beat/{self._world.rank}", json.dumps(beat))
                if store.check(["failure"]):
                    self._end(None)
                self._stopped.wait(_BEAT_SECONDS)

    def _wait_for_a_stall(self) -> None:
        """End the job if this rank makes no progress for too long, naming the rank that holds it up."""
        heartbeat, awake_at = self._world.heartbeat, time.monotonic()
        while not self._stopped.wait(_BEAT_SECONDS / 4):
            if time.monotonic() - awake_at > _SUSPENDED_SECONDS:
                # The whole process was suspended, and with luck so was the rest of the job.
                heartbeat.last_tick = time.monotonic()
            if self._idle_seconds() > self._limit():
                ticks, rounds = heartbeat.ticks, self._two_rounds()
                found = self._silence(rounds) or _laggard(rounds[1] if rounds else [])
                if heartbeat.ticks == ticks:
                    cause = f"No progress for {self._limit():g} s (cluster.stall_seconds): {found.cause}"
                    self._end(found._replace(cause=cause))
            awake_at = time.monotonic()

    def _ask(self, question: Callable[[], T]) -> T | None:
        """Run a query of the store, and return its answer, or None if the store does not answer in time."""
        answers: list[T] = []

        def ask() -> None:
            with suppress(RuntimeError):
                answers.append(question())

        thread = threading.Thread(target=ask, daemon=True)
        thread.start()
        thread.join(_ANSWER_SECONDS)
        return answers[0] if answers else None

    def _two_rounds(self) -> tuple[list[Any], list[Any]] | None:
        """Read every rank's heartbeat twice, a few beats apart. Return None if the store does not answer."""

        def read() -> list[Any]:
            store, keys = self._world.store, [f"beat/{rank}" for rank in range(self._world.size)]
            return [json.loads(beat) for beat in store.multi_get(keys)]

        # Every rank of a large job must not ask at once. The first to find a cause ends the others.
        time.sleep(0 if self._world.rank < _DIAGNOSERS else 3 * _ANSWER_SECONDS)
        if not (before := self._ask(read)):
            return None
        time.sleep(2.5 * _BEAT_SECONDS)
        return (before, after) if (after := self._ask(read)) else None

    def _silence(self, rounds: tuple[list[Any], list[Any]] | None) -> _Diagnosis | None:
        """Return a diagnosis if the store is gone or some ranks' heartbeats have stopped, or else None."""
        fate = "killed, frozen or cut off from the network"
        if not rounds:
            cause = (
                f"rank {self._world.rank} gets no answer from rank 0. That rank was {fate}, or this one was cut off."
            )
            return _Diagnosis(cause, [0])
        silent = [rank for rank, (old, new) in enumerate(zip(*rounds, strict=True)) if old["count"] == new["count"]]
        hosts = ", ".join(sorted({rounds[1][rank]["host"] for rank in silent}))
        return (
            _Diagnosis(f"{ranks_named(silent)} on {hosts} stopped answering: {fate}.", silent, True) if silent else None
        )

    def _end(self, found: _Diagnosis | None, status: int = 1) -> NoReturn:
        """Post the diagnosis unless another rank has posted one first, print it where needed, and exit."""
        self._ending.acquire()
        world, posted = self._world, json.dumps([self._world.rank, found or _Diagnosis("the job has failed"), status])
        reporter, first, status = json.loads(
            self._ask(lambda: world.store.compare_set("failure", "", posted)) or posted
        )
        cause, suspects, is_diagnosed = first
        suspects = suspects if is_diagnosed else found.suspects if found else ()
        launch_notes.note_suspects({world.nodes[rank] for rank in suspects})
        if reporter == world.rank:
            log.error(f"error: {cause}")
        elif is_local_main() and not self._shares_a_node_with(reporter):
            # This node may have a log of its own.
            time.sleep(_BEAT_SECONDS / 4)
            log.error(f"error: {cause.splitlines()[0]}")
        if world.size > 1:
            # The others need time to read it, and a launcher kills the reporter as soon as any rank exits.
            time.sleep(_BEAT_SECONDS * (2 if world.is_main else 0.5))
        os._exit(status)

    def _shares_a_node_with(self, rank: int) -> bool:
        return 0 <= rank - self._world.rank < ranks_on_this_node()


def _main_stack() -> list[str]:
    return traceback.format_stack(sys._current_frames().get(threading.main_thread().ident or 0))


def _laggard(beats: list[Any]) -> _Diagnosis:
    """Blame the rank with the least progress, preferring one that is not just waiting in a collective."""

    def progress(rank: int) -> tuple[int, bool]:
        return beats[rank]["ticks"], bool(_WAITING_IN.search("".join(beats[rank]["stack"][-1:])))

    rank = min(range(len(beats)), key=progress)
    cause = f"rank {rank} on {beats[rank]['host']} has stalled here:\n{''.join(beats[rank]['stack'])}"
    return _Diagnosis(cause, [other for other in range(len(beats)) if progress(other) == progress(rank)], True)
