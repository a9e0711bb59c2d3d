"""From number words back to their value. It shares no code or data with the normaliser."""

import re


def _lexicon(small, tens, others):
    """Return each word's value. `small` counts from zero and `tens` from twenty; a slash parts a word's forms."""
    values = [*enumerate(small.split()), *((20 + 10 * index, words) for index, words in enumerate(tens.split()))]
    values += [(int(float(pair.split("=")[1])), pair.split("=")[0]) for pair in others.split()]
    return {word.replace("_", " "): value for value, words in values for word in words.split("/")}


def _hundreds(words):
    return " ".join(f"{word}={200 + 100 * index}" for index, word in enumerate(words.split()))


_LEXICONS = {
    "en": _lexicon(
        "zero/and one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
        "seventeen eighteen nineteen",
        "twenty thirty forty fifty sixty seventy eighty ninety",
        "hundred=100 thousand=1e3 lakh=1e5 million=1e6 crore=1e7",
    ),
    "de": _lexicon(
        "null/und eins/ein/eine zwei drei vier fünf sechs/sech sieben/sieb acht neun zehn elf zwölf",
        "zwanzig dreißig/dreissig vierzig fünfzig sechzig siebzig achtzig neunzig",
        "hundert=100 tausend=1e3 million/millionen=1e6",
    ),
    "nl": _lexicon(
        "nul/en/ën een/één twee drie vier vijf zes zeven acht negen tien elf twaalf dertien veertien",
        "twintig dertig veertig vijftig zestig zeventig tachtig negentig",
        "honderd=100 duizend=1e3 miljoen=1e6",
    ),
    "fr": _lexicon(
        "zéro/et un/une deux trois quatre cinq six sept huit neuf dix onze douze treize quatorze quinze seize",
        "vingt trente quarante cinquante soixante",
        "quatre_vingt/quatre_vingts=80 cent/cents=100 mille=1e3 million/millions=1e6",
    ),
    "es": _lexicon(
        "cero/y uno/un/ún dos/dós tres/trés cuatro cinco seis/séis siete ocho nueve diez/dieci once doce trece catorce "
        "quince",
        "veinte/veinti treinta cuarenta cincuenta sesenta setenta ochenta noventa",
        "cien/ciento/cientos=100 quinientos=500 setecientos=700 novecientos=900 mil=1e3 millón/millones=1e6",
    ),
    "pt": _lexicon(
        "zero/e um dois três quatro cinco seis sete oito nove dez onze doze treze catorze quinze dezesseis dezessete "
        "dezoito dezenove",
        "vinte trinta quarenta cinquenta sessenta setenta oitenta noventa",
        "cem/cento/centos=100 duzentos=200 trezentos=300 quinhentos=500 mil=1e3 milhão/milhões=1e6",
    ),
    "ru": _lexicon(
        "ноль один/одна два/две три четыре пять шесть семь восемь девять десять одиннадцать двенадцать тринадцать "
        "четырнадцать пятнадцать шестнадцать семнадцать восемнадцать девятнадцать",
        "двадцать тридцать сорок пятьдесят шестьдесят семьдесят восемьдесят девяносто",
        "сто/сот=100 тысяча/тысячи/тысяч=1e3 миллион/миллиона/миллионов=1e6 " + _hundreds("двести триста четыреста"),
    ),
    "tr": _lexicon(
        "sıfır bir iki üç dört beş altı yedi sekiz dokuz on",
        "yirmi otuz kırk elli altmış yetmiş seksen doksan",
        "yüz=100 bin=1e3 milyon=1e6",
    ),
    "zh": _lexicon("零 一 二/两 三 四 五 六 七 八 九", "", "十=10 百=100 千=1e3 万=1e4 亿=1e8"),
    "ja": _lexicon("零 一 二 三 四 五 六 七 八 九", "", "十=10 百=100 千=1e3 万=1e4 億=1e8"),
}


def word_values(words, language):
    """Return the value of each word in turn. A word that is no numeral fails the test."""
    lexicon, words = _LEXICONS[language], words.lower().replace("-", " ")
    pattern = "|".join(sorted(lexicon, key=len, reverse=True))
    assert re.fullmatch(f"(?:{pattern}| )+", words), words
    return [lexicon[word] for word in re.findall(pattern, words)]


def value_of(words, language):
    """Return the whole number: a scale multiplies all the smaller parts before it, and the rest add up."""
    scales = {10**power for power in range(1 if language in ("zh", "ja") else 2, 9)}
    parts = []
    for value in word_values(words, language):
        count = 0
        while value in scales and parts and parts[-1] < value:
            count += parts.pop()
        parts.append(value * (count or 1))
    return sum(parts)
