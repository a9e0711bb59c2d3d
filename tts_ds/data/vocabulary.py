"""The text of a run's sources as its tokenizer will see it, and a tokenizer for it."""

import dataclasses
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from tts_ds.config.schema import DataConfig, TextConfig
from tts_ds.data.format.sample import parse_sample
from tts_ds.data.loading.fetch import Damage, Indexes, SpanReader
from tts_ds.data.sampling.sampler import SampledClips
from tts_ds.data.sampling.sources import Source, language_shares, symbols_of
from tts_ds.errors import UserError
from tts_ds.text import spoken, tags
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.languages import checked_tag, language_of_corpus, language_tag, nearest, takes_in
from tts_ds.text.phonetics import phonemes
from tts_ds.text.phonetics.voices import UnreadableTextError, voice_for_all
from tts_ds.text.spoken.typography import folded, with_plain_spaces
from tts_ds.text.tokenizer import Tokenizer

# The most texts to sample from each source. espeak-ng reads about a thousand sentences a second.
_PHONEMIZED_TEXTS = 2000
# Where a source has several languages, their texts are read with their audio.
_CLIPS_READ, _FEWEST_OF_A_LANGUAGE = 600, 32
# A run is refused if this share of one language's texts has no phonemes. Fewer are left out as training meets them.
_MOST_UNREADABLE_SHARE = 0.03


@dataclass(frozen=True)
class CorpusText:
    """The symbols of a run's texts and a sample of them, after normalisation and phonemisation."""

    # The count of each symbol that reaches the tokenizer. Where texts are rewritten, they are counted in a sample.
    symbols: Counter[str]
    # Every symbol that needs a token: those counted, and any that the sample may have missed.
    inventory: list[str]
    sample: list[str]
    # The reason why a run should not start on these texts, if there is one.
    objection: str | None = None

    @classmethod
    def of(
        cls, sources: Sequence[Source], data: DataConfig, front_end: FrontEnd, indexes: Indexes | None = None
    ) -> Self:
        """Read a sample of the sources' texts, and pass it through the front end."""
        written = symbols_of(sources)
        if not front_end.voice:
            return cls._of_letters(SpanReader(sources, data, indexes), front_end)
        sample, objection = [], None
        for source, language, lines in texts_by_language(SpanReader(sources, data, indexes)):
            # A language that espeak-ng lacks is refused even if no clip of it was drawn.
            front_end.spelled("a", language)
            failures = []
            for line in lines:
                try:
                    sample.append(front_end.spelled(line, language))
                except UnreadableTextError as error:
                    failures.append(error)
            if failures and len(failures) >= min(len(lines), max(2, _MOST_UNREADABLE_SHARE * len(lines))):
                objection = _objection(source, language, failures, len(lines))
        symbols = Counter("".join(sample))
        marks = [symbol for symbol in _folded(written, front_end) if unicodedata.category(symbol).startswith("P")]
        return cls(symbols, [*symbols, *phonemes.INVENTORY, *marks], sample, objection)

    @classmethod
    def _of_letters(cls, reader: SpanReader, front_end: FrontEnd) -> Self:
        """Return the corpus's text for a front end that gives letters, and not phonemes."""
        sample = [line for source in reader.sources for line in source.index.sample_texts()]
        written = symbols_of(reader.sources)
        if not (normalizer := spoken.normalizer_named(front_end.normalizer)):
            return cls(written, list(written), sample)
        symbols, has_digits = _folded(written, front_end), any(map(str.isnumeric, written))
        languages = sorted({tag or front_end.language for tag in language_shares(reader.sources)})
        # English abbreviations become words too, and a sample can miss a rare one.
        rewritten = [tag for tag in languages if has_digits or (takes_in("en", tag) and "." in written)]
        written_out = "".join(spoken.symbols(normalizer, tag, front_end.spoken_forms) for tag in rewritten)
        inventory = [*symbols, *written_out]
        is_standard = front_end.normalizer in spoken.SHIPPED
        plain = [folded(line) for line in sample if is_standard and not any(map(str.isnumeric, line))]
        if is_standard and not has_digits:
            return cls(symbols, inventory, plain)
        said = [front_end.spelled(line, language) for _, language, lines in texts_by_language(reader) for line in lines]
        letters = Counter({symbol: count for symbol, count in symbols.items() if is_standard and symbol.isalpha()})
        counts = Counter("".join(said)) | letters
        return cls(counts, [*inventory, *counts], [*said, *plain])

    def tokenizer(self, text: TextConfig) -> Tokenizer:
        """Train a tokenizer of the configured kind on these texts."""
        if text.phonemes:
            # The inventory must not use up the room for longer pieces.
            text = dataclasses.replace(text, vocabulary_size=text.vocabulary_size + len(phonemes.INVENTORY))
        return Tokenizer.train(text, Counter(self.inventory), self.sample)


