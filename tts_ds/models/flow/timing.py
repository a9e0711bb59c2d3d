"""When each token is said: found in recordings for training, and planned for new texts."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from tts_ds.contract import Prompt, SpeakOptions
from tts_ds.models.flow.text import AlignedText
from tts_ds.nn.aligner import Aligner
from tts_ds.nn.durations import even_durations, whole_frames
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens

# Until the first update: about the pace of read English, in characters.
_INITIAL_TOKENS_PER_SECOND = 15
_PACE_DECAY = 0.99
# A prompt changes predicted durations by at most this factor, in case its text is wrong.
_MAX_PROMPT_STRETCH = 2.0


class Pace(nn.Module):
    """The corpus's frames per token, for models that have no duration predictor."""

    totals: Tensor

    def __init__(self, frames_per_second: float) -> None:
        super().__init__()
        self.register_buffer("totals", torch.tensor([frames_per_second / _INITIAL_TOKENS_PER_SECOND, 1.0]))

    def add(self, frames_and_tokens: Tensor) -> None:
        self.totals.mul_(_PACE_DECAY).add_(frames_and_tokens.to(self.totals))

    def frames_per_token(self) -> float:
        return float(self.totals[0] / self.totals[1])


def even_script(tokens: Tokens, frames: Packing) -> AlignedText:
    return AlignedText(tokens, frames, even_durations(tokens.packing, frames.lengths))


def plan_by_pace(
    pace: Pace, texts: Sequence[Sequence[int]], prompt: Prompt | None, options: SpeakOptions
) -> AlignedText:
    """Each clip is the prompt and then a text, at the prompt's pace or else the corpus's."""
    device = pace.totals.device
    said, said_frames = (prompt.tokens, len(prompt.mel)) if prompt else ((), 0)
    frames_per_token = said_frames / len(said) if said else pace.frames_per_token()
    lengths = torch.tensor([max(1, round(len(text) * frames_per_token / options.speed)) for text in texts])
    durations = _even(texts, lengths, device)
    if said:
        (lead,) = _even([said], torch.tensor([said_frames]), device)
        durations = [torch.cat([lead, own]) for own in durations]
    return _script(_tokens(texts, prompt, options, device), durations)


def plan_by_aligner(
    aligner: Aligner, texts: Sequence[Sequence[int]], prompt: Prompt | None, options: SpeakOptions
) -> AlignedText:
    """Each clip is the prompt as the aligner hears it, and then a text with predicted durations."""
    device = aligner.embedding.weight.device
    tokens = _tokens(texts, None, options, device)
    predicted = [own.clamp_min(1) for own in aligner.predict(tokens)]
    if prompt is None:
        return _script(tokens.with_edges(), [whole_frames(own / options.speed) for own in predicted])

    frames = Packing(torch.tensor([len(prompt.mel)]), device)
    prompt_alone = _tokens([()], prompt, replace(options, token_languages=()), device)
    heard = aligner.fit(prompt_alone, prompt.mel.to(device), frames)
    stretch = heard.durations[1:-1].sum() / heard.predicted[1:-1].sum()
    stretch = stretch.clamp(1 / _MAX_PROMPT_STRETCH, _MAX_PROMPT_STRETCH)
    # Training has no blanks in mid-clip, so the prompt's closing silence goes to the text's first token,
    # which is the space before its first word.
    durations = []
    for own in predicted:
        spoken = whole_frames(own[1:] * stretch / options.speed)
        spoken[0] += heard.durations[-1]
        durations.append(torch.cat([heard.durations[:-1], spoken]))
    return _script(_tokens(texts, prompt, options, device).with_edges(), durations)


def _even(texts: Sequence[Sequence[int]], frame_lengths: Tensor, device: torch.device) -> list[Tensor]:
    tokens = Packing(torch.tensor([len(text) for text in texts]), device)
    return list(tokens.split(even_durations(tokens, frame_lengths)))


def _tokens(
    texts: Sequence[Sequence[int]], prompt: Prompt | None, options: SpeakOptions, device: torch.device
) -> Tokens:
    """Return each text after the prompt's words, with every token in its own language."""
    said, said_in = (prompt.tokens, prompt.languages) if prompt else ((), ())
    tokens = Tokens.of_texts([(*said, *text) for text in texts], device, options.language)
    if not (said_in or options.token_languages):
        return tokens
    said_in = said_in or (0,) * len(said)
    texts_in = options.token_languages or [(0,) * len(text) for text in texts]
    return tokens.in_languages([[each or options.language for each in (*said_in, *own)] for own in texts_in])


def _script(tokens: Tokens, durations: list[Tensor]) -> AlignedText:
    frames = Packing(torch.stack([own.sum() for own in durations]).cpu(), tokens.packing.device)
    return AlignedText(tokens, frames, torch.cat(durations))
