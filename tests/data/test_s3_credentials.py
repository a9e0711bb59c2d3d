"""S3 credentials that are missing, expired or wrong, through the real client and a server that answers as S3 does."""

import os
import re

import pytest
import s3fs
from aiohttp import web

from tests.support.servers import serving
from tts_ds.data.format import storage
from tts_ds.errors import UserError

FILE, ABSENT, FOLDER = "s3://speech/shards/index.json", "s3://speech/shards/absent", "s3://speech/shards"
# By the access key. "good" is let in.
REFUSALS = {
    "expired": (400, "ExpiredToken"),
    "unknown": (403, "InvalidAccessKeyId"),
    "skewed": (403, "RequestTimeTooSkewed"),
    "unprivileged": (403, "AccessDenied"),
}
USES = {
    "exists": lambda: storage.exists(FILE),
    "names_in": lambda: storage.names_in(FOLDER),
    "read_whole": lambda: storage.read_whole(FILE),
    "read": lambda: storage.read(FILE, 0, 1, 0),
    "size_of": lambda: storage.with_retries(lambda: storage.size_of(FILE), FILE, 0),
    "write": lambda: storage.write(FILE, b"{}"),
}


def forget_clients():
    s3fs.S3FileSystem.clear_instance_cache()
    storage._filesystem_for.cache_clear()


@pytest.fixture
def use_key(tmp_path, monkeypatch):
    """Return a function that writes an access key to the file of credentials, which is empty at first."""

    def answer(_):
        key = re.search("Credential=([^/]*)", server.headers["Authorization"])[1]
        if key not in REFUSALS:
            return None
        status, code = REFUSALS[key]
        return web.Response(status=status, text=f"<Error><Code>{code}</Code><Message>Refused.</Message></Error>")

    def use_key(key):
        (tmp_path / "credentials").write_text(f"[default]\naws_access_key_id = {key}\naws_secret_access_key = secret\n")

    (tmp_path / "speech/shards").mkdir(parents=True)
    (tmp_path / "speech/shards/index.json").write_text("{}")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with serving(tmp_path) as server:
        server.answer = answer
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setattr(storage, "_PATIENCE_SECONDS", 0)
        forget_clients()
        yield use_key
        forget_clients()


@pytest.mark.parametrize(
    ("key", "message", "uses"),
    [
        (None, "No S3 credentials were found", ["exists", "write"]),
        ("expired", "credentials have expired", list(USES)),
        ("unknown", "does not accept the credentials. Check AWS_ACCESS_KEY_ID", ["exists", "size_of"]),
        ("skewed", "clock is wrong", ["names_in"]),
    ],
)
def test_bad_credentials_are_named_and_never_taken_for_an_absent_file(use_key, key, message, uses):
    if key:
        use_key(key)
    for use in uses:
        with pytest.raises(storage.CredentialsError, match=message) as raised:
            USES[use]()
        assert raised.value.exit_status == 2


@pytest.mark.parametrize("key", [None, "expired"])
def test_a_read_goes_on_with_credentials_that_come_while_it_waits(use_key, key):
    def attempt():
        try:
            return storage.read_once(FILE, 0, 2)
        finally:
            use_key("good")

    if key:
        use_key(key)
    assert storage.with_retries(attempt, FILE, 20) == b"{}"
    assert (storage.exists(FILE), storage.exists(ABSENT)) == (True, False)


def test_a_bucket_that_may_not_be_listed_forbids_the_files_that_it_lacks(use_key):
    use_key("unprivileged")
    assert (storage.exists(ABSENT), storage.names_in(FOLDER)) == (False, [])
    with pytest.raises(UserError, match="cannot be written"):
        USES["write"]()
