"""Starts the server: it checks the address, loads the model, and listens until it is stopped."""

import os
import socket
from contextlib import closing, suppress
from pathlib import Path

import uvicorn

from tts_ds.errors import UserError
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.serve.admission import KEY_VARIABLE, Admission, is_loopback
from tts_ds.serve.app import make_app
from tts_ds.serve.batcher import Batcher
from tts_ds.utils.console import log

_SHORTEST_KEY = 8
_SECONDS_TO_FINISH = 10


def serve(model: str, host: str, port: int, max_requests: int, vocoder: str | None, precision: str) -> None:
    """Answer requests for speech until the process is interrupted."""
    if max_requests < 1:
        raise UserError(f"--max-requests is {max_requests}. Give 1 or more.")
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if key and (len(key) < _SHORTEST_KEY or not (key.isascii() and key.isprintable())):
        raise UserError(f"{KEY_VARIABLE} is not a usable key. Set it to {_SHORTEST_KEY} ASCII characters or more.")
    with closing(_bound(host, port, has_key=bool(key))) as listener:
        synthesizer = Synthesizer.load(model, vocoder=vocoder, precision=precision)
        synthesizer.check_can_speak()
        with closing(Batcher(synthesizer.renderer())) as batcher:
            app = Admission(make_app(synthesizer, batcher, Path(model).absolute().name), key, max_requests)
            # A request's path is the user's text too, so none is logged.
            settings = uvicorn.Config(
                app, log_level="error", lifespan="off", timeout_graceful_shutdown=_SECONDS_TO_FINISH
            )
            listener.listen()
            address, port = listener.getsockname()[:2]
            log.info(f"Serving {model} at http://{f'[{address}]' if ':' in address else address}:{port}/")
            with suppress(KeyboardInterrupt):
                uvicorn.Server(settings).run([listener])


def _bound(host: str, port: int, has_key: bool) -> socket.socket:
    """Return a socket at this address, which does not listen yet. Without a key, only loopback is allowed."""
    try:
        if not 0 <= port < 1 << 16:
            raise OSError("no port has that number")
        family, kind, protocol, _, address = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)[0]
        if not (has_key or is_loopback(str(address[0]))):
            raise UserError(
                f"Other machines can reach --host {host}, and the server has no key. Set {KEY_VARIABLE} to a secret, "
                "which clients give as their API key."
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"The server cannot listen on {host}, port {port} ({error}). Give another --host or --port."
        ) from error
    return listener
