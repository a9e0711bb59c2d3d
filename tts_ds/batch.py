"""A batch of clips as a model sees it, and the random numbers that belong to each clip."""

import copy
import dataclasses
import math
from collections.abc import Sequence, Set
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tts_ds.audio.mel import MelSpectrogram
from tts_ds.clip import AUDIO_INPUTS, DEFAULT_INPUTS, FEATURES, MEL, Clip
from tts_ds.text.languages import nearest
from tts_ds.transfer import to_device, upload
from tts_ds.utils import rng


class Padded(NamedTuple):
    """Sequences that are padded with zeros to the longest, with the true length of each."""

    values: Tensor  # (clips, length, ...)
    lengths: Tensor  # (clips,), int64, on the host


class Batch:
    """Clips padded with zeros to the longest, on `device`. The batch has only the `inputs` that the model declares.

    Lengths stay on the host, so reading them never stalls a GPU.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        mel: MelSpectrogram,
        device: torch.device,
        padded: Tensor | None = None,
        inputs: Set[str] = DEFAULT_INPUTS,
        languages: Sequence[str] = (),
        target: str = MEL,
    ) -> None:
        """Pad the clips and move them to the device. Give `padded` if their `padded_waveforms` are at hand.

        `languages` and `target` are `ModelSetup.languages` and `ModelSetup.predicts`.
        """
        self.clips, self.device, self._target = tuple(clips), device, target
        self._collate = partial(type(self), mel=mel, device=device, inputs=inputs, languages=languages, target=target)
        self.sample_lengths = torch.tensor([clip.samples for clip in clips])
        self.frame_lengths = torch.tensor([mel.settings.frames(clip.samples) for clip in clips])
        self.token_lengths = torch.tensor([len(clip.tokens) for clip in clips])
        if inputs & AUDIO_INPUTS:
            # (clips, samples), float32
            self.waveform = upload(padded_waveforms(clips, device) if padded is None else padded, device)
        if "mel" in inputs:
            self.mel = mel(self.waveform, self.sample_lengths)  # (clips, frames, n_mels), float32 log magnitudes
        if "tokens" in inputs:
            self.tokens = _padded([clip.tokens for clip in clips], torch.int64, device)  # (clips, tokens)
        if "speaker" in inputs:
            self.speakers = to_device(torch.tensor([clip.speaker for clip in clips]), device)
        if "language" in inputs:
            self.languages = to_device(torch.tensor([language_id(clip.language, languages) for clip in clips]), device)
        self.features: dict[str, Padded] = {}
        for name in clips[0].features:
            rows = [clip.features[name] for clip in clips]
            dtype = torch.float32 if rows[0].dtype.kind == "f" else torch.int64
            self.features[name] = Padded(_padded(rows, dtype, device), torch.tensor([len(row) for row in rows]))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(f"The batch has no {name}. It has only what the model names in its `inputs`.")

    def __len__(self) -> int:
        return len(self.clips)

    @property
    def target(self) -> Padded:
        """The frames that the model predicts, as (clips, frames, channels), and the number that each clip has."""
        if self._target == MEL:
            return Padded(self.mel, self.frame_lengths)
        return self.features[self._target.removeprefix(FEATURES)]

    def with_clips(self, clips: Sequence[Clip]) -> "Batch":
        """Return a batch of other clips, with the same inputs and on the same device."""
        return self._collate(clips)

    def with_texts(self, texts: Sequence[tuple[str, tuple[int, ...]]]) -> Self:
        """Return a batch of the same audio, with another text and other tokens for each clip."""
        other, pairs = copy.copy(self), zip(self.clips, texts, strict=True)
        other.clips = tuple(dataclasses.replace(clip, text=text, tokens=tokens) for clip, (text, tokens) in pairs)
        other.tokens = _padded([tokens for _, tokens in texts], torch.int64, self.device)
        other.token_lengths = torch.tensor([len(tokens) for _, tokens in texts])
        return other

    def draws(self, *coordinates: int | str) -> "Draws":
        """Return the generator of each clip's random numbers, keyed by values such as (seed, update)."""
        return Draws([clip.key for clip in self.clips], rng.key_of(*coordinates), self.device)


