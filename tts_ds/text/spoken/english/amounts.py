"""English rules for money, measures, ranges, ordinals, fractions, years and plain numbers."""

import regex

from tts_ds.text.spoken import names, numerals, ordinals
from tts_ds.text.spoken.amounts import SERVICE_NUMBERS
from tts_ds.text.spoken.english import words as english
from tts_ds.text.spoken.notation import Number, parse
from tts_ds.text.spoken.spans import NUMBER, Found, Outcome, Rule, Said, any_of

# A unit, and then its hundredth, each singular and plural.
_DOLLAR = ("dollar", "dollars", "cent", "cents")
_RUPEE = ("rupee", "rupees", "paisa", "paise")
_MONEY = {
    "$": _DOLLAR, "€": ("euro", "euros", "cent", "cents"), "£": ("pound", "pounds", "penny", "pence"), "₹": _RUPEE,
    "Rs": _RUPEE, "Rs.": _RUPEE, "¥": ("yen", "yen"), "¢": ("cent", "cents"),
}  # fmt: skip
_SHORT_SCALES = {
    "k": "thousand", "K": "thousand", "m": "million", "M": "million", "mn": "million", "MM": "million",
    "mil": "million", "mln": "million", "b": "billion", "B": "billion", "bn": "billion", "Bn": "billion",
    "T": "trillion", "tn": "trillion", "trn": "trillion", "cr": "crore", "Cr": "crore",
}  # fmt: skip
_LONG_SCALES = r"(?i:hundred|thousand|million|billion|trillion|lakhs?|crores?)"
# The units that are read beside those of CLDR. A bar parts the singular from the plural.
_UNITS = {
    "ft": "foot|feet", "lb": "pound|pounds", "lbs": "pound|pounds", "oz": "ounce|ounces", "mi": "mile|miles",
    "yd": "yard|yards", "yds": "yard|yards", "sq ft": "square foot|square feet", "gal": "gallon|gallons",
    "sq km": "square kilometer|square kilometers", "fl oz": "fluid ounce|fluid ounces", "tsp": "teaspoon|teaspoons",
    "tbsp": "tablespoon|tablespoons", "mins": "minute|minutes", "sec": "second|seconds", "secs": "second|seconds",
    "hr": "hour|hours", "hrs": "hour|hours", "yr": "year|years", "yrs": "year|years", "dB": "decibel|decibels",
    "kph": "kilometer per hour|kilometers per hour", "mAh": "milliamp hour|milliamp hours", "rpm": "RPM|RPM",
    "KB": "kilobyte|kilobytes", "kB": "kilobyte|kilobytes", "Mbps": "megabit per second|megabits per second",
    "Gbps": "gigabit per second|gigabits per second", "fps": "frame per second|frames per second",
    "mpg": "mile per gallon|miles per gallon", "hp": "horsepower|horsepower", "mcg": "microgram|micrograms",
    "µg": "microgram|micrograms", "μg": "microgram|micrograms", "µm": "micrometer|micrometers",
    "μm": "micrometer|micrometers",
}  # fmt: skip
_PERIODS = {
    "mo": "month", "yr": "year", "hr": "hour", "h": "hour", "wk": "week", "s": "second", "min": "minute", "lb": "pound",
    "kg": "kilogram", "gal": "gallon", "L": "liter", "dL": "deciliter", "ml": "milliliter", "kWh": "kilowatt hour",
}  # fmt: skip
_SIGNS = {"-": "minus", "+": "plus", "~": "about", "≈": "about", "±": "plus or minus", "<": "less than",
          ">": "more than", "≤": "at most", "≥": "at least"}  # fmt: skip
