"""Limits the time of optional work, such as the monitor's checks, so that the stall watchdog does not end the run."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tts_ds.config.schema import ClusterConfig
from tts_ds.distributed.world import World
from tts_ds.errors import ExplainedError

_ASK_AGAIN_SECONDS = 0.003


@contextmanager
def time_limit(cluster: ClusterConfig, world: World) -> Iterator[None]:
    """Raise an ExplainedError in the body once it has run for half of `cluster.stall_seconds`."""
    # Only the main thread can take a signal.
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    seconds = cluster.stall_seconds / 2

    def give_up(*_: object) -> None:
        # The other ranks would be left inside a collective.
        if world.requests.is_serving:
            signal.setitimer(signal.ITIMER_REAL, _ASK_AGAIN_SECONDS)
            return
        raise ExplainedError(f"a few clips took over {seconds:g} s, which is half of cluster.stall_seconds")

    earlier = signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
