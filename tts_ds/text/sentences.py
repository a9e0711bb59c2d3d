"""Finding where sentences end, and cutting a long text into passages that a model can say in one go."""

import bisect
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator

# About 13 s of English, so that a passage and its prompt together are no longer than the clips of training.
PASSAGE_LENGTH = 200
# A Chinese character, a kana or a hangul syllable takes as long to say as several letters.
_WIDE_LENGTH = 3
_SHORTEST_PASSAGE = 20
# A stream of a text that is more than twice this long starts with a passage of at most this length.
SHORT_START = 48

_CLOSERS = r"""["'”’»›)\]}」』）】》〉]*"""
# A run of marks is tried once, from its start. Else a long one would take minutes.
_SENTENCE_END = re.compile(
    rf"(?<![.!?…])(?P<mark>[.!?…]++)(?: [»›])?{_CLOSERS}(?=\s)|[。！？｡؟۔।॥።။។։][。！？…]*{_CLOSERS}|\n"
)
CLAUSE_END = re.compile(rf"[,;:—–]{_CLOSERS}(?=\s)|[，、；：،؛]{_CLOSERS}|(?<=\w)—(?=\w)")
_WORD_END = re.compile("[ \n\u3000\u200b]")
# A number, with the short word before it and the two after, which may be its sign, its scale and its unit.
_AMOUNT = re.compile(r"(?:(?<!\S)\S{1,4} )?[-+$€£¥]?\d(?:[.,:/ -]?\d){0,15}(?:(?: \S{1,10}){1,2}|\S{0,3})")
# What lies between the groups of a telephone number, or between the ends of a range.
_BETWEEN_NUMBERS = re.compile(r"(?<=\d)(?: ?[ap]\.?m\.?)?(?: ?[-–—])? (?=\d)", re.IGNORECASE)
_LAST_WORD = re.compile(r"[\w.]*$")
_NEXT_SYMBOL = re.compile(r"\W*(\w)")
# The abbreviations that a name or a number follows. After others, the small letter shows that the sentence goes on.
_ABBREVIATIONS = re.compile(
    "mrs?|ms|dr|prof|s[rt]|sra|srta|dra|jr|mt|rev|hon|gen|col|capt|lt|sgt|sen|gov|pres|mme|mlle|hr|fr|vs|cf|bzw|ca|sig"
    "|ул|им|тов|проф|акад|св|см|стр",
    re.IGNORECASE,
)
_BEFORE_NUMBERS = re.compile(
    "nos?|nr|vol|figs?|pp|ch|sec|art|approx|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec", re.IGNORECASE
)
# German writes an ordinal with a full stop, and the noun after it with a capital: "am 14. August".
_BEFORE_ORDINAL = re.compile(
    r"\b(?:am|im|vom|zum|zur|beim|de[mnrs]|die|das|[smd]?eine[mnrs]?|ihre[mnrs]?) \d{1,3}$", re.I
)
_MONTH = re.compile(r" ?(?:Januar|Jänner|Februar|März|April|Mai|Ju[nl]i|August|September|Oktober|November|Dezember)\b")


def spoken_length(text: str) -> int:
    """Return about how many letters the text takes to say. A digit or a Chinese character counts as three."""
    return sum(_WIDE_LENGTH if symbol.isdigit() else _length(symbol) for symbol in text)


