"""The keys under `model.` for the styletts2 family, beside those of nn/waveform/config.py.

The defaults are those of the published model for LJSpeech.
"""

from dataclasses import dataclass
from typing import Literal

from tts_ds.config.validation import bounded, require_multiple
from tts_ds.errors import UserError
from tts_ds.nn.waveform.config import WaveformConfig


@dataclass(frozen=True)
class StyleTTS2Config(WaveformConfig):
    """The settings of a styletts2 model. The comment above each field describes its key."""

    # Share of `train.updates` for the first training phase, `acoustic`: mel reconstruction.
    acoustic_share: float = bounded(0.17, at_least=0, at_most=1)
    # Share of `train.updates` for the second training phase, `adversarial`, which adds discriminators.
    adversarial_share: float = bounded(0.5, at_least=0, at_most=1)
    # Share of `train.updates` for the third training phase, `prosody`. The last, `joint`, has the rest.
    prosody_share: float = bounded(0.16, at_least=0, at_most=1)
    # Factor on the learning rate in the last training phase, `joint`.
    joint_learning_rate_factor: float = bounded(0.1, above=0)

    # Width of the text encoder and the prosody predictor.
    width: int = bounded(512, at_least=2)
    # Convolutions of the text encoder.
    text_layers: int = bounded(3, at_least=0)
    # Width of the text-to-mel aligner.
    aligner_width: int = bounded(256, at_least=1)
    # Layers of the text-to-mel aligner.
    aligner_layers: int = bounded(2, at_least=1)
    # Updates over which the alignment search's diagonal prior fades out.
    prior_updates: int = bounded(2000, at_least=0)
    # Width of each style vector, acoustic and prosodic.
    style_width: int = bounded(128, at_least=1)
    # Channels of each layer of a style encoder.
    style_encoder_widths: tuple[int, ...] = bounded((64, 128, 256, 512, 512), at_least=1)
    # Seconds of a clip that a style encoder hears.
    style_seconds: float = bounded(3.0, above=0, at_most=60)
    # Value subtracted from log mels, to centre them.
    mel_mean: float = -4.0

    # Width of the decoder's blocks before upsampling.
    frame_width: int = bounded(1024, at_least=1)
    # Number of the decoder's blocks before upsampling.
    frame_blocks: int = bounded(4, at_least=1)
    # Harmonics of the pitch in the decoder's excitation signal.
    harmonics: int = bounded(9, at_least=1)
    decoder: Literal["hifigan", "istft"] = "istft"
    upsample_rates: tuple[int, ...] = bounded((10, 6), at_least=1)
    segment_seconds: float = bounded(3.0, above=0, at_most=60)
    # Window length of each spectrogram discriminator.
    resolution_seconds: tuple[float, ...] = bounded((0.01, 0.025, 0.05), above=0, at_most=1)
    # Channels of a spectrogram discriminator.
    resolution_width: int = bounded(32, at_least=1)

    # Hub name or folder of a BERT or ALBERT that the prosodic text encoder starts from.
    pretrained_text: str | None = None
    # Width of the BERT that encodes text for prosody.
    bert_width: int = bounded(768, at_least=2)
    # Feed-forward width of the BERT.
    bert_inner_width: int = bounded(2048, at_least=1)
    # Width of the BERT's token embeddings.
    bert_embedding_width: int = bounded(128, at_least=1)
    # Layers of the BERT.
    bert_layers: int = bounded(12, at_least=1)
    # Attention heads of the BERT.
    bert_heads: int = bounded(12, at_least=1)
    # Share weights among the BERT's layers, as ALBERT and PL-BERT do.
    bert_shares_layers: bool = True
    # Text positions that the BERT embeds. Later ones share the last.
    bert_positions: int = bounded(512, at_least=1)
    # LSTM layers of the duration predictor.
    prosody_layers: int = bounded(3, at_least=1)
    # Longest duration that a token can be given.
    longest_token_seconds: float = bounded(1.25, above=0, at_most=10)
    # Layers of the style diffusion's network.
    denoiser_layers: int = bounded(3, at_least=1)
    # Attention heads of the style diffusion's network.
    denoiser_heads: int = bounded(8, at_least=1)
    # Chance that the style diffusion trains without a reference clip of the speaker.
    drop_reference: float = bounded(0.1, at_least=0, at_most=1)
    # Chance that the style diffusion trains without the text, for guidance.
    drop_text: float = bounded(0.1, at_least=0, at_most=1)

    # Frozen model whose features a discriminator judges: WavLM, wav2vec 2.0, HuBERT or Whisper.
    speech_model: str = "microsoft/wavlm-base-plus"
    # Width of the frozen speech encoder, such as WavLM.
    speech_model_width: int = bounded(768, at_least=1)
    # Layers of the frozen speech encoder, such as WavLM, that are run.
    speech_model_layers: int = bounded(12, at_least=1)
    # Seconds of each clip that the frozen speech encoder, such as WavLM, hears.
    speech_seconds: float = bounded(3.0, at_least=0.05, at_most=30)
    # Channels in the first layer of the discriminator on a frozen speech encoder's features, such as WavLM's.
    speech_discriminator_width: int = bounded(64, at_least=1)

    # Weight of the adversarial loss on a frozen speech encoder's features, such as WavLM's.
    speech_weight: float = bounded(1.0, at_least=0)
    # Weight of the pitch, voicing and energy losses.
    contour_weight: float = bounded(10.0, at_least=0)

    # Default number of style diffusion steps in synthesis.
    steps: int = bounded(4, at_least=1)
    # Default strength of classifier-free guidance in the style diffusion.
    guidance: float = bounded(0.0, at_least=0)
    # Default scale of the style diffusion's noise.
    temperature: float = bounded(1.0, at_least=0)
    # Share of the acoustic style that is sampled, and not taken from the prompt.
    sampled_acoustic_share: float = bounded(0.3, at_least=0, at_most=1)
    # Share of the prosodic style that is sampled, and not taken from the prompt.
    sampled_prosodic_share: float = bounded(0.7, at_least=0, at_most=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_multiple(self, "width", 2, "half of it goes to each direction of an LSTM")
        require_multiple(self, "bert_width", 2 * self.bert_heads, "twice model.bert_heads")
        if (width := self.bert_width + 2 * self.style_width) % (2 * self.denoiser_heads):
            raise UserError(
                f"model.denoiser_heads is {self.denoiser_heads}. Choose a number whose double divides {width}, "
                "which is model.bert_width and twice model.style_width."
            )
        if self.joint_share < 0:
            raise UserError(
                "model.acoustic_share, adversarial_share and prosody_share add up to more than 1. Lower one of them."
            )

    @property
    def joint_share(self) -> float:
        return round(1 - self.acoustic_share - self.adversarial_share - self.prosody_share, 9)
