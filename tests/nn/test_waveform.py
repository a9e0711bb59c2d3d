import pytest
import torch
from torch.testing import assert_close

from tts_ds.audio import spectra
from tts_ds.errors import UserError
from tts_ds.nn.waveform.config import WaveformConfig
from tts_ds.nn.waveform.decoder import WaveformDecoder
from tts_ds.nn.waveform.discriminators import PeriodDiscriminator


def decoder(kind, rates, hop, style_width=0):
    config = WaveformConfig(decoder=kind, decoder_width=16, upsample_rates=rates, residual_kernels=(3,))
    return WaveformDecoder(config, 4, hop, style_width)


@pytest.mark.parametrize("hop", [4, 5, 160, 441])
def test_synthesis_undoes_analysis(hop):
    waveform = torch.randn(2, 7 * hop, generator=torch.Generator().manual_seed(0))
    assert_close(spectra.synthesised(*spectra.analysed_parts(waveform, hop), hop), waveform)


@pytest.mark.parametrize("styled", [False, True])
@pytest.mark.parametrize(
    ("kind", "rates", "hop"), [("hifigan", (5, 3, 2), 30), ("istft", (10, 6), 300), ("istft", (1,), 441)]
)
def test_a_decoder_makes_a_hop_for_each_frame(kind, rates, hop, styled):
    steering = {"style": torch.ones(2, 3), "source": torch.ones(2, 5 * hop)} if styled else {}
    assert decoder(kind, rates, hop, 3 * styled)(torch.ones(2, 4, 5), **steering).shape == (2, 5 * hop)


@pytest.mark.parametrize(("kind", "wanted"), [("hifigan", "equal"), ("istft", "divide")])
def test_rates_that_do_not_fit_the_hop_are_refused(kind, wanted):
    with pytest.raises(UserError, match=f"multiply to 64, and audio.hop_length is 160.*{wanted}"):
        decoder(kind, (8, 8), 160)


def test_a_period_discriminator_hears_every_nth_sample_and_keeps_clips_apart():
    discriminator = PeriodDiscriminator(3, (2,))
    assert discriminator.view(torch.arange(1.0, 6)[None])[:, 0].tolist() == [[1, 4], [2, 5], [3, 0]]
    waveforms = torch.randn(2, 50, generator=torch.Generator().manual_seed(0))
    assert_close([output[1:] for output in discriminator(waveforms)], discriminator(waveforms[1:]))
