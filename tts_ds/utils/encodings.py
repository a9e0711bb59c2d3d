"""Choosing the encoding in which a user's text file is read."""

import codecs

import webencodings


def codec_of(start: bytes, fallback: str = "utf-8") -> str:
    """Return the codec for a file that begins with these bytes. Read with it, the text may begin with the mark.

    A byte-order mark decides first. Then bytes that are valid UTF-8 are taken for that, since text in another encoding
    hardly ever is. So `fallback` serves the older files of a folder without garbling the rest.
    """
    name = "utf-8" if _is_utf_8(start) else fallback
    return webencodings.decode(start[:4], webencodings.Encoding(name, codecs.lookup(name)))[1].codec_info.name


def decoded(content: bytes) -> str:
    """Return the text in the encoding that its byte-order mark names, or else as UTF-8. It may raise UnicodeError."""
    return webencodings.decode(content, "utf-8", errors="strict")[0]


def _is_utf_8(start: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeError:
        return False
    # UTF-16 and ISO-2022 can consist of ASCII's bytes alone, but then hold zeros or escapes.
    return b"\0" not in start.rstrip(b"\0") and b"\x1b" not in start
