"""One recording to its clips, and to what was dropped."""

import math
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from tts_ds.audio.decode import AudioError
from tts_ds.audio.stream import read_blocks, stated_seconds
from tts_ds.distributed.env import is_local_main
from tts_ds.errors import UserError
from tts_ds.pretrained.speaker import RESEMBLYZER, load_speaker_model
from tts_ds.runs.redact import opaque
from tts_ds.segment.cutting import SHORTEST_SECONDS, Cut, Cutter
from tts_ds.segment.inputs import Input, RecordingError
from tts_ds.segment.options import Options
from tts_ds.segment.pauses import RATE, Samples, VoiceDetector, Window
from tts_ds.segment.phrases import plain_phrases
from tts_ds.segment.texts.aligner import DEFAULT_ALIGNERS, CtcAligner
from tts_ds.segment.texts.document import read_document
from tts_ds.segment.texts.reading import Follower
from tts_ds.segment.texts.transcript import Transcript
from tts_ds.segment.transcriber import Heard, Transcriber, longest_seconds
from tts_ds.segment.voices import Speakers
from tts_ds.text.comparison.words import likely_language
from tts_ds.utils.console import clock, log, printable

_LEAST_READABLE = 0.9
# A text is another recording's if less than this much of the speech is in it, and less than that of it in the speech.
_LEAST_OF_SPEECH, _LEAST_OF_TEXT = 0.25, 0.5
_LETTERS_SAMPLED = 20_000
_SECONDS_BETWEEN_REPORTS = 60
_CLIPS_A_BATCH = {"cuda": 16, "cpu": 4}

Line = dict[str, Any]


@dataclass
class Result:
    """Lines of segments.jsonl and of dropped.jsonl."""

    clips: list[Line] = field(default_factory=list)
    dropped: list[Line] = field(default_factory=list)


class Segmenter:
    """Each model is loaded when a recording first needs it."""

    def __init__(self, options: Options, language: str, device: torch.device) -> None:
        self._options, self._language, self._device = options, language, device
        self.detector = VoiceDetector()
        self.speaker_model = load_speaker_model(RESEMBLYZER, "`segment`")
        self.speaker_model.to(device)
        self._aligner_named = lru_cache(2)(self._load_aligner)
        # The chapters of a book share it.
        self._transcript_of = lru_cache(1)(self._load_transcript)

    @cached_property
    def transcriber(self) -> Transcriber:
        return Transcriber(self._options.asr, self._language, self._device)

    def segment(self, source: Input) -> Result:
        """Only a model that the user named, and that cannot be had, raises."""
        result, named = Result(), {"recording": str(source.path)}
        try:
            if re.search("[\ud800-\udfff]", str(source.path)):
                raise RecordingError("unreadable_name", "its path is not UTF-8, so no list can name it. Rename it")
            text = source.text(self._language)
            windows = self.detector.windows(self._blocks(source, result))
            self._record(source, self._by_text(windows, *text) if text else self._by_whisper(windows), result)
            # A click, or the first note of some music, can pass for a moment of speech.
            speech = sum(line.get("end", math.inf) - line.get("start", 0) for line in result.dropped)
            if not result.clips and speech < SHORTEST_SECONDS:
                raise RecordingError("no_speech", "no speech was found in it")
            return result
        except RecordingError as error:
            return Result(dropped=[named | {"reason": error.reason, "detail": str(error)}])
        except (ValueError, RuntimeError, IndexError, MemoryError) as error:
            return Result(dropped=[named | {"reason": "failed", "detail": f"{type(error).__name__}: {error}"[:500]}])

    @staticmethod
    def _blocks(source: Input, result: Result) -> Iterator[Samples]:
        """What comes before any damage is kept."""
        started = reported = time.monotonic()
        done = 0.0
        try:
            for block in read_blocks(source.path, RATE):
                yield block
                done += len(block) / RATE
                if (now := time.monotonic()) - reported > _SECONDS_BETWEEN_REPORTS and is_local_main():
                    total, reported = max(done, stated_seconds(source.path) or 0), now
                    left = clock((now - started) / done * (total - done))
                    log.info(printable(f"{source.name}: at {clock(done)} of {clock(total)}, {left} left", None))
        except AudioError as error:
            result.dropped.append({"recording": str(source.path), "reason": error.reason, "detail": error.detail})

    def _record(self, source: Input, found: Iterator[tuple[Cut, Heard, str]], result: Result) -> None:
        speakers = Speakers()
        for cut, heard, origin in found:
            line: Line = {"recording": str(source.path), "start": cut.times[0], "end": cut.times[1], "text": heard.text}
            if fault := cut.fault or heard.fault:
                spoken = " ".join(phrase.heard for phrase in cut.phrases).strip()
                result.dropped.append(line | {"reason": fault, "heard": spoken})
            else:
                assert cut.voice
                # A speaker's name ends up in bundles and model cards, where a recording's must not.
                speaker = f"{opaque(source.name)}#{speakers.number(cut.voice)}"
                marks = {"text_from": origin, "model_labelled": not source.texts}
                result.clips.append(line | {"language": heard.language, "speaker": speaker, **marks})

    def _by_text(self, windows: Iterator[Window], path: Path, language: str) -> Iterator[tuple[Cut, Heard, str]]:
        transcript, aligner, language = self._transcript_of(path, language)
        speech, found, words = 0.0, 0.0, 0
        for cut in Cutter(self.speaker_model, transcript).cuts(
            Follower(transcript, aligner, language).phrases(windows)
        ):
            is_found = not cut.phrases[0].fault
            speech, found, words = (
                speech + cut.seconds,
                found + cut.seconds * is_found,
                words + len(cut.words) * is_found,
            )
            said = {span for phrase in cut.phrases for span in phrase.said}
            text = " ".join(transcript.written(each.words, said) for each in cut.phrases if each.words)
            yield cut, Heard(transcript.written(cut.words, said) if is_found else text.strip(), language), path.name
        if (
            speech >= SHORTEST_SECONDS
            and found < _LEAST_OF_SPEECH * speech
            and words < _LEAST_OF_TEXT * len(transcript)
        ):
            raise RecordingError(
                "text_mismatch",
                f"only {found / speech:.0%} of its speech is in {path.name}. Check that this is its text, "
                f"and that it is in {language} (--language)",
            )

    def _by_whisper(self, windows: Iterator[Window]) -> Iterator[tuple[Cut, Heard, str]]:
        cutter, votes = Cutter(self.speaker_model, None, longest_seconds(self._language)), Counter[str]()
        cuts = cutter.cuts(plain_phrases(windows))
        while batch := list(islice(cuts, _CLIPS_A_BATCH[self._device.type])):
            usable = [cut.samples() for cut in batch if not cut.fault]
            heard = iter(self.transcriber.transcribe(usable, votes) if usable else ())
            yield from ((cut, Heard("", "") if cut.fault else next(heard), self._options.asr) for cut in batch)

    def _load_transcript(self, path: Path, language: str) -> tuple[Transcript, CtcAligner, str]:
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
                "unreadable_language", f"the aligner for {language} is not to be had: {aligner}".rstrip(".")
            )
        if (share := aligner.readable_share(sample)) < _LEAST_READABLE:
            raise RecordingError(
                "unreadable_language", f"{name} knows {share:.0%} of the letters of {path.name}. {fix}"
            )
        return Transcript(document, partial(aligner.spell, language=language), tags), aligner, language

    def _load_aligner(self, name: str) -> CtcAligner | UserError:
        try:
            return CtcAligner(name, self._device)
        except UserError as error:
            if self._options.aligner:
                raise
            return error
