"""What must hold for any span: its value and its marks are kept, or it is refused."""

import random
import re
from decimal import Decimal

import pytest
from babel.numbers import format_decimal
from unicode_rbnf import RbnfEngine

from tests.text.numerals_read_back import value_of, word_values
from tts_ds.text.spoken import Normalizer, Purpose, Verdict, read

# The words for the minus, the decimal mark and a range's dash, and then for %, km and €.
WORDS = {
    "en": ("minus", "point", " to ", "per ?cent", "kilomet(?:er|re)s?", "euros?"),
    "de": ("minus", "Komma", " bis ", "Prozent", "Kilometer", "Euro"),
    "nl": ("min ", "komma", " tot ", "procent", "kilometer", "euro"),
    "fr": ("moins", "virgule", " à ", "pour cent", "(?:de )?kilomètres?", "(?:d')?euros?"),
    "es": ("menos", "coma|punto", " a ", "por ciento", "(?:de )?kilómetros?", "(?:de )?euros?"),
    "pt": ("menos", "vírgula", " a ", "por cento", "(?:de )?quilômetros?", "(?:de )?euros?"),
    "ru": ("минус", "запятая", " - ", r"процент\w*", r"километр\w*", "евро"),
    "tr": ("eksi", "virgül", " - ", "yüzde", "kilometre", "Euro"),
    "zh": ("负", "点", "到", "百分之", "公里", "欧元"),
    "ja": ("マイナス", "点", "から", "パーセント", "キロメートル", "ユーロ"),
}
LOCALES = "en-US en-GB en-IN de-DE de-CH nl-NL fr-FR fr-CA es-ES es-MX pt-BR ru-RU tr-TR zh-CN ja-JP".split()  # noqa: SIM905


def spoken(text, language, purpose=Purpose.SPEAKING):
    return read(Normalizer(), text, language, purpose)


def drawn_number(draw):
    whole = draw.randrange(10 ** draw.randint(1, 9))
    fraction = "".join(draw.choices("0123456789", k=draw.choice([0, 0, 1, 2])))
    return Decimal(f"{whole}.{fraction}" if fraction else whole)


def written_as(number, locale, draw):
    written = format_decimal(number, locale=locale.replace("-", "_"), decimal_quantization=False)
    return written.replace("\u202f", draw.choice("\u202f\u00a0 "))


def read_back(words, language):
    if language == "ru" and (parts := re.fullmatch(r"(.+) цел\w+ (.+) (десят|сот)(?:ая|ых) ?", words)):
        return value_of(parts[1], "ru") + Decimal(value_of(parts[2], "ru")) / (10 if parts[3] == "десят" else 100)
    whole, *fraction = re.split(WORDS[language][1], words)
    if not fraction:
        return Decimal(value_of(whole, language))
    digits = word_values(fraction[0], language)
    is_whole = max(digits) > 9
    return Decimal(f"{value_of(whole, language)}.{sum(digits) if is_whole else ''.join(map(str, digits))}")


@pytest.mark.parametrize("locale", LOCALES)
def test_the_numbers_that_are_said_are_those_written(locale):
    draw, language = random.Random(locale), locale[:2]
    minus, _, dash, *units = WORDS[language]
    for _ in range(150):
        numbers = sorted({drawn_number(draw) for _ in range(draw.choice([1, 1, 2]))})
        sign = draw.choice(["", "", "-", "−"]) if len(numbers) == 1 else ""
        unit, name = draw.choice(list(zip(("%", " km", " €"), units, strict=True)))
        text = sign + draw.choice("-–").join(written_as(number, locale, draw) for number in numbers) + unit
        said = spoken(text, locale).checked_text()

        said, minuses = re.subn(minus, "", said)
        assert minuses == len(sign), (text, said)
        price = re.fullmatch(rf"(?:(.+) {name} (?:con )?)?(.+?)(?: cents?)?", said)
        if unit == " €" and (price[1] or said.endswith(("cent", "cents"))):
            whole = value_of(price[1], language) if price[1] else 0
            assert [whole + Decimal(value_of(price[2], language)) / 100] == numbers, (text, said)
            continue
        amount, names = re.subn(name, "", said)
        assert names == 1, (text, said)
        assert [read_back(words, language) for words in amount.split(dash)] == numbers, (text, said)


@pytest.mark.parametrize("locale", LOCALES)
def test_no_mark_between_two_numbers_is_dropped(locale):
    draw = random.Random(locale)
    for mark in "-/:.,+×x=~€$%°'*^#":
        left, right = draw.randint(3, 9) * 10, draw.randint(2, 9)
        reading = spoken(f"{left}{mark}{right}", locale)
        without = [spoken(text, locale).text for text in (f"{left} {right}", f"{left}{right}", str(left + right))]
        assert len(reading.spans) == 1, reading
        assert reading.objection() or reading.text not in without, reading


@pytest.mark.parametrize("locale", [*LOCALES, "it", "ko", "pl", "hi"])
def test_a_span_is_read_whole_or_stays_whole(locale):
    draw = random.Random(locale)
    pieces = [*"0123456789.,:-/$€%#+\"\\'() ", "12", "2024", "000", " km", "th", " pm", "May ", "٣", "½", "\u00a0", "M"]
    for _ in range(200):
        text = f"zebra {''.join(draw.choices(pieces, k=draw.randint(1, 9)))} quartz"
        said, trained = spoken(text, locale), spoken(text, locale, Purpose.TRAINING)
        assert said.text.startswith("zebra ") and said.text.endswith(" quartz"), text
        assert said.objection() or not re.search(r"\d", said.text), text
        left = [span.written for span in trained.spans if span.verdict is not Verdict.SURE]
        assert re.findall(r"\d", trained.text) == re.findall(r"\d", "".join(left)), text
        for span in said.spans:
            if span.said:
                new = set(span.said) - set(span.written) - set(Normalizer().symbols(locale)) - set(" ,-")
                assert span.verdict is Verdict.UNSURE or not new, (text, new)
                assert not re.search(r"[$€%#+]", span.said), text


def test_every_language_of_the_library_reads_numbers_and_leaves_no_sign():
    for language in (name.replace("_", "-") for name in RbnfEngine.get_supported_languages()):
        said = [Normalizer().normalize(number, language) for number in ("0", "1250", "3,5", "9" * 15, "1" * 30)]
        assert len(set(said)) == len(said) and not re.search(r"\d", "".join(said)), language
        for text in ("-4", "7 km", "50%", "$3", "€2 M", "1.2.2020"):
            reading = spoken(text, language)
            assert reading.objection() or not re.search(r"[\d%$€]", reading.text), (language, reading)
