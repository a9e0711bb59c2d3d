"""Turning a text to speak, with its markup and foreign words, into passages of tokens and the pauses between."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from tts_ds.errors import ExplainedError, UserError, suggest
from tts_ds.text import tags
from tts_ds.text.foreign import Word, has_look_alikes, is_read_by_voice, words_by_language
from tts_ds.text.languages import nearest
from tts_ds.text.lexicon import Lexicon, LexiconEntry
from tts_ds.text.normalize import normalize
from tts_ds.text.pauses import TIMED, Pause, split_at_pauses
from tts_ds.text.phonetics import espeak, ipa
from tts_ds.text.phonetics.voices import UnreadableTextError, voice_for
from tts_ds.text.sentences import SHORT_START, early_cuts, passages, spoken_length
from tts_ds.text.spoken import Reading
from tts_ds.text.tokenizer import Tokenizer

_PHONEMES = re.compile(r"\[\[((?:(?!\[\[).){0,2000}?)\]\](['’]?s\b)?", re.DOTALL)
# As a dictionary writes phonemes: between slashes, or in one pair of brackets.
_AS_IN_DICTIONARIES = re.compile(r"(?<![\w/\[])[/\[]([^\s/\[\]](?:[^/\n\[\]]{0,200}[^\s/\[\]])?)[/\]](?![\w/\]])")
_BRACKETED_WORD = re.compile(r"\[[^\W\d][\w' -]{0,39}\]")
_WORD_IN_PHONEMES = re.compile(r"([^\s!?;]*[^\s!?;,.])")
# While a text is cut and normalised, these stand for a tag or for a word in phonemes. The words around it are then
# read as they are beside any word: "Dr." before a name is still a doctor.
_HOLDER = "Zqxjwv"
_HOLDERS = re.compile(_HOLDER, re.IGNORECASE)
# At the end of a text, "a" and the Russian "в" are the names of letters. So espeak-ng is given a word after them,
# which starts with a consonant or with a vowel. Every voice reads digits, but English takes "a 2" for a label.
_NEXT_WORDS, _ENGLISH_NEXT_WORDS = ("2", "8"), ("dog", "egg")
_MID_CLAUSE_SECONDS = 0.05


@dataclass(frozen=True)
class Passage:
    """A stretch of text that a model says in one go, with its tokens."""

    reading: Reading
    # The symbols that `tokens` stand for.
    spelled: str
    tokens: tuple[int, ...]
    # For each token, another of the model's languages, or nothing for the text's own.
    languages: tuple[str, ...]

    @classmethod
    def of_corpus(cls, tokenizer: Tokenizer, text: str, language: str) -> Self:
        """Tokenize a corpus's transcript as training does: in one language, with no lexicon, pauses or typed phonemes.

        Declared sound tags such as [laugh] still become single tokens.
        """
        tokens = tokenizer.encode(text, language)
        return cls(Reading(text), tokenizer.spelled(text, language), tokens, ("",) * len(tokens))


@dataclass(frozen=True)
class Script:
    """A text that is ready to be spoken: its passages, and the pauses around them."""

    passages: list[Passage]
    # The pause before each passage, and the one after the last.
    pauses: list[Pause]
    # The passage that starts the longest stretch without a pause. It can best lend its voice to the others.
    lead: int = 0

    @classmethod
    def of_corpus(cls, tokenizer: Tokenizer, texts: Sequence[str], language: str) -> Self:
        """Tokenize a text's passages as training does, reading no markup, and join them with no pauses."""
        return cls([Passage.of_corpus(tokenizer, text, language) for text in texts], [Pause()] * (len(texts) + 1))


@dataclass(frozen=True)
class _Piece:
    """A part of a passage that is phonemised by itself: words of one language, a sound tag, or typed phonemes."""

    text: str
    # Empty where the piece is in the text's language.
    language: str = ""
    # True for a tag or for phonemes, which the model is given as they are.
    is_spelled: bool = False


