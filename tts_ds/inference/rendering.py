"""Turns checked texts into samples: their passages are spoken in batches, and then joined with their pauses."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from tts_ds.audio.joining import joined, speech_spans
from tts_ds.audio.samples import Samples
from tts_ds.batch import language_id
from tts_ds.contract import Family, Prompt, Request, SpeakOptions, Speech, draws_of
from tts_ds.errors import ExplainedError, UserError
from tts_ds.inference.coder import Coder
from tts_ds.text.languages import tag_or_label
from tts_ds.text.speller import Passage, Script
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.utils import rng

_TOKENS_PER_BATCH = 1000
_TRIES = 3
_LETTERS_SHOWN = 60
# A model speaks for one thread at a time, since it may change its state meanwhile, as `lm` does its attention.
_LOCKS: WeakKeyDictionary[Family, threading.Lock] = WeakKeyDictionary()


@dataclass(frozen=True)
class Utterance:
    """A whole text that has been checked, with its voice and its seed. Each of its passages becomes a `Request`."""

    # What an error calls the text.
    name: str
    script: Script
    # The text's language tag. Empty where none is stated.
    language: str
    prompt: Prompt | None = None
    speaker: int = 0
    seed: int = 0
    # As in `Request`. An evaluation gives each clip its index as its take.
    take: int = 0


@dataclass(frozen=True)
class Job:
    """A request to speak one passage, with the whole text and the passage that it was made from."""

    utterance: Utterance
    passage: Passage
    request: Request


class Renderer:
    """A model, its tokenizer and its vocoder or codec, which together turn checked texts into samples."""

    def __init__(self, model: Family, tokenizer: Tokenizer, coder: Coder, allows_cut_short: bool) -> None:
        """Set `allows_cut_short` to keep speech that reaches the model's limit of length, instead of trying again."""
        self._model, self.tokenizer, self._coder = model, tokenizer, coder
        self._allows_cut_short = allows_cut_short
        self._device = next(model.parameters()).device
        self.sample_rate = model.setup.mel.sample_rate
        self.frame_rate = model.setup.target.frame_rate

    def prompt(self, samples: Samples, words: Passage | None, language: str, mel: Tensor | None = None) -> Prompt:
        """Return a prompt made of samples at the model's rate. Give their `mel` if the model itself predicted it."""
        waveform = torch.from_numpy(samples).to(self._device)
        encoded = None if self._model.setup.target.is_mel else self._coder.encode(waveform)
        prompt = Prompt(self._coder.mel(waveform) if mel is None else mel, waveform, (), encoded=encoded)
        if words is None:
            return prompt
        separator = self.tokenizer.separator(words.spelled)
        tags = (*words.languages, *[""] * len(separator))
        languages = tuple(self._language_id(tag or language) for tag in tags)
        return replace(prompt, tokens=(*words.tokens, *separator), languages=languages if any(languages) else ())

    def waveforms(self, utterances: Sequence[Utterance], options: SpeakOptions) -> Iterator[Samples]:
        """Yield the samples of each text, in order.

        The first passage to be spoken of each shares a batch with others.
        """
        leads = [
            self.job(utterance, utterance.script.passages[utterance.script.lead], utterance.prompt, utterance.take)
            for utterance in utterances
        ]
        for lead, speech in zip(leads, self._speeches(leads, options), strict=True):
            utterance, parts = lead.utterance, self._parts(lead, speech, options)
            gain = utterance.prompt.gain if utterance.prompt else 1
            yield self._with_pauses(parts, utterance.script) / np.float32(gain)

    def job(self, utterance: Utterance, passage: Passage, prompt: Prompt | None, take: int) -> Job:
        """Make the request for one passage of an utterance."""
        language = self._language_of(utterance)
        if prompt and not language and self.tokenizer.voice:
            # `_language_of` has found that all is in the voice's language, so the prompt goes without one too.
            prompt = prompt.without_languages
        token_languages = tuple(map(self._language_id, passage.languages)) if any(passage.languages) else ()
        request = Request(passage.tokens, prompt, language, utterance.speaker, utterance.seed, take, token_languages)
        return Job(utterance, passage, request)

    def _language_of(self, utterance: Utterance) -> int:
        """Return the number of the language that an utterance is spoken in.

        A text that states none gets the model's default if any of its words, or its prompt's, are in another language,
        because training never has words without a language beside words with one.
        """
        tags = {tag for passage in utterance.script.passages for tag in passage.languages}
        present = set(map(self._language_id, tags))
        if utterance.prompt:
            present.update(utterance.prompt.languages)
        default = self._language_id(self.tokenizer.front_end.language)
        if not utterance.language and present - {0, default}:
            return default
        return self._language_id(utterance.language)

    def _parts(self, lead: Job, speech: Speech, options: SpeakOptions) -> list[Samples]:
        """Return the samples of each passage of a long text, given the speech of the passage that was spoken first."""
        utterance, lead_samples = lead.utterance, self.samples(speech, lead.request)
        script, prompt = utterance.script, utterance.prompt
        rest = [passage for index, passage in enumerate(script.passages) if index != script.lead]
        if rest and not prompt:
            prompt, options = self.voice_of(lead, speech, lead_samples, options)
        jobs = [
            self.job(utterance, passage, prompt, take=rng.key_of(lead.request.take, "passage", number))
            for number, passage in enumerate(rest)
        ]
        speeches = self._speeches(jobs, options)
        parts = [self.samples(speech, job.request) for job, speech in zip(jobs, speeches, strict=True)]
        parts.insert(script.lead, lead_samples)
        return parts

    def voice_of(
        self, job: Job, speech: Speech, samples: Samples, options: SpeakOptions
    ) -> tuple[Prompt | None, SpeakOptions]:
        """Return the prompt and the options with which later passages keep the voice and the pace of this one.

        Left to chance, each passage of a model that takes prompts would get another voice.
        """
        if not self._model.takes_prompts():
            return None, options
        mel = speech.target if self._model.setup.target.is_mel else speech.mel
        speed = options.speed * (
            job.request.prompt.speed if job.request.prompt and self._model.keeps_prompts_pace else 1
        )
        prompt = replace(self.prompt(samples, job.passage, job.utterance.language, mel), speed=speed)
        return prompt, replace(options, speed=1.0) if self._model.keeps_prompts_pace else options

    def gradually(self, requests: Sequence[Request], options: SpeakOptions) -> Iterator[list[Speech]]:
        """Yield the speech of a batch as far as it has been made. Other threads may use the model in between."""
        steps = self._model.speak_gradually(requests, draws_of(requests, self._device), options)
        while True:
            with _LOCKS.setdefault(self._model, threading.Lock()), torch.no_grad():
                speeches = next(steps, None)
            if speeches is None:
                return
            yield speeches

    def _with_pauses(self, parts: list[Samples], script: Script) -> Samples:
        """Join the passages' samples with their pauses. Beside a timed pause, the model's own silence is cut off."""
        kept = []
        for index, (start, end) in enumerate(speech_spans(parts, self.sample_rate)):
            part, before, after = parts[index], script.pauses[index], script.pauses[index + 1]
            kept.append(part[start if before.is_timed else 0 : end if after.is_timed else len(part)])
        return joined(kept, [pause.seconds for pause in script.pauses], self.sample_rate)

    def _speeches(self, jobs: Sequence[Job], options: SpeakOptions) -> Iterator[Speech]:
        for batch in batches(jobs):
            for job, speech in zip(batch, self._spoken([job.request for job in batch], options), strict=True):
                if speech.is_cut_short and not self._allows_cut_short:
                    speech = self.tried_again(job, options)
                yield speech

    def _spoken(self, requests: Sequence[Request], options: SpeakOptions) -> list[Speech]:
        with _LOCKS.setdefault(self._model, threading.Lock()), torch.no_grad():
            return self._model.speak_requests(requests, draws_of(requests, self._device), options)

    def tried_again(self, job: Job, options: SpeakOptions) -> Speech:
        """Speak a passage that was cut short again, with other noise. Raise UserError if no try reaches its end."""
        for attempt in range(1, _TRIES):
            (speech,) = self._spoken(
                [replace(job.request, take=rng.key_of(job.request.take, "again", attempt))], options
            )
            if not speech.is_cut_short:
                return speech
        raise UserError(
            f"{job.utterance.name} was cut short in {_TRIES} tries: the model reached its limit of length before it "
            f"finished {job.passage.reading.text[:_LETTERS_SHOWN]!r}. Try a higher repetition penalty, a shorter "
            "sentence, or a model that has trained for longer."
        )

    def samples(self, speech: Speech, request: Request) -> Samples:
        waveform = self._coder.waveform_of(speech, request.vocoder_seed)
        if not waveform.isfinite().all():
            raise ExplainedError("The model's output is not finite. Lower the guidance, or use an earlier checkpoint.")
        return waveform.float().cpu().numpy()

    def _language_id(self, language: str) -> int:
        return language_id(tag_or_label(language), self._model.setup.languages)


def batches(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Yield runs of neighbouring passages whose tokens, with those of their prompts, fit in one batch."""
    batch: list[Job] = []
    total = 0
    for job in jobs:
        prompt = job.request.prompt
        size = len(job.request.tokens) + (len(prompt.tokens) if prompt else 0)
        if batch and total + size > _TOKENS_PER_BATCH:
            yield batch
            batch, total = [], 0
        batch.append(job)
        total += size
    if batch:
        yield batch
