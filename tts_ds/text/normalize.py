"""The Unicode normalisation that every text gets, in `prepare` and at synthesis alike."""

import unicodedata


def normalize(text: str) -> str:
    """Compose accents (NFC) and trim. Case, digits and compatibility forms stay as written: they may be spoken."""
    return unicodedata.normalize("NFC", text).strip()
