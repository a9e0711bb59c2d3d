"""Removing the markup of subtitles and books, which is never spoken.

Two marks pass from the readers of files to the parser in `document`: WebVTT's `<v Name>` stands for any change of
speaker, and curly brackets enclose words that may or may not be spoken.
"""

import html
import re

VOICE = re.compile(r"<v(?:\.[^\s<>]*)?(?: ([^<>\n]*))?>")
# A change to a speaker who is not named.
NEW_SPEAKER = "<v>"

_LINE_BREAK_TAG = re.compile(r"(?:<br\s*/?>|\[br\])\n?", re.IGNORECASE)
_PARAGRAPH_TAG = re.compile(r"</?(?:p|div|h\d)(?: [^<>]*)?>", re.IGNORECASE)
# Ruby readings, tags other than a voice's, the times of single words, and the styles of SubStation Alpha.
_TAG = re.compile(
    r"<rt>[^<>]*</rt>|<(?!v[ .>])/?[A-Za-z][\w.:-]*(?: ?/| [^<>\n=]*=[^<>\n]*)?>|<lang [\w-]+>"
    r"|< ?/? ?[biu] ?>|<[\d:.]+>|\{[\\/][^{}]*\}|\{[biu]\}"
)
# Other words in angle brackets may be a sound, or speech from off the screen.
_ANGLED = re.compile(r"<(?!v[ .>])([^\W\d][^<>{}]{0,200})>")
# Downloaded captions are often escaped twice, as in "&amp;#39;".
_ENTITY = re.compile(r"&(?:amp;)*(#?\w+;)")
_CHEVRONS = re.compile(r"(?<!\S)(?:>>+|≫) *")
# A terminal's colour codes, control characters, and soft hyphens within a line.
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0-\x08\x0e-\x1f\u200e\u200f\u202a-\u202e\u2060\ufeff]|\xad(?!\n)")
# A scene break, an underline, or the fence around pasted text.
_ORNAMENT_LINE = re.compile(r"^[ \t]*(?:[-*_=~#+•·⁂—–`][ \t]*)+$", re.MULTILINE)
# Stars stress a word, as in *never*, or describe a sound, as in *sighs*.
_STARRED = re.compile(r"(?<![\w*])\*(?=\w)([^*{}]{1,80})(?<=\S)\*(?![\w*])")
_DECORATION = re.compile(
    r"""
      [♩♪♫♬†‡¶•]                                      # song, footnote signs and bullets
    | [\U0001f300-\U0001faff][\ufe0f\u200d]*          # emoji, such as the notes around a song
    | (?<![^\W_])_+ | _+(?![^\W_])                    # _italics_, but not snake_case
    | (?<![\d*])(?<!\d\ )\*+ | \*++(?!\ ?\d)          # **bold** and footnote stars, but not 2 * 3
    | (?<!\S)[=~](?=[^\W\d]) | (?<=[^\s\d=])[=~](?![\w=])  # =bold=
    | (?<!\S)\#++(?!\d) | (?<=[.,!?])\#               # Markdown's headings, and # song #
    | ^[ \t]*(?:>\ )+                                 # Markdown's quotations
    | ^[ \t]*-\ (?!\d)                                # a hyphen as a bullet
    """,
    re.VERBOSE | re.MULTILINE,
)


def without_tags(text: str) -> str:
    """Return the text without HTML's and subtitles' tags, and with `>>` turned into the mark of a new speaker."""
    # Entities come first, since a converter may have escaped the tags too.
    text = _ENTITY.sub(lambda entity: html.unescape(f"&{entity[1]}"), text)
    text = _TAG.sub("", _PARAGRAPH_TAG.sub("\n\n", _LINE_BREAK_TAG.sub("\n", text)))
    return _CHEVRONS.sub(NEW_SPEAKER, _INVISIBLE.sub("", _ANGLED.sub(r"{\1}", text)))


def without_decoration(text: str) -> str:
    """Return the text without the signs that plain text uses for italics, headings, scene breaks and song."""
    text = _STARRED.sub(r"{\1}", _ORNAMENT_LINE.sub("", text))
    return _DECORATION.sub("", text)


def as_optional(text: str) -> str:
    """Return the text in curly brackets, which mark it as perhaps not spoken. White space at its end stays outside."""
    words = text.rstrip()
    return f"{{{words}}}{text[len(words) :]}"