_BEFORE_A_YEAR = r"\b(?:in|since|during|year|circa|spring|summer|autumn|fall|winter|early|late|mid)"
_BEFORE_A_NAME = r"\b(?:seat|room|flight|route|highway|bus|gate|suite|apartment|apt\.?|unit|model|line|error|form)"
_BEFORE_SECONDS = r"\b(?:wait\w*|took|takes?|for|in|after|every|within|under|about|only|lasts?|lasted|by)"
_DETERMINER = r"\b(?:an?|the|this|that|his|her|its|our|their|my|your|each|every)"
# The stop of "oz." and the like, inside a sentence.
_UNIT_STOP = r"(?:(?<=[a-z]{2})\.(?=,| \p{Ll}))?"
_DECADE = r"(?:1\d|20)?\d0"
_ENDING = r"(?i:st|nd|rd|th)"
_SIZES = r"(?:long|tall|high|wide|deep|away|apart|above|below|race|sprint|of)\b"


def rules() -> list[Rule]:
    """Return the English rules for single numbers and ranges, in the order in which they are tried."""
    number = rf"{NUMBER}|\.\d+"
    sign, low, high = rf"(?P<sign>{any_of(_SIGNS)})?", rf"(?P<low>{number})", rf"(?P<high>{number})"
    currency, unit = any_of([*_MONEY, *names.CURRENCIES]), any_of([*_UNITS, *names.UNITS])
    short, dash = any_of(_SHORT_SCALES), r"(?P<dash> ?- ?)"
    # A capital that stands apart is a scale only after a price or a decimal: not in "44 B.C." or "row 5 M".
    apart = r"[mbt]r?l?n|[cC]r|(?<=(?:\p{Sc}[\d,]+|\.\d+) )[KMB](?![-.]?\p{L})"
    scale = rf"(?:(?:[ -](?P<scale>{_LONG_SCALES})|(?P<short>{short})| (?P<short>{apart}))\b)?"
    tail = r"(?P<plus>\+)?(?:/(?P<per>\p{L}+))?(?P<rest>(?:-\p{L}+)*)"
    money = rf"{low}(?:(?P<low_short>{short})?{dash}(?:{currency})?{high})?{scale}"
    spaced = r"(?<=\b(?P<lead>(?P<currency>[A-Z]{3}|Rs\.?) ?))" + rf"(?<=(?:{currency}) ?)"
    shared_scale = rf"{low} (?P<joint>to|and|or) (?P=currency){high} (?P<scale>{_LONG_SCALES})"
    return [
        Rule("money", rf"(?P<currency>{currency}){shared_scale}", _money_with_shared_scale),
        Rule("money", rf"(?:{spaced}|{sign}(?P<currency>{currency}) ?(?P<sign>-)?){money}{tail}", _money),
        Rule("money", rf"{sign}{money} ?(?P<currency>{currency})(?!\d){tail}", _money),
        Rule("height", r"(?P<feet>\d)(?:' ?| ?ft ?)(?P<inches>1[01]|\d)(?:\"|''| ?in\b)?", _height),
        Rule("inches", rf'{low}(?P<mark>"|in\b| in\.(?=,| \p{{Ll}}|$))', _inches),
        Rule("many", r"(?P<digits>10{1,2}|1,?000)'?s(?= of\b)", _many),
        Rule(
            "decade",
            rf"(?:(?<=(?<!\w)(?P<lead>'))|(?P<prefix>\p{{L}}+-)?)(?:(?P<first>{_DECADE})'?s-)?"
            rf"(?P<digits>{_DECADE})'?s(?P<rest>-\p{{L}}+)?",
            _decade,
        ),
        Rule(
            "ordinals", rf"(?P<first>\d{{1,3}}){_ENDING}?-(?P<last>\d{{1,3}}){_ENDING}(?P<rest>-\p{{L}}+)?", _ordinals
        ),
        Rule("ordinal", rf"(?P<prefix>\p{{L}}+-)?(?P<low>{NUMBER}){_ENDING}(?P<rest>(?:-\p{{L}}+)*)", _ordinal),
        Rule(
            "fraction",
            rf"{ordinals.FRACTION}(?:{_ENDING}s?)?(?: ?(?P<unit>{unit}))?(?P<rest>(?:-\p{{L}}+)*)",
            _fraction,
        ),
        Rule("letter", rf"{sign}{low}(?:{dash}{high})?(?P<letter>{short}|[gx×p]){tail}", _letter),
        Rule(
            "measure",
            rf"{sign}{low}(?:%?{dash}{high})?{scale}(?P<gap>[ -]?)(?P<unit>{unit})(?!'){_UNIT_STOP}{tail}",
            _measure,
        ),
        Rule("range", rf"{low}{dash}{high}{scale}(?P<rest>(?:-\p{{L}}+)*)", _range),
        Rule("year", r"(?P<prefix>(?:mid|pre|post)-)?(?P<digits>1\d{3}|20\d\d)(?P<rest>'s)?", _year),
        Rule("number", rf"{sign}{low}{scale}{tail}", _number),
    ]


