"""WeTextProcessing's compiled grammars. They take a second to load, so that waits for a text that needs them."""

from functools import lru_cache

# Their time grows faster than the text.
_LONGEST = 300


@lru_cache(maxsize=1 << 14)
def by_grammar(text: str, language: str) -> str:
    """Return the grammar's reading of the text, or the text itself if it has none."""
    from wetext import Normalizer

    try:
        return (len(text) <= _LONGEST and Normalizer(lang=language, operator="tn").normalize(text)) or text
    except (AssertionError, IndexError, TypeError, UnicodeError):
        return text
