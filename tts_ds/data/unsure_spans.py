"""Counting the clips of a corpus that have a number which stays as written in training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tts_ds.config.schema import DataConfig
from tts_ds.data.loading.fetch import Indexes, SpanReader
from tts_ds.data.sampling.sources import Source, symbols_of
from tts_ds.data.vocabulary import texts_by_language
from tts_ds.text import spoken
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.languages import tag_or_label


@dataclass
class UnsureClips:
    """The count, for one language, of the clips whose text has a number that cannot be read with certainty."""

    # How many clips' texts were read. Of a large corpus, they are a sample.
    read: int = 0
    unsure: int = 0
    # The first piece of text that stayed as written.
    example: str = ""


def count_unsure(
    sources: Sequence[Source], data: DataConfig, front_end: FrontEnd, indexes: Indexes | None = None
) -> dict[str, UnsureClips]:
    """Return, for each language that has any, the count of clips with a number that stays as written."""
    if front_end.normalizer == spoken.NONE or not any(map(str.isnumeric, symbols_of(sources))):
        return {}
    counts: dict[str, UnsureClips] = {}
    for _, language, texts in texts_by_language(SpanReader(sources, data, indexes)):
        count = counts.setdefault(tag_or_label(language) or front_end.language, UnsureClips())
        count.read += len(texts)
        for text in texts:
            spans = front_end.reading(text, language).spans
            if left := [span.written for span in spans if span.verdict is not spoken.Verdict.SURE]:
                count.unsure += 1
                count.example = count.example or left[0]
    return {language: count for language, count in counts.items() if count.unsure}


def describe_unsure(counts: Mapping[str, UnsureClips]) -> str:
    """Return the counts of clips with a number that stays as written, as one line for people."""
    listed = "; ".join(
        f"{language}, {count.unsure:,} of {count.read:,} read, such as {count.example[:30]!r}"
        for language, count in counts.items()
    )
    return f"clips with a number that stays as written in training: {listed}"
