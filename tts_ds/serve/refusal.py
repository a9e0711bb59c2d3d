"""Errors in the shape of OpenAI's API."""

from typing import Any

from fastapi.responses import JSONResponse

from tts_ds.errors import ExplainedError, UserError
from tts_ds.utils.console import log

_KINDS = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}


def described(status: int, message: str, parameter: str | None = None) -> dict[str, Any]:
    """Return the JSON object that tells a client of an error."""
    # JSON can spell half a character, and a message may quote it.
    message = message.encode(errors="replace").decode()
    return {"message": message, "type": _KINDS.get(status, "invalid_request_error"), "param": parameter, "code": None}


def refusal(status: int, message: str, parameter: str | None = None) -> JSONResponse:
    """Return the response for an error."""
    headers = {"Retry-After": "1"} if status == 429 else None
    return JSONResponse({"error": described(status, message, parameter)}, status, headers)


def status_and_message(error: Exception) -> tuple[int, str]:
    """Return what a client is told of a failure to speak. One that is no fault of the request is logged."""
    if isinstance(error, UserError):
        return 400, str(error)
    # As a literal, nothing that a client has sent can pass for another line of the log.
    log.error(f"A request failed: {error!r}")
    return 500, str(error) if isinstance(error, ExplainedError) else "The server failed. Its log has the cause."
