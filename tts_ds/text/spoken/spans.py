"""Finding the numbers in a text, with their signs and letters, and giving each to the first rule that reads it all."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import regex

from tts_ds.text.spoken.numerals import in_tagged_script
from tts_ds.text.spoken.reading import Span, Verdict

# In the copy of a text that rules see, these stand for a space that surely parts thousands, and for one that may.
GROUP_SPACE, DOUBTFUL_SPACE = "\u202f", "\u2009"
# The digits of a number with their separators. `notation.parse` says what they mean.
NUMBER = rf"\d+(?:[.,'{GROUP_SPACE}{DOUBTFUL_SPACE}]\d+)*"
# Scripts that write a number against its neighbours. Their letters are no part of a span.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
LETTER = rf"[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]"
_PART = rf"(?:{LETTER}|[\p{{N}}\p{{Sc}}\p{{Sm}}%‰°#§№^&@])++"
_JOINT = (
    r"[-/_]"
    rf"|(?<=\d)[.,:'*·{GROUP_SPACE}{DOUBTFUL_SPACE}](?=\d)"
    r"|(?<=\d)(?:''|[\"′″])(?=\d)"
    r"|(?<=\d)['.:](?=\p{Ll})"
    r"|(?<=\d) (?=\p{L}{1,4}[€£](?! ?\d))"
    r"|(?<=\d) (?=[\p{Sc}%‰°](?! ?\d))"
    r"|(?<=(?<!\d ?)\p{Sc})[ .](?=\d)"
)
_OPENING = r"(?<![[\w)%°]--[\p{Han}\p{Hiragana}\p{Katakana}]])(?<![-.])(?:-(?=[\d\p{Sc}])|(?<!\w)-?\.(?=\d))"
_WORD = regex.compile(rf"(?V1)(?:{_OPENING})?{_PART}(?:(?:{_JOINT}){_PART})*+")
_DIGIT = regex.compile(r"\d")
_OTHER_DIGIT = regex.compile(r"(?V1)[\d--[0-9]]")
_OTHER_MARKS = str.maketrans("٪\u00a0\u2007\u2009\u202f", "%    ")
_SPACED_GROUPS = regex.compile(r"(?<![\d.,:/])[1-9]\d{0,2}(?: \d{3}(?![\d\p{Lu}]))+")
# A word in IPA whose tones are digits, as in ʂʅ35.
_IPA = regex.compile(r"[\u0250-\u02af\u02c8\u02cc\u02d0]")
IN_WORDS = "Write it in words, as it is said."
_CONTEXT = 48
# No number is written with more. The limit also bounds the time that a rule takes.
_LONGEST_SPAN = 200
_ENDS_SENTENCE = regex.compile(r"""["')]*(?:$|\s+["'(]*\p{Lu}(?!\p{Lu}|\w+day\b))""")
_THOUSANDS = regex.compile(r"(?:(?<=\d)\s\d{3}\b)+")


class Said(NamedTuple):
    """The words that a normalisation rule gives a written number, and whether it is sure of them."""

    words: str
    is_sure: bool = True


class Refusal(NamedTuple):
    """A normalisation rule's refusal to read a written number, with advice on how to write it."""

    advice: str


Outcome = Said | Refusal | None


@dataclass(frozen=True)
class Found:
    """The match of a normalisation rule's regular expression, with the text on either side."""

    match: regex.Match[str]
    language: str

    def __getitem__(self, group: str | int) -> str:
        """Return what the group matched. It is empty if the group took no part, or the rule has none such."""
        if isinstance(group, str) and group not in self.match.re.groupindex:
            return ""
        return self.match[group] or ""

    @property
    def start(self) -> int:
        return self.match.start("lead") if self["lead"] else self.match.start()

    @property
    def before(self) -> str:
        return self.match.string[max(0, self.start - _CONTEXT) : self.start]

    @property
    def after(self) -> str:
        return self.match.string[self.match.end() : self.match.end() + _CONTEXT]

    def follows(self, pattern: str) -> bool:
        """Return whether the text before ends with the pattern, in any letter case, and perhaps a space."""
        return bool(pattern and regex.search(rf"(?i)(?:{pattern}) ?$", self.before))

    def precedes(self, pattern: str) -> bool:
        """Return whether the text after starts with the pattern, perhaps after a space."""
        return bool(pattern and regex.match(rf" ?(?:{pattern})", self.after))

    def follows_closely(self, pattern: str) -> bool:
        """Return whether one of the three words before has the pattern."""
        return self.follows(rf"(?:{pattern})\w*\W*(?:\b\w+\W+){{0,2}}")

    def final_stop(self) -> str:
        """Return a full stop if the match took one that also ends the sentence."""
        return "." if self[0].endswith(".") and _ENDS_SENTENCE.match(self.after) else ""


class Rule:
    """A named rule for writing out one kind of number. `read` returns None to pass the number on to the next rule.

    The pattern starts where the number and its signs start. It may take in words before that, with a group `lead` in a
    lookbehind.
    """

    def __init__(self, name: str, pattern: str, read: Callable[[Found], Outcome]) -> None:
        self.name = name
        self.pattern = regex.compile(rf"(?V1)(?:{pattern})(?:(?<=\.)|(?!{LETTER}|\d))")
        self.read = read


class Located(NamedTuple):
    """A number or abbreviation that the normaliser has found, with its position in the text."""

    start: int
    end: int
    span: Span


def any_of(words: Iterable[str]) -> str:
    """Return a pattern for the longest of the words that fits. With no words, it matches nothing."""
    return "|".join(map(regex.escape, sorted(words, key=len, reverse=True))) or "(?!)"


def read_spans(text: str, language: str, rules: Sequence[Rule]) -> Iterator[Located]:
    """Yield each expression with a digit in the text, in order, with its words and how sure the normaliser is."""
    view = _view(text, language)
    bounds = [word.span() for word in _WORD.finditer(view) if _DIGIT.search(word[0]) and not _is_ipa(word[0])]
    inside = {index for start, end in bounds for index in range(start + 1, end)}
    done = 0
    for start, end in bounds:
        if start < done:
            continue
        # Thousands after a space are part of what no rule reads, as in a map's 1/25 000.
        thousands = _THOUSANDS.match(view, end)
        whole = thousands.end() if thousands else end
        located = Located(start, whole, span_of(text[start:whole], "no rule", Refusal(IN_WORDS)))
        for rule in rules:
            match = rule.pattern.match(view, start) if end - start <= _LONGEST_SPAN else None
            # A rule may read several spans, as in a date, but never a part of one.
            if not match or match.end() < end or match.end() in inside:
                continue
            found = Found(match, language)
            if found.start >= done and found.start not in inside and (outcome := rule.read(found)):
                if isinstance(outcome, Said):
                    outcome = Said(
                        in_tagged_script(outcome.words, language), outcome.is_sure and not _is_touched(found)
                    )
                written = text[found.start : match.end()]
                located = Located(found.start, match.end(), span_of(written, rule.name, outcome))
                break
        yield located
        done = located.end


def span_of(written: str, rule: str, outcome: Said | Refusal) -> Span:
    """Return the record of the words that a normalisation rule gave a written number, or of its refusal."""
    if isinstance(outcome, Said) and _DIGIT.search(outcome.words):
        # CLDR falls back on digits where a language has no word.
        outcome = Refusal(IN_WORDS)
    if isinstance(outcome, Refusal):
        return Span(written, Verdict.REFUSED, rule, None, outcome.advice)
    return Span(written, Verdict.SURE if outcome.is_sure else Verdict.UNSURE, rule, " ".join(outcome.words.split()))


def _is_touched(found: Found) -> bool:
    """Return whether a mark stands right after a matched number and may belong to it, as in 5' or 401(k)."""
    is_quoted = found.before.count("'") % 2 and found.after.startswith("'")
    return bool(regex.match(r"['′″(\\\p{So}]", found.after)) and not is_quoted


def _is_ipa(word: str) -> bool:
    return bool(_IPA.search(word)) and not word[0].isdigit()


def _view(text: str, language: str) -> str:
    """Return a copy of the text of the same length, with ASCII digits, and with the spaces inside numbers marked."""
    view = text
    if not text.isascii():
        view = _OTHER_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0], 0)), text).translate(_OTHER_MARKS)
        view = view.replace("٫", ".").replace("٬", GROUP_SPACE)
        view = regex.sub(r"(?<=\d)：(?=\d)", ":", view)

    def marked(groups: regex.Match[str]) -> str:
        is_plain = " " in text[groups.start() : groups.end()]
        if not is_plain or " 0" in groups[0]:
            return groups[0].replace(" ", GROUP_SPACE)
        # English seldom groups with spaces, so "15 128" is more likely two numbers.
        if language.partition("-")[0] == "en" and not groups[0].endswith("00"):
            return groups[0]
        return groups[0].replace(" ", DOUBTFUL_SPACE)

    return _SPACED_GROUPS.sub(marked, view)
