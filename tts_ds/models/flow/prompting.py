"""Chooses the training clips that follow another recording of their speaker, as a text follows its prompt."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tts_ds.audio.mel import MelSettings
from tts_ds.batch import Batch, Draws
from tts_ds.models.flow.config import FlowConfig
from tts_ds.models.flow.infilling import Infilling, is_prompt_dropped

# A reference may be this many times as long as its clip, which bounds what it adds to a micro-batch.
_LONGEST_REFERENCE = 1.5
# Of the clips without a reference, this share shows the model of durations its first tokens, and about so many of them.
_SHOWS_TIMING, _FEWEST_SHOWN, _MOST_SHOWN = 0.5, 0.3, 0.6


@dataclass(frozen=True)
class Prompting:
    """The lengths of a batch's clips once any references stand before them. Each field is (clips,), on the host."""

    frames: Tensor
    tokens: Tensor
    # Both are zero for a clip that goes without a reference.
    prompt_frames: Tensor
    prompt_tokens: Tensor

    @classmethod
    def drawn(cls, config: FlowConfig, batch: Batch, mel: MelSettings, draws: Draws) -> Self:
        """Draw which of the clips that keep a prompt take their reference for it."""
        frames, tokens = torch.zeros_like(batch.frame_lengths), torch.zeros_like(batch.token_lengths)
        if config.reference_prompts:
            is_drawn = (draws.uniform("reference") < config.reference_prompts) & ~is_prompt_dropped(config, draws)
            for index in is_drawn.nonzero()[:, 0].tolist():
                clip = batch.clips[index]
                if clip.reference is None or not clip.reference_tokens:
                    continue
                if mel.hop_length <= len(clip.reference) <= _LONGEST_REFERENCE * clip.samples:
                    frames[index], tokens[index] = len(clip.reference) // mel.hop_length, len(clip.reference_tokens)
        return cls(batch.frame_lengths + frames, batch.token_lengths + tokens, frames, tokens)

    def applied_to(self, batch: Batch, mel: MelSettings) -> Batch:
        """Return the batch with each chosen reference, and its words, before its clip."""
        prompt_frames = self.prompt_frames.tolist()
        if not any(prompt_frames):
            return batch
        clips = []
        for clip, frames in zip(batch.clips, prompt_frames, strict=True):
            if frames and clip.reference is not None:
                waveform = np.concatenate([clip.reference[: frames * mel.hop_length], clip.waveform])
                clip = replace(clip, waveform=waveform, tokens=clip.reference_tokens + clip.tokens)
            clips.append(clip)
        return batch.with_clips(clips)

    def task(self, config: FlowConfig, draws: Draws) -> Infilling:
        """Draw each clip's frames to predict. After a reference, they are all of the clip's own."""
        task, has_reference = Infilling.drawn(config, self.frames, draws), self.prompt_frames > 0
        return replace(
            task,
            first_hidden=torch.where(has_reference, self.prompt_frames, task.first_hidden),
            hidden_frames=torch.where(has_reference, self.frames - self.prompt_frames, task.hidden_frames),
        )

    def given_tokens(self, draws: Draws) -> Tensor:
        """Draw how many of each clip's tokens, counted with the blank before them, have their durations shown."""
        share = _FEWEST_SHOWN + (_MOST_SHOWN - _FEWEST_SHOWN) * draws.uniform("timing shown")
        of_own = (share * self.tokens).long() * (draws.uniform("show timing") < _SHOWS_TIMING)
        given = torch.where(self.prompt_tokens > 0, self.prompt_tokens, of_own)
        return given + (given > 0)
