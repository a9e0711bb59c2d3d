"""The flow family's durations: how many frames each token gets, in a recording or in new speech."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from tts_ds.batch import Draws
from tts_ds.contract import Prompt, Request
from tts_ds.models.flow.rhythm import MAX_PROMPT_STRETCH, Rhythm
from tts_ds.models.flow.text import AlignedText
from tts_ds.nn.aligner import Aligned, Aligner
from tts_ds.nn.durations import even_durations, whole_frames
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens
from tts_ds.nn.traced_packing import traced_tokens
from tts_ds.utils.torch_private import untraced

# Until the first update: about the pace of read English, in characters.
_INITIAL_TOKENS_PER_SECOND = 15
_PACE_DECAY = 0.99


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


class Texts(NamedTuple):
    """The texts of a batch to speak, and what an aligner has found in their prompts."""

    alone: Tokens
    # Each text after its prompt's words.
    joined: Tokens
    prompts: Sequence[Aligned | None]
    # Each prompt's `speed`. The limit on a prompt's pace does not count it.
    speeds: Sequence[float]

    @classmethod
    def of(cls, aligner: Aligner, requests: Sequence[Request]) -> Self:
        """Pack the requests' tokens, and align each of their prompts once."""
        device = aligner.embedding.weight.device

        @cache
        def heard(prompt: Prompt, language: int) -> Aligned:
            frames = Packing(torch.tensor([len(prompt.mel)]), device)
            return aligner.fit(_tokens([Request((), prompt, language)], device), prompt.mel.to(device), frames)

        prompts = [heard(request.prompt, request.language) if request.prompt else None for request in requests]
        alone = _tokens([replace(request, prompt=None) for request in requests], device)
        speeds = [request.prompt.speed if request.prompt else 1.0 for request in requests]
        return cls(alone, _tokens(requests, device), prompts, speeds)

    @classmethod
    def traced(cls, aligner: Aligner, tokens: Tensor, voice: Request) -> Self:
        """Return one text of (tokens,) ids for an export, after the prompt of `voice` and in its language."""
        with untraced():
            prompts = cls.of(aligner, [replace(voice, tokens=(0,))]).prompts
        before = torch.tensor(voice.prompt.tokens if voice.prompt else (), dtype=torch.int64)
        alone, joined = (traced_tokens(ids, voice.language) for ids in (tokens, torch.cat([before, tokens])))
        return cls(alone, joined, prompts, [1.0])


def plan_by_aligner(
    aligner: Aligner, rhythm: Rhythm | None, texts: Texts, draws: Draws, speed: float | Tensor, variety: float | Tensor
) -> AlignedText:
    """Choose each token's frames: as they are in its prompt, or else as the model of durations gives them."""
    tokens = texts.joined.with_edges()
    spoken = _drawn(aligner, rhythm, texts, draws, variety) if rhythm else _means(aligner, texts)
    durations = []
    for prompt, prompts_speed, frames in zip(texts.prompts, texts.speeds, spoken, strict=True):
        frames = whole_frames(frames / speed / prompts_speed)
        if prompt:
            # Training has no blanks in mid-clip, so the prompt's closing silence goes to the text's first token,
            # which is the space before its first word.
            frames = torch.cat([prompt.durations[:-1], frames[:1] + prompt.durations[-1], frames[1:]])
        durations.append(frames)
    return _aligned_text(tokens, durations)


def _means(aligner: Aligner, texts: Texts) -> Iterator[Tensor]:
    """Yield the aligner's predicted frames for the tokens that follow each prompt, at that prompt's pace."""
    for prompt, speed, predicted in zip(texts.prompts, texts.speeds, aligner.predict(texts.alone), strict=True):
        if prompt:
            stretch = speed * prompt.durations[1:-1].sum() / prompt.predicted[1:-1].sum()
            yield predicted[1:].clamp_min(1) * stretch.clamp(1 / MAX_PROMPT_STRETCH, MAX_PROMPT_STRETCH)
        else:
            yield predicted.clamp_min(1)


def _drawn(aligner: Aligner, rhythm: Rhythm, texts: Texts, draws: Draws, variety: float | Tensor) -> Iterator[Tensor]:
    """Yield a draw of frames for the tokens that follow each prompt."""
    tokens, predicted = texts.joined.with_edges(), aligner.predict(texts.joined)
    known = []
    for prompt, speed, frames in zip(texts.prompts, texts.speeds, predicted, strict=True):
        given = speed * prompt.durations[:-1].clamp_min(1e-3) if prompt else frames[:0]
        known.append(torch.cat([given, torch.zeros_like(frames[len(given) :])]))
    drawn = rhythm.sample(tokens, torch.cat(predicted), torch.cat(known), draws, variety)
    for prompt, frames in zip(texts.prompts, tokens.packing.split(drawn), strict=True):
        yield frames[len(prompt.durations) - 1 if prompt else 0 :]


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
    frames = tokens.packing.with_lengths(torch.stack([clip.sum() for clip in durations]))
    return AlignedText(tokens, frames, torch.cat(durations))