def passages(text: str) -> list[str]:
    """Cut a long text into passages: between sentences, or failing that between clauses, words or letters."""
    if sum(map(_length, text)) <= PASSAGE_LENGTH:
        return [text]
    text = re.sub(r"[ \t\r\n]+", lambda gap: "\n" if gap[0].count("\n") > 1 else " ", text.strip())
    reach = [0, *itertools.accumulate(map(_length, text))]
    sentences = sentence_ends(text)
    clause_ends, word_ends = ([end.end() for end in kind.finditer(text)] for kind in (CLAUSE_END, _WORD_END))
    # An abbreviation or an ordinal stays with the word that it belongs to.
    word_ends = [end for end in word_ends if text[end - 2] != "." or ends_sentence(text, end - 2, end - 1)]
    # Each passage is normalised alone, so "25 000" and "$5 million" must each stay in one.
    amounts = {index for found in _AMOUNT.finditer(text) for index in range(found.start() + 1, found.end())}
    joints = {index for found in _BETWEEN_NUMBERS.finditer(text) for index in range(found.start(), found.end() + 1)}
    amounts |= joints
    clause_ends = [end for end in clause_ends if end not in joints]
    word_ends = [end for end in word_ends if end not in amounts] or word_ends

    cuts = [0]
    while (left := reach[-1] - reach[cuts[-1]]) > PASSAGE_LENGTH:
        start = reach[cuts[-1]]
        # Passages of even length leave no stray word for the last.
        aim = start + left / math.ceil(left / PASSAGE_LENGTH)
        first = bisect.bisect_left(reach, start + _SHORTEST_PASSAGE)
        last = bisect.bisect_right(reach, start + PASSAGE_LENGTH) - 1
        for ends in (sentences, clause_ends, word_ends):
            if choices := ends[bisect.bisect_left(ends, first) : bisect.bisect_right(ends, last)]:
                break
        else:
            choices = [index for index in range(first, last + 1) if not _is_attached(text[index])] or [last]
            choices = [index for index in choices if index not in amounts] or choices
        cuts.append(min(choices, key=lambda index: abs(reach[index] - aim)))
    found = (text[start:end].replace("\n", " ").strip() for start, end in itertools.pairwise([*cuts, len(text)]))
    return [passage for passage in found if passage]


def early_cuts(passage: str) -> Iterator[int]:
    """Yield the places at which a passage could be cut to give a short first one, the most natural first."""
    reach = [0, *itertools.accumulate(map(_length, passage))]
    if reach[-1] <= SHORT_START:
        return
    clause_ends, word_ends = ([end.end() for end in kind.finditer(passage)] for kind in (CLAUSE_END, _WORD_END))
    for ends in (sentence_ends(passage), clause_ends, word_ends):
        early = [end for end in ends if reach[end] <= SHORT_START]
        for end in sorted(early, key=lambda end: (reach[end] < _SHORTEST_PASSAGE, abs(reach[end] - _SHORTEST_PASSAGE))):
            if any(map(str.isalnum, passage[:end])) and any(map(str.isalnum, passage[end:])):
                yield end


def sentence_ends(text: str) -> list[int]:
    """Return the index after each sentence of the text. A line break ends a sentence too."""
    found = _SENTENCE_END.finditer(text)
    return [end.end() for end in found if not end["mark"] or ends_sentence(text, *end.span("mark"))]


def _length(symbol: str) -> int:
    return _WIDE_LENGTH if unicodedata.east_asian_width(symbol) in "WF" else 1


def _is_attached(symbol: str) -> bool:
    """Return whether the symbol is an accent, a vowel sign or a closing mark, which cannot begin a passage."""
    return unicodedata.category(symbol) in ("Mn", "Mc", "Me", "Cf", "Lm", "Pe", "Pf", "Po")


def ends_sentence(text: str, start: int, end: int) -> bool:
    """Return whether the marks from `start` to `end` end a sentence, and not an abbreviation or an ordinal."""
    lead = text[max(0, start - 12) : start]
    before, after = _LAST_WORD.search(lead), _NEXT_SYMBOL.match(text[end : end + 12])
    word, following = before[0] if before else "", after[1] if after else ""
    # Corpora in small letters only are common, and there a small letter says nothing.
    has_capitals = any(map(str.isupper, text[max(0, start - PASSAGE_LENGTH) : end + PASSAGE_LENGTH]))
    if following.islower() and has_capitals:
        return False
    if text[start:end] != ".":
        return True
    last_part = word.rpartition(".")[2]
    is_initial = len(last_part) == 1 and (last_part.isupper() or last_part.islower()) and word != "I"
    is_counted = following.isdigit() and _BEFORE_NUMBERS.fullmatch(word)
    is_ordinal = (
        last_part.isdigit() and len(last_part) <= 3 and (_BEFORE_ORDINAL.search(lead) or _MONTH.match(text, end))
    )
    return not (is_initial or is_counted or is_ordinal or _ABBREVIATIONS.fullmatch(word))
