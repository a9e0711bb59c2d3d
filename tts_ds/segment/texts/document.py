"""Reading a book, a transcript or subtitles into running text.

Layout often cannot tell whether words are spoken: `Remember:` looks like a speaker's name, and `(quietly)` like a
sound. Nothing of that kind is removed here. It is listed as an optional stretch of text, and the audio decides (see
`fitting`).
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from tts_ds.data.corpus.parsing.lines import read_whole
from tts_ds.errors import UserError
from tts_ds.segment.inputs import RecordingError
from tts_ds.segment.texts import pages, subtitles
from tts_ds.segment.texts.markup import VOICE, without_decoration, without_tags
from tts_ds.text.comparison.words import UNSPACED
from tts_ds.text.normalize import normalize
from tts_ds.text.sentences import sentence_ends
from tts_ds.text.tags import pattern_of

LARGEST_BYTES = 20_000_000
# The characters from the first index up to the second.
Extent = tuple[int, int]

# While a text is parsed, this stands for a line's end that does not end a sentence.
_WRAP = "\v"
# Video editors add the frame to a time, as in 00;01;07;12. A chapter and its verse, as in 3:1, look like a time too.
_TIME = r"[\[(]?\d{1,3}(?:[:;]\d{1,3}){1,3}(?:[.,]\d+)?[\])]?"
_NAME_PART = r"(?:(?i:mrs?|ms|dr|prof|st|sgt|lt|capt|jr|\w)\.|[\w#'’&/-]{1,24})"
_NAME = rf"{_NAME_PART}(?:,? {_NAME_PART}){{0,4}}"
_NOTE = r"[\[(][^\[\]()\n\v]{1,40}[\])]"
_LINE_START = r"(?:^|(?<=[\n\v{]))"
_LABELS = [
    # "Anna:", "MAN #2:", "DR. LEE (V.O.):" and "[SPEAKER_01]:", at the start of a line, after a time or a sentence.
    re.compile(
        rf"(?:{_LINE_START}|(?<=[.!?…\])] )|(?<=:\d\d )|(?<=[。！？]))(?!{_TIME}(?!\w))"
        rf"(?P<name>{_NAME}|\[{_NAME}\])(?: {_TIME}| ?{_NOTE})?(?: ?:(?!\S)|:(?=[^\W\d])|：)"
    ),
    # "Speaker 1 0:07", on a line by itself.
    re.compile(rf"{_LINE_START}(?!{_TIME})(?P<name>{_NAME})(?: [-|])? {_TIME}(?=[\n\v]|$)"),
    re.compile(rf"{_LINE_START}(?P<name>[QA])\.(?= )"),
]
_NUMBER = re.compile(r"(?<![\w.,:/$€£¥#^-])\d{1,4}(?![\w%°'’]|[.,:/-]\w)")
_MAYBE_SPOKEN = [
    # Sounds, notes and page marks in brackets. A footnote may be long, and may hold brackets.
    re.compile(r"\[(?:[^\[\]]|\[[^\[\]]{0,80}\]){0,2000}+\]"),
    re.compile(r"\{(?:[^{}]|\{[^{}]{0,80}\}){0,2000}+\}"),
    re.compile(r"[(（【](?:[^()（）【】\n]|\([^()]{0,80}\)){0,600}+[)）】]"),
    # Times, and the numbers of a list's items.
    re.compile(rf"(?<![\w:]){_TIME}(?: ?[-–] ?{_TIME})?(?: -(?= )|:(?!\S))?(?![\w:])"),
    re.compile(rf"{_LINE_START}\d{{1,3}}[.)](?= \w)"),
    # The start and end in seconds, as Audacity's labels have them.
    re.compile(rf"{_LINE_START}\d+\.\d+ \d+\.\d+(?!\S)"),
    # The marks of footnotes and the numbers of verses, where they touch a word.
    re.compile(r"[¹²³⁴⁵⁶⁷⁸⁹⁰]+|(?<=[^\W\d_]{2}|[^\W\d_][.,;:!?”\"’)]|[.,;!?][”\"’)])\^?\d{1,3}(?![\w%]|[.,:]\d)"),
    re.compile(r"(?<!\S)\d{1,3}(?=[A-Z](?:[a-z]| [a-z]))"),
]
# A line of up to five words that no mark ends. One or two letters are too little for the audio to decide on.
_SHORT_LINE = re.compile(r"(?<![^\n\v])(?=[^\n\v]{3})(?:[\w'’.,-]+ ){0,4}\w+(?= ?\v)")
_HYPHEN_AT_WRAP = re.compile(rf"(?<=[^\W_])[-‐\xad¬]{_WRAP}(?=[^\W_])")
_WRAP_WITHOUT_SPACE = re.compile(rf"(?<=[{UNSPACED}，。、！？]){_WRAP}(?=[{UNSPACED}])")


class Turn(NamedTuple):
    """A mark in the text that says who speaks from there on."""

    # The index of its first character in the text.
    start: int
    # Empty where the mark only says that the speaker changes.
    name: str
    # Where its label ends, for a mark such as "Anna:". If those words are spoken, they were no label.
    label_end: int | None = None
    # False for a label that the text has only once, which may well be ordinary words.
    is_likely: bool = True


@dataclass(frozen=True)
class Document:
    """A text without its markup, with a line break wherever the layout ends a sentence."""

    text: str
    # The spans that may or may not be spoken. They may overlap.
    optional: tuple[Extent, ...] = ()
    # Those of them that are plain numbers: mostly spoken, but some number a page, a line or a verse.
    numbers: frozenset[Extent] = frozenset()
    # The hyphens that ended a line. Each either split a word there, or belongs to the word.
    hyphens: tuple[int, ...] = ()
    turns: tuple[Turn, ...] = ()

    def without_asides(self) -> str:
        """Return the text with spaces in place of what may not be spoken, such as bracketed notes.

        Plain numbers stay.
        """
        characters = list(self.text)
        for start, end in set(self.optional) - self.numbers:
            characters[start:end] = " " * (end - start)
        return "".join(characters)

    def sample(self, size: int) -> str:
        """Return up to `size` characters from the middle of the running text, to tell its language by."""
        text = " ".join(self.without_asides().split()) or self.text
        return text[max(0, (len(text) - size) // 2) :][:size]


def read_document(path: Path, encoding: str | None, tags: tuple[str, ...] = ()) -> Document:
    """Read a file of subtitles or plain text, or raise RecordingError."""
    try:
        if path.stat().st_size > LARGEST_BYTES:
            raise UserError(f"{path} is over {LARGEST_BYTES // 10**6} MB. Give each recording its own text.")
        document = parse(read_whole(path, encoding), tags, path.suffix.lower() != ".txt")
    except (UserError, OSError) as error:
        raise RecordingError("unreadable_text", str(error).rstrip(".")) from error
    if not any(map(str.isalnum, document.text)):
        problem = "holds no words" if path.suffix.lower() == ".txt" else "holds no words in timed cues"
        raise RecordingError(
            "unreadable_text", f"{path.name} {problem}. Mend it, or move it away to have the recording transcribed"
        )
    return document


def parse(content: str, tags: tuple[str, ...] = (), is_subtitles: bool = False) -> Document:
    """Return the running text of a file's content. The declared `tags`, such as [laugh], always stay in it."""
    lines = [" ".join(line.split()) for line in normalize(content).replace("\f", "\n\n").splitlines()]
    if is_subtitles or subtitles.is_subtitles(lines):
        text = _joined_cues(subtitles.cue_texts(lines))
    else:
        text = _joined_lines(lines)
    text, voices, hyphens = _without_marks(text)

    tag_starts = [tag.start() for tag in pattern_of(tags).finditer(text)]
    labels = list(_labels(text))
    asides = {found.span() for pattern in _MAYBE_SPOKEN for found in pattern.finditer(text)}
    asides |= {label.span() for label in labels} | _captions(text)
    numbers = {number.span() for number in _NUMBER.finditer(text)}
    optional = [
        (start, end)
        for start, end in sorted(asides | numbers)
        if bisect_left(tag_starts, start) == bisect_left(tag_starts, end)
    ]
    names = [label["name"].strip("[]") for label in labels]
    counts = Counter(map(str.casefold, names))
    turns = voices + [
        Turn(label.start(), name, label.end(), counts[name.casefold()] > 1)
        for label, name in zip(labels, names, strict=True)
    ]
    # The sort is stable, so a name comes after the dash before it, and overrules that.
    turns.sort(key=lambda turn: turn.start)
    return Document(text.replace(_WRAP, " "), tuple(optional), frozenset(numbers), tuple(hyphens), tuple(turns))


