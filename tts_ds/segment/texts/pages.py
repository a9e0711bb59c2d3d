"""Undoing the layout of a printed page: page numbers, running heads and footnotes that interrupt a sentence."""

import re
from collections.abc import Callable

from tts_ds.segment.texts.markup import as_optional

# A footnote's mark may follow the full stop.
_FINISHED = re.compile(r"[.!?…。！？؟।](?:\W|\[\w{1,3}\]|[¹²³⁴⁵⁶⁷⁸⁹⁰])*$|[^\W\d][.!?]\W*\d{1,3}$")
_GOES_ON = re.compile(r"(?:[,;]|[^\W\d][-\xad])$")
_BRACKETED = re.compile(r"\[[^\[\]]*\]")
# A heading has at most this many characters, and this many words without a capital.
_LONGEST_HEADING, _MOST_SMALL_WORDS = 60, 3
# This many lines, of footnotes, page numbers and running heads, may stand between the two parts of a sentence.
_LONGEST_INTERRUPTION = 12


def is_finished(line: str) -> bool:
    """Return True if the line ends with the end of a sentence."""
    return bool(_FINISHED.search(line[-30:]))


def rejoined(lines: list[str], is_label: Callable[[str], bool]) -> list[str]:
    """Return a page's lines with each sentence whole again, and whatever interrupted it marked as perhaps unspoken.

    A heading between two sentences becomes a paragraph by itself. `is_label` tells the lines that open with a
    speaker's name or a time.
    """
    has_small_letters = sum(map(_has_small_letters, lines)) > sum(map(str.isupper, lines)) / 2
    is_heading = [
        _is_heading(lines, index, has_small_letters) and not is_label(line) for index, line in enumerate(lines)
    ]
    joined: list[str] = []
    index = 0
    while index < len(lines):
        line = lines[index]
        if is_heading[index] and not _runs_on(lines, index):
            joined += ["", as_optional(line), ""]
            index += 1
        elif not line or is_finished(line):
            joined.append(line)
            index += 1
        else:
            rest = _rest_of_sentence(lines, index, is_heading)
            between = [as_optional(text) for text in lines[index + 1 : rest] if text]
            if between and line.endswith(("-", "\xad")):
                # The second half of a hyphenated word moves up to its first half.
                half, _, remainder = lines[rest].partition(" ")
                joined += [line, half, *between, *filter(None, [remainder])]
                index = rest + 1
            else:
                joined += [line, *between]
                index = rest
    return joined


def _has_small_letters(line: str) -> bool:
    return line != line.upper()


def _is_heading(lines: list[str], index: int, has_small_letters: bool) -> bool:
    """Return True for a short line that looks like a heading, a page number or a running head."""
    line = lines[index]
    if not line or len(line) > _LONGEST_HEADING or line[0].islower() or _GOES_ON.search(line):
        return False
    if _BRACKETED.fullmatch(line) or "<v" in line:
        return False
    is_number = any(map(str.isdigit, line)) and not any(map(str.isalpha, line))
    is_set_apart = not any(lines[max(0, index - 1) : index]) and not any(lines[index + 1 : index + 2])
    is_title = is_set_apart and sum(word.islower() for word in line.split()) <= _MOST_SMALL_WORDS
    return not is_finished(line) and (is_number or is_title or (has_small_letters and line.isupper()))


def _runs_on(lines: list[str], index: int) -> bool:
    """Return True if a line that is set apart only begins a sentence, as in a text with a blank after every line."""
    following = "".join(lines[index + 1 : index + 3])
    return _has_small_letters(lines[index]) and following[:1].islower()


def _rest_of_sentence(lines: list[str], index: int, is_heading: list[bool]) -> int:
    """Return the index of the line that continues the unfinished line at `index`, or else the next index."""
    following = range(index + 1, min(len(lines), index + 2 + _LONGEST_INTERRUPTION))
    body = [other for other in following if lines[other] and not is_heading[other]]
    if not body or body[0] == index + 1:
        return index + 1
    # A paragraph that opens with a small letter continues a sentence, whatever stands before it.
    for other in body:
        if lines[other][0].islower() and (other == body[0] or not lines[other - 1] or is_heading[other - 1]):
            return other
    # With a capital, it does so only after a page's number.
    is_page_break = any(character.isdigit() for line in lines[index + 1 : body[0]] for character in line)
    return body[0] if is_page_break else index + 1
