"""The clips to evaluate on. A corpus lists them without reading them, and the rank that gets one reads it."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from tts_ds.audio.checks import check_recording
from tts_ds.audio.decode import AudioError, Recording, read_recording
from tts_ds.audio.sound import Sound
from tts_ds.config.schema import DataConfig
from tts_ds.data.corpus import Entry
from tts_ds.data.format import storage
from tts_ds.data.format.sample import Sample, parse_sample
from tts_ds.features import Features
from tts_ds.inference.prompts import MAX_PROMPT_SECONDS

MAX_SECONDS = 120
_MIN_SECONDS = 0.1


@dataclass(frozen=True)
class Case:
    """A text for the model to speak, with the prompt that it is given and the recording that it is compared to."""

    # The audio's path in its corpus.
    source: str
    text: str
    language: str
    # A real reading of the text. A list with prompts need not have one.
    recording: Sound | None
    prompt: Sound | None = None
    prompt_text: str = ""
    speaker: str = ""
    # The stored clip, if it has codes and no audio. What the codes decode to stands in for its recording.
    coded: Sample | None = None
    # How the clip's shards store each of its features, by name, where that is known.
    stored: Mapping[str, Features] = field(default_factory=dict)
    # The run's name for the clip's dataset.
    corpus: str = ""
    # The validation clip that serves as the prompt. It may have only codes.
    prompt_case: "Case | None" = None
    # True for a clip without a prompt among clips that have one. Its voice is not judged.
    has_free_voice: bool = False


class Listed(Protocol):
    """A clip of an evaluation that has been located but not read yet."""

    @property
    def name(self) -> str:
        """Return where the user can find the clip, for error messages."""

    def read(self) -> Case:
        """Read the clip. Raise AudioError if it cannot be used."""


@dataclass(frozen=True)
class ListedEntry:
    """A line of a corpus's list, and the line that gives its prompt if the list has prompts."""

    entry: Entry
    prompt: Entry | None = None

    @property
    def name(self) -> str:
        return f"{self.entry.origin or f'line {self.entry.line}'} ({self.entry.audio[:200]})"

    def read(self) -> Case:
        entry, prompt = self.entry, self.prompt
        if entry.problem:
            raise AudioError(entry.reason, entry.problem)
        if prompt:
            check_has_words(prompt.text)
        voice = _read_entry(prompt, MAX_PROMPT_SECONDS)[1] if prompt else None
        is_unrecorded = prompt is not None and not entry.find_audio()
        source, recording = (entry.audio, None) if is_unrecorded else _read_entry(entry, MAX_SECONDS)
        return Case(source, entry.text, entry.language, recording, voice, prompt.text if prompt else "", entry.speaker)


@dataclass(frozen=True)
class ListedSpan:
    """A clip that is stored as a range of bytes in a tar."""

    tar: str
    offset: int
    size: int
    checksum: int | None = None
    # The language that the index gives, for a clip that does not state its own.
    language: str = ""
    stored: Mapping[str, Features] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"byte {self.offset} of {self.tar}"

    def read(self) -> Case:
        try:
            span = storage.read(self.tar, self.offset, self.size, DataConfig.retry_seconds)
        except storage.MissingError as error:
            raise AudioError("missing_audio", str(error)) from error
        if self.checksum not in (None, zlib.crc32(span)):
            raise AudioError("malformed_clip", "its bytes have changed")
        return replace(case_in(span, self.language), stored=self.stored)


def case_in(span: bytes, language: str = "") -> Case:
    """Parse and check a clip's bytes from a tar. `language` is used if the clip states none."""
    try:
        sample = parse_sample(span)
    except ValueError as error:
        raise AudioError("malformed_clip", str(error)) from error
    if not sample.audio:
        return Case(sample.source, sample.text, sample.language or language, None, speaker=sample.speaker, coded=sample)
    recording = _checked(read_recording(sample.audio, MAX_SECONDS), sample.text)
    return Case(sample.source, sample.text, sample.language or language, recording, speaker=sample.speaker)


def _read_entry(entry: Entry, max_seconds: float) -> tuple[str, Sound]:
    """Read and check an entry's audio, and return its path in the corpus with its sound."""
    if (found := entry.open_audio()) is None:
        raise AudioError("missing_audio", f"there is no {entry.audio[:200]} in {entry.folder}")
    found, recording = found.read(max_seconds)
    return found.source, _checked(recording, entry.text)


def check_has_words(text: str) -> None:
    """Raise AudioError if a clip's text has nothing to say."""
    if not any(map(str.isalnum, text)):
        raise AudioError("empty_text", "it has no words")


def _checked(recording: Recording, text: str) -> Sound:
    check_recording(recording, text, _MIN_SECONDS)
    return Sound(recording.samples, recording.sample_rate)