def _labels(text: str) -> Iterator[re.Match[str]]:
    for pattern in _LABELS:
        yield from pattern.finditer(text)


def _captions(text: str) -> set[Extent]:
    """Return the short lines whose words all have capitals, such as a speaker's name, "DOOR SLAMS" or "Paris, 1942"."""
    # Where a whole text is in capitals, they say nothing.
    if sum(map(str.islower, text)) < sum(map(str.isupper, text)):
        return set()
    return {line.span() for line in _SHORT_LINE.finditer(text) if line[0].istitle() or line[0].isupper()}


def _is_label(line: str) -> bool:
    return any(pattern.match(line) for pattern in _LABELS)


def _plain_lines(text: str) -> list[str]:
    return [" ".join(line.split()) for line in without_decoration(text).split("\n")]


def _has_no_sentence_marks(lines: list[str]) -> bool:
    return sum(len(sentence_ends(f"{line} ")) for line in lines) < len(lines) / 20


def _joined_cues(cues: list[str]) -> str:
    """Return the subtitle cues as one text. Where they have no full stops, each counts as a sentence."""
    cues = [_WRAP.join(filter(None, _plain_lines(cue))) for cue in cues]
    cues = [cue for cue in cues if cue]
    if _has_no_sentence_marks(cues):
        return "\n".join(cues)
    # The space keeps two cues apart in Thai and Chinese too, and a hyphen that breaks off a word from the next cue.
    return _WRAP.join(cue if cue[-1] in "，。、！？" else f"{cue} " for cue in cues)