def _numbers(found: Found) -> list[Number]:
    """Return the one or two numbers that a normalisation rule's pattern matched, or none if either is not one."""
    parsed = [parse(found[group], found.language) for group in ("low", "high") if found[group]]
    # A comma is no decimal mark in English. It is left to the rule for lists.
    known = [number for number in parsed if number and (number.decimal_mark != "," or number.is_grouped)]
    return known if len(known) == len(parsed) else []


def _amount(found: Found, numbers: list[Number]) -> Said:
    """Return the spoken words for a number or a range, with any scale word such as "million"."""
    said = [english.in_words(number, found.language) for number in numbers]
    if found["low_short"]:
        said[0] += f" {_SHORT_SCALES[found['low_short']]}"
    scale = found["scale"].lower() or _SHORT_SCALES.get(found["short"], found["short"])
    is_sure = all(number.is_sure and not regex.match(r"0\d", number.whole) for number in numbers)
    if len(numbers) == 2:
        is_sure = is_sure and numbers[0].value < numbers[1].value and not found.follows(r"\bbetween")
    joint = found["joint"] or ("and" if found.follows(r"\bbetween") else "to")
    return Said(f"{f' {joint} '.join(said)} {scale}".strip(), is_sure)


def _completed(found: Found, words: str, is_sure: bool) -> Said:
    """Return an amount's words with those for what is around it: a sign, a plus, a rate, the rest of a compound."""
    if found["sign"]:
        words = f"{_SIGNS[found['sign']]} {words}"
    if found["plus"]:
        words += " plus"
    if found["per"]:
        words += f" per {_PERIODS.get(found['per'], found['per'])}"
    return Said(words + found["rest"], is_sure and found["sign"] in ("", "-", "+") and not found["per"])


def _is_singular(found: Found, numbers: list[Number]) -> bool:
    """Return whether the unit is singular: after one, or where the amount describes a noun, as in "a $5 bill"."""
    is_one = found["low"] == "1" and len(numbers) == 1 and not (found["scale"] or found["short"])
    describes = english.precedes_noun(found) and found.follows(rf"(?:{_DETERMINER}|'s)(?: \p{{L}}+(?:al|ive|ew|ge))?")
    return is_one or describes or bool(found["rest"]) or found["gap"] == "-"


def _has_sure_plural(found: Found) -> bool:
    return not english.precedes_noun(found) or found.follows(r"\ban?")


