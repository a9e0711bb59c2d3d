"""Wrong texts for clips, each as long as the right one or nearly so, so that length gives nothing away."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice
from typing import Any, Self, TypeVar

from tts_ds.batch import Clip
from tts_ds.utils import rng

T = TypeVar("T")
Tokens = tuple[Any, ...]
# A text and its tokens.
Negative = tuple[str, Tokens]


@dataclass(frozen=True)
class Transcript:
    """A clip without its audio, which is small enough to send to every rank."""

    key: int
    text: str
    tokens: Tokens
    source: str
    corpus: str
    language: str

    @classmethod
    def of(cls, clip: Clip) -> Self:
        return cls(clip.key, clip.text, clip.tokens, clip.source, clip.corpus, clip.language)


def negatives(transcripts: Sequence[Transcript], choice: int = 0) -> dict[int, Negative]:
    """A wrong text for each clip's key: that of the clip of its own source and language which is nearest in length.

    `choice` 1 takes the second nearest, and so on. The order of `transcripts` does not matter.
    """
    chosen = {}
    for own, pairs in _nearest_first(transcripts, lambda each: len(each.tokens)):
        first = choice % len(pairs)
        texts, tokens = zip(*(pairs[first:] + pairs[:first])[:3], strict=True)
        chosen[own.key] = "".join(_fitted(texts, len(own.text))), _fitted(tokens, len(own.tokens))
    return chosen


def whole_negatives(transcripts: Sequence[Transcript], choice: int = 0) -> dict[int, Negative]:
    """The nearest in characters, as it is. What has learned to spell fits a cut word worse to any audio."""
    return {
        own.key: pairs[choice % len(pairs)] for own, pairs in _nearest_first(transcripts, lambda each: len(each.text))
    }


def _nearest_first(
    transcripts: Sequence[Transcript], length: Callable[[Transcript], int]
) -> Iterator[tuple[Transcript, list[Negative]]]:
    kinds = defaultdict(list)
    for transcript in transcripts:
        kinds[transcript.corpus, transcript.language].append(transcript)
    for own in transcripts:
        others = _others(own, kinds[own.corpus, own.language], length) or _others(own, transcripts, length)
        yield own, [(other.text, other.tokens) for other in others] or [(own.text[::-1], own.tokens[::-1])]


def _others(own: Transcript, candidates: Sequence[Transcript], length: Callable[[Transcript], int]) -> list[Transcript]:
    # The tie-breaker mixes both keys, so that clips of one length do not all take the same text.
    salt = rng.key_of(own.key)
    return sorted(
        (other for other in candidates if (other.text or other.tokens) != (own.text or own.tokens)),
        key=lambda other: (abs(length(other) - length(own)), other.key ^ salt),
    )


def _fitted(texts: Sequence[Sequence[T]], length: int) -> tuple[T, ...]:
    """The first text, cut or filled from the others in its middle. Its ends stay, as final stops are audible."""
    text = texts[0]
    kept = min(length, len(text))
    filling = islice(cycle(chain(*texts[1:3], text)), length - kept)
    return (*text[: (kept + 1) // 2], *filling, *text[len(text) - kept // 2 :])
