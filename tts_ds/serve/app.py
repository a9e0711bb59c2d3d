"""The routes of the server."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from importlib import resources
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tts_ds.audio.encoding import FORMATS, Encoder, output_rate
from tts_ds.inference.streaming import Piece, Stream
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.serve.batcher import Batcher, Order
from tts_ds.serve.refusal import described, refusal, status_and_message
from tts_ds.serve.request import DEFAULT_VOICE, MAX_BODY_BYTES, SpeechRequest

# Bare samples cannot say their rate, and OpenAI's clients take it to be this.
_PCM_RATE = 24_000
_BODY_SECONDS = 30
_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; media-src blob:"
)


def make_app(synthesizer: Synthesizer, batcher: Batcher, name: str) -> FastAPI:
    """Return the app that serves one model, which its list of models calls `name`."""
    app = FastAPI(openapi_url=None)
    page = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return refusal(error.status_code, error.detail)

    @app.get("/")
    async def index() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [{"id": name, "object": "model", "created": 0, "owned_by": "tts-ds"}]}

    @app.get("/v1/audio/voices")
    async def voices() -> dict[str, list[str]]:
        names = dict.fromkeys([DEFAULT_VOICE, *filter(None, synthesizer.speakers)])
        return {"voices": list(names), "languages": list(synthesizer.languages)}

    @app.post("/v1/audio/speech")
    async def speech(request: Request) -> Response:
        try:
            return await _speech(SpeechRequest.model_validate_json(await _body(request)), request, synthesizer, batcher)
        except ValidationError as failure:
            error = failure.errors()[0]
            field = str(error["loc"][0])[:100] if error["loc"] else None
            return refusal(400, f"{field or 'The body'}: {error['msg']}.", field)
        except ClientDisconnect:
            return Response(status_code=400)
        except HTTPException:
            raise
        except Exception as error:
            return refusal(*status_and_message(error))

    return app


async def _body(request: Request) -> bytes:
    """Read a request's JSON, and refuse it as soon as it proves too large or too slow."""
    # A form on another site cannot send this type without asking first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "The body must be JSON. Send it with Content-Type: application/json.")
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if max(len(body), int(request.headers.get("content-length", 0))) > MAX_BODY_BYTES:
                    raise HTTPException(413, f"The body is over {MAX_BODY_BYTES >> 20} MB. Send a smaller ref_audio.")
    except TimeoutError:
        raise HTTPException(408, f"The body took more than {_BODY_SECONDS} s to arrive. Send it again.") from None
    return bytes(body)


async def _speech(asked: SpeechRequest, request: Request, synthesizer: Synthesizer, batcher: Batcher) -> Response:
    name, rate = asked.response_format or "mp3", asked.sample_rate
    rate = output_rate(name, _PCM_RATE if rate is None and name == "pcm" else rate, synthesizer.sample_rate)
    stream = await asyncio.to_thread(asked.stream, synthesizer)
    # Many readers refuse a FLAC whose header states no length, so it is sent whole unless a stream is asked for.
    encoder = Encoder(name, synthesizer.sample_rate, rate, is_file=name == "flac" and not asked.stream_format)
    chunks = _chunks(stream, encoder, batcher, request)
    # The status is sent only with the first audio, so that an error until then has a status of its own.
    first = await anext(chunks, None)
    if first is None:
        raise ClientDisconnect
    if asked.stream_format == "sse":
        return StreamingResponse(_events(first, chunks, len(asked.input)), media_type="text/event-stream")
    return StreamingResponse(_audio(first, chunks), media_type=FORMATS[name].media_type)


Chunk = tuple[bytes, Piece]


async def _chunks(stream: Stream, encoder: Encoder, batcher: Batcher, request: Request) -> AsyncIterator[Chunk]:
    """Order a stream from the model's thread, and yield each piece with its bytes until the client leaves."""
    loop, queue = asyncio.get_running_loop(), asyncio.Queue[tuple[Piece, bool] | Exception | None]()

    def deliver(result: tuple[Piece, bool] | Exception) -> None:
        # The loop is closed once the server has stopped.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(queue.put_nowait, result)

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        order.is_dropped = True
        queue.put_nowait(None)

    order, is_last = Order(stream, deliver), False
    watcher = asyncio.create_task(watch())
    batcher.add(order)
    try:
        while not is_last and (result := await queue.get()) is not None:
            if isinstance(result, Exception):
                raise result
            piece, is_last = result
            if (content := await asyncio.to_thread(encoder.encode, piece, is_last)) or piece.words or is_last:
                yield content, piece
    finally:
        order.is_dropped = True
        watcher.cancel()


async def _audio(first: Chunk, rest: AsyncIterator[Chunk]) -> AsyncIterator[bytes]:
    """Yield a stream's bytes. A failure breaks the connection, so that no client takes a part for the whole."""
    yield first[0]
    try:
        async for content, _ in rest:
            yield content
    except Exception as error:
        raise ConnectionAbortedError(f"The stream was broken off: {status_and_message(error)!r}") from None


async def _events(first: Chunk, rest: AsyncIterator[Chunk], characters: int) -> AsyncIterator[str]:
    """Yield a stream as OpenAI's server-sent events. Each delta also has the times of its words."""

    def event(kind: str, **fields: Any) -> str:
        return f"data: {json.dumps({'type': kind, **fields})}\n\n"

    def delta(content: bytes, piece: Piece) -> str:
        words = [{"word": word.text, "start": round(word.start, 3), "end": round(word.end, 3)} for word in piece.words]
        return event("speech.audio.delta", audio=base64.b64encode(content).decode(), words=words)

    yield delta(*first)
    try:
        async for chunk in rest:
            yield delta(*chunk)
    except Exception as error:
        yield event("error", error=described(*status_and_message(error)))
        return
    yield event("speech.audio.done", usage={"input_tokens": characters, "output_tokens": 0, "total_tokens": characters})
