"""A worker of the loader: `python -m tts_ds.data.loading.worker_main SOCKET RANK_PID`. It must not import torch."""

import os
import pickle
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from typing import NoReturn

from tts_ds.data.format import storage
from tts_ds.data.loading.local_batch import receive_pickled, send_batch, send_pickled
from tts_ds.data.loading.workers import UNHEEDED_SIGNALS
from tts_ds.errors import ExplainedError
from tts_ds.utils.console import log_to_stderr

_LOOK_MILLISECONDS = 1000


def main(link: socket.socket, rank_pid: int) -> None:
    """Make and send the batch of each update that the rank assigns. An error is sent in place of its batch."""
    for number in UNHEEDED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    log_to_stderr()
    loader, updates = receive_pickled(link), receive_pickled(link)
    threading.Thread(target=_follow_rank, args=(link, rank_pid), daemon=True).start()
    has_indexes = False
    for update in updates:
        try:
            # Each phase has new workers, which map the index anew. A mount that is away just then is an outage too.
            if not has_indexes:
                loader.reader.spans.await_indexes()
                has_indexes = True
            batch = loader.batch(update)
        except ExplainedError as error:
            send_pickled(link, pickle.dumps(error))
        except Exception:
            send_pickled(link, pickle.dumps(RuntimeError(f"A worker of the loader failed.\n{traceback.format_exc()}")))
        else:
            send_batch(link, batch)


def _follow_rank(link: socket.socket, rank_pid: int) -> NoReturn:
    """Watch the rank, and exit this process when it has gone. A byte from it means: stop waiting for storage."""
    news = select.poll()
    news.register(link, select.POLLIN)
    with suppress(ConnectionError):
        # A process that the rank forked would hold the socket open.
        while os.getppid() == rank_pid:
            if news.poll(_LOOK_MILLISECONDS):
                if not link.recv(1):
                    break
                storage.GIVE_UP.set()
    os._exit(0)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        main(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
