"""English titles, and other abbreviations and signs that stand among words."""

from collections.abc import Iterator

import regex

from tts_ds.text.spoken.english.words import FUNCTION_WORDS
from tts_ds.text.spoken.spans import Found, Located, Said, any_of, span_of

# These titles stand before a name.
_TITLES = {
    "Mr": "Mister", "Mrs": "Missus", "Ms": "Miz", "Dr": "Doctor", "Prof": "Professor", "St": "Saint", "Mt": "Mount",
    "Capt": "Captain", "Lt": "Lieutenant", "Sgt": "Sergeant", "Col": "Colonel", "Gen": "General", "Rev": "Reverend",
    "Gov": "Governor", "Sen": "Senator", "Rep": "Representative",
}  # fmt: skip
# These stand after a name, where they may end a sentence.
_SUFFIXES = {
    "St": "Street", "Dr": "Drive", "Ave": "Avenue", "Rd": "Road", "Blvd": "Boulevard", "Jr": "Junior", "Sr": "Senior",
    "Inc": "Incorporated", "Ltd": "Limited", "Co": "Company", "Corp": "Corporation", "Dept": "Department",
}  # fmt: skip
_PHRASES = {"e.g": "for example", "i.e": "that is", "vs": "versus", "approx": "approximately", "etc": "et cetera"}
_SIGNS = {
    "&": "and", "+": "plus", "=": "equals", "×": "times", "÷": "divided by", "x": "by", "*": "times", "-": "minus",
    "<": "less than", ">": "more than",
}  # fmt: skip
_CANDIDATE = regex.compile(
    rf"\b(?P<word>{any_of({*_TITLES, *_SUFFIXES, *_PHRASES})})\b\.?"
    r"|(?<=\s)(?P<word>[&+=×÷])(?=\s)|(?<=\w)(?P<word>&)(?=\w)|(?<=\d )(?P<word>[x*])(?= \d)"
    r"|(?<=\w )(?P<word>[<>])(?= \d)|(?<=\d )(?P<word>-)(?= [\d.,]{1,20} =)"
)
_NAME_BEFORE = regex.compile(rf"(?<![\w'])(?!(?i:{FUNCTION_WORDS}))(?:\p{{Lu}}[\w']*|\d+(?:st|nd|rd|th)),? (?:& )?$")
_NAME_AFTER = rf"(?!(?i:{FUNCTION_WORDS})[^.])\p{{Lu}}"


def read_abbreviations(text: str, language: str) -> Iterator[Located]:
    """Yield each abbreviation or sign of the text with its reading."""
    for match in _CANDIDATE.finditer(text):
        found = Found(match, language)
        if said := _read(found):
            yield Located(*match.span(), span_of(match[0], "abbreviation", said))


def _read(found: Found) -> Said | None:
    word, has_stop = found["word"], found[0].endswith(".")
    if word in _SIGNS:
        return Said(_SIGNS[word], is_sure=word not in "x×*<>")
    if word in _PHRASES:
        return Said(_PHRASES[word] + (found.final_stop() if word == "etc" else ""))
    precedes_name = found.after.startswith(" ") and found.precedes(_NAME_AFTER)
    follows_name = bool(_NAME_BEFORE.search(found.before))
    if word in _TITLES and precedes_name and (has_stop or word in ("Mr", "Mrs", "Ms", "Dr", "St")):
        # "Main St. Traffic was slow" and "East St. Louis" look alike.
        return Said(_TITLES[word], word not in _SUFFIXES or not follows_name)
    if word in _SUFFIXES and follows_name and has_stop:
        goes_on = precedes_name and word in ("Co", "Dept", "Jr", "Sr")
        return Said(_SUFFIXES[word] + ("" if goes_on else found.final_stop()))
    if word in ("Mr", "Mrs") or (word == "Dr" and has_stop and found.follows(r"\b(?:the|a|my|your|his|her|our)")):
        return Said(_TITLES[word] + ("" if found.after else found.final_stop()))
    return None
