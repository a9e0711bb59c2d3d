"""The names of currencies, units, scales and months, from CLDR."""

from functools import cache

import babel.numbers
import babel.units
import regex

from tts_ds.text.spoken.conventions import conventions_of
from tts_ds.text.spoken.notation import Number, locale_of, region_of
from tts_ds.text.spoken.numerals import gap, primary_of

CURRENCIES = {
    "$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR", "₽": "RUB", "₩": "KRW", "₺": "TRY", "₴": "UAH",
    "₪": "ILS", "₫": "VND", "₱": "PHP", "฿": "THB", "R$": "BRL", "US$": "USD", "A$": "AUD", "AU$": "AUD", "C$": "CAD",
    "CA$": "CAD", "NZ$": "NZD", "HK$": "HKD", "MX$": "MXN", "S$": "SGD", "NT$": "TWD",
} | {code: code for code in ("USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "RUB", "CAD", "AUD", "MXN")}  # fmt: skip
# A currency is called by the words that its name shares with another's: "dollars", and not "US dollars".
_NAMESAKES = {
    "USD": "CAD", "CAD": "AUD", "AUD": "CAD", "NZD": "CAD", "GBP": "EGP", "INR": "PKR", "RUB": "BYN", "CHF": "DJF",
    "MXN": "ARS", "ARS": "MXN", "COP": "MXN", "CLP": "MXN", "UYU": "MXN", "DOP": "MXN", "CUP": "MXN",
}  # fmt: skip
UNITS = {
    "%": "percent", "‰": "permille", "°C": "celsius", "ºC": "celsius", "° C": "celsius", "°F": "fahrenheit",
    "ºF": "fahrenheit", "° F": "fahrenheit", "°": "angle-degree", "km/h": "kilometer-per-hour",
    "mph": "mile-per-hour", "m/s": "meter-per-second", "km²": "square-kilometer", "m²": "square-meter",
    "m2": "square-meter", "cm²": "square-centimeter", "m³": "cubic-meter", "cm³": "cubic-centimeter",
    "km": "length-kilometer", "cm": "length-centimeter", "mm": "length-millimeter", "nm": "length-nanometer",
    "m": "length-meter", "kg": "mass-kilogram", "mg": "mass-milligram", "g": "mass-gram", "l": "volume-liter",
    "L": "volume-liter", "ml": "volume-milliliter", "mL": "volume-milliliter", "cl": "volume-centiliter",
    "kWh": "energy-kilowatt-hour", "kW": "power-kilowatt", "MW": "power-megawatt", "W": "power-watt",
    "V": "electric-volt", "GHz": "gigahertz", "MHz": "megahertz", "kHz": "kilohertz", "Hz": "frequency-hertz",
    "TB": "terabyte", "GB": "gigabyte", "MB": "megabyte", "kcal": "kilocalorie", "ha": "hectare",
    "h": "duration-hour", "min": "duration-minute", "s": "duration-second", "ms": "duration-millisecond",
}  # fmt: skip


@cache
def units_of(language: str) -> dict[str, str]:
    """Return each unit by its sign, the international one or the language's own, such as км or Go."""
    # In Spanish and Italian, "ha" is a verb.
    units = {sign: unit for sign, unit in UNITS.items() if sign != "ha" or primary_of(language) not in ("es", "it")}
    for unit in UNITS.values():
        sign = babel.units.format_unit(5, unit, "short", locale=locale_of(language)).strip("5 \u00a0\u202f")
        # One letter is as often a word.
        if regex.fullmatch(r"\p{Cyrillic}[\p{Cyrillic}/²³]+|[мл]|[MGT]o", sign):
            units[sign] = unit
    return units


def with_unit(words: str, unit: str, count: float, language: str) -> str | None:
    """Return the words of an amount with the unit's name, or None if CLDR has only a sign for it."""
    template = conventions_of(language).names.get(unit)
    if not template:
        # A format of one digit marks where the number goes, which some languages put after the unit.
        named = babel.units.format_unit(count, unit, "long", "#", locale_of(language))
        template = regex.sub(r"\d+", "{}", named, count=1)
    if not regex.fullmatch(r"[\p{L}\p{M}\s'’-]*\{\}[\p{L}\p{M}\s'’-]*", template) or template[2:].strip() in UNITS:
        return None
    return regex.sub(r"\s", gap(language), template).replace("’", "'").format(words)


def currency_of(sign: str, language: str) -> str:
    """Return the code of the currency. `$` and `¥` are the region's own, where it writes its money so."""
    if sign == "¥" and primary_of(language) in ("zh", "yue"):
        return "CNY"
    if sign == "$":
        for code in babel.numbers.get_territory_currencies(region_of(language)):
            if code in _NAMESAKES and babel.numbers.get_currency_symbol(code, locale_of(language)) == "$":
                return code
    return CURRENCIES.get(sign) or conventions_of(language).currency_signs[sign]


def currency_name(sign: str, count: float, language: str) -> str:
    """Return what the sign is called. Its country is named only if the sign names it."""
    code, locale = currency_of(sign, language), locale_of(language)
    if spoken_name := conventions_of(language).names.get(code):
        singular, _, plural = spoken_name.partition("|")
        return singular if count == 1 else plural or singular
    name = babel.numbers.get_currency_name(code, count, locale)
    if code in _NAMESAKES and not (sign.isascii() and len(sign) > 1):
        other = regex.split(r"[\s-]", babel.numbers.get_currency_name(_NAMESAKES[code], count, locale))
        name = " ".join(word for word in regex.split(r"[\s-]", name) if word in other) or name
    return name.lower() if primary_of(language) == "pt" else name


def count_of(number: Number) -> float:
    """Return a small number after which a noun takes the same plural form as after this one."""
    whole = int(number.whole[-7:]) + (10**7 if len(number.whole) > 7 else 0)
    return whole + 0.5 if number.fraction else whole


@cache
def scales_of(language: str, length: str) -> dict[str, int]:
    """Return the value of each scale word. `length` is `long`, as in "Millionen", or `short`, as in "Mio."."""
    scales = {}
    for patterns in locale_of(language).compact_decimal_formats.get(length, {}).values():
        for value, pattern in patterns.items():
            if word := regex.fullmatch(r"0\s?(\p{L}[^\d;]*)", pattern.pattern):
                name = " ".join(word[1].replace("'", "").split())
                scales[name] = scales[name.removesuffix(".")] = int(value)
    if length == "short" and "Md" in scales:
        scales["Mds"] = scales["Md"]
    return scales


def scale_name(value: int, count: float, language: str) -> str:
    """Return the scale word for a value such as a million, in the plural that follows `count`."""
    locale = locale_of(language)
    patterns = locale.compact_decimal_formats["long"]
    pattern = patterns.get(locale.plural_form(count), {}).get(str(value)) or patterns["other"][str(value)]
    return str(pattern.pattern).partition(";")[0].replace("'", "").strip("0 \u00a0")


def months_of(language: str) -> list[str]:
    """Return the names of the twelve months, in the form that a date has."""
    return list(locale_of(language).months["format"]["wide"].values())
