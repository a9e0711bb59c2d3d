"""The texts' symbols, speakers and languages of one shard's clips as arrays, from which `prepare` builds the index."""

import io
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import regex
from numpy.typing import NDArray

from tts_ds.data.format.sample import Sample
from tts_ds.data.prepare.skipped import Skip
from tts_ds.utils.rng import key_of

_NOT_SPOKEN = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
_TABLE = np.dtype([("line", "<i8"), ("utterance", "<u8"), ("speaker", "<u4"), ("language", "<u4"), ("rate", "<u4")])


class Label(NamedTuple):
    """A clip's line, path, text and labels in its corpus, and the sample rate that bounds its bandwidth."""

    line: int
    source: str
    text: str
    speaker: str
    language: str
    sample_rate: int
    numbers: Mapping[str, float] = {}

    @classmethod
    def of(cls, line: int, sample: Sample, sample_rate: int, numbers: Mapping[str, float]) -> "Label":
        return cls(line, sample.source, sample.text, sample.speaker, sample.language, sample_rate, dict(numbers))


@dataclass(frozen=True)
class Contents:
    """The speakers, languages and other labels of a shard's clips, in the order of its rows, and its skipped clips."""

    # A _TABLE row for each clip. Its `speaker` and `language` are indexes into `names`.
    table: NDArray[np.void]
    names: dict[str, list[str]]
    # The corpus's numeric columns, with NaN where a clip has no value.
    numbers: dict[str, NDArray[np.float32]]
    # How often each character occurs in the texts.
    symbols: Counter[str]
    skips: list[Skip]

    @classmethod
    def of(cls, labels: Sequence[Label], skips: Iterable[Skip]) -> Self:
        speakers: dict[str, int] = {}
        languages: dict[str, int] = {}
        table = [
            (
                label.line,
                # Clips without a transcript are not takes of one sentence.
                utterance_hash(label.speaker, label.text) if label.text else key_of(label.source, label.line),
                speakers.setdefault(label.speaker, len(speakers)),
                languages.setdefault(label.language, len(languages)),
                label.sample_rate,
            )
            for label in labels
        ]
        numbers = {
            name: np.array([label.numbers.get(name, np.nan) for label in labels], np.float32)
            for name in dict.fromkeys(name for label in labels for name in label.numbers)
        }
        names = {"speaker": list(speakers), "language": list(languages)}
        symbols = Counter("".join(label.text for label in labels))
        return cls(np.array(table, _TABLE), names, numbers, symbols, list(skips))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        file = io.BytesIO(content)
        described = json.loads(file.readline())
        table = np.load(file, allow_pickle=False)
        numbers = {name: np.load(file, allow_pickle=False) for name in described["numbers"]}
        skips = [Skip(*skip) for skip in described["skips"]]
        return cls(table, described["names"], numbers, Counter(described["symbols"]), skips)

    def to_bytes(self) -> bytes:
        """Serialise a shard's labels as a line of JSON, and its table and each numeric column in the .npy format."""
        described = {"names": self.names, "numbers": list(self.numbers), "symbols": self.symbols, "skips": self.skips}
        file = io.BytesIO()
        file.write(json.dumps(described).encode() + b"\n")
        for array in (self.table, *self.numbers.values()):
            np.save(file, array)
        return file.getvalue()

    def without(self, rows: Sequence[int], texts: str, skips: Iterable[Skip]) -> Self:
        """Return the shard's labels with these rows removed and recorded as skipped.

        `texts` is those rows' texts, joined.
        """
        numbers = {name: np.delete(values, rows) for name, values in self.numbers.items()}
        symbols = self.symbols - Counter(texts)
        return type(self)(np.delete(self.table, rows), self.names, numbers, symbols, [*self.skips, *skips])

    def totals_by(self, column: str, weights: NDArray[Any] | None = None) -> dict[str, int]:
        """Return the count or the summed weights of the clips of each `speaker` or `language`, as they first occur."""
        indexes, first_rows = np.unique(self.table[column], return_index=True)
        totals = np.bincount(self.table[column], weights).tolist()
        return {self.names[column][index]: int(totals[index]) for index in indexes[np.argsort(first_rows)].tolist()}

    def is_spoken_by(self, speakers: frozenset[str]) -> NDArray[np.bool_]:
        """Return for each clip whether its speaker is one of these."""
        return np.array([name in speakers for name in self.names["speaker"]], bool)[self.table["speaker"]]


def utterance_hash(speaker: str, text: str) -> int:
    """Return a hash of a clip's speaker and words. Case, punctuation, spaces and Unicode forms do not count."""
    words = _NOT_SPOKEN.sub("", unicodedata.normalize("NFKC", text).casefold())
    return key_of(speaker, words or text)
