"""English normalisation rules for dates, times, telephone numbers, versions, codes and other groups of numbers."""

import regex

from tts_ds.text.spoken import names, numerals, sequences
from tts_ds.text.spoken.english import words as english
from tts_ds.text.spoken.notation import parse
from tts_ds.text.spoken.spans import LETTER, NUMBER, Found, Outcome, Rule, Said, any_of

_MONTHS = names.months_of("en")
_MONTH = "(?P<month>{}|Sept\\.?|{})".format(
    "|".join(_MONTHS), "|".join(rf"{name[:3]}\.?" for name in _MONTHS if name != "May")
)
_ONE_DAY = r"(?P<day>[12]\d|3[01]|0?[1-9])(?P<ending>st|nd|rd|th)?"
_DAY = rf"{_ONE_DAY}(?:-(?P<last>[12]\d|3[01]|[1-9])(?:st|nd|rd|th)?)?"
_YEAR = r"(?:(?P<gap>,? )(?P<year>1\d{3}|20\d\d))?"
_HALF = r"(?i:[ap]\.m\.?|[ap]m)"
_CLOCK = rf"(?P<hour>[01]?\d|2[0-4])(?:(?P<mark>[:.])(?P<minute>[0-5]\d))?(?: ?(?P<half>{_HALF}))?"
_BEFORE_A_TIME = r"\b(?:at|by|until|till|from|before|after|around|for|to|and|since|is|it's)"
_RATIO = r"\b(?:ratio|scale|odds|dilut|mix|proportion)"
_MARKS = {
    ".": "point", "/": "slash", ":": "to", "+": "plus", "=": "equals", "×": "times", "*": "times", "÷": "divided by",
    "&": "and", "@": "at", "_": "underscore", "#": "number", "§": "section", "№": "number", "%": "percent",
    "^": "to the power of", "°": "degrees", "<": "less than", ">": "more than",
}  # fmt: skip
_RATIOS = r"(?i)ratio|odds|scale|mix|dilut|screen|aspect|format|split|margin"
_IDIOMS = {"24/7": "twenty four seven", "9/11": "nine eleven", "50/50": "fifty fifty", "20/20": "twenty twenty"}


def leading_rules() -> list[Rule]:
    """Return the English normalisation rules that are tried before those for amounts, such as the rules for dates."""
    return [
        Rule("date", sequences.NUMERIC_DATE, _numeric_date),
        Rule("dates", rf"(?<=\b(?P<lead>{_MONTH} )){_ONE_DAY}-{_MONTH} {_ONE_DAY}", _two_dates),
        Rule("date", rf"(?<=\b(?P<lead>{_MONTH} (?P<the>the )?)){_DAY}{_YEAR}(?! ?[%°])", _named_date),
        Rule("date", rf"(?:(?<=\b(?P<lead>[Tt]he ))|){_DAY} (?P<of>of )?{_MONTH}{_YEAR}", _named_date),
        Rule("year", rf"(?<=\b(?P<lead>{_MONTH} ))(?P<year>1\d{{3}}|20\d\d)", _month_and_year),
        Rule("idiom", r"\d\d?/\d\d?", lambda found: Said(_IDIOMS[found[0]]) if found[0] in _IDIOMS else None),
        Rule("date", r"(?P<a>\d\d?)/(?P<b>\d\d?)", _day_and_month),
        Rule("duration", r"(?P<hour>\d\d?):(?P<minute>[0-5]\d):(?P<second>[0-5]\d)", _duration),
        Rule("duration", r"(?P<minute>\d\d?):(?P<second>[0-5]\d)\.(?P<fraction>\d{1,3})", _race_time),
        Rule("duration", r"(?P<hour>\d\d?)h(?P<minute>[0-5]?\d)m(?:in)?", _duration),
        Rule("time", rf"(?P<first>\d\d?(?:[:.][0-5]\d)?(?: ?{_HALF})?) ?- ?{_CLOCK}", _time),
        Rule("time", _CLOCK, _time),
        Rule(
            "telephone", r"(?P<digits>(?:1-)?8\d\d(?:-\d{3})?)-(?P<letters>[A-Z]{2,}(?:-[A-Z]+)*)", _lettered_telephone
        ),
        Rule("telephone", sequences.TELEPHONE, _telephone),
        Rule("numbered", r"(?:(?<=\b(?P<lead>No\. ?))|[#№])(?P<digits>\d+)", _numbered),
    ]


def trailing_rules() -> list[Rule]:
    """Return the English normalisation rule of last resort, which reads codes and versions piece by piece."""
    return [Rule("code", rf"[#§]?(?:{LETTER}++|{NUMBER}|[-./:'+=×*÷&@_^<>](?=\w)|[%°+])++", _code)]


