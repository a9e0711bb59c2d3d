"""Rules for plain numbers, ranges, measures and money, in any language that CLDR has numerals for."""

import regex

from tts_ds.text.spoken import names, numerals, russian
from tts_ds.text.spoken.conventions import YEARS_IN_HUNDREDS, conventions_of, has_all_forms
from tts_ds.text.spoken.notation import Number, parse, region_of
from tts_ds.text.spoken.numerals import primary_of
from tts_ds.text.spoken.spans import DOUBTFUL_SPACE, IN_WORDS, NUMBER, Found, Outcome, Refusal, Rule, Said, any_of

# These are emergency numbers somewhere, and are said digit by digit.
SERVICE_NUMBERS = frozenset({"110", "111", "112", "113", "115", "118", "119", "211", "311", "411", "911", "988", "999"})
TWO_VALUES = Refusal("Its separator may mark thousands or decimals. Write it with no mark of thousands, or in words.")
# In the Romance languages, every other unit and currency that is read here is masculine.
_NOT_ALWAYS_MASCULINE = regex.compile(r"duration|mile|calorie|GBP|INR|TRY|UAH")
_CURRENCY_WORDS = r"(?i:pesos?|(?:US-)?d[oó]ll?ar(?:s|es|[io])?|euros?|reais|евро|(?:доллар|рубл)\p{L}{0,2})"


def rules(language: str) -> list[Rule]:
    """Return the language's rules for money, measures, ranges and plain numbers."""
    currency = any_of([*names.CURRENCIES, *conventions_of(language).currency_signs])
    unit = any_of(names.units_of(language))
    # A scale word may be inflected.
    stems = [word[:-1] for word in names.scales_of(language, "long") if len(word) > 5]
    word = rf"(?i:(?:{any_of(stems)})\p{{L}}{{0,3}}|{any_of(names.scales_of(language, 'long'))})"
    scale = rf"(?:(?: (?P<scale>{word})| ?(?P<short>{any_of(names.scales_of(language, 'short'))}))(?!\p{{L}}))?"
    low, high = rf"(?P<low>{NUMBER})", rf"(?P<high>{NUMBER})"
    sign, dash = r"(?P<sign>[-+])?", r"(?P<dash> ?- ?|~)"
    codes = any_of(code for code in names.CURRENCIES if code.isalpha())
    # The words after an amount may name its currency again, or tell which one its sign stands for.
    named = rf"(?: (?:d[ei] |d')?(?:(?P<code>{codes})|(?P<name>{_CURRENCY_WORDS}))\b)?"
    # The letters of a unit may be only the start of a longer one, or of an abbreviation such as "л. с.".
    goes_on = r"['/]|-\p{L}|\. ?\p{Ll}\."
    return [
        Rule("price", r"(?P<low>\d+)(?P<currency>[€$£])(?P<cents>\d\d)", _money),
        Rule("price", rf"{low}[.,]- ?(?P<currency>{currency})", _money),
        Rule("rate", rf"{low} ?(?P<currency>{currency})/(?P<per>{unit}|\p{{L}}{{3,}})", _rate),
        Rule(
            "money",
            rf"(?:(?<=\b(?P<lead>(?P<currency>[A-Z]{{3}}) ))(?<=(?:{currency}) )|{sign}(?P<currency>{currency}) ?)"
            rf"{low}(?:{dash}(?:{currency})?{high})?(?:[.,]-(?!\d))?{scale}{named}",
            _money,
        ),
        Rule(
            "money",
            rf"{sign}{low}(?:(?: ?[€$£])?{dash}{high})?{scale}(?: d[ei] | d'| ?)(?P<currency>{currency})(?! ?\d)",
            _money,
        ),
        Rule("money", rf"{sign}{low} ?(?P<currency>{currency})", _money),
        Rule("measure", rf"{sign}{low}(?:%?{dash}{high})?{scale} ?(?P<unit>{unit})(?!{goes_on})", _measure),
        Rule("measure", rf"(?P<unit>%){low}", _measure),
        Rule("range", rf"{low}{dash}{high}{scale}", _plain),
        Rule("number", rf"{sign}{low}(?:[.,]-(?! ?\d))?{scale}", _plain),
    ]


def is_label(found: Found) -> bool:
    """Return whether a word before says that the digits are dialled or keyed in."""
    return bool(regex.search(f"(?i){conventions_of(found.language).labels}", found.before))


