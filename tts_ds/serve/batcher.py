"""The one thread that runs the model. Requests that wait together share a batch."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tts_ds.contract import Speech
from tts_ds.inference.rendering import Renderer, batches
from tts_ds.inference.streaming import Piece, Stream, advance
from tts_ds.utils.malloc import return_freed_memory

# Batches of ever other sizes leave holes in the heap, which would add up. Their pages are given back this often.
_TRIM_SECONDS = 10


@dataclass(eq=False)
class Order:
    """A text that a client is waiting for."""

    stream: Stream
    # Gets each piece in the model's thread, with whether it is the last, or else the error that ends the stream.
    deliver: Callable[[tuple[Piece, bool] | Exception], None]
    # Set once the client has left, or the order has failed.
    is_dropped: bool = False


class Batcher:
    """Speaks one passage of each waiting order in turn, so that a long text holds up no short one."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._waiting: list[Order] = []
        self._changed = threading.Condition()
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="speak", daemon=True)
        self._thread.start()

    def add(self, order: Order) -> None:
        with self._changed:
            self._waiting.append(order)
            self._changed.notify()

    def close(self) -> None:
        """Finish the present batch, and end the thread."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        trimmed = time.monotonic()
        while orders := self._next_batch():
            self._speak(orders)
            with self._changed:
                self._waiting += orders
            if time.monotonic() - trimmed > _TRIM_SECONDS:
                return_freed_memory()
                trimmed = time.monotonic()

    def _next_batch(self) -> list[Order]:
        """Wait for orders, and take the one that has waited longest, with as many as fit of those that are like it."""
        with self._changed:
            while not self._is_closed:
                self._waiting = [order for order in self._waiting if order.stream.job and not order.is_dropped]
                if not self._waiting:
                    self._changed.wait()
                    continue
                alike = [order for order in self._waiting if order.stream.options == self._waiting[0].stream.options]
                taken = alike[: len(next(batches([order.stream.job for order in alike if order.stream.job])))]
                self._waiting = [order for order in self._waiting if order not in taken]
                return taken
        return []

    def _speak(self, orders: Sequence[Order]) -> None:
        by_stream, jobs = {order.stream: order for order in orders}, [order.stream.job for order in orders]
        try:
            for step in advance(self._renderer, list(by_stream)):
                for stream, speech in step:
                    self._deliver(by_stream[stream], speech)
                pairs = zip(orders, jobs, strict=True)
                if self._is_closed or all(order.is_dropped or order.stream.job is not job for order, job in pairs):
                    return
        except Exception as error:
            if len(orders) == 1:
                _fail(orders[0], error)
                return
            # One request must not take the others with it.
            for order, job in zip(orders, jobs, strict=True):
                if order.stream.job is job and not order.is_dropped:
                    self._speak([order])

    def _deliver(self, order: Order, speech: Speech) -> None:
        try:
            if not order.is_dropped and (piece := order.stream.take(speech)) is not None:
                order.deliver((piece, order.stream.job is None))
        except Exception as error:
            _fail(order, error)


def _fail(order: Order, error: Exception) -> None:
    order.is_dropped = True
    order.deliver(error)
