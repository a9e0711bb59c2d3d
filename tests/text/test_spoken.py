"""Text normalisation, as `tts-ds tokenize` shows it."""

import json
import sys
from collections import Counter

import pytest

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


def test_plain_words_stay_in_any_language(bundle, capsys):
    for language in ("en", "de", "ru", "zh"):
        assert [normalized(capsys, bundle, text, language) for text in PLAIN] == PLAIN


def test_tokenize_gives_the_verdict_on_each_span(bundle, capsys):
    arguments = ["tokenize", str(bundle), "--text=3 kg, 1 Katze, 39/2015", "--language=de"]
    assert main([*arguments, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [(span["written"], span["verdict"], span["rule"], span["said"]) for span in found["spans"]] == [
        ("3 kg", "sure", "measure", "drei Kilogramm"),
        ("1", "unsure", "number", "eine"),
        ("39/2015", "refused", "no rule", None),
    ]
    assert found["normalized"] == "drei Kilogramm, eine Katze, 39/2015"
    assert found["in_training"] == "drei Kilogramm, 1 Katze, 39/2015"
    assert main(arguments) == 0
    shown = capsys.readouterr().out
    assert "unsure     '1' as 'eine' (number)" in shown and "refused    '39/2015' (no rule). Write it in words" in shown


def test_in_training_espeak_does_not_guess_at_an_unsure_number():
    front_end = FrontEnd("de", normalizer="standard", language="de")
    assert front_end.spelled("1 Katze").startswith("1 ")
    assert front_end.spelled("3 Katzen") == front_end.spelled("drei Katzen")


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
