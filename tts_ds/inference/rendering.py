"""Checked texts to samples: their passages in batches and in one voice, and then joined with their pauses."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from tts_ds.audio.joining import joined, speech_spans
from tts_ds.audio.mel import MelSpectrogram
from tts_ds.audio.samples import Samples
from tts_ds.audio.vocoders import Vocoder
from tts_ds.batch import Draws, language_id
from tts_ds.contract import Family, Prompt, SpeakOptions, Speech
from tts_ds.errors import ExplainedError, UserError
from tts_ds.text.languages import tag_or_label
from tts_ds.text.speller import Passage, Script
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.utils import rng

_TOKENS_PER_BATCH = 1000
_TRIES = 3
_LETTERS_SHOWN = 60
# A model speaks for one thread at a time, since it may change its own state meanwhile, as `lm` does its attention.
_LOCKS: WeakKeyDictionary[Family, threading.Lock] = WeakKeyDictionary()


@dataclass(frozen=True)
class Request:
    # What an error calls the text.
    name: str
    script: Script
    # Empty where none is stated.
    language: str


@dataclass(frozen=True)
class _Take:
    """A passage to say, and the key of its noise."""

    name: str
    passage: Passage
    language: int
    key: int


class Renderer:
    def __init__(self, model: Family, tokenizer: Tokenizer, vocoder: Vocoder, allows_cut_short: bool) -> None:
        """With `allows_cut_short`, speech that reaches the model's limit of length is given as it is."""
        self._model, self._tokenizer, self._vocoder = model, tokenizer, vocoder
        self._allows_cut_short = allows_cut_short
        self._device = next(model.parameters()).device
        self._rate = model.setup.mel.sample_rate

    def prompt(self, samples: Samples, words: Passage | None, language: str, mel: Tensor | None = None) -> Prompt:
        """Return the prompt of these samples, which are at the model's rate."""
        waveform = torch.from_numpy(samples).to(self._device)
        if mel is None:
            mel = MelSpectrogram(self._model.setup.mel)(waveform[None], torch.tensor([len(waveform)]))[0]
        if words is None:
            return Prompt(mel, waveform, ())
        separator = self._tokenizer.separator(words.spelled)
        tags = (*words.languages, *[""] * len(separator))
        languages = tuple(self._number(tag or language) for tag in tags)
        return Prompt(mel, waveform, (*words.tokens, *separator), languages=languages if any(languages) else ())

    def waveforms(
        self, requests: Sequence[Request], prompt: Prompt | None, seed: int, options: SpeakOptions
    ) -> Iterator[Samples]:
        """Yield the samples of each text. Its noise follows from `seed` and its index."""
        leads = [
            _Take(request.name, request.script.passages[request.script.lead], self._language(request, prompt), index)
            for index, request in enumerate(requests)
        ]
        speeches = self._speeches(leads, prompt, seed, options)
        for request, lead, speech in zip(requests, leads, speeches, strict=True):
            parts = self._parts(request, lead, speech, prompt, seed, options)
            yield self._with_pauses(parts, request.script) / np.float32(prompt.gain if prompt else 1)

    def _language(self, request: Request, prompt: Prompt | None) -> int:
        """Return the number of a text's language. Training never has words of none beside words of some."""
        beside = {self._number(tag) for passage in request.script.passages for tag in set(passage.languages)}
        beside.update(prompt.languages if prompt else ())
        default = self._number(self._tokenizer.front_end.language)
        if not request.language and beside - {0, default}:
            return default
        return self._number(request.language)

    def _parts(
        self, request: Request, lead: _Take, speech: Speech, prompt: Prompt | None, seed: int, options: SpeakOptions
    ) -> list[Samples]:
        """Return the samples of each passage, given the speech of the one that leads."""
        script, lead_samples = request.script, self._samples(speech, seed, lead.key)
        rest = [passage for index, passage in enumerate(script.passages) if index != script.lead]
        if rest and self._model.takes_prompts() and not prompt:
            # Left to chance, each passage would get another voice.
            prompt = self.prompt(lead_samples, lead.passage, request.language, speech.mel)
            options = replace(options, speed=1.0) if self._model.keeps_prompts_pace else options
        takes = [
            replace(lead, passage=passage, key=rng.key_of(lead.key, "passage", number))
            for number, passage in enumerate(rest)
        ]
        speeches = self._speeches(takes, prompt, seed, options)
        parts = [self._samples(speech, seed, take.key) for take, speech in zip(takes, speeches, strict=True)]
        parts.insert(script.lead, lead_samples)
        return parts

    def _with_pauses(self, parts: list[Samples], script: Script) -> Samples:
        """Return the parts as one. Beside a timed pause, the silence that the model left is cut off."""
        kept = []
        for index, (start, end) in enumerate(speech_spans(parts, self._rate)):
            part, before, after = parts[index], script.pauses[index], script.pauses[index + 1]
            kept.append(part[start if before.is_timed else 0 : end if after.is_timed else len(part)])
        return joined(kept, [pause.seconds for pause in script.pauses], self._rate)

    def _speeches(
        self, takes: Sequence[_Take], prompt: Prompt | None, seed: int, options: SpeakOptions
    ) -> Iterator[Speech]:
        for batch in _batches(takes, len(prompt.tokens) if prompt else 0):
            for take, speech in zip(batch, self._spoken(batch, prompt, seed, options), strict=True):
                if speech.is_cut_short and not self._allows_cut_short:
                    speech = self._tried_again(take, prompt, seed, options)
                yield speech

    def _spoken(self, batch: Sequence[_Take], prompt: Prompt | None, seed: int, options: SpeakOptions) -> list[Speech]:
        options = replace(options, language=batch[0].language)
        if any(any(take.passage.languages) for take in batch):
            languages = tuple(tuple(map(self._number, take.passage.languages)) for take in batch)
            options = replace(options, token_languages=languages)
        if prompt and prompt.languages and not options.language and self._tokenizer.voice:
            # `_language` has found that all is in the voice's language, so the prompt goes without one too.
            prompt = replace(prompt, languages=())
        draws = Draws([take.key for take in batch], rng.key_of(seed, "speak"), self._device)
        with _LOCKS.setdefault(self._model, threading.Lock()), torch.no_grad():
            return self._model.speak([take.passage.tokens for take in batch], prompt, draws, options)

    def _tried_again(self, take: _Take, prompt: Prompt | None, seed: int, options: SpeakOptions) -> Speech:
        """Return whole speech from other noise, or raise UserError."""
        for attempt in range(1, _TRIES):
            (speech,) = self._spoken([replace(take, key=rng.key_of(take.key, "again", attempt))], prompt, seed, options)
            if not speech.is_cut_short:
                return speech
        raise UserError(
            f"{take.name} was cut short in {_TRIES} tries: the model reached its limit of length before it finished "
            f"{take.passage.reading.text[:_LETTERS_SHOWN]!r}. Try a higher repetition penalty, a shorter sentence, "
            "or a model that has trained for longer."
        )

    def _samples(self, speech: Speech, seed: int, key: int) -> Samples:
        waveform = speech.waveform
        if speech.mel is not None:
            waveform = self._vocoder(speech.mel, rng.key_of(seed, "vocoder", key))
        assert waveform is not None
        if not waveform.isfinite().all():
            raise ExplainedError("The model's output is not finite. Lower the guidance, or use an earlier checkpoint.")
        return waveform.float().cpu().numpy()

    def _number(self, language: str) -> int:
        return language_id(tag_or_label(language), self._model.setup.languages)


def _batches(takes: Sequence[_Take], prompt_tokens: int) -> Iterator[list[_Take]]:
    """Yield runs of neighbouring takes that are in one language and fit in one batch."""
    for _, run in groupby(takes, key=lambda take: take.language):
        batch: list[_Take] = []
        total = 0
        for take in run:
            size = prompt_tokens + len(take.passage.tokens)
            if batch and total + size > _TOKENS_PER_BATCH:
                yield batch
                batch, total = [], 0
            batch.append(take)
            total += size
        yield batch
