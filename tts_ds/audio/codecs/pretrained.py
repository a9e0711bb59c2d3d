"""Codecs that have a class in transformers, such as Mimi, EnCodec and DAC."""

import copy
import inspect
import math
from typing import Any

import torch
from torch import Tensor

from tts_ds.audio.codecs.base import Codec
from tts_ds.frozen import digest_of
from tts_ds.utils.pretrained import Pretrained

_WANTED = "a codec that transformers has a class for, such as kyutai/mimi, or your own as package.module:Class"
_TRIAL_FRAMES = 4


class TransformersCodec(Codec):
    """A codec loaded through transformers. The classes there agree on little, so this asks each what it takes."""

    def __init__(self, name: str, setting: str, revision: str = "") -> None:
        super().__init__()
        source = Pretrained(name, setting, _WANTED, extra="lm", also_needs="transformers", way_round="")
        pinned = {"revision": revision} if revision else {}
        config = source.part("AutoConfig", **pinned)
        self.codebook_size = getattr(config, "codebook_size", 0) or math.prod(
            getattr(config, "quantization_levels", [0])
        )
        if not self.codebook_size:
            raise source.refusal("has no codebooks")
        if any(getattr(config, key, None) for key in ("chunk_length_s", "normalize")):
            raise source.refusal("needs a loudness for each chunk besides its codes")
        self.revision = revision or source.commit()
        self.model = source.model("AutoModel", dtype=torch.float32, **pinned)
        self._takes = set(inspect.signature(self.model.encode).parameters)
        self._front = source.part("AutoFeatureExtractor", **pinned) if "input_features" in self._takes else None
        self._output_rate = _first(config, "output_sampling_rate", "sampling_rate", "sample_rate")
        self.sample_rate = self._front.sampling_rate if self._front else self._output_rate
        self._options = {"bandwidth": max(config.target_bandwidths)} if "bandwidth" in self._takes else {}
        # On a copy, as some keep what they first computed, and would not take it along to a GPU.
        trial = copy.deepcopy(self)
        with torch.inference_mode():
            self.channels = trial.encode(torch.zeros(1, self.sample_rate)).shape[2]
            # Configurations round their rate, or state that of an inner layer.
            codes = torch.zeros(2 * _TRIAL_FRAMES, self.channels, dtype=torch.int64)
            samples = len(trial.decode(codes)) - len(trial.decode(codes[:_TRIAL_FRAMES]))
        self.frame_rate = self._output_rate * _TRIAL_FRAMES / samples

    @property
    def output_rate(self) -> int:
        return self._output_rate

    def digest(self) -> str:
        """Return a hash of the weights alone, without the revision, so that a folder can stand in for the hub."""
        return digest_of(self.model)

    def keep_codebooks(self, count: int) -> None:
        for option in {"num_quantizers", "n_quantizers"} & self._takes:
            self._options[option] = self.channels = count

    def encode(self, waveforms: Tensor) -> Tensor:
        inputs = {"input_values": waveforms[:, None]}
        if self._front:
            made = self._front(list(waveforms.cpu().numpy()), sampling_rate=self.sample_rate, return_tensors="pt")
            inputs = {name: values for name, values in made.to(waveforms.device).items() if name in self._takes}
        codes = self.model.encode(**inputs, **self._options).audio_codes
        # EnCodec has one more dimension, for its chunks.
        return codes.reshape(len(waveforms), *codes.shape[-2:]).transpose(1, 2)

    def decode(self, codes: Tensor) -> Tensor:
        given = {"audio_codes": codes.T[None]}
        if "audio_scales" in inspect.signature(self.model.decode).parameters:
            given = {"audio_codes": codes.T[None, None], "audio_scales": [None]}  # type: ignore[dict-item]
        return self.model.decode(**given).audio_values.flatten()


def _first(config: Any, *names: str) -> int:
    return next(getattr(config, name) for name in names if hasattr(config, name))