def front_end_for(sources: Sequence[Source], text: TextConfig, earlier: Sequence[str] = ()) -> FrontEnd:
    """Return the text front end of a new run. `earlier` has the languages of its base model."""
    spoken.normalizer_named(text.normalizer)
    shares = language_shares(sources)
    if text.language:
        language = checked_tag(text.language, "text.language")
    elif text.phonemes:
        tag = language_tag(text.phonemes) or language_tag(text.phonemes.partition("-")[0]) or ""
        language = nearest(tag, list(shares)) or tag
    elif "" in shares:
        unlabelled = [source for source in sources if list(source.shares_by_language()) == [""]]
        found = {language_of_corpus(source.index.sample_texts()) for source in unlabelled}
        language = found.pop() if len(found) == 1 else ""
    else:
        language = next(iter(shares)) if len(shares) == 1 else ""
    front_end = FrontEnd(
        text.phonemes,
        normalizer=text.normalizer,
        language=language,
        languages=tuple(earlier),
        tags=tags.declared(text.tags),
    )
    return with_languages_of(sources, front_end)


def automatic_voice(sources: Sequence[Source], text: TextConfig) -> str | None:
    """Return the espeak-ng voice that text.phonemes=auto stands for, or None if the model is to read letters.

    A tokenizer that the user brings is taken to be for letters.
    """
    if text.tokenizer:
        return None
    default, shares = (
        front_end_for(sources, dataclasses.replace(text, phonemes=None)).language,
        language_shares(sources),
    )
    # Clips that state no language are read by the default voice.
    return voice_for_all([tag or default for tag in sorted(shares, key=lambda tag: (bool(tag), -shares[tag]))])


def with_languages_of(sources: Sequence[Source], front_end: FrontEnd) -> FrontEnd:
    """Return the front end with the sources' languages added to those that its model has been trained on."""
    if front_end.languages is None:
        return front_end
    trained = {tag or front_end.language for tag in language_shares(sources)}
    return dataclasses.replace(front_end, languages=tuple(sorted({*front_end.languages, *trained} - {""})))


def _folded(written: Counter[str], front_end: FrontEnd) -> Counter[str]:
    """Return the symbol counts after the normaliser has replaced typographic variants with their plain forms."""
    if front_end.normalizer == spoken.NONE:
        return written
    symbols: Counter[str] = Counter()
    for symbol, count in written.items():
        symbols.update(dict.fromkeys(with_plain_spaces(folded(symbol)), count))
    # The written forms are kept too for phonemes, where a dash makes a pause, and for a user's own normaliser.
    return symbols | written if front_end.voice or front_end.normalizer not in spoken.SHIPPED else symbols


def texts_by_language(reader: SpanReader) -> Iterator[tuple[Source, str, list[str]]]:
    """Yield a sample of the texts of each source and language."""
    sources = reader.sources
    for number, source in enumerate(sources):
        languages = source.index.summary.languages
        if len(languages) == 1:
            lines = source.index.sample_texts()
            yield source, languages[0], lines[:: len(lines) // _PHONEMIZED_TEXTS + 1]
            continue
        wanted = np.flatnonzero(source.selection.is_wanted_language).tolist()
        for language_index in wanted:
            rows = np.flatnonzero(source.index["language"] == language_index)
            rows = rows[source.selection.milliseconds(rows) > 0]
            rows = rows[:: len(rows) // max(_FEWEST_OF_A_LANGUAGE, _CLIPS_READ // len(wanted)) + 1]
            if not len(rows):
                continue
            lines = []
            for span in reader.read(SampledClips.of(sources, number, rows)):
                if not isinstance(span, Damage):
                    with suppress(ValueError):
                        lines.append(parse_sample(span).text)
            yield source, languages[language_index], lines


def _objection(source: Source, language: str, failures: list[UnreadableTextError], tried: int) -> str:
    which = f"in {language}" if language else "that state no language"
    fix = "Check their language" if language else "Give their language with `tts-ds prepare --language`, or a column"
    return (
        f"{len(failures)} of {tried} texts of {source.index.location} {which} have no phonemes: {failures[0].detail}. "
        f"{fix}. Or unset text.phonemes, so that the model reads the letters."
    )


def refuse_unreadable(text: CorpusText) -> None:
    """Raise UserError if too many of the corpus's texts have no phonemes."""
    if text.objection:
        raise UserError(text.objection)
