"""Reading a long recording in blocks: all of it, or with an error that says what is left."""

import av
import numpy as np
import pytest
import soundfile

from tests.support.long_recordings import RATE
from tts_ds.audio.decode import AudioError, read_segment
from tts_ds.audio.segment import Segment
from tts_ds.audio.stream import read_blocks


def write_video(path, samples):
    with av.open(path, "w") as file:
        video, audio = file.add_stream("mpeg4", 1, width=16, height=16), file.add_stream("aac", RATE, layout="mono")
        file.mux([*video.encode(av.VideoFrame(16, 16, "yuv420p")), *video.encode()])
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
        frame.rate = RATE
        file.mux([*audio.encode(frame), *audio.encode()])


def write_with_av(path, samples, codec, gap=0, **options):
    """Write audio whose timestamps jump by `gap` seconds after the eighth second."""
    with av.open(path, "w", container_options=options) as file:
        audio = file.add_stream(codec, RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
        frame.rate, frame.pts = RATE, 0
        for packet in (*audio.encode(frame), *audio.encode()):
            packet.pts = packet.dts = packet.pts + round(gap * RATE) * (packet.pts > 8 * RATE)
            file.mux(packet)


@pytest.mark.parametrize("name", ["a.flac", "a.mp3", "a.ogg", "a.mp4", "gap.mkv", "bare.mp3", "bare.aac"])
def test_a_stream_has_the_times_that_prepare_cuts_at(tmp_path, name):
    samples, path = 0.3 * np.sin(np.cumsum(np.linspace(0.05, 0.5, 50 * RATE))), tmp_path / name
    writers = {
        "a.mp4": lambda: write_video(path, samples),
        "gap.mkv": lambda: write_with_av(path, samples, "aac", gap=1.5),
        "bare.mp3": lambda: write_with_av(path, samples, "mp3", write_xing="0"),
        "bare.aac": lambda: write_with_av(path, samples, "aac"),
    }
    writers.get(name, lambda: soundfile.write(path, samples, RATE))()
    streamed = np.concatenate(list(read_blocks(path, RATE)))
    assert len(streamed) / RATE == pytest.approx(51.5 if name == "gap.mkv" else 50, abs=0.2)
    for start in (7, 44):
        cut = read_segment(path, Segment(start, 4)).samples
        assert np.abs(streamed[start * RATE :][: 4 * RATE] - cut).max() < 0.05


def test_a_file_that_is_cut_short_gives_what_it_has_first(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.full(12 * RATE, 0.1), RATE)
    path.write_bytes(path.read_bytes()[: 14 * RATE])
    blocks = []
    with pytest.raises(AudioError, match="ends before"):
        blocks.extend(read_blocks(path, RATE))
    assert sum(map(len, blocks)) == pytest.approx(7 * RATE, abs=100)


def encoded(path, seconds, seed):
    """Return the bytes of a file of noise, in the format that the path's name asks for."""
    samples = 0.1 * np.random.default_rng(seed).standard_normal(seconds * RATE)
    codec = {"tagged.mp3": "mp3", "a.mkv": "aac", "a.m4a": "aac", "a.aac": "aac"}.get(path.name)
    if codec:
        write_with_av(path, samples, codec, **({"movflags": "faststart"} if path.suffix == ".m4a" else {}))
    else:
        soundfile.write(path, samples, RATE)
    return path.read_bytes()


def read(path):
    """Return the seconds that can be streamed from a file, and the reason that is given for the rest."""
    blocks, reason = [], None
    try:
        blocks.extend(read_blocks(path, RATE))
    except AudioError as error:
        reason = error.reason
    return pytest.approx(sum(map(len, blocks)) / RATE, abs=1.2), reason


@pytest.mark.parametrize("name", ["a.mp3", "tagged.mp3", "a.ogg", "a.flac", "a.aiff", "a.mkv", "a.m4a", "a.aac"])
def test_half_a_file_is_truncated(tmp_path, name):
    content = encoded(path := tmp_path / name, 12, seed=0)
    assert read(path) == (12, None)
    path.write_bytes(content[: len(content) // 2 + 1])
    assert read(path) == (5.5, "truncated_audio")


@pytest.mark.parametrize(
    ("name", "seconds", "reason"),
    [("a.mp3", 20, None), ("a.aac", 20, None), ("tagged.mp3", 12, "truncated_audio"),
     *((f"a.{ending}", 12, "unread_audio") for ending in ("ogg", "flac", "wav", "aiff", "mkv", "m4a"))],
)  # fmt: skip
def test_of_two_joined_files_all_is_read_or_the_second_is_reported(tmp_path, name, seconds, reason):
    path = tmp_path / name
    path.write_bytes(encoded(path, 12, seed=0) + encoded(path, 8, seed=1))
    assert read(path) == (seconds, reason)
    if reason is None or name == "a.ogg":
        assert read_segment(path, Segment(seconds - 3, 2)).seconds == 2


def test_an_ogg_file_with_a_hole_has_no_usable_times(tmp_path):
    content = bytearray(encoded(path := tmp_path / "a.ogg", 12, seed=0))
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)
    assert read(path)[1] == "mistimed_audio"
