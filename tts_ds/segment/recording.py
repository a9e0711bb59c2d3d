"""Turning one recording into its clips and the list of what was dropped."""

import math
import re
import time
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from itertools import islice
from pathlib import Path

import torch

from tts_ds.audio.containers import checksum
from tts_ds.audio.decode import AudioError, opened
from tts_ds.audio.stream import MISTIMED, read_blocks, stated_seconds
from tts_ds.distributed.env import is_local_main
from tts_ds.errors import UserError
from tts_ds.pretrained.speaker import Resemblyzer
from tts_ds.segment.cutting import SHORTEST_SECONDS, Cut, Cutter
from tts_ds.segment.inputs import Input, RecordingError
from tts_ds.segment.naming import STAMP_COLUMN
from tts_ds.segment.options import Options
from tts_ds.segment.pauses import RATE, Samples, VoiceDetector, Window
from tts_ds.segment.phrases import plain_phrases
from tts_ds.segment.result import Line, Result
from tts_ds.segment.texts.aligner import DEFAULT_ALIGNERS, CtcAligner
from tts_ds.segment.texts.document import read_document
from tts_ds.segment.texts.reading import Follower
from tts_ds.segment.texts.transcript import Transcript
from tts_ds.segment.transcriber import Heard, Transcriber, longest_seconds
from tts_ds.segment.turns import TurnFinder
from tts_ds.text.comparison.words import likely_language
from tts_ds.utils.console import clock, log, printable

# An aligner can read a text if it knows this share of the letters.
_LEAST_READABLE = 0.9
# A text is another recording's if less than this much of the speech is in it, and less than that of it in the speech.
_LEAST_OF_SPEECH, _LEAST_OF_TEXT = 0.25, 0.5
_LETTERS_SAMPLED = 20_000
_SECONDS_BETWEEN_REPORTS = 60
# The result so far is saved each time that this much more of a recording has been cut.
SECONDS_BETWEEN_SAVES = 120
_CLIPS_A_BATCH = {"cuda": 16, "cpu": 4}

# A cut, its text, and the file or model that the text comes from.
_Transcribed = tuple[Cut, Heard, str]


