"""Text normalisation, as `tts-ds tokenize` shows it."""

import json
import random
import sys
from collections import Counter

import pytest
from unicode_rbnf import RbnfEngine

from tests.models.tiny import tiny_model
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.config.schema import TextConfig
from tts_ds.errors import ExplainedError
from tts_ds.inference.bundle import write_bundle
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.languages import language_of_corpus
from tts_ds.text.spoken import Normalizer
from tts_ds.text.tokenizer import Tokenizer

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
PLAIN = [
    "I said no. Then the sun sat in a mar, as Henry VIII may.",
    "It's NASA's (own) well-known \"plan\"; isn't it?",
    "həˈloʊ wɜːld, tʰɑ̃ kʼa | ʂʅ35 ma˥˩",
    "Привет, naïve 世界。",
]


class Shouting(Normalizer):
    def normalize(self, text, language):
        return f"{super().normalize(text, language)} {language}".upper()


class Forgetful(Normalizer):
    def normalize(self, text, language):
        pass


def bundle_with(folder, normalizer):
    tokenizer = Tokenizer.train(TextConfig(), Counter("abc"), [])
    tokenizer = Tokenizer(tokenizer.model, FrontEnd(normalizer=normalizer, language="en", languages=("en",)))
    recipe = load_recipe("flow-tiny", [f"text.normalizer={normalizer}"])
    write_bundle(folder, tiny_model("flow-tiny", [], tokenizer.size), recipe, tokenizer)
    return folder


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return bundle_with(tmp_path_factory.mktemp("spoken") / "bundle", "standard")


def normalized(capsys, bundle, text, language=""):
    assert main(["tokenize", str(bundle), f"--text={text}", f"--language={language}", "--json"]) == 0
    return json.loads(capsys.readouterr().out)["normalized"]


@pytest.mark.parametrize("language", SPOKEN)
def test_the_spoken_form(bundle, capsys, language):
    assert {text: normalized(capsys, bundle, text, language) for text in SPOKEN[language]} == SPOKEN[language]
    assert [normalized(capsys, bundle, text, language) for text in PLAIN] == PLAIN


def test_every_language_of_the_library_reads_numbers_in_letters_that_get_tokens():
    normalizer = Normalizer()
    for language in (name.replace("_", "-") for name in RbnfEngine.get_supported_languages()):
        said = [normalizer.normalize(number, language) for number in ("0", "-4", "1250", "3,5", "9" * 15, "1" * 30)]
        assert len(set(said)) == len(said)
        assert set("".join(said)) <= set(normalizer.symbols(language) + " ,"), language
        assert not any(map(str.isdigit, normalizer.normalize("7 km, 50% and $3", language)))


@pytest.mark.parametrize("language", ["en", "zh", "de", "fr"])
def test_no_digit_is_left_and_no_word_is_lost(language):
    draw = random.Random(0)
    pieces = [*"0123456789.,:-/$€%#+\"\\'() ", "12", "2024", "000", " km", "th", " pm", "May ", "٣", "½", "\u00a0"]
    for _ in range(300):
        text = f"zebra {''.join(draw.choices(pieces, k=draw.randint(1, 9)))} quartz"
        said = Normalizer().normalize(text, language)
        assert said.startswith("zebra") and said.endswith("quartz"), text
        assert not any(map(str.isdigit, said)), text


def test_a_language_without_rules_keeps_its_digits():
    assert Normalizer().normalize("“42”", "x-own") == Normalizer().normalize("“42”", "") == '"42"'


def test_only_plain_signs_tell_a_corpus_s_language():
    assert language_of_corpus(["He took the train and left."]) == language_of_corpus(["seven six"]) == "en"
    assert language_of_corpus(["他走了"]) == "zh"
    assert language_of_corpus(["Saya membeli 5 buku di pasar.", "Hij was in de tuin."]) == language_of_corpus([]) == ""


def test_a_user_s_normaliser_travels_with_the_bundle(tmp_path, capsys):
    assert normalized(capsys, bundle_with(tmp_path / "own", f"{__name__}:Shouting"), "a 2") == "A TWO EN"
    assert normalized(capsys, bundle_with(tmp_path / "none", "none"), "“2”") == "“2”"
    with pytest.raises(ExplainedError, match=r"Forgetful\) fails on 'a'"):
        FrontEnd(normalizer=f"{__name__}:Forgetful").spelled("a")


def test_a_bundle_cannot_have_other_code_run_as_its_normaliser(tmp_path, capsys, monkeypatch):
    folder = bundle_with(tmp_path / "bundle", "standard")
    (tmp_path / "trap.py").write_text("class Trap: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    manifest = folder / "bundle.json"
    manifest.write_text(manifest.read_text().replace('"standard"', '"trap:Trap"'))
    assert main(["tokenize", str(folder), "--text=a"]) == 2
    assert "so it is not run" in capsys.readouterr().err
    assert "trap" not in sys.modules


@pytest.mark.parametrize(
    ("known", "text", "given"),
    [
        ("abc.,", 'A "b"? C; (a)-b!', "a b. c, a b."),
        ("ABC'", "a’b, c.", "A'B C"),
        ("abcA?", "A?ж", "A?ж"),
    ],
)
def test_unseen_capitals_and_marks_get_stand_ins(known, text, given):
    tokenizer = Tokenizer.train(TextConfig(), Counter(known), [])
    assert tokenizer.for_speaking().spelled(text) == given
    assert tokenizer.spelled(text) == text
