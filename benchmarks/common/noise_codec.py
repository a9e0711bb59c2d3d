"""A codec without weights, for timing the lm family on a machine that cannot fetch a real one."""

from torch import Tensor

from tts_ds.audio.codecs import Codec


class NoiseCodec(Codec):
    """A codec with Mimi's rates and codebooks, whose codes are meaningless. Their values change no timing."""

    sample_rate, frame_rate, channels, codebook_size = 24_000, 12.5, 8, 2048

    def encode(self, waveforms: Tensor) -> Tensor:
        return (waveforms.unflatten(1, (-1, 1920))[..., :8] * 32_768).long() % 2048

    def decode(self, codes: Tensor) -> Tensor:
        return (codes[:, 0] / 4096).repeat_interleave(1920)
