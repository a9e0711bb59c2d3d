"""The loader's worker processes, as their rank sees them. worker_main.py is what they run.

Each is a new interpreter without torch, joined to its rank by one socket. `multiprocessing` would import the rank's
main module again in each, and hand over audio through pickles or /dev/shm.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from itertools import cycle, islice

from tts_ds.data.format import storage
from tts_ds.data.loading.local_batch import LocalBatch, send_pickled
from tts_ds.distributed.env import ranks_on_this_node
from tts_ds.distributed.launcher import STOP_SIGNALS
from tts_ds.errors import ExplainedError

# Takes an update's batch from a worker's socket.
Receive = Callable[[socket.socket, int], LocalBatch]

# Slurm, DeepSpeed's launcher and a terminal send these to every process, and the rank needs its workers to save.
UNHEEDED_SIGNALS = (*STOP_SIGNALS, signal.SIGINT)
# The rank holds this many batches ready, and each worker one more.
_BATCHES_AHEAD = 4
_POLL_SECONDS = 0.1
_EXIT_SECONDS = 5.0
# The training thread and the thread that runs the backward pass.
_CORES_FOR_TRAINING = 2
_FEWEST_WORKERS, _MOST_WORKERS = 2, 6


def default_workers() -> int:
    """Return the number of loader processes for a rank on a GPU, from its share of the node's cores.

    A worker that is ahead sleeps, so one too many costs only its memory.
    """
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    cores = min(allowed, machine // ranks_on_this_node())
    return max(_FEWEST_WORKERS, min(cores - _CORES_FOR_TRAINING, _MOST_WORKERS))


def from_workers(loader: object, updates: range, count: int, receive: Receive) -> Generator[LocalBatch, None, None]:
    """Yield `loader.batch` of each update in order. `count` processes make them in turn, and threads receive them."""
    count, pickled = min(count, len(updates)), pickle.dumps(loader)
    # The workers go first, which wakes the threads that wait for them.
    with ThreadPoolExecutor(_BATCHES_AHEAD, thread_name_prefix="loader") as pool, ExitStack() as running:
        workers = [running.enter_context(closing(_Worker())) for _ in range(count)]
        for index, worker in enumerate(workers):
            worker.assign(pickled, updates[index::count])
        turns = (pool.submit(worker.take, receive, update) for update, worker in zip(updates, cycle(workers)))
        # Never more than there are workers, so that no two threads read one socket.
        ahead = deque(islice(turns, min(count, _BATCHES_AHEAD)))
        while ahead:
            batch = _awaited(ahead.popleft(), workers)
            ahead.extend(islice(turns, 1))
            yield batch


def _awaited(batch: Future[LocalBatch], workers: list["_Worker"]) -> LocalBatch:
    """Wait for a batch. If the rank stops waiting for storage meanwhile, tell the workers to stop too."""
    while not batch.done():
        if storage.GIVE_UP.is_set():
            for worker in workers:
                worker.give_up()
            break
        wait([batch], _POLL_SECONDS)
    return batch.result()


class _Worker:
    """A loader process, and the rank's end of the socket to it."""

    def __init__(self) -> None:
        self._link, theirs = socket.socketpair()
        self._link.settimeout(None)
        self._has_given_up = False
        argv = [sys.executable, "-P", "-m", "tts_ds.data.loading.worker_main", str(theirs.fileno()), str(os.getpid())]
        variables = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        # A child inherits the mask, so it is safe from its first instruction on.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, UNHEEDED_SIGNALS)
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | variables,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()

    def assign(self, loader: bytes, updates: range) -> None:
        # `take` says why, if it has died already.
        with suppress(ConnectionError):
            send_pickled(self._link, loader)
            send_pickled(self._link, pickle.dumps(updates))

    def take(self, receive: Receive, update: int) -> LocalBatch:
        try:
            return receive(self._link, update)
        except (EOFError, ConnectionError):
            raise ExplainedError(f"The loader's worker for update {update} {self._fate()}") from None

    def give_up(self) -> None:
        if not self._has_given_up:
            self._has_given_up = True
            with suppress(ConnectionError):
                self._link.send(b"\0")

    def close(self) -> None:
        self._process.kill()
        # One that hangs on a lost mount cannot even be killed.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)
        self._link.close()

    def _fate(self) -> str:
        """Return the end of a sentence that says how the process died, and what to do about it."""
        try:
            status = self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "closed its socket and hangs. Check this node's storage, and resume the run."
        if status == -signal.SIGKILL:
            return "was killed by SIGKILL, as when the node runs out of memory. Lower data.workers, and resume the run."
        cause = f"died of signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
        return f"{cause}. Its error output, if any, is above. To load without workers, set data.workers=0."
