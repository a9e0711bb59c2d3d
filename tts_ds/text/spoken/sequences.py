"""Normalisation rules outside English for groups of numbers: times, dates, scores, telephone numbers and codes."""

import datetime
from collections.abc import Callable, Sequence

import babel.dates
import regex

from tts_ds.text.spoken import amounts, names, numerals
from tts_ds.text.spoken.conventions import conventions_of, has_all_forms
from tts_ds.text.spoken.notation import locale_of, parse, region_of
from tts_ds.text.spoken.numerals import primary_of
from tts_ds.text.spoken.spans import (
    DOUBTFUL_SPACE,
    GROUP_SPACE,
    LETTER,
    NUMBER,
    Found,
    Outcome,
    Rule,
    Said,
    any_of,
    read_spans,
)

TELEPHONE = (
    rf"(?:(?<=(?P<lead>\())\d{{2,5}}\) ?)?\+?\d+(?:(?:[-./ {GROUP_SPACE}{DOUBTFUL_SPACE}]| ?\(\d{{1,5}}\) ?)\d+){{0,8}}"
)
NUMERIC_DATE = r"(?P<a>\d{4}|\d\d?)(?P<mark>[-./])(?P<b>\d\d?)(?P=mark)(?P<c>\d{4}|\d\d?)"
_HOUR, _MINUTE = r"[01]?\d|2[0-4]", r"[0-5]\d"
_FEWEST_TELEPHONE_DIGITS = 7


def leading_rules(language: str, rules_of: Callable[[str], Sequence[Rule]]) -> list[Rule]:
    """Return the normalisation rules that are tried before those for amounts, such as the rules for dates.

    `rules_of` gives all of a language's rules, with which a date's parts are read.
    """
    conventions = conventions_of(language)
    signs = any_of(sign for sign in conventions.signs if sign not in "-:.+×")
    found = [
        Rule("numbered", rf"(?:(?<=(?<!\w)(?P<lead>(?P<sign>{signs}) ?))|(?P<sign>{signs}))(?P<digits>\d+)", _numbered),
        Rule("date", NUMERIC_DATE, lambda found: _date(found, rules_of(language))),
        Rule("telephone", TELEPHONE, _telephone),
    ]
    if primary_of(language) == "de":
        found.append(Rule("date", r"(?P<a>[0-3]?\d)\.(?P<b>1[0-2]|0?[1-9])\.(?!\d)", _german_day_and_month))
    if conventions.clock:
        minute = rf"[:.](?P<minute>{_MINUTE})"
        if primary_of(language) in ("fr", "pt"):
            minute += rf"| ?(?P<h>h)(?: ?(?P<minute>{_MINUTE}))?"
        one = rf"(?P<hour>{_HOUR})(?:{minute})"
        word = rf"(?: ?(?P<word>{conventions.after_time or 'h'}))?"
        first = r"(?:(?P<first>\d\d?(?:[:.]\d\d|h(?:\d\d)?)) ?- ?)?"
        found.append(Rule("time", first + one + word, _time))
    if primary_of(language) == "de":
        found.append(Rule("time", rf"(?P<hour>{_HOUR}) (?P<word>Uhr)", _time))
    return found


def trailing_rules() -> list[Rule]:
    """Return the normalisation rules of last resort, for numbers that no other rule has read."""
    return [
        Rule("joined", rf"{NUMBER}(?:[:xх×+]{NUMBER})+|\d+(?:\.\d+){{2,}}", _joined),
        Rule("season", r"(?P<first>(?:19|20)\d\d)/(?P<second>(?:19|20)?\d\d)", _season),
        Rule("code", rf"(?:{LETTER}++-?)*+{NUMBER}(?:[-']?{LETTER}++|-?\d+)*+", _code),
    ]


