"""Reads and checks the texts to speak, and their lexicon. A file has one text a line, in UTF-8 or UTF-16."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from tts_ds.errors import UserError
from tts_ds.text.lexicon import Lexicon
from tts_ds.text.lexicon_file import parse_lexicon
from tts_ds.utils.encodings import decoded
from tts_ds.utils.files import user_path

# About an hour of speech, which is held in memory until its file is written.
MAX_CHARACTERS = 50_000
MAX_FILE_BYTES = 16 << 20
MAX_LEXICON_BYTES = 4 << 20

# A file, or each word with how it is said.
LexiconSource = str | os.PathLike[str] | Mapping[str, str] | Lexicon


def check_text(text: str, name: str, limit: int = MAX_CHARACTERS) -> None:
    """Raise UserError unless the text is a string with some content and at most `limit` characters."""
    if not isinstance(text, str):
        raise UserError(f"{name} is a {type(text).__name__}. Give a string.")
    if not text.strip():
        raise UserError(f"{name} is empty. Give some words to say.")
    if len(text) > limit:
        raise UserError(f"{name} has {len(text):,} characters, and the limit is {limit:,}. Give a shorter one.")


def read_texts(path: Path) -> dict[str, str]:
    """Return the texts of a file, each under a name such as "Line 3 of FILE". Blank lines are skipped."""
    texts = {}
    content = _plain_text(path, MAX_FILE_BYTES, "Give a file with one text a line.", "Split it into several files.")
    for number, line in enumerate(re.split(r"\r\n|\r|\n", content), 1):
        if text := line.strip():
            check_text(text, name := f"Line {number} of {path}")
            texts[name] = text
    if not texts:
        raise UserError(f"{path} holds no text. Write one text on each line.")
    return texts


def read_lexicon(source: LexiconSource | None) -> Lexicon:
    """Return the lexicon in a file or a mapping, or an empty one for None."""
    if isinstance(source, Lexicon | None):
        return source or Lexicon()
    if isinstance(source, Mapping):
        return Lexicon.of_mapping(source)
    if not isinstance(source, str | os.PathLike):
        raise UserError(f"The lexicon is a {type(source).__name__}. Give a file's path, or a dict of words.")
    path = user_path(os.fspath(source))
    fixes = "Give a file with a word and how to say it on each line.", "Keep the words that your texts have."
    return parse_lexicon(_plain_text(path, MAX_LEXICON_BYTES, *fixes), str(path))


def _plain_text(path: Path, limit_bytes: int, if_unreadable: str, if_too_large: str) -> str:
    content = read_text(path, limit_bytes, if_unreadable, if_too_large)
    if "\0" in content:
        raise UserError(f"{path} holds NUL bytes, so it is not plain text. Save it as UTF-8.")
    # Files that were joined keep a byte order mark in mid-file, and DOS tools end with Ctrl-Z.
    return content.replace("\ufeff", "").rstrip("\x1a")


def read_text(path: Path, limit_bytes: int, if_unreadable: str, if_too_large: str) -> str:
    """Read and decode a user's text file of at most `limit_bytes`. The last two arguments are the fixes to advise."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit_bytes + 1)
        if len(raw) > limit_bytes:
            raise UserError(f"{path} is larger than the limit of {limit_bytes >> 20} MB. {if_too_large}")
        return decoded(raw)
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). {if_unreadable}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from error
