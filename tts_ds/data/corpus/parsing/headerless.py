"""Telling the roles of the columns of a list without a header, where only one reading makes sense in any language."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

import regex

from tts_ds.data.corpus.entry import names_audio
from tts_ds.text.languages import language_tag

Order = tuple[str, ...]

_COMPARED_CHARACTERS = 300
_PHONETIC = re.compile("[ˈˌː]")
# A full stop ends no sentence after an initial or a title, as in "Anna K." and "Bob Jr.".
_SENTENCE_END = regex.compile(r"(?:(?<!\b(?:\p{Lu}|[JSDM]r|Mr?s))\.|[\p{Sentence_Terminal}…--\.])\W*\Z", regex.V1)
_IDEOGRAPHS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_UNSPACED_RUN = regex.compile(r"\p{Line_Break=Complex_Context}+")
_CODE = re.compile(r"(?=\S*\d)\S+")
_FEATURE_SUFFIXES = "np[yz]|pth?|pkl|h5|bin|txt|lab|json|textgrid|safetensors"
_PATH_OF_FILE = re.compile(rf".*[/\\].*\.[a-z]\w{{0,7}}|.+\.({_FEATURE_SUFFIXES})", re.IGNORECASE)
_PERHAPS_PATH = re.compile(r".*[/\\].*|.+\.[a-z]\w{0,7}")
_DECIMAL = re.compile(r"-?\d+[.,:]\d+")
_OTHER_LABELS = re.compile(
    "m|f|male|female|neutral|happy|sad|angry|surprised?|train|dev|val|valid|test|true|false", re.IGNORECASE
)


def order_of(rows: Sequence[Sequence[str]], separator: str) -> Order:
    """Return the role of each column, for rows of equal width that start with the audio.

    The result is empty if it would be a guess.
    """
    first, *others = (
        [cell for row in rows if (cell := row[column_index].strip())] for column_index in range(len(rows[0]))
    )
    if any(names_audio(cell) for column in others for cell in column[:1]):
        return ()
    if not any(map(names_audio, first)) and _is_prose(first):
        return ()
    match others:
        case [text]:
            return ("audio", "text") if _is_prose(text) else ()
        case [text, []] | [[], text]:
            return ("audio", "text", "normalised") if _is_prose(text) else ()
        case [second, third] if _are_one_text(rows, _is_prose(second) or _is_prose(third)):
            return "audio", "text", "normalised"
        case [second, third] if _are_speakers(third, second, separator):
            return "audio", "text", "speaker"
        case [second, third] if _are_speakers(second, third, separator):
            return "audio", "speaker", "text"
        case [second, third, text] if _are_languages(third) and _are_speakers(second, text, separator):
            return "audio", "speaker", "language", "text"
    return ()


def likeness(one: str, other: str) -> float:
    """Return how alike two texts are, from 0 if they have nothing in common to 1 if they are equal."""
    one, other = one[:_COMPARED_CHARACTERS].casefold(), other[:_COMPARED_CHARACTERS].casefold()
    return 1.0 if one == other else SequenceMatcher(None, one, other, autojunk=False).ratio()


def is_sentence(cell: str) -> bool:
    """Return whether a cell is surely spoken text, and cannot be a name."""
    cell = cell.strip()[-_COMPARED_CHARACTERS:]
    is_long = len(cell.split()) >= 7 or len(_IDEOGRAPHS.findall(cell)) >= 10 or _longest_run(cell) >= 25
    return is_long or bool(_SENTENCE_END.search(cell) or _PHONETIC.search(cell))


def is_code(cell: str) -> bool:
    """Return whether a cell is one word with a digit in it, such as the speakers p225 and 19."""
    return bool(_CODE.fullmatch(cell.strip()))


def are_paths(cells: Sequence[str]) -> bool:
    """Return whether a column names files, such as each clip's durations. Speakers like j.doe or en/7 repeat."""
    forms = [_PATH_OF_FILE] if _repeat(list(cells)) else [_PATH_OF_FILE, _PERHAPS_PATH]
    paths = [cell for cell in cells if any(form.fullmatch(cell.strip()[-_COMPARED_CHARACTERS:]) for form in forms)]
    return len(paths) * 2 > len(cells)


def _is_phrase(cell: str) -> bool:
    """Return whether a cell is likely to be spoken text. Few names pass this test."""
    words = cell.split()
    has_small_word = any(word[0].islower() for word in words[1:])
    is_long = (len(words) >= 4 and not cell.istitle()) or len(_IDEOGRAPHS.findall(cell)) >= 5
    return has_small_word or is_long or _longest_run(cell) >= 12 or is_sentence(cell)


def _longest_run(cell: str) -> int:
    """Return the longest run of letters of Thai, or of another script that puts no spaces between words."""
    return max(map(len, _UNSPACED_RUN.findall(cell)), default=0)


def _has_sentences(cells: list[str]) -> bool:
    return bool(cells) and sum(map(is_sentence, cells)) * 4 >= len(cells)


def _repeat(cells: list[str]) -> bool:
    """Return whether many of a column's cells are equal to another, as speakers are and texts are not."""
    return len(set(cells)) < 0.8 * len(cells)


def _is_prose(cells: list[str]) -> bool:
    """Return whether a column holds spoken text."""
    return _has_sentences(cells) or (sum(map(_is_phrase, cells)) * 2 >= len(cells) > 0 and not _repeat(cells))


def _are_one_text(rows: Sequence[Sequence[str]], is_prose: bool) -> bool:
    """Return whether the second and third columns are a text and its normalised form, and not its phonemes.

    Short cells must be equal, since spk1 is much like spk2.
    """
    pairs = [(second, third) for _, *cells in rows for second, third in [map(str.strip, cells)] if second and third]
    if len({any(map(_PHONETIC.search, column)) for column in zip(*pairs, strict=True)}) > 1:
        return False
    if not is_prose:
        return all(likeness(*pair) == 1 for pair in pairs)
    return sum(likeness(*pair) > 0.6 or _spells_out(*pair) for pair in pairs) * 2 > len(pairs)


def _spells_out(text: str, spelled: str) -> bool:
    """Return whether `spelled` has all the words of `text` but its numbers.

    A label such as "speaker 7" is too short to count.
    """
    words = set(re.findall(r"[^\W\d]+", text.casefold()))
    return len(words) > 1 and words <= set(re.findall(r"[^\W\d]+", spelled.casefold()))


def _are_speakers(cells: list[str], texts: list[str], separator: str) -> bool:
    """Return whether one column surely holds speakers, given that the column `texts` holds the transcripts."""
    if not _is_prose(texts) or any(map(is_sentence, cells)) or (any(map(_is_phrase, cells)) and not _repeat(cells)):
        return False
    if are_paths(cells):
        return False
    if _are_languages(cells) or all(_DECIMAL.fullmatch(cell) or _OTHER_LABELS.fullmatch(cell) for cell in cells):
        return False
    if all(map(is_code, cells)):
        return True
    # Beside a comma, a name could be the start or the end of the sentence. Beside two words, those could be a name.
    is_surely_text = _has_sentences(texts) or sum(len(text.split()) != 2 for text in texts) * 2 > len(texts)
    return separator != "," and is_surely_text


def _are_languages(cells: list[str]) -> bool:
    """Return whether a column holds well-known languages. Rare ones do not count, as bob, eve and Dan are codes too."""
    tags = (None if is_code(cell) or (len(cell) <= 3 and cell.istitle()) else language_tag(cell) for cell in set(cells))
    return bool(cells) and all(tag and (len(tag.partition("-")[0]) == 2 or tag in ("yue", "fil")) for tag in tags)
