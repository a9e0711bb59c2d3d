from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.recordings import audio_bytes, av_bytes, pitch, tone
from tts_ds.audio.decode import AudioError, decode, read_recording, read_segment, write_wav
from tts_ds.audio.segment import Segment
from tts_ds.errors import UserError

NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 64000).astype(np.float32)


def reason_of(source, **limits):
    with pytest.raises(AudioError) as caught:
        read_recording(source, **limits)
    return caught.value.reason


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_every_sample_width_gives_the_same_waveform(subtype):
    samples = decode(audio_bytes(tone(), subtype=subtype), 8000)
    assert samples.dtype == np.float32
    np.testing.assert_allclose(samples, tone(), atol=0.01 if subtype == "PCM_U8" else 1e-4)


def test_stereo_at_another_rate_keeps_its_length_and_pitch():
    left = tone(1, 48000)
    samples = decode(audio_bytes(np.stack([left, 0 * left], axis=1), 48000), 16000)
    assert (samples.shape, pitch(samples, 16000)) == ((16000,), 440)
    assert samples.max() == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize(
    ("container", "codec", "extension"),
    [("mp4", "aac", "m4a"), ("webm", "libopus", "webm"), ("ogg", "libopus", "ogg"), ("mp3", "libmp3lame", "mp3")],
)
def test_compressed_formats(container, codec, extension):
    data = av_bytes(tone(1, 48000), 48000, container, codec)
    recording = read_recording(data)
    assert (recording.extension, recording.lossy, recording.sample_rate) == (extension, True, 48000)
    assert recording.seconds == pytest.approx(1, abs=0.06)
    assert pitch(decode(data, 8000), 8000) == pytest.approx(440, abs=2)


def test_an_mp3_that_states_no_length_is_read_to_its_end():
    data = audio_bytes(np.concatenate([NOISE[:8000], tone(3, 16000)]), 16000, "MP3").replace(b"Xing", bytes(4), 1)
    assert read_recording(data).seconds == pytest.approx(3.5, abs=0.2)


def test_extra_chunks_and_an_unknown_size_change_nothing():
    clean = audio_bytes(tone())
    chunks = b"JUNK\3\0\0\0abc\0" + b"bext" + (602).to_bytes(4, "little") + bytes(602)
    body = b"WAVE" + chunks + clean[12:] + b"LIST\4\0\0\0INFO"
    for data in (b"RIFF" + len(body).to_bytes(4, "little") + body, clean[:40] + b"\xff" * 4 + clean[44:]):
        np.testing.assert_array_equal(decode(data, 8000), decode(clean, 8000))