def date_parts(found: Found) -> tuple[int, int, str, bool] | None:
    """Return a numeric date's day, month and year, and whether no other order is possible or usual."""
    first, middle, last = found["a"], found["b"], found["c"]
    is_padded = len(first) == len(middle) == len(last) == 2
    if len(first) < 4 and len(last) < 4 and not (len(last) == 2 and (found["mark"] == "/" or is_padded)):
        return None
    if len(first) == 4:
        day, month, year, is_sure = int(last), int(middle), first, True
    else:
        order = locale_of(found.language).date_formats["short"].pattern
        day, month, year = int(first), int(middle), last
        if month > 12 or (day <= 12 and order.startswith("M")):
            day, month = month, day
        is_sure = day > 12 or day == month or bool(region_of(found.language) and not order.startswith("y"))
        if order.startswith("y") and len(last) == 2:
            return None
    try:
        # A leap year, as the century may be unknown.
        datetime.date(2000, month, day)
    except ValueError:
        return None
    return day, month, year, is_sure


def _date(found: Found, rules: Sequence[Rule]) -> Outcome:
    """Write the date out as the locale does, and read that."""
    if not (parts := date_parts(found)) or (len(parts[2]) == 2 and amounts.is_label(found)):
        return None
    day, month, year, _ = parts
    locale = locale_of(found.language)
    pattern = regex.sub("y+", f"'{year}'", locale.date_formats["long"].pattern)
    written = " ".join(babel.dates.format_date(datetime.date(2000, month, day), pattern, locale).split())
    if primary_of(found.language) == "fr" and day == 1:
        written = written.replace("1 ", "1er ", 1)
    if primary_of(found.language) == "ru":
        # The text may have its own word for "year".
        written = written.removesuffix(" г.") + " года"
    # The word before tells the day's case.
    context = regex.search(r"\p{L}* ?$", found.before)
    lead = context[0] if context else ""
    text = lead + written
    for start, end, span in reversed(list(read_spans(text, found.language, rules))):
        if span.said is None or start < len(lead):
            return None
        text = text[:start] + span.said + text[end:]
    words = text[len(lead) :].removesuffix(".")
    # A reader may also say the month as a number.
    return Said(words.removesuffix(" года") if found.precedes(r"г\.|года") else words, is_sure=False)


def _german_day_and_month(found: Found) -> Outcome:
    if not 0 < int(found["a"]) <= 31 or not found.follows(r"\b(?:am|zum|vom|de[mnr]|bis|ab|seit)"):
        return None
    form = "ordinal" if found.follows(r"\bder") else "ordinal-n"
    day, month = (numerals.form(int(found[part]), found.language, form) for part in "ab")
    return Said(f"{day} {month.capitalize()}{found.final_stop()}", is_sure=False)


def telephone_groups(found: Found, is_label: bool) -> list[str] | None:
    """Return the groups of digits, if they have the look of a telephone number or an account's."""
    groups = regex.findall(r"\d+", found[0])
    digits = "".join(groups)
    if len(digits) < _FEWEST_TELEPHONE_DIGITS or found.precedes(r"[\p{Sc}%]"):
        return None
    number = parse(found[0].lstrip("+"), found.language) if regex.fullmatch(rf"\+?{NUMBER}", found[0]) else None
    if number and (number.fraction or digits.endswith("000")):
        return None
    if found["lead"] or "(" in found[0] or found[0][0] == "+" or (digits[0] == "0" and len(groups[0]) > 1):
        return groups
    is_range = len(groups) == 2 and "-" in found[0] and all(group.endswith("0") for group in groups)
    is_hyphenated = len(groups) > 2 and found[0].count("-") > 1
    return groups if is_hyphenated or (is_label and not is_range) else None


def _telephone(found: Found) -> Outcome:
    language, signs = found.language, conventions_of(found.language).signs
    groups = telephone_groups(found, amounts.is_surely_label(found))
    if not groups or ("+" in found[0] and "+" not in signs) or regex.fullmatch(r"\d\d\.\d\d-\d\d\.\d\d", found[0]):
        return None
    in_pairs = conventions_of(language).has_whole_decimals
    words = [
        numerals.cardinal(group, language) if in_pairs and len(group) == 2 else numerals.digit_by_digit(group, language)
        for group in groups
    ]
    said = (", " if numerals.gap(language) else " ").join(words)
    if primary_of(language) == "zh":
        said = said.replace("一", "幺")
    return Said(f"{signs['+']} {said}" if "+" in found[0] else said, is_sure=False)