def is_surely_label(found: Found) -> bool:
    """Return whether a word such as "dial" is so near that the digits are best said one by one."""
    return found.follows_closely(conventions_of(found.language).labels) and not _follows_year_word(found)


def number_in_words(number: Number, language: str, form: str = "numbering") -> str:
    """Return the words of a whole number in the form named, or of a decimal one."""
    if not number.fraction:
        return numerals.cardinal(number.whole, language, form)
    if primary_of(language) == "ru" and len(number.fraction) <= 3 and number.is_sure:
        return russian.decimal(number)
    conventions = conventions_of(language)
    mark = numerals.decimal_word(language)
    if primary_of(language) == "es" or (number.decimal_mark == "." and not number.is_sure and "." in conventions.signs):
        # Spanish names the mark that is written.
        mark = f" {conventions.signs['.']} " if number.decimal_mark == "." else " coma "
    fraction = numerals.digit_by_digit(number.fraction, language)
    if conventions.has_whole_decimals and len(number.fraction) == 2:
        fraction = numerals.cardinal(number.fraction, language)
    return numerals.cardinal(number.whole, language) + mark + fraction


def has_one_form(number: Number, language: str) -> bool:
    """Return whether the number is said alike in every gender and case."""
    if not has_all_forms(language) or len(number.whole) > numerals.MOST_DIGITS:
        return False
    if number.fraction:
        return len(number.fraction) <= 2
    # CLDR gives thousands one form, although their hundreds agree with the noun, as in "doscientas mil".
    hundreds_of_thousands = int(number.whole) // 100_000 % 10 * 100
    return all(
        set(numerals.forms(value, language, "cardinal")) <= {numerals.cardinal(str(value), language)}
        for value in {int(number.whole), hundreds_of_thousands or int(number.whole)}
    )


def form_before(noun: str, number: Number, language: str) -> str:
    """Return the name of the likeliest form of a number before the words `noun`."""
    word = regex.match(r" ?(\p{L}{3,})", noun)
    if not word or (primary_of(language) == "de" and word[1].islower()):
        return "numbering"
    is_feminine = bool(regex.fullmatch(conventions_of(language).feminine or "(?!)", word[1]))
    if primary_of(language) == "ru":
        # After "two", a masculine noun has the ending that a feminine one has after "one".
        is_feminine = is_feminine and (word[1][-1] in "ая") == number.whole.endswith("1")
    if primary_of(language) == "de" and number.whole != "1":
        is_feminine = False
    if primary_of(language) == "pl" and not is_feminine:
        return "numbering"
    return "cardinal-feminine" if is_feminine else "cardinal-masculine"


def _amount(found: Found, noun: str) -> tuple[Said, Number] | None:
    """Return the spoken words for a number or range with its sign and scale, and its last number."""
    language, conventions = found.language, conventions_of(found.language)
    numbers = [parse(found[group], language) for group in ("low", "high") if found[group]]
    known = [number for number in numbers if number]
    if len(known) < len(numbers):
        return None
    scale = found["scale"]
    if found["short"]:
        scale = names.scale_name(
            names.scales_of(language, "short")[found["short"]], _scale_count(found, known[-1]), language
        )
    said = [_in_context(number, found, scale or noun) for number in known]
    words: str | None = f" {conventions.signs.get('-', '-')} ".join(said)
    if found["sign"] == "-":
        words = numerals.negative(words or "", language)
    elif found["sign"]:
        words = f"{conventions.signs['+']} {words}" if "+" in conventions.signs else None
    if words is None:
        return None
    # A dash between two numbers may also be a score, or go with "from" or "between".
    is_sure = len(known) == 1 and known[0].is_sure and len(found["short"]) != 1
    if known[0].whole.startswith("0") and len(known[0].whole) > 1:
        is_sure = False
    return Said(f"{words} {scale}".strip(), is_sure), known[-1]


def _scale_count(found: Found, number: Number) -> float:
    is_genitive = primary_of(found.language) == "ru" and russian.is_genitive(found) and not number.fraction
    return 5 if is_genitive else names.count_of(number)


def _in_context(number: Number, found: Found, noun: str) -> str:
    language = found.language
    if _is_year_like(number, found) and primary_of(language) in YEARS_IN_HUNDREDS:
        is_before_noun = primary_of(language) == "de" and found.precedes(r"\p{Lu}")
        if _follows_year_word(found) or not (is_before_noun or number.whole.endswith("00")):
            return numerals.cardinal(number.whole, language, "numbering-year")
    if _is_year_like(number, found) and _follows_year_word(found) and not found.precedes(r"\p{L}{4,}s\b"):
        return numerals.cardinal(number.whole, language)
    form = form_before(noun, number, language)
    if primary_of(language) == "ru":
        form = russian.in_case(form, found)
    return number_in_words(number, language, form)


