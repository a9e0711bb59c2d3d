"""The flow family's durations: how many frames each token gets, in a recording or in new speech."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor, nn

from tts_ds.contract import Prompt, Request
from tts_ds.models.flow.text import AlignedText
from tts_ds.nn.aligner import Aligned, Aligner
from tts_ds.nn.durations import even_durations, whole_frames
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens

# Until the first update: about the pace of read English, in characters.
_INITIAL_TOKENS_PER_SECOND = 15
_PACE_DECAY = 0.99
# A prompt changes predicted durations by at most this factor, in case its text is wrong.
_MAX_PROMPT_STRETCH = 2.0


class Pace(nn.Module):
    """A running average of the corpus's frames per token, for models that have no duration predictor."""

    totals: Tensor

    def __init__(self, frames_per_second: float) -> None:
        super().__init__()
        self.register_buffer("totals", torch.tensor([frames_per_second / _INITIAL_TOKENS_PER_SECOND, 1.0]))

    def add(self, frames_and_tokens: Tensor) -> None:
        """Add one update's totals of frames and of tokens to the average."""
        self.totals.mul_(_PACE_DECAY).add_(frames_and_tokens.to(self.totals))

    def frames_per_token(self) -> float:
        return float(self.totals[0] / self.totals[1])


def evenly_aligned(tokens: Tokens, frames: Packing) -> AlignedText:
    """Spread each clip's tokens evenly over its frames."""
    return AlignedText(tokens, frames, even_durations(tokens.packing, frames.lengths))


def plan_by_pace(pace: Pace, requests: Sequence[Request], speed: float) -> AlignedText:
    """Choose the frames of each request's prompt and text, at the prompt's speaking rate or else the corpus's."""
    device, corpus_pace = pace.totals.device, pace.frames_per_token()
    durations = []
    for request in requests:
        prompt, parts, frames_per_token = request.prompt, [], corpus_pace
        if prompt and prompt.tokens:
            frames_per_token = len(prompt.mel) / len(prompt.tokens)
            parts.append(_even(len(prompt.tokens), len(prompt.mel), device))
        frames = max(1, round(len(request.tokens) * frames_per_token / speed))
        parts.append(_even(len(request.tokens), frames, device))
        durations.append(torch.cat(parts))
    return _aligned_text(_tokens(requests, device), durations)


def plan_by_aligner(aligner: Aligner, requests: Sequence[Request], speed: float) -> AlignedText:
    """Choose each request's token durations: by aligning its prompt, and by the duration predictor for its text."""
    device = aligner.embedding.weight.device

    @cache
    def heard(prompt: Prompt, language: int) -> Aligned:
        frames = Packing(torch.tensor([len(prompt.mel)]), device)
        return aligner.fit(_tokens([Request((), prompt, language)], device), prompt.mel.to(device), frames)

    texts_alone = _tokens([replace(request, prompt=None) for request in requests], device)
    durations = []
    for request, predicted in zip(requests, aligner.predict(texts_alone), strict=True):
        if request.prompt:
            durations.append(_after_prompt(heard(request.prompt, request.language), predicted.clamp_min(1), speed))
        else:
            durations.append(whole_frames(predicted.clamp_min(1) / speed))
    return _aligned_text(_tokens(requests, device).with_edges(), durations)


def _after_prompt(prompt: Aligned, predicted: Tensor, speed: float) -> Tensor:
    """Return the durations of a prompt's tokens, followed by a text's `predicted` ones at the prompt's pace."""
    stretch = prompt.durations[1:-1].sum() / prompt.predicted[1:-1].sum()
    stretch = stretch.clamp(1 / _MAX_PROMPT_STRETCH, _MAX_PROMPT_STRETCH)
    spoken = whole_frames(predicted[1:] * stretch / speed)
    # Training has no blanks in mid-clip, so the prompt's closing silence goes to the text's first token,
    # which is the space before its first word.
    spoken[0] += prompt.durations[-1]
    return torch.cat([prompt.durations[:-1], spoken])


def _even(tokens: int, frames: int, device: torch.device) -> Tensor:
    return even_durations(Packing(torch.tensor([tokens]), device), torch.tensor([frames]))


def _tokens(requests: Sequence[Request], device: torch.device) -> Tokens:
    """Return each request's text after its prompt's words, with a language for every token."""
    texts, languages = [], []
    for request in requests:
        tokens, stated = request.tokens, request.token_languages or (0,) * len(request.tokens)
        if prompt := request.prompt:
            tokens = prompt.tokens + tokens
            stated = (prompt.languages or (0,) * len(prompt.tokens)) + stated
        texts.append(tokens)
        languages.append([language or request.language for language in stated])
    return Tokens.of_texts(texts, device).in_languages(languages)


def _aligned_text(tokens: Tokens, durations: list[Tensor]) -> AlignedText:
    frames = Packing(torch.stack([clip.sum() for clip in durations]).cpu(), tokens.packing.device)
    return AlignedText(tokens, frames, torch.cat(durations))
