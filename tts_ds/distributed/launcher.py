"""Starts several ranks on this machine without an outside launcher, and defines the flags that ranks share."""

import argparse
import atexit
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from tts_ds.utils.console import log, log_to_stderr
from tts_ds.utils.startup import python_command

# When one rank has failed, the others get this long to end by themselves.
_GRACE_SECONDS = 5.0
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
# The status of a run that has saved and wants to be started again: EX_TEMPFAIL.
PAUSED = 75
# Set when the process is about to end, so that no thread goes on waiting for storage.
GIVE_UP = threading.Event()


def run_ranks(python_arguments: Sequence[str], ranks: int, variables: Mapping[str, str] | None = None) -> int:
    """Run `python ARGUMENTS` once for each rank, and return 0 or the status of the first rank that failed."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(ranks)}
    environment = {
        **os.environ,
        **(variables or {}),
        **shared,
        "LOCAL_WORLD_SIZE": str(ranks),
        "LOCAL_SIZE": str(ranks),
    }
    processes = [
        subprocess.Popen([*python_command(), *python_arguments], env=environment | {"RANK": rank, "LOCAL_RANK": rank})
        for rank in map(str, range(ranks))
    ]

    def forward(number: int, _: object) -> None:
        for process in processes:
            process.send_signal(number)

    # The terminal sends Ctrl-C to the ranks itself.
    handlers = {**dict.fromkeys(STOP_SIGNALS, forward), signal.SIGINT: lambda *_: None}
    earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        return _first_failure(processes)
    finally:
        _end(processes)
        for number, handler in earlier.items():
            signal.signal(number, handler)


def rank_parser(module: str) -> argparse.ArgumentParser:
    """Return an argument parser for a module that a launcher starts once for each rank."""
    parser = argparse.ArgumentParser(prog=f"deepspeed --module {module}")
    # The deepspeed launcher passes this, and sets LOCAL_RANK too. `tts-ds` passes on its own --nproc.
    parser.add_argument("--local_rank", "--local-rank", "--nproc", help=argparse.SUPPRESS)
    return parser


def add_device(parser: argparse.ArgumentParser) -> None:
    """Add the flag `--device`, which is `cluster.device` for the commands that take no recipe."""
    parser.add_argument("--device", choices=("auto", "cpu"), default="auto", help="auto uses a GPU if present")


def add_part(parser: argparse.ArgumentParser) -> None:
    """Add the flag `--part`, which names one task's share of the work."""
    about = "do share I of N, from 0 (default: the Slurm array task, or 0/1)"
    parser.add_argument("--part", metavar="I/N", help=about)


def exit_after(main: Callable[[], int]) -> NoReturn:
    """Run `main` and its exit handlers, and then end the process with its status, before Python's teardown.

    DeepSpeed keeps gloo's threads alive, and one that frees a tensor during the teardown aborts the process.
    """
    status: int | None = None

    @atexit.register
    def leave() -> None:
        if status is not None:
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError):
                    stream.flush()
            os._exit(status)

    log_to_stderr()
    status = main()
    sys.exit(status)


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _first_failure(processes: list[subprocess.Popen[bytes]]) -> int:
    """Wait until a rank fails or all have ended, and return that exit status."""
    while True:
        statuses = [process.poll() for process in processes]
        for rank, status in enumerate(statuses):
            if status and status < 0:
                log.error(f"error: rank {rank} was ended by {signal.Signals(-status).name}.")
                return 128 - status
        if any(statuses) or None not in statuses:
            return next((status for status in statuses if status), 0)
        time.sleep(0.05)


def _end(processes: list[subprocess.Popen[bytes]]) -> None:
    """Give the ranks a few seconds to end, and kill those that have not."""
    deadline = time.monotonic() + _GRACE_SECONDS
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
