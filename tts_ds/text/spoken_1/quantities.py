"""The signs of currencies and units beside a number, as their names in CLDR."""

from functools import cache

import babel.numbers
import babel.units
import regex

from tts_ds.text.spoken_1 import numbers

CURRENCIES = {
    "$": "USD",
    "€": "EUR",
    "£": "GBP",
    "¥": "JPY",
    "₹": "INR",
    "₽": "RUB",
    "₩": "KRW",
    "₺": "TRY",
    "₴": "UAH",
    "R$": "BRL",
    "US$": "USD",
}
# Only signs that are no word, and that mean one thing.
UNITS = {
    "%": "percent", "°C": "celsius", "°F": "fahrenheit", "°": "angle-degree", "km/h": "kilometer-per-hour",
    "mph": "mile-per-hour", "m/s": "meter-per-second", "km²": "square-kilometer", "m²": "square-meter",
    "m³": "cubic-meter", "km": "length-kilometer", "cm": "length-centimeter", "mm": "length-millimeter",
    "m": "length-meter", "kg": "mass-kilogram", "mg": "mass-milligram", "g": "mass-gram", "ml": "volume-milliliter",
    "kWh": "energy-kilowatt-hour", "kW": "power-kilowatt", "GHz": "gigahertz", "kHz": "kilohertz",
    "Hz": "frequency-hertz", "GB": "gigabyte", "MB": "megabyte", "км": "length-kilometer", "кг": "mass-kilogram",
}  # fmt: skip


def with_names(text: str, language: str) -> str:
    """Return the text with the signs of currencies and units as their names. The numbers stay in digits."""
    for currency in _currency_patterns(language):
        text = currency.sub(lambda found: _money(found, language), text)
    # Turkish writes the sign first.
    text = regex.sub(r"(?<!\S)%(\d+(?:[.,]\d+)?)", r"\1%", text)
    return _unit_pattern(language).sub(lambda found: _measure(found, language), text)


def _money(found: regex.Match[str], language: str) -> str:
    count = _count(found["number"], language)
    name = babel.numbers.get_currency_name(CURRENCIES[found["sign"]], count, numbers.locale_of(language))
    return f"{found['number']} {name}"


def _measure(found: regex.Match[str], language: str) -> str:
    locale, count = numbers.locale_of(language), _count(found["number"], language)
    # A format of one digit marks the place of the number, which some languages put after the unit.
    named = babel.units.format_unit(count, UNITS[found["unit"]], "long", "#", locale)
    return regex.sub(r"\d+", lambda _: found["number"], named, count=1) if regex.search(r"\d", named) else named


def _count(number: str, language: str) -> float:
    """Return a small number after which a noun takes the same plural form as after this one."""
    whole, fraction = numbers.parts_of(number, language)
    if fraction:
        return int(whole[-7:]) + 0.5
    return int(whole[-7:]) + (10**7 if len(whole) > 7 else 0)


@cache
def _currency_patterns(language: str) -> list[regex.Pattern[str]]:
    number, sign = (
        f"(?P<number>{numbers.pattern(language).pattern})",
        f"(?P<sign>{'|'.join(map(regex.escape, CURRENCIES))})",
    )
    return [regex.compile(rf"{number}\s?{sign}(?!\d)"), regex.compile(rf"(?<!\p{{Lu}}){sign}\s?{number}")]


@cache
def _unit_pattern(language: str) -> regex.Pattern[str]:
    units = "|".join(map(regex.escape, sorted(UNITS, key=len, reverse=True)))
    return regex.compile(rf"(?P<number>{numbers.pattern(language).pattern})\s?(?P<unit>{units})(?![\w'/])")
