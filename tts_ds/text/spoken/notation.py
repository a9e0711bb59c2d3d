"""Parsing the digits and separators of a written number, by its locale's conventions in CLDR."""

import re
from dataclasses import dataclass
from functools import cache

import babel
import babel.numbers

from tts_ds.text.spoken.spans import DOUBTFUL_SPACE, GROUP_SPACE

# Digits are grouped in threes, or as in India.
_GROUPED = re.compile(r"[1-9]\d{0,2}(\D)\d{3}(?:\1\d{3})*|[1-9]\d?(?:,\d\d)+,\d{3}")


@dataclass(frozen=True)
class Number:
    """A written number, as the digits before and after its decimal mark."""

    whole: str
    fraction: str = ""
    # As written, or empty.
    decimal_mark: str = ""
    is_grouped: bool = False
    # False where a separator is not the locale's own, and is taken in its likelier sense.
    is_sure: bool = True

    @property
    def value(self) -> float:
        return float(f"{self.whole}.{self.fraction}") if self.fraction else int(self.whole)

    @property
    def is_bare(self) -> bool:
        """True if the number is digits alone, as years and labels are."""
        return not self.fraction and not self.is_grouped


@cache
def locale_of(language: str) -> babel.Locale:
    """Return CLDR's locale for the tag, with its script and region where CLDR has them."""
    primary, *rest = language.split("-")
    names = ["_".join([primary, *rest]), *(f"{primary}_{part}" for part in reversed(rest)), primary]
    return babel.Locale.parse(next((name for name in names if babel.localedata.exists(name)), "root"))


def region_of(language: str) -> str:
    """Return the region in a language tag, such as GB in en-GB, or an empty string."""
    return next((part for part in language.split("-")[1:] if re.fullmatch(r"[A-Z]{2}|\d{3}", part)), "")


def parse(written: str, language: str) -> Number | None:
    """Return the number, or None if the text is no number or may as well be two different ones."""
    marks = re.findall(r"\D", written)
    if not marks:
        return Number(written)
    locale = locale_of(language)
    decimal, group = babel.numbers.get_decimal_symbol(locale), babel.numbers.get_group_symbol(locale)
    whole, mark, last = written.rpartition(marks[-1])
    digits = re.sub(r"\D", "", written)
    if not _GROUPED.fullmatch(written):
        if mark not in ".," or mark in whole or not (whole.isdigit() or not whole or _GROUPED.fullmatch(whole)):
            return None
        is_grouped = len(marks) > 1
        return Number(re.sub(r"\D", "", whole) or "0", last, mark, is_grouped, mark == decimal or is_grouped)
    if mark == DOUBTFUL_SPACE:
        # Three groups may be a telephone number.
        return Number(digits, is_grouped=True, is_sure=len(digits) < 9 and locale.language != "en")
    if len(marks) > 1 or mark in (group, GROUP_SPACE, "'"):
        return Number(digits, is_grouped=True)
    # One mark before three digits. Spanish writes both ways, and only its region tells which.
    if mark == decimal and not last.endswith("00") and (locale.language != "es" or region_of(language)):
        return Number(whole, last, mark, is_sure=locale.language in ("en", "zh", "ja", "ko"))
    if mark != decimal and last.endswith("00"):
        return Number(digits, is_grouped=True, is_sure=False)
    return Number(whole, last, mark, is_sure=False) if mark == decimal and locale.language == "en" else None
