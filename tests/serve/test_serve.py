"""`tts-ds serve`, through the real OpenAI client."""

import base64
import contextlib
import io
import json
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import openai
import psutil
import pytest
import soundfile

from tests.serve.server import running_server
from tests.support.bundles import tiny_bundle, write_voices
from tts_ds import Synthesizer
from tts_ds.cli import main

KEY, RATE = "a long enough key", 8000
TEXT = "one two, three four five six. " * 6
RAW = {"response_format": "pcm", "extra_body": {"sample_rate": RATE}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    model, vocoder = tiny_bundle(folder / "flow"), tiny_bundle(folder / "vocoder", "vocoder-gan")
    words = ["export", model, folder / "bundle", "--vocoder", vocoder, "--voices", write_voices(folder / "voices")]
    assert main(list(map(str, words))) == 0
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with running_server(folder / "bundle", "--max-requests", "6", key=KEY) as found:
        yield found


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server[0]}v1", api_key=KEY, max_retries=0)


@pytest.fixture(scope="module")
def alone(folder):
    synthesizer = Synthesizer.load(folder / "bundle", precision="fp32")
    return lambda text=TEXT, **options: np.concatenate(list(synthesizer.stream(text, **options)))


def asked(**fields):
    return {"model": "tts-1", "voice": "alloy", "input": TEXT, **fields}


def samples_of(response):
    return np.frombuffer(response.content, np.int16) / 32768


def seconds_in(content, name):
    if name == "pcm":
        return len(content) / 2 / 24_000
    with av.open(io.BytesIO(content)) as container:
        assert container.format.name == {"opus": "ogg"}.get(name, name)
        return sum(frame.samples / frame.rate for frame in container.decode(audio=0))


@pytest.mark.parametrize("name", ["mp3", "opus", "aac", "flac", "wav", "pcm"])
def test_every_format_comes_whole_and_in_both_kinds_of_stream(client, alone, name):
    speech, seconds = client.audio.speech, pytest.approx(len(alone()) / RATE, abs=0.3)
    whole = speech.create(**asked(response_format=name)).content
    assert seconds_in(whole, name) == seconds
    if name in ("flac", "wav"):
        assert len(soundfile.read(io.BytesIO(whole))[0]) == len(alone())
    with speech.with_streaming_response.create(**asked(response_format=name, stream_format="audio")) as response:
        assert seconds_in(b"".join(response.iter_bytes()), name) == seconds
    with speech.with_streaming_response.create(**asked(response_format=name, stream_format="sse")) as response:
        *deltas, done = (json.loads(line.removeprefix("data: ")) for line in response.iter_lines() if line)
    assert done["type"] == "speech.audio.done" and [delta["type"] for delta in deltas] == ["speech.audio.delta"] * 2
    assert seconds_in(b"".join(base64.b64decode(delta["audio"]) for delta in deltas), name) == seconds
    assert [word["word"] for delta in deltas for word in delta["words"]] == TEXT.split()


def test_clients_at_once_get_what_each_would_get_alone(client, alone):
    ways = [
        (TEXT[: 30 * count], speaker, speed)
        for count in (1, 6)
        for speaker, speed in (("anna", 1), ("bo", 1), ("bo", 2))
    ]
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(
            lambda way: client.audio.speech.create(**asked(input=way[0], voice=way[1], speed=way[2], **RAW)), ways
        )
    for response, (text, speaker, speed) in zip(found, ways, strict=True):
        np.testing.assert_allclose(samples_of(response), alone(text, speaker=speaker, speed=speed), atol=2e-4)


def test_a_prompt_is_taken_as_data_and_never_as_a_path(client, alone, folder):
    def prompted(audio):
        fields = {"sample_rate": RATE, "ref_audio": audio, "ref_text": "one two"}
        return samples_of(client.audio.speech.create(**asked(response_format="pcm", extra_body=fields)))

    encoded = base64.b64encode((folder / "voices/bo.wav").read_bytes()).decode()
    for audio in (encoded, f"data:audio/wav;base64,{encoded}"):
        np.testing.assert_allclose(prompted(audio), alone(speaker="bo"), atol=2e-4)
    with pytest.raises(openai.BadRequestError, match="no path or URL is opened"):
        prompted(str(folder / "voices/bo.wav"))


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"input": "a" * 4097}, 400, "at most 4096 characters"),
        ({"input": "\n"}, 400, "is empty"),
        ({"input": "\x1b[2J один\n"}, 400, "The input"),
        ({"voice": "ana"}, 400, "Did you mean anna"),
        ({"speed": 5}, 400, "from 0.25 to 4"),
        ({"response_format": "ogg"}, 400, "response_format"),
        ({"instructions": "Whisper it."}, 400, "cannot follow instructions"),
        ({"extra_body": {"ref_audio_url": "x"}}, 400, "ref_audio_url"),
        ({"extra_body": {"ref_audio": "AAAA", "ref_text": "a"}}, 400, "The prompt"),
        ({"extra_body": {"ref_audio": "A" * (9 << 20)}}, 413, "over 8 MB"),
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, 401, "key is missing or wrong"),
        ({"extra_headers": {"Content-Type": "text/plain"}}, 415, "must be JSON"),
    ],
)
def test_a_bad_request_is_refused_in_openais_shape_and_not_logged(client, server, fields, status, message):
    with pytest.raises(openai.APIStatusError) as refused:
        client.audio.speech.create(**asked(**fields))
    assert refused.value.status_code == status and message in refused.value.body["message"]
    assert refused.value.body.keys() == {"message", "type", "param", "code"} and len(server[1].log) == 1


def test_a_full_server_refuses_and_its_work_stops_when_the_clients_leave(client, server):
    speech, long = client.audio.speech, asked(input=(TEXT * 23)[:4096], speed=0.7, response_format="wav")
    with contextlib.ExitStack() as stack:
        for _ in range(6):
            stack.enter_context(speech.with_streaming_response.create(**long))
        with pytest.raises(openai.RateLimitError, match="limit of 6"):
            speech.create(**asked())
    time.sleep(0.2)
    assert len(speech.create(**asked(input="one")).content)
    process = psutil.Process(server[1].pid)
    assert process.cpu_percent(0.5) < 20 and len(server[1].log) == 1


def test_it_lists_its_model_and_voices_and_shows_its_health_and_page_without_a_key(client, server):
    assert [model.id for model in client.models.list()] == ["bundle"]
    assert client.get("/audio/voices", cast_to=object)["voices"] == ["default", "anna", "bo"]
    assert json.load(urllib.request.urlopen(f"{server[0]}health")) == {"status": "ok"}
    assert b"<textarea" in urllib.request.urlopen(server[0]).read()


@pytest.mark.slow
def test_without_a_key_it_answers_only_to_a_local_name(folder):
    with running_server(folder / "bundle") as (url, _):
        assert urllib.request.urlopen(f"{url}v1/models").status == 200
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen(urllib.request.Request(f"{url}v1/models", headers={"Host": "elsewhere.test"}))


def test_it_listens_beyond_loopback_only_with_a_key(folder, capsys, monkeypatch):
    monkeypatch.delenv("TTS_DS_API_KEY", raising=False)
    assert main(["serve", str(folder / "bundle"), "--host", "0.0.0.0", "--port", "0"]) == 2
    assert "Set TTS_DS_API_KEY" in capsys.readouterr().err
