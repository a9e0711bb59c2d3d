"""The GPU kit runs this file, so it imports none of the tests' servers."""

import math

import pytest
import torch
from torch.testing import assert_close

from tests.support.vocoders import SOUND, VOCOS, mel_of, write_vocos
from tts_ds.inference.vocoders import load_vocoder


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_our_mel_through_vocos_is_its_own_copy_synthesis(tmp_path, device, gpu_device):
    device = gpu_device.type if device == "cuda" else device
    network = write_vocos(tmp_path / "v", VOCOS)
    # In digital silence Vocos's mel sinks to 1e-7. Ours stops at F5-TTS's floor, as those that it feeds Vocos do.
    expected = network.decode(network.feature_extractor(SOUND).clamp_min(math.log(1e-5)))[0]
    state = torch.get_rng_state()
    vocoder = load_vocoder(tmp_path / "v", VOCOS, device)
    assert torch.get_rng_state().equal(state)
    waveform = vocoder(mel_of(VOCOS))
    assert len(waveform) == 256 * len(mel_of(VOCOS)) and expected.abs().max() > 0.01
    assert_close(waveform[: len(expected)], expected, rtol=0, atol=1e-4 if device == "cpu" else 1e-2)
    assert [len(vocoder(mel_of(VOCOS)[:frames])) for frames in (0, 1, 2)] == [0, 256, 512]