def _month_name(written: str) -> str:
    return next(name for name in _MONTHS if name.startswith(written[:3]))


def _named_date(found: Found) -> Outcome:
    is_month_first = found.match.start("month") < found.match.start("day")
    is_marked = bool(found["year"] or found["ending"] or found["of"])
    if is_month_first and not is_marked and found.precedes(english.PLURAL_NOUN) and not found.follows(r"\b(?:on|the)"):
        # "In March 15 people died."
        return Said(f"{found['lead']}{english.cardinal(found['day'], 'en')}", False) if not found["last"] else None
    month = _month_name(found["month"])
    days = " to ".join(english.ordinal(int(found[group]), "en") for group in ("day", "last") if found[group])
    words = f"{month} {found['the']}{days}" if is_month_first else f"{found['lead'] or 'the '}{days} of {month}"
    year = found["gap"] + english.in_pairs(found["year"], found.language) if found["year"] else found.final_stop()
    is_sure = is_marked or not english.precedes_noun(found) or found.follows(r"\bon")
    return Said(words + year, is_sure and not found["last"])


def _two_dates(found: Found) -> Outcome:
    dates = zip(found.match.captures("month"), found.match.captures("day"), strict=True)
    words = [f"{_month_name(month)} {english.ordinal(int(day), 'en')}" for month, day in dates]
    return Said(" to ".join(words), is_sure=False)


def _month_and_year(found: Found) -> Outcome:
    words = f"{_month_name(found['month'])} {english.in_pairs(found['year'], found.language)}"
    return Said(words, not found.precedes(english.PLURAL_NOUN))


def _date_in_words(day: int, month: int, language: str) -> str:
    if english.is_american(language):
        return f"{_MONTHS[month - 1]} {english.ordinal(day, 'en')}"
    return f"the {english.ordinal(day, 'en')} of {_MONTHS[month - 1]}"


def _numeric_date(found: Found) -> Outcome:
    if not (parts := sequences.date_parts(found)) or (found["mark"] != "/" and len(parts[2]) == 2):
        return None
    day, month, year, is_sure = parts
    said = english.pair(year) if len(year) == 2 else english.in_pairs(year, found.language)
    words = f"{_date_in_words(day, month, found.language)} {said}"
    return Said(words.removeprefix("the ") if found.follows(r"\bthe") else words, is_sure and len(year) == 4)


def _day_and_month(found: Found) -> Outcome:
    month, day = int(found["a"]), int(found["b"])
    if month > 12 or (day <= 12 and not english.is_american(found.language)):
        month, day = day, month
    is_announced = found.follows(r"\b(?:on|until|due|since|dated|\w+day,?)") and not found.precedes(r"of\b")
    if not (is_announced and 0 < month <= 12 and 0 < day <= 31):
        return None
    return Said(_date_in_words(day, month, found.language), is_sure=False)


def _duration(found: Found) -> Outcome:
    parts = []
    for unit in ("hour", "minute", "second"):
        if found[unit]:
            count = int(found[unit])
            parts.append(f"{english.cardinal(str(count), 'en')} {unit if count == 1 else unit + 's'}")
    return Said(f"{' '.join(parts[:-1])} and {parts[-1]}", is_sure=False)


def _race_time(found: Found) -> Outcome:
    minutes, fraction = english.cardinal(found["minute"], "en"), numerals.digit_by_digit(found["fraction"], "en")
    return Said(f"{minutes} {english.pair(found['second'])} point {fraction}", is_sure=False)


def _time(found: Found) -> Outcome:
    is_announced = found.follows(_BEFORE_A_TIME)
    if not found["half"] and found["mark"] != ":":
        return _dotted_time(found)
    if not (found["half"] or found["first"]) and _is_ratio(found):
        sides = (english.cardinal(str(int(found[side])), "en") for side in ("hour", "minute"))
        return Said(" to ".join(sides) + found.final_stop(), is_sure=False)
    words = _clock(found[0].rpartition("-")[2], found.precedes("o'clock"))
    if found["first"]:
        words = f"{_clock(found['first'], is_followed=True)} to {words}"
    # Without its half of the day, it may be a verse, a ratio or a length of time. 14:00 is said in several ways.
    is_usual = 0 < int(found["hour"]) <= 12 or found["minute"] not in ("", "00")
    is_sure = bool(found["half"] or is_announced) and is_usual and int(found["hour"]) > 0 and found[0][0] != "0"
    return Said(words + found.final_stop(), is_sure and not found["first"])


def _is_ratio(found: Found) -> bool:
    return found.follows_closely(_RATIO) or found.precedes(_RATIO)