class Speller:
    """Turns texts of one language, with their markup and a lexicon, into one model's letters or phonemes and tokens."""

    def __init__(self, tokenizer: Tokenizer, language: str = "", lexicon: Lexicon | None = None) -> None:
        """Prepare to turn texts into a model's tokens, with a tokenizer that `Tokenizer.for_speaking` returned."""
        self._tokenizer, self._front_end = tokenizer, tokenizer.front_end
        self._language = language
        self._lexicon = lexicon or Lexicon()
        self._known_languages = self._front_end.languages or ()

    def script(self, text: str, name: str, starts_short: bool = False) -> Script:
        """Return a text's passages and pauses, with a short first one if asked. `name` is what an error calls it."""
        text, held = self._with_holders(text, name)
        stretches, pauses = split_at_pauses(text, name)
        starts_short = starts_short and spoken_length(text) > 2 * SHORT_START
        longest = max(stretches, key=len)
        spoken: list[Passage] = []
        before: list[Pause] = []
        lead = 0
        for stretch, pause in zip(stretches, pauses, strict=False):
            if stretch is longest:
                lead = len(spoken)
            cut = passages(stretch)
            between = [Pause()] * (len(cut) - 1)
            if starts_short and not spoken and (parts := self._with_short_start(cut[0])):
                # In mid-clause, the model would end and begin with the silence that it leaves around a sentence.
                between.insert(0, Pause(_MID_CLAUSE_SECONDS, is_timed=True) if parts[0][-1].isalnum() else Pause())
                cut[:1] = parts
            before += [pause, *between]
            spoken += [self._passage(passage, held, name) for passage in cut]
        return Script(spoken, [*before, pauses[-1]], lead)

    def _with_short_start(self, passage: str) -> list[str] | None:
        """Cut a passage early in two, at a place where that changes no word of its reading, if there is one."""

        def said(*texts: str) -> list[str]:
            return " ".join(self._front_end.normalized(text, self._language) for text in texts).split()

        for end in early_cuts(passage):
            parts = [passage[:end].strip(), passage[end:].strip()]
            with suppress(ExplainedError):
                if "".join(said(*parts)) == "".join(said(passage)):
                    return parts
        return None

    def transcript(self, text: str, name: str) -> Passage:
        """Tokenize the words of a prompt's recording as one passage.

        Marked pauses are dropped, as the audio has them.
        """
        text, held = self._with_holders(text, name)
        stretches, _ = split_at_pauses(text, name)
        return self._passage(" ".join(map(str.strip, stretches)), held, name)

    def replacement(self, entry: LexiconEntry) -> str:
        """Return the text that replaces a lexicon's word, putting bare IPA into [[ ]] to be read as phonemes."""
        is_unmarked = "[[" not in entry.said and "/" not in entry.said
        return f"[[{entry.said}]]" if is_unmarked and self._is_ipa(entry.said) else entry.said

    def _is_ipa(self, text: str) -> bool:
        return bool(self._front_end.voice) and ipa.looks_like_ipa(text, self._language or self._front_end.language)

    def _with_holders(self, text: str, name: str) -> tuple[str, Iterator[str]]:
        """Apply the lexicon, and put a placeholder for each tag such as [laugh] and each word typed in phonemes.

        Return the text, and the symbols that its placeholders stand for.
        """
        text = _AS_IN_DICTIONARIES.sub(lambda found: f"[[{found[1]}]]" if self._is_ipa(found[1]) else found[0], text)
        tag_pattern = tags.pattern_of(self._front_end.tags).pattern
        markup = re.compile(f"{_PHONEMES.pattern}|{tag_pattern}|{TIMED.pattern}", re.IGNORECASE | re.DOTALL)
        text, parts, end = normalize(text), [], 0
        for found in markup.finditer(text):
            parts += [self._lexicon.applied(text[end : found.start()], self.replacement), found[0]]
            end = found.end()
        text = "".join(parts) + self._lexicon.applied(text[end:], self.replacement)
        if _HOLDERS.search(text):
            raise UserError(f"{name} has {_HOLDER!r}, which is no word. Leave it out.")
        held: list[str] = []

        def hold(found: re.Match[str]) -> str:
            phonemes, possessive, tag = found.groups()
            if tag:
                held.append(tags.split(tag, self._front_end.tags)[1])
                holders = _HOLDER
            elif phonemes is not None:
                pieces = phonemes.strip().strip("/").split()
                gap = "" if self._front_end.voice and ipa.is_spaced_out(pieces) else " "
                words = _WORD_IN_PHONEMES.split(gap.join(pieces))
                held.extend(self._typed_words(words[1::2], bool(possessive), name))
                holders = _HOLDER.join(words[::2])
            else:
                return found[0]
            before = " " if text[: found.start()][-1:].isalnum() else ""
            after = " " if re.match(r"[\w\[]", text[found.end() : found.end() + 1]) else ""
            return before + holders + after

        text = markup.sub(hold, text)
        self._check_brackets(TIMED.sub("", text), name)
        if self._front_end.voice:
            self._check_letters(text, name)
        return text, iter(held)

    def _typed_words(self, words: list[str], is_possessive: bool, name: str) -> list[str]:
        """Return words that were typed in phonemes in the model's symbols, or raise UserError."""
        front_end = self._front_end
        if not front_end.voice:
            raise UserError(f"{name} has phonemes, and this model reads letters. Respell the word as it sounds.")
        if not words:
            raise UserError(f"{name} has [[ ]] with no phonemes in it. Write them as in [[həˈloʊ]].")
        with espeak.using(front_end.espeak_version):
            voice = voice_for(self._language, front_end.voice)
            try:
                sounds = [ipa.as_espeak_writes(word, voice) for word in words]
            except UserError as error:
                raise UserError(f"{name}: {error}") from error
        if is_possessive:
            sounds[-1] += ipa.english_possessive(sounds[-1]) if voice.partition("-")[0] == "en" else "s"
        return sounds

    def _check_brackets(self, text: str, name: str) -> None:
        if "[[" in text or "]]" in text:
            raise UserError(f"{name} has [[ or ]] without the other. Write phonemes as in [[həˈloʊ]].")
        if self._front_end.tags and (found := _BRACKETED_WORD.search(text)) and _HOLDER not in found[0]:
            advice = suggest(found[0].lower(), self._front_end.tags)
            raise UserError(f"{name} has {found[0]}, which is not one of the model's tags. {advice}")

    def _check_letters(self, text: str, name: str) -> None:
        """Raise UserError for a word that espeak-ng would say as the names of its letters."""
        for word in re.findall(r"\w+", text):
            if ipa.has_ipa_only_symbols(word, self._language or self._front_end.language):
                raise UserError(
                    f"{name}: espeak-ng cannot read {word[:40]!r}, which looks like IPA. Put phonemes in [[ ]]."
                )
            if has_look_alikes(word):
                raise UserError(
                    f"{name} has {word[:40]!r}, which mixes Latin and Cyrillic letters that look alike. "
                    "Type it in one script, or part the two with a hyphen."
                )

    def _passage(self, text: str, held: Iterator[str], name: str) -> Passage:
        """Return the passage for a text, taking from `held` the symbols that its placeholders stand for."""
        reading = self._front_end.reading(text, self._language)
        between = _HOLDERS.split(reading.text)
        if len(between) != len(_HOLDERS.split(text)):
            raise UserError(f"{name} has phonemes or tags, and text.normalizer rewrites the words that stand for them.")
        pieces = self._by_language(between[0])
        shown = between[0]
        for words in between[1:]:
            spelled = next(held)
            pieces += [_Piece(spelled, is_spelled=True), *self._by_language(words)]
            shown += (spelled if spelled in self._front_end.tags else f"[[{spelled}]]") + words
        try:
            spelled, ends = self._joined(pieces)
        except UnreadableTextError as error:
            raise UserError(f"{name}: {error}") from error
        tokens = self._tokenizer.encode_spelled(spelled)
        languages = [""] * len(tokens)
        start = 0
        for piece, end in zip(pieces, ends, strict=True):
            stop = min(len(tokens), len(self._tokenizer.encode_spelled(spelled[:end])))
            if piece.language in self._known_languages:
                languages[start:stop] = [piece.language] * (stop - start)
            start = max(start, stop)
        return Passage(replace(reading, text=shown), spelled, tokens, tuple(languages))

    def _by_language(self, text: str) -> list[_Piece]:
        """Return the text in pieces: each run of foreign words, and what lies between them."""
        words = words_by_language(text, self._language, self._front_end)
        is_mostly_native = sum(not word.language for word in words) > len(words) / 2
        runs: list[Word] = []
        for word in words:
            if not self._stands_apart(text[word.start : word.end], word.language, is_mostly_native):
                continue
            last = runs[-1] if runs else None
            if last and last.language == word.language and not any(map(str.isalnum, text[last.end : word.start])):
                runs[-1] = replace(last, end=word.end)
            else:
                runs.append(word)
        pieces, end = [], 0
        for run in runs:
            pieces += [_Piece(text[end : run.start]), _Piece(text[run.start : run.end], run.language)]
            end = run.end
        return [piece for piece in (*pieces, _Piece(text[end:])) if piece.text]

    def _stands_apart(self, word: str, language: str, is_mostly_native: bool) -> bool:
        """Return whether a word is to be read in its `language`, apart from the text around it."""
        if not language:
            return False
        if not self._front_end.voice:
            # A language may have a second script, as Serbian has.
            return is_mostly_native
        if language in self._known_languages:
            return True
        if not is_read_by_voice(word, self._language, self._front_end):
            # A whole text in a language that the model lacks is a mistake, and is refused.
            return is_mostly_native
        return bool(self._tokenizer.missing_in(self._front_end.phonemized(word, self._language)))

    def _joined(self, pieces: Sequence[_Piece]) -> tuple[str, list[int]]:
        """Return the symbols of the pieces, and where those of each one end."""
        whole, ends, needs_space = "", [], False
        for index, piece in enumerate(pieces):
            following = pieces[index + 1] if index + 1 < len(pieces) else None
            spelled = piece.text if piece.is_spelled else self._spelled(piece, following)
            is_tag = piece.is_spelled and piece.text in self._front_end.tags
            needs_space |= is_tag or piece.text[0].isspace()
            if self._front_end.voice and whole[-1:].isalpha() and spelled[:1].isalpha():
                needs_space = True
            if spelled:
                whole += f" {spelled}" if whole and needs_space else spelled
                needs_space = False
            needs_space |= is_tag or piece.text[-1].isspace()
            ends.append(len(whole))
        return whole, ends

    def _spelled(self, piece: _Piece, following: _Piece | None) -> str:
        if not self._front_end.voice:
            return self._tokenizer.with_stand_ins(piece.text.strip())
        language = piece.language or self._language
        sounds = self._tokenizer.with_stand_ins(self._phonemized(piece.text, language, following))
        if language and self._known_languages and not nearest(language, self._known_languages):
            missing = self._tokenizer.missing_in(sounds)
            sounds = "".join(
                ipa.nearest(sound, self._tokenizer.knows) if sound in missing else sound for sound in sounds
            )
        return sounds

    def _phonemized(self, text: str, language: str, following: _Piece | None) -> str:
        """Return the phonemes of a piece, as they are when it runs on into the one that follows."""
        if following and following.text not in self._front_end.tags:
            is_english = (language or self._front_end.language).partition("-")[0] == "en"
            before_consonant, before_vowel = _ENGLISH_NEXT_WORDS if is_english else _NEXT_WORDS
            next_word = before_vowel if ipa.starts_with_vowel(following.text.lower()) else before_consonant
            ending = " " + self._front_end.phonemized(next_word, language)
            sounds = self._front_end.phonemized(f"{text} {next_word}", language)
            if sounds.endswith(ending):
                return sounds.removesuffix(ending)
        return self._front_end.phonemized(text, language)