class Segmenter:
    """Cuts recordings into clips. It loads each aligner and Whisper when a recording first needs it."""

    def __init__(self, options: Options, language: str, device: torch.device) -> None:
        self._options, self._language, self._device = options, language, device
        self.detector = VoiceDetector()
        self.speaker_model = Resemblyzer("`segment`")
        self.speaker_model.to(device)
        self._aligner_named = lru_cache(2)(self._load_aligner)
        # The chapters of a book share one transcript.
        self._transcript_of = lru_cache(1)(self._load_transcript)

    @cached_property
    def transcriber(self) -> Transcriber:
        return Transcriber(self._options.asr, self._language, self._device, self._aligner_for)

    def segment(
        self, recording: Input, result: Result | None = None, save: Callable[[Result], None] | None = None
    ) -> Result:
        """Cut a recording into clips. A fault of the recording becomes a line of what was dropped, and is not raised.

        `save` is given the result so far every few minutes of audio. With such a `result`, the work goes on from there.
        """
        try:
            return self._segment(recording, result or Result(), save)
        except RecordingError as error:
            reason, detail = error.reason, str(error)
        except AudioError as error:
            reason, detail = error.reason, error.detail
        except (ValueError, RuntimeError, IndexError, MemoryError) as error:
            reason, detail = "failed", f"{type(error).__name__}: {error}"[:500]
        return Result(dropped=[{"recording": str(recording.path), "reason": reason, "detail": detail}])

    def _segment(self, recording: Input, result: Result, save: Callable[[Result], None] | None) -> Result:
        if re.search("[\ud800-\udfff]", str(recording.path)):
            raise RecordingError("unreadable_name", "its path is not UTF-8, so no list can name it. Rename it")
        text = recording.text(self._language)
        with opened(recording.path):
            stamp = checksum(recording.path)
        damage: list[Line] = []
        started_at = saved_at = result.position
        windows = TurnFinder(self.speaker_model).marked(self.detector.windows(_blocks(recording, damage), started_at))
        if text:
            cuts = self._by_text(windows, result, *text)
        elif self._options.untranscribed:
            cuts = self._without_text(windows)
        else:
            cuts = self._by_whisper(windows, result)
        for cut, heard, origin in cuts:
            line: Line = {"recording": str(recording.path), "start": cut.times[0], "end": cut.times[1]}
            if fault := cut.fault or heard.fault:
                spoken = " ".join(phrase.heard for phrase in cut.phrases).strip()
                result.dropped.append(line | {"text": heard.text, "reason": fault, "heard": spoken})
            else:
                line |= {"text": heard.text, "language": heard.language, "speaker": _add_voice(result, cut, started_at)}
                line |= {"text_from": origin, "model_labelled": not text and bool(heard.text)}
                if text:
                    line["fit"] = round(min(phrase.fit for phrase in cut.phrases), 3)
                result.clips.append(line | {STAMP_COLUMN: stamp})
            if save and saved_at + SECONDS_BETWEEN_SAVES <= cut.latest < math.inf:
                result.position = saved_at = cut.latest
                save(result)
        # A click, or the first note of some music, can pass for a moment of speech.
        dropped_seconds = sum(line["end"] - line["start"] for line in result.dropped)
        if not result.clips and not damage and dropped_seconds < SHORTEST_SECONDS:
            raise RecordingError("no_speech", "no speech was found in it")
        result.dropped += damage
        return result

    def _by_text(self, windows: Iterator[Window], result: Result, path: Path, language: str) -> Iterator[_Transcribed]:
        """Yield the clips cut from a recording, with words from the text at `path`, and count them in `result`."""
        transcript, aligner, language = self._transcript_of(path, language)
        follower = Follower(transcript, aligner, language)
        follower.next_word = result.next_word
        for cut in Cutter(transcript).cuts(follower.phrases(windows)):
            said = {span for phrase in cut.phrases for span in phrase.said}
            worded = [phrase.words for phrase in cut.phrases if phrase.words]
            if worded:
                result.next_word = worded[-1].stop
            fault = cut.phrases[0].fault
            if fault != "several_speakers":
                result.speech_seconds += cut.seconds
            if fault:
                text = " ".join(transcript.written(words, said) for words in worded).strip()
            else:
                text = transcript.written(cut.words, said)
            # A sentence with a wrong word is dropped, but still shows that the text is this recording's.
            if fault in ("", "words_differ"):
                result.matched_seconds += cut.seconds
                result.matched_words += sum(map(len, worded))
            yield cut, Heard(text, language), path.name
        if result.speech_seconds < SHORTEST_SECONDS:
            return
        share = result.matched_seconds / result.speech_seconds
        if share < _LEAST_OF_SPEECH and result.matched_words < _LEAST_OF_TEXT * len(transcript):
            raise RecordingError(
                "text_mismatch",
                f"only {share:.0%} of its speech is in {path.name}. Check that this is its text, "
                f"and that it is in {language} (--language)",
            )

    def _without_text(self, windows: Iterator[Window]) -> Iterator[_Transcribed]:
        """Yield the clips cut from a recording at its pauses, with no words."""
        for cut in Cutter(None, longest_seconds(self._language)).cuts(plain_phrases(windows)):
            yield cut, Heard("", self._language), ""

    def _by_whisper(self, windows: Iterator[Window], result: Result) -> Iterator[_Transcribed]:
        """Yield the clips cut from a recording that has no text, with Whisper's text for those that are not dropped."""
        cuts = Cutter(None, longest_seconds(self._language)).cuts(plain_phrases(windows))
        while batch := list(islice(cuts, _CLIPS_A_BATCH[self._device.type])):
            usable = [cut.samples() for cut in batch if not cut.fault]
            heard = self.transcriber.transcribe(usable, result.votes) if usable else []
            for cut in batch:
                yield cut, Heard("", "") if cut.fault else heard.pop(0), self._options.asr

    def _load_transcript(self, path: Path, language: str) -> tuple[Transcript, CtcAligner, str]:
        """Return the transcript in a file, an aligner that can read it, and its language."""
        tags = self._options.declared_tags()
        document = read_document(path, self._options.encoding, tags)
        sample = document.sample(2 * _LETTERS_SAMPLED)
        if not (language := language or likely_language([sample])):
            raise RecordingError("unknown_language", f"{path.name} does not show its language. Give --language")
        name = self._options.aligner or DEFAULT_ALIGNERS.get(language.partition("-")[0])
        fix = f"Give --aligner, a CTC model that reads {language}"
        if not name:
            raise RecordingError("unreadable_language", f"no aligner is known for its language. {fix}")
        if isinstance(aligner := self._aligner_named(name), UserError):
            raise RecordingError(
                "unreadable_language", f"the aligner for {language} cannot be loaded: {aligner}".rstrip(".")
            )
        if (share := aligner.readable_share(sample)) < _LEAST_READABLE:
            raise RecordingError(
                "unreadable_language", f"{name} knows {share:.0%} of the letters of {path.name}. {fix}"
            )
        return Transcript(document, partial(aligner.spell, language=language), tags), aligner, language

    def _aligner_for(self, text: str, language: str) -> CtcAligner | None:
        """Return an aligner that can check Whisper's text, or None if there is none."""
        name = self._options.aligner or DEFAULT_ALIGNERS.get(language.partition("-")[0])
        if not name or isinstance(aligner := self._aligner_named(name), UserError):
            return None
        return aligner if aligner.readable_share(text) >= _LEAST_READABLE else None

    def _load_aligner(self, name: str) -> CtcAligner | UserError:
        """Load a CTC aligner. The error of a default one is returned, not raised, as it spoils only one language."""
        try:
            return CtcAligner(name, self._device)
        except UserError as error:
            if self._options.aligner:
                raise
            return error


def _blocks(recording: Input, damage: list[Line]) -> Iterator[Samples]:
    """Yield a recording's audio up to any damage, which is listed in `damage`. Progress is logged now and then."""
    started = reported = time.monotonic()
    done = 0.0
    try:
        for block in read_blocks(recording.path, RATE):
            yield block
            done += len(block) / RATE
            if (now := time.monotonic()) - reported > _SECONDS_BETWEEN_REPORTS and is_local_main():
                total, reported = max(done, stated_seconds(recording.path) or 0), now
                left = clock((now - started) / done * (total - done))
                log.info(printable(f"{recording.name}: at {clock(done)} of {clock(total)}, {left} left", None))
    except AudioError as error:
        if error.reason == MISTIMED:
            raise
        detail = f"it was read up to {done:.1f} s: {error.detail}" if done else error.detail
        damage.append({"recording": str(recording.path), "reason": error.reason, "detail": detail})


def _add_voice(result: Result, cut: Cut, started_at: float) -> str:
    """Add a clip's speech to the embedding of its voice in the recording's result, and return that voice's key.

    Voices are numbered afresh when a recording is continued, so the key holds the second at which this attempt started.
    """
    longest = max(cut.phrases, key=lambda phrase: phrase.end - phrase.start)
    name = longest.speaker.casefold()
    key = f"{started_at:.0f}/{longest.voice_number}/{name}"
    if name:
        result.names[key] = name
    for phrase in cut.phrases:
        assert phrase.voice is not None
        result.voices[key] = result.voices[key] + phrase.voice if key in result.voices else phrase.voice
    return key