def _money(found: Found) -> Outcome:
    if not (numbers := _numbers(found)):
        return None
    sign, last = found["currency"], numbers[-1]
    units = _MONEY.get(sign) or tuple(names.currency_name(sign, count, "en") for count in (1, 2))
    is_singular = _is_singular(found, numbers)
    words, is_sure = _amount(found, numbers)
    is_sure = is_sure and _has_sure_plural(found) and sign in _MONEY and sign != "¥"
    if len(last.fraction) != 2 or len(units) < 4 or len(numbers) > 1 or found["scale"] or found["short"]:
        name = units[0 if is_singular else 1]
        # "$5 million dollars" names it twice.
        return _completed(found, words if found.precedes(rf"{units[1]}\b") else f"{words} {name}", is_sure)
    whole, cents = last.whole.lstrip("0"), last.fraction.lstrip("0")
    parts = []
    if whole or not cents:
        parts.append(
            f"{english.cardinal(whole or '0', found.language)} {units[0 if whole == '1' or is_singular else 1]}"
        )
    if cents:
        parts.append(f"{english.cardinal(cents, found.language)} {units[2 if cents == '1' or is_singular else 3]}")
    return _completed(found, " and ".join(parts), is_sure)


def _money_with_shared_scale(found: Found) -> Outcome:
    """Read "$5 to $10 million" with its scale and currency once, so that it has both meanings as the text does."""
    numbers, said = _numbers(found), _money(found)
    if not isinstance(said, Said) or numbers[0].value >= numbers[1].value:
        return None
    return Said(said.words, is_sure=False)


def _with_unit(words: str, sign: str, is_singular: bool, language: str) -> str:
    if sign in _UNITS:
        return f"{words} {_UNITS[sign].split('|')[0 if is_singular else 1]}"
    return names.with_unit(words, names.UNITS[sign], 1 if is_singular else 2, language) or f"{words} {sign}"


def _measure(found: Found) -> Outcome:
    if not (numbers := _numbers(found)):
        return None
    words, is_sure = _amount(found, numbers)
    sign = found["unit"]
    # One letter may as well be part of a name, or a point of the compass.
    is_letter = len(sign) == 1 and sign.isalpha() and (sign not in "gm" or (not found["gap"] and sign == "m"))
    if sign == "s" and not found["gap"] and numbers[-1].is_bare and not found.follows(_BEFORE_SECONDS):
        # As in "two Boeing 747s".
        return None
    if is_letter and not found["gap"] and (_follows_name(found) or found.follows(_BEFORE_A_NAME)):
        # As in "seat 14L".
        return None
    if sign == "W" and found.precedes(r"\.? ?[\p{Lu}\d]"):
        return None
    is_sure = is_sure and not is_letter and (sign == "%" or _has_sure_plural(found))
    return _completed(found, _with_unit(words, sign, _is_singular(found, numbers), found.language), is_sure)


def _letter(found: Found) -> Outcome:
    """Read a number with a letter that has several meanings, as in 5m. Where nothing tells which, say the letter."""
    if not (numbers := _numbers(found)):
        return None
    words, letter, last = _amount(found, numbers).words, found["letter"], numbers[-1]
    counts = found.precedes(rf"(?:\p{{Ll}}+ )?{english.PLURAL_NOUN}")
    is_grams = letter == "g" and (last.value > 6 or last.fraction or found.precedes(r"of\b"))
    if is_grams or (letter == "m" and found.precedes(_SIZES)):
        return None
    if letter in "x×":
        return _completed(found, f"{words} times", is_sure=False)
    is_scale = counts or len(letter) > 1 or (last.fraction and letter in "kKMB")
    if last.is_bare and (found[0] == "401k" or (letter == "p" and len(last.whole) > 2)):
        words = english.in_pairs(last.whole, found.language)
    elif letter in _SHORT_SCALES and is_scale and found[0].upper() not in ("4K", "8K"):
        letter = _SHORT_SCALES[letter]
    return _completed(found, f"{words} {letter}", is_sure=False)


def _height(found: Found) -> Outcome:
    feet, inches = (english.cardinal(found[group], "en") for group in ("feet", "inches"))
    return Said(f"{feet} foot {inches}", is_sure=False)


