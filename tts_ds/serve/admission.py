"""Decides which requests the server takes at all, before any of them is read."""

import ipaddress
import secrets
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tts_ds.serve.refusal import refusal

KEY_VARIABLE = "TTS_DS_API_KEY"
# The page holds nothing of the model, and asks for the key itself.
_OPEN_PATHS = ("/", "/health")


class Admission:
    """A layer around the app that refuses a wrong key, a foreign host name, and speech beyond a limit at once."""

    def __init__(self, app: ASGIApp, key: str, max_requests: int) -> None:
        self._app, self._key, self._max_requests = app, key, max_requests
        self._speaking = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_speech = scope.get("method") == "POST"
        if refused := self._refusal(scope, is_speech):
            await refused(scope, receive, send)
            return
        self._speaking += is_speech
        try:
            await self._app(scope, receive, send)
        finally:
            self._speaking -= is_speech

    def _refusal(self, scope: Scope, is_speech: bool) -> Response | None:
        headers = Headers(scope=scope)
        if self._key and scope["path"] not in _OPEN_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(given.strip().encode(), self._key.encode()):
                return refusal(401, f"The API key is missing or wrong. Give the server's {KEY_VARIABLE}.")
        # A page of any site could otherwise reach a local server, through a name of its own that leads here.
        if not self._key and not _names_loopback(headers.get("host", "localhost")):
            return refusal(403, f"Without {KEY_VARIABLE}, the server answers only as localhost or a loopback address.")
        if is_speech and self._speaking >= self._max_requests:
            return refusal(429, f"The server is at its limit of {self._max_requests} requests at once. Try again soon.")
        return None


def is_loopback(address: str) -> bool:
    """Return whether a text is an IP address that only this machine can reach."""
    with suppress(ValueError):
        return ipaddress.ip_address(address).is_loopback
    return False


def _names_loopback(host: str) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or is_loopback(name)
    return False