def _joined_lines(lines: list[str]) -> str:
    """Return the lines of a plain text as one text. Each paragraph ends a sentence."""
    lines = _plain_lines(without_tags("\n".join(lines)))
    filled = [line for line in lines if line]
    if _has_no_sentence_marks(filled):
        # Each line counts as a sentence, unless it ends within a word.
        return re.sub(r"(?<=\w[-\xad])\n(?=\w)", _WRAP, "\n".join(filled))
    has_a_sentence_a_line = sum(map(pages.is_finished, filled)) > 0.8 * len(filled)
    text = "\n".join(pages.rejoined(lines, _is_label))
    paragraphs = [paragraph.strip().split("\n") for paragraph in re.split(r"\n\n+", text)]
    joined = []
    for paragraph in paragraphs:
        for line, following in zip(paragraph, [*paragraph[1:], None], strict=True):
            ends_sentence = following is None or (has_a_sentence_a_line and _opens_sentence(following))
            joined += [line, "\n" if ends_sentence else _WRAP]
    return "".join(joined).strip()


def _opens_sentence(line: str) -> bool:
    return not line[:1].islower() and not line.startswith("{")


def _without_marks(text: str) -> tuple[str, list[Turn], list[int]]:
    """Remove a text's marks of a change of speaker, and its line ends within words.

    Return the text, its changes of speaker, and the positions of the hyphens that ended a line.
    """
    marks = re.compile(rf"(?P<voice>{VOICE.pattern}) ?|(?P<hyphen>{_HYPHEN_AT_WRAP.pattern})")
    text = _WRAP_WITHOUT_SPACE.sub("", text)
    found = list(marks.finditer(text))
    pieces, done = [], 0
    for mark in found:
        pieces.append(text[done : mark.start()] + _replacement(mark))
        done = mark.end()
    turns, hyphens = [], []
    for mark, end in zip(found, accumulate(map(len, pieces)), strict=True):
        if mark["voice"]:
            turns.append(Turn(end, (mark[2] or "").strip()))
        elif mark.string[mark.end()].islower() and mark.string[mark.start() - 1].isalpha():
            hyphens.append(end - 1)
    return "".join([*pieces, text[done:]]), turns, hyphens


def _replacement(mark: re.Match[str]) -> str:
    if mark["hyphen"]:
        return "-"
    # A name may follow a voice mark, as it may follow the start of a line.
    return "" if mark.start() == 0 or mark.string[mark.start() - 1] in f"\n{_WRAP}{{" else _WRAP