def _inches(found: Found) -> Outcome:
    is_quoted = found["mark"] == '"' and found.match.string.count('"', 0, found.start) % 2
    if is_quoted or not (numbers := _numbers(found)):
        return None
    unit = "inch" if _is_singular(found, numbers) else "inches"
    return Said(f"{_amount(found, numbers).words} {unit}{found.final_stop()}", is_sure=False)


def _many(found: Found) -> Outcome:
    return Said(english.cardinal(found["digits"].replace(",", ""), "en").removeprefix("one ") + "s", is_sure=False)


def _decade(found: Found) -> Outcome:
    digits = found["digits"]
    is_named = (
        found["lead"]
        or found["prefix"]
        or found.follows(rf"{_DETERMINER}|\b(?:early|late|mid|low|high|upper)|0s,? (?:and|or|to)")
    )
    is_seconds = found.follows(_BEFORE_SECONDS) and not english.precedes_noun(found)
    if digits == "00" or (len(digits) == 2 and not is_named and is_seconds):
        return None
    years = [english.in_pairs(year, found.language) for year in (found["first"], digits) if year]
    words = " to ".join(regex.sub("y$", "ie", year) + "s" for year in years)
    is_sure = len(digits) == 4 or (bool(is_named) and not english.precedes_noun(found))
    return Said(found["prefix"] + words + found["rest"], is_sure and not found["first"])


def _ordinals(found: Found) -> Outcome:
    first, last = (english.ordinal(int(found[group]), found.language) for group in ("first", "last"))
    return Said(f"{first} to {last}{found['rest']}", is_sure=False)


def _ordinal(found: Found) -> Outcome:
    numbers = _numbers(found)
    if not numbers or numbers[0].fraction or not (words := english.ordinal(int(numbers[0].whole), found.language)):
        return None
    # "12st" is a weight in stone.
    is_fitting = regex.search(rf"(?i)\d{words[-2:]}", found[0])
    return Said(found["prefix"] + words + found["rest"], numbers[0].is_sure) if is_fitting else None


def _fraction(found: Found) -> Outcome:
    if not ordinals.is_fraction(found):
        return None
    top, bottom = int(found["top"]), int(found["bottom"])
    name = {2: "half", 4: "quarter"}.get(bottom) or english.ordinal(bottom, "en").removeprefix("one ")
    if top > 1:
        name = "halves" if bottom == 2 else f"{name}s"
    words = f"{english.cardinal(found['top'], 'en')} {name}"
    if found["whole"]:
        article = "an" if name.startswith("e") else "a"
        words = f"{english.cardinal(found['whole'], found.language)} and {f'{article} {name}' if top == 1 else words}"
    if found["unit"]:
        words = _with_unit(words, found["unit"], not found["whole"], found.language)
    # "1/2 cup" is as often "half a cup", and "4/5" a mark out of five.
    is_mixed = bool(found["whole"]) and len(found["whole"]) < 3 and bottom <= 4
    return Said(words + found["rest"], is_mixed or (bottom > 2 and found.precedes(r"of (?!an?\b)")))


def _range(found: Found) -> Outcome:
    if not (numbers := _numbers(found)):
        return None
    low, high = numbers
    words, is_sure = _amount(found, numbers)
    are_bare = low.is_bare and high.is_bare and not found["scale"] and not found["short"]
    is_count = found.precedes(english.PLURAL_NOUN) and low.whole.endswith("0") and high.whole.endswith("0")
    if are_bare and 1100 <= low.value < 2100 and len(high.whole) in (2, 4) and high.value < 2100 and not is_count:
        end = english.pair(high.whole) if len(high.whole) == 2 else english.in_pairs(high.whole, found.language)
        joint = "and" if found.follows(r"\bbetween") else "to"
        return Said(f"{english.in_pairs(low.whole, found.language)} {joint} {end}", is_sure and found["dash"] == "-")
    if found["dash"] != "-" and found.precedes("="):
        return None
    if found["dash"] != "-" and low.value >= high.value:
        return None if len(low.whole) > 2 else Said(words.replace(" to ", " - "), is_sure=False)
    if are_bare and low.whole == high.whole == "50":
        return Said("fifty fifty")
    # Before no noun, it may be a score or a name.
    is_quantity = (
        english.precedes_noun(found) or found["scale"] or found["rest"] or found.follows(r"\b(?:pages|ages|aged)")
    )
    is_score = found.precedes(r"(?:win|loss|defeat|victory|lead|draw|record|vote|decision)\b")
    is_sure = is_sure and bool(is_quantity) and not is_score and found["dash"] == "-" and not found["short"]
    return Said(words + found["rest"], is_sure)


