"""Wrong texts for testing whether a model uses its text.

Each is about as long as the right one, so length is no clue.
"""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, cycle, groupby, islice
from typing import Any, Self, TypeVar

from tts_ds.batch import Clip
from tts_ds.utils import rng

T = TypeVar("T")
Tokens = tuple[Any, ...]
# A wrong text and its tokens.
Negative = tuple[str, Tokens]
# A wrong text that is too short is filled from the next nearest texts, up to this many in all.
_TEXTS_JOINED = 3


@dataclass(frozen=True)
class Transcript:
    """A clip without its audio, which is small enough to send to every rank."""

    key: int
    text: str
    tokens: Tokens
    # The audio's path in its corpus.
    source: str
    # The run's name for the clip's dataset.
    corpus: str
    language: str

    @classmethod
    def of(cls, clip: Clip) -> Self:
        """Return the clip's text and labels."""
        return cls(clip.key, clip.text, clip.tokens, clip.source, clip.corpus, clip.language)


class WrongTexts:
    """Chooses for each clip another clip's text, to test whether a model uses its text. The clips' order has no effect.

    A clip gets the text of the clip that is nearest in length, from the same dataset and language where there is one.
    `choice` 1 takes the second nearest, and so on.
    """

    def __init__(self, transcripts: Sequence[Transcript], length: Callable[[Transcript], int]) -> None:
        self._transcripts, self._length = transcripts, length
        by_origin = defaultdict(list)
        for transcript in transcripts:
            by_origin[transcript.corpus, transcript.language].append(transcript)
        self._by_origin = {origin: _ByLength(members, length) for origin, members in by_origin.items()}

    @classmethod
    def by_tokens(cls, transcripts: Sequence[Transcript]) -> Self:
        """Return a chooser of wrong texts for clips that measures a text's length in tokens."""
        return cls(transcripts, lambda transcript: len(transcript.tokens))

    def fitted(self, clip: Transcript, choice: int = 0) -> Negative:
        """Return another clip's text for this clip, cut or filled to exactly the length of its own."""
        nearest = self._nearest(clip, choice + _TEXTS_JOINED)
        first = choice % len(nearest)
        texts, tokens = zip(*(nearest[first:] + nearest[:first])[:_TEXTS_JOINED], strict=True)
        return "".join(_fitted(texts, len(clip.text))), _fitted(tokens, len(clip.tokens))

    def whole(self, clip: Transcript, choice: int = 0) -> Negative:
        """Return another clip's text of about the same length as a wrong text for this clip, neither cut nor filled."""
        nearest = self._nearest(clip, choice + 1)
        return nearest[choice % len(nearest)]

    @cached_property
    def _everything(self) -> "_ByLength":
        return _ByLength(self._transcripts, self._length)

    def _nearest(self, clip: Transcript, count: int) -> list[Negative]:
        """Return up to `count` other clips' texts, nearest in length first, or else the clip's own text reversed."""
        others = self._by_origin[clip.corpus, clip.language].nearest(clip, count)
        others = others or self._everything.nearest(clip, count)
        return [(other.text, other.tokens) for other in others] or [(clip.text[::-1], clip.tokens[::-1])]


def negatives(transcripts: Sequence[Transcript], choice: int = 0) -> dict[int, Negative]:
    """Return a wrong text for each clip's key, with exactly as many tokens as the right one. See `WrongTexts`."""
    wrong_texts = WrongTexts.by_tokens(transcripts)
    return {clip.key: wrong_texts.fitted(clip, choice) for clip in transcripts}


def whole_negatives(transcripts: Sequence[Transcript], choice: int = 0) -> dict[int, Negative]:
    """Return for each clip's key the other text that is nearest in number of characters, uncut.

    This suits an aligner that has learned to spell, which fits a cut word worse to any audio.
    """
    wrong_texts = WrongTexts(transcripts, lambda transcript: len(transcript.text))
    return {clip.key: wrong_texts.whole(clip, choice) for clip in transcripts}


class _ByLength:
    """Transcripts grouped by length, so that finding a clip's neighbours need not look at all of them."""

    def __init__(self, transcripts: Iterable[Transcript], length: Callable[[Transcript], int]) -> None:
        self._length = length
        self._groups: dict[int, list[Transcript]] = defaultdict(list)
        for transcript in transcripts:
            self._groups[length(transcript)].append(transcript)
        self._lengths = sorted(self._groups)

    def nearest(self, clip: Transcript, count: int) -> list[Transcript]:
        """Return up to `count` transcripts whose text is not the clip's, nearest in length first."""
        # The tie-breaker mixes both keys, so that clips of one length do not all take the same text.
        salt, words = rng.key_of(clip.key), clip.text or clip.tokens
        found: list[Transcript] = []
        for tied in self._outwards_from(self._length(clip)):
            others = [other for other in tied if (other.text or other.tokens) != words]
            found += heapq.nsmallest(count - len(found), others, key=lambda other: other.key ^ salt)
            if len(found) == count:
                break
        return found

    def _outwards_from(self, length: int) -> Iterator[list[Transcript]]:
        """Yield the transcripts in groups that are equally far from a length, the nearest group first."""

        def distance(other: int) -> int:
            return abs(other - length)

        split = bisect_left(self._lengths, length)
        lengths = heapq.merge(reversed(self._lengths[:split]), self._lengths[split:], key=distance)
        for _, tied in groupby(lengths, key=distance):
            yield [transcript for other in tied for transcript in self._groups[other]]


def _fitted(texts: Sequence[Sequence[T]], length: int) -> tuple[T, ...]:
    """Return the first text at a given length, cut in its middle or filled there from the other texts.

    Its ends stay, because a final full stop can be heard.
    """
    text = texts[0]
    kept = min(length, len(text))
    filling = islice(cycle(chain(*texts[1:], text)), length - kept)
    return (*text[: (kept + 1) // 2], *filling, *text[len(text) - kept // 2 :])
