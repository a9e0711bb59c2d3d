"""Running shard tasks in worker processes, a few at a time, so that the corpus's list is never all in memory."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from typing import Any

from tqdm import tqdm

from tts_ds.data.prepare.job import Task
from tts_ds.errors import ExplainedError
from tts_ds.utils.console import log_to_stderr

_REFRESH_SECONDS = 0.2

# In a worker: the amounts done, a slot for each task in flight, and the flag that calls it off.
# They have no locks, which a killed worker could take with it.
_shared: dict[str, Any] = {}


class _CalledOffError(Exception):
    pass


def run_tasks(tasks: Iterator[Task], total: int, unit: str, workers: int) -> None:
    """Run the tasks on so many workers, with a progress bar. With one worker, they run in this process."""
    with tqdm(total=total, unit=unit, unit_scale=unit == "B", desc="prepare", disable=None, smoothing=0.05) as bar:
        if workers == 1:
            for task in tasks:
                task(bar.update)
            return
        try:
            _run_in_processes(tasks, workers, bar)
        except BrokenProcessPool as error:
            raise ExplainedError(
                "A worker process died, perhaps for lack of memory. Continue with fewer --workers."
            ) from error


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run_in_processes(tasks: Iterator[Task], workers: int, bar: tqdm) -> None:
    """Run the tasks in worker processes, taking at most two tasks for each worker from the iterator at a time."""
    # Not fork: the caller may have threads.
    context = multiprocessing.get_context("spawn")
    done, called_off = context.RawArray("q", 2 * workers), context.RawValue("b", 0)
    slots: dict[Future[None], int] = {}
    with ProcessPoolExecutor(workers, context, _start_worker, (done, called_off)) as pool:
        try:
            while True:
                free = sorted(set(range(len(done))) - set(slots.values()))
                for slot, task in zip(free, islice(tasks, len(free)), strict=False):
                    slots[pool.submit(_run_task, task, slot)] = slot
                if not slots:
                    return
                for future in wait(slots, _REFRESH_SECONDS, FIRST_COMPLETED).done:
                    future.result()
                    del slots[future]
                bar.update(sum(done) - bar.n)
        finally:
            called_off.value = 1


def _start_worker(done: Any, called_off: Any) -> None:
    _shared.update(done=done, called_off=called_off)
    log_to_stderr()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for all
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Wait for the parent process to end, and then end this worker."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run_task(task: Task, slot: int) -> None:
    """Run a task in a worker, and add its progress to the shared counter `slot`."""

    def advance(amount: int) -> None:
        if _shared["called_off"].value:
            raise _CalledOffError
        _shared["done"][slot] += amount

    task(advance)
