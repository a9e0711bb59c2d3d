"""Rules for ordinals and fractions outside English: "am 14. August", "1er", "3ª", "7-й", "в 1990 году", "2/3"."""

import regex

from tts_ds.text.spoken import names, numerals, russian
from tts_ds.text.spoken.conventions import DOTTED_ORDINALS, conventions_of
from tts_ds.text.spoken.numerals import primary_of
from tts_ds.text.spoken.spans import GROUP_SPACE, Found, Outcome, Refusal, Rule, Said, any_of

FRACTION = r"(?:(?P<whole>\d{1,6})[ -])?(?P<top>[1-9]\d{0,2})(?P<slash>[/⁄])(?P<bottom>[1-9]\d{0,3})"
_DIGITS = rf"(?P<digits>[1-9]\d{{0,8}}(?:{GROUP_SPACE}\d{{3}})?)"
# The ending that a German ordinal takes after a word, and whether it always does.
_GERMAN_ENDINGS = (
    (r"\b(?:am|im|vom|zum|zur|beim|dem|den|des|(?:[msdk]?ein|ihr|unser|jed|dies)e[mn])", "ordinal-n", True),
    (r"\b(?:das|ins)", "ordinal", True),
    (
        r"\b(?:(?:in|an|auf|bei|mit|nach|seit|von|vor|aus|zu) der|(?:[msdk]?ein|ihr)e[rs]|bis|ab|seit)",
        "ordinal-n",
        False,
    ),
    (r"\b(?:der|die|(?:[msdk]?ein|ihr)e|jede[rs]?)", "ordinal", False),
    (r"\b(?:[msdk]?ein|ihr|unser)", "ordinal-r", False),
)
_GERMAN_OPENINGS = r"(?:D(?:er|ie|as|ann|anach|a)|E[rs]|Sie|Wir|Ich|Und|Aber|Bitte)\b"
_ARTICLES = r"\b(?:il|al|del|nel|dal|sul|el|su|suo|o|no|do|ao|seu|un|um)"
_AND = {"de": "und", "es": "y", "fr": "et", "it": "e", "pt": "e", "ru": "и"}


def rules(language: str) -> list[Rule]:
    """Return the language's rules for ordinals and fractions."""
    primary, found = primary_of(language), [Rule("fraction", FRACTION, _fraction)]
    if primary in DOTTED_ORDINALS:
        found.append(Rule("ordinal", r"(?P<digits>[1-9]\d{0,2})\.(?!\.|-(?! ?\d))", _dotted))
    if primary in ("es", "it", "pt"):
        found.append(Rule("ordinal", rf"{_DIGITS}\.?(?P<ending>[ºª°])(?! ?[CF]\b)", _by_gender))
    if endings := conventions_of(language).ordinal_endings:
        found.append(Rule("ordinal", rf"{_DIGITS}(?P<ending>{endings})", _by_ending))
    if primary == "de":
        found.append(
            Rule(
                "compound",
                r"(?P<digits>[1-9]\d{0,3})-?(?P<ending>ern?|fach\w*|mal\w*|\w+ig\w*)(?P<rest>-\p{L}+)?",
                _compound,
            )
        )
    if primary == "ru":
        found += russian.rules()
    return found


def is_fraction(found: Found) -> bool:
    """Return whether a slash between two numbers is likelier a fraction than a date, a score or a name."""
    top, bottom = int(found["top"]), int(found["bottom"])
    return bottom > 1 and (found["slash"] == "⁄" or (top < bottom and (bottom <= 10 or bottom in (16, 32, 64, 100))))


def _value(found: Found) -> int:
    return int(regex.sub(r"\D", "", found["digits"]))


def _dotted(found: Found) -> Outcome:
    language, value = found.language, _value(found)
    is_day = found.precedes(any_of(names.months_of(language)))
    if primary_of(language) == "de":
        for words, form, is_sure in _GERMAN_ENDINGS:
            # "Wählen Sie die 112." has no ordinal.
            if found.follows(words) and (is_sure or found.precedes(r"[,/-]|\p{L}")):
                # "am 3. Danach" is an ordinal too, whose stop ends the sentence.
                stop = "." if not found.after or found.precedes(_GERMAN_OPENINGS) else ""
                return Said(numerals.form(value, language, form) + stop, is_sure and not stop)
    if not found.precedes(r"[,/-]|\p{L}") and not found.follows(r"\b(?:wurden?|als)"):
        # The stop ends the text. Outside German, no word before tells that it makes an ordinal too.
        return None if primary_of(language) == "de" else Said(numerals.cardinal(found["digits"], language) + ".", False)
    if not is_day and found.before and found.precedes(r"\p{Lu}"):
        return Said(numerals.cardinal(found["digits"], language) + ".", is_sure=False)
    words = numerals.form(value, language, "ordinal-r") or next(iter(numerals.forms(value, language, "ordinal")), "")
    # Where CLDR has no ordinals, the stop stays to tell that this is one.
    if not words:
        return Said(numerals.cardinal(found["digits"], language) + ".", is_sure=False)
    return Said(words if found.after else f"{words}.", is_sure=False)


