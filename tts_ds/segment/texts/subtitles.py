"""The text of SRT and WebVTT files, cue by cue. Their times are not needed, as the words are found in the speech."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from tts_ds.segment.texts.markup import NEW_SPEAKER, VOICE, as_optional, without_tags
from tts_ds.text.comparison.words import UNSPACED

_TIME = r"-?\d+[:.,]\d+[\d:.,]*"
# Whisper prints the times in brackets, with the words after them. WebVTT may have settings there.
# A cue that was pasted as one line has its number before them.
_TIMES = re.compile(rf"\s*(?:\d+\s+)?\[?{_TIME}\s*[-–—]+\s*>\s*{_TIME}\]?(?:\s+(?:[a-z]+|[XY][12]):\S+)*(?P<words>.*)")
# The joined pieces of a stream each begin with a header.
_WEBVTT_BLOCK = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|$)")
# SubStation Alpha and MicroDVD break a line so, and converters leave that in.
_LINE_BREAK = re.compile(r"\\[Nn]|(?<=\S)\|(?=\S)")
_DASH = r"(?:-(?!\d)|[–—‐])-?\s*"
_WORD = re.compile(rf"(?:{VOICE.pattern}\s*)*(?:[{UNSPACED}][^\w<]*|[^\s{UNSPACED}]+\s*)")
# A .txt file is taken for subtitles if times stand on one of its first lines.
_HEAD_LINES = 20
# Captions are taken to roll if this many cues, and a third of all, repeat the cue before.
_LEAST_ROLLING_CUES = 10
_LONGEST_REPEAT = 200


def is_subtitles(lines: Sequence[str]) -> bool:
    """Return True if a file with these lines holds timed cues."""
    return any(_TIMES.match(line) for line in lines[:_HEAD_LINES])


def cue_texts(lines: Sequence[str]) -> list[str]:
    """Return the text of each cue, with every change of speaker marked as WebVTT's `<v>` does.

    Rolling captions repeat the end of the cue before, and that repeat is removed. In other files a speaker may have
    said the words twice, so they are marked as perhaps unspoken.
    """
    cues = [_words_of(cue) for cue in _cues(lines)]
    cues = [cue for cue in cues if cue]
    repeats = [_repeated_words(before, cue) for before, cue in pairwise([[], *cues])]
    has_word_times = any("<c>" in line for line in lines)
    is_rolling = has_word_times or sum(map(bool, repeats)) >= max(_LEAST_ROLLING_CUES, len(cues) / 3)
    texts = []
    for words, count in zip(cues, repeats, strict=True):
        repeated, fresh = "".join(words[:count]), "".join(words[count:])
        if repeated and not is_rolling:
            fresh = as_optional(repeated) + fresh
        if fresh:
            texts.append(fresh.strip())
    return texts


def _cues(lines: Sequence[str]) -> Iterator[list[str]]:
    """Yield the lines of each subtitle cue.

    A cue runs up to the next one's number or times, whatever blank lines it holds.
    """
    starts = [index for index, line in enumerate(lines) if _TIMES.match(line)]
    header = "\n".join(lines[: starts[0]]).split() if starts else []
    is_webvtt, is_numbered = header[:1] == ["WEBVTT"], bool(header) and header[-1].isdigit()
    for start, end in pairwise([*starts, len(lines)]):
        body = [line.strip() for line in lines[start + 1 : end]]
        if end < len(lines):
            body = _without_next_name(body, is_webvtt, is_numbered)
        for index in range(1, len(body)):
            if is_webvtt and not body[index - 1] and _WEBVTT_BLOCK.match(body[index]):
                body = body[:index]
                break
        yield [_TIMES.sub(r"\g<words>", lines[start], count=1), *body]


def _without_next_name(body: list[str], is_webvtt: bool, is_numbered: bool) -> list[str]:
    """Return the lines between two cues' times, without the number or the name of the second cue."""
    filled = [index for index, line in enumerate(body) if line]
    if is_numbered and filled and body[filled[-1]].isdigit():
        return body[: filled[-1]]
    is_set_apart = len(body) >= 2 and body[-1] and not body[-2]
    if is_set_apart and len(filled) > 1 and (is_webvtt or body[-1].isdigit()):
        return body[:-1]
    return body


def _words_of(cue: list[str]) -> list[str]:
    """Return a subtitle cue's words, each with the speaker marks before it and the white space after it."""
    lines = without_tags(_LINE_BREAK.sub("\n", "\n".join(cue)).replace("\\h", " ")).split("\n")
    marked = []
    for line in filter(None, map(str.strip, lines)):
        if re.match(_DASH, line):
            # Two speakers may share the line, as in "- Tea? - No."
            line = re.sub(rf"^{_DASH}|(?<=[.!?…] ){_DASH}", NEW_SPEAKER, line)
        marked.append(line)
    return [word[0] for word in _WORD.finditer("\n".join(marked))]


def _repeated_words(before: list[str], cue: list[str]) -> int:
    """Return how many words at the start of the cue are the last words of the cue before."""
    earlier = [re.sub(r"\W", "", word).casefold() for word in before[-_LONGEST_REPEAT:]]
    later = [re.sub(r"\W", "", word).casefold() for word in cue[:_LONGEST_REPEAT]]
    for count in range(min(len(earlier), len(later)), 0, -1):
        if earlier[-count:] == later[:count] and any(later[:count]):
            return count
    return 0