def _year(found: Found) -> Outcome:
    """Read four digits as a year, unless they seem to count what follows or to be keyed in."""
    digits, year = found["digits"], int(found["digits"])
    is_announced = bool(found["prefix"]) or found.follows(_BEFORE_A_YEAR)
    counts = found.precedes(rf"{english.PLURAL_NOUN}|{_LONG_SCALES}")
    is_recent = 1900 <= year < 2060
    is_other = counts or _is_keyed_in(found) or (english.precedes_noun(found) and not is_recent)
    if is_other and not is_announced and not (is_recent and found.follows(_DETERMINER)):
        return None
    is_round = digits.endswith("00") and not is_announced
    is_sure = not counts and not is_round and (is_announced or is_recent or found.follows(r"\b(?:from|until|by|of)"))
    return Said(found["prefix"] + english.in_pairs(digits, found.language) + found["rest"], is_sure)


def _follows_name(found: Found) -> bool:
    return bool(regex.search(r"\w \p{Lu}\w* $", found.before))


def _is_keyed_in(found: Found) -> bool:
    return found.follows(rf"{english.LABELS}(?:\W+(?:is|was|at|on|in|us|me|No))*\W*")


def _number(found: Found) -> Outcome:
    if not (numbers := _numbers(found)) or (len(found["per"]) in (1, 2) and found["per"] not in _PERIODS):
        return None
    number = numbers[0]
    words, is_sure = _amount(found, numbers)
    digits = number.whole
    if number.is_bare and len(digits) > 2 and not (found["scale"] or found["short"] or found["sign"] or found["rest"]):
        is_named = found.follows(_BEFORE_A_NAME) or found.precedes(r"(?:\p{Lu}\w* ){1,3}(?:St|Ave|Road|Rd|Dr|Lane|B)")
        counts = not is_named and found.precedes(rf"(?:\p{{Ll}}+ )?{english.PLURAL_NOUN}")
        is_dialled = digits in SERVICE_NUMBERS and (digits == "911" or _is_keyed_in(found))
        if not counts and (is_dialled or (not digits.endswith("00") and (_is_keyed_in(found) or len(digits) > 4))):
            return _completed(found, numerals.digit_by_digit(digits, "en"), is_dialled and _is_keyed_in(found))
        if is_named:
            return _completed(found, english.in_pairs(digits, found.language), is_sure=False)
        # After a name, or before no noun, it may be a label, which is said in pieces.
        is_round = digits.endswith("00") and len(digits) != 4
        is_sure = is_sure and (counts or is_round) and not _follows_name(found) and not 1900 < number.value < 2060
        is_sure = is_sure and not found.follows_closely(english.LABELS) and digits != "911"
        # "at 1430 hours" is a time.
        is_sure = is_sure and not (len(digits) == 4 and found.precedes("hours|hrs"))
    elif len(number.fraction) == 2 and found.follows(r"\b(?:at|by|until|from|is|version|section|chapter)"):
        # It may be a time, a price or a version.
        is_sure = False
    # A lone zero is as often "oh" or "nil", and .312 may be a batting average or a calibre.
    is_usual = found["low"] != "0" and not found["low"].startswith(".")
    return _completed(found, words, is_sure and is_usual and not found["short"])
