"""Turns sampled clips into decoded ones, with their audio, tokens and features."""

import dataclasses
import hashlib
import math
from collections.abc import Set

import numpy as np
from numpy.typing import NDArray

from tts_ds.audio.decode import AudioError, decode
from tts_ds.clip import AUDIO_INPUTS, DEFAULT_INPUTS, FEATURES, Clip
from tts_ds.data.format.features import frames_of
from tts_ds.data.format.sample import parse_sample
from tts_ds.data.loading.features import FeatureChoice
from tts_ds.data.loading.fetch import Damage, Span, SpanReader, damage_of
from tts_ds.data.sampling.references import References
from tts_ds.data.sampling.sampler import SampledClips
from tts_ds.errors import UserError
from tts_ds.text.languages import tag_or_label
from tts_ds.text.phonetics.voices import UnreadableTextError
from tts_ds.text.tokenizer import Tokenizer

# The largest corpus that is kept decoded: 512 MB, or over two hours at 16 kHz.
_MOST_KEPT_SAMPLES = 1 << 27


class ClipReader:
    """A reader that fetches sampled clips and decodes only the inputs that a model asks for."""

    def __init__(
        self,
        spans: SpanReader,
        tokenizer: Tokenizer,
        sample_rate: int,
        inputs: Set[str] = DEFAULT_INPUTS,
        features: FeatureChoice | None = None,
    ) -> None:
        self.spans, self.inputs, self.features = spans, inputs, features or FeatureChoice()
        self._tokenizer, self._sample_rate = tokenizer, sample_rate
        self._references = References(spans.sources)
        self._kept: dict[bytes, NDArray[np.float32]] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return ClipReader, (self.spans, self._tokenizer, self._sample_rate, self.inputs, self.features)

    def including(self, inputs: Set[str]) -> "ClipReader":
        """Return a reader of the same clips that also decodes these inputs."""
        return ClipReader(self.spans, self._tokenizer, self._sample_rate, self.inputs | inputs, self.features)

    def keep_small_corpus(self) -> None:
        """Keep decoded audio in memory from now on, if the whole corpus is small.

        Beside a small model on a CPU, decoding Opus anew in each epoch takes a quarter of the time.
        """
        seconds = sum(source.index.summary.seconds for source in self.spans.sources)
        self._kept = {} if seconds * self._sample_rate <= _MOST_KEPT_SAMPLES else None

    def read(self, sampled: SampledClips) -> list[Clip | Damage]:
        """Return each sampled clip decoded, or its `Damage`, in order. Raise OutageError if storage stays away."""
        clips: list[Clip | Damage] = []
        described = zip(sampled.sources.tolist(), sampled.rows.tolist(), sampled.keys.tolist(), strict=True)
        for span, (number, row, key) in zip(self.spans.read(sampled), described, strict=True):
            source = self.spans.sources[number]
            try:
                labels = source.name, source.speaker(row), key, source.language(row)
                clips.append(span if isinstance(span, Damage) else self.decode(span, *labels, source.quality(row)))
            except (ValueError, AudioError, UnreadableTextError) as error:
                clips.append(damage_of(source.index, row, getattr(error, "detail", str(error))))
        return clips

    def read_with_references(self, sampled: SampledClips) -> list[Clip | Damage]:
        """Read clips, and give each the audio of another clip of its speaker as its reference.

        A reference that is damaged, or says the same words, is left off. Its damage is counted when it is itself
        sampled.
        """
        clips = self.read(sampled)
        rows = self._references.rows_for(sampled)
        positions = np.flatnonzero(rows >= 0)
        others = self.read(dataclasses.replace(sampled[positions], rows=rows[positions]))
        for position, other in zip(positions.tolist(), others, strict=True):
            if isinstance(clip := clips[position], Clip) and isinstance(other, Clip) and _words(other) != _words(clip):
                can_precede = other.tokens and other.language == clip.language
                tokens = other.tokens + self._tokenizer.separator(other.text) if can_precede else ()
                clips[position] = dataclasses.replace(clip, reference=other.waveform, reference_tokens=tokens)
        return clips

    def read_whole(self, sampled: SampledClips) -> list[Clip]:
        """Read clips, and raise UserError if any of them is damaged."""
        found = self.read(sampled)
        for outcome in found:
            if isinstance(outcome, Damage):
                raise UserError(f"Stopped, because {outcome}. Restore that shard, and start again.")
        return [clip for clip in found if isinstance(clip, Clip)]

    def check(self, span: Span, corpus: str, language: str) -> None:
        """Raise UnreadableTextError or ValueError if a clip's text or features are unusable, without decoding audio."""
        for name, kind in self.features.kinds.items():
            frames_of(parse_sample(span), name, kind, self.features.stored[corpus][name])
        if self._tokenizer.voice and "tokens" in self.inputs:
            sample = parse_sample(span)
            self._tokenizer.spelled(sample.text, sample.language or language)

    def decode(
        self, span: Span, corpus: str, speaker: int, key: int, language: str = "", quality: float = math.nan
    ) -> Clip:
        """Decode one clip's stored bytes.

        `language` is the index's, and counts if the clip states none, as in tars that `prepare --language` indexed.
        """
        sample = parse_sample(span)
        language = sample.language or language
        is_heard = self.inputs & AUDIO_INPUTS
        stored = self.features.stored.get(corpus, {})
        names = [name.removeprefix(FEATURES) for name in self.inputs if name.startswith(FEATURES)]
        arrays = {name: frames_of(sample, name, self.features.kinds.get(name), stored.get(name)) for name in names}
        seconds = [len(arrays[name]) / kind.frame_rate for name, kind in self.features.kinds.items()]
        if is_heard and not sample.audio:
            raise ValueError("the clip has no audio member")
        return Clip(
            waveform=self._waveform(sample.audio) if is_heard else np.zeros(0, np.float32),
            text=sample.text,
            tokens=self._tokenizer.encode(sample.text, language) if "tokens" in self.inputs else (),
            source=sample.source,
            corpus=corpus,
            speaker=speaker,
            language=tag_or_label(language),
            key=key,
            features=arrays,
            quality=quality,
            undecoded_samples=0 if is_heard else round(max(seconds, default=0) * self._sample_rate),
        )

    def _waveform(self, audio: bytes) -> NDArray[np.float32]:
        if self._kept is None:
            return decode(audio, self._sample_rate)
        if (key := hashlib.sha256(audio).digest()) not in self._kept:
            self._kept[key] = decode(audio, self._sample_rate)
        return self._kept[key].copy()


def _words(clip: Clip) -> str:
    return "".join(filter(str.isalnum, clip.text.casefold()))