class Draws:
    """Random numbers that follow from (seed, update, clip, purpose) alone.

    A clip gets the same numbers in any batch, beside any padding and on any device. Asking twice for one
    purpose gives the same numbers twice.
    """

    def __init__(self, clip_keys: Sequence[int], key: int | Sequence[int], device: torch.device) -> None:
        """Take a number that identifies each clip, and a key that stands for the seed: one for all, or one each."""
        self._clip_keys = np.array(clip_keys, dtype=np.uint64)
        self._key = key
        self._device = device

    def select(self, indexes: Sequence[int]) -> "Draws":
        """Return the random numbers of only the clips at these indexes."""
        key = [self._key[index] for index in indexes] if isinstance(self._key, Sequence) else self._key
        return Draws(self._clip_keys[list(indexes)].tolist(), key, self._device)

    def of_texts(self, texts: Sequence[Sequence[int]]) -> "Draws":
        """Return random numbers that also follow from each clip's tokens.

        Durations are drawn with these. With the same noise for every text, a seed would make them all fast or all slow.
        """
        keys = [rng.key_of(int(key), *tokens) for key, tokens in zip(self._clip_keys, texts, strict=True)]
        return Draws(keys, self._key, self._device)

    def uniform(self, purpose: str) -> Tensor:
        """Return one float32 in [0, 1) for each clip, as (clips,) on the host."""
        return torch.from_numpy((self._bits(purpose) >> np.uint64(40)).astype(np.float32) * np.float32(2.0**-24))

    def uniforms(self, purpose: str, *shape: int) -> Tensor:
        """Return (clips, *shape) float32 in (0, 1), on the device. Only `shape[0]` may depend on padding."""
        return (self._signed_uniforms(purpose, shape) / 2 + 0.5).clamp_max(1 - 2.0**-24)

    def normal(self, purpose: str, *shape: int) -> Tensor:
        """Return (clips, *shape) float32 standard normals, on the device. Only `shape[0]` may depend on padding."""
        return torch.erfinv(self._signed_uniforms(purpose, shape)) * math.sqrt(2)

    def _signed_uniforms(self, purpose: str, shape: tuple[int, ...]) -> Tensor:
        """Return (clips, *shape) float32 uniform numbers in (-1, 1), hashed on the device."""
        keys = to_device(torch.from_numpy(self._bits(purpose).view(np.int64)), self._device)
        bits = keys[:, None] + torch.arange(math.prod(shape), device=self._device) * _signed(rng.GOLDEN)
        for shift, factor in rng.MIX_STEPS[:2]:
            # torch has no unsigned shift, so the copies of the sign bit are masked off.
            bits = (bits ^ ((bits >> shift) & ((1 << (64 - shift)) - 1))) * _signed(factor)
        return (((bits >> 40).float() + 0.5) * 2.0**-23).view(len(keys), *shape)

    def _bits(self, purpose: str) -> NDArray[np.uint64]:
        if not isinstance(self._key, Sequence):
            return rng.hashed(rng.key_of(self._key, purpose), self._clip_keys)
        pairs = zip(self._key, self._clip_keys[:, None], strict=True)
        return np.concatenate([rng.hashed(rng.key_of(key, purpose), clip_key) for key, clip_key in pairs])


def _signed(bits: int) -> int:
    """Return the signed 64-bit integer that has the same bits as an unsigned one."""
    return bits - (1 << 64) if bits >> 63 else bits


def padded_waveforms(clips: Sequence[Clip], device: torch.device) -> Tensor:
    """Return the clips' audio as (clips, samples) on the host, in pinned memory if `device` is a GPU."""
    return _padded_on_host([clip.waveform for clip in clips], torch.float32, device)


def empty_on_host(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return an uninitialised tensor on the host, in pinned memory if `device` is a GPU."""
    return torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")


def language_id(tag: str, languages: Sequence[str]) -> int:
    """Return a language tag's number among `languages`, from 1, or 0 if it is unstated or unknown.

    Tags such as `en` and `en-US` stand in for each other.
    """
    return languages.index(known) + 1 if (known := nearest(tag, languages)) else 0


def _padded(rows: Sequence[Any], dtype: torch.dtype, device: torch.device) -> Tensor:
    return _padded_on_host(rows, dtype, device).to(device, non_blocking=True)


def _padded_on_host(rows: Sequence[Any], dtype: torch.dtype, device: torch.device) -> Tensor:
    padded = empty_on_host((len(rows), max(map(len, rows)), *np.shape(rows[0])[1:]), dtype, device)
    # Through NumPy, as torch would wake a team of threads for each long row.
    for target, row in zip(padded.numpy(), rows, strict=True):
        target[: len(row)] = row
        target[len(row) :] = 0
    return padded