def _is_year_like(number: Number, found: Found) -> bool:
    is_quantity = found["unit"] or found["currency"] or found["scale"] or found["short"] or found["sign"]
    return number.is_bare and len(number.whole) == 4 and 1100 <= number.value < 2100 and not is_quantity


def _follows_year_word(found: Found) -> bool:
    months = any_of(names.months_of(found.language))
    return found.follows(conventions_of(found.language).before_year) or found.follows(rf"\b(?:{months})(?: de)?")


def _unreadable(found: Found) -> Outcome:
    """Refuse a number that may be two values, such as 1,250. Any other passes, as it may yet be a list or a version."""
    is_ambiguous = any(regex.fullmatch(r"\d{1,3}[.,]\d{3}", found[group]) for group in ("low", "high"))
    return TWO_VALUES if is_ambiguous else None


def _stop(found: Found) -> str:
    # In German a capital after "Mio." is more likely a noun than a new sentence.
    return "" if primary_of(found.language) == "de" and found.after else found.final_stop()


def _plain(found: Found) -> Outcome:
    language = found.language
    if found["dash"] == " - " and "-" in conventions_of(language).signs and len(found["low"]) > len(found["high"]):
        return None
    if not (amount := _amount(found, found.after)):
        return _unreadable(found)
    said, number = amount
    if len(number.whole) == 9 and DOUBTFUL_SPACE in found[0] and not found.precedes(r"\p{L}{3,}s\b|\p{Lu}"):
        return Refusal("It may be one number or a telephone number. Write it without spaces, or with hyphens.")
    is_sure = said.is_sure and has_one_form(number, language)
    is_alone = not (found["high"] or found["scale"] or found["short"] or found["sign"])
    if _is_year_like(number, found) and not is_surely_label(found):
        is_year = _follows_year_word(found) and not found.precedes(r"\p{L}{4,}s\b")
        if is_label(found) and not is_year:
            is_sure = False
        elif primary_of(language) in YEARS_IN_HUNDREDS and number.value < 2000:
            is_sure = said.is_sure and is_year
        elif is_year and has_all_forms(language):
            is_sure = said.is_sure
    elif is_alone and not number.fraction and len(number.whole) > 2 and not number.whole.endswith("00"):
        if is_surely_label(found) and number.is_bare and len(number.whole) > 3:
            return Said(numerals.digit_by_digit(number.whole, language), is_sure=False)
        # It may be a label, which is read in pieces.
        follows_name = bool(regex.search(r"\w \p{Lu}\w* $|\p{Lu}{2} $", found.before))
        counts_nothing = number.is_bare and (len(number.whole) > 4 or follows_name or not found.precedes(r"\p{L}{4}"))
        is_sure = is_sure and not (counts_nothing or is_label(found) or number.whole in SERVICE_NUMBERS)
    elif is_alone and is_label(found) and len(number.whole) > 3:
        is_sure = False
    if is_alone and len(number.fraction) == 2 and not found.precedes(r"Prozent|po\w+ c[ie]+nt|per cento"):
        # Prices, heights and times are said in their own ways.
        is_sure = False
    if conventions_of(language).of and number.whole.endswith("000000"):
        is_sure = False
    return Said(said.words + _stop(found), is_sure)


def _is_sure_before(name: str, number: Number, found: Found) -> bool:
    """Return whether the number has only one form before the unit or currency `name`."""
    is_romance = bool(conventions_of(found.language).of)
    is_masculine = is_romance and not _NOT_ALWAYS_MASCULINE.search(name) and not number.fraction
    return is_masculine or has_one_form(number, found.language)


def _counting(said: Said, number: Number, found: Found, noun: str) -> str:
    """Return an amount's words, with the "of" that millions take before a noun in some languages, as French "de"."""
    of = conventions_of(found.language).of
    is_thousands = found["scale"].lower() in ("mil", "mille", "mila") or found["short"] in ("mil", "k", "K")
    has_millions = ((found["scale"] or found["short"]) and not is_thousands) or number.whole.endswith("000000")
    if not (of and has_millions):
        return said.words + " "
    return said.words + (" d'" if primary_of(found.language) == "fr" and noun[0] in "aeiouh" else f" {of} ")


