import pytest
import torch

from tts_ds.audio.griffin_lim import GriffinLim
from tts_ds.audio.mel import MelSettings, MelSpectrogram

SETTINGS = MelSettings(8000, 48, 160, 512)


def test_a_tone_keeps_its_pitch_and_loudness():
    tone = 0.3 * torch.sin(2 * torch.pi * 440 * torch.arange(7999) / 8000)
    waveform = GriffinLim(SETTINGS)(MelSpectrogram(SETTINGS)(tone[None], torch.tensor([7999]))[0])
    assert len(waveform) == 8000
    assert torch.fft.rfft(waveform).abs().argmax().item() == pytest.approx(440, abs=15)
    assert waveform.std().item() == pytest.approx(tone.std().item(), rel=0.25)


def test_only_its_seed_decides_the_phases():
    vocoder, mel, state = GriffinLim(SETTINGS), torch.zeros(10, 48), torch.get_rng_state()
    assert torch.equal(vocoder(mel, seed=2**64 - 1), vocoder(mel, seed=2**64 - 1))
    assert not torch.equal(vocoder(mel, seed=1), vocoder(mel, seed=2))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("level", [-1000.0, 1000.0])
def test_one_frame_at_any_level_stays_within_full_scale(level):
    waveform = GriffinLim(SETTINGS)(torch.full((1, 48), level))
    assert len(waveform) == 160
    assert waveform.abs().max() <= 1
