"""Through `tts-ds tokenize`: what tells two words or sentences apart reaches the model, or the text is refused."""

import itertools
import json
from collections import Counter

import pytest

from tests.harness.ranks import TINY_FLOW
from tests.models.tiny import tiny_model
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.inference.bundle import write_bundle
from tts_ds.text.phonetics.phonemes import INVENTORY
from tts_ds.text.tokenizer import Tokenizer

# Each group's texts differ in one sound or mark.
PAIRS = {
    "zh": ["书 熟 鼠 树", "妈 麻 马 骂", "买 卖", "好。 好？ 好！ 好， 好"],
    "yue": ["詩 史 試 時 市 是"],
    "vi": ["ma má mà mả mã mạ", "mát mạt"],
    "pa": ["ਕੋੜਾ ਘੋੜਾ"],
    "ar": ["عَلَم عِلْم", "دَرَسَ دَرَّسَ دُرِّسَ", "نعم نعم؟ نعم، نعم."],
    "fa": ["مَرد مُرد", "شیر سیر", "بله بله؟"],
    "ur": ["بال پال", "ہاں ہاں۔ ہاں؟"],
    "hi": ["कल खल काल", "हाँ हाँ। हाँ?"],
    "ja": ["おばさん おばあさん", "きて きって", "はい。 はい？"],
    "ko": ["달 탈 딸"],
    "ru": ["мат мать", "за́мок замо́к"],
    "el": ["νόμος νομός", "ναι; ναι."],
    "de": ["Miete Mitte", "schon schön"],
    "es": ["pero perro", "papa papá"],
    "fr": ["beau bon", "rue roue"],
    "en": ["ship sheep", "yes. yes?"],
}
# Only letters keep these apart.
REFUSED = {"th": "ไม่ ไม้", "my": "ကာ ကား", "he": "סֵפֶר סַפָּר"}


def bundle_with(folder, symbols, *keys):
    recipe = load_recipe(TINY_FLOW, keys)
    tokenizer = Tokenizer.train(recipe.text, Counter(symbols), [])
    write_bundle(folder / "bundle", tiny_model(TINY_FLOW, keys, tokenizer.size), recipe, tokenizer)
    return str(folder / "bundle")


@pytest.fixture(scope="module")
def phonemes(tmp_path_factory):
    return bundle_with(tmp_path_factory.mktemp("phonemes"), INVENTORY, "text.phonemes=en-us")


@pytest.fixture
def tokenize(capsys):
    def run(bundle, text, language=""):
        status = main(["tokenize", bundle, "--text", text, "--language", language, "--json"])
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return run


@pytest.mark.parametrize("language", PAIRS)
def test_minimal_pairs_get_different_tokens(phonemes, tokenize, language):
    for group in PAIRS[language]:
        found = [tokenize(phonemes, text, language) for text in group.split()]
        assert all(0 not in each["tokens"] and len(each["tokens"]) == len(each["symbols"]) for each in found), found
        for one, other in itertools.combinations(found, 2):
            assert one["tokens"] != other["tokens"], (one, other)


@pytest.mark.parametrize("language", REFUSED)
def test_a_voice_that_would_merge_them_is_refused_for_letters(phonemes, tokenize, tmp_path, language):
    one, other = REFUSED[language].split()
    assert "Unset text.phonemes" in tokenize(phonemes, one, language)
    letters = bundle_with(tmp_path, one + other)
    assert tokenize(letters, one)["tokens"] != tokenize(letters, other)["tokens"]


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Привет", ""), ("say 你好", ""), ("ไม่", ""), ("ðə kˈæt", ""), ("Tiếng Việt", "en"), ("Привет", "de"),
        ("猫", "ja"), ("𠮷", "zh"), ("漢", "ko"), ("پاکستان", "ar"), ("ѣда", "ru"),
    ],
)  # fmt: skip
def test_a_word_that_the_voice_cannot_read_never_becomes_letter_names(phonemes, tokenize, text, language):
    assert "cannot read" in tokenize(phonemes, text, language)


@pytest.mark.parametrize(
    ("text", "language", "marks"),
    [
        ("Dr. Smith came.", "", "."),
        ("Mr. J. Li paid 3.5, or 1,000. Go!", "English", ",.!"),
        ("Er kam am 14. August. Gut.", "de", ".."),
        ("نعم، هل أنت بخير؟", "ar", ",?"),
        ("你好,朋友！", "cmn", ",!"),
        ("A naïve café letter, and π.", "en_GB", ",."),
        ("Ｈｅｌｌｏ？", "", "?"),
    ],
)
def test_sentence_marks_are_kept_and_no_others_made(phonemes, tokenize, text, language, marks):
    found = tokenize(phonemes, text, language)
    assert [symbol for symbol in found["symbols"] if symbol in ".,?!"] == list(marks)


def test_a_voice_of_espeak_that_is_no_tag_is_spoken(phonemes, tmp_path):
    def synth(language):
        return main(["synth", phonemes, "--text=car", f"--language={language}", f"--out={tmp_path}/a.wav"])

    assert (synth("en-us-nyc"), synth("not a language")) == (0, 2)
