"""The parts of the source-filter generator."""

import math

import pytest
import torch
from torch.testing import assert_close

from tests.harness.ranks import ROOT
from tests.models.tiny import tiny_model
from tts_ds.audio.mel import MelSettings
from tts_ds.batch import Draws
from tts_ds.models.vocoder.excitation import Excitation, pitch_classes, pitch_of, tracked

RATE = 16_000


@pytest.mark.parametrize("hertz", [97.0, 310.0])
def test_the_pulses_are_every_harmonic_at_unit_power(hertz):
    excitation = Excitation.at_pitch(torch.full((1, 100), hertz), 160, RATE)
    count = RATE / 2 / hertz - 0.5
    gains = torch.tensor([1.0] * (int(count) - 1) + [count % 1])
    harmonics = torch.cos(excitation.angles()[0, :, None] * torch.arange(1, int(count) + 1)) @ gains
    assert_close(excitation.pulses()[0], harmonics * math.sqrt(4 * hertz / RATE), rtol=0, atol=0.01)
    assert excitation.pulses().square().mean() == pytest.approx(1, abs=0.08)


def test_the_tracked_excitation_is_in_step_with_a_gliding_voice():
    hertz = torch.linspace(140, 220, RATE)
    angles = 2 * math.pi * (hertz.double() / RATE).cumsum(0).float() + 1.0
    voice = tracked((0.2 * angles.cos() + 0.1 * (2 * angles).sin())[None], MelSettings(RATE, 48, 320, 1024), 160)
    assert voice.is_voiced[0, 3:-3].all()
    assert_close(voice.hertz[0, 4:-4], hertz[::160][4:-4], rtol=0.005, atol=0)
    assert (voice.excitation.angles()[0] - angles).cos()[640:-640].min() > 0.99


def test_a_pitch_comes_back_from_its_classes():
    hertz = torch.tensor([70.0, 155.5, 500.0])
    assert_close(pitch_of(pitch_classes(hertz).log()), hertz, rtol=0.002, atol=0)


@torch.no_grad()
def test_the_start_of_a_mel_sounds_the_same_before_its_end_is_known():
    model, mel = tiny_model(ROOT / "tests/tiny-vocoder.yaml").eval(), torch.randn(1, 60, 13) - 3
    whole, start = (model.vocode(frames, Draws([0], 0, torch.device("cpu"))) for frames in (mel, mel[:, :40]))
    assert_close(start[:, : 28 * 160], whole[:, : 28 * 160], rtol=0, atol=1e-3 * float(whole.abs().max()))
