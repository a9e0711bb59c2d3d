"""Numbers as words, in each form that Unicode's CLDR gives a language."""

from contextlib import suppress
from functools import cache, lru_cache
from itertools import takewhile

from unicode_rbnf import RbnfEngine
from unicode_rbnf.engine import NoRuleForNumberError, RulesetNotFoundError

# With more digits, it is an identifier. The rules also go through floats, which hold no more.
MOST_DIGITS = 15
# The library reads their fractions wrongly, or has no rule for them.
_DECIMAL_WORDS = {
    "ru": " запятая ",
    "pl": " przecinek ",
    "kk": " үтір ",
    "ky": " үтүр ",
    "zu": " ikhoma ",
    "ja": "点",
    "ko": "점",
    "zh": "点",
}
_UNSPACED = {"ko", "th", "lo", "km", "my", "yue", "zh", "ja"}
_TRADITIONAL = str.maketrans("两点万亿负", "兩點萬億負")
# Rule sets that are no gender or case of a whole number.
_NO_FORMS = ("verbose", "financial", "-ones", "-tens", "with-e", "year", "days")
# Between them, they have every word that a language counts with.
_TELLING_NUMBERS = [*range(100), *(count * 10**power for count in range(1, 10) for power in range(2, MOST_DIGITS))]


def primary_of(language: str) -> str:
    """Return the language of a tag without its script and region: `pt` for `pt-BR`."""
    return language.partition("-")[0]


def has_rules(language: str) -> bool:
    """Return whether CLDR has rules for the language's numerals."""
    return _engine(language) is not None


def gap(language: str) -> str:
    """Return what the language writes between words."""
    return "" if primary_of(language) in _UNSPACED else " "


def in_tagged_script(words: str, language: str) -> str:
    """Return the words in traditional characters if the tag asks for those. The rules write simplified ones."""
    return words.translate(_TRADITIONAL) if _is_traditional(language) else words


@lru_cache(maxsize=1 << 14)
def form(value: int, language: str, name: str) -> str:
    """Return a number's words by one of CLDR's rule sets, such as `ordinal-feminine`, or an empty string."""
    if primary_of(language) == "ru" and name.startswith("ordinal") and (mended := _russian_ordinal(value, name)):
        return mended
    engine = _engine(language)
    if engine and abs(value) < 10**MOST_DIGITS:
        with suppress(NoRuleForNumberError, RulesetNotFoundError):
            words = "".join(engine.iter_format_number(value, f"spellout-{name}"))
            if primary_of(language) == "zh":
                # CLDR's zero is one that texts seldom have.
                words = words.replace("〇", "零")
            if primary_of(language) == "ru" and words.startswith("одна тысяча"):
                words = words.removeprefix("одна ")
            return " ".join(words.replace("\xad", "").replace("\u200b", "").split())
    return ""


def forms(value: int, language: str, kind: str) -> list[str]:
    """Return the different words for the value in all genders and cases of a kind: `cardinal` or `ordinal`."""
    found = (form(value, language, name) for name in _form_names(language) if name.startswith(kind))
    return list(dict.fromkeys(filter(None, found)))


def cardinal(digits: str, language: str, name: str = "numbering") -> str:
    """Return the form that one counts with, or the one named. A leading zero has it read digit by digit."""
    if digits == "0" and primary_of(language) == "ko":
        # The zero that one counts with is only for digits that are said one by one.
        return "영"
    if len(digits) > MOST_DIGITS or digits.startswith("0"):
        return digit_by_digit(digits, language)
    value = int(digits)
    return form(value, language, name) or form(value, language, "numbering") or digit_by_digit(digits, language)


def digit_by_digit(digits: str, language: str) -> str:
    """Return the name of each digit in turn."""
    return gap(language).join(form(int(digit), language, "numbering") for digit in digits)


def negative(words: str, language: str) -> str | None:
    """Return the words with the language's minus, or None if it has none."""
    seven, minus_seven = form(7, language, "numbering"), form(-7, language, "numbering")
    if seven not in minus_seven or minus_seven.strip("-− ") == seven:
        return None
    return minus_seven.replace(seven, words)


@cache
def decimal_word(language: str) -> str:
    """Return the word for the decimal mark, with its spaces, found from how the language says 0.1 to 0.9."""
    if word := _DECIMAL_WORDS.get(primary_of(language)):
        return word
    engine = _engine(language)
    assert engine
    fractions = [engine.format_number(f"0.{digit}").text for digit in range(1, 10)]
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*fractions, strict=False))
    return "".join(letters[0] for letters in shared).removeprefix(form(0, language, "numbering")).replace("\u200b", "")


@cache
def letters_of(language: str) -> set[str]:
    """Return the letters of the language's numerals."""
    words = [cardinal(str(value), language) for value in (*_TELLING_NUMBERS, 1234567)]
    for value in range(1, 32):
        words += forms(value, language, "cardinal") + forms(value, language, "ordinal")
    return set("".join(words) + decimal_word(language) + (negative("", language) or ""))


def _russian_ordinal(value: int, name: str) -> str:
    """Return an ordinal that ends in forty or in hundreds, which the library gets wrong. Any other is empty."""
    if value % 100 == 40:
        last, words = 40, "сороков" + form(2, "ru", name).removeprefix("втор")
    elif value % 100 == 0 and value % 1000 > 100:
        last = value % 1000
        words = form(last, "ru", "cardinal-masculine-genitive") + form(100, "ru", name).removeprefix("сот")
    else:
        return ""
    return f"{cardinal(str(value - last), 'ru')} {words}" if value > last else words


@cache
def _form_names(language: str) -> list[str]:
    engine = _engine(language)
    names = [name for name, rules in engine.rulesets.items() if not rules.is_private] if engine else []
    return [name.removeprefix("spellout-") for name in names if not any(part in name for part in _NO_FORMS)]


def _is_traditional(language: str) -> bool:
    primary, *rest = language.split("-")
    return primary in ("zh", "yue") and not {"TW", "HK", "MO", "Hant"}.isdisjoint(rest) and "Hans" not in rest


@cache
def _engine(language: str) -> RbnfEngine | None:
    primary, *rest = language.split("-")
    if _is_traditional(language):
        rest = ["Hant"]
    names = [*(f"{primary}_{part}" for part in rest), {"nb": "no"}.get(primary, primary)]
    name = next((name for name in names if name in RbnfEngine.get_supported_languages()), None)
    return RbnfEngine.for_language(name) if name else None
