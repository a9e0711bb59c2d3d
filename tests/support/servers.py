"""A real S3 server and a real HTTP server, on loopback."""

import asyncio
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import boto3
from aiohttp import web

from tts_ds.distributed.launcher import free_port


class S3Server:
    """moto's server keeps its objects in memory, so each start uploads `folder` again, with index.json last."""

    url = "s3://speech/shards"

    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self):
        words = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self._port)]
        self._process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(lambda: _is_listening(self._port))
        client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.variables["AWS_ENDPOINT_URL"],
            aws_access_key_id="test",
            aws_secret_access_key="test",
        )
        client.create_bucket(Bucket="speech")
        for path in sorted(filter(Path.is_file, self._folder.rglob("*")), key=lambda path: path.name == "index.json"):
            client.put_object(Bucket="speech", Key=f"shards/{path.relative_to(self._folder)}", Body=path.read_bytes())

    def stop(self):
        self._process.kill()
        self._process.wait()


class HttpServer:
    """Serves a folder by byte ranges. `answer` can be set to a function that gives a response of its own."""

    def __init__(self, folder):
        self._folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.requests = []
        # Of the latest request.
        self.headers = {}
        self.answer = lambda name: None

    async def handle(self, request):
        name = request.path.lstrip("/")
        self.requests.append((name, request.http_range))
        self.headers = request.headers
        response = self.answer(name)
        return web.FileResponse(self._folder / name) if response is None else response


@contextmanager
def serving(folder):
    server, loop = HttpServer(folder), asyncio.new_event_loop()
    runner = web.ServerRunner(web.Server(server.handle, loop=loop), shutdown_timeout=0.1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", server.port).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield server
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
