"""Replacing typographic forms of marks and letters by plain ones. NFKC would also flatten IPA, such as tʰ."""

import re
import unicodedata

_PLAIN = str.maketrans(
    dict.fromkeys("‘’‚‛‹›", "'")
    | dict.fromkeys("“”„‟«»", '"')
    | dict.fromkeys("‐‑‒–−", "-")
    | dict.fromkeys("\u00ad\ufeff\u2060", "")
    | {"…": "...", "℃": "°C", "℉": "°F"}
)
_LONG_DASH = re.compile(r"(?:(?<! ) +)?[—―]+ *")
# Ligatures, and full-width digits, letters and signs. Full-width punctuation is proper to Chinese and Japanese.
_OTHER_FORMS = re.compile("[\ufb00-\ufb06０-９Ａ-Ｚａ-ｚ＄％￡￥]+")
_FRACTION = re.compile(r"(\d?)([¼-¾⅐-⅞])")
_SPACES = str.maketrans(dict.fromkeys("\u00a0\u2007\u2009\u202f", " ") | {"⁄": "/"})


def folded(text: str) -> str:
    """Return the text in plain marks and letters. ½ becomes 1⁄2, whose slash says that it is no date."""
    if text.isascii():
        return text
    text = _OTHER_FORMS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text.translate(_PLAIN))
    text = _FRACTION.sub(lambda found: f"{found[1]} ".lstrip() + unicodedata.normalize("NFKC", found[2]), text)
    return _LONG_DASH.sub(" - ", text)


def with_plain_spaces(text: str) -> str:
    """Return the text with plain spaces and slashes. Call it last, as the special ones tell how to read a number."""
    return text if text.isascii() else text.translate(_SPACES)
