"""Sounds that a corpus writes in square brackets, such as [laugh]. One that is declared is a single token."""

import re
from collections.abc import Iterable
from functools import lru_cache

from tts_ds.errors import UserError
from tts_ds.text.normalize import normalize

_NAME = re.compile(r"[^\W\d_][\w' -]{0,39}")


def declared(names: Iterable[str], key: str = "text.tags") -> tuple[str, ...]:
    """Return each name as its tag, in brackets and small letters. `key` is the key or flag that gave them."""
    tags = []
    for name in names:
        words = " ".join(normalize(name).removeprefix("[").removesuffix("]").lower().split())
        if not _NAME.fullmatch(words) or words.startswith("pause "):
            raise UserError(f"{key} has {name[:60]!r}, which cannot be a tag. Give a word or a few, such as laugh.")
        tags.append(f"[{words}]")
    return tuple(dict.fromkeys(tags))


@lru_cache(maxsize=64)
def pattern_of(tags: tuple[str, ...]) -> re.Pattern[str]:
    """Return a pattern that finds these tags in any letter case and spacing, with the whole tag as its group."""
    names = [r"\s+".join(map(re.escape, tag[1:-1].split())) for tag in tags]
    return re.compile(rf"(\[\s*(?:{'|'.join(names) or '(?!)'})\s*\])", re.IGNORECASE)


def split(text: str, tags: tuple[str, ...]) -> list[str]:
    """Return the text's words and its tags in turn, with the tags at the odd indexes and written as declared."""
    if not tags:
        return [text]
    parts = pattern_of(tags).split(normalize(text))
    parts[1::2] = [f"[{' '.join(tag[1:-1].lower().split())}]" for tag in parts[1::2]]
    return parts


def without(text: str, tags: tuple[str, ...]) -> str:
    """Return the text with its tags left out."""
    parts = split(text, tags)
    return text if len(parts) == 1 else " ".join(filter(None, map(str.strip, parts[::2])))
