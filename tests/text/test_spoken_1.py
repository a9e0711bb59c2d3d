"""Version 1 of the normaliser's rules, which stored models keep, with its mistakes."""

import pytest

from tts_ds.config.schema import TextConfig
from tts_ds.text import spoken
from tts_ds.text.front_end import FrontEnd

SPOKEN = {
    "en": {
        "$1,250.50": "one thousand two hundred fifty dollars and fifty cents",
        "$1 or $0.05": "one dollar or five cents",
        "£3.99": "three pounds and ninety nine pence",
        "20 € and ¥500": "twenty euros and five hundred yen",
        "$2.5bn, or $5 million": "two point five billion dollars, or five million dollars",
        "$5-$10": "five dollars to ten dollars",
        "It was 42.": "It was forty two.",
        "1,000 and 1000000": "one thousand and one million",
        "3.14 and .5 and 1.0": "three point one four and zero point five and one point zero",
        "007": "zero zero seven",
        "4 2 7": "four two seven",
        "the 21st and the 102nd": "the twenty first and the one hundred second",
        "In 1984 he left": "In nineteen eighty four he left",
        "1914–1918": "nineteen fourteen to nineteen eighteen",
        "1250 people": "one thousand two hundred fifty people",
        "the 1990s and '80s": "the nineteen nineties and eighties",
        "March 3, 1999": "March third, nineteen ninety nine",
        "on 5 Jan 2020": "on the fifth of January twenty twenty",
        "2024-05-17": "the seventeenth of may twenty twenty four",
        "at 10:30 pm": "at ten thirty PM",
        "at 12:00": "at twelve o'clock",
        "at 9 a.m. Then": "at nine AM. Then",
        "1 kg in 3.5 km at 60 mph": "one kilogram in three point five kilometers at sixty miles per hour",
        "of 1250 kg": "of one thousand two hundred fifty kilograms",
        "−5 °C": "minus five degrees Celsius",
        "6 ft and 1 lb": "six feet and one pound",
        "10-20%": "ten to twenty percent",
        "1/2 cup, 2½ cups": "one half cup, two and a half cups",
        "555-123-4567": "five five five, one two three, four five six seven",
        "No. 5 and #1": "number five and number one",
        "2 + 2 = 4": "two plus two equals four",
        "MP3, version 2.0.1": "MP three, version two point zero point one",
        "Mr. and Mrs. Lee": "Mister and Missus Lee",
        "Dr. Smith of Baker St. in St. Louis": "Doctor Smith of Baker Street in Saint Louis",
        "cats, e.g. lions, etc. Then": "cats, for example lions, et cetera. Then",
        "Ann vs. Smith & Co.": "Ann versus Smith and Company.",
        "“It’s here”—so…": '"It\'s here" - so...',
        'He said "5\\6"': 'He said "five\\six"',
    },
    "zh": {
        "价格是¥1,250.50。": "价格是一千二百五十点五零元。",
        "2024年5月17日10:30": "二零二四年五月十七日十点三十分",
        "他跑了3.5 km": "他跑了三点五公里",
        "用了50%的力气！": "用了百分之五十的力气！",
        "第3名": "第三名",
        "2个人": "两个人",
        "-5°C": "负五摄氏度",
        "1/2": "二分之一",
        "他说“有３个”": '他说"有三个"',
    },
    "ja": {"3人で1,250円。": "三人で千二百五十円。", "50%": "五十パーセント"},
    "de": {
        "21 Äpfel": "einundzwanzig Äpfel",
        "1.250 €": "eintausendzweihundertfünfzig Euro",
        "3,5 kg": "drei Komma fünf Kilogramm",
        "am 14. August": "am vierzehnten August",
        "Es sind 14. Gut.": "Es sind vierzehn. Gut.",
        "um 10:30": "um zehn dreißig",
    },
    "fr": {
        "1 250,5": "mille deux cent cinquante virgule cinq",
        "97 ans": "quatre-vingt-dix-sept ans",
        "le 1er mai, la 1re fois": "le premier mai, la première fois",
        "« 50 % »": '" cinquante pour cent "',
    },
    "es": {"1.250": "mil doscientos cincuenta", "-4 °C": "menos cuatro grados Celsius", "la 3ª": "la tercera"},
    "ru": {"2 кг и 5 км": "два килограмма и пять километров", "3,14": "три запятая один четыре"},
    "pl": {"3,05": "trzy przecinek zero pięć"},
    "pt-BR": {"17": "dezessete"},
    "tr": {"%50": "yüzde elli"},
    "hi": {"१२,३४,५६७": "बारह लाख चौंतीस हज़ार पाँच सौ सड़सठ"},
    "ko": {"1,250원": "천이백오십원"},
}
MISTAKES = [
    ("fr", "2€50", "deux cent cinquante euros"),
    ("de", "1 Katze", "eins Katze"),
    ("en", "1.5M", "one.five M"),
    ("zh", "第2名", "第两名"),
]


class Twice(spoken.Normalizer):
    def normalize(self, text, language):
        return super().normalize(text.replace("b.i.d.", "twice a day"), language)


def stored(normalizer, version):
    state = FrontEnd(normalizer=normalizer).state() | {"spoken_forms": version}
    return FrontEnd.stored(TextConfig(normalizer=normalizer), state)


@pytest.mark.parametrize("language", SPOKEN)
def test_a_stored_model_reads_as_it_was_trained_to(language):
    front_end = stored("standard", 1)
    assert {text: front_end.normalized(text, language) for text in SPOKEN[language]} == SPOKEN[language]
    assert front_end.state()["spoken_forms"] == 1


@pytest.mark.parametrize(("language", "text", "said"), MISTAKES)
def test_a_user_s_subclass_keeps_the_rules_of_its_model(language, text, said):
    old, new = (stored(f"{__name__}:Twice", version) for version in (1, spoken.VERSION))
    assert old.normalized(f"b.i.d. {text}", language) == f"twice a day {said}"
    assert said not in new.normalized(text, language)