def _dotted_time(found: Found) -> Outcome:
    """Read "at 10.30" as a time, in the regions that write one so."""
    is_time = found.follows(r"\b(?:at|until|till)") and not found.precedes(rf"{english.PLURAL_NOUN}|per|p\b|[%°]")
    if english.is_american(found.language) or not is_time or not regex.fullmatch(r"[1-9]\d?\.\d[05]", found[0]):
        return None
    if found.precedes(rf"(?:{any_of(names.UNITS)}|\w+illion)\b"):
        return None
    return Said(_clock(found[0], is_followed=False), is_sure=False)


def _clock(written: str, is_followed: bool) -> str:
    hour, *minutes = regex.findall(r"\d+", written)
    half = regex.search("[AP]", written.upper())
    words = [english.cardinal(str(int(hour)), "en")]
    if minutes and int(minutes[0]):
        words.append(english.pair(minutes[0]))
    elif minutes and not half and not is_followed:
        words.append("o'clock" if 0 < int(hour) <= 12 else "hundred")
    return " ".join([*words, f"{half[0]}M"] if half else words)


def _telephone(found: Found) -> Outcome:
    is_label = found.follows_closely(english.LABELS)
    groups = sequences.telephone_groups(found, is_label)
    is_american = regex.fullmatch(r"(?:1\D)?\d{3}\D\d{3}\D\d{4}", found[0])
    is_local = regex.fullmatch(r"\d{3}-\d{4}", found[0]) and not regex.fullmatch(r"\d+0-[1-9]\d+0", found[0])
    if not groups and (is_american or is_local) and not found.precedes(english.PLURAL_NOUN):
        groups = regex.findall(r"\d+", found[0])
    if not groups:
        return None
    words = ("plus " if found[0].startswith("+") else "") + _dialled(groups)
    # Outside North America, a zero is "oh" and a pair "double".
    is_sure = (
        len(groups) > 1
        and bool(is_label or is_american or (found["lead"] and len(groups[0]) == 3))
        and groups[0][0] != "0"
    )
    return Said(words, is_sure and english.is_american(found.language) and "00" not in groups[-1])


def _lettered_telephone(found: Found) -> Outcome:
    if "-" not in found["digits"] and found["digits"] != "800":
        return None
    return Said(f"{_dialled(found['digits'].split('-'))}, {found['letters']}", is_sure=False)


def _dialled(groups: list[str]) -> str:
    return ", ".join("eight hundred" if group == "800" else numerals.digit_by_digit(group, "en") for group in groups)


def _numbered(found: Found) -> Outcome:
    digits = found["digits"]
    words = numerals.digit_by_digit(digits, "en") if len(digits) > 3 else english.cardinal(digits, found.language)
    return Said(words if found.follows(r"\bnumber") else f"number {words}", len(digits) < 3 and digits[0] != "0")


def _code(found: Found) -> Outcome:
    """Read a name, a version, a sum or a list piece by piece, with a word for each mark."""
    written, words = found[0], ""
    pieces = []
    for piece in regex.findall(rf"(?V1){NUMBER}|{LETTER}+|.", written):
        number = parse(piece, found.language) if piece[0].isdigit() else None
        is_whole = not piece[0].isdigit() or (number and number.decimal_mark != ",")
        pieces += [piece] if is_whole else regex.findall(r"\d+|.", piece)
    for index, piece in enumerate(pieces):
        before, after = "".join(pieces[:index])[-1:], "".join(pieces[index + 1 :])[:1]
        is_between_numbers = before.isdigit() and after.isdigit()
        if piece[0].isdigit():
            words += f" {_number_of_code(piece, found.language)} "
        elif piece == "-":
            words = f"{words} dash " if is_between_numbers else words.rstrip() + "-\0"
        elif piece == ":" and not regex.search(_RATIOS, found.before + found.after):
            # It may be a verse or a time, so the colon stays as a pause.
            words = words.rstrip() + ": "
        elif piece == "," or (piece == "'" and not is_between_numbers):
            words = words.rstrip() + piece + ("\0" if piece == "'" else "")
        elif piece == "x" and is_between_numbers:
            words += " by "
        elif piece == "." and not is_between_numbers:
            words += " dot "
        elif piece in _MARKS:
            words += f" {_MARKS[piece]} "
        elif piece[0].isalpha() and piece not in "ºª":
            words += piece
        else:
            return None
    # A short number after letters, or before a capital, is said in one way.
    is_sure = regex.fullmatch(r"\p{L}+-?[1-9]\d?(?:-\p{L}+)*|[1-9][DG]", written)
    return Said(regex.sub("\0 ?", "", words), bool(is_sure))


def _number_of_code(written: str, language: str) -> str:
    number = parse(written, language)
    if number and not number.is_bare:
        return english.in_words(number, language)
    return numerals.digit_by_digit(written, "en") if len(written) > 4 else english.in_pairs(written, language)
