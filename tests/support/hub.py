"""A Hugging Face hub on loopback, for the real client. A repository is the folder OWNER/NAME."""

import hashlib
from contextlib import contextmanager

from aiohttp import web
from huggingface_hub import constants

from tests.support.servers import serving

COMMIT = "1" * 40


@contextmanager
def local_hub(root, monkeypatch):
    """This process and its children use it, with an empty cache and no token."""
    repositories = root / "repositories"

    def answer(path):
        name, _, rest = path.partition("/resolve/")
        revision, _, file = rest.partition("/")
        stored = repositories / name / file
        if not (rest and (repositories / name).is_dir()):
            return web.Response(status=401, headers={"X-Error-Code": "RepoNotFound"})
        if revision not in ("main", COMMIT):
            return web.Response(status=404, headers={"X-Error-Code": "RevisionNotFound"})
        if not stored.is_file():
            return web.Response(status=404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        content = stored.read_bytes()
        return web.Response(body=content, headers={"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()})

    with serving(repositories) as server:
        server.answer, server.repositories = answer, repositories
        variables = {"HF_ENDPOINT": server.url, "HF_HOME": root, "HF_HUB_CACHE": root / "cache", "HF_HUB_OFFLINE": 0}
        for name, value in (variables | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": 1}).items():
            monkeypatch.setenv(name, str(value))
        # The client read its variables when it was imported.
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(root / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        # transformers keeps its first client, which would ask this server in later tests, long after it has stopped.
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        yield server


def refuse_everything(server, status):
    server.answer = lambda path: web.Response(status=status)


def asked_for(server):
    """The names of the files that were requested."""
    return {path.partition("/resolve/")[2].partition("/")[2] for path, _ in server.requests} - {""}
