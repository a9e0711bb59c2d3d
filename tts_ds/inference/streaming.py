"""Speaks texts piece by piece, so that the first audio comes early. Several texts can share each step."""

from collections.abc import Iterator, Sequence

import numpy as np

from tts_ds.audio.joining import faded, speech_spans
from tts_ds.audio.samples import Samples
from tts_ds.contract import SpeakOptions, Speech
from tts_ds.errors import UserError
from tts_ds.inference.rendering import Job, Renderer, Utterance
from tts_ds.inference.words import Word, timed_words
from tts_ds.utils import rng

# A passage that is shorter than this lends its voice only until a longer one has been spoken.
_SHORTEST_PROMPT_SECONDS = 1.0
# Unfinished speech is decoded with this much of its past, and its end is held back until more has come.
_CONTEXT_SECONDS, _HELD_BACK_SECONDS, _CROSSFADE_SECONDS = 2.0, 0.16, 0.02


class Piece(np.ndarray):
    """The next float32 samples of a stream, with the words that are said in them if the model knows their times."""

    # Their times count from the start of the stream.
    words: Sequence[Word] = ()


class Stream:
    """A text on its way to being spoken: which passage is next, in which voice, and how much has been given out."""

    def __init__(self, renderer: Renderer, utterance: Utterance, options: SpeakOptions) -> None:
        self._renderer, self._utterance, self._rate = renderer, utterance, renderer.sample_rate
        self.options = options
        # The passage to speak next, or None once all have been.
        self.job: Job | None = renderer.job(utterance, utterance.script.passages[0], utterance.prompt, utterance.take)
        self._index, self._prompt, self._samples_given = 0, utterance.prompt, 0
        # What has been given out of an unfinished passage, and the samples that were decoded after that.
        self._given: list[Samples] = []
        self._tail = np.zeros(0, np.float32)

    def take(self, speech: Speech) -> Piece | None:
        """Take the present passage's speech, whole or as far as it has been made, and return what is new of it."""
        job, pauses = self.job, self._utterance.script.pauses
        assert job
        before, after = pauses[self._index], pauses[self._index + 1]
        is_first, is_last = self._index == 0, self._index == len(pauses) - 2
        is_begun, start = bool(self._given), 0
        if not speech.is_whole and (before.is_timed or after.is_timed or speech.remaining_speed != 1):
            return None
        if speech.is_cut_short and is_begun:
            raise UserError(
                f"{job.utterance.name} was cut short: the model reached its limit of length. Try another seed."
            )
        if speech.is_cut_short:
            speech = self._renderer.tried_again(job, self.options)
        if is_begun or not speech.is_whole:
            if not len(samples := self._continued(speech)) and not speech.is_whole:
                return None
            whole = np.concatenate(self._given)
        else:
            samples = whole = self._renderer.samples(speech, job.request)
            ((first_loud, last_loud),) = speech_spans([whole], self._rate)
            start = first_loud if before.is_timed else 0
            samples = whole[start : last_loud if after.is_timed else len(whole)]

        has_seam_before = not is_begun and bool(not is_first or before.seconds)
        has_seam_after = speech.is_whole and bool(not is_last or after.seconds)
        lead = 0 if is_begun else round(before.seconds * self._rate)
        trail = round(after.seconds * self._rate) if speech.is_whole and is_last else 0
        gain = self._utterance.prompt.gain if self._utterance.prompt else 1
        samples = faded(samples, self._rate, has_seam_before, has_seam_after) / np.float32(gain)
        piece = np.pad(samples, (lead, trail)).view(Piece)
        if speech.token_times is not None:
            times = (speech.token_times - start / self._rate).clamp(0, len(samples) / self._rate)
            times += (self._samples_given + lead) / self._rate
            piece.words = timed_words(self._renderer.tokenizer, job.passage, job.utterance.language, times.tolist())
        self._samples_given += len(piece)
        if speech.is_whole:
            self._go_on(job, speech, whole)
        return piece

    def _continued(self, speech: Speech) -> Samples:
        """Decode the end of a passage's frames, and return the samples that follow those already given out."""
        assert speech.target is not None and self.job
        per_frame, given = self._rate / self._renderer.frame_rate, sum(map(len, self._given))
        first = max(0, int((given - _CONTEXT_SECONDS * self._rate) / per_frame))
        held_back = 0 if speech.is_whole else round(_HELD_BACK_SECONDS * self._rate)
        if len(speech.target) * per_frame - held_back <= given:
            return self._tail[:0]
        decoded = self._renderer.samples(Speech(target=speech.target[first:]), self.job.request)
        fresh = decoded[given - round(first * per_frame) :].copy()
        overlap = min(len(self._tail), len(fresh))
        shares = np.linspace(0, 1, overlap, endpoint=False, dtype=np.float32)
        fresh[:overlap] = shares * fresh[:overlap] + (1 - shares) * self._tail[:overlap]
        end = max(0, len(fresh) - held_back)
        self._tail = fresh[end : end + round(_CROSSFADE_SECONDS * self._rate)]
        self._given.append(fresh[:end])
        return fresh[:end]

    def _go_on(self, job: Job, speech: Speech, samples: Samples) -> None:
        """Move to the passage after this one, which lends its voice if none has been chosen yet."""
        utterance, renderer = self._utterance, self._renderer
        self._index, self._given, self._tail = self._index + 1, [], self._tail[:0]
        if self._index == len(utterance.script.passages):
            self.job = None
            return
        lent = len(self._prompt.waveform) if self._prompt else 0
        if not utterance.prompt and lent < min(len(samples), _SHORTEST_PROMPT_SECONDS * self._rate):
            self._prompt, self.options = renderer.voice_of(job, speech, samples, self.options)
        take = rng.key_of(utterance.take, "passage", self._index - 1)
        self.job = renderer.job(utterance, utterance.script.passages[self._index], self._prompt, take)


def advance(renderer: Renderer, streams: Sequence[Stream]) -> Iterator[list[tuple[Stream, Speech]]]:
    """Speak the next passage of each stream as one batch, and yield the speech so far for each to `take`.

    The streams must have the same options.
    """
    jobs = [stream.job for stream in streams if stream.job]
    for speeches in renderer.gradually([job.request for job in jobs], streams[0].options):
        found = zip(streams, jobs, speeches, strict=True)
        yield [(stream, speech) for stream, job, speech in found if stream.job is job]


def pieces(renderer: Renderer, stream: Stream) -> Iterator[Piece]:
    """Yield all the pieces of one stream."""
    while stream.job:
        for step in advance(renderer, [stream]):
            for _, speech in step:
                if (piece := stream.take(speech)) is not None:
                    yield piece