def _count(found: Found, number: Number) -> float:
    if primary_of(found.language) == "ru" and russian.is_genitive(found) and not number.fraction:
        # The genitive plural, and after one the singular, are what five and two take.
        return 2 if number.whole.endswith("1") and not number.whole.endswith("11") and not found["short"] else 5
    return 1000 if found["scale"] or found["short"] else names.count_of(number)


def _measure(found: Found) -> Outcome:
    language, unit = found.language, names.units_of(found.language)[found["unit"]]
    if not (last := parse(found["high"] or found["low"], language)):
        return _unreadable(found)
    template = names.with_unit("{}", unit, _count(found, last), language)
    noun = (template or "").partition("{}")[2]
    # Spanish counts per cent as it counts nothing.
    amount = _amount(found, "" if unit == "percent" and conventions_of(language).of else noun)
    if not amount or not template:
        return Refusal(IN_WORDS)
    said, number = amount
    words = template.format(said.words)
    if noun.startswith(" ") and template.startswith("{}"):
        words = _counting(said, number, found, noun[1:]) + noun[1:]
    # One letter against a number may be part of a name, as in 5g or 12h.
    is_letter = len(found["unit"]) == 1 and found["unit"].isalpha() and found[0][-2] != " "
    is_height = len(number.fraction) == 2 and unit == "length-meter"
    is_sure = said.is_sure and _is_sure_before(unit, number, found) and not is_letter and not is_height
    # German units have a dative plural.
    is_declined = primary_of(language) == "de" and regex.search("meter$|liter$", unit) and _follows_dative(found)
    return Said(words, is_sure and not is_declined and unit != "duration-hour")


def _follows_dative(found: Found) -> bool:
    return found.follows(r"\b(?:von|mit|nach|bei|zu|aus|in|auf|an|vor|unter|über|ab)(?: \p{Ll}+)?")


def _currency_sign(found: Found) -> str:
    return found["code"] or found["currency"]


def _money(found: Found) -> Outcome:
    language, conventions, sign = found.language, conventions_of(found.language), _currency_sign(found)
    number = parse(found["high"] or found["low"], language)
    if not number:
        return _unreadable(found)
    if sign == "$" and primary_of(language) == "es" and not (region_of(language) or found["name"]):
        return Refusal("It may be pesos or dollars. Write which, or give the language with its region, as in es-MX.")
    is_plain = not (found["high"] or found["scale"] or found["short"])
    cents = found["cents"] or (number.fraction if is_plain and len(number.fraction) == 2 else "")
    if cents and conventions.price:
        return _price(found, Number(number.whole, is_sure=number.is_sure), cents)
    name = found["name"] or names.currency_name(sign, _count(found, number), language)
    if found["cents"] or not (amount := _amount(found, name)):
        return Refusal(IN_WORDS)
    said, code = amount[0], names.currency_of(sign, language)
    is_sure = said.is_sure and _is_sure_before(code, number, found) and _is_one_currency(found, name)
    return Said(_counting(said, number, found, name) + name + _stop(found), is_sure and not (cents and is_plain))


def _rate(found: Found) -> Outcome:
    per, price = conventions_of(found.language).per, _money(found)
    if not isinstance(price, Said) or not per:
        return Refusal(IN_WORDS)
    unit = names.units_of(found.language).get(found["per"])
    period = names.with_unit("", unit, 1, found.language) if unit else found["per"]
    return Said(f"{price.words} {per} {period}", is_sure=False) if period else None


def _price(found: Found, units: Number, cents: str) -> Outcome:
    language, sign = found.language, _currency_sign(found)
    name = found["name"] or names.currency_name(sign, names.count_of(units), language)
    words: str | None = f"{number_in_words(units, language, form_before(name, units, language))} {name}"
    if int(cents):
        words = conventions_of(language).price.format(amount=words, cents=numerals.cardinal(str(int(cents)), language))
    if found["sign"]:
        words = numerals.negative(words or "", language) if found["sign"] == "-" else None
    is_sure = units.is_sure and _is_sure_before(names.currency_of(sign, language), units, found) and units.value > 0
    return Said(words, is_sure and _is_one_currency(found, name)) if words else Refusal(IN_WORDS)


def _is_one_currency(found: Found, name: str) -> bool:
    """Return whether the sign stands for one currency, with one name."""
    return found["currency"] != "¥" and name.isalpha() and not found["code"]
