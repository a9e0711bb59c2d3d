"""The spoken words of SRT and WebVTT files. Their times are not needed: the words are found in the speech."""

import html
import re
from collections.abc import Iterable, Iterator

from tts_ds.text.tags import pattern_of

_TIMES = re.compile(r"\s*-?\d+[:.,]\d+[\d:.,]*\s*-+\s*>\s*\d+[:.,]\d+")
_MARKUP = re.compile(r"<rt>.*?</rt>|</?[A-Za-z][^<>]*>|<[\d:.]+>|\{[\\/][^{}]*\}|\{[biu]\}")
# Sounds and song, as they are written for the deaf. Round brackets count where they shout, or stand apart.
_NOT_SPEECH = re.compile(
    r"\[[^\[\]]*\]|^\([^()]*\)$|^\([a-z ]+\)|(?<=[.!?] )\([a-z ]+\)$|\([^()a-z]*[A-Z]{3}[^()a-z]*\)|[♪♫]+"
)
_NEW_SPEAKER = re.compile(r"^(?:>>+|[-–—](?!\d))\s*|^[A-Z][A-Z.' \d]{1,30}:\s+")


def spoken_cues(lines: Iterable[str], tags: tuple[str, ...] = ()) -> Iterator[list[str]]:
    """Yield the lines of each cue, with no sounds but `tags`, and none that a rolling caption repeats."""
    before: list[str] = []
    has_word_times = False
    for cue in _cues(lines):
        spoken = [line for raw in cue if (line := _spoken(raw, tags))]
        has_word_times |= any("<c>" in raw for raw in cue)
        overlap = max(count for count in range(len(before) + 1) if spoken[:count] == before[len(before) - count :])
        if fresh := spoken[overlap * (has_word_times or len(spoken) + len(before) > 2) :]:
            yield fresh
        before = spoken or before


def _cues(lines: Iterable[str]) -> Iterator[list[str]]:
    cue: list[str] | None = None
    for line in lines:
        if _TIMES.match(line):
            if cue:
                # With no blank line before it, this cue's number has joined the last one's text.
                yield cue[:-1] if cue[-1].strip().isdigit() else cue
            cue = []
        elif cue is not None and line.strip():
            cue.append(line)
        elif cue:
            yield cue
            cue = None
    if cue:
        yield cue


def _spoken(line: str, tags: tuple[str, ...]) -> str:
    line = html.unescape(_MARKUP.sub("", line.replace("\\N", " ").replace("\\h", " "))).strip()
    for unspoken in (_NEW_SPEAKER, _NOT_SPEECH, _NEW_SPEAKER):
        line = unspoken.sub(lambda found: found[0] if pattern_of(tags).fullmatch(found[0]) else "", line).strip()
    return " ".join(line.split())
