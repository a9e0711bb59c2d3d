"""Russian years, days and decimals, and the likeliest case of a number."""

from tts_ds.text.spoken import names, numerals
from tts_ds.text.spoken.notation import Number
from tts_ds.text.spoken.spans import Found, Outcome, Rule, Said, any_of

# The case of a year, by the noun after it.
_YEAR_CASES = {"год": "", "года": "-genitive", "году": "-locative", "годом": "-ablative"}
_TAKE_GENITIVE = r"\b(?:до|от|из|для|без|у|около|более|менее|свыше|больше|меньше|после|порядка|течение)"
# A plural noun shows these cases by its ending. CLDR calls the instrumental the ablative.
_CASE_ENDINGS = {"ablative": "[ая]ми", "dative": "[ая]м", "locative": "[ая]х"}


def rules() -> list[Rule]:
    """Return the rules that only Russian has."""
    months = any_of(names.months_of("ru"))
    return [
        Rule("year", r"(?P<digits>1\d{3}|20\d\d) ?(?P<noun>год(?:а|у|ом)?|г\.)", _year),
        Rule("year", r"(?P<digits>1\d{3}|20\d\d)(?= (?:до|по) \d{4} ?г(?:од|\.))", _first_year),
        Rule("years", r"(?P<first>1\d{3}|20\d\d)-(?P<last>1\d{3}|20\d\d) ?(?P<noun>годах|годов|гг\.)", _years),
        Rule("compound", r"(?P<digits>[2-9]|[1-9]\d|[2-9]\d\d)-(?P<ending>[а-яё]{5,})", _compound),
        Rule("day", rf"(?P<digits>[1-9]|[12]\d|3[01])(?=(?: по \d\d?)? (?i:{months}))", _day),
    ]


def is_genitive(found: Found) -> bool:
    """Return whether the preposition before a number puts it in the genitive."""
    return found.follows(_TAKE_GENITIVE) or (found.follows(r"\bс") and found.precedes(r"до\b"))


def in_case(form: str, found: Found) -> str:
    """Return the name of a form such as `cardinal-feminine` in the case that the words around a number suggest."""
    gendered = "cardinal-masculine" if form == "numbering" else form
    if is_genitive(found):
        return f"{gendered}-genitive"
    for case, ending in _CASE_ENDINGS.items():
        if found.precedes(rf"(?!грамм)\p{{L}}{{2,}}{ending}\b"):
            return f"{gendered}-{case}"
    return form


def decimal(number: Number) -> str:
    """Return a decimal as so many wholes and so many tenths, hundredths or thousandths."""
    words = []
    part = ("десят", "сот", "тысячн")[len(number.fraction) - 1]
    for digits, stem in ((number.whole, "цел"), (number.fraction, part)):
        is_singular = digits.endswith("1") and not digits.endswith("11")
        words.append(numerals.cardinal(digits.lstrip("0") or "0", "ru", "cardinal-feminine"))
        words.append(stem + ("ая" if is_singular else "ых"))
    return " ".join(words)


def _year(found: Found) -> Outcome:
    noun = found["noun"]
    if noun == "г.":
        noun = "году" if found.follows(r"\b(?:в|к)") else "года"
    case = "-dative" if noun == "году" and found.follows(r"\b(?:к|по)") else _YEAR_CASES[noun]
    words = numerals.form(int(found["digits"]), found.language, f"ordinal-masculine{case}")
    is_sure = found["noun"] != "г." and (noun != "году" or found.follows(r"\b(?:в|к|о)"))
    return Said(f"{words} {noun}{found.final_stop()}", is_sure)


def _first_year(found: Found) -> Outcome:
    """Read the year that opens a period, as in "с 1990 по 1995 год"."""
    return Said(numerals.form(int(found["digits"]), found.language, "ordinal-masculine-genitive"), is_sure=False)


def _years(found: Found) -> Outcome:
    is_locative = found["noun"] == "годах" or (found["noun"] == "гг." and found.follows(r"\bв"))
    form, noun = ("locative", "годах") if is_locative else ("genitive", "годов")
    years = (numerals.form(int(found[part]), "ru", f"ordinal-masculine-{form}") for part in ("first", "last"))
    return Said(f"{' - '.join(years)} {noun}{found.final_stop()}", is_sure=False)


def _compound(found: Found) -> Outcome:
    words = numerals.form(int(found["digits"]), found.language, "cardinal-masculine-genitive")
    return Said(words.replace("одного", "одно").replace(" ", "") + found["ending"], is_sure=False)


def _day(found: Found) -> Outcome:
    case = "dative" if found.follows(r"\bк") else "accusative" if found.follows(r"\b(?:на|по|за)") else "genitive"
    words = numerals.form(int(found["digits"]), found.language, f"ordinal-neuter-{case}")
    return Said(words, found.follows(r"\b(?:до|от|после|к)"))
