"""Serve a trained model over HTTP, with OpenAI's speech API and a page to try it on."""

import argparse

from tts_ds.config.flags import PRECISIONS
from tts_ds.utils.imports import require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="BUNDLE", help="a bundle, run, checkpoint or hub name")
    add("--host", default="127.0.0.1", help="the address to listen on; beyond loopback, set TTS_DS_API_KEY too")
    add("--port", type=int, default=8000, metavar="N", help="the port; 0 takes a free one (default: 8000)")
    add("--max-requests", type=int, default=64, metavar="N", help="refuse speech beyond so many at once (default: 64)")
    add("--vocoder", metavar="NAME", help="the vocoder, as for synth (default: the model's)")
    add(
        "--precision",
        choices=PRECISIONS,
        default="fp32",
        help="bf16 can be faster, but a request's samples then depend on its batch (default: fp32)",
    )


def run(arguments: argparse.Namespace) -> None:
    for module in ("fastapi", "uvicorn"):
        require_extra(module, "serve", "`serve`")
    from tts_ds.serve.run import serve

    serve(
        arguments.model, arguments.host, arguments.port, arguments.max_requests, arguments.vocoder, arguments.precision
    )