def _time(found: Found) -> Outcome:
    language, conventions = found.language, conventions_of(found.language)
    is_marked = bool(found["word"] or found["h"])
    is_time = is_marked or found.follows(conventions.before_time) or found["hour"].startswith("0")
    if "." in found[0] and not (is_marked or (is_time and primary_of(language) in ("it", "es"))):
        return None
    if ":" in found[0] and not found["first"] and (not is_time or found.precedes(r"(?i:std|stund|min)")):
        # It may be a score or a length of time, so the colon stays as a pause.
        hour, minute = (numerals.cardinal(found[part], language) for part in ("hour", "minute"))
        return Said(f"{hour}: {minute} {found['word']}", is_sure=False)
    words = _clock(found["hour"], found["minute"], language)
    if found["first"]:
        hour, *rest = regex.findall(r"\d+", found["first"])
        words = f"{_clock(hour, ''.join(rest), language)} {conventions.signs.get('-', '-')} {words}"
    # Elsewhere the hours of the afternoon are as often said from one to twelve.
    is_sure = is_marked and primary_of(language) in ("de", "fr") and not found["first"] and found["word"] != "h"
    return Said(words, is_sure and int(found["hour"]) > 0 and not found.precedes(r"min|\d"))


def _clock(hour: str, minute: str, language: str) -> str:
    on_the_hour, with_minutes = conventions_of(language).clock or ("", "")
    form = "cardinal-masculine" if primary_of(language) in ("de", "ru") else "cardinal-feminine"
    minutes = int(minute or 0)
    return (with_minutes if minutes else on_the_hour).format(
        hour=numerals.cardinal(str(int(hour)), language, form),
        hours=(names.with_unit("", "duration-hour", int(hour), language) or "").strip(),
        minute=numerals.cardinal(minute if primary_of(language) == "ru" and minutes else str(minutes), language),
    )


def _numbered(found: Found) -> Outcome:
    sign = conventions_of(found.language).signs[found["sign"]]
    return Said(f"{sign} {numerals.cardinal(found['digits'], found.language)}", is_sure=False)


def _season(found: Found) -> Outcome:
    if (int(found["second"]) - int(found["first"])) % 100 != 1:
        return None
    years = (numerals.cardinal(found[part], found.language, "numbering-year") for part in ("first", "second"))
    return Said(" - ".join(years), is_sure=False)


def _joined(found: Found) -> Outcome:
    """Read a score, a size, a sum or a version, with a word for each mark."""
    language, signs = found.language, conventions_of(found.language).signs
    # A Latin or a Cyrillic letter often stands for the sign of a size.
    written = regex.sub("[xх]", "×", found[0])
    pieces = regex.split(r"([:×+])" if regex.search("[:×+]", written) else r"(\.)", written)
    if pieces.count(":") > 1:
        return None
    words = []
    for index, piece in enumerate(pieces):
        if index % 2:
            # A colon can stay, as the pause of a score.
            words.append(signs.get(piece, ":" if piece == ":" else ""))
        else:
            number = parse(piece, language)
            words.append(amounts.number_in_words(number, language) if number else "")
    return Said(numerals.gap(language).join(words).replace(" :", ":"), is_sure=False) if all(words) else None


def _code(found: Found) -> Outcome:
    """Read the numbers of a name such as A4, COVID-19 or 10-Euro-Schein, and keep its letters and hyphens."""
    language, gap = found.language, numerals.gap(found.language)
    words = ""
    for written in regex.findall(rf"{NUMBER}|[-']|[^-'\d]+", found[0]):
        number = parse(written, language) if written[0].isdigit() else None
        if written[0].isdigit() and not number:
            return None
        piece = amounts.number_in_words(number, language) if number else written
        words += gap + piece if words[-1:].isalnum() and piece[0].isalnum() else piece
    # Small letters after a number are likely an ending, which changes the numeral too.
    ending = regex.search(r"\d(-?)(\p{Ll}+)", found[0])
    if ending and gap and (not has_all_forms(language) or 1 < len(ending[2]) < 4 or (ending[1] and len(ending[2]) < 4)):
        return None
    if regex.search(r"\d-\d", found[0]):
        # Two numerals with only a hyphen between them may be heard as a third.
        words = words.replace("-", " - ")
    return Said(words, is_sure=False)
