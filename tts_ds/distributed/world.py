"""The ranks of a job, and the collectives that they use outside DeepSpeed."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from tts_ds.errors import ExplainedError, UserError
from tts_ds.utils.console import log

T = TypeVar("T")


@dataclass
class Heartbeat:
    """A count of a rank's progress, for the watchdog.

    Every rank ticks at the same points, so the rank that is behind has the fewest ticks.
    """

    ticks: int = 0
    last_tick: float = field(default_factory=time.monotonic)
    # Starting up and shutting down may take longer than an update.
    is_training: bool = False

    def tick(self) -> None:
        self.ticks += 1
        self.last_tick = time.monotonic()


@dataclass
class BlockRequests:
    """Serves other ranks' requests to gather a block of the model, before this rank enters any other collective.

    Under ZeRO-3, the copy of the model that evaluation uses gathers each block when a rank needs it, and all ranks must
    take part.
    """

    # It is given the block that this rank needs itself, if any. The collectives inside it serve no further requests.
    handler: Callable[[Any], None] | None = None
    is_serving: bool = False

    def serve(self, wanted: Any = None) -> None:
        """Serve other ranks' requests for a block of the model, if a handler is set and is not running already."""
        if self.handler and not self.is_serving:
            self.is_serving = True
            try:
                self.handler(wanted)
            finally:
                self.is_serving = False


@dataclass(frozen=True)
class World:
    """A rank's view of the job: its number, its device, and the ways to communicate with the other ranks."""

    rank: int
    size: int
    device: torch.device
    backend: str
    store: dist.Store
    # A gloo group for values that are on the host. Through NCCL they would wait for all that the GPUs have queued.
    hosts: dist.ProcessGroup | None = None
    # The name of each rank's node.
    nodes: Sequence[str] = ()
    heartbeat: Heartbeat = field(default_factory=Heartbeat)
    requests: BlockRequests = field(default_factory=BlockRequests)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def info(self, message: str) -> None:
        """Log a message on the first rank only."""
        if self.is_main:
            log.info(message)

    def warn(self, message: str) -> None:
        """Log a warning on the first rank only."""
        if self.is_main:
            log.warning(message)

    def sum_(self, tensor: Tensor) -> Tensor:
        """Add up a tensor on this rank's device over all ranks, in place."""
        self._arrive()
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def start_reduce_scatter(self, flat: Tensor) -> Callable[[], object]:
        """Start to add up this rank's equal part of `flat` over all ranks, in place. Return a function that waits."""
        self.heartbeat.tick()
        if self.size == 1:
            return lambda: None
        work = dist.reduce_scatter_tensor(flat.view(self.size, -1)[self.rank], flat, async_op=True)
        assert work is not None
        return work.wait

    def all_to_all(self, flat: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Send each rank its slice of `flat`, of the sizes `sent`, and return the slices from them, end to end."""
        self.heartbeat.tick()
        dist.all_to_all_single(theirs := flat.new_empty(sum(received)), flat, received, sent)
        return theirs

    def totals(self, numbers: Sequence[float]) -> list[float]:
        """Add up Python numbers over all ranks, without waiting for their GPUs."""
        totals = torch.tensor(numbers, dtype=torch.float64)
        self._arrive()
        if self.size > 1:
            dist.all_reduce(totals, group=self.hosts)
        return totals.tolist()

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        self._arrive()
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.hosts)
        return values

    def run_on_all(self, work: Callable[[], T]) -> T:
        """Run local work on every rank. If it raises an explained error on any rank, all raise it, with one message."""
        failure = None
        try:
            result = work()
        except ExplainedError as error:
            failure = error
        failures = self.gather(failure and (str(failure), failure.exit_status))
        for rank, found in enumerate(failures):
            if found:
                message, status = found
                where = "" if self.is_main and (rank == 0 or all(failures)) else f"on rank {rank}: "
                shared = (UserError if status == UserError.exit_status else ExplainedError)(where + message)
                shared.exit_status = status
                raise self.logged(shared) from failure
        return result

    def try_on_all(self, what: str, work: Callable[[], T]) -> list[T] | None:
        """Run optional work on every rank, and return all their results. If any fails, warn and return None."""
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

    def run_on_rank0(self, work: Callable[[], T]) -> T:
        """Run work on the first rank alone, and give every rank its result."""
        results: list[Any] = [self.run_on_all(lambda: work() if self.is_main else None)]
        if self.size > 1:
            dist.broadcast_object_list(results, src=0, group=self.hosts)
        return results[0]

    def logged(self, error: ExplainedError) -> ExplainedError:
        """Print an error that all ranks are about to raise: once, and before a launcher can kill the printer."""
        self.info(f"{error.label}: {error}")
        self.gather(None)
        error.logged = True
        return error

    def _arrive(self) -> None:
        self.requests.serve()
        self.heartbeat.tick()
