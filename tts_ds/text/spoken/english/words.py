"""English numerals, and the words around a number that tell what it is."""

from tts_ds.text.spoken import numerals
from tts_ds.text.spoken.notation import Number, region_of
from tts_ds.text.spoken.spans import Found

# A number before one of these counts nothing, and describes nothing.
FUNCTION_WORDS = (
    r"(?:a|an|the|and|or|but|nor|so|of|in|on|at|to|for|from|by|with|without|per|as|than|that|which|who|when|while|"
    r"if|because|before|after|until|since|during|into|over|under|about|is|are|was|were|be|been|has|have|had|will|"
    r"would|can|could|he|she|it|we|they|you|I|his|her|its|our|their|my|your|this|these|those|there|each|every|"
    r"last|next|now|today|tomorrow|yesterday|ago|off|more|less|only|alone|please|up|down|out|away|apart|long|"
    r"tall|high|wide|deep|then|not)\b"
)
PLURAL_NOUN = rf"(?!{FUNCTION_WORDS})(?:\p{{Ll}}+[^\Wsu]s|people|men|women|children|feet|staff|police)\b"
LABELS = (
    r"\b(?:call|dial|phone|tel|text|fax|ring|reach|number|mobile|hotline|pin|code|passcode|password|zip|"
    r"ext|extension|account|card|serial|id|order|reference|ticket|tracking|ending)\w{0,3}\b"
)


def is_american(language: str) -> bool:
    """Return whether the tag names North American English, or no region."""
    return region_of(language) in ("", "US", "CA", "PH")


def cardinal(digits: str, language: str) -> str:
    """Return the number as its region says it: with "and" after the hundreds, outside North America."""
    form = "numbering" if is_american(language) else "numbering-verbose"
    return numerals.cardinal(digits, language, form).replace("-", " ").replace(",", "")


def in_words(number: Number, language: str) -> str:
    """Return a whole or decimal number in English words."""
    words = cardinal(number.whole, language)
    return f"{words} point {numerals.digit_by_digit(number.fraction, 'en')}" if number.fraction else words


def ordinal(value: int, language: str) -> str:
    """Return the number as an English ordinal, such as "twenty first"."""
    form = "ordinal" if is_american(language) else "ordinal-verbose"
    return numerals.form(value, "en", form).replace("-", " ").replace(",", "")


def in_pairs(digits: str, language: str) -> str:
    """Return three or four digits as years and rooms are said: "nineteen oh five", "three twelve"."""
    if len(digits) not in (3, 4) or digits[0] == "0" or digits[-3:-1] == "00":
        return cardinal(digits, language)
    return f"{cardinal(digits[:-2], language)} {'hundred' if digits.endswith('00') else pair(digits[-2:])}"


def pair(digits: str) -> str:
    """Return two digits as minutes are said: "oh five", "thirty"."""
    return f"oh {cardinal(digits[1], 'en')}" if digits[0] == "0" else cardinal(digits, "en")


def precedes_noun(found: Found) -> bool:
    """Return whether the next word may be one that the number counts or describes."""
    return found.after.startswith(" ") and found.precedes(rf"(?!{FUNCTION_WORDS})\p{{L}}")
