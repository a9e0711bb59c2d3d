"""Reading the next items on threads while the caller works on the present one."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def decoding_threads(device_type: str) -> int:
    """Return how many threads should decode audio for a model on a device of this type, `cuda` or `cpu`."""
    return 8 if device_type == "cuda" else 1


def read_ahead(
    read: Callable[[Item], Result], items: Iterable[Item], threads: int, name: str = "decode"
) -> Generator[Result, None, None]:
    """Yield `read(item)` for each item in order, computing up to two results for each thread in advance.

    Items are taken only as they are needed, on the caller's thread. An exception in `read` is raised when its result's
    turn comes. Closing the generator cancels the reads that have not begun. The threads' names start with `name`.
    """
    pool = ThreadPoolExecutor(threads, thread_name_prefix=name)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(read, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