def _by_gender(found: Found) -> Outcome:
    language, value, ending = found.language, _value(found), found["ending"]
    is_named = found.follows(_ARTICLES) or found.precedes(rf"(?:de )?(?:{any_of(names.months_of(language))})")
    if ending != "ª" and not is_named and "." not in found[0] and (ending == "°" or value > 10):
        count = numerals.cardinal(str(value), language, "cardinal-masculine")
        degrees = names.with_unit(count, "angle-degree", value, language)
        # The two signs are typed for each other.
        return Said(degrees, is_sure=False) if degrees else None
    form = "ordinal-feminine" if ending == "ª" else "ordinal-masculine"
    words = numerals.form(value, language, form)
    short = numerals.form(value, language, f"{form}-adjective") or words
    is_sure = ending != "°" and value <= 10 and short == words
    return Said(short if found.precedes(r"(?!de\b|en\b)\p{L}{2}") else words, is_sure) if words else None


def _by_ending(found: Found) -> Outcome:
    """Read a number with a written ending, as in "1er", in the form that ends so. It is sure if only one form does."""
    language, value = found.language, _value(found)
    ending = found["ending"].lstrip("-.").replace("eme", "ème")
    forms = numerals.forms(value, language, "ordinal")
    if primary_of(language) == "ru":
        cardinals = numerals.forms(value, language, "cardinal")
        # "2-х" is "двух" more often than "вторых", and "90-х" a decade.
        forms = cardinals + forms if ending in ("х", "ти", "ми") and value < 20 else forms + cardinals
        if ending == "е" and value % 10 == 0 and value > 10:
            forms.insert(0, numerals.form(value, language, "ordinal-plural"))
        if ending == "м" and found.follows(r"\b(?:в|на|о|при)"):
            forms.insert(0, numerals.form(value, language, "ordinal-masculine-locative"))
    fitting = list(dict.fromkeys(form for form in forms if form.endswith(ending)))
    if not fitting:
        return None
    return Said(fitting[0], len(fitting) == 1 and (value < 1000 or primary_of(language) != "ru"))


def _compound(found: Found) -> Outcome:
    if not found["ending"].isalpha() or not found["ending"].islower():
        return None
    is_decade = found["ending"].startswith("er") and len(found["digits"]) == 4
    words = numerals.cardinal(found["digits"], found.language, "numbering-year" if is_decade else "cardinal-masculine")
    return Said(words + found["ending"] + found["rest"], len(found["digits"]) < 3 or is_decade)


def _fraction(found: Found) -> Outcome:
    language, top, bottom = found.language, int(found["top"]), int(found["bottom"])
    if not is_fraction(found):
        return None
    # "le 3/4" and "el 2/5" may as well be dates.
    if found["slash"] == "/" and found.follows(r"\b(?:le|el|il|am|dia)") and not found.precedes(r"d[eiu]"):
        return Refusal("It may be a date or a fraction. Write it in words.")
    if not (denominator := _denominator(bottom, top, language)):
        return None
    form = "cardinal-feminine" if primary_of(language) == "ru" else "cardinal-masculine"
    words = f"{numerals.cardinal(found['top'], language, form)} {denominator}"
    if found["whole"]:
        words = f"{numerals.cardinal(found['whole'], language)} {_AND[primary_of(language)]} {words}"
    return Said(words, is_sure=False)


def _denominator(bottom: int, top: int, language: str) -> str:
    if primary_of(language) == "ru":
        return numerals.form(bottom, language, "ordinal-feminine" if top == 1 else "ordinal-plural-genitive")
    listed = conventions_of(language).denominators
    if bottom - 2 < len(listed):
        singular, _, plural = listed[bottom - 2].partition("|")
        return singular if top == 1 else plural or singular
    if not listed or bottom > 10:
        return ""
    singular = numerals.form(bottom, language, "ordinal-masculine")
    return singular if top == 1 else numerals.form(bottom, language, "ordinal-masculine-plural") or f"{singular}s"
