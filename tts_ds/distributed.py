"""The ranks of a job, and the few things that they say to each other outside DeepSpeed."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from tts_ds import console
from tts_ds.errors import ExplainedError, UserError

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    device: torch.device
    backend: str

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def say(self, message: str) -> None:
        if self.is_first:
            console.say(message)

    def warn(self, message: str) -> None:
        if self.is_first:
            console.warn(message)

    def sum_(self, tensor: Tensor) -> Tensor:
        """Add up a tensor on this rank's device over all ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def totals(self, numbers: Sequence[float]) -> list[float]:
        return self.sum_(torch.tensor(numbers, dtype=torch.float64, device=self.device)).tolist()

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def together(self, work: Callable[[], T]) -> T:
        """Run local work on every rank. If it fails with an explanation anywhere, all fail, with one message."""
        failure = None
        try:
            result = work()
        except ExplainedError as error:
            failure = error
        failures = self.gather(failure and (str(failure), failure.exit_status))
        for rank, found in enumerate(failures):
            if found:
                message, status = found
                where = "" if self.is_first and (rank == 0 or all(failures)) else f"on rank {rank}: "
                shared = (UserError if status == UserError.exit_status else ExplainedError)(where + message)
                shared.exit_status = status
                raise self.announced(shared) from failure
        return result

    def attempt(self, what: str, work: Callable[[], T]) -> list[T] | None:
        """Every rank's result of local work that training can do without. None, with a warning, if any failed."""
        outcome: tuple[Any, str | None]
        try:
            outcome = work(), None
        except Exception as error:
            outcome = None, f"{type(error).__name__}: {error}"
        outcomes: list[tuple[Any, str | None]] = self.gather(outcome)
        for rank, (_, failure) in enumerate(outcomes):
            if failure:
                self.warn(f"{what} failed on rank {rank}, and training goes on without it. {failure}")
                return None
        return [result for result, _ in outcomes]

    def from_first(self, work: Callable[[], T]) -> T:
        """Run work on the first rank alone, and give every rank its result."""
        results: list[Any] = [self.together(lambda: work() if self.is_first else None)]
        if self.size > 1:
            dist.broadcast_object_list(results, src=0)
        return results[0]

    def announced(self, error: ExplainedError) -> ExplainedError:
        """Print an error that all ranks are about to raise: once, and before a launcher can kill the printer."""
        self.say(f"error: {error}")
        self.gather(None)
        error.announced = True
        return error


def started_by_a_launcher() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


@contextmanager
def join_world() -> Iterator[World]:
    """Meet the other ranks that a launcher started, or form a world of one."""
    launched = started_by_a_launcher()
    rank, size = (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if launched else (0, 1)
    device = _claim_device(int(os.environ.setdefault("LOCAL_RANK", "0")))
    backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
    dist.init_process_group(
        backend,
        rank=rank,
        world_size=size,
        store=None if size > 1 else dist.HashStore(),
        device_id=device if backend == "nccl" else None,
    )
    try:
        yield World(rank, size, device, backend)
    finally:
        dist.destroy_process_group()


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
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1)
        torch.set_num_threads(max(1, torch.get_num_threads() // neighbours))