@pytest.mark.parametrize("container", ["WAV", "AIFF", "FLAC", "OGG", "MP3"])
def test_a_cut_off_file_is_refused(container):
    data = audio_bytes(NOISE, 16000, container)
    assert read_recording(data).seconds == pytest.approx(4, abs=0.1)
    assert reason_of(data[: len(data) * 2 // 3]) == "truncated_audio"


def test_other_bad_audio(tmp_path):
    assert reason_of(tmp_path / "none.wav") == "missing_audio"
    assert reason_of(b"") == reason_of(audio_bytes(tone(0))) == "empty_audio"
    assert reason_of(b"<html>Not found</html>") == "unreadable_audio"
    assert reason_of(audio_bytes(np.array([0, np.nan]), subtype="FLOAT")) == "nan_samples"
    with pytest.raises(UserError, match=r"none\.wav"):
        decode(tmp_path / "none.wav", 8000)


def test_a_long_clip_is_refused_from_its_header():
    assert reason_of(audio_bytes(NOISE, 16000, "FLAC")[:9000], max_seconds=3) == "too_long"
    assert reason_of(av_bytes(NOISE, 16000, "adts", "aac"), max_seconds=3) == "too_long"


def test_a_playlist_does_not_open_the_files_that_it_names(tmp_path):
    write_wav(tmp_path / "other.wav", tone(), 8000)
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    assert reason_of(tmp_path / "list.wav") == "unreadable_audio"


@pytest.mark.parametrize("container", ["WAV", "FLAC", "OGG", "MP3"])
def test_random_damage_gives_samples_or_an_audio_error(container):
    """An MP3 decoder skips to its next whole frame, so that must still be read. The others have a header to lose."""
    clean, random, refused = audio_bytes(NOISE[:8000], 8000, container), np.random.default_rng(1), 0
    for _ in range(40):
        data = np.frombuffer(clean, np.uint8).copy()
        data[random.integers(0, 100, 4)] = random.integers(0, 256, 4)
        try:
            assert np.isfinite(read_recording(data.tobytes(), max_seconds=30).samples).all()
        except AudioError:
            refused += 1
    assert refused < 40 if container == "MP3" else refused > 0


def test_threads_agree():
    data = audio_bytes(NOISE, 16000, "FLAC")
    with ThreadPoolExecutor(4) as pool:
        assert {samples.tobytes() for samples in pool.map(decode, [data] * 8, [8000] * 8)} == {
            decode(data, 8000).tobytes()
        }


def test_write_wav_clips_and_explains_a_bad_path(tmp_path):
    write_wav(tmp_path / "new/out.wav", np.array([0.5, 2, -2]), 8000)
    np.testing.assert_allclose(decode(tmp_path / "new/out.wav", 8000), [0.5, 1, -1], atol=1e-4)
    with pytest.raises(UserError, match="cannot be written"):
        write_wav(tmp_path / "new", tone(), 8000)


SWEEP = (0.4 * np.sin(2 * np.pi * np.cumsum(np.linspace(100, 400, 96000)) / 16000)).astype(np.float32)
LONG_FILES = {
    **{name: lambda name=name: audio_bytes(SWEEP, 16000, name) for name in ("WAV", "FLAC", "OGG", "MP3")},
    "opus": lambda: audio_bytes(SWEEP, 16000, "OGG", "OPUS"),
    "mp3 of no stated length": lambda: av_bytes(SWEEP, 16000, "mp3", "libmp3lame", write_xing="0"),
    "m4a": lambda: av_bytes(SWEEP, 16000, "mp4", "aac"),
    "webm": lambda: av_bytes(SWEEP, 16000, "webm", "libopus"),
}


@pytest.mark.parametrize("kind", LONG_FILES)
def test_a_segment_is_that_stretch_of_the_whole(kind):
    data = LONG_FILES[kind]()
    whole = read_recording(data)
    for start in (0, 0.25, 3.5):
        part = read_segment(data, Segment(start, 1))
        first = round(start * whole.sample_rate)
        assert part.seconds == 1
        # WebM keeps its times in whole milliseconds.
        shifts = range(-48, 49) if kind == "webm" and first else [0]
        errors = [np.abs(part.samples - whole.samples[first + shift :][: len(part.samples)]).max() for shift in shifts]
        assert min(errors) <= (0.02 if whole.lossy else 0)
    assert read_segment(data, Segment(5)).seconds == pytest.approx(whole.seconds - 5, abs=0.002)
    for segment, reason in [(Segment(9, 1), "truncated"), (Segment(5, 2), "truncated"), (Segment(1), "too_long")]:
        with pytest.raises(AudioError, match="cannot be used") as caught:
            read_segment(data, segment, max_seconds=3)
        assert caught.value.reason.startswith(reason)


def test_a_segment_needs_only_its_own_part_of_the_file():
    for container in ("WAV", "FLAC"):
        data = audio_bytes(NOISE, 16000, container)
        cut = data[: len(data) // 2]
        assert read_segment(cut, Segment(0.5, 1)).samples.tolist() == decode(data, 16000)[8000:24000].tolist()
        with pytest.raises(AudioError):
            read_segment(cut, Segment(1.2, 1))


def test_a_segment_takes_one_channel():
    data = audio_bytes(np.stack([tone(1), tone(1, hertz=200)], axis=1))
    assert pitch(read_segment(data, Segment(0.5, channel=1)).samples, 8000) == 200
    with pytest.raises(AudioError, match="no channel 2"):
        read_segment(data, Segment(0, channel=2))


def test_a_tag_that_is_not_utf_8_does_not_hide_the_audio():
    written = av_bytes(tone(), 8000, "ipod", "aac")
    # FFmpeg names itself in a tag, and that name becomes Latin-1 here.
    spoiled = written.replace(b"Lavf", b"caf\xe9")
    assert spoiled != written
    np.testing.assert_array_equal(decode(spoiled, 8000), decode(written, 8000))
