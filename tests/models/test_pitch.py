"""styletts2's pitch, against librosa's YIN on each clip alone."""

import math

import librosa
import numpy as np
import pytest
import torch

from tts_ds.audio.decode import resample
from tts_ds.audio.mel import MelSettings
from tts_ds.batch import Clip, padded_waveforms
from tts_ds.nn.pitch import track_pitch
from tts_ds.text.phonetics import espeak


def by_librosa(waveform, positions, mel):
    factor = max(1, mel.sample_rate // 8000)
    rate = mel.sample_rate / factor
    size = round(3 * rate / 60)
    slower = waveform[: len(waveform) // factor * factor].reshape(-1, factor).mean(1, dtype=np.float64)
    windows = np.pad(slower, (size // 2, size))[positions[:, None] * mel.hop_length // factor + np.arange(size)]
    windows -= windows.mean(1, keepdims=True)
    hertz = librosa.yin(windows, fmin=60, fmax=600, sr=rate, frame_length=size, center=False)
    span = np.arange(size - math.ceil(rate / 60) - 1)
    early, late = windows[:, : len(span)], np.take_along_axis(windows, np.rint(rate / hertz).astype(int) + span, 1)
    return hertz[:, 0] * ((early * late).sum(1) > 0.6 * np.sqrt(np.square(early).sum(1) * np.square(late).sum(1)))


@pytest.mark.slow  # librosa compiles for half a minute
@pytest.mark.parametrize("rate", [8000, 22050, 24000])
def test_a_padded_batch_gets_the_pitch_that_librosa_finds_in_each_clip(rate):
    mel = MelSettings(rate, 20, rate // 80, 2048)
    speech = resample(*espeak.speak("Where were you a year ago, Charles?"), rate)
    # It passes both ends of the range.
    glide = librosa.chirp(fmin=50, fmax=700, sr=rate, duration=1.5).astype(np.float32)
    waveforms = [speech, glide, glide[: rate + 1], np.zeros(rate // 4, np.float32)]
    positions = np.stack([np.arange(160) % mel.frames(len(each)) for each in waveforms])
    padded = padded_waveforms([Clip(each, "", ()) for each in waveforms], torch.device("cpu"))
    found = track_pitch(padded, torch.tensor([len(each) for each in waveforms]), torch.from_numpy(positions), mel)
    wanted = np.stack([by_librosa(*each, mel) for each in zip(waveforms, positions, strict=True)])
    assert 0.3 < (wanted[0] > 0).mean() < 1
    np.testing.assert_allclose(found, wanted, rtol=1e-6)


def test_the_host_reads_nothing_back_and_fft_shapes_repeat():
    """A tensor on the meta device has no values to read."""
    mel, shapes = MelSettings(24000, 20, 300, 2048), set()

    class Shapes(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.fft.rfft:
                shapes.add(args[0].shape)
            return function(*args, **kwargs or {})

    for frames in (33, 47, 64):
        samples = frames * mel.hop_length
        waveform, positions = torch.empty(4, samples, device="meta"), torch.arange(frames).expand(4, -1)
        with Shapes():
            assert track_pitch(waveform, torch.full((4,), samples), positions, mel).shape == (4, frames)
    assert len(shapes) == 1
